"""Validation folds, a race of candidates over them, and one network from the winner's several."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ... import nn

C = TypeVar("C")
R = TypeVar("R")

FOLDS = 5
_FEWEST_ROWS = 20  # with fewer, validation is noise, and training cannot spare the rows
_MOST_HELD = 20_000


def make_folds(
    y: np.ndarray, by_class: bool, seed: int, groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """The validation rows of each fold, or no folds if there are too few rows.

    They are all of one length, so that one compile serves them all. With `by_class`, each holds its
    share of each class, and the only row of a class is never held out.
    """
    if groups is not None:
        _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
        folds = make_folds(y[firsts], by_class, seed)
        return [np.flatnonzero(np.isin(numbers, fold)) for fold in folds]
    rows = np.random.default_rng(seed).permutation(len(y))
    if by_class:
        for labels in y.T:
            rows = rows[np.bincount(labels)[labels[rows]] > 1]
    if len(rows) < _FEWEST_ROWS:
        return []
    rows = rows[: FOLDS * min(len(rows) // FOLDS, _MOST_HELD)]
    if by_class:
        rows = rows[np.lexsort(y[rows].T)]
    return [rows[i::FOLDS] for i in range(FOLDS)]


def race(
    candidates: Sequence[C],
    folds: int,
    attempt: Callable[[C, int], tuple[R, np.ndarray]],
) -> tuple[C, list[R]]:
    """The candidate of lowest validation loss, and what its attempt on each fold gave.

    An attempt also returns the loss of each validation row. A candidate drops out once it trails
    the leader by two standard errors, so that the time goes to those that are hard to tell apart.
    """
    results: dict[C, list[R]] = {candidate: [] for candidate in candidates}
    losses = {candidate: np.zeros(0) for candidate in candidates}
    for fold in range(folds):
        for candidate in losses:
            result, by_row = attempt(candidate, fold)
            results[candidate].append(result)
            losses[candidate] = np.append(losses[candidate], by_row)
        leader = min(losses, key=lambda candidate: losses[candidate].mean())
        best = losses[leader]
        losses = {c: own for c, own in losses.items() if c is leader or not _trails(own - best)}
    return leader, results[leader]


def _trails(gaps: np.ndarray) -> bool:
    if len(gaps) < 50:
        return False
    standard_error = gaps.std() / len(gaps) ** 0.5
    return gaps.mean() > 2 * standard_error


def merged(networks: Sequence[nn.MLP]) -> nn.MLP:
    """One float64 MLP whose output is the mean of theirs. Their hidden units stand side by side."""
    first, count = networks[0], len(networks)
    inputs, *hidden, outputs = first.sizes
    whole = nn.MLP([inputs, *(count * size for size in hidden), outputs], first.activation, 0)
    for place in range(0, len(whole), 2):
        layer, is_last = whole[place], place == len(whole) - 1
        weight, bias = np.zeros(layer.weight.shape), np.zeros(layer.bias.shape)
        for i, part in enumerate(network[place] for network in networks):
            rows, columns = (slice(i * size, (i + 1) * size) for size in part.weight.shape)
            if place == 0:  # they share the inputs
                columns = slice(None)
            if is_last:  # and the outputs
                rows = slice(None)
            weight[rows, columns] += part.weight.numpy()
            bias[rows] += part.bias.numpy()
        layer.weight.assign(weight / count if is_last else weight)
        layer.bias.assign(bias / count if is_last else bias)
    return whole
