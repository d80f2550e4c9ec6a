"""One trial, which trains a recipe on a fold and scores it, and the record of finished ones."""

import functools
import hashlib
import json
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ...files import replacing
from ...training.diagnosis import TrainingWarning
from ..model import scoring
from ..model.predictor import fit_predictor, truth
from ..prepare.dataset import Dataset
from ..select.settings import Recipe

METRICS = {"classification": "accuracy", "regression": "r2"}


class Trial(NamedTuple):
    recipe: Recipe
    fold: int


@dataclass
class Study:
    """All that a worker is sent besides its trial. It holds no held-out row or unused column."""

    data: Dataset
    folds: list[scoring.Split]
    code: str

    @classmethod
    def of(cls, data: Dataset, rows: np.ndarray, folds: int, seed: int) -> "Study":
        # A score needs none of the table's raw cells.
        data = replace(data, frame=data.frame.iloc[rows], table=data.table.part(slice(0)))
        return cls(data, scoring.folds(data, folds, seed), code_digest())

    def digest(self) -> str:
        """What two studies share only if a trial gives the same score in both."""
        data = self.data
        labels = [
            list(column.cat.categories)
            for _, column in data.frame.select_dtypes("category").items()
        ]
        digest = hashlib.sha256(repr((self.code, data.features, data.targets, labels)).encode())
        digest.update(pd.util.hash_pandas_object(data.frame, index=False).to_numpy().tobytes())
        for fold in self.folds:
            digest.update(np.append(fold.test, -1).tobytes())
        return digest.hexdigest()


@functools.cache
def code_digest() -> str:
    """Changes with any edit to the package, as a version number need not."""
    sources = sorted(path.read_text("utf-8") for path in Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256("".join(sources).encode()).hexdigest()


def run_trial(study: Study, trial: Trial) -> tuple[Trial, float]:
    """The trial with its accuracy or R² on its fold, which is NaN if training diverged."""
    if study.code != code_digest():
        raise ValueError("a worker has another version of tinygrad-bp; install the same on all")
    data, split = study.data, study.folds[trial.fold]
    with _trial_conditions():
        try:
            predictor, _ = fit_predictor(data, split.train, trial.recipe)
        except FloatingPointError:
            return trial, math.nan
        frame = data.frame.iloc[split.test]
        answers = scoring.network_answers(predictor, frame)
    scores = scoring.score(data.task, truth(predictor.targets, frame), answers, ())
    return trial, scores[METRICS[data.task]]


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
