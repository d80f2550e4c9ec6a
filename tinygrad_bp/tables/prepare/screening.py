"""Spotting what would mislead a network or its score: IDs, leaks, and codes for gaps."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..read.columns import as_days

MAX_CATEGORIES = 1_000
ID_NAME = re.compile(r"(?:\b|_)(?:id|ID|Id)$|[a-z]I[dD]$|(?:编|序|学|工)号$")
_SERIAL_NAME = re.compile(
    r"(?i:(?:\b|_)(?:no|nr|number|index|code|row|phone)\.?$|^#$|^unnamed: 0)"
    r"|[a-z](?:No|Number|Code)$|(?:号|号码|代码|编码)$"
)
_TIME_NAME = re.compile("(?i)time|date|时间")
_DATE_NAME = re.compile("(?i)(?<![a-z])date(?![a-z])|日期")
_NINES = re.compile(r"-?9{2,}(?:\.9+)?")
# One digit, repeated or with zeros after it, or the end of an integer type.
_CODE = re.compile(r"-?(?:([1-9])\1+(?:\.\1+)?|[1-9]0+|\d+999|1e\+\d+|3276[78]|65535)")


def is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def unfit_inputs(
    inputs: dict[str, pd.Series], answers: pd.DataFrame, nameless: str | None
) -> dict[str, str]:
    """The inputs that a network should not learn from, each with the reason.

    `nameless` is a first column with a blank header, which is how pandas and R save an index.
    """
    unfit = {}
    for name, column in inputs.items():
        if reason := _uninformative(column):
            unfit[name] = reason
    # A lone input is wanted even if it counts rows or tracks the target, as x does in y = 2x.
    others = [name for name in inputs if name not in unfit]
    if len(others) < 2:
        return unfit
    for name in others:
        title = "index" if name == nameless else name
        if not is_text(inputs[name]) and is_id(title, inputs[name]):
            unfit[name] = "IDs"
        elif any(_is_recoded(inputs[name], answer) for _, answer in answers.items()):
            unfit[name] = "the target recoded"
    return unfit


def _uninformative(column: pd.Series) -> str | None:
    filled = column.count()
    if not filled:
        return "empty"
    if not is_text(column):
        if column.min() == column.max():
            return "constant"
        if is_nearly_empty(column):
            return "nearly empty"
        return "dates" if are_dates(column.dropna()) else None
    counts = column.value_counts().loc[lambda counts: counts > 0]
    if len(counts) == 1 and filled == len(column):
        return "constant"
    sentences = np.mean([len(text.encode()) > 24 for text in counts.index[:1000]]) >= 0.5
    if sentences and len(counts) > 2 and (filled < len(column) / 2 or (counts == 1).mean() > 0.3):
        return "free text"
    if len(counts) > 1 and is_nearly_empty(column):  # one label is a tick, and a gap is its "no"
        return "nearly empty"
    if len(counts) > max(4, 0.7 * filled) or len(counts) > max(20, 0.3 * filled):
        return "IDs or names"
    return f"over {MAX_CATEGORIES:,} categories" if len(counts) > MAX_CATEGORIES else None


def is_nearly_empty(column: pd.Series) -> bool:
    return column.count() < 0.1 * len(column)


def are_years(column: pd.Series) -> bool:
    return 1700 <= column.min() <= column.max() <= 2200 and not np.any(column.dropna() % 1)


def are_dates(column: pd.Series) -> bool:
    """Whether numbers are dates such as 20240131, or Unix or Excel times under a fitting name."""
    low, high = column.min(), column.max()
    if 15_000 < low <= high < 70_000:
        return _DATE_NAME.search(str(column.name)) is not None
    if 1e9 <= low <= high <= 3e9 or 1e12 <= low <= high <= 3e12:
        return _TIME_NAME.search(str(column.name)) is not None
    if not 19e6 <= low <= high <= 21e6:
        return False
    texts = column.drop_duplicates().map("{:.12g}".format)
    return bool(pd.to_datetime(texts, format="%Y%m%d", errors="coerce").notna().all())


def find_dates(frame: pd.DataFrame) -> pd.Series | None:
    """The column that best orders the rows in time: a sorted one, and of those the finest."""
    sorted_ones: list[pd.Series] = []
    others: list[pd.Series] = []
    for _, column in frame.select_dtypes(["datetime", float]).items():
        if column.dtype.kind == "f" and column.iloc[0] < 1700:  # as in most columns
            continue
        filled = column.dropna()
        is_sorted = filled.is_monotonic_increasing or filled.is_monotonic_decreasing
        if len(filled) < 0.9 * len(column) or filled.min() == filled.max():
            continue
        if column.dtype.kind == "M":
            column = as_days(column)
            is_time = is_sorted or not column.between(0, 1).all()  # not just hours of the day
        else:  # years in no order are more likely those of a birth or a building
            is_time = are_dates(filled) or (is_sorted and are_years(filled))
        if is_time:
            (sorted_ones if is_sorted else others).append(column)
    return max(sorted_ones, key=pd.Series.nunique, default=others[0] if others else None)


def is_id(name: str, column: pd.Series) -> bool:
    values = column.dropna().to_numpy()
    if np.any(values % 1):
        return False
    distinct = len(pd.unique(values))
    unique = distinct > 0.95 * len(values)
    if ID_NAME.search(name):
        return unique or distinct > 20
    if unique and _SERIAL_NAME.search(name):
        return True
    return counts_rows(values) and not are_years(column)


def counts_rows(values: np.ndarray) -> bool:
    if len(values) < 8 or np.any(values % 1):
        return False
    distinct = len(pd.unique(values))
    unique = distinct > 0.95 * len(values)
    counting = np.mean(np.abs(np.diff(values)) == 1) > 0.8 and (unique or distinct > 60)
    # Row numbers in any order: all distinct, with few of their range left out.
    dense = distinct == len(values) and distinct > 20 and np.ptp(values) < 1.2 * len(values)
    return bool(counting or dense)


def _as_numbers(column: pd.Series) -> np.ndarray:
    return (column.cat.codes.where(column.notna()) if is_text(column) else column).to_numpy(float)


def _sample(column: pd.Series, answer: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Up to 5,000 rows where the input is filled, in random order."""
    rows = np.random.default_rng(0).choice(len(column), min(len(column), 5000), replace=False)
    x, y = _as_numbers(column.iloc[rows]), _as_numbers(answer.iloc[rows])
    return x[~np.isnan(x)], y[~np.isnan(x)]


