"""Finding out, by experiment, which of a network's numbers are weights."""

import contextlib
import copy
import itertools
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import naming
from .gradient_matching import match_gradients
from .roles import sort_unchanged
from .slots import MOST_ARRAYS
from .subject import NO_RATE, USUAL_RATE, Subject, Values, retention, same

_TRIAL_SCALES = (1, 1, 1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01, 1e-3, 1e-3)


class NoWeights(ValueError):
    """The loss depends on nothing that could be a weight."""


class _Sample(NamedTuple):
    point: Values
    loss: float


def find_weights(
    subject: Subject, chosen: Iterable[Any] | None = None, data: Container[str] = ()
) -> None:
    """Fill in the subject's lists of weights. `data` names slots that are known to be none."""
    listed = None if chosen is None else _resolve(subject, chosen)
    if len(listed or subject.arrays) > MOST_ARRAYS:
        raise ValueError(
            f"the network holds more than {MOST_ARRAYS} arrays; name its weights in weights="
        )
    arrays = listed or [name for name in subject.arrays if name not in data]
    with _guarding_the_original(subject):
        moved, samples = _explore(subject, arrays)

    others = [n for n in subject.own if n not in moved and _may_be_weight(subject, n)]
    # A long nudge could wake a dead unit, whose weight the step was right to leave alone.
    used = listed or [
        *_read_by_loss(subject, [n for n in subject.own if n in moved], samples, [1e-3, 0.3]),
        *_read_by_loss(subject, [n for n in others if n not in data], samples, [1e-3]),
    ]
    if not used:
        raise NoWeights(
            "the loss depends on no float array in the network; `loss` must use the copy that "
            "it is given, and the weights must be attributes, list items or dict values of it"
        )
    if subject.step is None:
        subject.by_slot = match_gradients(subject, used, samples[0].point)
        subject.matched = list(subject.outcome(samples[0].point))
        moved = _explore(subject, arrays)[0]
    subject.updated = [name for name in subject.own if name in used and name in moved]
    subject.unchanged = [name for name in used if name not in moved]
    idle = [name for name in subject.own if name in moved and name not in used]
    subject.obstacle = _unrepeatable(subject, samples)
    if subject.step is None:
        subject.unused = [] if listed else idle
    elif subject.updated:
        _StepAnalysis(subject).study(idle, sorts=not listed)
    if not listed and not subject.obstacle:
        sort_unchanged(subject)
    # A layer that stays at zero would hide all the layers before it.
    subject.start |= {n: subject.draw(n) for n in subject.unchanged if not subject.own[n].any()}


def _unrepeatable(subject: Subject, samples: list[_Sample]) -> str | None:
    """Why the code gives two results at one point, if it does."""
    # Written so that a loss of NaN does not count as a change.
    if any(abs(subject.loss(point) - loss) > 0 for point, loss in samples):
        return "The loss gives a new value on each call. Fix its seed, or turn dropout off."
    one, other = (subject.outcome(samples[0].point) for _ in range(2))
    if not all(same(one[name], other[name]) for name in subject.updated if name in one):
        return (
            "Two steps from the same weights differ. Fix the step's seed, and put any state that "
            "it keeps, such as an optimiser, into the network: {'model': model, 'adam': adam}."
        )
    return None


def _may_be_weight(subject: Subject, name: str) -> bool:
    """Whole numbers are mostly sizes and labels, but a bias may start as 0 or 1."""
    value = subject.own[name]
    is_blank = not value.any()
    is_bias = naming.says_weight(name) and (value.ndim > 0 or abs(value) <= 1)
    return name not in subject.rates and bool(name in subject.floats or is_blank or is_bias)


def _explore(subject: Subject, arrays: list[str]) -> tuple[set[str], list[_Sample]]:
    """Step from several points, since zeros, saturation and dead units can hide a weight."""
    moved: set[str] = set()
    samples, errors = [], []
    for trial, scale in enumerate(_TRIAL_SCALES):
        # Every other trial redraws all the arrays, and two in six draw positive values.
        redraws_all, positive = trial % 2 == 1, trial % 6 in (4, 5)
        names = [n for n in subject.own if n in moved or (redraws_all and n in arrays)]
        point = {name: subject.draw(name, scale, positive) for name in names}
        try:
            loss, outcome = subject.loss(point), subject.outcome(point)
        except Exception as error:  # our values may be to blame, unless it never runs
            errors.append(error)
            continue
        samples.append(_Sample(point, loss))
        for name, value in outcome.items():
            if subject.step is None:
                changed = not np.all(np.abs(value) <= 1e-14)
            else:
                changed = value.dtype.kind == "f" and not same(value, subject.value(name, point))
            if changed and name not in subject.rates:
                moved.add(name)
    if not samples:
        raise errors[0]
    return moved, samples


