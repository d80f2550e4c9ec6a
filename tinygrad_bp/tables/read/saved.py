"""A table as it was saved: named columns of cells, from a file or a DataFrame."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..text import as_text, counted, key, listed, quoted
from .cells import MAX_BYTES, Grid, Rows, check_limit, transposed
from .delimited import read_text, split_lines
from .locate import find_table
from .sheets import read_sheet
from .values import read_number


@dataclass
class Heading:
    """Where a table came from, what was decided about it, and its columns' names."""

    source: str
    names: list[str]
    named: bool  # it has a header
    notes: list[str]

    def has(self, name: str) -> bool:
        return key(name) in self._names_by_key

    def find(self, name: str) -> str:
        """The column that a user means by `name`, whatever its letter case and padding."""
        found = self._names_by_key.get(key(name), [])
        if name in found:
            return name
        if len(found) > 1:
            raise ValueError(f"{self.source}: {quoted(name)} could be any of {listed(found)}")
        if not found:
            raise ValueError(
                f"{self.source} has no column {quoted(name)}; it has {listed(self.names, 30)}"
            )
        return found[0]

    def find_all(self, entries: str | Sequence[str]) -> list[str]:
        """Each entry is a column's whole name, or a list of names, numbers and ranges: a,3,5-8."""
        found: list[str] = []
        for entry in [entries] if isinstance(entries, str) else map(str, entries):
            for part in [entry] if self.has(entry) else entry.split(","):
                ends = [self._place(end) for end in ([part] if self.has(part) else part.split("-"))]
                if len(ends) > 2 or min(ends) < 0 or ends[0] > ends[-1]:
                    self.find(part)  # which says what columns there are
                found += self.names[ends[0] : ends[-1] + 1]
        return list(dict.fromkeys(found))

    def _place(self, word: str) -> int:
        """The place of a column given by name, or by number from 1; or -1."""
        if self.has(word):
            return self.names.index(self.find(word))
        return int(word) - 1 if word.strip().isdecimal() and int(word) <= len(self.names) else -1

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.names:
            names.setdefault(key(name), []).append(name)
        return names


@dataclass
class Saved(Heading):
    rows: np.ndarray  # each row's number in the file
    cells: Callable[[str, slice], np.ndarray]  # of one column, in some rows
    separator: str | None = None
    holes: bool = False  # empty columns were skipped, so the others' places are in doubt
    # What the user said of each column's cells. A decimal mark is also settled by being read.
    decimal: dict[str, str] = field(default_factory=dict)
    missing: dict[str, list[str]] = field(default_factory=dict)
    keep: dict[str, list[str]] = field(default_factory=dict)

    def column(self, name: str) -> np.ndarray:
        return self.cells(name, slice(None))

    def refuse(self, name: str, faulty: np.ndarray, reason: str) -> None:
        if faulty.any():
            refuse(self.source, pd.Series(self.column(name), self.rows, name=name)[faulty], reason)


def refuse(source: str, faulty: pd.Series, reason: str) -> None:
    """Raise about the first of a column's faulty cells, if there is one."""
    if len(faulty):
        raise ValueError(
            f"{source}, row {faulty.index[0]}, column {quoted(faulty.name)}"
            + (f" (and {counted(len(faulty) - 1, 'more row')})" if len(faulty) > 1 else "")
            + f": {quoted(faulty.iloc[0])} {reason}"
        )


def open_table(
    source: Any, decimal: str | None = None, missing: Any = (), keep: Any = (), **finding: Any
) -> Saved:
    """Find the table in a file, or take anything that makes a DataFrame.

    `decimal` is "point" or "comma". `missing` is a value that marks a gap, a list of them, or a
    dict of either by column. `keep` likewise gives values that look like gaps, but are data.
    """
    if isinstance(source, Saved):
        return source
    if decimal not in (None, "point", "comma"):
        raise ValueError(f"decimal must be 'point' or 'comma', not {decimal!r}")
    is_file = isinstance(source, str | os.PathLike)
    saved = _of_file(Path(source), **finding) if is_file else _of_frame(pd.DataFrame(source))
    marks = dict.fromkeys(saved.names, decimal or "")
    missing, keep = _by_column(saved, missing), _by_column(saved, keep)
    return replace(saved, decimal=marks, missing=missing, keep=keep)


def _by_column(saved: Saved, given: Any) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in saved.names}
    for column, values in given.items() if isinstance(given, Mapping) else [("", given)]:
        values = values if isinstance(values, list | tuple | set) else [values]
        for name in [saved.find(column)] if column else saved.names:
            found[name] += map(as_text, values)
    return found


def _of_file(
    path: Path,
    sheet: str | int | None = None,  # a name, or a number from 1
    encoding: str | None = None,
    separator: str | None = None,
    header: int | None = None,  # its row number, or 0 for none
    transpose: bool = False,
) -> Saved:
    title = path.name
    try:
        rows = _read_rows(path, None if sheet is None else str(sheet), encoding, separator)
        if not rows.separator:
            title = f"{path.name} ({rows.form})"
        if separator is None:
            rows = _unpacked(rows)
        if transpose:
            rows = transposed(rows)
        grid = Grid(rows)
        layout = find_table(grid, header, rows.separator)
    except ValueError as error:
        raise ValueError(f"{title}: {error}") from None
    columns, body = layout.columns, layout.body
    size = f"{counted(len(body), 'row')}, {counted(len(columns), 'column')}"
    notes = [f"Read {path.name} ({rows.form}): {size}. {rows.remark}".strip(), *layout.notes]

    def cells(name: str, part: slice) -> np.ndarray:
        return grid.column(columns[name], body[part])

    holes = max(columns.values()) >= len(columns)
    numbers = grid.numbers[body]
    return Saved(title, list(columns), layout.named, notes, numbers, cells, rows.separator, holes)


def _read_rows(path: Path, sheet: str | None, encoding: str | None, separator: str | None) -> Rows:
    try:
        check_limit(path.stat().st_size, MAX_BYTES, "bytes")
        data = path.read_bytes()
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}") from error
    if not data:
        raise ValueError("the file is empty")
    # By content, because many programs export plain text under the name .xls.
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_sheet(data, sheet)
    if sheet is not None:
        raise ValueError("a text file has no sheets; leave out --sheet")
    return read_text(data, encoding, separator)


def _unpacked(source: Rows) -> Rows:
    """Split whole lines that were saved as one column, as by a spreadsheet of another country."""
    rows, lines = iter(source.rows), []
    for row in rows:
        lines.append(row)
        if len(row[1]) > 1:
            return replace(source, rows=itertools.chain(lines, rows))
    texts = [" ".join("".join(map(str, cells)).splitlines()) for _, cells in lines]
    top = [text for text in texts[:20] if text.strip()]
    if top and all(re.search("[,;\t]", text) for text in top) and not read_number(top[0]):
        split = split_lines(texts, None, f"{source.form}; its one column is")
        return replace(split, remark=source.remark)
    return replace(source, rows=lines)


def _of_frame(frame: pd.DataFrame) -> Saved:
    named = not isinstance(frame.columns, pd.RangeIndex)
    names = [as_text(name if named else name + 1) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the table has more than one column named {listed(repeated)}")
    if frame.empty:
        raise ValueError("the table is empty")
    frame = frame.set_axis(names, axis=1)

    def cells(name: str, part: slice) -> np.ndarray:
        return frame[name].to_numpy()[part]

    return Saved("the table", names, named, [], np.arange(len(frame)) + 1, cells)
