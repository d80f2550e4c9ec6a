"""Running a long loop in short bursts, for the progress bar and for Ctrl-C."""

import signal
import threading
import time
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from ..staging.loop import Log, Loop
from .progress import ProgressBar

_BURST_SECONDS = 0.1


class Pacer(ExitStack):
    """In this block, Ctrl-C waits for the end of a burst, so that it never splits a step."""

    def __init__(self, epochs: int, steps_per_epoch: int, progress: bool | None) -> None:
        super().__init__()
        self._steps_per_epoch, self._bar = steps_per_epoch, ProgressBar(epochs, progress)
        self.callback(self._bar.close)
        self._burst, self._steps, self._interrupted = 1, 0, False

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            previous = signal.signal(signal.SIGINT, self._on_signal)
            self.callback(signal.signal, signal.SIGINT, previous)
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
            taken = len(measurements)
            steps_per_second = taken / max(time.perf_counter() - began, 1e-6)
            self._burst = max(1, min(16 * self._burst, int(steps_per_second * _BURST_SECONDS)))
            self.advance(taken, losses=measurements[is_batch[done : done + taken], 0])
            parts.append(measurements)
            done += taken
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
        if self._bar.is_shown:
            loss = float(np.mean(losses)) if len(losses) else None
            self._bar.update(self._steps / self._steps_per_epoch, loss)