def _is_recoded(column: pd.Series, answer: pd.Series) -> bool:
    """Whether an input is the target under other names, in other units, or cut into bands."""
    x, y = _sample(column, answer)
    levels, values = len(np.unique(x)), len(np.unique(y))
    if len(x) < 10 or min(levels, values) < 2:
        return False
    if not is_text(column) and not is_text(answer) and abs(np.corrcoef(x, y)[0, 1]) > 0.999999:
        return True
    pairs = len(np.unique(x + 1j * y))  # a complex number holds both
    follows_target = pairs == values  # each value of the target has one level of the input
    if not follows_target or len(x) < 4 * levels:
        return False
    if levels == values or is_text(answer):
        return levels == values
    # Bands meet end to end, whereas the groups of a strong cause overlap or lie apart.
    order = np.argsort(y)
    edges = np.diff(x[order]) != 0
    steps = np.diff(np.unique(y))
    close = np.diff(y[order])[edges].mean() <= 8 * np.median(steps)
    return bool(len(x) >= 30 and edges.sum() == levels - 1 and close)


def determines(column: pd.Series, answer: pd.Series) -> bool:
    """Whether neighbours in this input agree on the target."""
    x, y = _sample(column, answer)
    steps = np.diff(y[np.argsort(x, kind="stable")])
    if len(steps) < 29:
        return False
    # Neighbours must differ far less than two random rows, whose chance of unequal classes is the
    # Gini impurity, and whose mean squared difference is twice the variance.
    if is_text(answer):
        shares = np.unique(y, return_counts=True)[1] / len(y)
        return bool(np.mean(steps != 0) < 0.06 * (1 - shares @ shares))
    return bool(np.mean(steps**2) < 0.06 * y.var())


def gap_codes(columns: dict[str, pd.Series]) -> dict[str, float]:
    """For each column of numbers that has one, a value such as -999 or -200 that marks a gap."""
    ends = {name: list(_ends(column.dropna().to_numpy())) for name, column in columns.items()}
    codes = {end.value for found in ends.values() for end in found if end.is_code}
    # A code that is plain in one column needs only to stand apart in another.
    return {
        name: end.value
        for name, found in ends.items()
        for end in found
        if end.is_code or (end.value in codes and end.is_apart)
    }


class _End(NamedTuple):
    """A column's highest or lowest value."""

    value: float
    is_apart: bool
    is_code: bool


def _ends(values: np.ndarray) -> Iterator[_End]:
    if len(values) < 6:
        return
    for value in float(values.max()), float(values.min()):
        text = f"{value:.12g}"
        if not _CODE.fullmatch(text) and value >= 0:
            continue
        rest = values[values != value]
        levels = len(pd.unique(rest[:100_000]))
        if len(rest) < 5 or levels < 2:
            continue
        distance, span = np.abs(rest - value).min(), np.ptp(rest)
        lone_negative = value < 0 <= rest.min()
        recurs = len(values) - len(rest) >= 2
        if _NINES.fullmatch(text):
            is_code = distance > 3 * span or (lone_negative and (recurs or distance > span / 10))
        else:  # among a few levels, such as doses, one may well be far from the others
            far = distance > 3 * span or (lone_negative and distance > span / 2)
            is_code = far and recurs and levels >= 10
        yield _End(value, lone_negative or distance > span / 2, bool(is_code))


def has_samples_in_columns(frame: pd.DataFrame) -> bool:
    """Whether a wide table names a quantity at the start of each row."""
    first, others = frame.iloc[:, 0], frame.iloc[:, 1:]
    if not (1 < len(frame) < others.shape[1] and is_text(first) and first.is_unique):
        return False
    if len({re.sub(r"\d+", "", name) for name in others}) == 1:
        return True  # day1, day2, ..., with no column that stands out as the target
    sizes = np.log10(others.select_dtypes(float).abs().where(lambda cells: cells > 0))
    # Each row keeps to a scale of its own.
    return bool(sizes.mean(axis=1).std() > max(0.5, 2 * sizes.std(axis=1).median()))
