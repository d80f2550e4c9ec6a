"""A network with its loss and its fold, in the form in which `fit_many` trains it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...core import Tensor
from .candidates import Candidate
from .ensemble import answers_of, class_blocks
from .folds import NEVER

NO_FOLD = NEVER - 1  # what a network holds out if it trains on all the rows


class Rows(NamedTuple):
    x: Any
    y: Any
    fold: Any
    weight: Any

    def padded(self, batch_size: int) -> "Rows":
        """In whole batches, since a short one would need machine code of its own."""
        count = len(self.x)
        places = np.arange(count + -count % batch_size)
        padded = Rows(*(part[places % count] for part in self))
        padded.weight[count:] = 0
        return padded


class Learner(nn.Module):
    """A network with its loss on each row. It trains outside its fold, and is evaluated inside.

    All the folds' learners can then be fed the same batches, as `fit_many` feeds them.
    """

    def __init__(
        self,
        network: Any,
        candidate: Candidate,
        classes: Sequence[int],
        fold: int,
        training: Rows,
        validation: Rows,
    ) -> None:
        self.network, self.classes = network, list(classes)
        self.trainer, self.validates = candidate.recipe.trainer, candidate.recipe.validate
        self.fold = Tensor(np.float32(fold))
        self.lasso = Tensor(np.float32(candidate.lasso)) if candidate.lasso else None
        self.training_share = Tensor(np.mean(training.weight * (training.fold != fold)))
        self.validation_share = self.training_share
        if fold != NO_FOLD:
            self.validation_share = Tensor(np.mean(validation.weight * (validation.fold == fold)))

    def forward(self, rows: Rows) -> Any:
        if self.training or not self.validates:
            weights = rows.weight * (rows.fold != self.fold) / self.training_share
        else:
            weights = rows.weight * (rows.fold == self.fold) / self.validation_share
        outputs = self.network(rows.x)
        errors = errors_of(answers_of(outputs, self.classes), rows.y, self.classes)
        if self.trainer == "lm":  # which needs the errors themselves
            return errors * np.sqrt(weights)[:, None]
        loss = objective = (errors**2).sum(axis=1) * weights
        if self.classes:
            blocks = enumerate(class_blocks(self.classes))
            entropies = (nn.cross_entropy(outputs[:, b], rows.y[:, k], "none") for k, b in blocks)
            objective = sum(entropies) * weights
        if self.lasso is not None:
            objective = objective + self.lasso * abs(self.network[0].weight).sum()
        if self.trainer == "lbfgs" or not self.validates:
            return objective
        # The objective gives the gradient, but the squared error is shown and picks the epoch.
        # Cross-entropy would stop too soon, at the first few rows that are confidently wrong.
        return loss.detach() + (objective - objective.detach())

    def measure(self, metric: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda _losses, rows: metric(self.network(rows.x), rows.y)


def mean_loss(by_row: Tensor, _rows: Rows) -> Tensor:
    """Of what a Learner gives: each row's loss, or each row's errors."""
    return (by_row if by_row.ndim == 1 else (by_row**2).sum(axis=1)).mean()


def errors_of(answers: Any, y: Any, classes: Sequence[int]) -> Any:
    if not classes:
        return (answers - y) / y.shape[1] ** 0.5
    chosen = [y[:, k, None] == np.arange(count) for k, count in enumerate(classes)]
    return answers - np.concatenate(chosen, axis=1)
