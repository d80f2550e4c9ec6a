"""Cutting rows into shuffled batches, and running epochs of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..staging.loop import Loop, Report, Stage
from .pacing import Pacer

# Shuffles and logs are made for about this many rows at a time, which bounds their memory.
_BLOCK = 1 << 15


class Outcome(NamedTuple):
    backend: str
    # If a batch said to stop: the number of its epoch, from 1, and what it measured.
    failed_epoch: int | None = None
    failed_loss: float = np.nan


@dataclass
class Epochs:
    count: int
    batch_size: int | None = None
    shuffle: bool = True
    seed: int | None = 0
    progress: bool | None = None
    backend: str = "auto"

    def run(
        self,
        train: Callable[..., Report],
        end_epoch: Callable[[], Report] | None,
        data: Sequence[np.ndarray],
        note: Callable[[np.ndarray, np.ndarray], None],
    ) -> Outcome:
        """`note` gets a row for each of some epochs: its batches' mean, and its last report."""
        stages = self._batches(train, len(data[0]))
        batches = sum(stage.repeats for stage in stages)
        if end_epoch is not None:
            stages.append(Stage(end_epoch))
        rows_per_step = np.repeat([s.rows for s in stages], [s.repeats for s in stages])
        steps = len(rows_per_step)

        loop, rng = Loop(stages, data, self.backend), np.random.default_rng(self.seed)
        order = np.arange(rows_per_step.sum())
        block = min(max(1, _BLOCK // max(len(order), steps)), max(self.count, 1))
        rows = np.tile(order, (block, 1))
        rows_used = np.append(0, np.tile(rows_per_step, block).cumsum())
        is_batch = np.tile(np.arange(steps) < batches, block)
        with Pacer(self.count, steps, self.progress) as pacer:
            pacer.callback(loop.close)
            for first in range(0, self.count, block):
                length = min(block, self.count - first)
                shuffled = rng.permuted(rows[:length], axis=1) if self.shuffle else rows
                log, goes_on = pacer.run(
                    loop, shuffled.ravel(), rows_used, is_batch[: length * steps]
                )
                if not goes_on and is_batch[len(log) - 1]:
                    return Outcome(loop.backend, first + (len(log) - 1) // steps + 1, log[-1, 0])
                by_epoch = log.reshape(-1, steps, log.shape[1])
                with np.errstate(all="ignore"):
                    note(by_epoch[:, :batches].mean(axis=1), by_epoch[:, -1])
                if not goes_on:
                    break
        return Outcome(loop.backend)

    def _batches(self, train: Callable[..., Report], rows: int) -> list[Stage]:
        if self.batch_size is None or self.batch_size >= rows:
            return [Stage(train)]
        whole, rest = divmod(rows, self.batch_size)
        stages = [Stage(train, self.batch_size, repeats=whole)]
        return [*stages, Stage(train, rest)] if rest else stages
