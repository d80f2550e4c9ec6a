"""From the trials' scores to a ranked table, in an order that their timing cannot change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..select.settings import Recipe
from .trials import Trial


@dataclass(frozen=True)
class Entry:
    recipe: Recipe  # with its best seed
    score: float  # the mean over folds and seeds, or NaN if any of them diverged
    spread: float  # the standard deviation between folds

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
        entries.append(Entry(best, float(table.mean()), float(table.mean(axis=0).std(ddof=1))))
    return sorted(entries, key=_standing)


def _standing(entry: Entry) -> tuple[float, int]:
    """Equal scores, which accuracies often are, go to fewer hidden units, then to grid order."""
    loss = np.inf if np.isnan(entry.score) else -round(entry.score, 12)
    return loss, sum(entry.recipe.hidden or ())
