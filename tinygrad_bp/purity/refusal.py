"""Why a function cannot be repeated without running it, and the line that is to blame."""

import linecache
import sys
import sysconfig
import traceback
import warnings
from types import FrameType
from typing import NamedTuple

from ..core.callers import OURS, module_of

_INSTALLED = ("<frozen", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


class TraceError(RuntimeError):
    """A function does something that its graph could not repeat."""


class Line(NamedTuple):
    file: str
    number: int

    @property
    def is_installed(self) -> bool:
        return self.file.startswith(_INSTALLED)

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{self.file}, line {self.number}" + (f": {text}" if text else "")


class Refusal(NamedTuple):
    action: str  # it completes "the function ..."
    advice: str
    line: Line | None
    is_random: bool = False

    def __str__(self) -> str:
        where = "" if self.line is None else f"\n  at {self.line}"
        return f"{self.action}. {self.advice}{where}"


def draw_from(source: str, line: Line | None) -> Refusal:
    advice = "Draw them from tb.random.default_rng(seed), made outside the function."
    return Refusal(f"draws random numbers from {source}", advice, line, is_random=True)


def warn_caller(message: str) -> None:
    """Warn, at the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and module_of(frame).startswith(f"{OURS}."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def callers_line(frame: FrameType | None = None) -> Line | None:
    """The innermost running line that is the user's own, or at least not ours."""
    lines = [
        Line(caller.f_code.co_filename, number)
        for caller, number in traceback.walk_stack(frame or sys._getframe())
        if not module_of(caller).startswith(f"{OURS}.")
    ]
    return min(lines, key=lambda line: line.is_installed, default=None)
