"""A snapshot of the Python values that a trace may have baked in, to tell when they change."""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import is_, length_hint
from typing import Any, NoReturn

import numpy as np

from ..core import TraceError
from .reach import Attribute, Item, Reach, is_plain

_GONE = (LookupError, AttributeError, ValueError)  # what reading a place that is no more raises


class Guard:
    def __init__(self, roots: Any) -> None:
        self.reach = reach = Reach(roots)
        self._copies = [copy.copy(container) for container in reach.containers]
        self._lengths = list(map(len, self._copies))
        saved = zip(reach.containers, self._copies, strict=True)
        self._sets = [(now, then) for now, then in saved if isinstance(now, set)]
        self._arrays = [(array, _contents(array), label) for array, label in reach.arrays]
        self._generators = [(rng, _state(rng), label) for rng, label in reach.generators]
        self._left = [length_hint(iterator) for iterator, _ in reach.iterators]
        # Places that the function sets before it reads them, as model.train() does.
        self.overwritten: list[Attribute] = []
        self._watched = reach.places
        self._is_identical: Callable[[], bool] = lambda: False

    def holds(self) -> bool:
        try:
            is_identical = self._is_identical()
        except _GONE:
            return False
        return (
            (is_identical or self._is_equal())
            and (not self._sets or all(now == then for now, then in self._sets))
            and (not self._arrays or all(_contents(now) == then for now, then, _ in self._arrays))
        )

    def _is_equal(self) -> bool:
        return list(map(len, self.reach.containers)) == self._lengths and all(
            _same(_now(place), place.value) for place in self._watched
        )

    def speed_up(self) -> None:
        """Write the usual case of `holds` as one expression, which runs far faster than a loop."""
        names: dict[str, Any] = {}

        def name(value: Any) -> str:
            names[key := f"v{len(names)}"] = value
            return key

        sizes = zip(self.reach.containers, self._lengths, strict=True)
        tests = [f"len({name(container)}) == {length}" for container, length in sizes]
        tests += [f"{place.source(name)} is {name(place.value)}" for place in self._watched]
        self._is_identical = eval(f"lambda: {' and '.join(tests) or True}", names)

    def first_change(self) -> str | None:
        """The name of a value that is not as it was."""
        changed = [p.label for p in self.reach.places if not _same(_now(p), p.value)]
        changed += [label for now, then, label in self._arrays if _contents(now) != then]
        return changed[0] if changed else None

    def restore(self) -> None:
        """Undo whatever has happened to the values since the snapshot."""
        for container, saved in zip(self.reach.containers, self._copies, strict=True):
            if len(container) != len(saved) or not all(map(is_, container, saved)):
                container.clear()
                (container.update if isinstance(saved, dict | set) else container.extend)(saved)
        for place in self.reach.places:
            if _now(place) is not place.value:
                place.put(place.value)
        for array, then, _ in self._arrays:
            if isinstance(array, np.ndarray) and _contents(array) != then:
                array[...] = np.frombuffer(then[-1], array.dtype).reshape(array.shape)
        for rng, state, _ in self._generators:
            if _state(rng) != state:
                _set_state(rng, pickle.loads(state))

    def refuse_iterators(self) -> None:
        if self.reach.iterators and self.reach.names & {"next", "__next__"}:
            raise _takes_items(f"the iterator {self.reach.iterators[0][1]}")

    def refuse_hidden_changes(self) -> None:
        """Raise if random numbers or items have been drawn, or an array written to."""
        for (iterator, label), left in zip(self.reach.iterators, self._left, strict=True):
            if length_hint(iterator) != left:
                raise _takes_items(f"the iterator {label}")
        for container, length in zip(self.reach.containers, self._lengths, strict=True):
            if len(container) < length:
                raise _takes_items(f"a {type(container).__name__}")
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
        known = {(id(place.owner), place.key): place.value for place in earlier.reach.places}

        def was(place: Attribute) -> Any:
            inherited = (
                _GONE if isinstance(place, Item) else getattr(type(place.owner), place.key, _GONE)
            )
            return known.get((id(place.owner), place.key), inherited)

        hidden = [p for p in self.reach.places if is_plain(p.value) and not _same(p.value, was(p))]
        for place in hidden:
            place.put(_Hidden(place.label))
        try:
            yield
            self.overwritten = [place for place in hidden if _same(_now(place), place.value)]
            unwatched = set(map(id, self.overwritten))
            self._watched = [place for place in self.reach.places if id(place) not in unwatched]
        except (TypeError, AttributeError) as error:
            if not hidden:
                raise
            raise _changed_and_used(" or ".join(place.label for place in hidden)) from error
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


def _takes_items(source: str) -> TraceError:
    return TraceError(
        f"the function takes items from {source}; take them outside, and pass each as an argument"
    )


def _now(place: Attribute) -> Any:
    try:
        return place.get()
    except _GONE:
        return _GONE


def _same(now: Any, then: Any) -> bool:
    return now is then or (is_plain(now) and type(now) is type(then) and repr(now) == repr(then))


def _contents(data: Any) -> tuple:
    array = np.asarray(data)
    raw = pickle.dumps(array) if array.dtype == object else array.tobytes()
    return array.shape, array.dtype, tuple(getattr(data, "columns", ())), raw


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
