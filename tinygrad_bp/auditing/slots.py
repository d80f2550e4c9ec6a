"""Finding the numbers inside a user's network, and copying it with others in their place."""

import copy
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.trees import BRANCHES, children
from .stand_ins import is_large, stand_in

MOST_ARRAYS = 1000
_LIBRARIES = {"numpy", "scipy", "pandas", "matplotlib", "logging", "tinygrad_bp"}
_LIBRARIES |= {"IPython", "sklearn", "tqdm"}


class _Attribute(str):
    """A step of a path that is written with a dot."""


@dataclass
class Slot:
    """An array, a number, or a vector or matrix kept as lists: anything that may be a weight."""

    path: tuple
    original: Any
    names: list[str]  # more than one, if the network holds it in several places

    def read(self, net: Any) -> Any:
        return _follow(net, self.path)

    def write(self, net: Any, value: Any) -> None:
        container, key = _follow(net, self.path[:-1]), self.path[-1]
        if self.read(net) is value:
            return
        if isinstance(key, _Attribute):
            object.__setattr__(container, key, value)
        else:
            container[key] = value

    def to_user_type(self, value: np.ndarray) -> Any:
        """A copy of the value, in the form that the user keeps it in."""
        if isinstance(self.original, np.ndarray):
            return value.copy().view(type(self.original))
        return value[()] if isinstance(self.original, np.generic) else value.tolist()

    def answers_to(self, key: str) -> bool:
        """Whether `params['W1']` is meant, by that name, by "params.W1" or by "W1"."""
        words = re.findall(r"\w+", key)
        endings = (re.findall(r"\w+", name)[-len(words) :] for name in self.names)
        return words in endings


class Layout:
    """Where a network keeps its numbers. With `shares_data`, copies share its data sets."""

    def __init__(self, net: Any, shares_data: bool = False) -> None:
        self.net, self.shares_data = net, shares_data
        self.slots: dict[str, Slot] = {}
        self.data_sets: dict[str, Slot] = {}  # what is shared for its size
        self._seen: dict[int, Any] = {}
        self._shared: dict[int, Any] = {}  # what cannot be copied, such as a module or a file
        self._arrays: dict[int, Slot] = {}
        self._walk(net, (), "", matrix=False)
        self._views = self._take_views()

    def copy(self, values: Mapping[str, Any], data_sets: Mapping[str, Any] | None = None) -> Any:
        """A deep copy with these values in the named slots, and perhaps other data sets."""
        memo = dict(self._shared)
        for name, other in (data_sets or {}).items():
            memo[id(self.data_sets[name].original)] = other
        for name, value in values.items():
            if id(self.slots[name].original) in self._arrays:
                memo[id(self.slots[name].original)] = value
        for view, owner in self._views:
            if owner in values:
                memo[id(view)] = _same_view(view, self.slots[owner].original, values[owner])
        net = copy.deepcopy(self.net, memo)
        for name, value in values.items():
            self.slots[name].write(net, value)
        return net

    def has_views(self, name: str) -> bool:
        return any(owner == name for _, owner in self._views)

    def named(self, key: str) -> list[str]:
        exact = [name for name, slot in self.slots.items() if key in slot.names]
        return exact or [name for name, slot in self.slots.items() if slot.answers_to(key)]

    def _walk(self, item: Any, path: tuple, name: str, matrix: bool) -> None:
        if id(item) in self._arrays:
            self._arrays[id(item)].names.append(name)
        elif path and self.shares_data and (shared := stand_in(item, name)) is not None:
            self._shared[id(item)] = shared
            if is_large(item):
                self.data_sets[name] = Slot(path, item, [name])
        elif path and (_is_number(item) or _is_array(item, matrix)):
            self.slots[name] = Slot(path, item, [name])
            if not _is_number(item):
                self._arrays[id(item)] = self.slots[name]
        elif id(item) not in self._seen:
            self._seen[id(item)] = item
            held = list(members(item))
            # Beside a list of matrices, a list of as many vectors holds each layer's biases.
            layers = {len(child) for _, child in held if _depth(child) > 2}
            for key, child in held:
                if not (isinstance(item, tuple) and _is_number(child)):
                    whole = _depth(child) == 2 and len(child) not in layers
                    self._walk(child, (*path, key), _extend(name, key), whole)
            if not held or (is_library(type(item).__module__) and not isinstance(item, BRANCHES)):
                try:
                    copy.deepcopy(item, dict(self._shared))
                except Exception:
                    self._shared[id(item)] = item

    def _take_views(self) -> list[tuple[np.ndarray, str]]:
        """An array that lies inside another, such as `w.T`, must follow it in every copy."""
        arrays = {n: s.original for n, s in self.slots.items() if type(s.original) is np.ndarray}
        bounds = {name: np.lib.array_utils.byte_bounds(array) for name, array in arrays.items()}

        def lies_inside(name: str, other: str) -> bool:
            (start, end), (first, last) = bounds[name], bounds[other]
            owner = arrays[other]
            is_alike = owner.flags.c_contiguous and owner.dtype == arrays[name].dtype
            return other != name and first <= start < end <= last and is_alike

        views = []
        for name in [name for name in reversed(arrays) if arrays[name].base is not None]:
            owner = next((other for other in arrays if lies_inside(name, other)), None)
            if owner is not None:
                view = arrays.pop(name)
                views.append((view, owner))
                del self.slots[name], self._arrays[id(view)]
        return views


