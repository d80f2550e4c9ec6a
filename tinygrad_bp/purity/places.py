"""The kinds of Python state that can be watched. Each place remembers what it held."""

import collections
import gc
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .trust import PLAIN, is_plain

ABSENT: Any = object()
CONTAINERS = (collections.OrderedDict, dict, list, collections.deque, set)
_NANOSECONDS_PER_ITEM = 9  # to see that a container holds the same object

# Gives a variable that stands for any object in generated code.
Namer = Callable[[Any], str]


class Label(NamedTuple):
    path: str  # as in `self.log['loss']`
    name: str  # the last variable or attribute on that path

    def attribute(self, name: str) -> "Label":
        return Label(f"{self.path}.{name}" if self.path else name, name)

    def item(self, key: Any) -> "Label":
        return Label(f"{self.path}[{key!r}]", self.name) if is_plain(key) else self


class Place:
    label: Label
    nanoseconds: float = 30  # roughly what one check takes

    def holds(self) -> bool:
        """Whether it is as it was."""
        raise NotImplementedError

    def quick_test(self, name: Namer) -> str:
        """Python code that is true only if the place is as it is now, and may raise if not."""
        return f"{name(self.holds)}()"


class Variable(Place):
    """A place that holds one value, or is ABSENT."""

    def __init__(self, owner: Any, key: Any, then: Any, label: Label) -> None:
        self.owner, self.key, self.then, self.label = owner, key, then, label

    def get(self) -> Any:
        raise NotImplementedError

    def put(self, value: Any) -> None:
        raise NotImplementedError

    def holds(self) -> bool:
        return is_same(self.get(), self.then)


class Entry(Variable):
    """An item of a dict or list. Globals and most attributes are such items."""

    def get(self) -> Any:
        if isinstance(self.owner, list):
            return self.owner[self.key] if self.key < len(self.owner) else ABSENT
        return self.owner.get(self.key, ABSENT)

    def put(self, value: Any) -> None:
        self.owner[self.key] = value

    def quick_test(self, name: Namer) -> str:
        if (now := self.get()) is ABSENT:
            return f"{name(self.key)} not in {name(self.owner)}"
        return f"{name(self.owner)}[{name(self.key)}] is {name(now)}"


class Field(Variable):
    """An attribute with no dict behind it, such as a slot or the contents of a closure's cell."""

    def get(self) -> Any:
        try:
            return object.__getattribute__(self.owner, self.key)
        except (AttributeError, ValueError):
            return ABSENT

    def put(self, value: Any) -> None:
        object.__setattr__(self.owner, self.key, value)

    def quick_test(self, name: Namer) -> str:
        if (now := self.get()) is ABSENT or not self.key.isidentifier():
            return super().quick_test(name)
        return f"{name(self.owner)}.{self.key} is {name(now)}"


class Namespace(Place):
    """The attributes of an object, class or module. It fails once one that matters is added."""

    def __init__(self, owner: Any, label: Label, matters: Callable[[Any, str, Any], bool]) -> None:
        self.owner, self.label, self._matters = owner, label, matters
        self.live = attributes_of(owner)
        self.then = dict(self.live)

    def additions(self) -> list[Entry]:
        return [
            Entry(self.live, key, ABSENT, self.label.attribute(key))
            for key, value in list(self.live.items())
            if key not in self.then and isinstance(key, str) and self._matters(self, key, value)
        ]

    def holds(self) -> bool:
        return self._is_owners() and not self.additions()

    def _is_owners(self) -> bool:
        return isinstance(self.owner, type) or attributes_of(self.owner) is self.live

    def quick_test(self, name: Namer) -> str:
        live = name(self.live)
        test = f"len({live}) == {len(self.live)}"
        if isinstance(self.owner, type):
            return test
        found = f"{name(self.owner)}.__dict__"
        return f"{found} is {live} and {test}" if self.live else f"not {found}"


class Keys(Place):
    """The length of a list, or the keys of a dict in their order."""

    def __init__(self, container: list | dict, label: Label) -> None:
        self.container, self.label = container, label
        self._then = self._now()

    def _now(self) -> Any:
        return len(self.container) if type(self.container) is list else list(self.container)

    def holds(self) -> bool:
        now = self._now()
        return now == self._then if isinstance(now, int) else _are_same(now, self._then)

    def quick_test(self, name: Namer) -> str:
        if type(self.container) is list:
            return f"len({name(self.container)}) == {self._then}"
        return super().quick_test(name)


class Contents(Place):
    """All the items of a container at once."""

    def __init__(self, container: Any, label: Label) -> None:
        self.container, self.label = container, label
        # A subclass may have its own idea of iterating, which is watched as any code is.
        self._base: Any = next(base for base in CONTAINERS if isinstance(container, base))
        self.then = self._now()
        self.is_plain = all(issubclass(kind, PLAIN) for kind in set(map(type, self.then)))
        self.nanoseconds = _NANOSECONDS_PER_ITEM * len(self.then)

    def _now(self) -> list:
        items = list(self._base.__iter__(self.container))
        if issubclass(self._base, dict):
            items += self._base.values(self.container)
        return items

    def holds(self) -> bool:
        return _are_same(self.container if type(self.container) is list else self._now(), self.then)


class Cache(Place):
    """What a function under functools.lru_cache has stored."""

    def __init__(self, function: Any, label: Label) -> None:
        self._function, self.label = function, label
        self.then = gc.get_referents(function)

    def holds(self) -> bool:
        # A hit changes the order.
        return {*map(id, gc.get_referents(self._function))} == {*map(id, self.then)}


class Table(Place):
    """The elements of a NumPy array, and the labels too of one of pandas'."""

    def __init__(self, table: Any, label: Label) -> None:
        self.table, self.label = table, label
        self._axes = getattr(table, "axes", ())  # pandas replaces these, and never changes one
        array = np.asarray(table)
        self.objects = array.ravel().tolist() if array.dtype == object else []
        self._then = self._now()
        self.nanoseconds = 200 + array.nbytes / 5 + _NANOSECONDS_PER_ITEM * len(self.objects)

    def _now(self) -> Hashable:
        array = np.asarray(self.table)
        return array.shape, array.dtype, None if self.objects else array.tobytes()

    def holds(self) -> bool:
        if self.objects and not _are_same(np.asarray(self.table).ravel().tolist(), self.objects):
            return False
        return self._now() == self._then and _are_same(getattr(self.table, "axes", ()), self._axes)


def attributes_of(owner: Any) -> Mapping[str, Any]:
    return vars(owner) if isinstance(owner, type) else object.__getattribute__(owner, "__dict__")


def is_same(now: Any, then: Any) -> bool:
    # repr tells 0.0 from -0.0, and finds NaN equal to itself.
    return now is then or (type(now) is type(then) and is_plain(now) and repr(now) == repr(then))


def _are_same(now: Any, then: Any) -> bool:
    if len(now) != len(then):
        return False
    return all(map(operator.is_, now, then)) or all(map(is_same, now, then))
