"""Finding the table in a grid: its data rows, its columns, and rows that are broken."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..text import counted, key, quoted
from .cells import Grid
from .header import Top
from .values import kind_of

_TOP = 60  # the header is looked for in this many filled rows
_TOTAL = re.compile(r"(?i)\s*(?:(?:grand |sub-? ?)?totals?|[合总小] *计)[:： ]*")
_STATISTIC = re.compile(
    r"(?:sum|mean|average|avg|median|count|min(?:imum)?|max(?:imum)?|sd|std|stdev|std\.? dev"
    r"|standard deviation|variance|平均[值分数]?|均值|最[大小]值|中位数|标准差|方差):?"
)


@dataclass
class Layout:
    """Places in the grid."""

    columns: dict[str, int]
    body: np.ndarray
    named: bool
    notes: list[str]


def find_table(grid: Grid, header: int | None, separator: str | None) -> Layout:
    """`header` is the header's row number, 0 for none, or None to work it out."""
    used, columns = (np.flatnonzero(grid.filled.any(axis=axis)) for axis in (1, 0))
    if not len(used):
        raise ValueError("it has no filled cells")
    first = used[: np.searchsorted(grid.numbers[used], header or 0) + _TOP]
    top = Top(np.column_stack([grid.column(c, first) for c in columns]), grid.numbers[first])
    head, start = top.find_header() if header is None else top.given_header(header)
    body, notes = used[start:], []
    if not len(body):
        raise ValueError("it has a header but no data rows")
    if empty := int(len(grid.numbers) - body[0] - len(body)):
        notes.append(f"Skipped {counted(empty, 'empty row')}.")
    if skipped := [row for row in range(start) if row != head]:
        notes.append(f"Skipped as titles or units: {_rows(top.numbers[skipped])}.")

    extra = _repeats(grid, body, columns, top.keys[:start]) | _captions(grid, body, columns, top)
    first_of_labels = columns[(~top.numeric).argmax()]
    for column in sorted({columns[0], first_of_labels}):  # where "Total" would stand
        if (~extra).sum() > 1:
            full = grid.filled[np.ix_(body[~extra], columns)].all(axis=1)
            extra[~extra] = _totals(grid.column(column, body[~extra]), full)
    if extra.all():
        raise ValueError("it has a header but no data rows")
    if extra.any():
        numbers = _rows(grid.numbers[body[extra]])
        notes.append(f"Skipped as repeated headers, captions or totals: {numbers}.")
        body = body[~extra]

    names = np.full(grid.width, "", object)
    if head is None:
        notes.append("There is no header row, so the columns are named by number.")
    else:
        names[columns] = top.names(head, start)
    if separator:
        names = _check_lengths(grid, body, names, None if head is None else used[head], separator)
    columns = np.flatnonzero((names != "") | grid.filled[body].any(axis=0))
    if head is not None:
        columns = _without_margins(grid, body, columns, names, notes)
    labels = distinct_names([names[c] or str(place) for place, c in enumerate(columns, 1)], notes)
    return Layout(dict(zip(labels, columns, strict=True)), body, head is not None, notes)


def _rows(numbers: np.ndarray) -> str:
    more = f" and {len(numbers) - 6} more" if len(numbers) > 6 else ""
    noun = "rows" if len(numbers) > 1 else "row"
    return f"{noun} {', '.join(map(str, numbers[:6]))}{more}"


