"""Running the user's code on copies of their network."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .slots import Layout
from .variables import Variables

Values = dict[str, np.ndarray]
NO_RATE = 1e-30  # not 0, by which a step may divide
USUAL_RATE = 0.5


def _as_it_is(item: Any) -> Any:
    return item


class Subject:
    """A network under audit. A point is a dict of float64 values for some of its slots.

    `gradients` returns them by slot. The slots named in `rates` hold the step's learning rate.
    """

    def __init__(
        self,
        net: Any,
        loss: Callable[..., Any],
        step: Callable[..., Any] | None = None,
        gradients: Callable[..., Any] | None = None,
        variables: Variables | None = None,
        rates: Sequence[str] = (),
        shares_data: bool = False,
    ) -> None:
        self.layout = Layout(net, shares_data)
        self.user_loss, self.step, self.user_gradients = loss, step, gradients
        self.variables, self.rates = variables, rates
        self.by_slot: Callable[[Any], Values] = lambda returned: {}
        self.rng = np.random.default_rng(0)
        # Whether the loss runs before each step, for a step that reads the activations it leaves.
        self.runs_loss_first = True
        self.accepts_decay = False  # in the step, where the loss has no such penalty
        self.seed = 0
        slots = self.layout.slots
        self.own = {name: np.array(slot.original, np.float64) for name, slot in slots.items()}
        self.floats = [n for n, s in slots.items() if np.asarray(s.original).dtype.kind == "f"]
        self.arrays = [name for name in self.floats if not np.isscalar(slots[name].original)]
        # What a point leaves out. Lists stay as they are, since a row may end in a whole number.
        self.start = {n: self.own[n] for n in self.floats if type(slots[n].original) is not list}
        self.start |= {name: np.array(NO_RATE) for name in rates}

        # These are filled in by `discovery`.
        self.updated: list[str] = []
        self.unchanged: list[str] = []  # weights that the step never changes
        self.unused: list[str] = []  # weights that the loss never reads
        self.delayed: list[str] = []  # weights that it reads only through an earlier step's results
        self.unsure: list[str] = []  # unchanged, and not known to be weights or data
        self.data: list[str] = []
        self.matched: list[str] = []  # for which `gradients` returns something
        self.optimiser_state: list[str] = []  # which `start` resets
        self.divisors: list[str] = []  # the part of it that the step divides by, as Adam does
        self.follows_rate = True
        self.obstacle: str | None = None  # why no weight can be judged
        self.too_large_for_scalars = False

    def in_user_types(self, point: Values) -> dict[str, Any]:
        return {name: self.layout.slots[name].to_user_type(value) for name, value in point.items()}

    def build(self, point: Values, data_sets: dict[str, Any] | None = None) -> Any:
        return self.layout.copy(self.in_user_types(self.start | point), data_sets)

    def with_unchanged(self, point: Values) -> Values:
        return {name: self.value(name, {}) for name in self.unchanged} | point

    def run(self, code: Any, net: Any, *args: Any, clone: Callable[[Any], Any] = _as_it_is) -> Any:
        """Call the user's code so that dropout draws the same mask every time."""
        np.random.seed(self.seed)
        random.seed(self.seed)
        bound_to = self.variables.bound_to if self.variables else contextlib.nullcontext
        with bound_to(net) as given:
            return clone(code)(clone(given), *args)

    def loss(self, point: Values) -> float:
        return self.loss_of(self.build(point))

    def loss_of(self, net: Any) -> float:
        loss = self.run(self.user_loss, net)
        if loss is None or np.size(loss) != 1:
            what = "None" if loss is None else f"shape {np.shape(loss)}"
            raise TypeError(f"`loss` must return one number, not {what}")
        return float(np.asarray(loss).item())

    def returned(self, point: Values) -> Any:
        """What `gradients` returns."""
        return self.run(self.user_gradients, self._run_loss_first(self.build(point)))

    def outcome(self, point: Values, rate: float = USUAL_RATE) -> Values:
        """The slots after a step, or the gradients."""
        if self.step is None:
            return self.by_slot(self.returned(point))
        return dict(self.contents(self.stepped(self.build(point), rate)))

    def stepped(self, net: Any, rate: float = USUAL_RATE) -> Any:
        """A network that was built here, after a step."""
        self._run_loss_first(net)
        for name in self.rates:
            self.layout.slots[name].write(net, rate)
        self.run(self.step, net, rate)
        return net

    def _run_loss_first(self, net: Any) -> Any:
        if self.runs_loss_first:
            self.run(self.user_loss, net)
        return net

    def contents(self, net: Any) -> Iterator[tuple[str, np.ndarray]]:
        for name, slot in self.layout.slots.items():
            # The step may have dropped a cache, or put something else in its place.
            with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
                yield name, np.array(slot.read(net))

    def draw(self, name: str, scale: float = 1.0, positive: bool = False) -> np.ndarray:
        """Values small enough to leave units unsaturated. Positive ones wake dead ReLUs."""
        own = self.own[name]
        spread = 0.5 if own.ndim < 2 else max(own.shape[0], own.size // own.shape[0]) ** -0.5
        value = self.rng.normal(0, scale * spread, own.shape)
        # Rounded, so that code which keeps its weights in float32 does not move them.
        return np.array(abs(value) if positive else value, np.float32).astype(float)

    def value(self, name: str, point: Values) -> np.ndarray:
        return point.get(name, self.start.get(name, self.own[name]))

    def nudged(self, point: Values, names: Sequence[str], size: float, up: bool = False) -> Values:
        """The point with a random step in some slots. With `up`, each element rises."""
        return point | {n: np.asarray(self.value(n, point) + self.draw(n, size, up)) for n in names}


def same(found: np.ndarray | None, expected: np.ndarray) -> bool:
    """Whether two arrays of numbers are equal at the precision of the first."""
    if found is None or found.dtype.kind not in "fi" or expected.dtype.kind not in "fi":
        return False
    return np.array_equal(found, expected.astype(found.dtype), equal_nan=True)


def retention(nudge: np.ndarray, response: np.ndarray) -> float:
    """How much of a nudge to a slot is still there after a step. For a weight, nearly all."""
    return float(np.mean(nudge * response) / np.mean(nudge * nudge))
