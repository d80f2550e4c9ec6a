"""Every form of NumPy indexing, to read and to write: a slice, and then a gather or a scatter."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor, implements
from ..core import primitives as ops
from ..core.op import broadcast_shapes, hollow
from ..core.operands import NUMBERS
from ..core.sharing import update, view_of
from .common import cast
from .creation import asarray

_ALL = slice(None)
_LARGE = 4096  # elements, from which the tape does not keep each version of an array being filled


class Selection:
    """The elements that a key picks from an array of some shape."""

    __slots__ = ("_basic", "_before", "_indices", "is_view")

    def __init__(self, items: list, shape: Shape) -> None:
        width = sum(map(_axes_taken, items))
        if width > len(shape) or sum(item is ... for item in items) > 1:
            raise IndexError(f"too many indices for a Tensor of shape {shape}")
        arrays = [item for item in items if isinstance(item, Tensor)]
        basic: list = []  # the key, with a whole slice in place of each array
        self._indices: dict[int, Tensor] = {}  # each array, by its position in `basic`
        places = []  # where the arrays stood in the user's key
        for place, item in enumerate(items):
            if item is ...:
                basic += [_ALL] * (len(shape) - width)
            elif isinstance(item, Tensor) or (arrays and isinstance(item, int)):
                places.append(place)
                item = as_tensor(item)
                axis = sum(entry is not None for entry in basic)
                for index in _positions(item, shape, axis) if item.dtype == bool else [item]:
                    self._indices[len(basic)] = index
                    basic.append(_ALL if _axes_taken(item) else None)
            else:
                basic.append(item)
        self._basic = tuple(basic)
        # NumPy leaves the arrays' axes in front, unless the arrays stood side by side.
        are_adjacent = places and places[-1] - places[0] < len(places)
        self._before = min(self._indices) if are_adjacent else 0
        self.is_view = all(x._is_number and x.dtype != bool for x in arrays)

    def read(self, x: Tensor) -> Tensor:
        if not self._indices:
            return _sliced(x, self._basic)
        table = self._table(x)
        picked = ops.gather(table, *self._indices.values())
        return _permuted(picked, self._result_order(picked.ndim, table))

    def write(self, x: Tensor, value: Array) -> Tensor:
        """All of x, with these elements replaced."""
        if not self._indices:
            return _with_slice(x, self._basic, value)
        return self._with_table(x, value, ops.scatter)

    def add(self, x: Tensor, value: Array) -> Tensor:
        """All of x, with the value added to these elements as often as each is picked."""
        if not self._indices:
            return self.write(x, self.read(x) + value)

        def added(table: Tensor, parts: Tensor, *indices: Tensor) -> Tensor:
            return table + ops.scatter_add(parts, *indices, shape=table.shape)

        return self._with_table(x, value, added)

    def misses(self, other: "Selection", x: Tensor) -> bool:
        """Whether the two are plainly apart along some axis."""
        keys = ([item for item in key if item is not None] for key in (self._basic, other._basic))
        for length, *items in zip(x.shape, *keys, strict=False):
            first, second = (_extent(item, length) for item in items)
            if first.stop <= second.start or second.stop <= first.start:
                return True
        return False

    def _table(self, x: Tensor) -> Tensor:
        """The slice, with the axes that the arrays pick from in front."""
        if any(entry != _ALL for entry in self._basic):
            x = _sliced(x, self._basic)
        return _permuted(x, self._table_order(x.ndim))

    def _table_order(self, rank: int) -> list[int]:
        return [*self._indices, *(axis for axis in range(rank) if axis not in self._indices)]

    def _result_order(self, rank: int, table: Tensor) -> list[int]:
        count = rank - table.ndim + len(self._indices)
        rest = range(count, rank)
        return [*rest[: self._before], *range(count), *rest[self._before :]]

    def _with_table(self, x: Tensor, value: Array, put: Callable[..., Tensor]) -> Tensor:
        table, indices = self._table(x), list(self._indices.values())
        shape = broadcast_shapes(*(i.shape for i in indices)) + table.shape[len(indices) :]
        order = self._result_order(len(shape), table)
        parts = _broadcast_value(value, tuple(shape[axis] for axis in order), x.dtype)
        table = _dropping_old_version(put(table, _permuted(parts, _inverse(order)), *indices))
        part = _permuted(table, _inverse(self._table_order(table.ndim)))
        is_whole = all(entry == _ALL for entry in self._basic)
        return part if is_whole else _with_slice(x, self._basic, part)


@implements(operator.getitem, shares=True)
def getitem(x: Tensor, key: Any) -> Tensor:
    items = _items(key)
    selection = Selection(items, x.shape)
    picked = selection.read(x)
    if not picked.shape and not any(item is ... for item in items):
        return picked  # a number
    picked.node.is_array = True
    return view_of(x, picked, selection) if selection.is_view else picked


@implements(operator.setitem)
def setitem(x: Tensor, key: Any, value: Array) -> None:
    # NumPy refuses a Python number that the dtype cannot hold.
    value = as_tensor(np.array(value, x.dtype) if type(value) in NUMBERS else value)
    items = _items(key)
    if (mask := _as_one_mask(items, x.shape, value.shape)) is not None:
        update(x, lambda old: ops.where(mask, _broadcast_value(value, old.shape, old.dtype), old))
    else:
        selection = Selection(items, x.shape)
        update(x, lambda old: selection.write(old, value), selection)


@implements(np.add.at)
def add_at(a: Tensor, indices: Any, b: Array) -> None:
    selection, terms = Selection(_items(indices), a.shape), _terms_for(a, b)
    update(a, lambda old: selection.add(old, terms), selection)


@implements(np.subtract.at)
def subtract_at(a: Tensor, indices: Any, b: Array) -> None:
    add_at(a, indices, -_terms_for(a, b))


def _terms_for(total: Tensor, terms: Array) -> Tensor:
    terms = as_tensor(terms)
    if terms.dtype.kind == "f" != total.dtype.kind:
        raise TypeError(f"a Tensor of {total.dtype} cannot add up terms of {terms.dtype}")
    return cast(terms, total.dtype)


@implements(np.copyto)
def copyto(dst: Tensor, src: Array, *, where: Array = True) -> None:
    dst[...] = src if where is True else np.where(as_tensor(where), src, dst)


@implements(np.fill_diagonal)
def fill_diagonal(a: Tensor, val: Array) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal needs a matrix or a cube, not shape {a.shape}")
    steps, values = np.arange(min(a.shape)), as_tensor(val).ravel()
    diagonal = np.zeros(a.shape, bool)
    diagonal[(steps,) * a.ndim] = True
    if values.size:
        a[diagonal] = 0  # by a mask, since what was there is often infinite, as in 1 / distances
        a[(steps,) * a.ndim] = values[steps % len(values)]


@implements(np.diag_indices_from)
def diag_indices_from(arr: Tensor) -> tuple:
    return np.diag_indices_from(hollow(arr.shape, arr.dtype))


@implements(np.tril_indices_from)
def tril_indices_from(arr: Tensor, k: int = 0) -> tuple:
    return np.tril_indices_from(hollow(arr.shape, arr.dtype), k)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Tensor, k: int = 0) -> tuple:
    return np.triu_indices_from(hollow(arr.shape, arr.dtype), k)


def _as_one_mask(items: list, shape: Shape, value_shape: Shape) -> Tensor | None:
    """If a key is one mask among whole axes, and all that it picks get the same, then that mask.

    The positions of its true elements are not needed then, so it need not be read.
    """
    masks = [item for item in items if isinstance(item, Tensor) and item.dtype == bool]
    others = [item for item in items if not isinstance(item, Tensor)]
    if len(masks) != 1 or len(others) != len(items) - 1:
        return None
    mask, width = masks[0], sum(map(_axes_taken, items))
    if any(item not in (..., _ALL) for item in others) or others.count(...) > 1:
        return None
    before = items[: next(i for i, item in enumerate(items) if item is mask)]
    axis = sum(len(shape) - width if item is ... else 1 for item in before)
    after = len(shape) - axis - mask.ndim
    if width > len(shape) or len(value_shape) > after:
        return None
    _require_fit(mask, shape, axis)
    return ops.reshape(mask, shape=mask.shape + (1,) * after)


def _sliced(x: Tensor, key: tuple) -> Tensor:
    part = ops.slice_(x, key=key)
    if x.node.op in (ops.set_slice, ops.scatter) and x.size >= _LARGE:
        part.node.drop_values(1)
        if type(part.value) is np.ndarray and 2 * part.size < x.size:
            part.value = part.value.copy()  # which would keep this version of the whole alive
            if part.node.arrays is not None:
                part.node.arrays[0] = part.value
    return part


def _with_slice(x: Tensor, key: tuple, value: Array) -> Tensor:
    shape = ops.slice_.infer(x, key=key)[0]  # type: ignore[misc]
    return _dropping_old_version(ops.set_slice(x, _broadcast_value(value, shape, x.dtype), key=key))


def _dropping_old_version(updated: Tensor) -> Tensor:
    """The gradient of an update reads neither the whole array before it nor the one after."""
    if updated.size >= _LARGE and updated.node.op in (ops.set_slice, ops.scatter):
        updated.node.drop_values(0, 1)
    return updated


def _broadcast_value(value: Array, shape: Shape, dtype: np.dtype) -> Tensor:
    """The value as NumPy would assign it."""
    value = as_tensor(value)
    if value.requires_grad and dtype.kind != "f":
        raise TypeError(
            f"a Tensor of {dtype} would cut this value off from its gradient; make it one of floats"
        )
    extra = max(value.ndim - len(shape), 0)
    lengths = zip(value.shape[::-1], shape[::-1], strict=False)
    has_spare_rows = math.prod(value.shape[extra:]) != value.size
    if has_spare_rows or any(given not in (1, wanted) for given, wanted in lengths):
        raise ValueError(f"cannot put a value of shape {value.shape} in a part of shape {shape}")
    value = cast(ops.reshape(value, shape=value.shape[extra:]) if extra else value, dtype)
    return value if value.shape == shape else ops.broadcast_to(value, shape=shape)


def _items(key: Any) -> list:
    return [_parse(item) for item in (key if isinstance(key, tuple) else (key,))]


def _parse(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        ends = (item.start, item.stop, item.step)
        return slice(*(end if end is None else operator.index(end) for end in ends))
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, list) and not item:
        return Tensor(item, dtype=int)
    index = asarray(item)
    if index.dtype.kind == "f":
        raise IndexError(f"indices must be integers or bools, not {index.dtype}")
    return index


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype == bool:
        return item.ndim
    return int(item is not None and item is not ...)


def _require_fit(mask: Tensor, shape: Shape, axis: int) -> None:
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit {shape} at axis {axis}")


def _positions(mask: Tensor, shape: Shape, axis: int) -> list[Tensor]:
    _require_fit(mask, shape, axis)
    return [Tensor(index) for index in np.atleast_1d(mask.numpy()).nonzero()]


def _extent(item: int | slice, length: int) -> range:
    picked = range(length)[item]
    if isinstance(picked, int):
        return range(picked, picked + 1)
    if not picked:
        return range(0)
    low, high = sorted([picked[0], picked[-1]])
    return range(low, high + 1)


def _inverse(axes: list[int]) -> list[int]:
    return [axes.index(axis) for axis in range(len(axes))]


def _permuted(x: Tensor, axes: list[int]) -> Tensor:
    return x if axes == sorted(axes) else ops.transpose(x, axes=tuple(axes))
