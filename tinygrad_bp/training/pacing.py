"""Running a long loop in short bursts, for the progress bar and for Ctrl-C."""

import signal
import sys
import threading
import time
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from ..staging.loop import Log, Loop

_BURST_SECONDS = 0.1


class Pacer(ExitStack):
    """In this block, Ctrl-C waits for the end of a burst, so that it never splits a step."""

    def __init__(self, epochs: int, steps_per_epoch: int, progress: bool | None) -> None:
        super().__init__()
        self._epochs, self._steps_per_epoch = epochs, steps_per_epoch
        self._shows_bar = bool(sys.stderr and sys.stderr.isatty()) if progress is None else progress
        # A bar that nobody asked for would only flicker in a short run.
        self._bar_due = time.perf_counter() + (0 if progress else 2 * _BURST_SECONDS)
        # It is also wiped at the end, or choosing among networks would fill the screen with bars.
        self._wipes_bar = not progress
        self._bar: Any = None
        self._burst, self._steps, self._interrupted = 1, 0, False

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._on_signal)
            )
        return self

    def _on_signal(self, *_: Any) -> None:
        if self._interrupted:  # the user insists
            raise KeyboardInterrupt
        self._interrupted = True

    def run(self, loop: Loop, rows: np.ndarray, rows_used: np.ndarray, is_batch: np.ndarray) -> Log:
        """Run some whole epochs. For each step, `rows_used` counts the rows of those before it."""
        parts, done, goes_on = [], 0, True
        while done < len(is_batch) and goes_on:
            began = time.perf_counter()
            steps = min(self._burst, len(is_batch) - done)
            measurements, goes_on = loop.run(steps, rows[rows_used[done] :])
            pace = len(measurements) / max(time.perf_counter() - began, 1e-6)
            self._burst = max(1, min(16 * self._burst, int(pace * _BURST_SECONDS)))
            self.advance(len(measurements), measurements[is_batch[done:][: len(measurements)], 0])
            parts.append(measurements)
            done += len(measurements)
        width = max(part.shape[1] for part in parts)
        padded = [
            p if p.shape[1] == width else np.pad(p, [(0, 0), (0, width - p.shape[1])])
            for p in parts
        ]
        return Log(np.concatenate(padded), goes_on)

    def advance(self, steps: int, losses: Any) -> None:
        """Count some steps as done, at a point where it is safe to be interrupted."""
        if self._interrupted:
            raise KeyboardInterrupt
        self._steps += steps
        if not self._shows_bar or time.perf_counter() < self._bar_due:
            return
        if self._bar is None:
            from rich import console, progress

            columns = [*progress.Progress.get_default_columns(), progress.MofNCompleteColumn()]
            bar = progress.Progress(
                *columns,
                console=console.Console(stderr=True),
                transient=self._wipes_bar,
                redirect_stdout=False,
            )
            self._bar = self.enter_context(bar)
            self._bar.add_task("training", total=self._epochs)
        label = f"loss {np.mean(losses):<9.4g}" if len(losses) else None
        self._bar.update(0, completed=self._steps // self._steps_per_epoch, description=label)
