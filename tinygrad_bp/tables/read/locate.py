"""Finding the table in a grid: its header, its data rows, and rows that are broken."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..text import as_text, counted, key, quoted
from .cells import Grid
from .columns import parse
from .values import kind_of, read_number

_TOP = 60  # the header is looked for in this many filled rows
_TOTAL = re.compile(r"(?i)\s*(?:(?:grand |sub-? ?)?totals?|[合总小] *计)[:： ]*")
_STATISTIC = re.compile(
    r"(?:sum|mean|average|avg|median|count|min(?:imum)?|max(?:imum)?|sd|std|stdev|std\.? dev"
    r"|standard deviation|variance|平均[值分数]?|均值|最[大小]值|中位数|标准差|方差):?"
)


@dataclass
class Layout:
    cells: dict[str, np.ndarray]  # each column's data
    rows: np.ndarray  # the data rows' numbers in the file
    named: bool
    holes: bool  # empty columns were skipped before the last filled one
    notes: list[str]


def find_table(grid: Grid, header: int | None = None) -> Layout:
    """`header` is the header's row number, 0 for none, or None to work it out."""
    filled = _filled(grid.cells)
    used = np.flatnonzero(filled.any(axis=1))
    if not len(used):
        raise ValueError("it has no filled cells")
    columns = np.flatnonzero(filled.any(axis=0))
    depth = int(np.searchsorted(grid.rows[used], header or 0)) + _TOP
    top = _Top(grid.cells[np.ix_(used[:depth], columns)].astype(object), grid.rows[used[:depth]])
    head, start = top.find_header() if header is None else top.given_header(header)
    body, notes = used[start:], []
    empty = int(len(filled) - body[0] - len(body)) if len(body) else 0
    if empty:
        notes.append(f"Skipped {counted(empty, 'empty row')}.")
    if skipped := [row for row in range(start) if row != head]:
        notes.append(f"Skipped as titles or units: {_rows(grid.rows[used[skipped]])}.")

    extra = _repeats(grid.cells, body, columns, top.keys[:start])
    extra |= _captions(grid, body, columns, filled, top)
    extra[~extra] = _totals(grid.cells, body[~extra], columns, top)
    if extra.any():
        numbers = _rows(grid.rows[body[extra]])
        notes.append(f"Skipped as repeated headers, captions or totals: {numbers}.")
        body = body[~extra]
    if not len(body):
        raise ValueError("it has a header but no data rows")

    names = [""] * grid.cells.shape[1]
    if head is None:
        notes.append("There is no header row, so the columns are named by number.")
    else:
        for column, name in zip(columns, top.names(head, start), strict=True):
            names[column] = name
    counts = filled[body].sum(axis=0)
    if grid.lengths is not None:
        names = _check_lengths(grid, body, counts, names, None if head is None else used[head])
    columns = np.array([c for c, name in enumerate(names) if name or counts[c]])
    if head is not None:
        columns = _without_margins(grid, body, columns, filled, names, notes)
    labels = distinct_names([names[c] or str(place) for place, c in enumerate(columns, 1)], notes)
    is_contiguous = body[-1] - body[0] + 1 == len(body)
    rows = slice(body[0], body[-1] + 1) if is_contiguous else body  # a slice spares a copy
    data = {label: grid.cells[:, c][rows] for label, c in zip(labels, columns, strict=True)}
    holes = bool(columns[-1] >= len(columns))
    return Layout(data, grid.rows[body], named=head is not None, holes=holes, notes=notes)


def _filled(cells: np.ndarray) -> np.ndarray:
    filled = cells != ""
    # Cells of bare padding matter only where they would make a row look filled.
    if cells.size:
        first = cells[np.arange(len(cells)), filled.argmax(axis=1)].tolist()
        for row in np.flatnonzero([isinstance(cell, str) and cell.isspace() for cell in first]):
            filled[row] = [bool(as_text(cell)) for cell in cells[row]]
    return filled


def _rows(numbers: np.ndarray) -> str:
    more = f" and {len(numbers) - 6} more" if len(numbers) > 6 else ""
    noun = "rows" if len(numbers) > 1 else "row"
    return f"{noun} {', '.join(map(str, numbers[:6]))}{more}"


