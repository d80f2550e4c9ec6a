"""Columns that follow from a row's date, as its weekday or season does, and so are known ahead."""

import pandas as pd

_CYCLES = ("hour", "day_of_week", "month")


def value_at_each(times: pd.Series, column: pd.Series) -> pd.Series | None:
    """What a column holds at these times, if the hour, the weekday or the month decides that."""
    known = column.dropna()
    if times.dtype.kind != "M" or known.nunique() < 2:
        return None
    for cycle in _CYCLES:
        phases = getattr(times.dt, cycle)
        seen = phases[known.index].dropna()
        by_phase = known.groupby(seen)
        # In one round of a cycle, any column that changes slowly enough would seem to follow it.
        has_two_rounds = (seen != seen.shift()).sum() >= 2 * seen.nunique()
        if has_two_rounds and (by_phase.nunique() == 1).all():
            return phases.map(by_phase.first())
    return None
