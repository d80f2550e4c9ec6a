"""The true gradient and the user's, measured at one point."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm

from ..check.differences import Slope, measure, measure_carefully
from .capture import candidates, tapes_with_data, whole_tapes
from .mistake_tape import MistakeTape
from .subject import USUAL_RATE, Subject, Values

POINTS = 4
# Gradients are compared along this many random directions, so that finite differences cost the
# same for a weight of any size. An error in a single element shows in each of them.
DIRECTIONS = 6
EPSILON = float(np.finfo(np.float64).eps)


class Reading(NamedTuple):
    """A gradient along a probe's directions, and how far off its norm may be."""

    value: np.ndarray
    noise: float = 0.0
    is_rescaled: bool = False  # by a clip, so that only its direction can be judged


class Probe:
    """`true` and `claimed` have each weight's two gradients. `exact` is the tape, if any."""

    def __init__(self, subject: Subject, point: Values) -> None:
        self.subject, self.point = subject, point
        self.loss = subject.loss(point)
        self.directions = {name: self._directions(value.size) for name, value in point.items()}
        self._noise = self._rounding_noise()
        self.exact = next(filter(self._confirms, whole_tapes(subject, point)), None)

        self.full: Values = {}  # the user's gradients, in the limit of a small rate
        self.claimed: dict[str, Reading] = {}
        self.drift: dict[str, Reading] = {}  # what a large rate adds to them, where it adds any
        self.misshapen: dict[str, tuple] = {}
        self.clipped: set[str] = set()
        self.rate = self._large_rate() if subject.step and subject.follows_rate else 1.0
        self.after = self._outcome(point, self.rate)  # the weights after a step at that rate
        self._measure_user()
        self.true = {name: self._true(name) for name in point}

    def along(self, name: str, gradient: np.ndarray) -> np.ndarray:
        return self.directions[name] @ gradient.ravel()

    def is_informative(self, name: str) -> bool:
        """Whether the gradient here stands clear of the noise."""
        if name in self.misshapen:
            return True
        true, claimed = self.true[name], self.claimed[name]
        size = norm([true.value, claimed.value])
        is_noise = size <= 100 * (true.noise + claimed.noise)  # false for NaN, which is a fault
        return not is_noise and bool(np.isfinite(true.noise))

    @functools.cached_property
    def tape(self) -> MistakeTape | None:
        return next(filter(self._confirms, candidates(self.subject, self.point, self.exact)), None)

    def readable_tape(self) -> MistakeTape | None:
        """The tape to write formulas from, and to draw."""
        return next(filter(self._confirms, tapes_with_data(self.subject, self.point)), self.exact)

    def _directions(self, size: int) -> np.ndarray:
        if size <= DIRECTIONS:
            return np.eye(size)
        return self.subject.rng.standard_normal((DIRECTIONS, size)) / np.sqrt(size)

    def _rounding_noise(self) -> float:
        """What a cubic misses over tiny steps is rounding, which shows any float32 inside."""
        steps = np.arange(9) ** 1.3 / 2  # uneven, or a staircase could pass for a line
        # Over longer steps, kinks would pass for rounding. But a rounded loss needs them to change.
        for size in (3e-7, 1e-5, 1e-3, 3e-2):
            way = {name: self.subject.draw(name, size) for name in self.point}
            line = [{n: np.asarray(self.point[n] + t * way[n]) for n in way} for t in steps]
            losses = [_loss_or_nan(self.subject, point) for point in line]
            if len(set(losses)) == len(losses):
                break
        powers, changes = np.vander(steps, 4), np.nan_to_num(np.subtract(losses, self.loss))
        residual = 8 * np.median(np.abs(changes - powers @ np.linalg.pinv(powers) @ changes))
        return max(float(residual), 4 * EPSILON * abs(self.loss))

    def _slope(self, name: str, direction: np.ndarray, point: Values | None = None) -> Slope:
        start = point or self.point
        value, base = start[name], _loss_or_nan(self.subject, start) if point else self.loss
        size = float(np.abs(value).max())

        def change(step: float) -> float:
            moved = np.asarray(value + step * direction.reshape(value.shape))
            return _loss_or_nan(self.subject, start | {name: moved}) - base

        step = size * (self._noise / (abs(self.loss) or 1) + EPSILON) ** 0.25
        slope = measure(change, step, self._noise)
        is_precise = slope.doubt <= 1e-6 * abs(slope.value) + 5 * slope.rounding
        if not is_precise:
            slope = measure_carefully(change, size, self._noise)
        return slope

    @functools.cached_property
    def _checks(self) -> dict[str, tuple[np.ndarray, Slope]]:
        ways = {name: self._directions(value.size).mean(0) for name, value in self.point.items()}
        return {name: (way, self._slope(name, way)) for name, way in ways.items()}

    def _confirms(self, tape: MistakeTape) -> bool:
        """Code can take another path with Tensors, or cut the graph with `.item()`."""
        same_loss = abs(tape.loss.value - self.loss) <= 100 * self._noise
        return bool(same_loss) and all(
            abs(way @ tape.true[name].ravel() - slope.value)
            <= 1e-6 * abs(slope.value) + 3 * slope.doubt
            for name, (way, slope) in self._checks.items()
        )

    def _true(self, name: str) -> Reading:
        if self.exact is not None:
            largest = max(norm(self.exact.true[other]) for other in self.point)
            return Reading(self.along(name, self.exact.true[name]), 1e-13 * float(largest))
        slopes = [self._slope(name, direction) for direction in self.directions[name]]
        noise = norm([slope.doubt for slope in slopes])
        return Reading(np.array([slope.value for slope in slopes]), float(noise))

    def true_element(self, name: str, index: tuple) -> float:
        if self.exact is not None:
            return float(self.exact.true[name][index])
        direction = np.zeros_like(self.point[name])
        direction[index] = 1
        return self._slope(name, direction).value

    def _outcome(self, point: Values, lr: float) -> Values:
        rate = lr if self.subject.follows_rate else USUAL_RATE
        outcome = self.subject.outcome(point, rate)
        for name, value in point.items():
            found = outcome.setdefault(name, np.zeros_like(value))
            if found.squeeze().shape != value.squeeze().shape:
                self.misshapen[name] = found.shape
                found = value
            outcome[name] = found.reshape(value.shape)
        return {name: outcome[name] for name in point}

    def implied(self, lr: float, point: Values | None = None) -> Values:
        """The user's gradients, as a step at this rate shows them."""
        point = point or self.point
        after = self._outcome(point, lr)
        if self.subject.step is None:
            return after
        return {name: (value - after[name]) / lr for name, value in point.items()}

    def _large_rate(self) -> float:
        """One that moves some weight by half its size, so that a stale one is plain to see."""
        # From below: a step that is already large says little about the size of the gradient.
        for lr in (1e-15, 1e-12, 1e-9, 1e-6, 1e-3, 1):
            gradients = self.implied(lr)
            speeds = [norm(gradients[name]) / norm(value) for name, value in self.point.items()]
            speed = float(max(filter(np.isfinite, speeds), default=0))
            if lr * speed > 1e-5:
                break
        return 0.5 / (speed or 0.5)

    def _measure_user(self) -> None:
        """Fill in `full`, `claimed` and `drift`, from steps at large and small rates."""
        kinds = [np.result_type(value, np.float32) for value in self.after.values()]
        epsilon = max((float(np.finfo(kind).eps) for kind in kinds), default=EPSILON)
        small = self.rate * epsilon ** (1 / 3)
        large = half = once = twice = self.implied(self.rate)
        if self.subject.step and self.subject.follows_rate:
            half, once, twice = map(self.implied, (self.rate / 2, small, 2 * small))
        rescaled = self._allow_for_clipping(large) if epsilon == EPSILON else set()
        for name, value in self.point.items():
            rounding = 3 * epsilon * float(np.abs(value).max()) * DIRECTIONS**0.5
            full, noise = large[name], rounding / self.rate if self.subject.step else 0.0
            floor = 1e-6 * float(norm(self.along(name, half[name])))
            same_at_half = norm(self.along(name, full - half[name])) <= 5 * noise + 2 * floor
            if half is not large and not same_at_half:  # so extrapolate to a rate of 0
                full, noise = 2 * once[name] - twice[name], rounding / small
                self.drift[name] = Reading(self.along(name, large[name] - full), noise + floor)
            self.full[name] = full
            self.claimed[name] = Reading(self.along(name, full), noise, name in rescaled)

    def _allow_for_clipping(self, here: Values) -> set[str]:
        """Leave clipped elements out of the directions. Return the weights clipped by norm.

        A clipped size stays put when the weights are nudged, although the true gradient does not.
        """
        nudged = self.subject.nudged(self.point, list(self.point), 1e-3)
        there = self.implied(self.rate, nudged)
        every = [norm([norm(g) for g in gradients.values()]) for gradients in (here, there)]
        rescaled = set()
        for name, gradient in here.items():
            top = np.abs(gradient).max()
            at_limit = _is_steady(np.abs(gradient), top)
            if not (at_limit & _is_steady(gradient, there[name])).any():
                at_limit = np.zeros_like(at_limit)
            is_rescaled = _is_steady(norm(gradient), norm(there[name])) or _is_steady(*every)
            if not (top > 0 and (at_limit.any() or is_rescaled)):
                continue
            way = gradient * (at_limit if at_limit.any() else 1) / top
            before, after = (self._slope(name, way, point) for point in (self.point, nudged))
            if abs(after.value - before.value) > 10 * (before.rounding + after.rounding):
                self.clipped.add(name)
                self.directions[name] = self.directions[name] * ~at_limit.ravel()
                if not at_limit.any():
                    rescaled.add(name)
        return rescaled


