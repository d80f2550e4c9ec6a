"""Plan: how many epochs to run, in which batches and order, and the loop that does so."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import Shape, Tensor
from ..staging.loop import Loop, Report, Stage
from .pacing import Pacer
from .rows import Rows
from .streams import note_position, resumed

# Shuffles and logs are made for about this many rows at a time, which bounds their memory.
_BLOCK_ROWS = 1 << 15


class Outcome(NamedTuple):
    backend: str
    # If a batch said to stop: the number of its epoch, from 1, and what it measured.
    failed_epoch: int | None = None
    failed_loss: float = np.nan


@dataclass
class Plan:
    epochs: int
    batch_size: int | None = None
    shuffle: bool = True
    seed: int | None = 0
    progress: bool | None = None
    backend: str = "auto"
    callback: Callable[[Any], Any] | None = None

    def run(
        self,
        stages: list[Stage],
        end_epoch: Callable[[], Report] | None,
        rows: Rows,
        shuffle_state: Tensor,
        note: Callable[[np.ndarray, np.ndarray, str], bool],
        pauses: bool = False,
    ) -> Outcome:
        """Run `stages`, which take the batches, and then `end_epoch`, once for each epoch.

        `note(means, ends, backend)` gets some epochs at a time, and says whether to go on. Its
        arrays have a row for each: the mean of its batches' reports, and its last report. If the
        run `pauses`, that is one epoch at a time, and `note` may look at the model and change it.
        """
        batch_sizes = [stage.rows or rows.count for stage in stages]
        shares = np.repeat(batch_sizes, [stage.repeats for stage in stages]) / rows.count
        batches = len(shares)
        # A stage that takes no rows uses all of them, which need neither fetching nor shuffling.
        fetched = rows.count if stages[0].rows else 0
        if end_epoch is not None:
            stages = [*stages, Stage(end_epoch)]
        rows_per_step = np.repeat([s.rows for s in stages], [s.repeats for s in stages])
        steps = len(rows_per_step)
        block = 1 if pauses else max(1, min(_BLOCK_ROWS // max(fetched, steps), self.epochs))
        rows_used = np.append(0, np.tile(rows_per_step, block).cumsum())
        is_batch = np.tile(np.arange(steps) < batches, block)

        loop = Loop(stages, rows.arrays if fetched else [], self.backend)
        with Pacer(self.epochs, steps, self.progress) as pacer:
            pacer.callback(loop.close)
            for number, order in enumerate(self._orders(rows, (block, fetched), shuffle_state)):
                log, goes_on = pacer.run(
                    loop, order.ravel(), rows_used, is_batch[: len(order) * steps]
                )
                if not goes_on and is_batch[len(log) - 1]:
                    epoch = number * block + (len(log) - 1) // steps + 1
                    return Outcome(loop.backend, failed_epoch=epoch, failed_loss=log[-1, 0])
                by_epoch = log.reshape(-1, steps, log.shape[1])
                with np.errstate(all="ignore"):
                    means = np.einsum("b,ebm->em", shares, by_epoch[:, :batches])
                if pauses:
                    loop.pause()
                if not (note(means, by_epoch[:, -1], loop.backend) and goes_on):
                    break
        return Outcome(loop.backend)

    def _orders(self, rows: Rows, shape: Shape, shuffle_state: Tensor) -> Iterator[np.ndarray]:
        """The numbers of the rows to fetch, in blocks of shape (epochs, rows)."""
        rng, block = resumed(self.seed, shuffle_state), np.empty(shape, np.int64)
        for first in range(0, self.epochs, len(block)):
            order = block[: self.epochs - first]
            if order.size and (self.shuffle or not first):
                order[:] = np.arange(rows.count) if rows.numbers is None else rows.numbers.value
            if order.size and self.shuffle:
                rng.permuted(order, axis=1, out=order)
                note_position(rng, shuffle_state)
            yield order
