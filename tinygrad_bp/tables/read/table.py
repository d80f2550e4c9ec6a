"""The one reader of tables: from a file to a DataFrame of numbers, dates and labels."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..text import key
from .amounts import Parsed, judge, parse
from .columns import Format, are_months, holds_dates, read_dates, read_labels, read_numbers
from .saved import Heading, Saved, open_table, refuse
from .values import NUMBER_GAPS, read_number


@dataclass
class Table(Heading):
    frame: pd.DataFrame  # of float64, datetime64 and category, by row number in the file
    formats: dict[str, Format]
    # Why a column could not be read, which matters only if it is used. The frame has it as text.
    faults: dict[str, str]

    def kind(self, name: str) -> str:
        return self.formats[name].kind

    def column(self, name: str) -> pd.Series:
        if name in self.faults:
            raise ValueError(self.faults[name])
        return self.frame[name]

    def numbers(self, name: str) -> pd.Series:
        """A column as numbers, even if it was taken for text, as 007 is."""
        column = self.column(name)
        if self.kind(name) == "number":
            return column
        numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
        refuse(self.source, column[column.notna() & ~np.isfinite(numbers)], "is not a number")
        return numbers


def read_table(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read a workbook or a text table as it was saved.

    Columns are float64, datetime64 or text, and gaps are NaN. `attrs["notes"]` lists what was
    decided on the way. The options are those of `open_table`.
    """
    table = load_table(path, **options)
    columns = {}
    for name, column in table.frame.items():
        if table.kind(name) == "number":
            column = table.column(name)
        columns[name] = np.asarray(column)
    frame = pd.DataFrame(columns)
    frame.attrs["notes"] = table.notes
    return frame


def load_table(source: Any, **options: Any) -> Table:
    """Every column of a file or a DataFrame."""
    saved = open_table(source, **options)
    return type_columns(saved, dict.fromkeys(saved.names, Format()))


def type_columns(saved: Saved, formats: Mapping[str, Format]) -> Table:
    """Read these columns, each by what is known of its format."""
    forms, parsed = {}, {}
    for name, form in formats.items():
        kept = saved.keep[name]
        gaps = tuple(gap for gap in (*form.gaps, *saved.missing[name]) if gap not in kept)
        form = replace(form, gaps=gaps, known=(*form.known, *kept))
        forms[name], amounts = _survey(saved.column(name), form)
        if amounts:
            parsed[name] = amounts
    shown = {name: amounts.marks() for name, amounts in parsed.items()}
    marks = set().union(*shown.values())
    # If one column has changed its mark, the file comes from elsewhere, and no mark is known.
    moved = any(own and forms[name].decimal not in {"", *own} for name, own in shown.items())

    columns: dict[str, Any] = {}
    faults = {}
    for name, form in forms.items():
        try:
            if form.kind == "number":
                mark = saved.decimal[name] or ("" if moved else form.decimal)
                form, amounts = replace(form, decimal=mark), parsed.pop(name)
                columns[name], forms[name] = read_numbers(saved, name, amounts, form, marks)
                saved.decimal[name] = forms[name].decimal
            elif form.kind == "date":
                columns[name], forms[name] = read_dates(saved, name, form)
        except ValueError as error:
            faults[name] = str(error)
        if name not in columns:
            columns[name] = read_labels(saved, name, form)
    frame = pd.DataFrame(columns, saved.rows, copy=False)
    return Table(saved.source, list(forms), saved.named, saved.notes, frame, forms, faults)


def _survey(cells: np.ndarray, form: Format) -> tuple[Format, Parsed | None]:
    """The format with its kind settled, and the cells' readings if they are numbers."""
    if form.kind in ("text", "date"):
        return form, None
    if not form.kind and holds_dates(cells):
        return replace(form, kind="date"), None
    parsed = parse(cells, NUMBER_GAPS | {key(gap) for gap in form.gaps if not read_number(gap)})
    if not form.kind and are_months(parsed.point):
        return replace(form, kind="date"), None
    kind = form.kind or judge(parsed, cells)
    return replace(form, kind=kind), parsed if kind == "number" else None
