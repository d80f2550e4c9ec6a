"""From the trials' scores to a ranked table, in an order that their timing cannot change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..select.contest import simplest
from ..select.settings import Recipe
from .trials import Trial


@dataclass(frozen=True)
class Entry:
    recipe: Recipe  # with its best seed
    by_fold: tuple[float, ...]  # the means over seeds, with NaN where one diverged

    @property
    def score(self) -> float:
        return float(np.mean(self.by_fold))

    @property
    def spread(self) -> float:
        return float(np.std(self.by_fold, ddof=1))

    @property
    def units(self) -> float:
        """Its hidden units. The automatic choice may have any number."""
        return np.inf if self.recipe.hidden is None else sum(self.recipe.hidden)

    def settings(self) -> dict[str, Any]:
        names = ["hidden", "activation", "trainer", "lr", "weight_decay", "seed"]
        return {name: getattr(self.recipe, name) for name in names}

    def cells(self) -> list[str]:
        """The settings and the score, for showing."""
        hidden, *rest = self.settings().values()
        settings = [",".join(map(str, hidden)) if hidden else "auto", *rest]
        score = "diverged" if np.isnan(self.score) else f"{self.score:.4f} ± {self.spread:.4f}"
        return [*("-" if value is None else str(value) for value in settings), score]


def rank(
    recipes: Sequence[Recipe], seeds: Sequence[int], folds: int, scores: Mapping[Trial, float]
) -> list[Entry]:
    """Best first. A recipe is judged on all its seeds, since one seed's lead is mostly luck."""
    entries = []
    for recipe in recipes:
        seeded = [replace(recipe, seed=seed) for seed in seeds]
        table = np.array([[scores[Trial(each, k)] for k in range(folds)] for each in seeded])
        best = seeded[table.mean(axis=1).round(12).argmax()]
        entries.append(Entry(best, tuple(table.mean(axis=0).tolist())))
    return sorted(entries, key=_standing)


def winner(ranking: Sequence[Entry]) -> Entry:
    """The smallest network of those that the folds cannot tell from the best."""
    losses = [-np.array(entry.by_fold) for entry in ranking]
    return ranking[simplest(losses, [entry.units for entry in ranking])]


def _standing(entry: Entry) -> tuple[float, float]:
    """Equal scores, which accuracies often are, go to fewer hidden units, then to grid order."""
    loss = np.inf if np.isnan(entry.score) else -round(entry.score, 12)
    return loss, entry.units
