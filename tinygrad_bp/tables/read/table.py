"""The one reader of tables: a file's cells, and each column as numbers or as labels."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..text import as_text, counted, key, listed, quoted
from .cells import read_grid
from .columns import Parsed, judge, parse
from .locate import distinct_names, find_table
from .values import GAPS, NUMBER_GAPS, is_money, read_number


def read_table(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read a workbook or a text table as it was saved.

    Columns of numbers are float64, the others are text, and gaps are NaN. `attrs["notes"]` lists
    what was decided on the way. The options are those of `open_table`.
    """
    table = open_table(path, **options)
    frame = pd.DataFrame({name: table.values(name) for name in table.names})
    frame.attrs["notes"] = table.notes
    return frame


def open_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    missing: Mapping[str, Any] | None = None,
) -> "Table":
    """Find the table in a file. Its columns are converted, or refused, only when asked for.

    `sheet` is a name, or a number from 1. `decimal` is "point" or "comma". `header` is the
    header's row number, or 0 for none. `missing` maps a column to a value, or a list of values,
    that marks a gap in it.
    """
    if decimal not in (None, "point", "comma"):
        raise ValueError(f"decimal must be 'point' or 'comma', not {decimal!r}")
    path = Path(path)
    try:
        grid = read_grid(path, None if sheet is None else str(sheet), encoding, separator)
        layout = find_table(grid, header)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    size = f"{counted(len(layout.rows), 'row')}, {counted(len(layout.cells), 'column')}"
    layout.notes.insert(0, f"Read {path.name} ({grid.form}): {size}.")
    table = Table(**vars(layout), source=path.name, decimal=decimal, separator=grid.separator)
    table.mark_missing(missing or {})
    return table


