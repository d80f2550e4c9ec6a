"""A snapshot of the Python values that a trace may have baked in, to tell when they change."""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import getitem, is_, setitem
from typing import Any, NoReturn

import numpy as np

from ..core import TraceError
from .reach import Place, Reach, is_plain


class Guard:
    def __init__(self, roots: Any) -> None:
        self._reach = reach = Reach(roots)
        self._places: list[tuple[Place, Callable]] = [
            *((place, setitem) for place in reach.items),
            *((place, setattr) for place in reach.attributes),
        ]
        # In columns, so that `holds`, which runs at every call, has no Python loop.
        self._items = [[place[i] for place in reach.items] for i in range(2)]
        self._attributes = [[place[i] for place in reach.attributes] for i in range(2)]
        self._values = [place.value for place, _ in self._places]
        self._copies = [copy.copy(container) for container in reach.containers]
        self._lengths = list(map(len, self._copies))
        self._sets = [(now, now.copy()) for now in reach.containers if isinstance(now, set)]
        self._arrays = [(array, _contents(array), label) for array, label in reach.arrays]
        self._generators = [(rng, _state(rng), label) for rng, label in reach.generators]

    def holds(self) -> bool:
        if list(map(len, self._reach.containers)) != self._lengths:
            return False
        try:
            now = [*map(getitem, *self._items), *map(getattr, *self._attributes)]
        except (LookupError, AttributeError, ValueError):
            return False
        return (
            (all(map(is_, now, self._values)) or all(map(_same, now, self._values)))
            and (not self._sets or all(now == then for now, then in self._sets))
            and (not self._arrays or all(_contents(now) == then for now, then, _ in self._arrays))
        )

    def restore(self) -> None:
        """Undo whatever has happened to the values since the snapshot."""
        for container, saved in zip(self._reach.containers, self._copies, strict=True):
            if len(container) != len(saved) or not all(map(is_, container, saved)):
                container.clear()
                (container.update if isinstance(saved, dict | set) else container.extend)(saved)
        for (owner, key, value, _), put in self._places:
            with suppress(LookupError, AttributeError, ValueError):
                if (getitem if put is setitem else getattr)(owner, key) is value:
                    continue
            put(owner, key, value)
        for array, then, _ in self._arrays:
            if isinstance(array, np.ndarray) and _contents(array) != then:
                array[...] = np.frombuffer(then[2], array.dtype).reshape(array.shape)
        for rng, state, _ in self._generators:
            if _state(rng) != state:
                _set_state(rng, pickle.loads(state))

    def refuse_iterators(self) -> None:
        if self._reach.iterators and self._reach.names & {"next", "__next__"}:
            raise TraceError(
                f"the function takes items from the iterator {self._reach.iterators[0]}; "
                "take them outside, and pass each as an argument"
            )

    def refuse_hidden_changes(self) -> None:
        """Raise if a random generator has been drawn from, or an array written to."""
        for rng, state, label in self._generators:
            if _state(rng) != state:
                raise TraceError(
                    f"the function draws random numbers from {label}, and compiled code would "
                    "repeat the same ones. Draw them outside, and pass them as an argument."
                )
        for array, then, label in self._arrays:
            if _contents(array) != then:
                raise TraceError(f"the function writes to the array {label}; use a Tensor's assign")

    @contextmanager
    def hiding_changes_since(self, earlier: "Guard") -> Iterator[None]:
        """A block in which each plain value that the function changed raises if it is read."""
        known = {(id(place.owner), place.key): place.value for place, _ in earlier._places}
        hidden = []
        for (owner, key, value, label), put in self._places:
            if is_plain(value) and not _same(value, known.get((id(owner), key), self)):
                put(owner, key, _Hidden(label))
                hidden.append(label)
        try:
            yield
        except (TypeError, AttributeError) as error:
            if not hidden:
                raise
            raise _changed_and_used(" or ".join(hidden)) from error
        finally:
            self.restore()


class _Hidden:
    """Stands in for a counter. It can be counted up and printed, but nothing can depend on it."""

    def __init__(self, label: str) -> None:
        self.label = label

    def __add__(self, step: Any) -> "_Hidden":
        return self if is_plain(step) else self._refuse()

    def __format__(self, spec: str) -> str:
        return "?"

    def _refuse(self, *others: Any) -> NoReturn:
        raise _changed_and_used(self.label)

    __sub__ = __add__
    __bool__ = __eq__ = __ne__ = __hash__ = _refuse


def _changed_and_used(label: str) -> TraceError:
    return TraceError(
        f"the function both changes and depends on {label}, but Python code runs only while it is "
        "traced. Pass that value as an argument, or keep it in a Tensor."
    )


def _same(now: Any, then: Any) -> bool:
    return now is then or (is_plain(now) and type(now) is type(then) and repr(now) == repr(then))


def _contents(data: Any) -> tuple:
    array = np.asarray(data)
    return (
        array.shape,
        array.dtype,
        pickle.dumps(array) if array.dtype == object else array.tobytes(),
    )


def _state(rng: Any) -> bytes:
    if isinstance(rng, np.random.Generator):
        return pickle.dumps(rng.bit_generator.state)
    return pickle.dumps(
        rng.__getstate__() if isinstance(rng, np.random.RandomState) else rng.getstate()
    )


def _set_state(rng: Any, state: Any) -> None:
    if isinstance(rng, np.random.Generator):
        rng.bit_generator.state = state
    else:
        rng.__setstate__(state)
