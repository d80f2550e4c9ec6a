"""Choosing a model for encoded arrays by cross-validation, and training it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...training.fit import Diverged, warn_of
from ...training.history import History
from .candidates import (
    DEEP,
    LINEAR,
    PRECISE,
    SMOOTH,
    USUAL,
    Candidate,
    Template,
    candidates_for,
    count_weights,
)
from .description import Part, describe
from .ensemble import Ensemble
from .folds import NEVER, copies, make_folds
from .problem import Metrics, Problem, Run, Tried
from .settings import Recipe

# The most `_cells` for which all the folds are run, and all the candidates.
_SMALL, _MEDIUM = 600_000, 3_000_000
_LITTLE_NOISE = 0.1  # of the targets' variance
_PICKS = 4  # of candidates for an ensemble, in which one may recur
_SMALL_NETWORK = 16  # hidden units


@dataclass
class Trained:
    model: nn.Module
    history: History  # the mean of the folds' curves, for the candidate with the largest share
    description: str  # what was chosen, in a few sentences


class Choice(NamedTuple):
    picks: list[Tried]  # which have equal shares, and may recur
    is_ensemble: bool  # of their folds' networks, or else one network
    rivals: int

    @property
    def answers(self) -> np.ndarray:
        return np.mean([pick.answers for pick in self.picks], axis=0)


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
        folds = make_folds(
            y, bool(classes), copies(x, y) if groups is None else groups, recipe.seed
        )
    if _cells(x, sum(classes) or y.shape[1], recipe) > _SMALL:
        folds[folds > 0] = NEVER
    problem = Problem(x, y, classes, folds, recipe.balance, progress)
    if len(problem.held):
        return _finish(problem, choose(problem, recipe), metrics or {})
    (candidate,) = _candidates([SMOOTH if recipe.validate else DEEP], problem, recipe)
    run = _sound(problem.train(candidate, metrics or {}))
    return _trained(problem, [Part(candidate, [run])], run.history, "")


def choose(problem: Problem, recipe: Recipe) -> Choice:
    """Cross-validate the candidates, and take the simplest choice that is as good as any."""
    is_large = _cells(problem.x, problem.outputs, recipe) > _MEDIUM
    candidates = _candidates([LINEAR, DEEP] if is_large else USUAL, problem, recipe)
    tried = problem.cross_validate(candidates)

    def loss(picks: Sequence[Tried]) -> float:
        mean = _losses(problem, picks).mean()
        return mean if np.isfinite(mean) else np.inf

    is_free = recipe.trainer == "auto" and not (recipe.lr or recipe.batch_size or recipe.build)
    is_quiet = not problem.classes and min(loss([each]) for each in tried) < _LITTLE_NOISE
    if is_free and is_quiet and not is_large:
        tried += problem.cross_validate(_candidates(PRECISE, problem, recipe))
    tried.sort(key=lambda each: loss([each]))
    for run in tried[0].runs:
        _sound(run)
    if recipe.hidden is not None or recipe.build:
        return Choice(tried[:1], False, len(tried))

    picks: list[Tried] = []
    for _ in range(1 if is_large else _PICKS):
        picks.append(min(tried, key=lambda each: loss([*picks, each])))
    singles = [each for each in tried if _units(each) <= _SMALL_NETWORK and loss([each]) < np.inf]
    choices = [Choice([each], False, len(tried)) for each in singles]
    choices.append(Choice(picks, True, len(tried)))
    sizes = [*map(_units, singles), np.inf]
    return choices[simplest([_losses(problem, choice.picks) for choice in choices], sizes)]


def simplest(losses: Sequence[np.ndarray], sizes: Sequence[Any]) -> int:
    """Of the rivals within a standard error of the best, the place of the smallest.

    Each has a loss for each of the same rows or folds. Among equal sizes the lowest loss wins.
    """
    means = [own.mean().round(12) for own in losses]
    best = losses[int(np.nanargmin(means))]
    gaps = [own - best for own in losses]
    close = [k for k, gap in enumerate(gaps) if gap.mean() <= gap.std() / len(gap) ** 0.5 + 1e-12]
    return min(close, key=lambda k: (sizes[k], means[k]))


def _cells(x: np.ndarray, outputs: int, recipe: Recipe) -> int:
    """A measure of what an epoch costs, in which our own hidden layers count as 50 columns."""
    rows, inputs = x.shape
    weights = count_weights([inputs, *(recipe.hidden or ()), outputs])
    if recipe.build:
        weights = sum(p.size for p in recipe.build(inputs, outputs, recipe.seed).parameters())
    return rows * max(inputs + outputs + 50, weights // 64)


def _candidates(templates: list[Template], problem: Problem, recipe: Recipe) -> list[Candidate]:
    found = candidates_for(templates, recipe, *problem.x.shape, problem.outputs)
    for k, candidate in enumerate(found):
        if candidate.encoding in ("bounded", "unskewed") and not problem.encodings.skewed:
            found[k] = replace(candidate, encoding="plain")
    return list(dict.fromkeys(found))


def _units(tried: Tried) -> int:
    return sum(tried.candidate.recipe.hidden or ())


def _losses(problem: Problem, picks: Sequence[Tried]) -> np.ndarray:
    losses = problem.losses(np.mean([pick.answers for pick in picks], axis=0))
    # Rows that chose an epoch flatter it, so charge for one fitted parameter, as Akaike does.
    stopped = np.mean([sum(run.history.best_epoch is not None for run in p.runs) for p in picks])
    return losses * (1 + 2 * stopped / len(losses))


def _sound(run: Run) -> Run:
    if run.history.diverged:
        raise Diverged(run.history.diagnoses[0])
    return run


def _finish(problem: Problem, choice: Choice, metrics: Metrics) -> Trained:
    counts = Counter(pick.candidate for pick in choice.picks).most_common()
    runs = {pick.candidate: pick.runs for pick in choice.picks}
    parts = [Part(candidate, runs[candidate], n / len(choice.picks)) for candidate, n in counts]
    winner, folds, _ = parts[0]
    history = _mean_history([run.history for run in folds])
    if not choice.is_ensemble and len(folds) > 1:
        epochs = None if history.best_epoch is None else history.best_epoch + 1
        run = _sound(problem.train(winner, metrics, epochs))
        parts = [Part(winner, [run])]
        history = replace(history, metrics=run.history.metrics) if epochs else run.history
    reason = ""
    if choice.rivals > 1:
        among = f"{choice.rivals} candidates on {len(problem.held):,} validation rows"
        reason = f"It was chosen from {among}, as the simplest that none clearly beat."
    return _trained(problem, parts, history, reason)


def _mean_history(histories: list[History]) -> History:
    """One that ended sooner than the others counts with its last losses."""
    epochs = max(len(history.loss) for history in histories)

    def mean(curves: list[list[float]]) -> list[float]:
        padded = [np.pad(curve, (0, epochs - len(curve)), "edge") for curve in curves if curve]
        return np.mean(padded, axis=0).tolist() if padded else []

    validation = mean([history.validation_loss for history in histories])
    return replace(
        histories[0],
        loss=mean([history.loss for history in histories]),
        validation_loss=validation,
        best_epoch=int(np.nanargmin(validation)) if validation else None,
    )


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
