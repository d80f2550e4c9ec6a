"""Choosing the columns of a table that go into a composite score."""

from collections.abc import Sequence

import pandas as pd

from ..read.saved import refuse
from ..read.table import Table
from .dataset import notes_on_left_out
from .screening import are_dates, counts_rows, is_id


def read_indicators(
    table: Table, features: Sequence[str] = (), ignore: Sequence[str] = ()
) -> pd.DataFrame:
    """The named columns, or else every column of amounts. Decisions go into `table.notes`."""
    named, ignored = table.find_all(features), table.find_all(ignore)
    columns: dict[str, pd.Series] = {}
    left_out: dict[str, str] = {}
    for name in named or table.names:
        if name in ignored:
            left_out[name] = "as asked"
        elif not named and (reason := _unfit(table, name)):
            left_out[name] = reason
        else:
            columns[name] = table.numbers(name)
            gaps = pd.Series("", table.frame.index, name=name)[columns[name].isna()]
            refuse(table.source, gaps, "is a gap; fill it, or leave the column out with --ignore")
    if not columns:
        raise ValueError(f"{table.source} has no column of amounts; name some with --features")
    if not named and (earlier := _earlier_result(columns)):
        left_out |= dict.fromkeys(earlier, "an earlier score and its grade")
        columns = {name: values for name, values in columns.items() if name not in earlier}
    table.notes += notes_on_left_out(left_out)
    return pd.DataFrame(columns)


def _unfit(table: Table, name: str) -> str | None:
    if table.kind(name) != "number":
        return "not numbers"
    values = table.numbers(name)
    if not values.count():
        return "empty"
    if are_dates(values.dropna()):
        return "dates"
    return "IDs" if is_id(name, values) or counts_rows(values.to_numpy()) else None


def _earlier_result(columns: dict[str, pd.Series]) -> list[str]:
    """A sheet that was scored before must not have its score counted as an indicator."""
    pairs = (["score", "grade"], ["最终得分", "评级分"])
    return next((pair for pair in pairs if set(pair) < set(columns)), [])
