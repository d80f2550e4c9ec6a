"""Honest scores: which rows are held out, and how a network and a linear model do on them."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics, model_selection
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge

from ...training.metrics import grade
from ..prepare.dataset import Dataset
from ..prepare.encoding import encode
from ..prepare.screening import is_text
from .predictor import Predictor, encode_targets, truth, unscaled

Scores = dict[str, float]
MAX_RANKED = 500  # inputs; ranking them takes time in the square of their number


class Split(NamedTuple):
    """The places of the rows on each side."""

    train: np.ndarray
    test: np.ndarray


@dataclass
class Result:
    """One line of the score table."""

    rows: int
    network: Scores
    baseline: Scores


def holdout(data: Dataset, share: float, seed: int) -> Split:
    """A shuffled split, with the classes in proportion where they have enough rows."""
    rows = np.unique(data.originals)
    size, strata = _test_size(len(rows), share), _strata(data, rows, 2)
    if strata is not None and len(np.unique(strata)) > min(size, len(rows) - size):
        strata = None
    _, test = model_selection.train_test_split(
        rows, test_size=size, random_state=seed, stratify=strata
    )
    return _with_copies(data, test)


def last_rows(data: Dataset, share: float, by_class: bool = False) -> Split:
    """A split in file order: of the whole table, or of each class."""
    rows = np.unique(data.originals)
    test = rows[-_test_size(len(rows), share) :]
    if by_class:
        test = rows[pd.Series(rows).groupby(_strata(data, rows)).rank(pct=True) > 1 - share]
    return _with_copies(data, test)


def folds(data: Dataset, count: int, seed: int) -> list[Split]:
    rows = np.unique(data.originals)
    if not 2 <= count <= len(rows) // 2:
        raise ValueError(f"--cv must be from 2 to half the {len(rows):,} rows, not {count}")
    strata = _strata(data, rows, count)
    splitter = model_selection.KFold if strata is None else model_selection.StratifiedKFold
    splits = splitter(count, shuffle=True, random_state=seed).split(rows, strata)
    return [_with_copies(data, rows[test]) for _, test in splits]


def _with_copies(data: Dataset, test: np.ndarray) -> Split:
    held = np.isin(data.originals, test)
    return Split(np.flatnonzero(~held), np.flatnonzero(held))


def _test_size(rows: int, share: float) -> int:
    if not 0 < share < 1:
        raise ValueError(f"the test size is a share between 0 and 1, not {share}")
    size = max(2, math.ceil(round(rows * share, 6)))
    if rows - size < 3:
        raise ValueError(
            f"{rows} rows are too few to hold {size} out and train on the rest; "
            "add rows, or give a --test file"
        )
    return size


def _strata(
    data: Dataset, rows: np.ndarray | slice = slice(None), least: int = 0
) -> np.ndarray | None:
    """The first target's classes, with those of under `least` rows joined to the largest."""
    if data.task != "classification":
        return None
    codes = data.frame[data.targets[0]].cat.codes.to_numpy()[rows]
    counts = np.bincount(codes)
    if counts.max() < least:
        return None
    return np.where(counts[codes] < least, counts.argmax(), codes)


def is_sorted_by_class(data: Dataset) -> bool:
    codes = _strata(data)
    if codes is None:
        return False
    changes = len(np.flatnonzero(np.diff(codes)))
    return changes < 2 * len(np.unique(codes))


def has_near_copies(data: Dataset) -> bool:
    """Whether each row resembles the one before it, in a numeric target or in most inputs."""
    if len(data) < 30:
        return False
    frame, classes = data.frame.iloc[:50_000], _strata(data)
    numbers = frame[[name for name, column in frame.items() if not is_text(column)]]
    if classes is not None:  # so that a table which is merely sorted by class does not count
        numbers = numbers - numbers.groupby(classes[: len(frame)]).transform("mean")
    # Each column's correlation with itself one row earlier.
    likeness = (1 - numbers.diff().pow(2).mean() / (2 * numbers.var())).dropna()
    inputs = likeness[likeness.index.isin(data.features)]
    alike = (likeness.drop(inputs.index) > 0.5).any() or (inputs > 0.5).mean() >= 0.5
    return bool(alike)


