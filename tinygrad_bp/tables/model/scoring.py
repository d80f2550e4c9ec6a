"""How a network and a linear model do on some rows."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge

from ...training.metrics import grade
from ..forecast.lags import lag_name
from ..prepare.encoding import encode
from ..prepare.screening import is_text
from .predictor import Predictor, as_estimates, encode_targets, truth

Scores = dict[str, float]
Estimator = Callable[[pd.DataFrame], list[pd.DataFrame]]  # such as `Predictor.estimates`
MAX_RANKED = 500  # inputs; ranking them takes time in the square of their number


class Outcome(NamedTuple):
    """One target on some rows, by their numbers in the file, with the models' estimates."""

    actual: pd.Series
    network: pd.DataFrame
    baseline: pd.DataFrame
    before: pd.DataFrame  # in a forecast, the row before's value; else it has no columns

    @property
    def predicted(self) -> pd.Series:
        """The network's labels or amounts."""
        return self.network.idxmax(axis=1) if is_text(self.actual) else self.network.iloc[:, 0]

    def class_codes(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The classes of training and any others, and the actual and predicted ones' places."""
        labels = self.network.columns.union(self.actual.unique().tolist(), sort=False)
        return list(labels), labels.get_indexer(self.actual), self.network.to_numpy().argmax(axis=1)


@dataclass
class Result:
    """One line of the score table."""

    rows: int
    network: Scores
    baseline: Scores
    before: Scores  # empty but for a forecast

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], bands: Sequence[float]) -> "Result":
        network = _mean([score(o.actual, o.network, bands) for o in outcomes])
        baseline = _mean([score(o.actual, o.baseline, bands) for o in outcomes])
        before = _mean([score(o.actual, o.before, bands) for o in outcomes if o.before.size])
        return cls(len(outcomes[0].actual), network, baseline, before)


def outcomes_on(frame: pd.DataFrame, predictor: Predictor, baseline: Estimator) -> list[Outcome]:
    actual = (frame[target.name] for target in predictor.targets)
    before = (frame[[lag_name(t.name, 1)] if predictor.lags else []] for t in predictor.targets)
    return list(map(Outcome, actual, predictor.estimates(frame), baseline(frame), before))


def pooled(folds: Sequence[list[Outcome]]) -> list[Outcome]:
    """The folds' rows together. A class that a fold's training never met has probability 0."""
    outcomes = []
    for each in zip(*folds, strict=True):
        actual, *estimates = (pd.concat(parts) for parts in zip(*each, strict=True))
        outcomes.append(Outcome(actual, *(estimate.fillna(0) for estimate in estimates)))
    return outcomes


def _mean(by_target: list[Scores]) -> Scores:
    return pd.DataFrame(by_target).mean(skipna=False).to_dict()


def score(actual: pd.Series, estimate: pd.DataFrame, bands: Sequence[float]) -> Scores:
    """One target's scores. One that these rows leave undefined is NaN."""
    if is_text(actual):
        return _class_scores(estimate.columns.get_indexer(actual), estimate.to_numpy())
    true, answers = actual.to_numpy(), estimate.to_numpy()[:, 0]
    scores = {
        "r2": metrics.r2_score(true, answers) if len(true) > 1 else math.nan,
        "rmse": metrics.root_mean_squared_error(true, answers),
        "mae": metrics.mean_absolute_error(true, answers),
        # A share of the actual value means nothing where that reaches or crosses 0.
        "mape": np.mean(np.abs(answers / true - 1)) if np.all(true * true[0] > 0) else math.nan,
    }
    if len(bands):
        scores["band_accuracy"] = np.mean(grade(true, bands) == grade(answers, bands))
    return {name: float(value) for name, value in scores.items()}


def _class_scores(true: np.ndarray, shares: np.ndarray) -> Scores:
    """A class that training never met is -1."""
    answers, present = shares.argmax(axis=1), np.unique(true)
    ranked = present[present >= 0] if len(present) > 1 else present[:0]
    areas = [metrics.roc_auc_score(true == k, shares[:, k]) for k in ranked]
    return {
        "accuracy": float(np.mean(true == answers)),
        "f1": float(metrics.f1_score(true, answers, average="macro", zero_division=0)),
        "balanced_accuracy": float(np.mean([np.mean(answers[true == k] == k) for k in present])),
        "auc": float(np.mean(areas)) if areas else math.nan,
    }


def fit_baseline(predictor: Predictor, train: pd.DataFrame, balance: bool) -> Estimator:
    """Ridge or logistic regression, on the network's rows and encoding."""
    x, y = encode(predictor.inputs, train), encode_targets(predictor.targets, train)
    if predictor.task == "regression":
        ridge = Ridge(copy_X=False).fit(x, y)
        weights, bias = ridge.coef_.reshape(y.shape[1], -1), ridge.intercept_
    else:
        models = [_logistic(x, labels, balance) for labels in y.T]
        weights, bias = (np.concatenate(parts) for parts in zip(*models, strict=True))

    def estimates(frame: pd.DataFrame) -> list[pd.DataFrame]:
        outputs = encode(predictor.inputs, frame) @ weights.T + bias
        return as_estimates(predictor.targets, outputs, frame.index)

    return estimates


def _logistic(x: np.ndarray, labels: np.ndarray, balance: bool) -> tuple[np.ndarray, np.ndarray]:
    """The weights and bias of each class's logit."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model = LogisticRegression(max_iter=500, class_weight="balanced" if balance else None)
        model.fit(x, labels)
    if len(model.classes_) > 2:
        return model.coef_, model.intercept_
    # Of two classes, the first has the logit 0.
    return np.insert(model.coef_, 0, 0, axis=0), np.insert(model.intercept_, 0, 0)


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
