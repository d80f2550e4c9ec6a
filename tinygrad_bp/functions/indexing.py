"""Every form of NumPy indexing, as a slice and then a gather."""

import operator
from typing import Any

import numpy as np

from ..core import Tensor, as_tensor, implements
from ..core import primitives as ops

_ALL = slice(None)


@implements(operator.getitem)
def getitem(x: Tensor, key: Any) -> Tensor:
    items = [_parse(item) for item in (key if isinstance(key, tuple) else (key,))]
    width = sum(map(_axes_taken, items))
    if width > x.ndim or sum(item is ... for item in items) > 1:
        raise IndexError(f"too many indices for a Tensor of shape {x.shape}")
    has_arrays = any(isinstance(item, Tensor) for item in items)

    basic: list = []  # the key, with a whole slice in place of each array
    indices: dict[int, Tensor] = {}  # each array, by its position in `basic`
    places = []  # where the arrays stood in the user's key
    for place, item in enumerate(items):
        if item is ...:
            basic += [_ALL] * (x.ndim - width)
        elif isinstance(item, Tensor) or (has_arrays and isinstance(item, int)):
            places.append(place)
            item = as_tensor(item)
            axis = sum(entry is not None for entry in basic)
            for index in _positions(item, x, axis) if item.dtype == bool else [item]:
                indices[len(basic)] = index
                basic.append(_ALL if _axes_taken(item) else None)
        else:
            basic.append(item)
    if not has_arrays or any(entry != _ALL for entry in basic):
        x = ops.slice_(x, key=tuple(basic))
    if not has_arrays:
        return x

    others = [axis for axis in range(x.ndim) if axis not in indices]
    picked = ops.gather(_permute(x, [*indices, *others]), *indices.values())
    # NumPy leaves the arrays' axes in front, unless the arrays stood side by side.
    before = min(indices) if places[-1] - places[0] < len(places) else 0
    count = picked.ndim - len(others)
    rest = range(count, picked.ndim)
    return _permute(picked, [*rest[:before], *range(count), *rest[before:]])


def _parse(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        ends = (item.start, item.stop, item.step)
        return slice(*(end if end is None else operator.index(end) for end in ends))
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    index = Tensor(item, dtype=int) if isinstance(item, list) and not item else as_tensor(item)
    if index.dtype.kind == "f":
        raise IndexError(f"indices must be integers or bools, not {index.dtype}")
    return index


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype == bool:
        return item.ndim
    return int(item is not None and item is not ...)


def _positions(mask: Tensor, x: Tensor, axis: int) -> list[Tensor]:
    if mask.shape != x.shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit {x.shape} at axis {axis}")
    return [Tensor(index) for index in np.atleast_1d(mask.numpy()).nonzero()]


def _permute(x: Tensor, axes: list[int]) -> Tensor:
    return x if axes == sorted(axes) else ops.transpose(x, axes=tuple(axes))
