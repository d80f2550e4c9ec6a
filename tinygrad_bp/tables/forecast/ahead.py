"""Forecasting a table's rows, and going on from its end with each forecast as the next input."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..read.saved import Heading
from ..text import counted, quoted
from . import timeline
from .calendar_columns import value_at_each
from .lags import Lags

MAX_STEPS = 10_000


@dataclass
class Forecaster:
    """A model at work on one table. A `series` has a row for each time in turn, from 0."""

    lags: Lags
    targets: list[str]
    estimates: Callable[[pd.DataFrame], list[pd.DataFrame]]  # from inputs, each target's amounts
    answers: Callable[[pd.DataFrame], pd.DataFrame]  # from inputs, the columns that a user gets
    table: Heading
    times: pd.Series  # of the table's rows, by their places

    def steps(self, series: pd.DataFrame, count: int) -> pd.DataFrame:
        """The answers for the rows after the last known targets."""
        if not 1 <= count <= MAX_STEPS:
            raise ValueError(f"--steps must be from 1 to {MAX_STEPS:,}, not {count}")
        size = self._known_rows(series) + count
        result = self.rows(series.reindex(range(size))).tail(count)
        if self.lags.time:
            times = self._times_at(result.index).convert_dtypes()
            result.insert(0, str(times.name), times, allow_duplicates=True)
            if times.isna().any():
                self.table.notes.append("Gave no further times: the last show no even spacing.")
        result.insert(0, "step", range(1, count + 1), allow_duplicates=True)
        return result.reset_index(drop=True)

    def rows(self, series: pd.DataFrame) -> pd.DataFrame:
        """The answers for each row that has enough rows before it."""
        start = self._known_rows(series)
        series = self._with_calendar_columns(series, start)
        inputs = self.lags.of(self._filled(series, start).dropna(subset=self.targets))
        if inputs.empty:
            raise ValueError(f"{self.table.source} holds only the next row's lags; give --steps")
        result = self.answers(inputs).set_axis(inputs.index)
        assumed = self._assumptions(series, start)
        result["warning"] = (assumed + result["warning"]).str.removesuffix("; ")
        if (assumed.iloc[start:] != "").any():
            self.table.notes.append(
                "Inputs with no value kept their last one. To give their future values, add rows "
                "with a blank target to the table."
            )
        return result

    def _times_at(self, places: pd.Index) -> pd.Series:
        return timeline.times_at(places, self.times, self.lags.spacing)

    def _with_calendar_columns(self, series: pd.DataFrame, start: int) -> pd.DataFrame:
        """From row `start` on, a gap in a column such as the weekday takes its date's value."""
        gaps = series.drop(columns=self.targets).loc[start:].isna()
        if not (self.lags.time and gaps.any(axis=None)):
            return series
        series, times = series.copy(), self._times_at(series.index)
        for name in gaps.columns[gaps.any()]:
            if (values := value_at_each(times, series[name])) is not None:
                rows = gaps.index[gaps[name]]
                series.loc[rows, name] = values[rows].to_numpy()
                self.table.notes.append(f"Took the future {quoted(name)} from the dates.")
        return series

    def _known_rows(self, series: pd.DataFrame) -> int:
        """How many rows there are up to the last that has all its targets."""
        whole = np.flatnonzero(series[self.targets].notna().all(axis=1))
        count = whole[-1] - whole[0] + 1 if len(whole) else 0
        if count < self.lags.count:
            raise ValueError(
                f"the model goes on from the last {counted(self.lags.count, 'row')}, and "
                f"{self.table.source} has {count} with a target; give the table of the past, with "
                "any rows to come at its end"
            )
        return int(whole[-1] + 1)

    def _filled(self, series: pd.DataFrame, start: int) -> pd.DataFrame:
        """Blank targets from row `start` on take their forecasts, and other gaps the last value."""
        if len(series) - start > MAX_STEPS:
            raise ValueError(f"a forecast goes {MAX_STEPS:,} rows ahead at most")
        filled = series.ffill()
        for row in range(start, len(series)):
            inputs = self.lags.of(filled.iloc[row - self.lags.count : row + 1])
            for name, estimate in zip(self.targets, self.estimates(inputs), strict=True):
                if np.isnan(series.loc[row, name]):
                    filled.loc[row, name] = estimate.iloc[0, 0]
        return filled

    def _assumptions(self, series: pd.DataFrame, start: int) -> pd.Series:
        """For each row, a warning about the gaps among its inputs that took the last value."""
        gaps = series.isna()
        gaps.loc[start:, self.targets] = False
        earlier = gaps.shift(fill_value=False).rolling(self.lags.count, min_periods=1)
        used = earlier.max().astype(bool)
        used[self.lags.known] |= gaps[self.lags.known]
        warnings, rows = pd.Series("", series.index), used.any(axis=1)
        names = (", ".join(used.columns[row]) for row in used[rows].to_numpy())
        warnings[rows] = [f"{name}: taken as before; " for name in names]
        return warnings
