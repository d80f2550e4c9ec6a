"""The two primitives behind convolutional layers: matrix products that slide through space.

Each operand is a matrix, or a stack of them, with axes of space between its rows and its columns.
For a tap k of the window and a place p, along each axis, q = p * stride + k * dilation:

    correlate   out[i, p, j] += a[i, k, m] * b[m, q, j]
    spread      out[i, q, j] += a[i, k, m] * b[m, p, j]

`size` is the result's extent in space. Each op's gradients are made of these two again.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .op import Array, Op, Shape, broadcast_shapes
from .primitives import PRIMITIVES, transpose

_PATCH_BYTES = 1 << 19  # that are copied out at a time, and so stay in the cache
_SHARE_BYTES = 1 << 22  # more, since each band of them takes a call for every tap


class Grid(NamedTuple):
    """Evenly spaced points: how many lie along each axis of space, and how far apart."""

    shape: Shape
    steps: Shape


def rank_of(params: dict) -> int:
    """The axes of space in a product with these options. A matrix product has none."""
    return len(params.get("size", ()))


def space_of(x: Any, rank: int) -> Shape:
    return x.shape[-rank - 1 : -1]


def _swapped(x: Array, rank: int) -> Array:
    """Rows for columns."""
    *stack, rows = range(x.ndim - rank - 1)
    return transpose(x, axes=(*stack, x.ndim - 1, *range(rows + 1, x.ndim - 1), rows))


def _check_reach(space: Shape, outer: Grid, inner: Grid) -> None:
    for extent, n, step, m, other_step in zip(space, *outer, *inner, strict=True):
        if (n - 1) * step + (m - 1) * other_step >= extent:
            raise ValueError("the window does not fit")


def _windows(x: np.ndarray, outer: Grid, inner: Grid) -> np.ndarray:
    """A view of shape (*stack, rows, *outer, *inner, columns), in which the two grids add."""
    rank = len(outer.shape)
    _check_reach(space_of(x, rank), outer, inner)
    leading = zip(x.shape[: -rank - 1], x.strides, strict=False)
    outer_axes, inner_axes = (
        zip(grid.shape, np.multiply(grid.steps, x.strides[-rank - 1 : -1]), strict=True)
        for grid in (outer, inner)
    )
    axes = [*leading, *outer_axes, *inner_axes, (x.shape[-1], x.strides[-1])]
    return np.lib.stride_tricks.as_strided(x, *zip(*axes, strict=True))


def _bands(windows: np.ndarray, rank: int, size: int) -> Iterator[tuple]:
    """Indices that cut the first of the last axes of space into parts of about so many bytes."""
    length = windows.shape[-rank - 1]
    step = max(1, length * size // windows.nbytes)
    for start in range(0, length, step):
        yield ..., slice(start, start + step), *[slice(None)] * rank


def _matrix(x: np.ndarray, row_axes: int, column_axes: int) -> np.ndarray:
    return x.reshape(*x.shape[: -row_axes - column_axes], -1, math.prod(x.shape[-column_axes:]))


def _correlate(a: Array, b: Array, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """Patches of b are copied out a band at a time, in the order that needs no copy of a."""
    rank = len(size)
    taps, places = Grid(space_of(a, rank), dilation), Grid(size, stride)
    shape, dtype = _form(a, b, size)
    if not (math.prod(shape) and a.size):
        return np.zeros(shape, dtype)
    by_tap = np.moveaxis(a, -1, -rank - 1)
    is_long_sum = math.prod(a.shape[-rank - 1 :]) > math.prod(shape[-rank - 1 :])
    if not is_long_sum or by_tap.flags.c_contiguous:
        out, weights = np.empty(shape, dtype), _matrix(by_tap, 1, rank + 1)
        for band, patches in _patches(b, taps, places):
            np.matmul(weights, patches, out=_matrix(out[band], 1, rank + 1))
        return out
    bands = _patches(_swapped(b, rank), places, taps)
    terms = (_matrix(a[band], 1, rank + 1) @ patches.mT for band, patches in bands)
    total = functools.reduce(operator.iadd, terms)
    return np.moveaxis(total.reshape(*shape[: -rank - 1], shape[-1], *size), -rank - 1, -1)


def _patches(x: np.ndarray, outer: Grid, inner: Grid) -> Iterator[tuple[tuple, np.ndarray]]:
    rank, is_repeated = len(outer.shape), math.prod(outer.shape) > 1
    windows = _windows(np.ascontiguousarray(x) if is_repeated else x, outer, inner)
    for band in _bands(windows, rank, _PATCH_BYTES):
        yield band, _matrix(windows[band], rank + 1, rank + 1)


def _spread(a: Array, b: Array, size: Shape, stride: Shape, dilation: Shape) -> Array:
    rank = len(size)
    taps, places = Grid(space_of(a, rank), dilation), Grid(space_of(b, rank), stride)
    out = np.zeros(*_form(a, b, size))
    if not (out.size and b.size):
        return out
    weights, windows = _matrix(a, rank + 1, 1), _windows(out, taps, places)
    for band in _bands(windows, rank, _SHARE_BYTES):
        targets = windows[band]
        shares = (weights @ _matrix(b[band], 1, rank + 1)).reshape(targets.shape)
        for tap in np.ndindex(taps.shape):  # one at a time, since they overlap
            key = ..., *tap, *[slice(None)] * (rank + 1)
            targets[key] += shares[key]
    return out


def _form(a: Any, b: Any, size: Shape, **steps: Shape) -> tuple[Shape, np.dtype]:
    rows = -len(size) - 2
    if a.shape[-1] != b.shape[rows]:
        raise ValueError("the inner lengths differ")
    stack = broadcast_shapes(a.shape[:rows], b.shape[:rows])
    return (*stack, a.shape[rows], *size, b.shape[-1]), np.promote_types(a.dtype, b.dtype)


def _window_gradient(small: Array, large: Array, a: Array, stride: Shape, dilation: Shape) -> Array:
    """The places are now the taps, and the taps the places."""
    rank = len(stride)
    size = space_of(a, rank)
    return correlate(small, _swapped(large, rank), size=size, stride=dilation, dilation=stride)


def _correlate_a(g: Array, out: Array, a: Array, b: Array, size: Shape, **steps: Shape) -> Array:
    return _window_gradient(g, b, a, **steps)


def _correlate_b(g: Array, out: Array, a: Array, b: Array, size: Shape, **steps: Shape) -> Array:
    return spread(_swapped(a, len(size)), g, size=space_of(b, len(size)), **steps)


def _spread_a(g: Array, out: Array, a: Array, b: Array, size: Shape, **steps: Shape) -> Array:
    return _swapped(_window_gradient(b, g, a, **steps), len(size))


def _spread_b(g: Array, out: Array, a: Array, b: Array, size: Shape, **steps: Shape) -> Array:
    return correlate(_swapped(a, len(size)), g, size=space_of(b, len(size)), **steps)


def _index_source(taps: Grid, places: Grid) -> tuple[str, str, str, str]:
    """The NumPy index of every tap at every place, and einsum's letters for taps, places, both."""
    rank, indices = len(taps.shape), []
    for axis, (n, step, m, stride) in enumerate(zip(*taps, *places, strict=True)):
        index = f"np.add.outer(range(0, {n * step}, {step}), range(0, {m * stride}, {stride}))"
        later = 2 * (rank - 1 - axis)
        indices.append(f"{index}[...{', None' * later}]" if later else index)
    return f"..., {', '.join(indices)}, :", "abc"[:rank], "pqr"[:rank], "apbqcr"[: 2 * rank]


def _correlate_source(a: Any, b: Any, size: Shape, stride: Shape, dilation: Shape) -> str:
    index, k, p, both = _index_source(Grid(space_of(a, len(size)), dilation), Grid(size, stride))
    return f"np.einsum('...i{k}m,...m{both}j->...i{p}j', {{0}}, {{1}}[{index}])"


def _spread_source(a: Any, b: Any, size: Shape, stride: Shape, dilation: Shape) -> str:
    taps, places = Grid(space_of(a, len(size)), dilation), Grid(space_of(b, len(size)), stride)
    index, k, p, both = _index_source(taps, places)
    shape, dtype = _form(a, b, size)
    shares = f"np.einsum('...i{k}m,...m{p}j->...i{both}j', {{0}}, {{1}})"
    return f"np.zeros({shape}, np.{dtype.name})\nnp.add.at({{out}}, np.s_[{index}], {shares})"


correlate: Op = Op(
    "correlate",
    _correlate,
    _correlate_a,
    _correlate_b,
    kind="product",
    infer=_form,
    source=_correlate_source,
)
spread: Op = Op(
    "spread", _spread, _spread_a, _spread_b, kind="product", infer=_form, source=_spread_source
)
PRIMITIVES.update([correlate, spread])