def _read_by_loss(subject: Subject, names: list[str], samples: list[_Sample], sizes: list) -> list:
    """The slots that the loss depends on and leaves as they were, found by halving."""
    for size, (point, base) in itertools.product(sizes if names else (), samples):
        nudged = subject.nudged(point, names, size)
        try:
            net = subject.build(nudged)
            change = subject.loss_of(net) - base
        except Exception:  # a slot may hold sizes or indices
            change = np.nan
        if len(names) > 1 and np.isfinite(base) and change != 0:
            halves = names[: len(names) // 2], names[len(names) // 2 :]
            return [
                name for half in halves for name in _read_by_loss(subject, half, samples, sizes)
            ]
        if len(names) == 1 and abs(change) > 1e-14 * abs(base):
            after_loss = dict(subject.contents(net)).get(names[0])
            return names if same(after_loss, nudged[names[0]]) else []
    return []


class _StepAnalysis:
    """Tells the weights from the other things that a step changes."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.point = {name: subject.draw(name) for name in subject.updated}

    def study(self, idle: list[str], sorts: bool) -> None:
        """`idle` has the slots that the step changes and the loss does not read."""
        subject, after = self.subject, self._after({})
        has_rate = not self._is_same(after, self._after({}, NO_RATE))
        idle = [n for n in idle if n in after and after[n].shape == subject.own[n].shape]
        feeding = [name for name in idle if self._affects_update(name, after)]
        state = self._state(has_rate) if sorts else []
        subject.data += state
        subject.updated = [name for name in subject.updated if name not in state]
        self.point = {name: self.point[name] for name in subject.updated}
        affecting = [name for name in feeding if self._affects_update(name, self._after({}))]

        # A gradient that is never cleared looks like an unused weight, but it steers the others.
        suspects = [name for name in idle if name not in affecting or naming.says_weight(name)]
        trained = [n for n in suspects if sorts and self._is_trained(n, has_rate, n in affecting)]
        subject.delayed = [name for name in trained if name in feeding and name not in affecting]
        subject.unused = [name for name in trained if name not in subject.delayed]
        self._reset_optimiser_state([name for name in affecting if name not in trained])
        if has_rate and self._moving_at_no_rate():  # Nesterov's forward pass reads its momentum
            self._reset_optimiser_state(state)
        subject.follows_rate = not self._moving_at_no_rate()

    def _moving_at_no_rate(self) -> list[str]:
        still = self._after({}, NO_RATE)
        return [name for name in self.point if not self._stays(name, still)]

    def _after(self, changes: Values, rate: float = USUAL_RATE) -> Values:
        try:
            return self.subject.outcome(self.point | changes, rate)
        except Exception:  # our values are to blame, since the step has run before
            return {}

    def _is_same(self, one: Values, other: Values) -> bool:
        return all(n in one and same(other.get(n), one[n]) for n in self.point)

    def _stays(self, name: str, after: Values) -> bool:
        found, value = np.squeeze(after.get(name, self.point[name])), self.point[name].squeeze()
        return found.shape != value.shape or bool(np.allclose(found, value, 1e-12, 1e-20))

    def _affects_update(self, name: str, after: Values) -> bool:
        return not self._is_same(after, self._after(self.subject.nudged({}, [name], 0.1, up=True)))

    def _retention(self, name: str) -> float:
        nudged = self.subject.nudged(self.point, [name], 1e-3, up=True)
        before, after = self._after({}, NO_RATE), self._after(nudged, NO_RATE)
        with contextlib.suppress(LookupError, ValueError):
            nudge = nudged[name] - self.subject.value(name, self.point)
            return retention(nudge, np.reshape(after[name] - before[name], nudge.shape))
        return np.nan

    def _state(self, has_rate: bool) -> list[str]:
        """What is carried from step to step, as an RNN's last state is, and not trained."""
        moving = self._moving_at_no_rate()
        state = [name for name in moving if self._decays(name, has_rate)]
        if has_rate and state == moving:  # they move no weight, so some may be ones that decay
            usual, still = self._after({}), self._after({}, NO_RATE)
            state = [name for name in state if name in usual and same(still.get(name), usual[name])]
        return state if len(state) < len(self.point) else []

    def _decays(self, name: str, has_rate: bool) -> bool:
        if naming.says_weight(name):
            return False
        if naming.says_error(name) and not self.subject.own[name].shape:
            return True
        kept = self._retention(name)
        return abs(kept - 1) > 0.005 if has_rate else abs(kept) < 0.1

    def _is_trained(self, name: str, has_rate: bool, steers: bool) -> bool:
        """Whether the step adds to it as it does to a weight, and not as it does to a total."""
        subject, is_named = self.subject, naming.says_weight(name)
        if not is_named and (naming.says_error(name) or not (has_rate or subject.own[name].shape)):
            return False
        changes = []
        for _ in range(4):
            point = {weight: subject.draw(weight) for weight in self.point}
            base = self._after(point, NO_RATE).get(name) if has_rate else subject.value(name, {})
            with contextlib.suppress(LookupError, TypeError, ValueError):
                changes.append(self._after(point)[name] - base)
        signs = set(np.sign(np.round(changes, 12)).flat) - {0}
        if steers and signs == {1}:  # a sum of squares, such as Adagrad's `cache['W1']`
            return False
        is_dense = bool(np.mean(np.any(changes, axis=0)) > 0.5)  # which a list of results is not
        is_update = bool(signs) if is_named else is_dense and signs == {-1, 1}
        return is_update and abs(self._retention(name) - 1) < 1e-6

    def _distance(self, changes: Values) -> float:
        after = self._after(changes)
        with contextlib.suppress(LookupError, ValueError):
            return sum(np.abs(after[n].ravel() - v.ravel()).sum() for n, v in self.point.items())
        return np.nan

    def _reset_optimiser_state(self, memory: list[str]) -> None:
        """Set an optimiser's state so that its next step is a multiple of the gradient."""
        subject = self.subject
        for name in memory:
            blank = {name: np.zeros_like(subject.own[name])}
            if self._distance(blank) > 0:  # or else it is a rate or a counter
                subject.start |= blank
        usual, after = self._distance({}), self._after({})
        subject.optimiser_state += [
            n for n in memory if not subject.value(n, {}).any() and np.any(after.get(n))
        ]
        # Adam and its kin divide by a running sum of squares. One that is huge stays constant.
        divisors = [
            name
            for name in subject.optimiser_state
            if self._distance({name: np.full_like(subject.own[name], 1e12)}) < usual * (1 - 1e-9)
        ]
        subject.divisors = divisors
        huge = 1e9 * max((np.abs(after[name]).max() for name in divisors), default=0)
        subject.start |= {name: np.full_like(subject.own[name], huge) for name in divisors}


def _resolve(subject: Subject, chosen: Iterable[Any]) -> list[str]:
    """The slots that `weights=` lists: by name, by their container's name, or themselves."""
    slots, names = subject.layout.slots, []
    for item in [chosen] if isinstance(chosen, str) else chosen:
        if isinstance(item, str):
            inside = [name for name in slots if name.startswith((f"{item}[", f"{item}."))]
            found = inside or subject.layout.named(item)
        else:
            found = [name for name, slot in slots.items() if slot.original is item]
        if not found:
            what = repr(item) if isinstance(item, str) else "an array"
            raise ValueError(f"weights= lists {what}, but the network has only {subject.arrays}")
        names += found
    if not names:
        raise ValueError("weights= lists nothing")
    return list(dict.fromkeys(names))


@contextlib.contextmanager
def _guarding_the_original(subject: Subject) -> Iterator[None]:
    """Undo the damage of a step that reaches the real network through a closure."""
    net, slots = subject.layout.net, subject.layout.slots
    saved = {name: copy.deepcopy(slot.original) for name, slot in slots.items()}
    try:
        yield
    finally:
        now = dict(subject.contents(net))
        changed = [name for name in saved if not same(now.get(name), subject.own[name])]
        for name in changed:
            if np.ndim(saved[name]):
                slots[name].original[:] = saved[name]
            slots[name].write(net, slots[name].original)
    if changed:
        raise ValueError(
            f"your code changed {changed[0]} in the original network, which is now restored; "
            "`loss` and `step` must work on the copy that they are given. If the weights are "
            "global variables, pass globals() as the network"
        )
