"""Choosing a network for encoded arrays, and training it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ... import nn
from ...core import Tensor
from ...training.fit import warn_of
from ...training.history import History
from .folds import make_folds, merged, race
from .problem import Problem, Run, outputs_of
from .settings import SECOND_ORDER, TRAINERS, Recipe


class _Template(NamedTuple):
    hidden: tuple[int, ...]
    activation: str
    trainer: str
    strength: float  # weight decay times the number of rows


# Another decay for the same network and trainer needs no new machine code.
_DEEP = _Template((64, 64), "relu", "adam", 0.1)
_SMOOTH = _Template((10,), "tanh", "lm", 0.03)
_LINEAR = _Template((), "identity", "lbfgs", 1)
_CANDIDATES = [
    _Template((64,), "relu", "adam", 0.1),
    _Template((64,), "relu", "adam", 10),
    _Template((32, 32), "silu", "adam", 0.1),
    _Template((32, 32), "silu", "adam", 2),
    _SMOOTH,
    _Template((10,), "tanh", "lm", 0.5),
    _Template((10,), "tanh", "lm", 5),
    _LINEAR,
    _Template((), "identity", "lbfgs", 30),
]

# The most `Problem.cells` for which all the folds are run, and all the candidates.
_SMALL, _MEDIUM = 600_000, 3_000_000
_DEAREST_STEP = 1e8  # multiplications, past which L-BFGS stands in for Levenberg-Marquardt


@dataclass
class Trained:
    model: nn.Module
    history: History  # of the first network, if the model is the mean of several
    description: str  # what was chosen, in a sentence or two


def train_network(
    x: np.ndarray,
    y: np.ndarray,
    classes: Sequence[int],
    recipe: Recipe,
    metrics: Mapping[str, Callable[..., Tensor]] | None = None,
    progress: bool | None = False,
    *,
    groups: np.ndarray | None = None,
) -> Trained:
    """Train on scaled inputs x of shape (rows, inputs), and y of shape (rows, targets).

    For regression, `classes` is empty and y holds scaled numbers. For classification it gives each
    target's number of classes, y holds class numbers, and the outputs are `class_blocks` of logits.
    Rows with the same number in `groups` stay in one validation fold.
    """
    problem = Problem(x, y, classes, metrics or {}, progress, recipe.balance)
    cells = problem.cells
    if recipe.hidden or recipe.build:  # a network larger than ours counts as a larger table
        cells = max(cells, len(x) * _weights(problem, recipe) // 64)
    folds = make_folds(y, bool(classes), recipe.seed, groups) if recipe.validate else []
    if cells > _SMALL:
        folds = folds[:1]
    if folds:
        templates = _CANDIDATES if cells <= _MEDIUM else [_DEEP, _LINEAR]
    else:
        templates = [_SMOOTH if recipe.validate else _DEEP]
    candidates = _candidates(templates, recipe, problem)

    def attempt(candidate: Recipe, fold: int) -> tuple[Run, np.ndarray]:
        held = folds[fold]
        run = problem.train(replace(candidate, seed=recipe.seed + fold), held)
        losses = problem.row_losses(Tensor(outputs_of(run.model, x[held])), y[held]).numpy()
        # Rows that chose the epoch flatter it, so charge for one fitted parameter, as Akaike does.
        return run, losses * (1 if run.history.best_epoch is None else 1 + 2 / len(held))

    if folds:
        winner, runs = race(candidates, len(folds), attempt)
    else:
        winner, runs = candidates[0], [problem.train(candidates[0])]
    if len(runs) > 1 and (recipe.hidden or not winner.hidden):
        # Only where the hidden sizes are ours can the folds' networks stand side by side.
        epochs = round(np.mean([run.epochs for run in runs]))
        runs = [problem.train(winner, stop_after=epochs if winner.hidden != () else None)]
    model = runs[0].model if recipe.build else merged([run.model for run in runs])
    description = _describe(winner, runs, model)
    if len(candidates) > 1:
        count = sum(map(len, folds))
        description += f" It was the best of {len(candidates)} on {count:,} validation rows."
    warn_of(runs[0].history.diagnoses)
    return Trained(model, runs[0].history, description)


def _candidates(templates: list[_Template], recipe: Recipe, problem: Problem) -> list[Recipe]:
    """The templates that agree with what the user has settled, completed by it."""
    trainer, rows = recipe.trainer, len(problem.x)
    if trainer == "auto" and (recipe.lr or recipe.batch_size or recipe.build):
        trainer = "adam"
    if trainer != "auto" or recipe.hidden or recipe.activation:
        templates = [template for template in templates if template.hidden]
    if trainer != "auto":
        is_second = trainer in SECOND_ORDER
        alike = [each for each in templates if (each.trainer in SECOND_ORDER) == is_second]
        templates = alike or [_SMOOTH if is_second else _DEEP]

    def completed(template: _Template) -> Recipe:
        decay = template.strength / rows if recipe.weight_decay is None else recipe.weight_decay
        candidate = replace(
            recipe,
            trainer=template.trainer if trainer == "auto" else trainer,
            weight_decay=decay,
        )
        if recipe.build:
            return candidate
        hidden = template.hidden if recipe.hidden is None else recipe.hidden
        activation = (recipe.activation or template.activation) if hidden else "identity"
        candidate = replace(candidate, hidden=hidden, activation=activation)
        if trainer == "auto" and template.trainer == "lm":
            weights = _weights(problem, candidate)
            # A step forms the normal equations from the Jacobian, then solves them.
            step_cost = (rows * problem.outputs + weights) * weights**2
            if problem.classes or step_cost > _DEAREST_STEP:
                return replace(candidate, trainer="lbfgs")
        return candidate

    return list(dict.fromkeys(completed(template) for template in templates))


def _weights(problem: Problem, recipe: Recipe) -> int:
    return sum(parameter.size for parameter in problem.network(recipe).parameters())


def _describe(winner: Recipe, runs: list[Run], model: nn.Module) -> str:
    shape = "Custom network"
    if not winner.build and isinstance(model, nn.MLP):
        sizes = "-".join(map(str, model.sizes))
        shape = f"Network {sizes} ({winner.activation})"
        if not winner.hidden:
            shape = f"Linear model {sizes}"
    if len(runs) > 1:
        shape += f", the mean of {len(runs)} of size {'-'.join(map(str, runs[0].model.sizes))}"
    epochs = sorted({run.epochs for run in runs})
    span = f"{epochs[0]} to {epochs[-1]}" if len(epochs) > 1 else str(epochs[0])
    noun = "epoch" if epochs == [1] else "epochs"
    return (
        f"{shape}, trained by {TRAINERS[winner.trainer]} for {span} {noun} "
        f"with weight decay {winner.weight_decay:.2g}."
    )
