"""Products, spreads and averages over axes, and running totals along one."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Array, Op, Tensor, as_tensor, implements
from ..core import primitives as ops
from .basics import Axis, axes_of, broadcast_to, concatenate, size
from .common import at, cast, cut, floating, kinked_power, one_axis, promote, resized
from .creation import ones_like
from .lengths import as_root_of
from .shapes import expand_dims, moveaxis


def _accumulator(a: Tensor, dtype: Any) -> Tensor:
    """As in NumPy, bools and narrow integers are added and multiplied in 64 bits."""
    return cast(a, np.zeros(0, a.dtype).sum(dtype=dtype).dtype)


def _neighbours(op: Op, x: Tensor, axis: int) -> Tensor:
    """Combine elements 0 and 1, 2 and 3, and so on. An odd one at the end is left out."""
    return op(cut(x, axis, 0, -1, 2), cut(x, axis, 1, None, 2))


# Products are trees of multiplications. They never divide, so zeros need no special care.


def _product(x: Tensor) -> Tensor:
    if len(x) < 2:
        return x[0] if len(x) else cast(x.sum(0) + 1, x.dtype)
    product = _product(_neighbours(ops.multiply, x, 0))
    return product * x[-1] if len(x) % 2 else product


@implements(np.prod)
def prod(a: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    axes = axes_of(a, axis)
    factors = moveaxis(_accumulator(a, dtype), axes, range(len(axes)))
    product = _product(factors.reshape([size(a, axes), *factors.shape[len(axes) :]]))
    return expand_dims(product, axes) if keepdims else product


def _scan(op: Op, x: Tensor, axis: int) -> Tensor:
    """Running results, in linear work: scan the pairs, then fill in the places between them."""
    length = x.shape[axis]
    if length < 2:
        return x.copy()
    odd = _scan(op, _neighbours(op, x, axis), axis)
    later = op(cut(odd, axis, 0, (length - 1) // 2), cut(x, axis, 2, None, 2))
    even = concatenate([cut(x, axis, 0, 1), later], axis)
    even, odd = (
        ops.unslice(part, key=at(axis, slice(start, None, 2)), shape=x.shape)
        for start, part in enumerate([even, odd])
    )
    return even + odd


@implements(np.cumsum)
def cumsum(a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    return _scan(ops.add, *one_axis(_accumulator(a, dtype), axis))


@implements(np.cumprod)
def cumprod(a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    return _scan(ops.multiply, *one_axis(_accumulator(a, dtype), axis))


@implements(np.diff)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Tensor:
    if n < 0:
        raise ValueError(f"the order of diff cannot be negative: {n}")
    a = as_tensor(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        parts = promote(*(part for part in (prepend, a, append) if part is not None))
        edge = resized(a.shape, axis, 1)
        a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    subtract = ops.not_equal if a.dtype == bool else ops.subtract
    for _ in range(n):
        a = subtract(cut(a, axis, 1), cut(a, axis, 0, -1))
    return a


# Statistics


@implements(np.var)
def var(
    a: Tensor,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Tensor:
    if correction is not None and ddof:
        raise ValueError("ddof and correction mean the same; give only one")
    a = floating(cast(a, dtype))
    deviations = a - a.mean(axis, keepdims=True)
    freedom = max(size(a, axis) - (correction or ddof), 0)
    return (deviations * deviations).sum(axis, keepdims=keepdims) / freedom


@implements(np.std)
def std(a: Tensor, axis: Axis = None, dtype: Any = None, **options: Any) -> Tensor:
    variance = var(a, axis, dtype, **options)
    return as_root_of(variance, kinked_power(variance, 0.5))


@implements(np.ptp)
def ptp(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.average)
def average(
    a: Array,
    axis: Axis = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_tensor(a)
    axes = axes_of(a, axis)
    weights = ones_like(a) if weights is None else as_tensor(weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
            error = TypeError if axis is None else ValueError  # as in NumPy
            raise error(
                f"weights of shape {weights.shape} do not fit shape {a.shape} with axis={axis}"
            )
        weights = expand_dims(weights, range(a.ndim - len(axes)))
        weights = moveaxis(weights, range(-len(axes), 0), axes)
    a, weights = map(floating, promote(a, weights))
    total = weights.sum(axes, keepdims=keepdims)
    # Weights that cancel give 0 / 0, since an infinity could pass for a result.
    mean = (a * weights).sum(axes, keepdims=keepdims) * (total != 0) / total
    return (mean, broadcast_to(total, mean.shape)) if returned else mean


@implements(np.bincount)
def bincount(x: Array, weights: Array = None, minlength: int = 0) -> Tensor:
    """The length depends on the largest of x, so it reads x, but never the weights."""
    bins = x.numpy() if isinstance(x, Tensor) else x
    counts = np.bincount(bins, minlength=minlength)
    if weights is None:
        return Tensor(counts)
    weights = cast(as_tensor(weights), np.float64)
    if weights.shape != np.shape(bins):
        raise ValueError(f"weights of shape {weights.shape} do not fit shape {np.shape(bins)}")
    if not weights.size:  # NumPy then gives integers
        return Tensor(counts)
    return ops.scatter_add(weights, Tensor(bins, dtype=np.intp), shape=counts.shape)