def _same_view(view: np.ndarray, owner: np.ndarray, new_owner: Any) -> Any:
    flat = np.arange(owner.size) if isinstance(new_owner, Tensor) else new_owner.ravel()
    start = (view.ctypes.data - owner.ctypes.data) // owner.itemsize
    strides = [stride // owner.itemsize * flat.itemsize for stride in view.strides]
    result = np.lib.stride_tricks.as_strided(flat[start:], view.shape, strides)
    return new_owner.ravel()[result] if isinstance(new_owner, Tensor) else result


def _is_number(item: Any) -> bool:
    return isinstance(item, Real) and not isinstance(item, bool)


def _depth(item: Any) -> int:
    """How many lists deep the first number lies; 0 if there is none."""
    if not isinstance(item, list) or not item or item[0] is item:
        return 0
    inner = _depth(item[0])
    if inner > 0:
        return inner + 1
    return 1 if _is_number(item[0]) else 0


def _is_array(item: Any, matrix: bool) -> bool:
    if isinstance(item, np.ndarray):
        return item.dtype.kind in "fi" and item.size > 0
    if matrix:
        return all(
            _is_array(row, False) and _depth(row) and len(row) == len(item[0]) for row in item
        )
    return is_vector(item)


def is_vector(item: Any) -> bool:
    return _depth(item) == 1 and all(map(_is_number, item))


def members(item: Any) -> Iterator[tuple[Any, Any]]:
    """As a tree's `children`, but also for any mapping, an array of objects or a user's object."""
    if isinstance(item, Mapping):
        yield from item.items()
    elif isinstance(item, tuple) and hasattr(item, "_fields"):
        yield from zip(map(_Attribute, item._fields), item, strict=True)
    elif isinstance(item, BRANCHES):
        yield from children(item)
    elif isinstance(item, np.ndarray):
        if item.dtype == object and item.ndim == 1:
            yield from enumerate(item)
    elif _is_record(item):
        keys: list[Iterable[str]] = [getattr(item, "__dict__", ())]
        for kind in type(item).__mro__:  # for __slots__, and for arrays kept on the class
            held = vars(kind).items()
            keys.append(k for k, v in held if inspect.ismemberdescriptor(v) or _is_array(v, False))
        for key in dict.fromkeys(key for group in keys for key in group):
            if hasattr(item, key) and not key.startswith("__"):
                yield _Attribute(key), getattr(item, key)


def _is_record(item: Any) -> bool:
    """Whether this is an object of the user's own, with attributes to look into."""
    if inspect.isroutine(item) or inspect.ismodule(item) or inspect.isclass(item):
        return False
    has_fields = hasattr(item, "__dict__") or hasattr(item, "__slots__")
    return has_fields and type(item).__module__.partition(".")[0] not in _LIBRARIES


def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names


def _extend(name: str, key: Any) -> str:
    if not name and isinstance(key, str):
        return str(key)
    return f"{name}.{key}" if isinstance(key, _Attribute) else f"{name}[{key!r}]"


def _follow(item: Any, path: tuple) -> Any:
    for key in path:
        item = getattr(item, key) if isinstance(key, _Attribute) else item[key]
    return item