def score(task: str, actual: np.ndarray, answers: np.ndarray, bands: Sequence[float]) -> Scores:
    """Scores for arrays with a column for each target, as means over the targets."""
    if task == "classification":
        pairs = zip(actual.T, answers.T, strict=True)
        f1 = [metrics.f1_score(*pair, average="macro", zero_division=0) for pair in pairs]
        return {"accuracy": float(np.mean(actual == answers)), "f1": float(np.mean(f1))}
    scores = {
        "r2": metrics.r2_score(actual, answers) if len(actual) > 1 else math.nan,
        "rmse": metrics.root_mean_squared_error(actual, answers),
        "mae": metrics.mean_absolute_error(actual, answers),
    }
    if len(bands):
        scores["band_accuracy"] = np.mean(grade(actual, bands) == grade(answers, bands))
    return {name: float(value) for name, value in scores.items()}


def network_answers(predictor: Predictor, frame: pd.DataFrame) -> np.ndarray:
    return predictor.answers(predictor.outputs(encode(predictor.inputs, frame)))


def baseline_answers(predictor: Predictor, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """The answers of ridge or logistic regression, given the network's rows and encoding."""
    x, y = encode(predictor.inputs, train), encode_targets(predictor.targets, train)
    unseen = encode(predictor.inputs, test)
    if predictor.task == "regression":
        outputs = Ridge(copy_X=False).fit(x, y).predict(unseen)
        return unscaled(predictor.targets, outputs.reshape(len(test), -1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        models = [LogisticRegression(max_iter=500).fit(x, labels) for labels in y.T]
    return np.column_stack([model.predict(unseen) for model in models])


def evaluate(predictor: Predictor, train: pd.DataFrame, test: pd.DataFrame) -> list[Result]:
    """The result for all targets together, then for each if there are several."""
    actual = truth(predictor.targets, test)
    network = network_answers(predictor, test)
    baseline = baseline_answers(predictor, train, test)
    parts = [slice(None)]
    if actual.shape[1] > 1:
        parts += [slice(k, k + 1) for k in range(actual.shape[1])]

    def scored(answers: np.ndarray, part: slice) -> Scores:
        return score(predictor.task, actual[:, part], answers[:, part], predictor.bands)

    return [Result(len(test), scored(network, part), scored(baseline, part)) for part in parts]


def importance(predictor: Predictor, test: pd.DataFrame, seed: int) -> pd.Series:
    """How far accuracy or R² falls when each input column is shuffled, largest first."""
    if len(predictor.inputs) > MAX_RANKED or len(test) < 2:
        return pd.Series(dtype=float)
    test = test.sample(min(len(test), 2000, 40_000 // len(predictor.inputs)), random_state=seed)
    x, actual = encode(predictor.inputs, test), truth(predictor.targets, test)
    owners = [k for k, column in enumerate(predictor.inputs) for _ in column.units]

    # What gets shuffled is row numbers, so that a category's one-hot columns move together.
    def scorer(_estimator: object, rows: np.ndarray, _y: object) -> float:
        answers = predictor.answers(predictor.outputs(np.take_along_axis(x, rows[:, owners], 0)))
        if predictor.task == "regression":
            return metrics.r2_score(actual, answers)
        return float(np.mean(actual == answers))

    rows = np.repeat(np.arange(len(x))[:, None], len(predictor.inputs), axis=1)
    falls = permutation_importance(
        DummyRegressor(), rows, actual, scoring=scorer, n_repeats=5, random_state=seed
    )
    names = [column.name for column in predictor.inputs]
    return pd.Series(falls.importances_mean, names).sort_values(ascending=False, kind="stable")
