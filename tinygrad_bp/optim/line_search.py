"""A search for a step length that meets the strong Wolfe conditions.

These are algorithms 3.5 and 3.6 of Nocedal and Wright's "Numerical Optimization". The constants
and safeguards have the values that PyTorch gives them, so that both try the same lengths.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_DECREASE = 1e-4  # the share of the fall that the first slope promises, which a step must deliver
_CURVATURE = 0.9  # the share of the first slope that may be left
_RESOLUTION = 1e-9  # weights that are closer than this are not told apart


class Trial(NamedTuple):
    length: float
    loss: float
    slope: float  # along the line
    gradient: np.ndarray


class WolfeSearch:
    """One search. After its first trial, it makes at most `budget` more."""

    def __init__(self, evaluate: Callable[[float], Trial], start: Trial, budget: int) -> None:
        self._evaluate, self._start, self._budget = evaluate, start, budget
        self.retries = 0

    def run(self, length: float, max_move: float) -> Trial:
        """Begin at `length`. A step of length 1 moves no weight by more than `max_move`."""
        before, trial = self._start, self._evaluate(length)
        while self.retries < self._budget:
            has_risen = self.retries > 1 and trial.loss >= before.loss
            if has_risen or not self._meets_armijo(trial):
                return self._zoom(before, trial, max_move)
            if self._meets_curvature(trial):
                return trial
            if trial.slope >= 0:
                return self._zoom(before, trial, max_move)
            least = trial.length + 0.01 * (trial.length - before.length)
            length = _cubic_minimum(before, trial, least, 10 * trial.length)
            before, trial = trial, self._retry(length)
        return _by_loss(self._start, trial)[0]

    def _zoom(self, first: Trial, second: Trial, max_move: float) -> Trial:
        """Narrow an interval that holds an acceptable length."""
        best, other = _by_loss(first, second)
        was_near_end = False
        while self.retries < self._budget:
            left, right = sorted([best.length, other.length])
            if (right - left) * max_move < _RESOLUTION:
                break
            length = _cubic_minimum(best, other, left, right)
            # Trials near an end barely narrow the interval, so two in a row are not allowed.
            margin = 0.1 * (right - left)
            is_near_end = min(length - left, right - length) < margin
            if is_near_end and (was_near_end or length in (left, right)):
                length = min(max(length, left + margin), right - margin)
                is_near_end = False
            was_near_end = is_near_end
            trial = self._retry(length)
            if not self._meets_armijo(trial) or trial.loss >= best.loss:
                best, other = _by_loss(best, trial)
            elif self._meets_curvature(trial):
                return trial
            elif trial.slope * (other.length - best.length) >= 0:
                best, other = trial, best
            else:
                best = trial
        return best

    def _retry(self, length: float) -> Trial:
        self.retries += 1
        return self._evaluate(length)

    def _meets_armijo(self, trial: Trial) -> bool:
        return trial.loss <= self._start.loss + _DECREASE * trial.length * self._start.slope

    def _meets_curvature(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * self._start.slope


def _by_loss(first: Trial, second: Trial) -> tuple[Trial, Trial]:
    """The lower one first. A tie or a NaN leaves them as they are."""
    return (second, first) if second.loss < first.loss else (first, second)


def _cubic_minimum(first: Trial, second: Trial, least: float, most: float) -> float:
    """Where the cubic through two trials is lowest, within bounds, or else their middle."""
    a, b = sorted([first, second], key=lambda trial: trial.length)
    width = b.length - a.length
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.sqrt(bend * bend - a.slope * b.slope)
        length = b.length - width * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root))
    except (ValueError, ZeroDivisionError):  # the cubic has no minimum
        length = math.nan
    return (least + most) / 2 if math.isnan(length) else min(max(length, least), most)
