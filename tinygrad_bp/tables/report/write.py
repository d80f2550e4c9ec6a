"""Writing tables as CSV or xlsx, so that text stays text in a spreadsheet."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...files import replacing, suffix_of
from ..read.cells import BLOCK
from ..read.locate import distinct_names
from ..read.saved import Saved
from ..read.table import Table
from ..read.values import read_number
from ..text import printable

_SUFFIXES = [".csv", ".tsv", ".xlsx"]
_FORMULA_START = re.compile(r"\n[^\S\n]*(?:[=@]|[+-](?![\d.]+(?:[eE][+-]?\d+)?(?:\n|$)))")


def check_output(out: Path, table: Path) -> None:
    """Before any work is done, refuse a path that the results for `table` cannot go to."""
    suffix_of(out, _SUFFIXES)
    if out.exists() and table.exists() and out.samefile(table):
        raise ValueError(f"--out would overwrite the table {table}; choose another name")


def is_workbook(path: str | os.PathLike[str]) -> bool:
    return suffix_of(path, _SUFFIXES) == ".xlsx"


def beside(saved: Saved, added: pd.DataFrame, table: Table | None = None) -> Iterator[pd.DataFrame]:
    """The cells as they were saved, then more columns. `table` gives numbers in place of digits.

    In blocks, so that a large table is never held as Python strings all at once.
    """
    names = distinct_names([*saved.names, *added.columns], saved.notes)

    def block(rows: slice) -> pd.DataFrame:
        columns = [saved.cells(name, rows) for name in saved.names]
        for place, name in enumerate(saved.names):
            if table and table.frame[name].dtype == float:
                numbers = table.frame[name].to_numpy()[rows]
                columns[place] = np.where(np.isnan(numbers), columns[place], numbers)
        series = [pd.Series(cells, dtype=object, copy=False) for cells in columns]
        series += [column.iloc[rows].reset_index(drop=True) for _, column in added.items()]
        return pd.DataFrame(dict(zip(names, series, strict=True)), copy=False)

    size = 10 * BLOCK
    return (block(slice(start, start + size)) for start in range(0, len(added), size))


def write_csv(blocks: Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write the rows of several DataFrames under one header."""
    texts = list(csv_texts(blocks, "\t" if suffix_of(path, _SUFFIXES) == ".tsv" else ","))
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8" if all(map(str.isascii, texts)) else "utf-8-sig"
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        file.writelines(texts)


def csv_texts(blocks: Iterable[pd.DataFrame], separator: str = ",") -> Iterator[str]:
    """CSV for each block, in which an apostrophe goes before text that would run as a formula."""
    for index, block in enumerate(blocks):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        if index == 0:
            writer.writerow([_guarded(str(name)) for name in block.columns])
        writer.writerows(zip(*(_csv_cells(column) for _, column in block.items()), strict=True))
        yield text.getvalue()


def _csv_cells(column: pd.Series) -> list[Any]:
    if column.dtype.kind == "M":  # as text, dates at midnight lose their time
        column = column.astype(str).where(column.notna())
    cells = column.to_numpy(object, na_value="").tolist()
    if column.dtype.kind in "fiub" or not _FORMULA_START.search("\n".join(map(str, ["", *cells]))):
        return cells
    return [_guarded(cell) if isinstance(cell, str) else cell for cell in cells]


def _guarded(text: str) -> str:
    start = text.lstrip()[:1]
    signed = start in ("+", "-") and text.strip("+- ") and not read_number(text)
    return "'" + text if signed or start in ("=", "@") else text


def write_workbook(sheets: Mapping[str, pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write an xlsx file with one DataFrame on each sheet."""
    import openpyxl

    for frame in sheets.values():
        if len(frame) >= 2**20 or frame.shape[1] > 2**14:
            raise ValueError("a sheet holds 1,048,575 rows of 16,384 columns at most; write .csv")
    with replacing(path) as scratch:
        book = openpyxl.Workbook(write_only=True)
        for title, frame in sheets.items():
            sheet = book.create_sheet(title)
            sheet.freeze_panes = "A2"
            sheet.append([sheet_cell(sheet, str(name)) for name in frame.columns])
            for row in frame.itertuples(index=False, name=None):
                sheet.append([sheet_cell(sheet, value) for value in row])
        book.save(scratch)


def sheet_cell(sheet: Any, value: Any) -> Any:
    """What to append to an openpyxl sheet for a value, so that text is never a formula."""
    if isinstance(value, float) and math.isfinite(value):
        return value
    if not isinstance(value, str):
        if pd.isna(value):
            return None
        return value.item() if isinstance(value, np.generic) else value
    value = printable(value)
    if not value.startswith(("=", "#")):
        return value or None
    from openpyxl.cell import WriteOnlyCell

    cell = WriteOnlyCell(sheet, value)
    cell.data_type, cell.quotePrefix = "s", True
    return cell