@dataclass
class Table:
    cells: dict[str, np.ndarray]  # each column as it was saved
    rows: np.ndarray  # each row's number in the file
    source: str = "the table"
    named: bool = True
    notes: list[str] = field(default_factory=list)
    decimal: str | None = None
    separator: str | None = None
    holes: bool = False  # empty columns were skipped, so the others' places are in doubt
    missing: dict[str, list[Any]] = field(default_factory=dict)
    _parsed: dict[str, Parsed] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, source: Any, **options: Any) -> "Table":
        """A Table from a path, or from anything that makes a DataFrame."""
        if isinstance(source, Table):
            return source
        if isinstance(source, str | os.PathLike):
            return open_table(source, **options)
        frame = pd.DataFrame(source)
        named = not isinstance(frame.columns, pd.RangeIndex)
        names = [as_text(name if named else name + 1) for name in frame.columns]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"the table has more than one column named {listed(repeated)}")
        if frame.empty:
            raise ValueError("the table is empty")
        cells = dict(zip(names, (column.to_numpy() for _, column in frame.items()), strict=True))
        table = cls(cells, np.arange(len(frame)) + 1, named=named, decimal=options.get("decimal"))
        table.mark_missing(options.get("missing") or {})
        return table

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return list(self.cells)

    def has(self, name: str) -> bool:
        return name in self.cells or key(name) in self._names_by_key

    def find(self, name: str) -> str:
        """The column that a user means by `name`, whatever its letter case and padding."""
        if name in self.cells:
            return name
        found = self._names_by_key.get(key(name), [])
        if len(found) > 1:
            raise ValueError(f"{self.source}: {quoted(name)} could be any of {listed(found)}")
        if not found:
            raise ValueError(
                f"{self.source} has no column {quoted(name)}; it has {listed(self.names, 30)}"
            )
        return found[0]

    def mark_missing(self, missing: Mapping[str, Any]) -> None:
        """Declare a value, or a list of values, to mark a gap in each of these columns."""
        for name, values in missing.items():
            name = self.find(name)
            values = values if isinstance(values, list | tuple | set) else [values]
            self.missing.setdefault(name, []).extend(values)
            self._parsed.pop(name, None)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def kind(self, name: str) -> str:
        """One of "number", "date" and "text". A number column may yet hold a stray word."""
        parsed = self._parse(name)
        parsed.kind = parsed.kind or judge(parsed, self._column(name))
        return parsed.kind

    def values(self, name: str) -> Any:
        """A column as whichever it holds: numbers, or text."""
        if self.kind(name) == "number":
            return self.numbers(name)
        return pd.Series(np.asarray(self.labels(name), dtype=object))

    def numbers(self, name: str) -> np.ndarray:
        """A column as float64, with NaN for its gaps."""
        parsed = self._parse(name)
        unit = f" in {quoted(parsed.unit)}" if parsed.unit else ""
        remedy = "--ignore the column" if self.named else "--header ROW if the table has a header"
        self.refuse(
            name,
            parsed.text,
            f"is not a number{unit}; correct it, give --missing COLUMN=VALUE if it marks a gap, or "
            f"{remedy}",
        )
        if parsed.unit not in ("", "%"):
            self.note(f"Read {quoted(name)} as numbers{unit}.")
        values = parsed.likely
        # Such as 1,234 and 1.234, which one mark makes a thousand times what the other does.
        # Not `!=`, which is true of NaN.
        doubtful = np.abs(parsed.point) < np.abs(parsed.comma)
        doubtful |= np.abs(parsed.point) > np.abs(parsed.comma)
        if doubtful.any() and self._decimal_mark(name, doubtful) == "comma":
            values = np.where(doubtful, parsed.comma, values)
        for gap in filter(None, map(read_number, self.missing.get(name, []))):
            values[values == gap.likely] = np.nan
        self.refuse(name, np.isinf(values), "is not a finite number")
        return values

    def labels(self, name: str, known: Collection[str] = ()) -> pd.Categorical:
        """A column as text, each label in its commonest spelling or as it is in `known`."""
        codes, distinct = pd.factorize(self._column(name))
        counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
        keys, texts = [key(cell) for cell in distinct], [as_text(cell) for cell in distinct]
        rarest_first = np.argsort(-counts, kind="stable")[::-1]  # so the commonest overwrites
        spelling = {keys[code]: texts[code] for code in rarest_first}
        spelling |= {key(label): label for label in known}
        gaps = GAPS - _labels_like_gaps(spelling) - set(map(key, known))
        gaps |= set(map(key, self.missing.get(name, [])))
        order = {k: code for code, k in enumerate(sorted(spelling.keys() - gaps, key=_natural))}
        merged = {t for k, t in zip(keys, texts, strict=True) if k in order and t != spelling[k]}
        if merged and len(order) <= 100:  # more are names, which nothing learns from
            example = min(merged)
            self.note(
                f"In {quoted(name)}, {quoted(example)} counts as {quoted(spelling[key(example)])}"
                + (f", and so on for {len(merged) - 1} more." if len(merged) > 1 else ".")
            )
        recoded = np.array([order.get(k, -1) for k in keys] + [-1])[codes]
        return pd.Categorical.from_codes(recoded, pd.Index([spelling[k] for k in order], object))

    def days(self, name: str) -> np.ndarray:
        """A column of dates as days since 1970, with NaN for its gaps."""
        labels = self.labels(name)
        texts = labels.categories.str.replace("[年月]", "-", regex=True).str.rstrip("日-")
        year_first = texts.str.match(r"\d{4}").all()
        readings = []
        for day_first in [False] if year_first else [False, True]:
            dates = pd.to_datetime(
                texts, format="mixed", dayfirst=day_first, errors="coerce", utc=True
            )
            days = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
            readings.append(np.append(days, np.nan)[labels.codes])
        self.refuse(name, np.isnan(readings[0]) & (labels.codes >= 0), "is not a date")
        parts = texts.str.extract(r"^(\d\d?)\D(\d\d?)\D").astype(float)
        day_first, month_first = (parts > 12).any()
        if day_first == month_first:
            differ = np.nan_to_num(readings[0] - readings[-1]) != 0
            self.refuse(name, differ, "could be day first or month first; write it as 2024-01-31")
        return readings[-1 if day_first else 0]

    def part(self, rows: slice) -> "Table":
        cells = {name: column[rows] for name, column in self.cells.items()}
        return replace(self, cells=cells, rows=self.rows[rows], _parsed={})

    def beside(self, added: pd.DataFrame, typed: bool = False) -> pd.DataFrame:
        """The cells as they were saved, then more columns. `typed` makes numbers of digits."""
        columns = [self._typed(name) if typed else self._column(name) for name in self.names]
        columns += [column.to_numpy() for _, column in added.items()]
        names = distinct_names([*self.names, *added.columns], self.notes)
        series = (pd.Series(column, dtype=column.dtype, copy=False) for column in columns)
        return pd.DataFrame(dict(zip(names, series, strict=True)), copy=False)

    def _typed(self, name: str) -> np.ndarray:
        cells = self._column(name)
        with contextlib.suppress(ValueError):  # a column that cannot be read stays as it is
            if self.kind(name) == "number":
                numbers = self.numbers(name)
                return np.where(np.isnan(numbers), cells, numbers)
        return cells

    def refuse(self, name: str, faulty: np.ndarray, reason: str) -> None:
        """Raise about the first faulty cell of a column, if there is one."""
        if faulty.any():
            row, count = int(faulty.argmax()), int(faulty.sum())
            raise ValueError(
                f"{self.source}, row {self.rows[row]}, column {quoted(name)}"
                + (f" (and {counted(count - 1, 'more row')})" if count > 1 else "")
                + f": {quoted(self._column(name)[row])} {reason}"
            )

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.names:
            names.setdefault(key(name), []).append(name)
        return names

    @cached_property
    def _marks(self) -> set[str]:
        parsed = map(self._parse, self.names)
        return {mark for column in parsed if column.text.mean() < 0.5 for mark in column.marks()}

    def _column(self, name: str) -> np.ndarray:
        cells = self.cells[name]
        return cells.astype(object) if cells.dtype.kind == "T" else cells

    def _parse(self, name: str) -> Parsed:
        if name not in self._parsed:
            gaps = NUMBER_GAPS | {key(v) for v in self.missing.get(name, []) if not read_number(v)}
            self._parsed[name] = parse(self._column(name), gaps)
        return self._parsed[name]

    def _decimal_mark(self, name: str, doubtful: np.ndarray) -> str:
        """The mark that the column shows; else the one given; else the one that the table shows."""
        parsed, example = self._parse(name), self._column(name)[doubtful.argmax()]
        own = parsed.marks()
        if len(own) == 1:
            return own.pop()
        if self.decimal:
            return self.decimal
        marks, sizes = own or self._marks, np.abs(parsed.point)
        if not own and np.all(sizes[doubtful] < np.abs(parsed.comma[doubtful])):
            # Like 1.234, which is thousands only if the table gives a reason to think so.
            if is_money(parsed.unit) and self.separator == "semicolon":
                marks = marks | {"comma"}
            elif marks != {"comma"}:
                # As decimals, would they be small numbers beside others in the hundreds?
                too_small = (sizes[~doubtful] >= 100).any() and sizes[doubtful].max() < 100
                if marks or not too_small:
                    return "point"
            elif self.separator == "comma":  # programs that group with points use semicolons
                marks = {"point"}
            elif doubtful[~np.isnan(sizes)].all():
                # Many cells, none of them short and few of them round, are fixed decimals.
                marks = {"point"} if np.count_nonzero(parsed.comma[doubtful] % 10) > 20 else set()
        if len(marks) != 1:
            self.refuse(
                name, doubtful, "may hold decimals or thousands; give --decimal point or comma"
            )
        (mark,) = marks
        self.note(
            f"In {quoted(name)}, {quoted(example)} is read with a decimal {mark}; "
            "--decimal changes that."
        )
        return mark


def _labels_like_gaps(spelling: Mapping[str, str]) -> set[str]:
    """Gaps that their company shows to be labels: - beside +, NA beside EU, and sodium."""
    others = [text for k, text in spelling.items() if k not in GAPS]
    labels = {"-", "--"} if "+" in spelling else set()
    if spelling.get("na") == "Na" or (
        others and all(re.fullmatch("[A-Z]{2}", text) and text != "NO" for text in others)
    ):
        labels.add("na")
    return labels


def _natural(label: str) -> tuple[bool, int, str]:
    """Sorts whole numbers by size, before other labels."""
    return (False, len(label), label) if label.isdecimal() else (True, 0, label)
