"""What copies of a program's variables get in place of things that should not be copied."""

import copy
import inspect
import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

MOST_NUMBERS = 1_000_000  # in an array; a larger one is data
_MOST_ITEMS = {tuple: 32, list: 1000, float: 1000}  # in a list of these; a longer one is data


class Inert:
    """Takes any call, and does nothing."""

    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **options: Any) -> "Inert":
        return self

    __getitem__ = __call__

    def __iter__(self) -> Iterator["Inert"]:
        return iter([self, self])  # as `figure, axes = plt.subplots()` needs


class _Rewound:
    """A generator's items from now on. Each copy of it starts at the same one."""

    def __init__(self, source: Iterator) -> None:
        self._source = source

    def __iter__(self) -> "_Rewound":
        return self

    def __next__(self) -> Any:
        return copy.deepcopy(next(self._source))

    def __deepcopy__(self, memo: dict) -> "_Rewound":
        return _Rewound(copy.copy(self._source))


def stand_in(item: Any) -> Any:
    """What every copy gets in place of a data set, a file, a plot or a generator."""
    package = type(item).__module__.partition(".")[0]
    if package in ("matplotlib", "tqdm"):
        return Inert()
    if isinstance(item, io.IOBase) and not item.closed and item.writable():
        return io.StringIO() if isinstance(item, io.TextIOBase) else io.BytesIO()
    if inspect.isgenerator(item):
        return _Rewound(itertools.tee(item, 1)[0])
    if package in ("pandas", "sklearn"):
        return item
    if isinstance(item, np.ndarray) and item.size > MOST_NUMBERS:
        view = item.view()
        view.flags.writeable = False
        return view
    if type(item) in (list, dict) and item:
        most = _MOST_ITEMS.get(type(next(iter(item))), 200) if type(item) is list else 200
        return copy.copy(item) if len(item) > most else None
    return None
