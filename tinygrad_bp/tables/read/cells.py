"""A file's cells in rows and columns, with no meaning given to them yet."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

MAX_BYTES = 2 * 10**9
MAX_COLUMNS = 20_000
MAX_CELLS = 200_000_000
BLOCK = 250  # rows; so few that their cells stay in the processor's cache

Row = tuple[int, Sequence[Any]]  # its number in the file, and its cells; an empty cell is ""


@dataclass
class Rows:
    """What a file's format gives."""

    rows: Iterable[Row]
    form: str  # how the file was read, in words
    separator: str | None = None  # of a text file, whose cells are all strings
    remark: str = ""  # a doubt about how it was read


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"it has {count:,} {what} or more, and the limit is {limit:,}")


class Grid:
    """Rows, kept in blocks. A block's column of text is one string, a seventh of their size."""

    def __init__(self, source: Rows) -> None:
        self._blocks: list[list[Any]] = []
        numbers, lengths, filled = [], [], []
        rows, self.width = iter(source.rows), 0
        while batch := list(itertools.islice(rows, BLOCK)):
            numbers += [number for number, _ in batch]
            lengths += [len(cells) for _, cells in batch]
            self.width = max(self.width, *lengths[-BLOCK:])
            check_limit(self.width, MAX_COLUMNS, "columns")
            check_limit(len(numbers) * self.width, MAX_CELLS, "cells")
            columns = list(itertools.zip_longest(*(cells for _, cells in batch), fillvalue=""))
            block = np.array(columns, object).reshape(len(columns), len(batch))
            filled.append(block.T != "")
            self._blocks.append(list(map("\0".join, columns) if source.separator else block))
        self.numbers, self.lengths = np.array(numbers), np.array(lengths)
        self.filled = np.zeros((len(numbers), self.width), bool)
        for start, part in zip(range(0, len(numbers), BLOCK), filled, strict=True):
            self.filled[start : start + BLOCK, : part.shape[1]] = part

    def column(self, column: int | np.integer, rows: np.ndarray) -> np.ndarray:
        """A column's cells in these rows, whose places rise."""
        first, last = rows[0] // BLOCK, rows[-1] // BLOCK
        cells: list[Any] = []
        for block in self._blocks[first : last + 1]:
            part = block[column] if column < len(block) else [""] * BLOCK
            cells.extend(part.split("\0") if isinstance(part, str) else part)
        return np.fromiter(cells, object, len(cells))[rows - first * BLOCK]


def transposed(source: Rows) -> Rows:
    """Columns as rows, without the titles and empty rows."""
    rows = [(number, cells, len(cells) - cells.count("")) for number, cells in source.rows]
    widest = max((filled for *_, filled in rows), default=0)
    table = [(number, cells) for number, cells, filled in rows if filled > min(1, widest - 1)]
    for number, cells in table:
        if len(cells) != len(table[0][1]):
            raise ValueError(f"rows {table[0][0]} and {number} differ in their number of fields")
    columns = enumerate(zip(*(cells for _, cells in table), strict=True), 1)
    return replace(source, rows=columns, form=f"{source.form}, transposed")
