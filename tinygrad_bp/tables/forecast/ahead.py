"""Forecasting a table's rows, and going on from its end with each forecast as the next input."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from ..text import counted
from . import timeline
from .lags import Lags

MAX_STEPS = 10_000


def known_rows(series: pd.DataFrame, targets: Sequence[str], lags: Lags, source: str) -> int:
    """How many rows there are up to the last that has all its targets."""
    whole = np.flatnonzero(series[targets].notna().all(axis=1))
    count = whole[-1] - whole[0] + 1 if len(whole) else 0
    if count < lags.count:
        raise ValueError(
            f"the model goes on from the last {counted(lags.count, 'row')}, and {source} has "
            f"{count} with a target; give the table of the past, with any rows to come at its end"
        )
    return int(whole[-1] + 1)


def extended(series: pd.DataFrame, times: pd.Series, size: int) -> tuple[pd.DataFrame, pd.Series]:
    """Cut or padded with blank rows to a size, and numbered from 0."""
    times = timeline.following(times, max(size - len(times), 0))
    return series.reset_index(drop=True).reindex(range(size)), times.iloc[:size]


def continued(
    series: pd.DataFrame, start: int, lags: Lags, forecast: Callable[[pd.DataFrame], pd.DataFrame]
) -> pd.DataFrame:
    """The series, with forecasts for the targets that are blank from row `start` on."""
    if len(series) - start > MAX_STEPS:
        raise ValueError(f"a forecast goes {MAX_STEPS:,} rows ahead at most")
    filled = series.ffill()
    for row in range(start, len(series)):
        answers = forecast(lags.of(filled.iloc[row - lags.count : row + 1]))
        for name, answer in answers.iloc[0].items():
            if np.isnan(series[name].iloc[row]):
                filled.loc[filled.index[row], name] = answer
    return filled


def assumptions(series: pd.DataFrame, start: int, targets: Sequence[str], lags: Lags) -> pd.Series:
    """For each row, a warning about the gaps among its inputs that took the value before them."""
    gaps = series.isna()
    gaps.iloc[start:, [gaps.columns.get_loc(name) for name in targets]] = False
    used = gaps.shift(fill_value=False).rolling(lags.count, min_periods=1).max().astype(bool)
    used[lags.known] |= gaps[lags.known]
    warnings, rows = pd.Series("", series.index), used.any(axis=1)
    warnings[rows] = [
        f"{', '.join(used.columns[row])}: taken as before; " for row in used[rows].to_numpy()
    ]
    return warnings
