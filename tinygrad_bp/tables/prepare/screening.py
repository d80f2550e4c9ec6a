"""Spotting what would mislead a network or its score: IDs, leaks, codes for gaps, copied rows."""

import re

import numpy as np
import pandas as pd

MAX_CATEGORIES = 1_000
_ID_NAME = re.compile(r"(?:\b|_)(?:id|ID|Id)$|[a-z]I[dD]$|(?:编|序|学|工)号$")
_SERIAL_NAME = re.compile(
    r"(?i:(?:\b|_)(?:no|nr|number|index|code|row|phone)\.?$|^#$|^unnamed: 0)"
    r"|[a-z](?:No|Number|Code)$|(?:号|号码|代码|编码)$"
)
_TIME_NAME = re.compile("(?i)time|date|时间")
_NINES = re.compile(r"-9{2,}(?:\.9+)?")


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
        if not is_text(inputs[name]) and is_id(title, inputs[name].to_numpy()):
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
        return "dates" if _are_dates(column.dropna()) else None
    counts = column.value_counts().loc[lambda counts: counts > 0]
    if len(counts) == 1 and filled == len(column):
        return "constant"
    sentences = np.mean([len(text.encode()) > 24 for text in counts.index[:1000]]) >= 0.5
    if sentences and len(counts) > 2 and (filled < len(column) / 2 or (counts == 1).mean() > 0.3):
        return "free text"
    if len(counts) > max(4, 0.7 * filled) or len(counts) > max(20, 0.3 * filled):
        return "IDs or names"
    return f"over {MAX_CATEGORIES:,} categories" if len(counts) > MAX_CATEGORIES else None


def _are_dates(column: pd.Series) -> bool:
    """Whether numbers are dates such as 20240131, or seconds since 1970 under a fitting name."""
    if column.between(1e9, 3e9).all() or column.between(1e12, 3e12).all():
        return _TIME_NAME.search(str(column.name)) is not None
    if not column.between(19e6, 21e6).all():
        return False
    texts = column.drop_duplicates().map("{:.12g}".format)
    return bool(pd.to_datetime(texts, format="%Y%m%d", errors="coerce").notna().all())


def is_id(name: str, values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    if np.any(values % 1):
        return False
    distinct = len(pd.unique(values))
    unique = distinct > 0.95 * len(values)
    if _ID_NAME.search(name):
        return unique or distinct > 20
    if unique and _SERIAL_NAME.search(name):
        return True
    counting = np.mean(np.abs(np.diff(values)) == 1) > 0.8 and (unique or distinct > 60)
    # Row numbers in any order: all distinct, with few of their range left out.
    dense = distinct == len(values) and distinct > 20 and np.ptp(values) < 1.2 * len(values)
    return bool(len(values) >= 8 and (counting or dense))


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


def determines(column: pd.Series, answer: pd.Series, as_id: bool = False) -> bool:
    """Whether neighbours in this input, or rows with the same ID, agree on the target."""
    x, y = _sample(column, answer)
    order = np.argsort(x, kind="stable")
    steps = np.diff(y[order])
    if as_id:
        steps = steps[np.diff(x[order]) == 0]
    if len(steps) < 29:
        return False
    # Neighbours must differ far less than two random rows, whose chance of unequal classes is the
    # Gini impurity, and whose mean squared difference is twice the variance.
    share = 0.2 if as_id else 0.03
    if is_text(answer):
        shares = np.unique(y, return_counts=True)[1] / len(y)
        return bool(np.mean(steps != 0) < 2 * share * (1 - shares @ shares))
    return bool(np.mean(steps**2) < 2 * share * y.var())


def summands(inputs: dict[str, pd.Series], answer: pd.Series) -> list[str]:
    """The inputs, if they are a few among others, of which the target is an exact weighted sum."""
    names = [name for name, column in inputs.items() if not is_text(column)]
    if is_text(answer) or not 2 <= len(names) <= 200:
        return []
    rows = slice(None, None, len(answer) // 2000 + 1)
    sample = np.column_stack([*(inputs[name].iloc[rows] for name in names), answer.iloc[rows]])
    sample = sample[(np.abs(sample) < 1e100).all(axis=1)]
    if len(sample) < len(names) + 20:
        return []
    sample = (sample - sample.mean(axis=0)) / (sample.std(axis=0) + 1e-300)
    x, y = sample[:, :-1], sample[:, -1]
    weights = np.linalg.lstsq(x, y)[0]
    used = [name for name, weight in zip(names, weights, strict=True) if abs(weight) > 1e-3]
    return used if np.std(x @ weights - y) < 1e-5 and 1 < len(used) < len(inputs) else []


def gap_code(values: np.ndarray) -> float | None:
    """A value such as -999 that lies far below all the others."""
    low = float(np.nanmin(values, initial=0))
    if not _NINES.fullmatch(f"{low:.12g}"):
        return None
    rest = values[values > low]
    if len(rest) <= 4:
        return None
    # It is a code if no other value is negative, or if it lies three ranges below them.
    far = rest.min() >= 0 or rest.min() - low > 3 * np.ptp(rest)
    return low if far else None


def originals(frame: pd.DataFrame, inputs: list[str]) -> np.ndarray:
    """For each row, the place of the first row that it is a copy of, or else its own.

    Where the inputs have few values, rows are equal by chance, and count as separate cases.
    """
    rows = np.arange(len(frame))
    groups, distinct = pd.factorize(pd.util.hash_pandas_object(frame, index=False))
    if not 20 <= len(distinct) < 0.99 * len(frame):
        return rows
    shares = (frame[name].value_counts(normalize=True, dropna=False) for name in inputs)
    chance = np.prod([share @ share for share in shares]) * len(frame) ** 2
    sizes = np.bincount(groups)
    equal_pairs = sizes @ (sizes - 1)
    if equal_pairs < 10 * chance:
        return rows
    return np.unique(groups, return_index=True)[1][groups]
