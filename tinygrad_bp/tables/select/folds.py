"""Dealing rows into validation folds, so that rows which belong together stay together."""

import numpy as np
import pandas as pd

from ..prepare.groups import group_rows

FOLDS = 5
NEVER = -1  # the fold of a row that is never held out
_FEWEST_ROWS = 10  # with fewer, validation is noise, and training cannot spare the rows
_MOST_HELD = 20_000


def copies(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A number for each row, which its copies share."""
    frame = pd.DataFrame(np.hstack([x, y]), copy=False).rename(columns=str)
    return group_rows(frame, list(frame)[: x.shape[1]], None, [])


def make_folds(y: np.ndarray, by_class: bool, groups: np.ndarray, seed: int) -> np.ndarray:
    """The fold of each row, counted from 0, or NEVER for all if there are too few.

    With `by_class`, each fold gets its share of each class, and a class's only group is in none.
    """
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    dealt = np.random.default_rng(seed).permutation(len(firsts))
    for labels in y.T if by_class else ():
        present = np.unique(numbers * (labels.max() + 1) + labels) % (labels.max() + 1)
        is_alone = np.bincount(present)[labels] == 1
        dealt = dealt[~np.isin(dealt, numbers[is_alone])]
    dealt = dealt[: max(FOLDS, FOLDS * _MOST_HELD * len(firsts) // len(y))]
    if by_class:
        dealt = dealt[np.lexsort(y[firsts[dealt]].T)]
    folds = np.full(len(firsts), NEVER)
    if len(dealt) > 1 and np.isin(numbers, dealt).sum() >= _FEWEST_ROWS:
        folds[dealt] = np.arange(len(dealt)) % FOLDS
    return folds[numbers]
