"""The values that pass through an instrumented program while the audit replays a part of it."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from .source import Location

# Each site's values in one run. The sites are in the order in which they were first reached.
Record = dict[int, list]


class Site(NamedTuple):
    """An expression whose value is recorded. A difference gives both of its sides."""

    kind: Literal["value", "number", "loss", "difference", "stated", "items", "update"]
    location: Location
    text: str
    is_named: bool = False  # whether the code calls it a loss or an error
    target: str = ""  # what it is assigned to

    def __str__(self) -> str:
        return f"{self.text} ({self.location})"


class _StopReplay(BaseException):
    """Ends a replay. The program's own `except Exception` lets it by."""


class Recorder:
    """Instrumented code passes its values through the methods after `record`."""

    slices = np.s_

    def __init__(self, watch_loop: Callable[..., Any]) -> None:
        self.loop = watch_loop
        self.sites: list[Site] = []
        self.numbers: dict[int, float] = {}  # by site, in place of those written in the code
        self.most_items: dict[int, int] = {}  # by site, after which a `for` loop ends early
        self.reports = False  # whether blocks such as `if epoch % 100 == 0` run regardless
        self.updates: Counter[int] = Counter()  # by site, how often each has been made
        self._wanted: Container[int] = ()
        self._record: Record = {}
        self._due: dict[int, int] | None = None

    def add(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def record(
        self,
        body: Callable[[], Any],
        wanted: Container[int],
        counts: Mapping[int, int] | None,
        reports: bool,
    ) -> Record:
        """Run a loop's body, or only until each site has been reached as often as `counts` says."""
        self.reports = reports
        self._wanted, self._record = wanted, defaultdict(list)
        self._due = None if counts is None else dict(counts)
        try:
            with contextlib.suppress(_StopReplay, SystemExit):
                body()
            return dict(self._record)
        finally:
            self._wanted, self.reports = (), False

    def see(self, site: int, value: Any) -> Any:
        if site in self._wanted:
            self._note(site, _kept(value))
        return value

    def number(self, site: int, value: float) -> float:
        return self.see(site, self.numbers.get(site, value))

    def update(self, site: int, value: Any) -> Any:
        self.updates[site] += 1
        return value

    def items(self, site: int, iterable: Any) -> Any:
        self.see(site, None)
        most = self.most_items.get(site)
        return iterable if most is None else itertools.islice(iterable, most)

    def sides(self, site: int, left: Any, right: Any) -> tuple:
        if site in self._wanted:
            self._note(site, (_kept(left), _kept(right)))
        return left, right

    def minus(self, site: int, left: Any, right: Any) -> Any:
        self.sides(site, left, right)
        return left - right

    def subtract_at(self, site: int, array: Any, key: Any, amount: Any) -> Any:
        """For `array[key] -= amount`, which takes a one-hot target from the outputs."""
        if site in self._wanted and (hasattr(array, "shape") or isinstance(array, list)):
            target = np.zeros(np.shape(array))
            target[key] = amount
            self._note(site, (array.copy(), target))
        return key

    def state(self, site: int, expression: Callable[[], Any]) -> None:
        """The user's own loss, which may have no meaning yet at this point of the body."""
        if site in self._wanted:
            with contextlib.suppress(Exception):
                self._note(site, _kept(expression()))

    def _note(self, site: int, value: Any) -> None:
        self._record[site].append(value)
        if self._due is not None:
            self._due[site] -= 1
            if max(self._due.values()) <= 0:
                raise _StopReplay


def _kept(value: Any) -> Any:
    """The program may go on to change an array in place."""
    is_array = getattr(value, "ndim", 0) and hasattr(value, "copy")
    return value.copy() if is_array else value
