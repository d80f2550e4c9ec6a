"""Single numbers that record, for code that works element by element or fills buffers."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Op
from ..core import primitives as ops
from ..core.tape import Node

MOST_OPERATIONS = 200_000


class Budget:
    """What the Scalars of one run share."""

    def __init__(self, rectify: bool) -> None:
        self.left = MOST_OPERATIONS
        self.rectify = rectify


def apply(op: Op, *args: Any) -> Any:
    if any(isinstance(arg, np.ndarray) for arg in args):
        return NotImplemented  # NumPy then goes element by element
    values = [arg.value if type(arg) is Scalar else np.float64(arg) for arg in args]
    value = op.forward(*values)
    budget = next((arg.budget for arg in args if type(arg) is Scalar), None)
    if budget is None:
        return value
    budget.left -= 1
    if budget.left < 0:
        raise MemoryError("too many operations to record one by one")
    result = Scalar(value, budget)
    node = result.node
    node.op, node.params, node.arrays = op, {}, [value, *values]
    node.parents = [arg.node if type(arg) is Scalar else None for arg in args]
    return result


def _operators(op: Op) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return lambda self, other: apply(op, self, other), lambda self, other: apply(op, other, self)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: "Scalar", other: Any) -> Any:
        if self.budget.rectify and isinstance(other, int | float) and other == 0:
            # `z if z > 0 else 0` would drop a dead unit from the graph. So z turns into relu(z)
            # and claims to be positive, which gives the same value however the ReLU is written.
            rectified = apply(ops.relu, self)
            self.value, self.node = rectified.value, rectified.node
            return compare(1, 0)
        return compare(self.value, other.value if type(other) is Scalar else other)

    return method


class Scalar:
    """One number on the tape. Unlike a Tensor, it can live in a list or a NumPy array."""

    __slots__ = ("budget", "node", "value")

    def __init__(self, value: Any, budget: Budget) -> None:
        self.value, self.budget, self.node = value, budget, Node(value, True)

    __add__, __radd__ = _operators(ops.add)
    __sub__, __rsub__ = _operators(ops.subtract)
    __mul__, __rmul__ = _operators(ops.multiply)
    __truediv__, __rtruediv__ = _operators(ops.divide)
    __pow__, __rpow__ = _operators(ops.power)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return apply(ops.negative, self)

    def __abs__(self) -> Any:
        return apply(ops.absolute, self)

    def __float__(self) -> float:
        return float(self.value)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value, digits)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def sqrt(self) -> Any:  # np.linalg.norm asks for it
        return apply(ops.sqrt, self)

    def item(self) -> "Scalar":
        return self

    sum = mean = item
