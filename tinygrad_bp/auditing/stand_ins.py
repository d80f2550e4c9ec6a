"""What copies of a program's variables get in place of things that should not be copied."""

import copy
import inspect
import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import naming

MOST_NUMBERS = 1_000_000  # in an array; a larger one is data
_MOST_ITEMS = {tuple: 32, list: 1000, float: 1000}  # in a list of these; a longer one is data
_MOST_OTHER_ITEMS = 200


class NoOp:
    """Takes any call, and does nothing."""

    def __getattr__(self, name: str) -> "NoOp":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **options: Any) -> "NoOp":
        return self

    __getitem__ = __call__

    def __iter__(self) -> Iterator["NoOp"]:
        return iter([self, self])  # as `figure, axes = plt.subplots()` needs


class _RestartedGenerator:
    """A generator's items from now on. Each copy of it starts at the same one."""

    def __init__(self, source: Iterator) -> None:
        self._source = source

    def __iter__(self) -> "_RestartedGenerator":
        return self

    def __next__(self) -> Any:
        return copy.deepcopy(next(self._source))

    def __deepcopy__(self, memo: dict) -> "_RestartedGenerator":
        return _RestartedGenerator(copy.copy(self._source))


def stand_in(item: Any, name: str) -> Any:
    """What every copy gets in place of a data set, a file, a plot or a generator."""
    package = type(item).__module__.partition(".")[0]
    if package in ("matplotlib", "tqdm"):
        return NoOp()
    if isinstance(item, io.IOBase) and not item.closed and item.writable():
        return io.StringIO() if isinstance(item, io.TextIOBase) else io.BytesIO()
    if inspect.isgenerator(item):
        return _RestartedGenerator(itertools.tee(item, 1)[0])
    if package in ("pandas", "sklearn"):
        return item
    if not is_large(item) or (naming.says_weight(name) and _holds_floats(item)):
        return None
    if isinstance(item, np.ndarray):
        view = item.view()
        view.flags.writeable = False
        return view
    return copy.copy(item)


def is_large(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.size > MOST_NUMBERS
    if type(item) is list and item:
        return len(item) > _MOST_ITEMS.get(type(item[0]), _MOST_OTHER_ITEMS)
    return type(item) is dict and len(item) > _MOST_OTHER_ITEMS


def _holds_floats(item: Any) -> bool:
    """Whether it is an array of them, or a vector or a matrix that is kept as lists."""
    if isinstance(item, np.ndarray):
        return item.dtype.kind == "f"
    while type(item) is list and item:
        item = item[0]
    return isinstance(item, float)
