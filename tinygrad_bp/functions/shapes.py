"""Reshaping, joining, splitting and rearranging arrays."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Array, Tensor, as_constant, as_tensor, implements
from ..core import primitives as ops
from ..core.evaluator import EVALUATOR
from .basics import Axis, as_shape, axes_of, broadcast_to, concatenate
from .common import at, cast, cut, one_axis, resized

# Adding, removing and moving axes


@implements(np.expand_dims, shares=True)
def expand_dims(a: Tensor, axis: Any) -> Tensor:
    ndim = a.ndim + len(as_shape(axis))
    new, lengths = normalize_axis_tuple(axis, ndim), iter(a.shape)
    return a.reshape([1 if i in new else next(lengths) for i in range(ndim)])


@implements(np.squeeze, shares=True)
def squeeze(a: Tensor, axis: Axis = None) -> Tensor:
    gone = [i for i in axes_of(a, axis) if axis is not None or a.shape[i] == 1]
    if any(a.shape[i] != 1 for i in gone):
        raise ValueError(f"cannot squeeze axis {axis} of shape {a.shape}: its length is not 1")
    return a.reshape([n for i, n in enumerate(a.shape) if i not in gone])


def _at_least(x: Array, ndim: int) -> Tensor:
    x = as_tensor(x)
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)


def _with_depth(x: Array) -> Tensor:
    x = _at_least(x, 2)
    return expand_dims(x, 2) if x.ndim == 2 else x


def _each(function: Callable[[Array], Tensor], arrays: tuple) -> Any:
    """Give arrays where nothing can be lost by it, since SciPy converts its inputs this way."""
    results: list = [function(x) for x in arrays]
    is_tracked = any(isinstance(x, Tensor) and x.requires_grad for x in arrays)
    if EVALUATOR.get().has_arrays and not is_tracked:
        results = [result.numpy() for result in results]
        for array in results:
            array.flags.writeable = False  # NumPy's would be a view, so an update would be lost
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.atleast_1d, shares=True)
def atleast_1d(*arrays: Array) -> Any:
    return _each(lambda x: _at_least(x, 1), arrays)


@implements(np.atleast_2d, shares=True)
def atleast_2d(*arrays: Array) -> Any:
    return _each(lambda x: _at_least(x, 2), arrays)


@implements(np.atleast_3d, shares=True)
def atleast_3d(*arrays: Array) -> Any:
    return _each(_with_depth, arrays)


@implements(np.moveaxis, shares=True)
def moveaxis(a: Tensor, source: Axis, destination: Axis) -> Tensor:
    sources, destinations = axes_of(a, source), axes_of(a, destination)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis cannot move axes {source} to {destination}")
    moved = dict(zip(destinations, sources, strict=True))
    others = (i for i in range(a.ndim) if i not in sources)
    return a.transpose([moved[i] if i in moved else next(others) for i in range(a.ndim)])


@implements(np.swapaxes, shares=True)
def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    i, j = normalize_axis_tuple((axis1, axis2), a.ndim, allow_duplicate=True)
    order = list(range(a.ndim))
    order[i], order[j] = j, i
    return a.transpose(order)


@implements(np.matrix_transpose, shares=True)
def matrix_transpose(x: Tensor) -> Tensor:
    return swapaxes(x, -1, -2)


@implements(np.broadcast_arrays, shares=True)
def broadcast_arrays(*arrays: Array) -> tuple[Tensor, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(broadcast_to(as_tensor(x), shape) for x in arrays)


@implements(np.meshgrid)
def meshgrid(*xi: Array, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid takes indexing 'xy' or 'ij', not {indexing!r}")
    lines = [as_tensor(x).reshape(resized((1,) * len(xi), i, np.size(x))) for i, x in enumerate(xi)]
    if indexing == "xy" and len(xi) > 1:
        lines = [swapaxes(line, 0, 1) for line in lines]
    return tuple(lines) if sparse else broadcast_arrays(*lines)


# Joining and splitting


@implements(np.hstack)
def hstack(tup: Sequence[Array]) -> Tensor:
    parts = [_at_least(x, 1) for x in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.vstack)
def vstack(tup: Sequence[Array]) -> Tensor:
    return concatenate([_at_least(x, 2) for x in tup])


@implements(np.dstack)
def dstack(tup: Sequence[Array]) -> Tensor:
    return concatenate([_with_depth(x) for x in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Array]) -> Tensor:
    return concatenate([x if np.ndim(x) > 1 else _at_least(x, 2).T for x in tup], 1)


@implements(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


@implements(np.array_split, shares=True)
def array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        edges = as_shape(indices_or_sections)
    elif (count := int(indices_or_sections)) > 0:
        length, longer = divmod(ary.shape[axis], count)
        edges = tuple(i * length + min(i, longer) for i in range(1, count))
    else:
        raise ValueError(f"cannot split into {count} sections")
    return [ary[at(axis, slice(*ends))] for ends in itertools.pairwise([None, *edges, None])]


@implements(np.split, shares=True)
def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"a length of {ary.shape[axis]} has no {len(parts)} equal sections")
    return parts


@implements(np.hsplit, shares=True)
def hsplit(ary: Tensor, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@implements(np.vsplit, shares=True)
def vsplit(ary: Tensor, indices_or_sections: Any) -> list[Tensor]:
    if ary.ndim < 2:
        raise ValueError(f"vsplit needs two axes or more, not shape {ary.shape}")
    return split(ary, indices_or_sections)


@implements(np.unstack, shares=True)
def unstack(x: Tensor, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(moveaxis(x, axis, 0))


# Reordering, repeating and padding


@implements(np.flip, shares=True)
def flip(m: Tensor, axis: Axis = None) -> Tensor:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@implements(np.flipud, shares=True)
def flipud(m: Tensor) -> Tensor:
    return flip(m, 0)


@implements(np.fliplr, shares=True)
def fliplr(m: Tensor) -> Tensor:
    return flip(m, 1)


@implements(np.rot90, shares=True)
def rot90(m: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    if len(axes) != 2:
        raise ValueError(f"rot90 turns in the plane of two axes, not {axes}")
    first, second = axes_of(m, axes)
    flips_by_turns = {0: (), 1: (second,), 2: (first, second), 3: (first,)}
    flipped = flip(m, flips_by_turns[k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@implements(np.roll)
def roll(a: Tensor, shift: Any, axis: Axis = None) -> Tensor:
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    for steps, i in np.broadcast(shift, axis):
        i = normalize_axis_index(i, a.ndim)
        edge = -int(steps) % max(a.shape[i], 1)
        a = concatenate([cut(a, i, edge), cut(a, i, 0, edge)], i)
    return a.copy()


@implements(np.tile)
def tile(A: Tensor, reps: Any) -> Tensor:
    reps = as_shape(reps)
    x = _at_least(A, len(reps))
    pairs = list(zip((1,) * (x.ndim - len(reps)) + reps, x.shape, strict=True))
    # Each axis gets a new one before it, along which it is repeated. Then the two are merged.
    copies = broadcast_to(expand_dims(x, range(0, 2 * x.ndim, 2)), [*itertools.chain(*pairs)])
    return copies.reshape([times * n for times, n in pairs])


@implements(np.repeat)
def repeat(a: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    a, axis = one_axis(a, axis)
    length = a.shape[axis]
    if np.ndim(repeats):
        return a[at(axis, np.repeat(np.arange(length), repeats))]
    copies = broadcast_to(expand_dims(a, axis + 1), resized(a.shape, axis, length, repeats))
    return copies.reshape(resized(a.shape, axis, length * repeats))


@implements(np.pad)
def pad(
    array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Array = None
) -> Tensor:
    if isinstance(pad_width, dict):
        given = dict(zip(axes_of(array, list(pad_width)), pad_width.values(), strict=True))
        pad_width = [np.broadcast_to(given.get(i, 0), 2) for i in range(array.ndim)]
    widths = [as_shape(pair) for pair in np.broadcast_to(pad_width, (array.ndim, 2))]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad widths cannot be negative: {pad_width}")
    if mode == "constant":
        return _pad_with_constants(array, widths, constant_values)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise TypeError(f"numpy.pad with mode={mode!r} is not supported on Tensors")
    if constant_values is not None:
        raise ValueError(f"pad takes no constant_values with mode={mode!r}")
    for axis, pair in enumerate(widths):
        if any(pair):
            sources = as_constant(np.pad, range(array.shape[axis]), pair, mode)
            array = array[at(axis, sources)]
    return array.copy()


def _pad_with_constants(x: Tensor, widths: list[tuple], values: Array) -> Tensor:
    if values is None:
        spans = list(zip(widths, x.shape, strict=True))
        key = tuple(slice(before, before + n) for (before, _), n in spans)
        return ops.unslice(x, key=key, shape=tuple(sum(pair) + n for pair, n in spans))
    fills = broadcast_to(cast(as_tensor(values), x.dtype), (x.ndim, 2))
    for axis, pair in enumerate(widths):
        before, after = (
            broadcast_to(fills[axis, side], resized(x.shape, axis, pair[side])) for side in (0, 1)
        )
        x = concatenate([before, x, after], axis)
    return x
