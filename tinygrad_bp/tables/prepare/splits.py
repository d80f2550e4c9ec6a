"""Which rows are held out. A group of rows is never parted."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import model_selection

from .dataset import Dataset


class Split(NamedTuple):
    """The places of the rows on each side."""

    train: np.ndarray
    test: np.ndarray


def holdout(data: Dataset, share: float, seed: int) -> Split:
    """A shuffled split, with the classes in proportion where they have enough rows."""
    rows = _first_rows(data)
    size, strata = _test_size(data, len(rows), share), _strata(data, rows, 2)
    if strata is not None and len(np.unique(strata)) > min(size, len(rows) - size):
        strata = None
    _, test = model_selection.train_test_split(
        rows, test_size=size, random_state=seed, stratify=strata
    )
    return _with_groups(data, test)


def last_rows(data: Dataset, share: float, by_class: bool = False) -> Split:
    """A split in time order: of the whole table, or of each class."""
    order = data.time_order()
    rows = order[~pd.Series(data.groups[order]).duplicated()]
    test = rows[-_test_size(data, len(rows), share) :]
    if by_class:
        places = pd.Series(range(len(rows))).groupby(_strata(data, rows)).rank(pct=True)
        test = rows[places > 1 - share]
    return _with_groups(data, test)


def folds(data: Dataset, count: int, seed: int) -> list[Split]:
    rows = _first_rows(data)
    if not 2 <= count <= len(rows):
        raise ValueError(f"--cv must be from 2 to the {_cases(data, len(rows))}, not {count}")
    strata = _strata(data, rows, count)
    splitter = model_selection.KFold if strata is None else model_selection.StratifiedKFold
    splits = splitter(count, shuffle=True, random_state=seed).split(rows, strata)
    return [_with_groups(data, rows[test]) for _, test in splits]


def _first_rows(data: Dataset) -> np.ndarray:
    """The row that stands for each group."""
    return np.flatnonzero(~pd.Series(data.groups).duplicated())


def _with_groups(data: Dataset, test: np.ndarray) -> Split:
    held = np.isin(data.groups, data.groups[test])
    return Split(np.flatnonzero(~held), np.flatnonzero(held))


def _cases(data: Dataset, groups: int) -> str:
    return f"{groups:,} {'rows' if groups == len(data) else 'groups of rows'}"


def _test_size(data: Dataset, groups: int, share: float) -> int:
    if not 0 < share < 1:
        raise ValueError(f"the test size is a share between 0 and 1, not {share}")
    size = max(2 if groups == len(data) else 1, math.ceil(round(groups * share, 6)))
    if groups - size < 1 or len(data) * (1 - size / groups) < 2.5:
        raise ValueError(
            f"{_cases(data, groups)} are too few to hold {size} out and train on the rest; "
            "add rows, or give a --test file"
        )
    return size


def _strata(data: Dataset, rows: np.ndarray, least: int = 0) -> np.ndarray | None:
    """The first target's classes, with those of under `least` rows joined to the largest."""
    if data.task != "classification":
        return None
    codes = data.frame[data.targets[0]].cat.codes.to_numpy()[rows]
    counts = np.bincount(codes)
    if counts.max() < least:
        return None
    return np.where(counts[codes] < least, counts.argmax(), codes)


def is_sorted_by_class(data: Dataset) -> bool:
    codes = _strata(data, data.time_order())
    return codes is not None and len(np.flatnonzero(np.diff(codes))) < 2 * len(np.unique(codes))


def has_near_copies(data: Dataset) -> bool:
    """Whether each case resembles the one before it, in the file or in time."""
    orders = [np.arange(len(data))]
    if data.dates is not None:
        orders.append(data.time_order())
    return any(_neighbours_are_alike(data.take(order[:50_000])) for order in orders)


def _neighbours_are_alike(data: Dataset) -> bool:
    """In a numeric target, or in most inputs."""
    rows = _first_rows(data)
    if len(rows) < 30:
        return False
    numbers, classes = data.frame.iloc[rows].select_dtypes(float), _strata(data, rows)
    if classes is not None:  # so that a table which is merely sorted by class does not count
        numbers = numbers - numbers.groupby(classes).transform("mean")
    # Each column's correlation with itself one row earlier.
    likeness = (1 - numbers.diff().pow(2).mean() / (2 * numbers.var())).dropna()
    inputs = likeness[likeness.index.isin(data.features)]
    return bool((likeness.drop(inputs.index) > 0.5).any() or (inputs > 0.5).mean() >= 0.5)
