"""Compiling only when it pays."""

from collections import Counter
from collections.abc import Hashable

_FREE_TRACES = 8
_PAYS_AFTER = 100  # calls, whose eager time is of the order of a trace and a compilation
_MOST_COUNTED = 4096  # signatures
_SUSPECT_MISSES = 20


class Budget:
    """A few traces are free. Each further one is earned, by compiled calls or by eager ones."""

    def __init__(self) -> None:
        self.hits = 0  # calls that found their code ready
        self._misses = self._spent = 0
        self._waiting: Counter[Hashable] = Counter()

    @property
    def misses_most_calls(self) -> bool:
        return self._misses >= _SUSPECT_MISSES and self._misses > self.hits

    def allows_trace(self, signature: Hashable) -> bool:
        """Count a call for which there is no code."""
        self._misses += 1
        if self._spent < _FREE_TRACES + self.hits // _PAYS_AFTER:
            self._spent += 1
            return True
        if len(self._waiting) > _MOST_COUNTED:
            self._waiting.clear()
        self._waiting[signature] += 1
        if self._waiting[signature] < _PAYS_AFTER:
            return False
        del self._waiting[signature]
        return True
