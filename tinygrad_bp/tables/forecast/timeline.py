"""When each row was: the columns that say so, their values, and the times that come next."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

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
from ..text import as_text, key, listed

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


def read_times(saved: Saved, names: Sequence[str]) -> pd.Series:
    """Each row's date or number. With no `names`, that is its number in the file."""
    if not names:
        return pd.Series(saved.rows, saved.rows)
    first, *finer = (_read(saved, saved.find(name)) for name in names)
    if not finer:
        return first
    parts: dict[str | None, Any] = {"month": 1, "day": 1, "hour": 0}
    parts |= {_part(str(column.name)): column for column in finer}
    if first.dtype.kind != "M":
        if "quarter" in parts and np.isscalar(parts["month"]):
            quarters = parts["quarter"].astype(str).str.extract(r"(\d)", expand=False)
            parts["month"] = 3 * quarters.astype(float) - 2
        days = pd.DataFrame({"year": first, "month": parts["month"], "day": parts["day"]})
        texts = days.astype(object).map(as_text).agg("-".join, axis=1)[days.notna().all(axis=1)]
        first = pd.to_datetime(texts, format="mixed", errors="coerce").reindex(days.index)
    clocks = [column - EPOCH for column in finer if column.dtype.kind == "M"]
    hours = clocks[0] if clocks else pd.to_timedelta(parts["hour"], unit="h")
    return (first + hours).rename("date")


def _read(saved: Saved, name: str) -> pd.Series:
    table = type_columns(saved, {name: Format()})
    column = table.frame[name]
    if table.kind(name) == "date":
        # 01/02/2024 can be read in two ways, and only one spaces a column evenly.
        for dates in _both_day_orders(saved, name) if name in table.faults else ():
            if spacing(dates.dropna().sort_values()) is not None:
                return dates
    elif table.kind(name) == "text" or 190_001 <= column.min() <= column.max() < 21e6:
        texts = column.dropna().astype(object).map(as_text)
        form = "%Y%m" if texts.str.len().max() == len("202401") else "%Y%m%d"
        if (dates := pd.to_datetime(texts, format=form, errors="coerce")).notna().all():
            return dates.reindex(column.index)
    elif 15_000 < column.min() <= column.max() < 70_000 and (
        are_dates(column) or _part(name) == "month"
    ):
        return pd.to_datetime(column, unit="D", origin="1899-12-30").dt.round("s")  # as in Excel
    return table.column(name)


def _both_day_orders(saved: Saved, name: str) -> Iterator[pd.Series]:
    for day_first in True, False:
        table = type_columns(saved, {name: Format("date", day_first=day_first)})
        if not table.faults:
            yield table.frame[name]


def in_time_order(frame: pd.DataFrame, times: pd.Series, source: str) -> pd.DataFrame:
    """The rows from the earliest to the latest, without those that have no time and no values."""
    undated = times.isna() & frame.notna().any(axis=1)
    refuse(source, times[undated].astype(object).fillna(""), "gives no time; fill it in")
    times = times.dropna().sort_values(kind="stable")
    refuse(
        source,
        times[times.duplicated()],
        "is repeated, and a forecast needs one row for each time. Give each series a table or a "
        "column of its own, or else --ignore this column to take the rows as the file has them",
    )
    return frame.loc[times.index]


def spacing(times: pd.Series) -> pd.DateOffset | float | None:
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


def following(times: pd.Series, count: int) -> pd.Series:
    """Some sorted times, and `count` more. Those are gaps unless the spacing is regular."""
    step, last = spacing(times), times.iloc[-1]
    more = pd.Series([None if step is None else last + k * step for k in range(1, count + 1)])
    more = more.astype(times.dtype)
    more = more.round(9) if more.dtype == float else more
    return pd.concat([times, more], ignore_index=True).rename(times.name)


def describe(times: pd.Series, names: Sequence[str]) -> str:
    """A note on some sorted times."""
    if not names:
        return "Found no dates, so took the file's first row to be the earliest."
    note = (
        f"In order of {listed(names)}, from {as_text(times.iloc[0])} to {as_text(times.iloc[-1])}."
    )
    steps = times.diff().dropna()
    is_even = steps.max() <= 1.5 * steps.min()
    if times.dtype.kind == "M":  # such as weekdays
        is_even |= pd.DatetimeIndex(times, freq="infer").freq is not None
    return note if is_even else f"{note} The rows are unevenly spaced, and a lag counts rows."