class _Top:
    """The first rows of a grid, each judged against what its columns mostly hold."""

    def __init__(self, cells: np.ndarray, numbers: np.ndarray) -> None:
        self.cells, self.numbers = cells, numbers
        self.keys = np.frompyfunc(key, 1, 1)(cells)
        kinds = np.frompyfunc(kind_of, 1, 1)(cells)
        self.text, self.value = kinds == "text", (kinds == "number") | (kinds == "date")
        lower = slice(len(cells) // 2, None)
        self.numeric = self.value[lower].sum(axis=0) > self.text[lower].sum(axis=0)
        self.width = int((self.keys[lower] != "").any(axis=0).sum())

    def given_header(self, number: int) -> tuple[int | None, int]:
        if number == 0:
            return None, 0
        if number not in self.numbers:
            raise ValueError(f"row {number} is empty, so it cannot be the header")
        head = int(np.searchsorted(self.numbers, number))
        return head, self._after_units(head)

    def find_header(self) -> tuple[int | None, int]:
        """The header's place, if there is one, and that of the first data row."""
        rows = range(len(self.cells))
        first = next((row for row in rows if self._is_data(row)), None)
        if not self.numeric.any() and (first is None or first > 3):
            # All is text, and little recurs: only its place marks the header.
            widest = max(map(self._name_count, rows))
            head = next(row for row in rows if self._name_count(row) * 2 > widest)
            return head, head + 1
        above = range(len(self.cells) if first is None else first)
        sizes = (self.keys != "").sum(axis=1)
        best = max(above, key=lambda row: (self._name_count(row), sizes[row]), default=None)
        if best is None or not self._spans(best, len(above)):
            return None, next(filter(self._is_sparse_data, above), len(above))
        # Of two full rows of names the first is the header, even if it has a blank or two.
        follows_full_row = best > 0 and sizes[best - 1] >= self.width
        if follows_full_row and self._name_count(best - 1) >= 0.8 * self._name_count(best):
            best -= 1
        mostly_numbers = (self.value[best] & self.numeric).sum() > self.width / 2
        if mostly_numbers and not self._counts_up(best):
            column = int((self.text[best] & self.numeric).argmax())
            raise ValueError(
                f"cannot tell whether row {self.numbers[best]} is a header: it holds numbers, but "
                f"{quoted(self.cells[best, column])} in column {column + 1}; "
                f"give --header {self.numbers[best]}, or --header 0 for none"
            )
        return best, self._after_units(best)

    def names(self, head: int, start: int) -> list[str]:
        """The header's names. The rows beside it fill its blanks, and tell its repeats apart."""
        names = [as_text(cell) for cell in self.cells[head]]
        for row in (head - 1, head + 1):
            if 0 <= row < start and self._name_count(row) > 1:
                other = [as_text(cell) for cell in self.cells[row]]
                groups = pd.Series([name or None for name in other]).ffill().fillna("")
                uses = Counter(names)
                for column, (name, group) in enumerate(zip(names, groups, strict=True)):
                    if not name:
                        names[column] = other[column]
                    elif uses[name] > 1:
                        names[column] = f"{group} {name}".strip()
        return names

    def _name_count(self, row: int) -> int:
        return len(set(self.keys[row]) - {""})

    def _spans(self, row: int, end: int) -> bool:
        """Whether a row, with the help of the one below, names most of the columns."""
        names = self.keys[row : min(row + 2, end)] != ""
        if self._is_sparse_data(row) and not self._counts_up(row):
            return False
        names_most = names.any(axis=0).sum() > self.width / 2
        return self.width <= 2 or (names[0].sum() > 1 and names_most)

    def _is_sparse_data(self, row: int) -> bool:
        """Whether a row too empty to judge alone is data, if no header comes after it."""
        values, words = self.value[row] & self.numeric, self.text[row]
        detail = (self.keys[row] != "").sum() <= 2 and words.any() and not self._recurs(row)
        return bool(values.any() and not (words & self.numeric).any() and not detail)

    def _after_units(self, head: int) -> int:
        row = head + 1
        while row < min(head + 4, len(self.cells) - 1) and self._is_units(row):
            row += 1
        return row

    def _is_units(self, row: int) -> bool:
        words, values = self.text[row] & self.numeric, self.value[row] & self.numeric
        if not "".join(self.keys[row]).strip("-–—:"):  # a dash for each column with no unit
            return True
        if list(self.keys[row]) == [f"({n + 1})" for n in range(len(words))]:
            return True  # the columns' numbers, and not an accountant's negatives
        counting = list(self.keys[row]) == [str(n + 1) for n in range(len(words))]
        if counting and (self.text[row + 1 :].all(axis=0)).any():
            return True
        if self.numeric.sum() == 1 and (self.text[row] & ~self.numeric).any():
            return False  # as likely a data row with one bad cell, which is reported later
        return bool(words.sum() > 2 * values.sum() and not self._recurs(row))

    def _recurs(self, row: int) -> bool:
        """Whether most of a row's labels come again below, in rows that are not copies of it."""
        same = self.keys[row + 1 :] == self.keys[row]
        labels = self.text[row] & ~self.numeric
        again = same[same.mean(axis=1) < 1].any(axis=0) & labels
        return bool(again.sum() * 2 > labels.sum() and self._name_count(row + 1) > 0)

    def _is_data(self, row: int) -> bool:
        count = (self.keys[row] != "").sum()
        # A title, or a detail such as "Rows: 150".
        if count < self.width and count <= max(2, self.width / 2):
            return False
        words, values = self.text[row] & self.numeric, self.value[row] & self.numeric
        if not values.any():
            return not words.any() and self._recurs(row)
        return self._recurs(row) if words.any() else not self._counts_up(row)

    def _counts_up(self, row: int) -> bool:
        """Whether a row's numbers are names, such as years: rising, and unlike those below."""
        columns = np.flatnonzero(self.value[row] & self.numeric)
        block = np.array(
            [[_magnitude(cell) for cell in cells] for cells in self.cells[row:, columns]]
        )
        own, below, steps = block[0], block[1:], np.diff(block[0])
        if not (len(below) and len(steps) and (np.all(steps > 0) or np.all(steps < 0))):
            return False
        regular = len(own) > 2 and np.allclose(steps, steps[0])
        years = np.all((own > 1800) & (own < 2200) & (own % 1 == 0))
        if (self.text[row] & self.numeric).any():
            return bool(regular or years or len(own) > 4)
        outside = ~((below <= own).any(axis=0) & (below >= own).any(axis=0))
        whole = (own % 1 == 0) & ((below % 1 > 0).mean(axis=0) > 0.5)
        unlike = (outside | whole).mean() > 0.7 and not self._recurs(row)
        return bool(unlike and (years or len(own) > 9 or (regular and whole.mean() > 0.5)))


def _magnitude(cell: object) -> float:
    number = read_number(cell)
    return number.likely if number and np.isfinite(number.likely) else np.nan


def _repeats(
    cells: np.ndarray, body: np.ndarray, columns: np.ndarray, above: np.ndarray
) -> np.ndarray:
    """Which rows of the body repeat a row from above it."""
    found = np.zeros(len(body), bool)
    spellings: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for keys in above:
        place = int((keys != "").argmax())
        if place not in spellings:
            spellings[place] = pd.factorize(cells[:, columns[place]][body].astype(object))
        codes, distinct = spellings[place]
        initial = keys[place][:1]
        hits = [
            code
            for code, cell in enumerate(distinct)
            if str(cell).lstrip("\ufeff ")[:1].casefold() == initial and key(cell) == keys[place]
        ]
        for row in np.flatnonzero(np.isin(codes, hits)):
            found[row] |= [key(cell) for cell in cells[body[row], columns]] == list(keys)
    return found


def _captions(
    grid: Grid, body: np.ndarray, columns: np.ndarray, filled: np.ndarray, top: _Top
) -> np.ndarray:
    """Which rows of the body are lone captions."""
    found = np.zeros(len(body), bool)
    first = grid.cells[:, columns[0]]
    if top.width > 1:
        for row in np.flatnonzero((filled[body].sum(axis=1) == 1) & filled[body, columns[0]]):
            alone = grid.lengths is not None and grid.lengths[body[row]] == 1
            out_of_place = alone or (top.numeric[0] and top.width > 2)
            found[row] = out_of_place and kind_of(first[body[row]]) == "text"
    return found


def _totals(cells: np.ndarray, body: np.ndarray, columns: np.ndarray, top: _Top) -> np.ndarray:
    """Which rows of the body are totals, or statistics at its foot."""
    found = np.zeros(len(body), bool)
    if len(body) < 2:
        return found
    labelled = columns[[0, int((~top.numeric).argmax())]]
    for column in np.unique(labelled):
        codes, labels = pd.factorize(cells[:, column][body].astype(object))
        totals = np.array([bool(_TOTAL.fullmatch(str(label))) for label in labels])[codes]
        is_lone_inner_row = totals.sum() == 1 and not (totals[0] or totals[-1])
        if is_lone_inner_row and key(labels[codes[totals][0]]) == "total":
            has_gap = (cells[np.ix_(body[totals], columns)] == "").any()
            if not has_gap:  # then it is a name
                totals[:] = False
        if totals.sum() <= max(1, len(body) / 5):  # more are a category, like Male and Female
            found |= totals
        foot, uses = len(body), np.bincount(codes)
        while foot > 1 and uses[codes[foot - 1]] == 1:
            if not (found[foot - 1] or _STATISTIC.fullmatch(key(labels[codes[foot - 1]]))):
                break
            foot -= 1
        # Alone, one of these words is as likely a name.
        is_ambiguous = key(labels[codes[-1]]) in ("max", "min", "sd")
        if len(body) - foot > 1 or not is_ambiguous:
            found[foot:] = True
    if len(body) > 5 and not found.any():
        summed = [c for c in columns[top.numeric] if read_number(cells[body[-1], c])]
        found[-1] = len(summed) > 1 and all(_ends_in_sum(cells[:, c][body]) for c in summed)
    return found


def _ends_in_sum(cells: np.ndarray) -> bool:
    values = parse(cells.astype(object), ()).likely
    with np.errstate(all="ignore"):
        several = np.count_nonzero(np.nan_to_num(values)) > 3
        return bool(several and abs(np.nansum(values[:-1]) / values[-1] - 1) < 1e-3)


def _check_lengths(
    grid: Grid, body: np.ndarray, counts: np.ndarray, names: list[str], head: int | None
) -> list[str]:
    """Refuse a line with too few or too many fields. Return the names, aligned to the data."""
    assert grid.lengths is not None
    lengths = grid.lengths[body]
    width = int(np.bincount(lengths).argmax())
    if head is not None:
        named = max(column for column, name in enumerate(names, 1) if name)
        first = grid.cells[body, 0]
        if grid.lengths[head] == width - 1 and counts[width - 1] and _are_row_names(first):
            names = ["", *names[:-1]]  # R writes no name above its row names
        elif named > width or counts[grid.lengths[head] : width].any():
            width = int(grid.lengths[head])
    needed = max((c + 1 for c in range(width) if counts[c] or names[c]), default=0)
    broken = (lengths < needed) | (grid.cells[body, width:] != "").any(axis=1)
    if broken.any():
        row = body[broken.argmax()]
        length = int(grid.lengths[row])
        fault = f"it runs past column {width}"
        if length < width:
            fault = f"column {quoted(names[length] or length + 1)} is left without a cell"
        raise ValueError(
            f"row {grid.rows[row]} has {counted(length, 'field')} where {width} are expected, so "
            f"{fault}. Look for a missing or extra {grid.separator}, or give another --separator"
        )
    return names


def _are_row_names(cells: np.ndarray) -> bool:
    counting = list(cells) == [str(number) for number in range(1, len(cells) + 1)]
    return counting or (kind_of(cells[0]) == "text" and len(set(cells)) == len(cells))


def _without_margins(
    grid: Grid,
    body: np.ndarray,
    columns: np.ndarray,
    filled: np.ndarray,
    names: list[str],
    notes: list[str],
) -> np.ndarray:
    """Leave out nameless columns with a few stray cells, unless a row has slid into one."""
    margins = [c for c in columns if not names[c] and filled[body, c].mean() < 0.5]
    kept = np.setdiff1d(columns, margins)
    for column in margins:
        rows = body[filled[body, column]]
        slid = rows[~filled[np.ix_(rows, kept)].all(axis=1)]
        if column == kept[-1] + 1 and len(slid) == len(rows):
            raise ValueError(
                f"row {grid.rows[slid[0]]} seems shifted: it has a gap, and a cell in column "
                f"{column + 1}, which has no name"
            )
        notes.append(f"Skipped column {column + 1}: no name, and {counted(len(rows), 'cell')}.")
    return kept


def distinct_names(names: list[str], notes: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        choices = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
        free = next(choice for choice in choices if choice not in taken)
        if free != name:
            notes.append(f"Another column named {quoted(name)} is called {quoted(free)}.")
        taken[free] = None
    return list(taken)
