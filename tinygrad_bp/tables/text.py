"""Users' text: made safe to show, and compared whatever its case, padding or width."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff\ufffe\uffff]")
_WHOLE = re.compile(r"0*([1-9]\d*|0)(?:\.0*)?")


def as_text(cell: Any) -> str:
    """A cell as one line of text, with no padding or control characters."""
    if isinstance(cell, str) and cell.isascii() and cell.isalnum():  # as most are
        return cell
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    if not (text := str(cell)).isprintable():
        text = _UNSEEN.sub(" ", _COLOUR_CODE.sub("", text))
    return unicodedata.normalize("NFC", " ".join(text.split()))


def key(cell: Any) -> str:
    """What all the spellings of one label or column name have in common."""
    text = unicodedata.normalize("NFKC", as_text(cell)).casefold()
    whole = _WHOLE.fullmatch(text)
    if whole:
        return whole[1]
    return text if text == "." else text.removesuffix(".")


def printable(text: str) -> str:
    """Text that cannot steer a terminal. Line breaks and tabs stay."""
    return _UNSEEN.sub(lambda found: found[0] if found[0] in "\n\t" else " ", text)


def quoted(cell: Any) -> str:
    text = as_text(cell)
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def listed(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, quoted, and how many more there are."""
    items = list(items)
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(quoted, items[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
