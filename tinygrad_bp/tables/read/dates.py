"""The spellings of dates and times. Pandas reads them, but would take 3 or May for one too."""

import datetime
import re
from collections.abc import Callable
from typing import Any

from ..text import key

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[+-]\d\d:?\d\d)?"
_YEAR = r"(?:19|20)\d\d"
_DAY = (
    r"\d{4}(?P<a>[-/.]) ?\d\d?(?P=a) ?\d\d?"  # 2024-01-31
    r"|\d\d?(?P<b>[-/.])\d\d?(?P=b)(?:\d\d){1,2}"  # 31/01/2024
    rf"|(?:\d\d?[ -]?)?{_MONTH}[ -](?:\d\d?,? )?(?:\d\d){{1,2}}"  # 31 Jan 2024, Jan 31, 2024
    rf"|(?:\d\d)?{_MONTH}{_YEAR}"  # 31JAN2024
)
_PERIOD = (
    rf"\d{{4}}[-/][01]\d|{_YEAR}(?:[-/]\d|[ -]{_MONTH})"  # 2024-01, 2024 Jan
    rf"|[01]?\d[-/]{_YEAR}"  # 01/2024
)
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:{_DAY})(?:,?[ t](?:{_TIME}|\d\d))?"
    rf"|{_PERIOD}|{_TIME}|{_YEAR}[01]\d[0-3]\d(?:[-t ](?:\d\d){{2,3}}z?|t\d\d| {_TIME})"
)
# Spellings that pandas does not read, and what it reads in their place.
_RESPELLINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(?<=\d)(?:[年년] ?|[月월] ?(?=\d)|m(?=\d\d$))": "-",  # 2024年1月5日, 2024M01
    r"(?<=\d)(?:[时時시] ?|[分분] ?(?=\d))": ":",
    r"(?<=\d)(?:月份|[月월日일分분秒초_]) ?": " ",
    r"(?<= \d\d)\.(\d\d)\.(\d\d)$": r":\1:\2",  # 18.00.00
    r"^(\d{4})-第?([1-4])季度?$": r"\1q\2",
    r"^(q[1-4])[ -](\d{4})$": r"\2\1",
    r"^(\d{4})[ -]?q([1-4])$": lambda found: f"{found[1]}-{3 * int(found[2]) - 2:02}",
    rf"^({_MONTH})-([0-3]\d)$": r"\1 20\2",  # Jan-24 is how Excel shows a month
    rf"^({_MONTH})-(\d\d)$": r"\1 19\2",
}
_ONLY_DIGITS = re.compile(r"[\d./-]*+(?<!\.)(?:T\d+|[ T]?\d*+:[\d:.+Z-]*)?")


def is_date(cell: Any) -> bool:
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return True
    return _DATE.fullmatch(plain_date(cell).lower()) is not None


def plain_date(cell: Any) -> str:
    """A date in a spelling that pandas reads."""
    text = str(cell).strip()
    if _ONLY_DIGITS.fullmatch(text):  # as most are, which need no respelling
        return text
    text = key(text)
    for spelling, plain in _RESPELLINGS.items():
        text = re.sub(spelling, plain, text)
    return text.strip().upper()
