"""The steps of training and early stopping, as plain Tensor code. `fit` compiles them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Tensor, no_grad
from ..nn import Module
from ..nn.randomness import SHARED_GENERATOR
from ..optim.lr_scheduler import ReduceLROnPlateau
from ..staging.loop import Report
from .criterion import score_of
from .evaluation import Evaluation, InBatches
from .history import History
from .reach import reach_of
from .rows import Batch, Rows
from .streams import keep_streams


class EarlyStopping:
    """Keeps the best weights so far, and counts the epochs since."""

    def __init__(self, weights: Sequence[Tensor], patience: int) -> None:
        self.pairs = [(weight, weight.detach()) for weight in weights]
        self.patience = patience
        self.lowest, self.waited = Tensor(np.inf), Tensor(0)

    def goes_on(self, loss: Tensor) -> Tensor:
        better = loss < self.lowest
        self.lowest.assign(np.where(better, loss, self.lowest))
        self.waited.assign(np.where(better, 0, self.waited + 1))
        for weight, best in self.pairs:
            best.assign(np.where(better, weight, best))
        return self.waited < self.patience

    def restore(self) -> None:
        for weight, best in self.pairs:
            weight.value = best.value


def _saved(tensors: Sequence[Tensor]) -> Callable[[], None]:
    """A function that gives Tensors back the values that they have now."""
    before = [(tensor, tensor.value) for tensor in tensors]

    def restore() -> None:
        for tensor, value in before:
            tensor.value = value

    return restore


@dataclass
class Steps:
    """What `fit` does for each batch, and after each epoch."""

    model: Callable[..., Any]
    loss: Callable[..., Any]
    optimizer: Any
    metrics: Mapping[str, Callable[..., Any]]
    training: Rows
    validation: Rows | None
    patience: int | None
    scheduler: Any

    def __post_init__(self) -> None:
        params = self.optimizer.params
        self.reach = reach_of(self.model, self.loss, list(self.metrics.values()))
        is_trained = set(params).intersection
        has_weights = isinstance(self.model, Module) and self.model.parameters()
        if has_weights and not is_trained(self.reach.tensors):
            raise ValueError("the optimiser holds none of this model's parameters")
        if getattr(self.scheduler, "optimizer", self.optimizer) is not self.optimizer:
            raise ValueError("the scheduler was made for another optimiser than this one")
        # A module that is not trained, such as a teacher, stays in the mode that it is in.
        self._learners = [
            module
            for module in self.reach.outermost
            if module is self.model or is_trained(module.parameters())
        ]
        self.shuffle_state = keep_streams(self.optimizer, self.reach.generators)
        self._streams = [rng.state for rng in [*self.reach.generators, SHARED_GENERATOR]]
        others = set(self._own_tensors()).difference(params)
        self.weights = [t for t in dict.fromkeys([*params, *self.reach.tensors]) if t not in others]
        self.stopping = EarlyStopping(self.weights, self.patience) if self.patience else None
        self.evaluation = Evaluation(self.model, self.loss, self.metrics)
        self.in_batches: InBatches | None = None

    def _own_tensors(self) -> list[Tensor]:
        return reach_of(self.optimizer, self.scheduler).tensors

    def training_mode(self) -> AbstractContextManager[None]:
        """A model that is in training mode already keeps any parts that are not."""
        return self.reach.switching([m for m in self._learners if not m.training], True)

    @contextmanager
    def undoing_failure(self) -> Iterator[None]:
        restore = _saved([*self.weights, *self._own_tensors(), *self._streams])
        try:
            yield
        except Exception:
            restore()
            self.optimizer.zero_grad()
            raise

    @contextmanager
    def trying_out(self) -> Iterator[None]:
        """A block for running the model with no effect on the run, not even by a random draw."""
        restore = _saved([*self.weights, *self._streams])
        try:
            with self.reach.evaluating(), np.errstate(all="ignore"):
                yield
        finally:
            restore()

    def plan_evaluation(self, batch_size: int | None, memory: int, backend: str) -> None:
        """Hold the rows that are used all at once. So many bytes may be spent beyond a batch's."""
        measured = [self.training] if self._measures_training else []
        measured += [self.validation] if self.validation else []
        self.evaluation.look_at_labels(*measured)
        most = max((rows.count for rows in measured), default=0)
        if batch_size is not None and most > batch_size:
            with self.trying_out():
                sample = measured[-1].take(slice(batch_size))
                fitting = self.evaluation.rows_that_fit(sample, memory)
            if most > fitting:
                size = max(batch_size, fitting // 8)  # which stays in the cache
                self.in_batches = InBatches(self.evaluation, size, backend)
        is_whole = (batch_size or np.inf) >= self.training.count
        if is_whole or (self._measures_training and not self.in_batches):
            self.training = self.training.held()
        if self.validation and not self.in_batches:
            self.validation = self.validation.held()

    def score(self, output: Any, batch: Batch) -> Tensor:
        return score_of(self.loss, "the loss", output, batch, self.training.mean_weight).value

    def batch_loss(self, batch: Batch) -> Tensor:
        return self.score(self.model(batch.x), batch)

    def train(self, *rows: Tensor) -> Report:
        """Update the weights from some rows of each array, or from all if none are given."""
        loss = self.batch_loss(self.training.batch(rows) if rows else self.training.whole())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return Report(goes_on=abs(loss.detach()) < np.inf, measurements=[loss])

    @property
    def has_epoch_end(self) -> bool:
        return bool(self.metrics or self.validation or self.stopping) or self.scheduler is not None

    @property
    def is_steered(self) -> bool:
        """Whether the measured loss decides anything."""
        return self.stopping is not None or isinstance(self.scheduler, ReduceLROnPlateau)

    @property
    def _measures_training(self) -> bool:
        return bool(self.metrics) or (self.is_steered and not self.validation)

    def end_epoch(self) -> Report:
        """Measure the training rows' metrics, then the validation rows' loss and metrics."""
        measure = self.in_batches or self.evaluation.at_once
        with no_grad(), self.reach.evaluating():
            trained = measure(self.training) if self._measures_training else []
            validated = measure(self.validation) if self.validation else []
            go_on = self.stopping.goes_on((validated or trained)[0]) if self.stopping else True
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step((validated or trained)[0])
        elif self.scheduler is not None:
            self.scheduler.step()
        return Report(go_on, [*trained[1:], *validated])

    def note(self, history: History, losses: np.ndarray, measured: np.ndarray) -> None:
        """Add some epochs to a history. `measured` has a row from the end of each."""
        history.loss += losses.tolist()
        series = [history.metrics.setdefault(name, []) for name in self.metrics]
        if self.validation:
            series.append(history.validation_loss)
            series += [history.validation_metrics.setdefault(name, []) for name in self.metrics]
        for column, values in enumerate(series):
            values += measured[:, column].tolist()
