"""The NumPy functions that are little more than a primitive. The other files build on them."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Array, Shape, Tensor, as_tensor, implements
from ..core import primitives as ops
from ..core.dispatch import NUMPY
from ..core.modes import composite
from ..core.sharing import view_of
from .common import truth

Axis = int | Sequence[int] | None
_MOST_PARTS = 64  # of one op, since the gradient rule of each part is handed them all


def axes_of(x: Array, axis: Axis) -> Shape:
    """NumPy's `axis` argument as a tuple of non-negative axes."""
    if type(axis) is int:
        return (normalize_axis_index(axis, x.ndim),)
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)  # type: ignore[arg-type]


def as_shape(shape: Any) -> Shape:
    many = isinstance(shape, tuple | list) or np.ndim(shape)
    return tuple(map(operator.index, shape if many else [shape]))


@implements(np.shape)
def shape(a: Tensor) -> Shape:
    return a.shape


@implements(np.ndim)
def ndim(a: Tensor) -> int:
    return a.ndim


@implements(np.size)
def size(a: Tensor, axis: Axis = None) -> int:
    return math.prod(a.shape[i] for i in axes_of(a, axis))


@implements(np.copy)
def copy(a: Tensor) -> Tensor:
    return a.copy()


@implements(np.astype)
def astype(x: Tensor, dtype: Any) -> Tensor:
    return x.astype(dtype)


def _masked(a: Tensor, where: Array) -> Tensor:
    """Apply a sum's `where`, by putting zeros in the places that it leaves out."""
    if where is True:
        return a
    mask = broadcast_to(as_tensor(where), a.shape).astype(bool)
    return ops.where(mask, a, a.dtype.type(0))


@implements(np.sum)
def sum_(
    a: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Array = True
) -> Tensor:
    terms = _masked(a if dtype is None else a.astype(dtype), where)
    total = ops.reduce_sum(terms, axis=axes_of(a, axis), keepdims=keepdims)
    return total if dtype is None else total.astype(dtype)


@implements(np.mean)
def mean(
    a: Array, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Array = True
) -> Tensor:
    a = as_tensor(a)
    if dtype is None and a.dtype.kind != "f":
        dtype = np.float64
    total = sum_(a, axis, dtype, keepdims=keepdims, where=where)
    if where is True:
        result = total / size(a, axis)
    else:
        chosen = broadcast_to(as_tensor(where).astype(bool), a.shape)
        result = total / sum_(chosen, axis, total.dtype, keepdims=keepdims)
    return result if dtype is None else result.astype(dtype)


@implements(np.max, np.amax)
def max_(a: Tensor, axis: Axis = None, *, keepdims: bool = False, initial: Array = None) -> Tensor:
    axes = axes_of(a, axis)
    if initial is None:
        return ops.reduce_max(a, axis=axes, keepdims=keepdims)
    least = as_tensor(initial).astype(a.dtype)
    if not a.size:
        return sum_(a, axes, a.dtype, keepdims=keepdims) + least
    return ops.maximum(ops.reduce_max(a, axis=axes, keepdims=keepdims), least)


@implements(np.min, np.amin)
def min_(a: Tensor, axis: Axis = None, *, keepdims: bool = False, initial: Array = None) -> Tensor:
    reverse = ops.negative if a.dtype.kind == "f" else ops.invert  # either reverses the order
    if initial is not None:
        initial = reverse(as_tensor(initial).astype(a.dtype))
    return reverse(max_(reverse(a), axis, keepdims=keepdims, initial=initial))


@implements(np.where)
def where(condition: Array, x: Array = None, y: Array = None) -> Any:
    condition = as_tensor(condition)
    if x is None and y is None:
        return condition.numpy().nonzero()
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither")
    return ops.where(truth(condition), x, y)


@implements(np.reshape, shares=True)
def reshape(a: Tensor, shape: Any, order: str = "C") -> Tensor:
    if order not in ("C", "F"):
        raise ValueError(f"reshape takes order 'C' or 'F', not {order!r}")
    if order == "F":
        return reshape(a.T, as_shape(shape)[::-1]).T
    return view_of(a, ops.reshape(a, shape=as_shape(shape)))


@implements(np.ravel, shares=True)
def ravel(a: Tensor, order: str = "C") -> Tensor:
    return reshape(a, a.size, order)


@implements(np.transpose, shares=True)
def transpose(a: Tensor, axes: Axis = None) -> Tensor:
    return a.T if axes is None else view_of(a, ops.transpose(a, axes=axes_of(a, axes)))


@implements(np.broadcast_to, shares=True)
def broadcast_to(array: Tensor, shape: Any) -> Tensor:
    shape = as_shape(shape)
    if np.broadcast_shapes(array.shape, shape) != shape:
        raise ValueError(f"cannot broadcast shape {array.shape} to {shape}")
    spread = ops.broadcast_to(array, shape=shape)
    spread.node.is_array = True
    return view_of(array, spread)


@implements(np.concatenate)
def concatenate(arrays: Sequence[Array], axis: int | None = 0) -> Tensor:
    parts = [as_tensor(part) for part in arrays]
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if len({part.ndim for part in parts}) > 1:
        raise ValueError(f"cannot concatenate shapes {[part.shape for part in parts]}")
    axis = normalize_axis_index(axis, parts[0].ndim)
    if len(parts) > _MOST_PARTS:
        starts = range(0, len(parts), _MOST_PARTS)
        return concatenate([concatenate(parts[i : i + _MOST_PARTS], axis) for i in starts], axis)
    edges = (0, *itertools.accumulate(part.shape[axis] for part in parts))
    return ops.concatenate(*parts, axis=axis, edges=edges)


@implements(np.stack)
def stack(arrays: Sequence[Array], axis: int = 0) -> Tensor:
    parts = [as_tensor(part) for part in arrays]
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ValueError(f"stack needs equal shapes, not {sorted(shapes)}")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concatenate([ops.reshape(part, shape=shape) for part in parts], axis)


def matmul(a: Array, b: Array) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    left, right = a.node.shape, b.node.shape
    if not left or not right or left[-1] != right[-min(2, len(right))]:
        raise ValueError(f"matmul cannot multiply shapes {left} and {right}")
    if len(left) == 2 == len(right):
        return Tensor.record(ops.matmul, (a, b), {})
    return _matmul_any_rank(a, b)


def _reshaped_matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim <= 2:  # one product serves every row of a, and its gradient needs no sum
        rows = ops.reshape(a, shape=(math.prod(a.shape[:-1]), a.shape[-1]))
        product = ops.matmul(rows, b if b.ndim == 2 else ops.reshape(b, shape=(len(b), 1)))
        return ops.reshape(product, shape=a.shape[:-1] + b.shape[1:])
    if a.ndim == 1:
        product = ops.matmul(ops.reshape(a, shape=(1, len(a))), b)
        return ops.reshape(product, shape=b.shape[:-2] + b.shape[-1:])
    return ops.matmul(a, b)


_matmul_any_rank = composite(_reshaped_matmul, "matmul")
NUMPY[np.matmul] = matmul
