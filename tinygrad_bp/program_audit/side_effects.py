"""Keeping a program whose weights are random or half trained from saving or showing them."""

import builtins
import contextlib
import io
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..auditing.patching import patched
from ..auditing.stand_ins import NoOp

# Python's audit events for what cannot be undone.
LASTING_EVENTS = (
    "os.remove",
    "os.rename",
    "os.startfile",
    "os.system",
    "os.truncate",
    "shutil.",
    "socket.connect",
    "sqlite3.connect",
    "subprocess.",
)


@contextlib.contextmanager
def without_side_effects(results: Path) -> Iterator[None]:
    """Plots, pauses and writes to any file but `results` do nothing."""
    real_open = io.open

    def open_unless_writing(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        if set(mode) & set("wax+") and file != results:
            file, mode = os.devnull, mode.replace("x", "w")
        return real_open(file, mode, *args, **options)

    with contextlib.ExitStack() as stack:
        stack.enter_context(patched(time, sleep=NoOp()))
        for module in (builtins, io):
            stack.enter_context(patched(module, open=open_unless_writing))
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            functions = [name for name, value in vars(pyplot).items() if callable(value)]
            stack.enter_context(patched(pyplot, **dict.fromkeys(functions, NoOp())))
        yield
