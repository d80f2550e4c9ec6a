"""Running the user's code on copies of their network, and finding out which arrays are weights."""

import contextlib
import copy
import itertools
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .slots import MOST_ARRAYS, Layout

Values = dict[str, np.ndarray]
MOST_CONSTANTS = 50


class _Sample(NamedTuple):
    point: Values
    loss: float


class Subject:
    """A network under audit. A point is a dict of float64 values for some of its slots."""

    def __init__(
        self,
        net: Any,
        loss: Callable[..., Any],
        step: Callable[..., Any] | None,
        gradients: Callable[..., Any] | None,
    ) -> None:
        self.layout = Layout(net)
        self.user_loss, self.step, self.user_gradients = loss, step, gradients
        self.rng = np.random.default_rng(0)
        # Whether the loss runs before each step, for a step that reads the activations it leaves.
        self.primed = True
        slots = self.layout.slots
        self.own = {name: np.array(slot.original, np.float64) for name, slot in slots.items()}
        floats = [n for n, s in slots.items() if np.asarray(s.original).dtype.kind == "f"]
        self.start = {name: self.own[name] for name in floats}
        self.arrays = [name for name in floats if not np.isscalar(slots[name].original)]
        self.updated: list[str] = []
        self.unchanged: list[str] = []
        self.constants: list[str] = []  # lone numbers: settings, or weights that get no update
        self.unknown_keys: set[str] = set()
        self.repeatable = True
        self.too_large_for_scalars = False

    def in_user_types(self, point: Values) -> dict[str, Any]:
        return {name: self.layout.slots[name].to_user_type(value) for name, value in point.items()}

    def build(self, point: Values) -> Any:
        return self.layout.copy(self.in_user_types(self.start | point))

    def with_unchanged(self, point: Values) -> Values:
        return {name: self.start.get(name, self.own[name]) for name in self.unchanged} | point

    @staticmethod
    def run(code: Any, *args: Any) -> Any:
        """Call the user's code so that dropout draws the same mask every time."""
        np.random.seed(0)
        random.seed(0)
        return code(*args)

    def loss(self, point: Values) -> float:
        return _number(self.run(self.user_loss, self.build(point)))

    def outcome(self, point: Values, *rates: float, bare: bool = False) -> Values:
        """The slots after a step at each rate, or what `gradients` returns for them."""
        net = self.build(point)
        for rate in rates:
            if self.primed and not bare:
                self.run(self.user_loss, net)
            if self.step is None:
                return self._by_slot(self.run(self.user_gradients, net))
            self.run(self.step, net, rate)
        return dict(self._contents(net))

    def priming_matters(self) -> bool:
        point = {name: self.draw(name) for name in self.updated}
        with contextlib.suppress(Exception):  # a step that needs the cache fails without it
            primed, bare = self.outcome(point, 0.5), self.outcome(point, 0.5, bare=True)
            return not all(np.array_equal(primed[name], bare[name]) for name in point)
        return False

    def draw(self, name: str, scale: float = 1.0, positive: bool = False) -> np.ndarray:
        """Values small enough to leave units unsaturated. Positive ones wake dead ReLUs."""
        own = self.own[name]
        spread = 0.5 if own.ndim < 2 else max(own.shape[0], own.size // own.shape[0]) ** -0.5
        value = self.rng.normal(0, scale * spread, own.shape)
        # Rounded, so that code which keeps its weights in float32 does not move them.
        return np.array(abs(value) if positive else value, np.float32).astype(float)

    def find_weights(self, chosen: Iterable[Any] | None) -> None:
        """Sort the weights into those that the step updates and those that it never changes."""
        listed = None if chosen is None else self._resolve(chosen)
        if len(listed or self.arrays) > MOST_ARRAYS:
            raise ValueError(
                f"the network holds more than {MOST_ARRAYS} arrays; name its weights in weights="
            )
        with self._guarding_the_original():
            moved, points = self._explore(self.arrays if listed is None else listed)
        # Written so that a loss of NaN does not count as a change.
        self.repeatable = not any(abs(self.loss(point) - loss) > 0 for point, loss in points)
        # A lone number, or an array of integers, counts only once the step makes it a float.
        names = listed or [
            name
            for name in self.own
            if (name in self.arrays or name in moved) and self._matters(name, points, name in moved)
        ]
        if not names:
            raise ValueError(
                "the loss depends on no float array in the network; `loss` must use the copy that "
                "it is given, and the weights must be attributes, list items or dict values of it"
            )
        self.updated = [name for name in names if name in moved]
        self.unchanged = [name for name in names if name not in moved]
        others = [] if listed else [name for name in self.start if name not in names]
        lone = [name for name in others if name not in self.arrays][:MOST_CONSTANTS]
        self.constants = [name for name in lone if self._matters(name, points[-2:], False)]
        # A layer that stays at zero would hide all the layers before it.
        self.start |= {n: self.draw(n) for n in self.unchanged if not self.own[n].any()}
        if self.unknown_keys and self.unchanged:
            raise ValueError(
                f"`gradients` returned {sorted(self.unknown_keys)}, which name no weight; "
                f"the weights are {names}"
            )

    def _explore(self, arrays: list[str]) -> tuple[set[str], list[_Sample]]:
        """Step from several points, since zeros, saturation and dead units can hide a weight."""
        moved: set[str] = set()
        points, errors = [], []
        for trial, scale in enumerate([1, 1, 1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01, 1e-3, 1e-3]):
            # Every other trial redraws all the arrays, and two in six draw positive values.
            redraws_all, positive = trial % 2 == 1, trial % 6 in (4, 5)
            names = [n for n in self.own if n in moved or (redraws_all and n in arrays)]
            point = {name: self.draw(name, scale, positive) for name in names}
            try:
                loss, outcome = self.loss(point), self.outcome(point, 0.5)
            except Exception as error:  # our values may be to blame, unless it never runs
                errors.append(error)
                continue
            points.append(_Sample(point, loss))
            for name, value in outcome.items():
                before = point.get(name, self.own[name]) if self.step else np.zeros_like(value)
                if value.dtype.kind == "f" and not _equal(value, before):
                    moved.add(name)
        if not points:
            raise errors[0]
        return moved, points

    def _matters(self, name: str, points: list[_Sample], moves: bool) -> bool:
        """Whether the loss depends on this slot, and leaves it as it was."""
        # A long nudge could wake a dead unit, whose weight the step was right to leave alone.
        sizes = [1e-3, 0.3] if moves else [1e-3]
        for size, (point, base) in itertools.product(sizes, points):
            nudged = np.asarray(point.get(name, self.own[name]) + self.draw(name, size))
            with contextlib.suppress(Exception):  # it may hold sizes or indices
                net = self.build(point | {name: nudged})
                change = _number(self.run(self.user_loss, net)) - base
                if not np.array_equal(self.layout.slots[name].read(net), nudged):
                    return False
                if abs(change) > 1e-14 * abs(base):
                    return True
        return False

    def _contents(self, net: Any) -> Iterator[tuple[str, np.ndarray]]:
        for name, slot in self.layout.slots.items():
            # The step may have dropped a cache, or put something else in its place.
            with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
                yield name, np.array(slot.read(net))

    def _by_slot(self, gradients: Any) -> Values:
        if not isinstance(gradients, Mapping):
            raise TypeError(f"`gradients` must return a dict, not {type(gradients).__name__}")
        found: Values = {}
        for slot in Layout(copy.deepcopy(dict(gradients))).slots.values():
            for key in slot.names:
                names = self._named(key) or self._named(re.sub(r"^(grad_?|d_?)", "", key))
                found |= dict.fromkeys(names, np.array(slot.original, np.float64))
                if not names:
                    self.unknown_keys.add(key)
        return found

    def _named(self, key: str) -> list[str]:
        slots = self.layout.slots
        exact = [name for name, slot in slots.items() if key in slot.names]
        return exact or [name for name, slot in slots.items() if slot.answers_to(key)]

    def _resolve(self, chosen: Iterable[Any]) -> list[str]:
        """The slots that `weights=` lists: by name, by their container's name, or themselves."""
        slots, names = self.layout.slots, []
        for item in [chosen] if isinstance(chosen, str) else chosen:
            if isinstance(item, str):
                inside = [name for name in slots if name.startswith((f"{item}[", f"{item}."))]
                found = inside or self._named(item)
            else:
                found = [name for name, slot in slots.items() if slot.original is item]
            if not found:
                what = repr(item) if isinstance(item, str) else "an array"
                raise ValueError(f"weights= lists {what}, but the network has only {self.arrays}")
            names += found
        if not names:
            raise ValueError("weights= lists nothing")
        return list(dict.fromkeys(names))

    @contextlib.contextmanager
    def _guarding_the_original(self) -> Iterator[None]:
        """Undo the damage of a step that reaches the real network through a closure."""
        net, slots = self.layout.net, self.layout.slots
        saved = {name: copy.deepcopy(slots[name].original) for name in self.own}
        try:
            yield
        finally:
            now = dict(self._contents(net))
            changed = [name for name in saved if not _equal(now.get(name), self.own[name])]
            for name in changed:
                if np.ndim(saved[name]):
                    slots[name].original[:] = saved[name]
                slots[name].write(net, slots[name].original)
        if changed:
            raise ValueError(
                f"your code changed {changed[0]} in the original network, which is now restored; "
                "`loss` and `step` must work on the copy that they are given"
            )


def _equal(found: np.ndarray | None, expected: np.ndarray) -> bool:
    if found is None or found.dtype.kind not in "fi":
        return False
    return np.array_equal(found, expected.astype(found.dtype), equal_nan=True)


def _number(loss: Any) -> float:
    if loss is None or np.size(loss) != 1:
        what = "None" if loss is None else f"shape {np.shape(loss)}"
        raise TypeError(f"`loss` must return one number, not {what}")
    return float(np.asarray(loss).item())
