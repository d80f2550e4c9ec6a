"""The step that `fit` takes for each batch, whose traces an optimiser keeps for its next run."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.op import hollow
from ..core.tensor import wrap
from ..core.trees import leaves, structure
from ..optim import Optimizer
from ..staging.loop import Report, Stage
from .criterion import score_of
from .rows import Batch, Rows


@dataclass
class BatchStep:
    model: Callable[..., Any]
    loss: Callable[..., Any]
    optimizer: Any
    rows: Rows

    def score(self, output: Any, batch: Batch) -> Tensor:
        return score_of(self.loss, "the loss", output, batch, self.rows.mean_weight).value

    def batch_loss(self, batch: Batch) -> Tensor:
        return self.score(self.model(batch.x), batch)

    def train(self, *arrays: Tensor) -> Report:
        """Update the weights from some rows of each array, or from all if none are given."""
        loss = self.batch_loss(self.rows.batch(arrays) if arrays else self.rows.whole())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return Report(goes_on=abs(loss.detach()) < np.inf, measurements=[loss])


def batch_stages(train: Callable[..., Report], rows: int, batch_size: int | None) -> list[Stage]:
    """The stages of one pass over the rows."""
    if batch_size is None or batch_size >= rows:
        return [Stage(train)]
    whole, rest = divmod(rows, batch_size)
    stages = [Stage(train, batch_size, repeats=whole)]
    return [*stages, Stage(train, rest)] if rest else stages


@contextmanager
def kept_stages(step: BatchStep, batch_size: int | None) -> Iterator[list[Stage]]:
    """Those of the optimiser's last run, if that was of the same model, loss and shapes.

    Their guards tell whether anything else has changed. Between runs they hold none of the data.
    """
    rows = step.rows
    if not isinstance(step.optimizer, Optimizer):
        yield batch_stages(step.train, rows.count, batch_size)
        return
    parts = step.model, step.loss, step.optimizer  # which the kept stages keep alive
    shapes = structure(rows.source, operator.attrgetter("shape", "dtype"))
    key = *map(id, parts), shapes, rows.count, rows.mean_weight, batch_size
    cache = step.optimizer._traces
    if (kept := cache.take(key)) is None:
        own = rows.with_source(rows.batch(list(map(wrap, rows.arrays))))
        kept = own, batch_stages(BatchStep(*parts, own).train, rows.count, batch_size)
    own, stages = kept
    for tensor, array in zip(leaves(own.source), rows.arrays, strict=True):
        tensor.value = array
    yield stages
    for tensor in leaves(own.source):
        tensor.value = hollow(tensor.shape, tensor.dtype)
    cache.put(key, kept)
