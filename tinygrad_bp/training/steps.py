"""The steps of training and early stopping, as plain Tensor code. `fit` compiles them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Tensor, as_tensor, no_grad
from ..nn import Module
from ..optim.lr_scheduler import ReduceLROnPlateau
from ..staging.loop import Report
from .history import History


@contextmanager
def mode(model: Any, training: bool) -> Iterator[None]:
    """Switch a model to training or evaluation for a while, unless it is there already."""
    modules = model.modules() if isinstance(model, Module) else []
    before = [(module, module.training) for module in modules]
    try:
        if modules and not (training and model.training):
            model.train(training)
        for module in modules:  # an attribute that first appeared within a step would be a change
            module.training = module.training
        yield
    finally:
        for module, was_training in before:
            module.training = was_training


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
            weight.assign(best)


@dataclass
class Steps:
    """What `fit` does for each batch, and after each epoch."""

    model: Callable[..., Any]
    loss: Callable[..., Any]
    optimizer: Any
    metrics: Mapping[str, Callable[..., Any]]
    training: Sequence[Tensor]  # x, and y if there is one
    validation: Sequence[Tensor]
    patience: int | None
    scheduler: Any

    def __post_init__(self) -> None:
        params = self.optimizer.params
        owned = self.model.named_tensors().values() if isinstance(self.model, Module) else ()
        self.weights = list({id(t): t for t in [*params, *owned]}.values())
        if owned and len(self.weights) == len(params) + len(owned):
            raise ValueError("the optimiser holds none of this model's parameters")
        self.stopping = EarlyStopping(self.weights, self.patience) if self.patience else None

    def score(self, output: Any, *y: Tensor) -> Tensor:
        return _scalar(self.loss(output, *y), "the loss")

    def batch_loss(self, *batch: Tensor) -> Tensor:
        x, *y = batch or map(Tensor.detach, self.training)  # a model may update x in place
        return self.score(self.model(x), *y)

    def train(self, *batch: Tensor) -> Report:
        """Update the weights from one batch, or from all the rows if none is given."""
        loss = self.batch_loss(*batch)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return Report(goes_on=abs(loss.detach()) < np.inf, measurements=[loss])

    @property
    def has_epoch_end(self) -> bool:
        return bool(self.metrics or self.validation or self.stopping) or self.scheduler is not None

    def end_epoch(self) -> Report:
        """Measure the training rows' metrics, then the validation rows' loss and metrics."""
        plateau = isinstance(self.scheduler, ReduceLROnPlateau)
        with no_grad(), mode(self.model, training=False):
            needed = self.metrics or ((self.stopping or plateau) and not self.validation)
            trained = self._measure(*self.training) if needed else []
            validated = self._measure(*self.validation) if self.validation else []
            go_on = self.stopping.goes_on((validated or trained)[0]) if self.stopping else True
        if plateau:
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

    def _measure(self, x: Tensor, *y: Tensor) -> list[Tensor]:
        output = self.model(x.detach())
        functions = [("the loss", self.loss), *self.metrics.items()]
        return [_scalar(function(output, *y), name) for name, function in functions]


def _scalar(value: Any, name: str) -> Tensor:
    tensor = as_tensor(value)
    if tensor.size != 1:
        raise ValueError(f"{name} must be one number, not an array of shape {tensor.shape}")
    return tensor.reshape(()) if tensor.shape else tensor
