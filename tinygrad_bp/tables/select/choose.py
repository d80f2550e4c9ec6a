"""Choosing a model for encoded arrays by cross-validation, and training it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ... import nn
from ...training.fit import warn_of
from ...training.history import History
from .candidates import DEEP, SMOOTH
from .contest import Choice, cells, choose
from .description import Part, describe
from .ensemble import Ensemble
from .folds import NEVER, copies, make_folds
from .problem import Metrics, Problem
from .settings import Recipe

_SMALL = 600_000  # the most `cells` for which all the folds are run


@dataclass
class Trained:
    model: nn.Module
    history: History  # the mean of the folds' curves, for the candidate with the largest share
    description: str  # what was chosen, in a few sentences


def train_network(
    x: np.ndarray,
    y: np.ndarray,
    classes: Sequence[int],
    recipe: Recipe,
    metrics: Metrics | None = None,
    progress: bool | None = False,
    *,
    groups: np.ndarray | None = None,
) -> Trained:
    """Train on scaled inputs x of shape (rows, inputs), and y of shape (rows, targets).

    For regression, `classes` is empty and y holds scaled numbers. For classification it gives each
    target's number of classes, y holds class numbers, and the outputs are `class_blocks` of logits.
    Rows with the same number in `groups` stay in one validation fold. By default, copies do.
    """
    folds = np.full(len(x), NEVER)
    if recipe.validate:
        groups = copies(x, y) if groups is None else groups
        folds = make_folds(y, bool(classes), groups, recipe.seed)
    if cells(x, sum(classes) or y.shape[1], recipe) > _SMALL:
        folds[folds > 0] = NEVER
    problem = Problem(x, y, classes, folds, recipe.balance, progress, groups)
    if not len(problem.held):
        (candidate,) = problem.candidates([SMOOTH if recipe.validate else DEEP], recipe)
        run = problem.train(candidate, metrics or {})
        return _trained(problem, [Part(candidate, [run])], run.history, "")

    choice = choose(problem, recipe)
    parts, history = _finish(problem, choice, recipe, metrics or {})
    among = f"{choice.rivals} candidates on {len(problem.held):,} validation rows"
    reason = f"It was the simplest that could not be told from the best, of {among}."
    if recipe.has_shape:
        reason = f"It was the best of {among}." if choice.rivals > 1 else ""
    return _trained(problem, parts, history, reason)


def _finish(
    problem: Problem, choice: Choice, recipe: Recipe, metrics: Metrics
) -> tuple[list[Part], History]:
    """An ensemble keeps its folds' networks. A single network is trained again, on all the rows."""
    tried = {pick.candidate: pick for pick in choice.picks}
    counts = Counter(pick.candidate for pick in choice.picks).most_common()
    parts = [Part(each, tried[each].runs, count / len(choice.picks)) for each, count in counts]
    winner, history = parts[0].candidate, tried[parts[0].candidate].history
    if choice.is_ensemble or len(parts[0].runs) == 1:
        return parts, history
    if history.best_epoch is None:
        if winner.recipe.trainer == "adam" and recipe.settled_trainer == "auto":
            # It is linear, and so has one minimum, which Adam only comes near.
            exact = replace(winner.recipe, trainer="lbfgs", epochs=recipe.epochs)
            winner = replace(winner, recipe=exact)
        run = problem.train(winner, metrics)
        return [Part(winner, [run])], run.history
    run = problem.train(winner, metrics, history.best_epoch + 1)
    return [Part(winner, [run])], replace(history, metrics=run.history.metrics)


def _trained(problem: Problem, parts: list[Part], history: History, reason: str) -> Trained:
    members = [
        (run.network, candidate.encoding, share / len(runs))
        for candidate, runs, share in parts
        for run in runs
    ]
    networks, reads, shares = zip(*members, strict=True)
    model = networks[0]
    if len(networks) > 1 or not problem.encodings[reads[0]].is_plain:
        encoders = {name: problem.encodings[name].encoder for name in reads}
        model = Ensemble(encoders, networks, reads, shares, problem.classes).eval()
    warn_of(history.diagnoses)
    return Trained(model, history, f"{describe(parts, history)} {reason}".strip())
