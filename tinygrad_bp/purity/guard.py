"""The check, before each call, that the Python state is what a trace took for granted."""

from collections.abc import Callable, Iterable
from typing import Any

from .places import Place


class Guard:
    def __init__(self, places: Iterable[Place]) -> None:
        self.places = list(places)
        self._is_identical: Callable[[], bool] = lambda: False
        self._slow_checks = 0

    def holds(self) -> bool:
        try:
            if self._is_identical():
                return True
        except (LookupError, AttributeError, ValueError):  # a place is no more
            pass
        if self.first_change() is not None:
            return False
        # A value may be equal but not identical. That may recur, so follow it ever more rarely.
        self._slow_checks += 1
        if self._slow_checks > 2 and self._slow_checks.bit_count() == 1:
            self._is_identical = self._as_one_expression()
        return True

    def first_change(self) -> Place | None:
        return next((place for place in self.places if not place.holds()), None)

    def _as_one_expression(self) -> Callable[[], bool]:
        """It runs some ten times as fast as a loop over the places."""
        variables: dict[str, Any] = {}

        def name(value: Any) -> str:
            variables[f"v{id(value)}"] = value
            return f"v{id(value)}"

        tests = [place.quick_test(name) for place in self.places]
        # Compiled first, or CPython would exit as killed after any Ctrl-C that struck the eval.
        source = f"lambda: {' and '.join(tests) or True}"
        is_identical = eval(compile(source, "<guard>", "eval"), variables)
        # Another thread may have changed a place meanwhile.
        return is_identical if self.first_change() is None else lambda: False
