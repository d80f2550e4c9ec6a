"""The usual losses, as functions of the two sides of a difference that a program takes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..auditing.capture import on_scalars
from ..auditing.scalars import Scalar
from ..core import primitives as ops

Formula = Callable[[Any, Any], Any]  # of the output and the target


def total(value: Any) -> Any:
    return value.sum() if getattr(value, "shape", ()) else value


def output_and_target(sides: tuple, output_side: int) -> tuple[Any, Any]:
    """As arrays, if they were lists or an np.matrix."""
    left, right = (np.array(x) if isinstance(x, list | tuple | np.matrix) else x for x in sides)
    return (left, right) if output_side == 0 else (right, left)


def of_difference(formula: Formula, output_side: int, sides: tuple) -> Any:
    return formula(*output_and_target(sides, output_side))


def squared_error(output: Any, target: Any) -> Any:
    return total((output - target) ** 2) / 2


def absolute_error(output: Any, target: Any) -> Any:
    return total(abs(output - target))


def binary_cross_entropy(output: Any, target: Any) -> Any:
    return -total(_log(output) * target + _log(1 - output) * (1 - target))


def cross_entropy(output: Any, target: Any) -> Any:
    return -total(_log(output) * target)


def _log(x: Any) -> Any:
    """Of an array or a Tensor, or of the Scalars that a clone of the code computes with."""
    is_scalars = isinstance(x, Scalar) or getattr(x, "dtype", None) == "object"
    return on_scalars(ops.log)(x) if is_scalars else np.log(x)
