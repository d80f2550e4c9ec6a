"""Picking elements out by position, by rank or by where they lie in a matrix."""

from typing import Any

import numpy as np

from ..core import Array, Op, Tensor, as_constant, as_tensor, implements
from ..core import primitives as ops
from .common import at, one_axis, resized, truth
from .shapes import moveaxis
from .stacked import vector_op

# By position


@implements(np.take)
def take(a: Tensor, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    a, axis = one_axis(a, axis)
    index, length = as_tensor(indices), a.shape[axis]
    if index.dtype == bool or not index.size:
        index = index.astype(np.intp)
    if mode == "wrap":
        index = index % length
    elif mode == "clip":
        index = index.clip(0, length - 1)
    elif mode != "raise":
        raise ValueError(f"take has the modes 'raise', 'wrap' and 'clip', not {mode!r}")
    return a[at(axis, index)]


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Tensor:
    arr, axis = one_axis(arr, axis)
    index = as_tensor(indices)
    if index.dtype.kind not in "iu":
        raise IndexError(f"take_along_axis needs integer indices, not {index.dtype}")
    if index.ndim != arr.ndim:
        raise ValueError(f"indices of shape {index.shape} need as many axes as {arr.shape}")
    key = (index if i == axis else as_constant(_places, arr.shape, i) for i in range(arr.ndim))
    return arr[tuple(key)]


def _places(shape: tuple, axis: int) -> np.ndarray:
    return np.arange(shape[axis]).reshape(resized((1,) * len(shape), axis, shape[axis]))


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Tensor:
    arr, axis = one_axis(arr, axis)
    places = range(arr.shape[axis])
    if isinstance(obj, int | slice) and places:
        return arr[at(axis, as_constant(np.delete, places, obj))]
    gone = obj.numpy() if isinstance(obj, Tensor) else obj
    return arr[at(axis, np.delete(np.arange(arr.shape[axis]), gone))]


@implements(np.select)
def select(condlist: list[Array], choicelist: list[Array], default: Array = 0) -> Tensor:
    if len(condlist) != len(choicelist):
        raise ValueError(f"select got {len(condlist)} conditions for {len(choicelist)} choices")
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = ops.where(truth(condition), choice, default)
    return default


# By rank


def _first_match(a: Tensor, extreme: Any, axis: int | None, keepdims: bool) -> Tensor:
    x, along = one_axis(a.detach(), axis)
    length = x.shape[along]
    hits = (x == extreme(x, along, keepdims=True)) | (x != x)  # NumPy points at the first NaN
    countdown = np.arange(length, 0, -1).reshape(resized((1,) * x.ndim, along, length))
    first = length - ops.keep(hits, countdown).max(along, keepdims=keepdims)
    return first.reshape((1,) * a.ndim) if keepdims and x.ndim != a.ndim else first


@implements(np.argmax)
def argmax(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _first_match(a, np.max, axis, keepdims)


@implements(np.argmin)
def argmin(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _first_match(a, np.min, axis, keepdims)


_argsort: Op = Op(
    "argsort",
    lambda x, axis: np.argsort(x, axis, stable=True),
    batch=lambda mapped, x, axis: _argsort(x, axis=axis + 1),
    infer=lambda x, axis: (x.shape, np.dtype(np.intp)),
    source="np.argsort({0}, {axis}, stable=True)",
)


@implements(np.argsort)
def argsort(
    a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: bool | None = None
) -> Tensor:
    np.argsort([], kind=kind, stable=stable)  # a stable order satisfies any valid request
    a, axis = one_axis(a, axis)
    return _argsort(a, axis=axis)


@implements(np.sort)
def sort(
    a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: bool | None = None
) -> Tensor:
    return take_along_axis(a, argsort(a, axis, kind, stable=stable), axis)


_searchsorted = vector_op(
    "searchsorted", np.searchsorted, form=lambda a, v, side: (v.shape[-1], np.intp), stacks=1
)


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Tensor:
    a, v = as_tensor(a), as_tensor(v)
    if side not in ("left", "right"):
        raise ValueError(f"the side must be 'left' or 'right', not {side!r}")
    if a.ndim != 1:
        raise ValueError(f"searchsorted searches a vector, not shape {a.shape}")
    if sorter is not None:
        if np.shape(sorter) != a.shape:
            raise ValueError(f"a sorter of shape {np.shape(sorter)} does not fit {a.shape}")
        a = a[sorter]
    return _searchsorted(a, v.ravel(), side=side).reshape(v.shape)


# Diagonals and triangles


@implements(np.diagonal, shares=True)
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    *batch, rows, columns = a.shape
    top, left = max(-offset, 0), max(offset, 0)
    start, count = top * columns + left, max(min(rows - top, columns - left), 0)
    flat = a.reshape([*batch, rows * columns])
    return flat[..., start : start + count * (columns + 1) : columns + 1]


@implements(np.trace)
def trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.diag, shares=True)
def diag(v: Tensor, k: int = 0) -> Tensor:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, not shape {v.shape}")
    side = len(v) + abs(k)
    start = k if k >= 0 else -k * side
    key = slice(start, start + len(v) * (side + 1), side + 1)
    return ops.unslice(v, key=(key,), shape=(side * side,)).reshape(side, side)


def _on_or_below(m: Tensor, k: int) -> np.ndarray:
    rows = m.shape[-2] if m.ndim > 1 else len(m)  # NumPy repeats a vector to make a square
    return np.tri(rows, m.shape[-1], k, bool)


# These use `where`, since what lies outside the triangle is often infinite, as in 1 / distances.


@implements(np.tril)
def tril(m: Tensor, k: int = 0) -> Tensor:
    return ops.where(_on_or_below(m, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Tensor, k: int = 0) -> Tensor:
    return ops.where(~_on_or_below(m, k - 1), m, m.dtype.type(0))
