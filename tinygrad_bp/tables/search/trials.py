"""Trials, which each score a recipe on a fold, and the record of finished ones."""

import functools
import hashlib
import json
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ...files import replacing
from ...training.diagnosis import TrainingWarning
from ..model.predictor import class_counts, encode_targets
from ..prepare import splits
from ..prepare.dataset import Dataset
from ..prepare.encoding import encode, fit_columns
from ..select.candidates import Candidate
from ..select.contest import choose
from ..select.ensemble import class_blocks
from ..select.problem import Problem
from ..select.settings import Recipe

METRICS = {"classification": "accuracy", "regression": "r2"}


class Trial(NamedTuple):
    recipe: Recipe
    fold: int


@dataclass
class Study:
    """All that a worker is sent besides its trial. It holds no held-out row or unused column."""

    problem: Problem
    code: str

    @classmethod
    def of(cls, data: Dataset, count: int, seed: int, balance: bool) -> "Study":
        inputs, targets = fit_columns(data, np.arange(len(data)))
        folds = np.empty(len(data), int)
        for fold, split in enumerate(splits.folds(data, count, seed)):
            folds[split.test] = fold
        x, y = encode(inputs, data.frame), encode_targets(targets, data.frame)
        return cls(
            Problem(x, y, class_counts(targets), folds, balance, groups=data.groups), code_digest()
        )

    def digest(self) -> str:
        """What two studies share only if a trial gives the same score in both."""
        problem = self.problem
        digest = hashlib.sha256(repr((self.code, problem.x.shape, problem.classes)).encode())
        for array in (problem.x, problem.y, problem.folds, problem.weights, problem.groups):
            digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()


@functools.cache
def code_digest() -> str:
    """Changes with any edit to the package, as a version number need not."""
    sources = sorted(path.read_text("utf-8") for path in Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256("".join(sources).encode()).hexdigest()


def run_trials(study: Study, recipes: Sequence[Recipe]) -> dict[Trial, float]:
    """The accuracy or R² of each recipe on each fold, which is NaN if training diverged."""
    if study.code != code_digest():
        raise ValueError("a worker has another version of tinygrad-bp; install the same on all")
    problem = study.problem
    with _trial_conditions():
        if recipes[0].trainer == "auto":
            answers = [choose(problem, recipe).answers for recipe in recipes]
        else:
            tried = problem.cross_validate([Candidate(recipe) for recipe in recipes])
            answers = [each.answers for each in tried]
    return {
        Trial(recipe, fold): float(score)
        for recipe, own in zip(recipes, answers, strict=True)
        for fold, score in enumerate(_scores(problem, own))
    }


def _scores(problem: Problem, answers: np.ndarray) -> np.ndarray:
    if problem.classes:
        picked = [answers[:, block].argmax(axis=1) for block in class_blocks(problem.classes)]
        hits = np.mean(picked == problem.y.T, axis=0)
        by_row = np.where(np.isfinite(answers).all(axis=1), hits, np.nan)
    else:
        by_row = 1 - problem.losses(answers)  # as the scaled targets have a variance of 1
    weights = problem.weights
    scores = np.bincount(problem.folds, by_row * weights) / np.bincount(problem.folds, weights)
    return np.where(np.isfinite(scores), scores, np.nan)


class _Conditions:
    """One BLAS thread, as rounding depends on their number, and no warnings about poor settings.

    Both are the whole process's, so they last until the last of a worker's threads leaves.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._undo.enter_context(threadpool_limits(1))
                self._undo.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore", TrainingWarning)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


_trial_conditions = _Conditions()


class Journal:
    """A file for each finished trial, named for all that its score depends on."""

    def __init__(self, folder: Path, study: Study) -> None:
        self._folder, self._study = folder, study.digest()
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, trial: Trial) -> Path:
        name = hashlib.sha256(f"{self._study} {trial}".encode()).hexdigest()[:32]
        return self._folder / f"{name}.json"

    def read(self, trial: Trial) -> float | None:
        """The trial's score, or None if it has to be run."""
        try:
            return float(json.loads(self._path(trial).read_bytes())["score"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None

    def write(self, trial: Trial, score: float) -> None:
        with replacing(self._path(trial)) as scratch:
            scratch.write_text(json.dumps({"trial": repr(trial), "score": repr(score)}), "utf-8")
