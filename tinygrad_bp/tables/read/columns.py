"""A column of cells as numbers, dates or labels, and the facts that settle how it is read."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..text import as_text, key, quoted
from .amounts import Parsed
from .dates import is_date, plain_date
from .saved import Saved
from .values import GAPS, NUMBER_GAPS, is_money, read_number

EPOCH = np.datetime64("1970-01-01", "us")
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]")
_SHORT_DATE = re.compile(r"\d\d[-/.]\d\d[-/.]\d\d(?!\d)")
_DOTTED_MONTH = re.compile(r"(\d\d?)\.((?:19|20)\d\d?)")  # as a number, 01.2020 is 1.202


@dataclass(frozen=True)
class Format:
    """How a column is written. What is left empty is judged from its cells."""

    kind: str = ""  # "number", "date" or "text"
    decimal: str = ""  # "point" or "comma"
    day_first: bool | None = None
    unit: str = ""  # such as "kg" or "%"
    gaps: tuple[str, ...] = ()  # values that mark gaps, besides the usual ones
    known: tuple[str, ...] = ()  # values that are data, whatever they look like
    size: float = 0  # of its usual number, which tells 1.234 from 1234 if no mark is known


def read_numbers(
    saved: Saved, name: str, parsed: Parsed, form: Format, marks: set[str]
) -> tuple[np.ndarray, Format]:
    """Float64, with NaN for gaps. `marks` are the decimal marks that the whole table shows."""
    unit = f" in {quoted(parsed.unit)}" if parsed.unit else ""
    remedy = "--ignore the column" if saved.named else "--header ROW if the table has a header"
    advice = f"correct it, give --missing COLUMN=VALUE if it marks a gap, or {remedy}"
    saved.refuse(name, parsed.text, f"is not a number{unit}; {advice}")
    if parsed.unit not in ("", "%"):
        saved.notes.append(f"Read {quoted(name)} as numbers{unit}.")
    mark, values = _decimal_mark(saved, name, parsed, form, marks), parsed.likely
    if mark == "comma":
        values[parsed.doubtful] = parsed.comma[parsed.doubtful]
    for gap in filter(None, map(read_number, form.gaps)):
        values[values == gap.likely] = np.nan
    saved.refuse(name, np.isinf(values), "is not a finite number")
    if fault := _unit_fault(values, parsed.unit, form):
        saved.refuse(name, ~np.isnan(values), fault)
    return values, replace(form, decimal=mark, unit=parsed.unit)


def _unit_fault(values: np.ndarray, unit: str, trained: Format) -> str | None:
    """Why numbers in this unit are not of the kind that a model was trained on."""
    if key(unit) == key(trained.unit):
        return None
    if unit and trained.unit:
        return f"is not in {quoted(trained.unit)}, as in training; convert the column"
    # A bare number for 12% may be 0.12 or 12, and only its size tells which.
    sizes = np.abs(values[np.abs(values) > 0])
    if "%" not in (unit, trained.unit) or not (trained.size and len(sizes)):
        return None
    ratio = np.median(sizes) / trained.size
    if unit and ratio < 0.1 and trained.size > 1:
        return "is a percentage, far below the bare numbers of training; write it as those were"
    if trained.unit and ratio > 10:
        return "is far above the percentages of training; write 12% or 0.12, and not 12"
    return None


def _decimal_mark(saved: Saved, name: str, parsed: Parsed, form: Format, marks: set[str]) -> str:
    """The mark that the cells show, or else one that is known, or else the likeliest."""
    own = parsed.marks()
    mark = min(own) if len(own) == 1 else form.decimal
    if mark or not parsed.doubtful.any():
        return mark
    if form.size:
        mark = _mark_by_size(parsed, form.size)
    else:
        mark = _likely_mark(parsed, own or marks, saved.separator)
    if not mark:
        reason = "may hold decimals or thousands; give --decimal point or comma"
        saved.refuse(name, parsed.doubtful, reason)
    if "comma" in {mark} | marks or np.any(np.abs(parsed.point) > np.abs(parsed.comma)):
        example = quoted(saved.column(name)[parsed.doubtful.argmax()])
        saved.notes.append(
            f"In {quoted(name)}, {example} is read with a decimal {mark}; --decimal changes that."
        )
    return mark


def _mark_by_size(parsed: Parsed, size: float) -> str:
    """The decimal mark that brings a column nearest to its usual size."""
    readings = {"point": parsed.point[parsed.doubtful], "comma": parsed.comma[parsed.doubtful]}
    return min(readings, key=lambda mark: abs(np.log(np.median(abs(readings[mark])) / size)))


def _likely_mark(parsed: Parsed, marks: set[str], separator: str | None) -> str:
    """The decimal mark of a column that does not show it, or "" if the table does not either."""
    sizes, doubtful = np.abs(parsed.point), parsed.doubtful
    if not parsed.marks() and np.all(sizes[doubtful] < np.abs(parsed.comma[doubtful])):
        # Like 1.234, which is thousands only if the table gives a reason to think so.
        if is_money(parsed.unit) and separator == "semicolon":
            marks = marks | {"comma"}
        elif marks != {"comma"}:
            # As decimals, would they be small numbers beside others in the hundreds?
            too_small = (sizes[~doubtful] >= 100).any() and sizes[doubtful].max() < 100
            return "" if too_small and not marks else "point"
        elif separator == "comma":  # programs that group with points use semicolons
            return "point"
    return min(marks) if len(marks) == 1 else ""


def read_labels(saved: Saved, name: str, form: Format) -> pd.Categorical:
    """Text, with each label in its commonest spelling, or as it is known."""
    codes, distinct = pd.factorize(saved.column(name))
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    texts = [as_text(cell) for cell in distinct]
    keys = [key(text) for text in texts]
    rarest_first = np.argsort(-counts, kind="stable")[::-1]  # so the commonest overwrites
    spelling = {keys[code]: texts[code] for code in rarest_first}
    spelling |= {key(label): label for label in form.known if key(label) in spelling}
    gaps = GAPS - _labels_like_gaps(spelling) - set(map(key, form.known)) | set(map(key, form.gaps))
    order = {k: code for code, k in enumerate(sorted(spelling.keys() - gaps, key=_natural))}
    merged = {t for k, t in zip(keys, texts, strict=True) if k in order and t != spelling[k]}
    if merged and len(order) <= 100:  # more are names, which nothing learns from
        example = min(merged)
        saved.notes.append(
            f"In {quoted(name)}, {quoted(example)} counts as {quoted(spelling[key(example)])}"
            + (f", and so on for {len(merged) - 1} more." if len(merged) > 1 else ".")
        )
    recoded = np.array([order.get(k, -1) for k in keys] + [-1])[codes]
    return pd.Categorical.from_codes(recoded, pd.Index([spelling[k] for k in order], object))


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


def holds_dates(cells: np.ndarray) -> bool:
    if cells.dtype != object:
        return cells.dtype.kind == "M"
    sample = pd.unique(cells[:: len(cells) // 2000 + 1])[:30]
    dates = [is_date(cell) for cell in sample if key(cell) not in NUMBER_GAPS]
    return sum(dates) > 0.8 * len(dates)


def are_months(numbers: np.ndarray) -> bool:
    """Whether numbers are months such as 01.2015. In one month only, they may be amounts."""
    if not 1 < np.fmin.reduce(numbers) < np.fmax.reduce(numbers) < 13:
        return False
    months, years = np.divmod((numbers[~np.isnan(numbers)] * 10_000).round(6), 10_000)
    is_dated = np.isin(years, range(1900, 2100)).all() and np.any(years % 100)
    return bool(is_dated and np.ptp(months))


def read_dates(saved: Saved, name: str, form: Format) -> tuple[np.ndarray, Format]:
    """Datetime64 in UTC, with NaT for gaps. A time with no date falls on the first day of 1970."""
    cells = saved.column(name)
    if cells.dtype.kind == "M":
        return cells, form
    codes, distinct = pd.factorize(cells)
    texts = np.array([_dated(plain_date(cell)) for cell in distinct], object)
    order, unclear = _day_order(texts, form.day_first)
    reason = "could be day first or month first; write it as 2024-01-31"
    saved.refuse(name, np.isin(codes, unclear), reason)

    marks = {_dated(plain_date(gap)).casefold() for gap in form.gaps}
    left = np.flatnonzero([text.casefold() not in marks for text in texts])
    dates = np.full(len(texts) + 1, np.datetime64("NaT", "us"))  # the last is for pandas' own gaps
    for pattern in ("ISO8601", None, "mixed"):  # from quick to slow; None takes the first cell's
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dates[left] = pd.to_datetime(
                texts[left],
                format=pattern,
                dayfirst=bool(order) and any(map(_DAY_AND_MONTH.match, texts[left])),
                errors="coerce",
                utc=True,
            ).tz_localize(None)
        left = left[np.isnat(dates[left])]
    words = [code for code in left if key(distinct[code]) not in NUMBER_GAPS]
    saved.refuse(name, np.isin(codes, words), "is not a date")
    if _sorted_as_text_only(texts, dates[:-1]):
        saved.refuse(name, codes >= 0, "could be year first; write it as 2024-01-31")
    return dates[codes], replace(form, day_first=order)


def _day_order(texts: np.ndarray, known: bool | None) -> tuple[bool | None, np.ndarray]:
    """Whether the day comes before the month; if nothing tells, the dates that depend on it."""
    starts = filter(None, map(_DAY_AND_MONTH.match, {text[:6] for text in texts}))
    pairs = {found[0]: (int(found[1]), int(found[2])) for found in starts}
    day_first = any(first > 12 for first, _ in pairs.values())
    month_first = any(second > 12 for _, second in pairs.values())
    order = known if day_first == month_first else day_first
    unclear = tuple(start for start, (a, b) in pairs.items() if a != b and max(a, b) <= 12)
    return order, np.flatnonzero([order is None and text.startswith(unclear) for text in texts])


def _sorted_as_text_only(texts: np.ndarray, dates: np.ndarray) -> bool:
    """Whether dates like 24/01/31 run in order only if the first number is taken for the year."""
    if not all(map(_SHORT_DATE.match, texts)):
        return False
    return len(texts) > 9 and is_sorted(pd.Series(texts)) and not is_sorted(pd.Series(dates))


def is_sorted(column: pd.Series) -> bool:
    filled = column.dropna()
    return filled.is_monotonic_increasing or filled.is_monotonic_decreasing


def _dated(text: str) -> str:
    """Spellings that only their column shows to be dates, and times with no date."""
    if month := _DOTTED_MONTH.fullmatch(text):
        return f"{month[2]:0<4}-{month[1]:0>2}"
    return f"1970-01-01 {text}" if ":" in text[:3] else text


def as_days(dates: pd.Series) -> pd.Series:
    """Days since 1970, with NaN for gaps."""
    return (dates - EPOCH) / np.timedelta64(1, "D")
