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
from ...training.fit import Diverged
from ...training.history import History
from ...training.many import fit_many
from .candidates import Candidate, Template, candidates_for, usual_epochs
from .encodings import Encodings
from .ensemble import answers_of, outputs_of
from .folds import NEVER
from .learner import NO_FOLD, Learner, Rows, errors_of, mean_loss
from .settings import SECOND_ORDER, Recipe

Metrics = Mapping[str, Callable[..., Tensor]]
_MOST_STACKED = 1_000_000  # weights; more gain nothing by training at once


class Run(NamedTuple):
    network: Any  # which reads what its candidate's encoder gives
    history: History

    @property
    def epochs(self) -> int:
        """How many epochs lie behind the weights that were kept."""
        best = self.history.best_epoch
        return len(self.history.loss) if best is None else best + 1

    def require_sound(self) -> None:
        if self.history.diverged:
            raise Diverged(self.history.diagnoses[0])


@dataclass
class Tried:
    candidate: Candidate
    runs: list[Run]  # one for each fold
    answers: np.ndarray  # for each validation row, from the run that held it out; NaN if diverged

    @functools.cached_property
    def history(self) -> History:
        """The mean of the runs' curves. One that ended sooner counts with its last losses."""
        histories = [run.history for run in self.runs]
        epochs = max(len(history.loss) for history in histories)

        def mean(curves: list[list[float]]) -> list[float]:
            padded = [np.pad(curve, (0, epochs - len(curve)), "edge") for curve in curves if curve]
            return np.mean(padded, axis=0).tolist() if padded else []

        validation = mean([history.validation_loss for history in histories])
        return replace(
            histories[0],
            loss=mean([history.loss for history in histories]),
            validation_loss=validation,
            best_epoch=int(np.nan_to_num(validation, nan=np.inf).argmin()) if validation else None,
        )

    @functools.cached_property
    def optimism(self) -> float:
        """How much the folds flatter it, by each choosing its own epoch and not one for all."""
        if self.history.best_epoch is None:
            return 0.0
        own = [min(run.history.validation_loss, default=np.inf) for run in self.runs]
        return max(0.0, self.history.validation_loss[self.history.best_epoch] - float(np.mean(own)))


@dataclass
class Problem:
    x: np.ndarray
    y: np.ndarray
    classes: Sequence[int]
    folds: np.ndarray  # each row's, or NEVER
    balance: bool = False
    progress: bool | None = False
    groups: np.ndarray | None = None  # by default each row stands alone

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
        errors = errors_of(answers, self.y[self.held], self.classes)
        return (errors**2).sum(axis=1) * self.weights[self.held]

    def by_group(self, losses: np.ndarray) -> np.ndarray:
        """The sums of the validation rows' losses, since only groups are independent evidence."""
        if self.groups is None:
            return losses
        return np.bincount(np.unique(self.groups[self.held], return_inverse=True)[1], losses)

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
        (run,) = self._train([alone], [NO_FOLD], metrics, stop_after)
        run.require_sound()
        return run

    def candidates(self, templates: list[Template], recipe: Recipe) -> list[Candidate]:
        rows, inputs = self.x.shape
        found = candidates_for(templates, recipe, rows, inputs, self.outputs)
        for k, candidate in enumerate(found):
            if candidate.encoding in ("bounded", "unskewed") and not self.encodings.skewed:
                found[k] = replace(candidate, encoding="plain")
        return list(dict.fromkeys(found))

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
        rows = Rows(x, y, self.folds.astype(np.float32), self.weights)
        epochs, batch_size = self._schedule(recipe)
        is_all_held = len(self.held) == len(x)
        if is_all_held and folds[0] != NO_FOLD and batch_size and not recipe.batch_size:
            rows = rows.padded(batch_size)
        validation = rows if is_all_held else Rows(*(part[self.held] for part in rows))
        # A linear model has one minimum, and weight decay alone keeps it from overfitting.
        stops_early = recipe.validate and recipe.hidden != ()

        learners, optimizers = [], []
        for candidate in pack:
            for fold in folds:
                network = self._network(candidate.recipe, x.shape[1], max(fold, 0), dtype)
                learners.append(Learner(network, candidate, self.classes, fold, rows, validation))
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
                    loss=mean_loss,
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


def _optimizer(recipe: Recipe, params: list) -> optim.Optimizer:
    decay = float(recipe.weight_decay or 0)
    if recipe.trainer in SECOND_ORDER:
        return SECOND_ORDER[recipe.trainer](params, weight_decay=decay, tolerance=1e-6)
    # Adam moves every weight by about its rate, and a unit with many inputs feels them all.
    widest = max(p.shape[-1] if p.ndim > 1 else 1 for p in params)
    rate = float(recipe.lr or np.clip(0.9 / widest, 0.002, 0.03))
    if recipe.trainer == "sgd":
        return optim.SGD(params, rate if recipe.lr else rate / 3, 0.9, weight_decay=decay)
    return optim.Adam(params, rate, weight_decay=decay)
