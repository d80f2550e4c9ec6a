"""Checking the formula of an optimiser that is given the right gradient.

It takes some steps, each from new weights, and only its state is carried from one to the next.
Each usual optimiser then moves a weight by

    (gradient + momentum) / (root of a running sum of squares, with an epsilon)

times a constant. With the divisor held huge, the first part shows by itself.
"""

import contextlib
import functools
import itertools
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from .report import OK, Finding, cannot_tell
from .subject import Subject, Values

STEPS = 10
MOST_ELEMENTS = 64  # of a weight, that are compared
TOLERANCE = 1e-3
_COUNTS = np.arange(1, 6)  # the steps at which Adam's bias correction is measured

_NEVER_CLEARED = Finding(
    "wrong",
    "Its gradient is never cleared: a second step at the same weights goes twice as far, and a "
    "third three times. Set it to zero before each backward pass.",
)
_OPPOSED = Finding(
    "wrong", "Its gradient is right, but the momentum undoes the last step. Change its sign."
)
_NO_ROOT = Finding(
    "wrong",
    "Its gradient is right, but the optimiser moves it least where that gradient is largest. "
    "Divide by the square root of the running sum of squares.",
)
_UNKNOWN = "Its gradient is right, but {}. To judge the backprop alone, use plain descent."
_UNKNOWN_MOMENTUM = cannot_tell(
    _UNKNOWN.format("what earlier steps add to it is not the momentum of any usual optimiser")
)
_UNKNOWN_DIVISOR = cannot_tell(
    _UNKNOWN.format("it is not divided by the root of a running sum of its squares, as in Adam")
)
_UNKNOWN_CORRECTION = cannot_tell(
    _UNKNOWN.format(
        "the step changes with the count t, and not by Adam's sqrt(1 - beta2**t) / (1 - beta1**t). "
        "That is a wrong bias correction, unless it is a schedule of the rate"
    )
)


class _Series(NamedTuple):
    """Some elements of a weight, and how far they move. Each field has a row for each step."""

    weights: np.ndarray
    gradients: np.ndarray  # the moves with all the state reset
    undivided: np.ndarray  # with only the divisors reset
    moves: np.ndarray


class Optimiser:
    """The user's optimiser, run near one point at one rate."""

    def __init__(self, subject: Subject, point: Values, rate: float) -> None:
        self.subject, self.point, self.rate = subject, point, rate
        self.huge = {name: subject.start[name] for name in subject.divisors}

    def judge(self, name: str, decays: bool) -> Finding:
        """How it treats one weight. One that `decays` has weight decay in its gradient."""
        with contextlib.suppress(Exception):  # the step may refuse the state that we give it
            return self._judge(name, decays)
        return _UNKNOWN_MOMENTUM

    def _judge(self, name: str, decays: bool) -> Finding:
        series = self._series(name)
        is_divided = not _is_near(series.moves, series.undivided)
        rho = self._square_decay(name) if is_divided else 0.0
        if rho > 1 + TOLERANCE:
            return _wrong_decay(rho)
        if is_divided and not _divides_by_root(series, rho):
            return _NO_ROOT if _divides_by_squares(series, rho) else _UNKNOWN_DIVISOR
        if _is_near(series.undivided, series.gradients) or _is_adadelta(series, rho):
            return OK
        if (momentum := _momentum(series, decays)) is None:
            return _UNKNOWN_MOMENTUM
        beta, share = momentum
        if abs(beta - 1) < TOLERANCE / 2:
            return _NEVER_CLEARED
        if not -TOLERANCE < beta < 1:
            return _wrong_decay(beta)
        if share < 0:
            return _OPPOSED
        return _UNKNOWN_CORRECTION if is_divided and self._miscorrects(name, beta, rho) else OK

    def _moves(self, changes: Values, state: Values) -> Values:
        """A step from the point with some changes, less what no divisor stops: AdamW's decay."""
        origin = start = self.point | changes
        if self.huge:
            endless = {name: np.asarray(1e20 * value) for name, value in self.huge.items()}
            origin = self.subject.outcome(start | endless, self.rate)
        after = self.subject.outcome(start | state, self.rate)
        return {name: origin[name].ravel() - after[name].ravel() for name in self.point}

    def _next_state(self, point: Values) -> Values:
        after = self.subject.outcome(point, self.rate)
        return {name: after[name].astype(float) for name in self.subject.optimiser_state}

    @functools.cached_property
    def _steps(self) -> list[list[Values]]:
        """For each step, the fields of every weight's series."""
        own, rng, steps = self.subject.own, self.subject.rng, []
        state = {name: np.zeros_like(own[name]) for name in self.subject.optimiser_state}
        for _ in range(STEPS):
            point = {n: np.asarray(w * rng.uniform(0, 2, w.shape)) for n, w in self.point.items()}
            steps.append([point, *(self._moves(point, s) for s in ({}, state | self.huge, state))])
            state = self._next_state(point | state)
        return steps

    def _series(self, name: str) -> _Series:
        whole = _Series(*np.stack([[f[name].ravel() for f in step] for step in self._steps], 1))
        steepest = np.argsort(norm(whole.gradients, axis=0))[-MOST_ELEMENTS:]
        return _Series(*(field[:, steepest] for field in whole))

    @functools.cached_property
    def _with_decayed_divisors(self) -> tuple[Values, Values]:
        """The moves with the huge divisors, and with what a step leaves of them."""
        after = self._next_state(self.point)
        return self._moves({}, {}), self._moves({}, {name: after[name] for name in self.huge})

    def _square_decay(self, name: str) -> float:
        """The factor by which each step multiplies the running sum of squares."""
        first, second = self._with_decayed_divisors
        return float(norm(first[name]) / norm(second[name])) ** 2

    @functools.cached_property
    def _by_counter(self) -> list[list[Values]]:
        """For each whole number that may count the steps, the moves at each of the first counts."""
        subject, found = self.subject, []
        for name, value in subject.own.items():
            is_taken = name in self.point or name in subject.optimiser_state
            if not (is_taken or value.shape or value % 1):
                counts = _COUNTS.astype(float if name in subject.floats else int)
                with contextlib.suppress(Exception):  # it may be a size
                    found.append([self._moves({name: np.asarray(n)}, {}) for n in counts])
        # One that turns a move, and does not only scale it, picks the rows.
        return [moves for moves in found if all(_are_parallel(m, moves[0]) for m in moves)]

    def _miscorrects(self, name: str, beta: float, rho: float) -> bool:
        """Whether some count scales the step, and none does so as Adam's bias correction does."""
        factors = [np.array([norm(m[name]) for m in moves]) for moves in self._by_counter]
        changing = [factor for factor in factors if not _is_steady(factor)]
        right = [np.sqrt(1 - rho**t) / (1 - beta**t) for t in (_COUNTS, _COUNTS + 1)]
        return bool(changing) and not any(_is_steady(f / r) for f in changing for r in right)


