"""The contest of the candidates, which the simplest wins unless another clearly beats it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .candidates import (
    DEEP,
    EXACT_LINEAR,
    LARGER,
    LINEAR,
    SIMPLE,
    SMOOTH,
    Candidate,
    Template,
    count_weights,
)
from .problem import Problem, Tried
from .settings import Recipe

_MEDIUM = 3_000_000  # the most `cells` for which all the candidates are tried
_FEW_MISTAKES = 10  # as a Brier score summed over the rows, in which one mistake costs up to 2
_LITTLE_NOISE = 0.1  # of the targets' variance
_HANDFUL = 20  # rows
_PICKS = 4  # of candidates for an ensemble, in which one may recur
_SMALL_NETWORK = 16  # hidden units


class Choice(NamedTuple):
    picks: list[Tried]  # which have equal shares, and may recur
    is_ensemble: bool  # of their folds' networks, or else one network
    rivals: int

    @property
    def answers(self) -> np.ndarray:
        return np.mean([pick.answers for pick in self.picks], axis=0)


def choose(problem: Problem, recipe: Recipe) -> Choice:
    """Cross-validate the candidates, from the simple ones up, while there is something to gain."""
    tried: dict[Candidate, Tried] = {}

    def losses(picks: Sequence[Tried]) -> np.ndarray:
        answers = np.mean([pick.answers for pick in picks], axis=0)
        by_row = problem.losses(answers) + np.mean([pick.optimism for pick in picks])
        return by_row if np.isfinite(by_row).all() else np.full(len(by_row), np.inf)

    def best_with(picks: Sequence[Tried]) -> Tried:
        return min(tried.values(), key=lambda each: losses([*picks, each]).mean())

    def attempt(templates: list[Template]) -> np.ndarray:
        """The losses of the best so far."""
        new = [each for each in problem.candidates(templates, recipe) if each not in tried]
        tried.update(zip(new, problem.cross_validate(new), strict=True))
        return losses([best_with([])])

    is_large = cells(problem.x, problem.outputs, recipe) > _MEDIUM
    first = attempt([LINEAR, DEEP] if is_large else SIMPLE)
    # Any lead of a larger network over so few mistakes would rest on a row or two.
    is_settled = is_large or (problem.classes and first.sum() < _FEW_MISTAKES)
    is_tiny = len(problem.held) < _HANDFUL
    best = first if is_settled or is_tiny else attempt(LARGER)
    if not (is_large or problem.classes) and recipe.settled_trainer == "auto":
        # Where there is little noise, what holds a network back is the optimiser.
        if best.mean() < _LITTLE_NOISE:
            attempt([EXACT_LINEAR, SMOOTH])
        elif is_tiny:
            attempt([SMOOTH])
    picks = [best_with([])]
    for run in picks[0].runs:
        run.require_sound()
    if recipe.has_shape:
        return Choice(picks, False, len(tried))

    singles = [each for each in tried.values() if _units(each) <= _SMALL_NETWORK or is_large]
    choices = [Choice([each], False, len(tried)) for each in singles]
    if not (is_settled or is_tiny):
        # A fold's one network understates most what the mean of five on bins can do.
        binned = [each for each in tried.values() if each.candidate.encoding == "binned"]
        picks = sorted(binned, key=lambda each: losses([each]).mean())[:1]
        while len(picks) < _PICKS:
            picks.append(best_with(picks))
        choices.append(Choice(picks, True, len(tried)))
    return _winner(choices, [problem.by_group(losses(choice.picks)) for choice in choices])


def _winner(choices: list[Choice], evidence: list[np.ndarray]) -> Choice:
    count, least = len(evidence[0]), min(own.mean() for own in evidence)
    # A few gross errors widen the standard error so much that they would excuse themselves.
    evidence = [
        own if own.mean() <= least * (1 + 8 / count**0.5) else own + np.inf for own in evidence
    ]
    sizes = [np.inf if choice.is_ensemble else _units(choice.picks[0]) for choice in choices]
    # On a handful of rows, one of so many rivals is likely to lead by luck.
    return choices[simplest(evidence, sizes, margin=1 + _HANDFUL / max(count, _HANDFUL))]


def simplest(losses: Sequence[np.ndarray], sizes: Sequence[float], margin: float = 1) -> int:
    """Of the rivals within `margin` standard errors of the best, the place of the smallest.

    Each has a loss for each of the same groups or folds. Among equal sizes the lowest loss wins.
    """
    means = {k: own.mean().round(12) for k, own in enumerate(losses) if np.isfinite(own).all()}
    best = losses[min(means, key=means.__getitem__)]

    def is_close(k: int) -> bool:
        gaps = losses[k] - best
        return gaps.mean() <= margin * gaps.std(ddof=1) / len(gaps) ** 0.5 + 1e-12

    return min(filter(is_close, means), key=lambda k: (sizes[k], means[k]))


def cells(x: np.ndarray, outputs: int, recipe: Recipe) -> int:
    """A measure of what an epoch costs, in which our own hidden layers count as 50 columns."""
    rows, inputs = x.shape
    weights = count_weights([inputs, *(recipe.hidden or ()), outputs])
    if recipe.build:
        weights = sum(p.size for p in recipe.build(inputs, outputs, recipe.seed).parameters())
    return rows * max(inputs + outputs + 50, weights // 64)


def _units(tried: Tried) -> int:
    return sum(tried.candidate.recipe.hidden or ())
