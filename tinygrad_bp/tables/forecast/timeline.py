"""When each row was: the columns that say so, their values, and the times that come next."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..prepare.screening import (
    PARTS_OF_A_YEAR,
    TIME_NAME,
    are_dates,
    are_years,
    counts_rows,
    find_dates,
)
from ..read.columns import EPOCH, Format, is_sorted
from ..read.saved import Saved, refuse
from ..read.table import Table, type_columns
from ..text import as_text, key
from .spacing import EVERY_DAY, Spacing, find_spacing

_RECENT = 20  # rows, whose spacing the next ones keep


def time_columns(table: Table, free: list[str]) -> list[str]:
    """The column that orders the rows, then any that tell apart the rows of one year or day."""
    frame, dates = table.frame[free], find_dates(table.frame[free])
    written = [name for name in free if table.kind(name) == "date"]
    numbers = {name: c.dropna() for name, c in frame.select_dtypes(float).items() if c.std() > 0}
    named = [
        name
        for name, column in numbers.items()
        if TIME_NAME.fullmatch(key(name)) and (is_sorted(column) or are_years(column))
    ]
    counters = [name for name, column in numbers.items() if is_row_number(column)]
    found = [*([] if dates is None else [str(dates.name)]), *written, *named, *counters][:1]
    if not found or frame[found[0]].dropna().is_unique:
        return found
    is_year = found[0] in numbers and are_years(frame[found[0]])
    if not (is_year or found[0] in written):
        return found
    finer = [name for name in free if _part(name) in (PARTS_OF_A_YEAR if is_year else ["hour"])]
    clocks = [name for name, c in frame.select_dtypes("datetime").items() if c.max().year == 1970]
    return list(dict.fromkeys([*found, *finer, *clocks]))


def is_row_number(column: pd.Series) -> bool:
    if column.dtype != float or TIME_NAME.fullmatch(key(column.name)) or are_years(column):
        return False
    return is_sorted(column.dropna()) and counts_rows(column.dropna().to_numpy())


def _part(name: str) -> str | None:
    parts = (part for part, words in PARTS_OF_A_YEAR.items() if re.fullmatch(words, key(name)))
    return next(parts, None)


def read_times(saved: Saved, names: Sequence[str], spacing: Spacing | None) -> pd.Series:
    """Each row's date or number. With no `names`, that is its number in the file."""
    if not names:
        return pd.Series(saved.rows, saved.rows)
    # Beside an hour, a date is not spaced as the rows are.
    first, *finer = (_read(saved, saved.find(n), None if names[1:] else spacing) for n in names)
    if not finer:
        return first
    parts = {_part(str(column.name)): column for column in finer}
    days = first if first.dtype.kind == "M" else _days_in(first, parts)
    clocks = [column - EPOCH for column in finer if column.dtype.kind == "M"]
    hours = clocks[0] if clocks else pd.to_timedelta(parts.get("hour", 0), unit="h")
    return (days + hours).rename("date")


def _days_in(years: pd.Series, parts: dict[str | None, pd.Series]) -> pd.Series:
    """The dates that years make with a quarter, month or day beside them."""
    month = parts.get("month", 1)
    if "quarter" in parts and "month" not in parts:
        month = 3 * parts["quarter"].astype(str).str.extract(r"(\d)")[0].astype(float) - 2
    cells = pd.DataFrame({"year": years, "month": month, "day": parts.get("day", 1)})
    texts = cells.astype(object).map(as_text).agg("-".join, axis=1)[cells.notna().all(axis=1)]
    return pd.to_datetime(texts, format="mixed", errors="coerce").reindex(years.index)


def _read(saved: Saved, name: str, spacing: Spacing | None) -> pd.Series:
    table = type_columns(saved, {name: Format()})
    if table.kind(name) == "date" and name in table.faults:
        readings = _even_readings(saved, name, spacing)
        if len(readings) == 1:
            return readings[0]
    if table.kind(name) == "text" and _part(name) == "hour":  # padded, as 09
        return table.numbers(name)
    column = table.column(name)
    return _as_dates(column) if column.dtype == float else column


def _even_readings(saved: Saved, name: str, spacing: Spacing | None) -> list[pd.Series]:
    """Of the two ways to read dates such as 01/02/2024, those that space them evenly."""
    readings = []
    for day_first in True, False:
        table = type_columns(saved, {name: Format("date", day_first=day_first)})
        if not table.faults:
            readings.append(table.frame[name])
    return list(filter(spacing.fits if spacing else find_spacing, readings))


def _as_dates(numbers: pd.Series) -> pd.Series:
    """Numbers such as 202401 and 20240131, or Excel's days, as dates. Others stay as they are."""
    low, high = numbers.min(), numbers.max()
    is_named = are_dates(numbers) or _part(str(numbers.name)) == "month"
    if 15_000 < low <= high < 70_000 and is_named:
        return pd.to_datetime(numbers, unit="D", origin="1899-12-30").dt.round("s")
    if 190_001 <= low <= high < 21e6:
        form = "%Y%m" if high < 1e6 else "%Y%m%d"
        dates = pd.to_datetime(numbers.dropna().map(as_text), format=form, errors="coerce")
        if dates.notna().all():
            return dates.reindex(numbers.index)
    return numbers


def in_time_order(frame: pd.DataFrame, times: pd.Series, source: str) -> pd.DataFrame:
    """The rows from the earliest to the latest, without those that have no time and no values."""
    undated = times.isna() & frame.notna().any(axis=1)
    reason = "gives no time; fill it in, or delete the row if it holds totals"
    refuse(source, times[undated].astype(object).fillna(""), reason)
    times = times.dropna().sort_values(kind="stable")
    refuse(
        source,
        times[times.duplicated()],
        "is repeated, and a forecast needs one row for each time. Give each series a table or a "
        "column of its own, or else --ignore this column to take the rows as the file has them",
    )
    return frame.loc[times.index]


def _calendar_step(times: pd.Series) -> pd.DateOffset | float | None:
    """The step between the latest of some sorted times, if it is regular."""
    recent = times.iloc[-_RECENT:]
    if len(recent) < 3:
        return None
    if recent.dtype.kind != "M":
        steps = np.diff(recent)
        slack = 0.15 if np.any(recent % 1) else 0  # for months as rounded fractions of a year
        return steps.mean() if np.allclose(steps, steps.mean(), rtol=slack, atol=0) else None
    months = np.unique(np.diff(12 * recent.dt.year + recent.dt.month))
    is_same_day = recent.dt.day.nunique() == 1 and not recent.dt.is_month_end.all()
    if is_same_day and len(months) == 1 and months[0]:  # which pandas knows only for the 1st
        return pd.DateOffset(months=int(months[0]))
    return pd.DatetimeIndex(recent, freq="infer").freq


def times_at(places: pd.Index, times: pd.Series, spacing: Spacing | None) -> pd.Series:
    """From sorted `times` by place, those at other places. They are gaps unless a step shows."""
    if spacing and spacing.weekdays != EVERY_DAY and round(spacing.step, 1) == 1:
        step = pd.offsets.CustomBusinessDay(weekmask=spacing.weekdays)
    else:
        unbroken = times.index - np.arange(len(times))  # the same until a place is skipped
        step = _calendar_step(times[unbroken == pd.Series(unbroken).mode().max()])
    found = times.reindex(places)
    for place in found.index[found.isna()] if step is not None else ():
        before = times.index.asof(place)
        found[place] = times[before] + int(place - before) * step
    return found.round(9) if found.dtype == float else found
