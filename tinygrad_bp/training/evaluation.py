"""Measuring the loss and the metrics on all the rows: at once if that is cheap, or in batches."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import Op, Tensor, as_tensor, no_grad
from ..core.evaluator import EVALUATOR, Evaluator
from ..core.modes import setting
from ..core.tensor import wrap
from ..core.trees import leaves, rebuild
from ..nn.declarations import Tally
from ..staging.jit import Jitted
from .criterion import Score, score_of
from .metrics import CLASS_METRICS, Labels, labels_of, seems_to_take_logits
from .reach import reach_of
from .rows import Batch, Rows


def compiled_caller(backend: str) -> Jitted:
    """One jitted function for all of a run's work, so that it warns at most once."""

    def training(function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    jitted = Jitted(training, backend)
    jitted.is_thrifty = False  # its few signatures are each called at every step
    return jitted


@dataclass
class Evaluation:
    """Its scores are the loss and then each metric. The caller sets the modes."""

    model: Callable[..., Any]
    loss: Callable[..., Any]
    metrics: Mapping[str, Callable[..., Any]]
    labels: Labels = field(default_factory=Labels)

    def look_at_labels(self, *sets: Rows) -> None:
        if any(metric in CLASS_METRICS for metric in self.metrics.values()):
            targets = [(rows, y) for rows in sets for y in rows.source.y if isinstance(y, Tensor)]
            self.labels = labels_of(b for rows, y in targets for _, b in rows.blocks(y.value))

    def at_once(self, rows: Rows) -> list[Tensor]:
        batch = rows.whole()
        return [score.value for score in self.scores(self.model(batch.x), batch, rows.mean_weight)]

    def scores(self, output: Any, batch: Batch, mean_weight: float) -> list[Score]:
        scores = [score_of(self.loss, "the loss", output, batch, mean_weight)]
        for name, metric in self.metrics.items():
            if metric in CLASS_METRICS:
                metric = self._with_cut(metric, output, batch, scores[0].takes_logits)
            scores.append(score_of(metric, name, output, batch._replace(weights=())))
        return scores

    def _with_cut(self, metric: Callable, output: Any, batch: Batch, logits: Any) -> Callable:
        if not (isinstance(output, Tensor) and batch.y and isinstance(batch.y[0], Tensor)):
            raise ValueError(
                f"the metric {metric.__name__} needs one output and one target. With several, pass "
                "a function that picks them."
            )
        if output.ndim > 1 and output.shape[1] > 1 and not self.labels.are_several:
            return metric
        if logits is None:
            logits = seems_to_take_logits(self.loss, output, batch.y[0])
        cut = np.where(logits | self.labels.are_signed, 0.0, 0.5)
        return functools.partial(metric, threshold=cut, multilabel=self.labels.are_several)

    def rows_that_fit(self, sample: Batch, memory: int) -> int:
        """For how many rows the model's values take so many bytes, judging by a sample."""
        counter = _ByteCounter()
        with no_grad(), setting(EVALUATOR, counter):
            self.model(sample.x)
        tensors = leaves(sample)
        size = counter.size + sum(tensor.value.nbytes for tensor in tensors)
        return memory * len(tensors[0]) // size


class _ByteCounter(Evaluator):
    def __init__(self) -> None:
        self.size = 0

    def note_result(self, op: Op, result: Tensor, arrays: list) -> None:
        is_view = getattr(result.value, "base", None) is not None and op.kind == "structural"
        self.size += 0 if is_view else result.size * result.dtype.itemsize


class InBatches:
    """Only a function that is not known to add up over batches makes it keep all the outputs."""

    def __init__(self, evaluation: Evaluation, size: int, backend: str) -> None:
        self._evaluation, self._size, self._run = evaluation, size, compiled_caller(backend)
        # It may read what the model has kept from a batch, so it has to run with that batch.
        self._loss_reads_model = bool(reach_of(evaluation.loss).modules)
        self._measure_batch = self._tallies  # one object, which the compiled code goes by

    def __call__(self, rows: Rows) -> list[Tensor]:
        totals: Any = None
        kept = []
        for start in range(0, rows.count, self._size):
            batch = rows.take(slice(start, start + self._size))
            tallies, output = self._run(self._measure_batch, batch, rows.mean_weight)
            totals = tallies if totals is None else list(map(_added, totals, tallies))
            if output is not None:
                kept.append((output, batch._replace(x=())))
        scores = [None if tally is None else as_tensor(tally.score()) for tally in totals]
        if not kept:
            return scores  # type: ignore[return-value]
        columns = zip(*map(leaves, kept), strict=True)
        output, batch = rebuild(kept[0], map(_joined, columns))
        others = self._evaluation.scores(output, batch, rows.mean_weight)
        return [b.value if a is None else a for a, b in zip(scores, others, strict=True)]

    def _tallies(self, batch: Batch, mean_weight: float) -> tuple[list[Tally | None], Any]:
        output, count = self._evaluation.model(batch.x), len(leaves(batch)[0])
        scores = self._evaluation.scores(output, batch, mean_weight)
        tallies = [score.tally() for score in scores]
        if tallies[0] is None and self._loss_reads_model:
            tallies[0] = Tally(scores[0].value * count, count)
        return tallies, output if any(tally is None for tally in tallies) else None


def _added(first: Tally | None, second: Tally | None) -> Tally | None:
    if first is None or second is None:
        return None
    pairs = zip(first, second, strict=True)
    return Tally(*(None if a is None else np.asarray(a, float) + np.asarray(b) for a, b in pairs))


def _joined(parts: tuple) -> Any:
    """An output that has no rows, such as a penalty, is averaged."""
    if not isinstance(parts[0], Tensor):
        return parts[0]
    values = [part.value for part in parts]
    return wrap(np.concatenate(values) if parts[0].shape else np.mean(values))
