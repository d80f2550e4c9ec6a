"""Encoded rows, their loss, and the training of one network on them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import nn, optim
from ...core import Tensor, no_grad
from ...core.tensor import wrap
from ...training.epochs import Epochs
from ...training.fit import run_steps
from ...training.history import History
from ...training.rows import Batch, Rows
from ...training.steps import Steps
from .settings import SECOND_ORDER, Recipe

_BLOCK = 8192


def class_blocks(classes: Sequence[int]) -> list[slice]:
    """The output columns that hold each target's logits."""
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(classes)])]


def outputs_of(model: nn.Module, x: np.ndarray) -> np.ndarray:
    """The model's outputs in float64, worked out a block of rows at a time to bound memory."""
    with no_grad():
        blocks = np.split(x, range(_BLOCK, len(x), _BLOCK))
        parts = [model(Tensor(np.asarray(block, float, order="C"))).numpy() for block in blocks]
    return np.concatenate(parts, dtype=float)


class Run(NamedTuple):
    model: Any
    history: History

    @property
    def epochs(self) -> int:
        """How many epochs lie behind the weights that were kept."""
        best = self.history.best_epoch
        return len(self.history.loss) if best is None else best + 1


class _Plan(NamedTuple):
    optimizer: optim.Optimizer
    epochs: int
    patience: int
    batch_size: int | None = None
    scheduler: Any = None


@dataclass
class Problem:
    x: np.ndarray
    y: np.ndarray
    classes: Sequence[int]
    metrics: Mapping[str, Callable[..., Tensor]]
    progress: bool | None
    balance: bool = False

    @property
    def outputs(self) -> int:
        return sum(self.classes) or self.y.shape[1]

    @property
    def cells(self) -> int:
        """A measure of what an epoch costs, in which the hidden layers count as 50 columns."""
        return len(self.x) * (self.x.shape[1] + self.outputs + 50)

    def row_losses(self, output: Tensor, y: Any) -> Any:
        if not self.classes:
            return nn.mse_loss(output, y, "none").mean(axis=1)
        blocks = enumerate(class_blocks(self.classes))
        return sum(
            nn.cross_entropy(output[:, block], y[:, k], "none", weight=self._class_weights(k))
            for k, block in blocks
        )

    def _class_weights(self, target: int) -> np.ndarray | None:
        counts = np.bincount(self.y[:, target], minlength=self.classes[target])
        return counts.mean() / np.maximum(counts, 1) if self.balance else None

    def train(
        self, recipe: Recipe, held: np.ndarray | None = None, stop_after: int | None = None
    ) -> Run:
        """Train one network to a complete recipe, on all the rows but those that are `held`."""
        model = self.network(recipe)
        forward, loss = model, lambda output, y: self.row_losses(output, y).mean()
        if recipe.trainer == "lm" and self.classes:
            forward, loss = nn.Sequential(model, self._probabilities), self._brier_score
        dtype = model.parameters()[0].dtype
        arrays = [
            self.x.astype(dtype, copy=False),
            self.y if self.classes else self.y.astype(dtype),
        ]
        x, y = map(wrap, arrays)
        training, validation = Rows(Batch(x, (y,))), None
        if held is not None:
            kept = np.delete(np.arange(len(x)), held)
            training, validation = (Rows(training.source, wrap(rows)) for rows in (kept, held))
        plan = self._plan(recipe, model.parameters(), training.count)
        # A linear model has one minimum, and weight decay alone keeps it from overfitting.
        patience = plan.patience if validation and recipe.hidden != () else None
        steps = Steps(
            forward,
            loss,
            plan.optimizer,
            self.metrics,
            training,
            validation,
            patience,
            plan.scheduler,
        )
        history = run_steps(
            steps,
            Epochs(stop_after or plan.epochs, plan.batch_size, True, recipe.seed, self.progress),
        )
        return Run(model.eval(), history)

    def network(self, recipe: Recipe) -> nn.Module:
        if recipe.build:
            return recipe.build(self.x.shape[1], self.outputs, recipe.seed)
        # Noisy gradient steps lose nothing in float32, and run twice as fast.
        dtype = np.float64 if recipe.trainer in SECOND_ORDER else np.float32
        sizes = [self.x.shape[1], *(recipe.hidden or ()), self.outputs]
        return nn.MLP(sizes, recipe.activation or "identity", recipe.seed, dtype=dtype)

    def _plan(self, recipe: Recipe, params: list, rows: int) -> _Plan:
        decay = recipe.weight_decay or 0.0
        if recipe.trainer in SECOND_ORDER:
            most = 100 if recipe.trainer == "lm" else 400
            optimizer = SECOND_ORDER[recipe.trainer](params, weight_decay=decay, tolerance=1e-6)
            return _Plan(optimizer, recipe.epochs or most, most // 8)
        batch_size = recipe.batch_size or 32 * int(np.clip(len(self.x) // 4000, 1, 8))
        while not recipe.batch_size and rows % batch_size == 1:  # BatchNorm refuses a single row
            batch_size += 1
        # Fewer epochs for a larger table, but enough of them for some 4,000 updates.
        usual = max(np.clip(6e7 / self.cells, 10, 200), min(4000 * batch_size / rows, 1000))
        epochs = recipe.epochs or int(usual)
        # Adam moves every weight by about its rate, and a unit with many inputs feels them all.
        widest = max(p.shape[-1] if p.ndim > 1 else 1 for p in params)
        lr = recipe.lr or min(0.01, 0.1 / widest**0.5)
        if recipe.trainer == "sgd":
            descent: optim.Optimizer = optim.SGD(params, lr, 0.9, weight_decay=decay)
        else:
            descent = optim.Adam(params, lr, weight_decay=decay)
        scheduler = optim.lr_scheduler.CosineAnnealingLR(descent, epochs)
        return _Plan(descent, epochs, max(10, epochs // 4), batch_size, scheduler)

    # Levenberg-Marquardt needs squared errors. Those of the probabilities leave the outputs logits.

    def _probabilities(self, logits: Tensor) -> Any:
        blocks = class_blocks(self.classes)
        return np.concatenate([nn.softmax(logits[:, block], 1) for block in blocks], axis=1)

    def _brier_score(self, probabilities: Tensor, y: Tensor) -> Tensor:
        chosen = [y[:, k, None] == np.arange(count) for k, count in enumerate(self.classes)]
        return nn.mse_loss(probabilities, np.concatenate(chosen, axis=1), "sum") / len(y)
