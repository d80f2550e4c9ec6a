"""Reading a whole column of cells as numbers, and judging whether it is meant to hold them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..text import key
from .values import is_money, is_symbol, read_amount

# Digits that are a code and no amount: 007, or more than a float holds.
_CODE = re.compile(r"0\d+|\d{17,}")
_PLAIN_DECIMAL = re.compile(r"[.,](?:\d\d?|\d{4,})(?!\d)|(?<!\d)0[.,]|\d{4}[.,]")
_USUAL_GAPS = dict.fromkeys(["", "NA", "N/A", "?", "null", "NULL"], "nan")


@dataclass
class Parsed:
    """A column's cells, read as numbers under each decimal mark."""

    point: np.ndarray
    comma: np.ndarray
    text: np.ndarray  # which cells are neither numbers nor gaps
    unit: str = ""

    @property
    def likely(self) -> np.ndarray:
        return np.where(np.isnan(self.point), self.comma, self.point)

    @cached_property
    def doubtful(self) -> np.ndarray:
        """The cells such as 1,234, which one mark makes a thousand times what the other does."""
        return (self.point < self.comma) | (self.point > self.comma)  # NaN is neither

    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        point, comma = ~np.isnan(self.point), ~np.isnan(self.comma)
        only = {"point": point & ~comma, "comma": comma & ~point}
        return {mark for mark, cells in only.items() if cells.any()}


def parse(cells: np.ndarray, gaps: Collection[str]) -> Parsed:
    if cells.dtype.kind in "fiu":
        values = cells.astype(float)
        return Parsed(values, values, np.zeros(len(cells), bool))
    if (plain := _parse_plain(cells)) is not None:
        return plain
    codes, distinct = pd.factorize(cells)
    readings = np.full((len(distinct) + 1, 2), np.nan)  # the last is for pandas' own gaps
    text = np.zeros(len(readings), bool)
    units = np.full(len(readings), "", object)
    for code, cell in enumerate(distinct):
        if number := read_amount(cell):
            readings[code] = number.point, number.comma
            units[code] = number.unit
        else:
            text[code] = key(cell) not in gaps
    unit = ""
    if units.any():
        unit, strays = _shared_unit(units, np.fmin(*np.abs(readings).T), text, codes)
        readings[strays] = np.nan
        text[strays] = [key(cell) not in gaps for cell in distinct[strays[:-1]]]
    return Parsed(readings[codes, 0], readings[codes, 1], text[codes], unit)


def _shared_unit(
    units: np.ndarray, sizes: np.ndarray, text: np.ndarray, codes: np.ndarray
) -> tuple[str, np.ndarray]:
    """A column's unit, and which of its distinct numbers are not in it."""
    folded = np.frompyfunc(key, 1, 1)(units)
    counts = pd.Series(folded[codes]).value_counts().drop("", errors="ignore")
    same = folded == counts.index[0]
    unit = units[same.argmax()]
    # Beside 12 kg or 12%, a bare 500 could be anything.
    if is_money(unit):
        largest_bare = np.inf
    elif unit == "%":
        largest_bare = 1
    else:
        largest_bare = 0
    same |= (units == "") & (sizes <= largest_bare)
    filled = text | ~np.isnan(sizes)
    # Unless most cells have it, the "unit" is the end of some codes or words.
    votes = same[codes].sum() if is_symbol(unit) else counts.iloc[0]
    voters = (filled & (sizes != 0))[codes].sum()  # a zero needs no unit
    if votes <= voters / 2:
        return "", units != ""
    return unit, filled & ~text & ~same


def _parse_plain(cells: np.ndarray) -> Parsed | None:
    """The quick way, for text that float() reads and whose decimal mark is beyond doubt."""
    try:
        joined = "\n".join(cells)
        marks = [mark for mark in ".," if mark in joined]
        # float() also takes 1_000, and three digits after a mark could be thousands.
        if "_" in joined or len(marks) > 1 or (marks and not _PLAIN_DECIMAL.search(joined)):
            return None
        texts = joined.replace(",", ".").split("\n") if "," in marks else cells.tolist()
        try:
            values = np.array(texts, float)
        except ValueError:  # looking each cell up takes as long again
            values = np.array(list(map(_USUAL_GAPS.get, texts, texts)), float)
    except (TypeError, ValueError):
        return None
    if len(values) != len(cells):
        return None
    unreadable = np.broadcast_to(np.nan, len(cells))
    point = unreadable if "," in marks else values
    comma = unreadable if "." in marks else values
    return Parsed(point, comma, np.zeros(len(cells), bool))


def judge(parsed: Parsed, cells: np.ndarray) -> str:
    """Whether a column is meant to hold numbers or text. The first may yet hold a stray word."""
    is_number = ~(np.isnan(parsed.point) & np.isnan(parsed.comma))
    words, count = cells[parsed.text], int(is_number.sum())
    whole = np.all(parsed.point[is_number] == np.floor(parsed.point[is_number]))
    if parsed.unit:
        distinct = len(pd.unique(cells))
        few = distinct <= 12 and (len(words) > 0 or distinct <= len(cells) / 2)
        if few and whole and not is_symbol(parsed.unit):
            return "text"  # levels, such as 2级 or 5more
        # One letter is as likely part of a code, such as 320i beside 520d.
        if not re.fullmatch("[A-Za-z]", parsed.unit) and all(map(read_amount, words[:200])):
            return "number"  # 12 lb among kg is to be refused, and not mistaken for a name
        if len(words) > 0.15 * count:
            return "text"
    if not len(words):
        if whole and any(_CODE.fullmatch(str(cell).strip()) for cell in pd.unique(cells)):
            return "text"
        return "number"
    numbers, spellings = len(pd.unique(cells[is_number])), len(pd.unique(words))
    common = len(words) >= max(3, 0.05 * count)
    mostly_words = len(words) > count and numbers <= max(spellings, 2)
    levels = common and numbers <= 12 and whole  # 1, 2, 3+
    codes = common and spellings > 10 and len(words) > 0.15 * count  # 113803, PC 17599
    return "text" if mostly_words or levels or codes else "number"
