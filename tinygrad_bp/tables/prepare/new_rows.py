"""Reading another table as the training table was read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from ..read.columns import as_days
from ..read.saved import Saved
from ..read.table import type_columns
from ..text import counted, listed
from .encoding import Categorical, Column
from .targets import as_classes


def read_rows(
    saved: Saved,
    columns: Sequence[Column],
    orders: Sequence[list[str]],
    gaps: Mapping[str, list[str]],
) -> pd.DataFrame:
    """These columns. A table with no header may have them in one of the `orders`."""
    places = _match(saved, [column.name for column in columns], orders)
    formats = {places[c.name]: replace(c.format, gaps=tuple(gaps.get(c.name, ()))) for c in columns}
    table = type_columns(saved, formats)
    read = {}
    for column in columns:
        values = table.column(places[column.name])
        if isinstance(column, Categorical):
            read[column.name] = as_classes(values)
        else:
            read[column.name] = as_days(values) if column.date else values
    return pd.DataFrame(read, copy=False)


def _match(saved: Saved, wanted: list[str], orders: Sequence[list[str]]) -> dict[str, str]:
    if saved.named:
        if absent := [name for name in wanted if not saved.has(name)]:
            raise ValueError(
                f"{saved.source} has no column {listed(absent)}, which the model needs; "
                f"it has {listed(saved.names, 30)}"
            )
        return {name: saved.find(name) for name in wanted}
    whole = orders[0]
    for order in [whole] if saved.holes else [*orders, [n for n in whole if n in wanted]]:
        if len(order) == len(saved.names) and set(wanted) <= set(order):
            saved.notes.append(f"Took the columns to be {listed(order, 12)}.")
            return dict(zip(order, saved.names, strict=True))
    raise ValueError(
        f"{saved.source} has no header and {counted(len(saved.names), 'filled column')}, but the "
        f"model needs {len(wanted)} of its training table's {len(whole)}: {listed(wanted)}"
    )