def _is_steady(one: Any, other: Any) -> Any:
    return np.isclose(one, other, rtol=2e-8, atol=0)


def _loss_or_nan(subject: Subject, point: Values) -> float:
    try:
        return subject.loss(point)
    except (ArithmeticError, ValueError):  # how `math` reports an overflow, or the log of 0
        return np.nan


def _unsaturated_points(subject: Subject, scales: dict[str, float]) -> Iterator[Values]:
    """Random weights, shrunk until the loss is near that of a network that knows nothing.

    Far from there, a clip or an epsilon in the loss would make correct backprop look wrong.
    """
    for attempt in range(6 * POINTS):
        positive = attempt > POINTS and attempt % 2 == 1
        sizes = dict.fromkeys(scales, 1.0) if positive and attempt % 4 == 1 else scales
        point = {name: subject.draw(name, size, positive) for name, size in sizes.items()}
        if not np.isfinite(_loss_or_nan(subject, _scaled(point, 2.0**-20))):
            # Some weight has a domain, as a variance has. The user's own values lie in it.
            yield {
                n: np.asarray(subject.own[n] * np.exp(v / 4) + 1e-3 * v**2)
                for n, v in point.items()
            }
            continue
        blank = subject.loss(_scaled(point, 2.0**-20))
        tame = (_scaled(point, 0.5**halvings) for halvings in range(12))
        room = max(abs(blank), 0.5)  # at tiny weights, a tanh could not be told from a line
        yield next((p for p in tame if abs(_loss_or_nan(subject, p) - blank) <= room), point)


def _scaled(point: Values, factor: float) -> Values:
    return {name: np.asarray(value * factor) for name, value in point.items()}


def run_probes(subject: Subject) -> list[Probe]:
    """Probe until each weight has been seen at enough points that tell something about it."""
    probes: list[Probe] = []
    scales = dict.fromkeys(subject.updated, 1.0)
    for point in _unsaturated_points(subject, scales):
        if np.isfinite(_loss_or_nan(subject, point)):
            probe = Probe(subject, point)
            probes.append(probe)
            silent = [name for name in scales if not probe.is_informative(name)]
            # Large inputs saturate the first layer alone, and then smaller weights help.
            scales |= {name: scales[name] / 5 if scales[name] > 1e-3 else 1 for name in silent}
        if all(sum(probe.is_informative(name) for probe in probes) >= POINTS for name in scales):
            break
    return probes
