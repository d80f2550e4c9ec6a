"""The step between a series' rows, which shows the times that have no row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..read.columns import as_days
from ..read.saved import refuse

EVERY_DAY = "1111111"
_SLACK = 0.25  # of a step, since months differ in length and clocks in punctuality
_LEAST_FILLED = 0.75  # a series with fewer of its times has pauses, such as nights, and not gaps
_MOST_SKIPPED = 10_000  # times, beyond one for each row


@dataclass(frozen=True)
class Spacing:
    step: float  # in days, or in the units of times that are numbers
    weekdays: str = EVERY_DAY  # from Monday, with 0 for those that do not count

    def places(self, times: pd.Series, source: str) -> np.ndarray:
        """How many steps each of some sorted times comes after the first."""
        steps = self._steps(times)
        is_off = np.isnan(steps) | (np.cumsum(steps - 1) > len(times) + _MOST_SKIPPED)
        days = " days" if times.dtype.kind == "M" else ""
        reason = f"does not keep the spacing of the training rows, {self.step:.3g}{days}"
        refuse(source, times.iloc[1:][is_off], reason)
        return np.cumsum([0, *steps], dtype=int)[: len(times)]

    def fits(self, times: pd.Series) -> bool:
        """Whether some times keep this spacing, and leave few out."""
        times = _distinct(times)
        return bool(len(times) >= _LEAST_FILLED * (1 + self._steps(times).sum()))  # not if NaN

    def _steps(self, times: pd.Series) -> np.ndarray:
        """From each time to the next, or NaN where that is no whole number of steps."""
        exact = _intervals(times, self.weekdays) / self.step
        whole = exact.round()
        return np.where((whole > 0) & (np.abs(exact - whole) <= _SLACK), whole, np.nan)


def find_spacing(times: pd.Series) -> Spacing | None:
    """That of some times, if they are even but for a few that are missing."""
    times = _distinct(times)
    if len(times) < 3:
        return None
    weekdays = _weekdays(times)
    intervals = _intervals(times, weekdays)
    usual = np.quantile(intervals, 0.5, method="lower")
    single = intervals[np.abs(intervals - usual) <= _SLACK * usual]
    spacing = Spacing(float(single.mean()), weekdays)
    return spacing if spacing.fits(times) else None


def _distinct(times: pd.Series) -> pd.Series:
    return times.dropna().drop_duplicates().sort_values()


def _weekdays(times: pd.Series) -> str:
    """Those that have rows, if there are several rows a week for two weeks or more."""
    if times.dtype.kind != "M":
        return EVERY_DAY
    intervals = _intervals(times, EVERY_DAY)
    if np.median(intervals) > 3.5 or intervals.sum() < 14:
        return EVERY_DAY
    return "".join("1" if (times.dt.day_of_week == day).any() else "0" for day in range(7))


def _intervals(times: pd.Series, weekdays: str) -> np.ndarray:
    if times.dtype.kind != "M":
        return np.diff(times)
    dates = times.to_numpy().astype("datetime64[D]")
    return np.busday_count(dates[:-1], dates[1:], weekdays) + np.diff(as_days(times) % 1)


def spread(frame: pd.DataFrame, places: np.ndarray) -> pd.DataFrame:
    """The rows at these places, with blank rows between."""
    return frame.set_axis(places).reindex(range(places.max(initial=-1) + 1))
