"""A progress bar on one line of stderr, which a terminal and a notebook can both redraw."""

import sys
import time

_WIDTH, _BAR = 70, 24  # characters
_REDRAW_SECONDS = 0.1


def is_interactive() -> bool:
    """Whether stderr goes to a terminal or to a notebook."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())


class ProgressBar:
    """`wanted` is True, False, or None for a bar that shows only while a long run is watched."""

    def __init__(self, epochs: int, wanted: bool | None) -> None:
        self._epochs, self._stays = epochs, bool(wanted)
        self._redraws = wanted is not False and is_interactive()
        self._began = time.perf_counter()
        self._due = self._began + (0 if wanted else 2 * _REDRAW_SECONDS)
        self._done, self._loss, self._is_drawn = 0.0, float("nan"), False

    @property
    def is_shown(self) -> bool:
        return self._redraws or self._stays

    def update(self, epochs: float, loss: float | None) -> None:
        self._done = epochs
        if loss is not None:
            self._loss = loss
        if self._redraws and time.perf_counter() >= self._due:
            self._due, self._is_drawn = time.perf_counter() + _REDRAW_SECONDS, True
            self._write(f"\r{self._line()}")

    def close(self) -> None:
        if self._stays:
            start = "\r" if self._is_drawn else ""
            self._write(f"{start}{self._line()}\n")
        elif self._is_drawn:  # or choosing among networks would fill the screen with bars
            self._write(f"\r{'':{_WIDTH}}\r")

    def _line(self) -> str:
        share = self._done / self._epochs if self._epochs else 1
        bar = f"[{'#' * int(share * _BAR):{_BAR}}]"
        left = (time.perf_counter() - self._began) * (1 / share - 1) if share else 0
        wait = f"{left:.0f} s left" if left >= 1 else ""
        line = f"loss {self._loss:<9.4g} {bar} {int(self._done)}/{self._epochs} {wait}"
        return line.ljust(_WIDTH)

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
