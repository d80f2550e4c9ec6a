"""Finding the header in a grid's first rows, each judged against what its columns mostly hold."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from ..text import as_text, key, quoted
from .values import kind_of, read_number

_SYMBOL = (
    r"(?:[nµμumcdhkMG]?(?:[mgslLtNJWVAKΩ]|Pa|Hz|Wh|mol|bar)|°[CF]?|[%‰℃℉$€£¥]|h|hr|min|sec|d|yr"
    r"|lbs?|oz|ft|in|psi|rpm|pp[mb]|dB|万?[元吨人]|千?[克米]|小时|分钟|[秒天年])[23²³]?"
)
_UNIT = re.compile(rf"[(\[（].+[)\]）]|{_SYMBOL}(?:[/·]\w+)*")


class Top:
    """The first filled rows of a grid, and their numbers in the file."""

    def __init__(self, cells: np.ndarray, numbers: np.ndarray) -> None:
        self.cells, self.numbers = cells, numbers
        self.keys = np.frompyfunc(key, 1, 1)(cells)
        self.sizes = (self.keys != "").sum(axis=1)
        self.name_counts = [len(set(keys) - {""}) for keys in self.keys]
        lower = slice(len(cells) // 2, None)
        self.width = int((self.keys[lower] != "").any(axis=0).sum())

        kinds = np.frompyfunc(kind_of, 1, 1)(cells)
        dates = (kinds == "date") & (kinds[lower] == "date").any(axis=0)
        values = (kinds == "number") | dates
        text = (kinds != "gap") & ~values  # also a date or time that names a column of numbers
        self.numeric = values[lower].sum(axis=0) > text[lower].sum(axis=0)
        self.values = values & self.numeric
        self.words = text & self.numeric  # where values belong
        self.labels = text & ~self.numeric

    def given_header(self, number: int) -> tuple[int | None, int]:
        if number == 0:
            return None, 0
        if number not in self.numbers:
            raise ValueError(f"row {number} is empty, so it cannot be the header")
        head = int(np.searchsorted(self.numbers, number))
        return head, self._after_units(head)

    def find_header(self) -> tuple[int | None, int]:
        """The header's place, if there is one, and that of the first data row."""
        rows, counts = range(len(self.cells)), self.name_counts
        first = next(filter(self._is_data, rows), len(rows))
        if not self.numeric.any() and first > min(3, rows[-1]):
            # All is text, and little recurs: only its place marks the header.
            head = next((row for row in rows if counts[row] * 2 > max(counts)), 0)
            return head, head + 1
        best = max(range(first), key=lambda row: (counts[row], self.sizes[row]), default=None)
        if best is None or not self._names_most(best, first):
            return None, next(filter(self._is_sparse_data, range(first)), first)
        if best and self._spells_units(best) and self.sizes[best - 1] > self.width / 2:
            return best - 1, self._after_units(best)
        # Of two full rows of names the first is the header, even if it has a blank or two.
        if best and self.sizes[best - 1] >= self.width and counts[best - 1] >= 0.8 * counts[best]:
            best -= 1
        if self.values[best].sum() > self.width / 2 and not self._counts_up(best):
            column = int(self.words[best].argmax())
            raise ValueError(
                f"cannot tell whether row {self.numbers[best]} is a header: it holds numbers, but "
                f"{quoted(self.cells[best, column])} in column {column + 1}; "
                f"give --header {self.numbers[best]}, or --header 0 for none"
            )
        return best, self._after_units(best)

    def names(self, head: int, start: int) -> list[str]:
        """The header's names. The rows beside it fill its blanks, and tell its repeats apart."""
        named = self.keys[head] != ""
        # A name with a blank after it spans several columns, which the next row names.
        spans = named[:-1] & ~named[1:]
        has_second_row = head + 1 < start and not self._spells_units(head + 1)
        if has_second_row and (spans & (self.keys[head + 1, 1:] != "")).any():
            head += 1
        names = [as_text(cell) for cell in self.cells[head]]
        for row in (head - 1, head + 1):
            if 0 <= row < start and self.name_counts[row] > 1:
                other = [as_text(cell) for cell in self.cells[row]]
                groups = pd.Series([name or None for name in other]).ffill().fillna("")
                uses = Counter(names)
                for column, (name, group) in enumerate(zip(names, groups, strict=True)):
                    if not name:
                        names[column] = other[column]
                    elif uses[name] > 1:
                        upper, lower = (group, name) if row < head else (name, group)
                        names[column] = f"{upper} {lower}".strip()
        return names

    def _is_data(self, row: int) -> bool:
        if self.sizes[row] < self.width and self.sizes[row] <= max(2, self.width / 2):
            return False  # a title, or a detail such as "Rows: 150"
        if not self.values[row].any():
            return not self.words[row].any() and self._recurs(row)
        return self._recurs(row) if self.words[row].any() else not self._counts_up(row)

    def _is_sparse_data(self, row: int) -> bool:
        """Whether a row too empty to judge alone is data, if no header comes after it."""
        is_detail = self.sizes[row] <= 2 and self.labels[row].any() and not self._recurs(row)
        return bool(self.values[row].any() and not self.words[row].any() and not is_detail)

    def _names_most(self, row: int, end: int) -> bool:
        """Whether a row, with the help of the one below, names most of the columns."""
        if self._is_sparse_data(row) and not self._counts_up(row):
            return False
        named = (self.keys[row : min(row + 2, end)] != "").any(axis=0)
        return self.width <= 2 or (self.sizes[row] > 1 and named.sum() > self.width / 2)

    def _after_units(self, head: int) -> int:
        row = head + 1
        while row < min(head + 4, len(self.cells) - 1) and self._is_units(row):
            row += 1
        return row

    def _is_units(self, row: int) -> bool:
        """Whether a row holds units, dashes for no unit, or the columns' numbers or years."""
        keys = list(self.keys[row])
        if not "".join(keys).strip("-–—:"):
            return True
        if [text.strip("()") for text in keys] == [str(n + 1) for n in range(len(keys))]:
            return keys[0] == "(1)" or self.labels[row + 1 :].all(axis=0).any()
        if self._names_years(row):
            return True
        if self.numeric.sum() == 1 and self.labels[row].any():
            return False  # as likely a data row with one bad cell, which is reported later
        return self.words[row].sum() > 2 * self.values[row].sum() and not self._recurs(row)

    def _spells_units(self, row: int) -> bool:
        """Whether most of a row's cells are known units. Letters alone, as l, w, h, are names."""
        units = list(filter(_UNIT.fullmatch, map(as_text, self.cells[row])))
        only_letters = all(re.fullmatch("[A-Za-z]", unit) for unit in units)
        return len(units) > self.sizes[row] / 2 and not only_letters

    def _recurs(self, row: int) -> bool:
        """Whether most of a row's labels come again below, in rows that are not copies of it."""
        same = self.keys[row + 1 :] == self.keys[row]
        again = same[~same.all(axis=1)].any(axis=0) & self.labels[row]
        return bool(again.sum() * 2 > self.labels[row].sum())

    def _names_years(self, row: int) -> bool:
        """Whether a row has the same years under each of the groups that the row above names."""
        if row == 0 or self.name_counts[row - 1] >= self.width:
            return False
        own = _magnitudes(self.cells[row, self.values[row]])
        below = _magnitudes(self.cells[row + 1 :, self.values[row]])
        return bool(len(set(own)) < len(own) and _are_years(own) and not np.isin(below, own).any())

    def _counts_up(self, row: int) -> bool:
        """Whether a row's numbers are names, such as years: rising, and unlike those below."""
        if self._names_years(row):
            return True
        cells = self.cells[row:, self.values[row]]
        own = _magnitudes(cells[0])
        steps = np.diff(own)
        if min(cells.shape) < 2 or not (np.all(steps > 0) or np.all(steps < 0)):
            return False
        even = len(own) > 2 and np.allclose(steps, steps[0])
        years = _are_years(own)
        if even and years:
            return True
        if self.words[row].any():  # names over other columns of numbers, as in id, 400, 402
            return even or years or len(own) > 4

        below = _magnitudes(cells[1:])
        within = (below <= own).any(axis=0) & (below >= own).any(axis=0)
        whole_over_fractions = (own % 1 == 0) & ((below % 1 > 0).mean(axis=0) > 0.5)
        if (~within | whole_over_fractions).mean() <= 0.7 or self._recurs(row):
            return False
        return bool(years or len(own) > 9 or (even and whole_over_fractions.mean() > 0.5))


def _are_years(numbers: np.ndarray) -> bool:
    return bool(np.isin(numbers, range(1801, 2200)).all())


def _magnitudes(cells: np.ndarray) -> np.ndarray:
    numbers = map(read_number, cells.flat)
    values = [n.likely if n and np.isfinite(n.likely) else np.nan for n in numbers]
    return np.reshape(values, cells.shape)
