"""What a cell holds: a number however it is written, a date, a gap or text."""

import math
import numbers
import re
import unicodedata
from typing import Any, NamedTuple

from ..text import as_text, key
from .dates import is_date

# Gaps in any column, and words that are gaps only among numbers: "none" may well be a class.
GAPS = frozenset(
    {"", "na", "n/a", "n.a", "nan", "<na>", "nat", "null", "\\n", "?", ".", "/", "\\", "缺失"}
    | {"-", "--", "---", "–", "—", "——", "(blank)", "(null)"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
NUMBER_GAPS = GAPS | {"none", "nil", "missing", "unknown", "..", "n/d", "无", "空", "未知"}

_CURRENCY = r"(?:R|US|HK|[AC])?\$|[€£¥₹元]|USD|EUR|GBP|CNY|RMB|JPY|CHF|INR|Rs\.?"
_AMOUNT = re.compile(
    rf"(?P<sign>[+-]?)(?:(?P<before>{_CURRENCY}) ?)?"
    r"(?P<digits>[+-]?[\d.,][\d.,' ]*+(?:[eE][+-]?\d+)?+) ?"
    r"(?P<after>(?:[^\W\d_]|[%‰°$€£¥₹])\D{0,11}[23]?)?"
)
_KEPT_AS_TEXT = re.compile(r"^'([^']*)'?$|^=\"(.*)\"$")  # two ways to stop Excel reformatting
_WORD = re.compile(rf"(?!(?i:inf)|{_CURRENCY})[a-zA-Z]|\d+[-/:]\d")  # spares most text the rest
_MARKS = str.maketrans("−–’", "--'")


def _written_with(point: str, groups: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    return re.compile(rf"[+-]?(?:(?:{grouped}|\d+)(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?")


_WITH_POINT, _WITH_COMMA = _written_with(".", ",' "), _written_with(",", ".' ")


class Number(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma. NaN if it cannot be."""

    point: float
    comma: float
    unit: str = ""

    @property
    def likely(self) -> float:
        return self.comma if math.isnan(self.point) else self.point


def read_number(cell: Any) -> Number | None:
    """A number that stands alone, or with % or a currency."""
    number = read_amount(cell)
    return number if number and is_symbol(number.unit) else None


def is_symbol(unit: str) -> bool:
    return unit in ("", "%") or is_money(unit)


def is_money(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def read_amount(cell: Any) -> Number | None:
    """A number with any unit, such as 12 kg. Only its column can tell that from a code like 12B."""
    if isinstance(cell, numbers.Real) and not isinstance(cell, bool):
        return Number(float(cell), float(cell))
    if isinstance(cell, str) and _WORD.match(cell):
        return None
    text = unicodedata.normalize("NFKC", as_text(cell)).translate(_MARKS)
    text = _KEPT_AS_TEXT.sub(lambda found: found[1] or found[2] or "", text)
    if text.startswith("(") and text.endswith(")"):  # an accountant's negative
        text = "-" + text[1:-1]
    if text.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        infinity = -math.inf if text.startswith("-") else math.inf
        return Number(infinity, infinity)
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    text = found["sign"] + found["digits"].rstrip()
    if found["after"] == "%":
        text += "e-2"
    unit = (found["before"] or "") + (found["after"] or "")
    point = comma = math.nan
    if _WITH_POINT.fullmatch(text):
        point = float(re.sub("[,' ]", "", text))
    if _WITH_COMMA.fullmatch(text) and text.count(",") < 2:
        comma = float(re.sub("[.' ]", "", text).replace(",", "."))
    return None if math.isnan(point) and math.isnan(comma) else Number(point, comma, unit)


def kind_of(cell: Any) -> str:
    """One of "gap", "number", "date" and "text"."""
    if key(cell) in NUMBER_GAPS:
        return "gap"
    if read_number(cell):
        return "number"
    return "date" if is_date(cell) else "text"
