"""Rows in folds, and the training of many candidates on many folds at once."""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ... import nn, optim
from ...core import Tensor
from ...training.diagnosis import TrainingWarning
from ...training.history import History
from ...training.many import fit_many
from .candidates import Candidate, usual_epochs
from .encodings import Encodings
from .ensemble import answers_of, class_blocks, outputs_of
from .folds import NEVER
from .settings import SECOND_ORDER, Recipe

Metrics = Mapping[str, Callable[..., Tensor]]
_NO_FOLD = NEVER - 1  # what a network holds out if it trains on all the rows
_MOST_STACKED = 1_000_000  # weights; more gain nothing by training at once


class Run(NamedTuple):
    network: Any  # which reads what its candidate's encoder gives
    history: History

    @property
    def epochs(self) -> int:
        """How many epochs lie behind the weights that were kept."""
        best = self.history.best_epoch
        return len(self.history.loss) if best is None else best + 1


class Tried(NamedTuple):
    candidate: Candidate
    runs: list[Run]  # one for each fold
    answers: np.ndarray  # for each validation row, from the run that held it out; NaN if diverged


class _Rows(NamedTuple):
    x: Any
    y: Any
    fold: Any
    weight: Any


@dataclass
class Problem:
    x: np.ndarray
    y: np.ndarray
    classes: Sequence[int]
    folds: np.ndarray  # each row's, or NEVER
    balance: bool = False
    progress: bool | None = False

    def __post_init__(self) -> None:
        self.outputs = sum(self.classes) or self.y.shape[1]
        self.held = np.flatnonzero(self.folds != NEVER)
        self.weights = np.ones(len(self.y), np.float32)
        if self.balance and self.classes:
            rarities = np.mean([1 / np.bincount(labels)[labels] for labels in self.y.T], axis=0)
            self.weights[:] = rarities / rarities.mean()

    @functools.cached_property
    def encodings(self) -> Encodings:
        return Encodings(self.x)

    def losses(self, answers: np.ndarray) -> np.ndarray:
        """Each validation row's squared error, which for classes is its Brier score."""
        errors = _errors(answers, self.y[self.held], self.classes)
        return (errors**2).sum(axis=1) * self.weights[self.held]

    def cross_validate(self, candidates: Sequence[Candidate]) -> list[Tried]:
        """Train each candidate without each fold, which stops it early if its recipe validates."""
        folds, tried = self.folds[self.held], {}
        for pack in packs(candidates):
            runs = iter(self._train(pack, range(folds.max() + 1)))
            for candidate in pack:
                own = [next(runs) for _ in range(folds.max() + 1)]
                answers = np.full((len(folds), self.outputs), np.nan)
                for fold, (network, history) in enumerate(own):
                    if not history.diverged:
                        rows = self.x[self.held[folds == fold]]
                        answers[folds == fold] = self._answers(candidate, network, rows)
                tried[candidate] = Tried(candidate, own, answers)
        return [tried[candidate] for candidate in candidates]

    def train(self, candidate: Candidate, metrics: Metrics, stop_after: int | None = None) -> Run:
        """Train one network on all the rows."""
        alone = replace(candidate, recipe=replace(candidate.recipe, validate=False))
        return self._train([alone], [_NO_FOLD], metrics, stop_after)[0]

    def _answers(self, candidate: Candidate, network: nn.Module, x: np.ndarray) -> np.ndarray:
        encoder = self.encodings[candidate.encoding].encoder
        with np.errstate(all="ignore"):
            return outputs_of(lambda x: answers_of(network(encoder(x)), self.classes), x)

    def _train(
        self,
        pack: Sequence[Candidate],
        folds: Sequence[int],
        metrics: Metrics | None = None,
        stop_after: int | None = None,
    ) -> list[Run]:
        """A run for each candidate and each fold in turn."""
        recipe, encoding = pack[0].recipe, self.encodings[pack[0].encoding]
        # Noisy gradient steps lose nothing in float32, and run twice as fast.
        dtype = np.float64 if recipe.trainer in SECOND_ORDER or recipe.build else np.float32
        x = self.x if recipe.build else outputs_of(encoding, self.x, dtype)
        y = self.y if self.classes else self.y.astype(dtype)
        rows = _Rows(x, y, self.folds.astype(np.float32), self.weights)
        epochs, batch_size = self._schedule(recipe)
        is_all_held = len(self.held) == len(x)
        if is_all_held and folds[0] != _NO_FOLD and batch_size and not recipe.batch_size:
            rows = _padded(rows, batch_size)
        validation = rows if is_all_held else _Rows(*(part[self.held] for part in rows))
        # A linear model has one minimum, and weight decay alone keeps it from overfitting.
        stops_early = recipe.validate and recipe.hidden != ()

        learners, optimizers = [], []
        for candidate in pack:
            for fold in folds:
                network = self._network(candidate.recipe, x.shape[1], max(fold, 0), dtype)
                learners.append(_Learner(network, candidate, self.classes, fold, rows, validation))
                optimizers.append(_optimizer(candidate.recipe, network.parameters()))
        histories = []
        weights = sum(parameter.size for parameter in learners[0].parameters())
        step = 1 if recipe.build else max(1, _MOST_STACKED // weights)  # ours are sure to stack
        for start in range(0, len(learners), step):
            together, own = learners[start : start + step], optimizers[start : start + step]
            schedulers = [
                optim.lr_scheduler.CosineAnnealingLR(o, epochs) for o in own if batch_size
            ]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", TrainingWarning)  # only the winner's matter
                histories += fit_many(
                    together,
                    rows,
                    rows,
                    loss=_sum_of_squares if recipe.trainer == "lm" else _mean,
                    optimizers=own,
                    schedulers=schedulers or None,
                    epochs=stop_after or epochs,
                    batch_size=batch_size,
                    seed=recipe.seed,
                    validation=(validation, validation) if stops_early else None,
                    patience=max(10, epochs // (3 if batch_size else 8)) if stops_early else None,
                    metrics={n: together[0].measure(m) for n, m in (metrics or {}).items()},
                    progress=self.progress,
                )
        finished = (lambda network: network.eval()) if recipe.build else encoding.absorbed
        return [Run(finished(each.network), h) for each, h in zip(learners, histories, strict=True)]

    def _network(self, recipe: Recipe, inputs: int, fold: int, dtype: Any) -> nn.Module:
        if recipe.build:
            return recipe.build(inputs, self.outputs, recipe.seed + fold)
        sizes = [inputs, *(recipe.hidden or ()), self.outputs]
        return nn.MLP(sizes, recipe.activation or "identity", recipe.seed + fold, dtype=dtype)

    def _schedule(self, recipe: Recipe) -> tuple[int, int | None]:
        """The most epochs, and the batch size if the trainer takes batches."""
        rows = len(self.x)
        if recipe.trainer in SECOND_ORDER:
            return recipe.epochs or (100 if recipe.trainer == "lm" else 400), None
        batch_size = recipe.batch_size or 2 ** int(np.clip(np.log2(3 * rows**0.5), 5, 8))
        # BatchNorm refuses a last batch of a single row.
        while not recipe.batch_size and rows > batch_size and rows % batch_size == 1:
            batch_size += 1
        return recipe.epochs or usual_epochs(rows, effort=4), batch_size


def packs(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Those that differ only in rates and penalties, and so can train side by side."""
    found = defaultdict(list)
    for candidate in dict.fromkeys(candidates):
        form = replace(candidate.recipe, lr=None, weight_decay=None)
        found[form, candidate.encoding, bool(candidate.lasso)].append(candidate)
    return list(found.values())


def _padded(rows: _Rows, batch_size: int) -> _Rows:
    """In whole batches, since a short one would need machine code of its own."""
    count = len(rows.x)
    places = np.arange(count + -count % batch_size)
    padded = _Rows(*(part[places % count] for part in rows))
    padded.weight[count:] = 0
    return padded


def _optimizer(recipe: Recipe, params: list) -> optim.Optimizer:
    decay = float(recipe.weight_decay or 0)
    if recipe.trainer in SECOND_ORDER:
        return SECOND_ORDER[recipe.trainer](params, weight_decay=decay, tolerance=1e-6)
    # Adam moves every weight by about its rate, and a unit with many inputs feels them all.
    widest = max(p.shape[-1] if p.ndim > 1 else 1 for p in params)
    if recipe.trainer == "sgd":
        return optim.SGD(
            params, float(recipe.lr or min(0.01, 0.1 / widest**0.5)), 0.9, weight_decay=decay
        )
    return optim.Adam(params, float(recipe.lr or min(0.03, 0.15 / widest**0.5)), weight_decay=decay)


class _Learner(nn.Module):
    """A network with its loss on each row. It trains outside its fold, and is evaluated inside.

    All the folds' learners can then be fed the same batches, as `fit_many` feeds them.
    """

    def __init__(
        self,
        network: nn.Module,
        candidate: Candidate,
        classes: Sequence[int],
        fold: int,
        training: _Rows,
        validation: _Rows,
    ) -> None:
        self.network, self.classes = network, list(classes)
        self.trainer, self.validates = candidate.recipe.trainer, candidate.recipe.validate
        self.fold = Tensor(np.float32(fold))
        self.lasso = Tensor(np.float32(candidate.lasso)) if candidate.lasso else None
        self.training_share = Tensor(np.mean(training.weight * (training.fold != fold)))
        self.validation_share = self.training_share
        if fold != _NO_FOLD:
            self.validation_share = Tensor(np.mean(validation.weight * (validation.fold == fold)))

    def forward(self, rows: _Rows) -> Any:
        if self.training or not self.validates:
            weights = rows.weight * (rows.fold != self.fold) / self.training_share
        else:
            weights = rows.weight * (rows.fold == self.fold) / self.validation_share
        outputs = self.network(rows.x)
        errors = _errors(answers_of(outputs, self.classes), rows.y, self.classes)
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


def _errors(answers: Any, y: Any, classes: Sequence[int]) -> Any:
    if not classes:
        return (answers - y) / y.shape[1] ** 0.5
    chosen = [y[:, k, None] == np.arange(count) for k, count in enumerate(classes)]
    return answers - np.concatenate(chosen, axis=1)


def _mean(losses: Tensor, _rows: _Rows) -> Tensor:
    return losses.mean()


def _sum_of_squares(errors: Tensor, _rows: _Rows) -> Tensor:
    return (errors**2).sum(axis=1).mean()