def _wrong_decay(factor: float) -> Finding:
    effect = "changes its sign" if factor < 0 else "grows"
    return Finding(
        "wrong",
        f"Its gradient is right, but each step multiplies the optimiser's state by {factor:.4g}, "
        f"so that it {effect}. That factor should lie between 0 and 1.",
    )


def _momentum(series: _Series, decays: bool) -> tuple[float, float] | None:
    """The factors by which the last step's momentum and its gradient go into the next momentum."""
    momentum = series.undivided - series.gradients
    terms = [momentum, series.gradients, *([series.weights] if decays else [])]
    factors = _fit(momentum[1:], [term[:-1] for term in terms])
    return None if factors is None else (factors[0], factors[1])


def _divides_by_root(series: _Series, rho: float) -> bool:
    """The epsilon may stand outside the root or inside it."""
    squares, undivided, moves = _running_sum(series.gradients**2, rho), *series[2:]
    is_outside = _is_affine(undivided, moves, np.sqrt(squares))
    return is_outside or _is_affine(undivided**2, moves**2, squares)


def _divides_by_squares(series: _Series, rho: float) -> bool:
    squares = _running_sum(series.gradients**2, np.sqrt(rho))  # `rho` counted on a root
    return _is_affine(series.undivided, series.moves, squares)


def _is_adadelta(series: _Series, rho: float) -> bool:
    """Whether the gradient is multiplied by the root of a running sum of squared moves."""
    earlier = _running_sum(series.moves**2, rho)[:-1]
    return _is_affine(series.undivided[1:] ** 2, series.gradients[1:] ** 2, earlier)


def _running_sum(rows: np.ndarray, decay: float) -> np.ndarray:
    return np.array(list(itertools.accumulate(rows, lambda total, row: decay * total + row)))


def _is_affine(numerator: np.ndarray, denominator: np.ndarray, x: np.ndarray) -> bool:
    """Whether a ratio is a x + b for some a > 0. It may be 0 / 0 in places."""
    factors = _fit(numerator, [denominator * x, denominator])
    return factors is not None and factors[0] > 0


def _fit(target: np.ndarray, terms: list[np.ndarray]) -> np.ndarray | None:
    """The factors with which the terms add up to the target, if there are any."""
    columns = np.stack([term.ravel() for term in terms], 1)
    if not np.isfinite(columns).all():
        return None
    sizes = norm(columns, axis=0) + 1e-300
    factors = np.linalg.lstsq(columns / sizes, target.ravel())[0] / sizes
    return factors if _is_near(columns @ factors, target.ravel()) else None


def _are_parallel(one: Values, other: Values) -> bool:
    return all(_fit(one[name], [other[name]]) is not None for name in one)


def _is_near(found: np.ndarray, expected: np.ndarray) -> bool:
    return bool(norm(found - expected) <= TOLERANCE * norm(expected))


def _is_steady(factors: np.ndarray) -> bool:
    """Loosely, since the rate may follow a slow schedule."""
    return bool(np.ptp(factors) <= 0.03 * factors.min())
