"""Spotting numbers that stand for gaps, such as -999 or -200."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from ..read.columns import Format
from ..read.values import read_number
from ..text import as_text, counted, quoted

_NINES = re.compile(r"-?9{2,}(?:\.9+)?")
_MADE_UP = re.compile(r"-\d+|(\d)\1+\d?|\d0+|\d+999")  # such as -7, 888, 998, 1000 and 6999
_MOST_CODES = 3  # side by side, as surveys have -77, -88 and -99


def blank_gap_codes(
    columns: dict[str, pd.Series], formats: dict[str, Format], notes: list[str]
) -> dict[str, Format]:
    """Turn the codes in these columns into gaps. Return the formats, which now list them."""
    formats = dict(formats)
    numbers = {name: c for name, c in columns.items() if formats[name].kind == "number"}
    found = {name: _find_codes(column) for name, column in numbers.items()}
    shown = {code for codes in found.values() for code in codes if code}
    for name, column in numbers.items():
        if column.min() in shown or column.max() in shown:
            found[name] = _find_codes(column, shown)
        kept = [number.likely for number in map(read_number, formats[name].known) if number]
        for code in sorted(set(found[name]) - set(kept)):
            coded, text = column == code, as_text(code)
            rows = counted(coded.sum(), "row")
            if code == 0:  # as often an amount, such as the wage of those out of work
                notes.append(
                    f"In {quoted(name)}, 0 is far from the rest in {rows}. "
                    "If it marks a gap, give --missing COLUMN=0."
                )
                continue
            columns[name] = columns[name].mask(coded)
            formats[name] = replace(formats[name], gaps=(*formats[name].gaps, text))
            notes.append(
                f"In {quoted(name)}, {text} counts as a gap in {rows}: it is far from the rest. "
                f"If it is data, give --keep {text}."
            )
    return formats


def _find_codes(column: pd.Series, shown: Collection[float] = ()) -> list[float]:
    """The codes among a column's lowest and highest values. Other columns have `shown` some."""
    values, counts = np.unique(column.dropna().to_numpy(), return_counts=True)
    for size in range(1, min(_MOST_CODES, len(values) - 2) + 1):
        low = slice(None, size), slice(size, None)
        high = slice(-size, None), slice(None, -size)
        for end, rest in low, high:
            codes = values[end].tolist()
            if size > 1 and not all(_MADE_UP.fullmatch(as_text(code)) for code in codes):
                continue
            if all(
                _is_code(code, count, values[rest], counts[rest], shown)
                for code, count in zip(codes, counts[end], strict=True)
            ):
                return codes + _find_codes(column[~column.isin(codes)], shown)
    return []


def _is_code(
    value: float, count: int, rest: np.ndarray, counts: np.ndarray, shown: Collection[float]
) -> bool:
    """Judge a value by the column's other values, which rise, and by how often each occurs."""
    span = rest[-1] - rest[0]
    distance = max(rest[0] - value, value - rest[-1])
    lone_negative = value < 0 <= rest[0]
    if counts.sum() < 5 or not (lone_negative or distance > span / 2):
        return False
    if value in shown:
        return True
    text = as_text(value)
    odd_sign = lone_negative and (count > 1 or distance > span / 10)
    if _NINES.fullmatch(text) and (odd_sign or distance > 3 * span):
        return True
    # One large subject recurs too, but no more often than the others.
    recurs = count >= 2 * np.median(counts) or (count > 1 and _MADE_UP.fullmatch(text))
    if not recurs:
        return False
    if len(rest) < 10:  # one dose may well be far from the others, but no step of a rating is
        is_rating = len(rest) > 2 and np.all(np.diff(rest) == 1)
        return bool(is_rating and lone_negative and distance > span)
    if lone_negative:  # judged by the lower half, since a long tail stretches the span
        return bool(distance > (np.median(rest) - rest[0]) / 2)
    return bool(distance > (1.5 if count > 2 else 3) * span)
