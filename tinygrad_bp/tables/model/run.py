"""One training run on a table, from its plan to its scores."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from ...training.metrics import parse_cuts
from ..prepare import splits
from ..prepare.dataset import Dataset
from ..select.choose import Trained
from ..select.settings import Recipe
from ..text import quoted
from . import scoring
from .custom_network import ModelFile
from .plan import Plan, plan_run
from .predictor import Predictor, fit_predictor
from .scoring import Outcome, Result

_ROW_NAMES = {
    "test": "held out",
    "cv": "cross-validation",
    "last_rows": "last rows",
    "train": "training",
}
_SCORE_NAMES = {
    "r2": "R²",
    "f1": "macro F1",
    "rmse": "RMSE",
    "mae": "MAE",
    "mape": "MAPE",
    "auc": "AUC",
}
_SCORE_FORMATS = {"rmse": ".5g", "mae": ".5g", "mape": ".1%"}
_MOST_SCORED = 50_000  # training rows


@dataclass
class Run:
    predictor: Predictor
    trained: Trained
    data: Dataset
    test: pd.DataFrame | None  # the held-out rows
    outcomes: list[Outcome]  # each target's on those rows, or else in cross-validation
    results: dict[str, Result]  # under some of "test", "cv", "last_rows" and "train"
    notes: list[str]
    seed: int
    dates: pd.Series | None  # of a forecast's scored rows, if a column gives them

    @property
    def by_target(self) -> dict[str, Result]:
        """Empty unless there are several targets."""
        several = self.outcomes if len(self.outcomes) > 1 else []
        return {str(o.actual.name): Result.of([o], self.predictor.bands) for o in several}

    def summary(self) -> dict[str, Any]:
        """The run in values that JSON can hold."""

        def plain(scores: scoring.Scores) -> dict[str, float | None]:
            return {name: value if np.isfinite(value) else None for name, value in scores.items()}

        targets = self.data.targets
        return {
            "task": self.data.task,
            "target": targets[0] if len(targets) == 1 else targets,
            "rows": len(self.data),
            "features": self.data.features,
            "backend": self.trained.history.backend,
            **{name: plain(result.network) for name, result in self.results.items()},
            "baseline": {name: plain(result.baseline) for name, result in self.results.items()},
            "same_as_before": {n: plain(r.before) for n, r in self.results.items() if r.before},
            "by_target": {name: plain(result.network) for name, result in self.by_target.items()},
            "test_rows": 0 if self.test is None else len(self.test),
            "network": self.trained.description,
            "notes": self.notes,
        }

    def score_table(self) -> list[list[str]]:
        """A header, then the network's and the baseline's scores on each set of rows."""
        overall, *others = [(_ROW_NAMES[name], result) for name, result in self.results.items()]
        by_target = [(f"{overall[0]}: {name}", result) for name, result in self.by_target.items()]
        names = [name for name in overall[1].network if not name.endswith("_std")]
        if "mape" in names and np.isnan(overall[1].network["mape"]):
            names.remove("mape")
        table = [["rows", "model", *(_SCORE_NAMES.get(n, n.replace("_", " ")) for n in names)]]
        for title, result in [overall, *by_target, *others]:
            network = [_shown(result.network, name) for name in names]
            baseline = [_shown(result.baseline, name) for name in names]
            table.append([f"{title} ({result.rows:,})", "network", *network])
            table.append(["", "linear", *baseline])
            if result.before:
                table.append(["", "same as before", *(_shown(result.before, n) for n in names)])
        return table

    def held_out(self) -> pd.DataFrame:
        """Each scored row's number in its file, and its actual and predicted values."""
        columns: dict[str, pd.Series] = {}
        for target, outcome in zip(self.predictor.targets, self.outcomes, strict=True):
            own = {"actual": outcome.actual, "prediction": outcome.predicted}
            if self.data.task == "regression":
                own["residual"] = outcome.actual - outcome.predicted
            else:
                own["probability"] = outcome.network.max(axis=1)
            columns |= {self.predictor.answer_name(word, target): own[word] for word in own}
        table = pd.DataFrame(columns)
        if self.dates is not None:
            table.insert(
                0, str(self.dates.name), self.dates.convert_dtypes(), allow_duplicates=True
            )
        table = table if self.predictor.lags else table.sort_index()
        return table.reset_index(names="row", allow_duplicates=True)

    def class_tables(self) -> list[list[list[str]]]:
        """For each target that has classes, its classification report."""
        tables = []
        for outcome in self.outcomes if self.data.task == "classification" else []:
            classes = _by_class(outcome)
            rows = [
                [label, *(f"{share:.3f}" for share in shares), f"{count:,.0f}"]
                for label, *shares, count in classes.itertuples()
            ]
            tables.append([[outcome.actual.name, *classes.columns], *rows])
        return tables


def _by_class(outcome: Outcome) -> pd.DataFrame:
    labels, *codes = outcome.class_codes()
    figures = precision_recall_fscore_support(*codes, labels=range(len(labels)), zero_division=0)
    return pd.DataFrame(np.transpose(figures), labels, ["precision", "recall", "F1", "support"])


def _shown(scores: scoring.Scores, name: str) -> str:
    value, spread = scores[name], scores.get(f"{name}_std", np.nan)
    text = "-" if np.isnan(value) else format(value, _SCORE_FORMATS.get(name, ".3f"))
    return text if np.isnan(spread) else f"{text} ± {spread:.3f}"


