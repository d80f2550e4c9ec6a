"""Spotting what would mislead a network or its score: IDs, dates and leaks."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from ..read.columns import as_days, is_sorted
from ..read.dates import is_date

MAX_CATEGORIES = 1_000
ID_NAME = re.compile(r"(?:\b|_)(?:id|ID|Id)$|[a-z]I[dD]$|(?:编|序|学|工)号$")
_SERIAL_NAME = re.compile(
    r"(?i:(?:\b|_)(?:no|nr|number|index|code|row|phone)\.?$|^#$|^unnamed: 0)"
    r"|[a-z](?:No|Number|Code)$|(?:号|号码|代码|编码)$"
)
_STAMP_NAME = re.compile("(?i)time|date|时间")
_DATE_NAME = re.compile("(?i)(?<![a-z])date(?![a-z])|日期")
_YEAR_NAME = re.compile("(?i)year|yr|jahr|año|ano|année|год|年[份度]?")
PARTS_OF_A_YEAR = {
    "quarter": "quarter|qtr|quartal|季度",
    "month": "month|mon|mnth|monat|月份?",
    "day": "day|日",
    "hour": "hour|hr|stunde|小?时",
}
TIME_NAME = re.compile(
    "|".join([_YEAR_NAME.pattern, *PARTS_OF_A_YEAR.values(), "week|period|time|t|时间|天数?"])
)
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_DATE_DIGITS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def is_whole(column: pd.Series) -> bool:
    return not is_text(column) and not np.any(column.dropna().to_numpy() % 1)


def value_counts(column: pd.Series) -> pd.Series:
    """How often each value occurs, from the commonest, without the labels that no row has."""
    counts = column.value_counts()
    return counts[counts > 0]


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
        if is_id(title, inputs[name]) and not _counts_time(name, inputs[name]):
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
    counts = value_counts(column)
    if len(counts) == 1 and filled == len(column):
        return "constant"
    sentences = np.mean([len(text.encode()) > 24 for text in counts.index[:1000]]) >= 0.5
    if sentences and len(counts) > 2 and (filled < len(column) / 2 or (counts == 1).mean() > 0.3):
        return "free text"
    is_tick = len(counts) == 1 and filled >= min(30, 0.05 * len(column))  # a gap is its "no"
    if is_nearly_empty(column) and not is_tick:
        return "nearly empty"
    if len(counts) > max(4, 0.7 * filled) or len(counts) > max(20, 0.3 * filled):
        return "IDs or names"
    return f"over {MAX_CATEGORIES:,} categories" if len(counts) > MAX_CATEGORIES else None


def is_nearly_empty(column: pd.Series) -> bool:
    return column.count() < 0.1 * len(column)


def are_years(column: pd.Series) -> bool:
    return 1700 <= column.min() <= column.max() <= 2200 and is_whole(column)


def are_dates(column: pd.Series) -> bool:
    """Whether numbers are dates such as 202401, or Unix or Excel times under a fitting name."""
    name, low, high = str(column.name), column.min(), column.max()
    if 15_000 < low <= high < 70_000:
        return _DATE_NAME.search(name) is not None
    if (1e9 <= low <= high <= 3e9 or 1e12 <= low <= high <= 3e12) and _STAMP_NAME.search(name):
        return True
    for digits, pattern in _DATE_DIGITS.items():
        if 19 * 10 ** (digits - 2) <= low <= high < 21 * 10 ** (digits - 2):
            texts = column.drop_duplicates().map("{:.15g}".format)
            return bool(pd.to_datetime(texts, format=pattern, errors="coerce").notna().all())
    return False


def find_dates(frame: pd.DataFrame) -> pd.Series | None:
    """The column that best orders the rows in time: a sorted one, and of those the finest."""
    columns = [c for _, c in frame.select_dtypes(["datetime", float]).items() if _tells_time(c)]
    times = [as_days(column) if column.dtype.kind == "M" else column for column in columns]
    times = [time for time in times if time.count() >= 0.9 * len(time) and time.min() < time.max()]
    if in_order := list(filter(is_sorted, times)):
        return max(in_order, key=pd.Series.nunique)
    return min(times, key=are_years, default=None)  # dates before years


def _tells_time(column: pd.Series) -> bool:
    if column.dtype.kind == "M":  # but not just the hour of the day
        return is_sorted(column) or not as_days(column).between(0, 1).all()
    if column.iloc[0] < 1700:  # as in most columns
        return False
    if 1700 <= column.min() <= column.max() <= 2200:
        # Years in no order, under another name, are more likely those of a birth or a building.
        return is_sorted(column) or _YEAR_NAME.fullmatch(str(column.name)) is not None
    return are_dates(column.dropna())


def find_written_years(frame: pd.DataFrame) -> pd.Series | None:
    """The years in labels such as 2024-W05 or Mär 2024, which show which way a table runs."""
    return find_dates(frame.select_dtypes("category").apply(_years_in))


def _years_in(column: pd.Series) -> pd.Series:
    found = map(_YEAR.search, column.cat.categories.tolist())
    years = np.array([*(float(year[0]) if year else np.nan for year in found), np.nan])
    return pd.Series(years[column.cat.codes], column.index)


def _counts_time(name: str, column: pd.Series) -> bool:
    """Whether whole numbers that could pass for IDs carry a trend, as under day or yearID."""
    return bool(TIME_NAME.fullmatch(name) or (_YEAR_NAME.match(name) and are_years(column)))


def is_id(name: str, column: pd.Series) -> bool:
    if not is_whole(column):
        return False
    values = column.dropna().to_numpy()
    if ID_NAME.search(name):
        return _are_distinct(values) or column.nunique() > 20
    if _SERIAL_NAME.search(name) and _are_distinct(values):
        return True
    return counts_rows(values) and not are_years(column)


def _are_distinct(values: np.ndarray) -> bool:
    return len(pd.unique(values)) > 0.95 * len(values)


def counts_rows(values: np.ndarray) -> bool:
    if len(values) < 8 or np.any(values % 1):
        return False
    distinct = len(pd.unique(values))
    if np.mean(np.abs(np.diff(values)) == 1) > 0.8:
        return _are_distinct(values) or distinct > 60
    # Row numbers in any order: all distinct, with few of their range left out.
    return bool(20 < distinct == len(values) and np.ptp(values) < 1.2 * distinct)


def as_numbers(column: pd.Series) -> np.ndarray:
    return (column.cat.codes.where(column.notna()) if is_text(column) else column).to_numpy(float)


def _sample(column: pd.Series, answer: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Up to 5,000 rows where the input is filled, in random order."""
    rows = np.random.default_rng(0).choice(len(column), min(len(column), 5000), replace=False)
    x, y = as_numbers(column.iloc[rows]), as_numbers(answer.iloc[rows])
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
    if is_text(answer) or (is_text(column) and levels == values):
        return levels == values
    if levels == values:  # in no order, both are merely constant within each subject or copy
        return is_sorted(pd.Series(x[np.argsort(y)]))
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


def row_names(frame: pd.DataFrame) -> pd.Series | None:
    """The text at the start of each row, after any row number, if no two rows share it."""
    texts = (column for _, column in frame.iloc[:, :2].items() if is_text(column))
    return next((column for column in texts if column.is_unique), None)


def has_samples_in_columns(frame: pd.DataFrame, names: pd.Series) -> bool:
    """Whether the rows, which have these names, are quantities."""
    samples = frame.loc[:, names.name :].iloc[:, 1:]
    rows, columns = samples.shape
    if not 1 < rows <= 2 * columns or columns < 3:
        return False
    # As in day1, day2, ..., no column stands out as the target.
    stems = Counter("" if is_date(name) else re.sub(r"\d+", "", name) for name in samples)
    alike = min(stems.values()) > 1
    sizes = np.log10(samples.select_dtypes(float).abs().where(lambda cells: cells > 0))
    own_scales = bool(sizes.mean(axis=1).std() > max(0.25, 2 * sizes.std(axis=1).median()))
    return (alike or own_scales) if rows < columns else (alike and own_scales)
