"""Composite scores: weigh indicators by how well they tell the rows apart, and add them up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...training.metrics import CUTS, grade

METHODS = ("mean", "product", "entropy", "deviation")


@dataclass(frozen=True)
class CompositeScores:
    entropy: np.ndarray  # three sets of weights, with one for each column
    deviation: np.ndarray
    weights: np.ndarray  # the set that the method chose
    normalised: np.ndarray
    scores: np.ndarray  # one for each row
    grades: np.ndarray


def composite_scores(
    matrix: Any,
    cost: Iterable[int] = (),
    method: str = "mean",
    raw: bool = False,
    cuts: Sequence[float] = CUTS,
) -> CompositeScores:
    """Score and grade the rows of a matrix of shape (rows, indicators).

    cost    the columns, counted from 0, in which less is better.
    method  the "entropy" or "deviation" weights, or the "mean" or "product" of the two.
    raw     use the values as they are, and not scaled to run from 0 to 1.
    """
    if method not in METHODS:
        raise ValueError(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
    x, cost = np.array(matrix, np.float64), list(cost)
    if x.ndim != 2 or len(x) < 2:
        raise ValueError(f"scoring needs a table of two rows or more, not shape {x.shape}")
    if not np.isfinite(x).all():
        row, column = np.argwhere(~np.isfinite(x))[0]
        raise ValueError(f"row {row}, column {column} (counted from 0) is not a finite number")
    if not np.ptp(x, axis=0).any():
        raise ValueError("every indicator is constant, so nothing tells the rows apart")
    if any(isinstance(i, bool | np.bool_) or i not in range(x.shape[1]) for i in cost):
        raise ValueError(f"cost must list columns from 0 to {x.shape[1] - 1}, not {cost}")
    if raw and (cost or x.min() < 0):
        raise ValueError("raw values cannot be negative, or be costs; leave them to be normalised")

    r = x if raw else _normalised(x, cost)
    entropy, deviation = _entropy_weights(r), _deviation_weights(r)
    choices = [entropy + deviation, entropy * deviation, entropy, deviation]
    weights = _shares(choices[METHODS.index(method)])
    # Rounded, or a score that lies on a cut could fall a hair below it.
    scores = r @ weights if raw else np.round(r @ weights, 12)
    return CompositeScores(entropy, deviation, weights, r, scores, grade(scores, cuts))


def _normalised(x: np.ndarray, cost: list[int]) -> np.ndarray:
    above = x - x.min(axis=0)
    above[:, cost] = (x.max(axis=0) - x)[:, cost]
    spread = np.ptp(x, axis=0)
    return above / np.where(spread > 0, spread, 1)


def _entropy_weights(r: np.ndarray) -> np.ndarray:
    # 1 - e is proportional to the mean of q ln q - (q - 1), with q = r / mean(r). No term of that
    # is negative, so a column that barely varies does not drown in rounding error.
    varies = np.ptp(r, axis=0) > 0
    q = np.where(varies, r, 1) / np.where(varies, r.mean(axis=0), 1)
    return _shares((q * np.log(np.where(q > 0, q, 1)) - (q - 1)).mean(axis=0).clip(0))


def _deviation_weights(r: np.ndarray) -> np.ndarray:
    # In sorted order, the k-th gap lies between k * (m - k) pairs of rows.
    below = np.arange(1.0, len(r))
    return _shares((below * below[::-1]) @ np.diff(np.sort(r, axis=0), axis=0))


def _shares(values: np.ndarray) -> np.ndarray:
    return values / values.sum()
