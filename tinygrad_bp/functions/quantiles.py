"""Medians and quantiles, which pick out a few ranks without sorting the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, Op, Tensor, as_tensor, implements
from ..core import primitives as ops
from .basics import Axis, axes_of, size
from .common import floating, promote
from .selection import take_along_axis
from .shapes import expand_dims, moveaxis
from .stacked import vector_op

# Where the quantile q of n elements lies, counted in ranks from 0.
Position = Callable[[int, Array], Array]


def _plotting_position(alpha: float, beta: float) -> Position:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_ON_A_RANK: dict[str, Position] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_BETWEEN_RANKS: dict[str, Position] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
_METHODS = _BETWEEN_RANKS | _ON_A_RANK


def _require_fractions(q: np.ndarray) -> np.ndarray:
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("quantiles must be from 0 to 1, and percentiles from 0 to 100")
    return q


_check_fractions = Op(
    "quantile", _require_fractions, lambda g, out, q: g, kind="elementwise", checked=slice(1)
)
_find_ranks = vector_op(
    "argpartition",
    lambda x, ranks: np.argpartition(x, np.unique(ranks))[..., ranks],
    form=lambda x, ranks: (ranks.shape[-1], np.intp),
    stacks=0,
)


def _rows(a: Tensor, axes: tuple) -> Tensor:
    """Merge these axes into one, at the end."""
    others = [n for i, n in enumerate(a.shape) if i not in axes]
    merged = moveaxis(a, axes, range(-len(axes), 0))
    return merged.reshape([*others, size(a, axes)])


def _ranked(rows: Tensor, ranks: Array) -> Tensor:
    """Each row's elements of these ranks. A row that holds a NaN gives that for them all."""
    last = rows.shape[-1] - 1
    ranks = np.append(np.clip(ranks, 0, last).astype(np.intp), last)
    found = take_along_axis(rows, _find_ranks(rows, ranks))
    largest = found[..., -1:]
    return ops.select(largest != largest, largest, found[..., :-1])


def _interpolated(rows: Tensor, position: Array) -> Tensor:
    below = np.floor(position)
    neighbours = floating(_ranked(rows, np.concatenate([below, below + 1])))
    low, high = np.split(neighbours, 2, -1)
    fraction = (position - below).astype(neighbours.dtype)
    # Measured from the nearer neighbour, the result never leaves the interval.
    upper = fraction >= 0.5
    return ops.select(upper, high, low) + (high - low) * ops.select(upper, fraction - 1, fraction)


@implements(np.median)
def median(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    axes = axes_of(a, axis)
    rows = _rows(a, axes)
    count = rows.shape[-1]
    middle = _ranked(rows, np.arange((count - 1) // 2, count // 2 + 1)) if count else rows
    return expand_dims(middle.mean(-1), axes) if keepdims else middle.mean(-1)


@implements(np.quantile)
def quantile(
    a: Array, q: Array, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    if method not in _METHODS:
        raise ValueError(f"{method!r} is not one of the methods {list(_METHODS)}")
    a, q = as_tensor(a), _array_or_tensor(q)
    axes = axes_of(a, axis)
    rows, fractions = _rows(a, axes), _check_fractions(q).ravel()
    count = rows.shape[-1]
    if not count:
        raise IndexError(f"shape {a.shape} has no elements to take quantiles of along axes {axes}")

    position = _METHODS[method](count, fractions)
    if method in _ON_A_RANK or (method == "linear" and q.dtype.kind != "f"):
        found = _ranked(rows, position)
    else:
        found = _interpolated(promote(rows, q)[0], position)
    others = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
    return moveaxis(found, -1, 0).reshape([*q.shape, *others])


@implements(np.percentile)
def percentile(
    a: Array, q: Array, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    return quantile(a, _array_or_tensor(q) / 100, axis, method=method, keepdims=keepdims)


def _array_or_tensor(q: Any) -> Array:
    """Plain quantiles stay plain, so that their ranks are worked out once and not traced."""
    return q if isinstance(q, Tensor) else np.asarray(q)
