"""Trainer: a model with all that trains it, its modes, and what ends each epoch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Tensor, enable_grad, no_grad
from ..core.modes import setting
from ..core.trees import leaves
from ..nn import Module
from ..nn.randomness import SHARED_GENERATOR
from ..nn.sequences import BATCH_ROWS
from ..optim.lr_scheduler import ReduceLROnPlateau
from ..staging.loop import Report
from .batch_step import BatchStep
from .batched import BatchedEvaluation
from .early_stopping import EarlyStopping, buffers_of
from .evaluation import Evaluation, compiled_caller
from .history import History
from .reach import reach_of
from .rows import Rows
from .streams import keep_streams


def _saved(tensors: Sequence[Tensor]) -> Callable[[], None]:
    """A function that gives Tensors back the values that they have now."""
    before = [(tensor, tensor.value) for tensor in tensors]

    def restore() -> None:
        for tensor, value in before:
            tensor.value = value

    return restore


@dataclass
class Trainer:
    """`fit` makes one for a run, and `fit_many` one for each model."""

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
        self._check_parts()
        optimised = set(params)
        # A module that is not trained, such as a teacher, stays in the mode that it is in.
        self._trained_modules = [
            module
            for module in self.reach.outermost
            if module is self.model or not optimised.isdisjoint(module.parameters())
        ]
        self.shuffle_state = keep_streams(self.optimizer, self.reach.generators)
        self._streams = [rng.state for rng in [*self.reach.generators, SHARED_GENERATOR]]
        # Early stopping must not wind back an optimiser that the model happens to reach.
        others = set(self._own_tensors() if self.patience else ()).difference(params)
        self.weights = [t for t in dict.fromkeys([*params, *self.reach.tensors]) if t not in others]
        self.stopping = None
        if self.patience:
            buffers = buffers_of(self.reach.modules)
            self.stopping = EarlyStopping(self.weights, buffers, self.patience)
        self.evaluation = Evaluation(self.model, self.loss, self.metrics)
        self.in_batches: BatchedEvaluation | None = None

    def _check_parts(self) -> None:
        has_weights = isinstance(self.model, Module) and self.model.parameters()
        if has_weights and set(self.optimizer.params).isdisjoint(self.reach.tensors):
            raise ValueError("the optimiser holds none of this model's parameters")
        if getattr(self.scheduler, "optimizer", self.optimizer) is not self.optimizer:
            raise ValueError("the scheduler was made for another optimiser than this one")
        if isinstance(self.scheduler, ReduceLROnPlateau) and self.scheduler.mode == "max":
            raise ValueError(
                'fit gives ReduceLROnPlateau the loss, so it needs mode="min". To follow a metric, '
                "step the scheduler in a callback."
            )

    def _own_tensors(self) -> list[Tensor]:
        held = leaves(list(getattr(self.optimizer, "__dict__", {}).values()))
        scheduled = [] if self.scheduler is None else reach_of(self.scheduler).tensors
        return [self.shuffle_state, *(x for x in held if isinstance(x, Tensor)), *scheduled]

    @contextmanager
    def training_mode(self, batch_size: int | None) -> Iterator[None]:
        """A model that is in training mode already keeps any parts that are not."""
        idle = [module for module in self._trained_modules if not module.training]
        rows = min(batch_size or self.training.count, self.training.count)
        with enable_grad(), self.reach.switching(idle, True), setting(BATCH_ROWS, rows):
            yield

    @contextmanager
    def undoing_failure(self) -> Iterator[None]:
        restore = _saved([*self.weights, *self._own_tensors(), *self._streams])
        buffers = buffers_of(self.reach.modules)
        try:
            yield
        except Exception:
            restore()
            for tensor, (module, name) in buffers.items():
                setattr(module, name, tensor)
            self.optimizer.zero_grad()
            raise

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        """A block for running the model with no effect on the run, not even by a random draw."""
        restore = _saved([*self.weights, *self._streams])
        try:
            with self.reach.evaluating(), np.errstate(all="ignore"):
                yield
        finally:
            restore()

    def plan_evaluation(self, batch_size: int | None, memory: int, backend: str) -> None:
        """Evaluate in batches if all the rows at once would take over `memory` bytes.

        Rows that are used all at once are copied into memory.
        """
        measured = [self.training] if self._measures_training else []
        measured += [self.validation] if self.validation else []
        if measured and (self.metrics or batch_size):
            with no_grad(), self.dry_run():
                self.evaluation.configure_class_metrics(measured, batch_size)
                if batch_size:
                    self.in_batches = self._in_batches(measured, batch_size, memory, backend)
        is_whole = (batch_size or np.inf) >= self.training.count
        if is_whole or (self._measures_training and not self.in_batches):
            self.training = self.training.in_memory()
        if self.validation and not self.in_batches:
            self.validation = self.validation.in_memory()

    def _in_batches(
        self, sets: list[Rows], size: int, memory: int, backend: str
    ) -> BatchedEvaluation | None:
        """None if all the rows are to go at once."""
        most = max(rows.count for rows in sets)
        states = [state.value for state in self._streams]
        if most <= size:
            return None
        fitting = self.evaluation.rows_that_fit(sets[-1].take(slice(size)), memory)
        if most <= fitting:
            return None

        def has_drawn() -> bool:
            return any(
                now.value is not then for now, then in zip(self._streams, states, strict=True)
            )

        # An eighth of that stays in the cache.
        batched = BatchedEvaluation(
            self.evaluation, max(size, fitting // 8), compiled_caller(backend)
        )
        return batched if batched.choose_methods(sets, has_drawn) else None

    @property
    def batch_step(self) -> BatchStep:
        return BatchStep(self.model, self.loss, self.optimizer, self.training)

    @property
    def has_epoch_end(self) -> bool:
        return bool(self.metrics or self.validation or self.stopping) or self.scheduler is not None

    @property
    def depends_on_loss(self) -> bool:
        """Whether the measured loss decides anything."""
        return self.stopping is not None or isinstance(self.scheduler, ReduceLROnPlateau)

    @property
    def _measures_training(self) -> bool:
        return bool(self.metrics) or (self.depends_on_loss and not self.validation)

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

    def record(self, history: History, losses: np.ndarray, measured: np.ndarray) -> None:
        """Add some epochs to a history. `measured` has a row from the end of each."""
        history.loss += losses.tolist()
        series = [history.metrics.setdefault(name, []) for name in self.metrics]
        if self.validation:
            series.append(history.validation_loss)
            series += [history.validation_metrics.setdefault(name, []) for name in self.metrics]
        for column, values in enumerate(series):
            values += measured[:, column].tolist()
