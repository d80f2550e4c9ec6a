"""Measuring the loss and the metrics."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core import Op, Tensor
from ..core.evaluator import EVALUATOR, Evaluator
from ..core.modes import setting
from ..core.trees import leaves
from ..nn.declarations import call_and_collect, declaration_of
from ..staging.jit import Jitted
from .criterion import Score, score_of
from .metrics import CLASS_METRICS, labels_of, seems_to_take_logits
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
    reading: dict[str, Any] = field(default_factory=dict)  # the options of the class metrics

    def configure_class_metrics(self, sets: Sequence[Rows], batch_size: int | None) -> None:
        """Find how the class metrics are to read outputs and targets, if there are any."""
        names = [name for name, metric in self.metrics.items() if metric in CLASS_METRICS]
        if not names:
            return
        batch = sets[0].take(slice(batch_size))
        output = self.model(batch.x)
        y = batch.y[0] if batch.y else None
        if not (isinstance(output, Tensor) and isinstance(y, Tensor)):
            raise ValueError(
                f"the metric {names[0]} needs one output and one target. With several, pass a "
                "function that picks them."
            )
        blocks = (block for rows in sets for _, block in rows.blocks(rows.source.y[0].value))
        labels = labels_of(blocks)
        if output.ndim > 1 and output.shape[1] > 1 and not labels.are_multilabel:
            reductions = call_and_collect(self.loss, output, y)[1]
            self.reading = {"ignore_index": reductions[0].ignore_index if reductions else None}
            return
        takes_logits = declaration_of(self.loss, "takes_logits")
        if takes_logits is None:
            takes_logits = seems_to_take_logits(self.loss, output, y)
        threshold = 0.0 if takes_logits or labels.are_signed else 0.5
        self.reading = {"threshold": threshold, "multilabel": labels.are_multilabel}

    def at_once(self, rows: Rows) -> list[Tensor]:
        batch = rows.whole()
        return [score.value for score in self.scores(self.model(batch.x), batch, rows.mean_weight)]

    def scores(self, output: Any, batch: Batch, mean_weight: float) -> list[Score]:
        return [self.score(i, output, batch, mean_weight) for i in range(1 + len(self.metrics))]

    def score(self, number: int, output: Any, batch: Batch, mean_weight: float) -> Score:
        if not number:
            return score_of(self.loss, "the loss", output, batch, mean_weight)
        name, metric = list(self.metrics.items())[number - 1]
        if metric in CLASS_METRICS:
            metric = functools.partial(metric, **self.reading)
        return score_of(metric, name, output, Batch((), batch.y))

    def rows_that_fit(self, sample: Batch, memory: int) -> int:
        """For how many rows the model's values take so many bytes, judging by a sample."""
        counter = _ByteCounter()
        with setting(EVALUATOR, counter):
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