def _repeats(grid: Grid, body: np.ndarray, columns: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Which rows of the body repeat a row from above it."""
    found = np.zeros(len(body), bool)
    for keys in above:
        same = (grid.filled[np.ix_(body, columns)] == (keys != "")).all(axis=1)
        for column, wanted in zip(columns, keys, strict=True):
            if wanted and same.any():
                cells = grid.column(column, body[same])
                # The first letter rules out most cells, at a tenth of the cost.
                same[same] = [
                    str(cell).lstrip("\ufeff ")[:1].casefold() == wanted[0] and key(cell) == wanted
                    for cell in cells
                ]
        found |= same
    return found


def _captions(grid: Grid, body: np.ndarray, columns: np.ndarray, top: Top) -> np.ndarray:
    """Which rows of the body hold nothing but some words, where no label belongs."""
    lone = (grid.filled[body].sum(axis=1) == 1) & grid.filled[body, columns[0]] & (top.width > 1)
    if not (top.numeric[0] and top.width > 2):
        lone &= grid.lengths[body] == 1
    if lone.any():
        lone[lone] = [kind_of(cell) == "text" for cell in grid.column(columns[0], body[lone])]
    return lone


def _totals(labels: np.ndarray, full: np.ndarray) -> np.ndarray:
    """Which of a column's cells mark totals, or statistics at its foot. `full` rows have no gap."""
    codes, distinct = pd.factorize(labels)
    found = np.array([bool(_TOTAL.fullmatch(str(label))) for label in distinct])[codes]
    if found.sum() > max(1, len(labels) / 5):  # then it is a category, beside Male and Female
        found[:] = False
    if found.sum() == 1 and key(labels[found][0]) == "total":
        found[1:-1] &= ~full[1:-1]  # among the others, it is the firm of that name
    foot, uses = len(labels), np.bincount(codes)[codes]
    while foot > 1 and uses[foot - 1] == 1:
        if not (found[foot - 1] or _STATISTIC.fullmatch(key(labels[foot - 1]))):
            break
        foot -= 1
    # Alone, one of these words is as likely a name.
    if len(labels) - foot > 1 or key(labels[-1]) not in ("max", "min", "sd"):
        found[foot:] = True
    return found


def _check_lengths(
    grid: Grid, body: np.ndarray, names: np.ndarray, head: int | None, separator: str
) -> np.ndarray:
    """Refuse a line with too few or too many fields. Return the names, aligned to the data."""
    lengths, filled = grid.lengths[body], grid.filled[body]
    width, used = int(np.bincount(lengths).argmax()), filled.any(axis=0)
    if head is not None:
        one_short = grid.lengths[head] == width - 1 and used[width - 1]
        if one_short and _are_row_names(grid.column(0, body)):
            names = np.roll(names, 1)  # R writes no name above its row names
        elif any(names[width:]) or used[grid.lengths[head] : width].any():
            width = int(grid.lengths[head])
    needed = max((c + 1 for c in range(width) if used[c] or names[c]), default=0)
    broken = (lengths < needed) | filled[:, width:].any(axis=1)
    if broken.any():
        row = body[broken.argmax()]
        length = int(grid.lengths[row])
        fault = f"it runs past column {width}"
        if length < width:
            fault = f"column {quoted(names[length] or length + 1)} is left without a cell"
        raise ValueError(
            f"row {grid.numbers[row]} has {counted(length, 'field')} where {width} are expected, "
            f"so {fault}. Look for a missing or extra {separator}, or give another --separator"
        )
    return names


def _are_row_names(cells: np.ndarray) -> bool:
    counting = list(cells) == [str(number) for number in range(1, len(cells) + 1)]
    return counting or (kind_of(cells[0]) == "text" and len(set(cells)) == len(cells))


def _without_margins(
    grid: Grid, body: np.ndarray, columns: np.ndarray, names: np.ndarray, notes: list[str]
) -> np.ndarray:
    """Leave out nameless columns with a few stray cells, unless a row has slid into one."""
    margins = [c for c in columns if not names[c] and grid.filled[body, c].mean() < 0.5]
    kept = np.setdiff1d(columns, margins)
    for column in margins:
        rows = body[grid.filled[body, column]]
        if column == kept[-1] + 1 and not grid.filled[np.ix_(rows, kept)].all(axis=1).any():
            raise ValueError(
                f"row {grid.numbers[rows[0]]} seems shifted: it has a gap, and a cell in column "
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
