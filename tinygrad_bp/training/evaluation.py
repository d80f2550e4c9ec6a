"""Measuring the loss and the metrics."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core import Op, Tensor
from ..core.evaluator import EVALUATOR, Evaluator
from ..core.modes import setting
from ..core.trees import leaves
from ..nn.declarations import call_and_collect, declaration_of
from ..staging.jit import Jitted
from .criterion import Score, score_of
from .metrics import CLASS_METRICS, Metric, labels_of, seems_to_take_logits
from .rows import Batch, Rows


def compiled_caller(backend: str) -> Jitted:
    """One jitted function for all of a run's work, so that it warns at most once."""

    def training(function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    jitted = Jitted(training, backend)
    jitted.is_thrifty = False  # its few signatures are each called at every step
    return jitted


class Evaluation:
    """Its scores are the loss and then each metric. The caller sets the modes."""

    def __init__(
        self, model: Callable[..., Any], loss: Metric, metrics: Mapping[str, Metric]
    ) -> None:
        self.model, self.loss, self.metrics = model, loss, metrics
        self.class_options: dict[str, Any] = {}  # for the metrics of classes
        self._taking_weights = [name for name, f in metrics.items() if _takes_weights(f)]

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
            self.class_options = {
                "ignore_index": reductions[0].ignore_index if reductions else None
            }
            return
        takes_logits = declaration_of(self.loss, "takes_logits")
        if takes_logits is None:
            takes_logits = seems_to_take_logits(self.loss, output, y)
        threshold = 0.0 if takes_logits or labels.are_signed else 0.5
        self.class_options = {"threshold": threshold, "multilabel": labels.are_multilabel}

    def at_once(self, rows: Rows) -> list[Tensor]:
        batch = rows.whole()
        output = self.model(batch.x)
        return [scorer(output, batch, None).value for scorer in self.scorers()]

    def scorers(self) -> list[Callable[[Any, Batch, float | None], Score]]:
        """A function for each score, which takes the last three arguments of `score_of`."""
        of_metrics = [functools.partial(self._metric_score, name) for name in self.metrics]
        return [functools.partial(score_of, self.loss, "the loss"), *of_metrics]

    def _metric_score(
        self, name: str, output: Any, batch: Batch, mean_weight: float | None
    ) -> Score:
        metric = self.metrics[name]
        if metric in CLASS_METRICS:
            metric = functools.partial(metric, **self.class_options)
        elif batch.weights and name in self._taking_weights:
            metric = functools.partial(metric, sample_weight=batch.weights[0])
            batch = batch._replace(weights=())
        return score_of(metric, f"the metric {name}", output, batch, mean_weight)

    def rows_that_fit(self, sample: Batch, memory: int) -> int:
        """For how many rows the model's values take so many bytes, judging by a sample."""
        counter = _ByteCounter()
        with setting(EVALUATOR, counter):
            self.model(sample.x)
        tensors = leaves(sample)
        size = counter.size + sum(tensor.value.nbytes for tensor in tensors)
        return memory * len(tensors[0]) // size


def _takes_weights(metric: Metric) -> bool:
    try:
        return "sample_weight" in inspect.signature(metric).parameters
    except ValueError:  # it is written in C
        return False


class _ByteCounter(Evaluator):
    def __init__(self) -> None:
        self.size = 0

    def note_result(self, op: Op, result: Tensor, arrays: list) -> None:
        is_view = getattr(result.value, "base", None) is not None and op.kind == "structural"
        self.size += 0 if is_view else result.size * result.dtype.itemsize
