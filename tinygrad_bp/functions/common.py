"""Small steps that many of the compositions share."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Array, Tensor, as_tensor
from ..core import primitives as ops


class Marked(Tensor):
    """A result that has its own way to record the next op on it, and is otherwise a Tensor."""

    __slots__ = ()
    __module__ = Tensor.__module__  # which marks it as a bare Tensor, with no state of its own

    @classmethod
    def mark(cls, new: Tensor) -> Tensor:
        if new.requires_grad:
            new.__class__ = cls
        return new

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce__(self) -> tuple:
        return Tensor, super().__reduce__()[1]


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def floating(x: Array) -> Tensor:
    """Integers become float64, since a difference of uint8 pixels, say, would wrap round."""
    x = as_tensor(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def truth(x: Array) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype == bool else x != 0


def matrices(a: Array) -> Tensor:
    a = floating(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"a matrix or a stack of them is needed, not shape {a.shape}")
    return a


def promote(*values: Array) -> list[Tensor]:
    """Tensors of one dtype. As in the operators, a scalar never widens a float array."""
    tensors = [as_tensor(value) for value in values]
    deciding = [x.dtype for x in tensors if x.ndim]
    if all(dtype.kind != "f" for dtype in deciding):
        deciding += [value.dtype for value in values if isinstance(value, Tensor)]
    dtype = np.result_type(*deciding, *(x.dtype.type(0).item() for x in tensors))
    return [cast(x, dtype) for x in tensors]


def one_axis(x: Array, axis: int | None) -> tuple[Tensor, int]:
    """The array and the axis to work along. None means the flattened array."""
    x = as_tensor(x)
    if axis is None or not x.ndim:
        x, axis = x.ravel(), axis or 0
    return x, normalize_axis_index(axis, x.ndim)


def at(axis: int, key: Any) -> tuple:
    """An index that applies `key` to one non-negative axis."""
    return (*[slice(None)] * axis, key)


def cut(x: Tensor, axis: int, start: int | None, stop: int | None = None, step: int = 1) -> Tensor:
    return ops.slice_(x, key=at(axis, slice(start, stop, step)))


def resized(shape: tuple, axis: int, *lengths: int) -> tuple:
    """A shape with these lengths in place of one axis."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def kinked_power(x: Tensor, exponent: float) -> Tensor:
    """A power of a size that is 0, and flat, at 0. That is where a norm has its kink."""
    zero = x == 0
    x = ops.select(zero, 1, x)
    return ops.keep(~zero, ops.sqrt(x) if exponent == 0.5 else x**exponent)


def safe_scale(largest: Tensor) -> Tensor:
    """A power of two, mostly 1, that lets numbers of this size be squared within range."""
    eighth = np.finfo(largest.dtype).maxexp // 8
    limit, factor = 2.0 ** (3 * eighth), largest.dtype.type(2.0 ** (5 * eighth))
    is_tiny = (largest < 1 / limit) & (largest > 0)
    return ops.select(largest > limit, 1 / factor, ops.select(is_tiny, factor, 1))