def train_table(
    table: Any,
    target: str | Sequence[str] = (),
    *,
    bands: Any = (),
    cv: int | None = None,
    model: str | os.PathLike[str] | None = None,
    tell: Callable[[str], None] = lambda note: None,
    progress: bool | None = False,
    **options: Any,
) -> Run:
    """Train on a file or a DataFrame, as `tinygrad-bp train` does, and write nothing.

    `options` are those of `plan_run` and the fields of a `Recipe`. `tell` is called with each
    decision.
    """
    settings = {f.name: options.pop(f.name) for f in fields(Recipe) if f.name in options}
    recipe = Recipe(build=None if model is None else ModelFile(Path(model)), **settings)
    if model is not None and (recipe.hidden or recipe.activation):
        raise ValueError("--model sets the architecture; leave out --hidden and --activation")
    bands = parse_cuts(bands) if len(bands) else ()
    if bands and not options.get("task"):
        options["task"] = "regression"
    plan = plan_run(table, target, seed=recipe.seed, **options)
    for note in plan.notes:
        tell(note)
    return execute(plan, recipe, bands, cv, tell, progress)


def execute(
    plan: Plan,
    recipe: Recipe,
    bands: Sequence[float] = (),
    cv: int | None = None,
    tell: Callable[[str], None] = lambda note: None,
    progress: bool | None = False,
) -> Run:
    """Train and score. `tell` is called with each note that is not the plan's."""
    data, notes = plan.data, list(plan.notes)
    if bands and (data.task != "regression" or len(data.targets) > 1):
        raise ValueError("--bands grades the prediction of one numeric target")
    check_balance(recipe.balance, data)
    folds = plan.folds(cv)

    def note(text: str) -> None:
        notes.append(text)
        tell(text)

    def fitted(rows: np.ndarray) -> tuple[Predictor, Trained, scoring.Estimator]:
        predictor, trained = fit_predictor(data, rows, recipe, bands, progress, plan.lags)
        baseline = scoring.fit_baseline(predictor, data.frame.iloc[rows], recipe.balance)
        return predictor, trained, baseline

    def retrained(split: splits.Split) -> list[Outcome]:
        rival, _, baseline = fitted(split.train)
        return scoring.outcomes_on(data.frame.iloc[split.test], rival, baseline)

    predictor, trained, baseline = fitted(plan.train)
    note(trained.description)
    outcomes, by_fold = {}, []
    if plan.test is not None:
        outcomes["test"] = scoring.outcomes_on(plan.test, predictor, baseline)
        if len(plan.test) < 20 and not folds and not plan.lags:
            note("So few rows give only a rough score; --cv 5 scores every row.")
    if folds:
        which = "on the rows before" if plan.lags else "without"
        note(f"Cross-validating: training is repeated {which} each of {len(folds)} folds.")
        by_fold = [retrained(fold) for fold in folds]
        outcomes["cv"] = scoring.pooled(by_fold)
    if not plan.in_order and (plan.shuffled or folds) and splits.has_near_copies(data):
        by_class = splits.is_sorted_by_class(data)
        left_out = "the last rows of each class" if by_class else "the last rows"
        note(
            "Neighbouring rows are alike, as in a time series, so a shuffled score may flatter. "
            f"A second network was trained without {left_out}, and scored on them."
        )
        outcomes["last_rows"] = retrained(splits.last_rows(data, plan.test_size or 0.2, by_class))
    seen = data.frame.iloc[plan.train].sample(min(len(plan.train), _MOST_SCORED), random_state=0)
    outcomes["train"] = scoring.outcomes_on(seen, predictor, baseline)

    results = {name: Result.of(each, bands) for name, each in outcomes.items()}
    if folds:
        _add_spread(results["cv"], [Result.of(fold, bands) for fold in by_fold])
    main = "cv" if plan.test is None else "test"
    if data.task == "classification" and not recipe.balance:
        for warning in filter(None, map(_missed_class, outcomes[main])):
            note(warning)
    if plan.lags:
        note(_verdict(results[main]))
    return Run(
        predictor, trained, data, plan.test, outcomes[main], results, notes, recipe.seed, plan.dates
    )


def check_balance(balance: bool, data: Dataset) -> None:
    if balance and data.task != "classification":
        raise ValueError("--balance weighs classes, and the target holds amounts")


def _verdict(result: Result) -> str:
    is_better = result.network["r2"] > result.before["r2"]
    return (
        "Each score is for one row ahead, from the actual rows before it. The forecast "
        f"{'beats' if is_better else 'does not beat'} repeating the last value."
    )


def _add_spread(result: Result, folds: list[Result]) -> None:
    """The standard deviation of the first score, where each fold has enough rows to give one."""
    name, enough = next(iter(result.network)), min(fold.rows for fold in folds) >= 5
    by_fold = [(fold.network[name], fold.baseline[name]) for fold in folds]
    spreads = np.std(by_fold, axis=0, ddof=1).tolist() if enough else [np.nan, np.nan]
    result.network[f"{name}_std"], result.baseline[f"{name}_std"] = spreads


def _missed_class(outcome: Outcome) -> str | None:
    """A warning about a small class that is mostly missed, which accuracy hides."""
    classes = _by_class(outcome)
    is_small = classes["support"].between(2, classes["support"].max() / 3)
    missed = classes[is_small & (classes["recall"] < 0.5)].sort_values(["recall", "support"])
    if missed.empty:
        return None
    label, (recall, count) = missed.index[0], missed.iloc[0][["recall", "support"]]
    return (
        f"Accuracy hides the rare class {quoted(label)}: the network finds "
        f"{round(recall * count) or 'none'} of its {int(count):,} scored rows. Judge by balanced "
        "accuracy and AUC; --balance weighs all classes equally."
    )
