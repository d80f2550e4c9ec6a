"""One training run on a table, from its columns to its scores."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from ...training.metrics import parse_cuts
from ..prepare.dataset import Dataset, prepare, with_targets
from ..prepare.encoding import Categorical, Column
from ..read.table import Table
from ..select.choose import Trained
from ..select.settings import Recipe
from ..text import counted
from . import scoring
from .custom_network import ModelFile
from .predictor import Predictor, fit_predictor
from .scoring import Result

_SCORE_NAMES = {"r2": "R²", "rmse": "RMSE", "mae": "MAE", "f1": "macro F1"}


class Outcome(NamedTuple):
    """One target on the held-out rows, in the table's own terms."""

    target: Column
    actual: np.ndarray
    predicted: np.ndarray


@dataclass
class Run:
    predictor: Predictor
    trained: Trained
    data: Dataset
    test: pd.DataFrame  # the held-out rows
    results: dict[str, Result]  # under "test", and perhaps "cv" and "last_rows"
    by_target: dict[str, Result]  # on the held-out rows, if there are several targets
    notes: list[str]
    seed: int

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
            "by_target": {name: plain(result.network) for name, result in self.by_target.items()},
            "test_rows": len(self.test),
            "network": self.trained.description,
            "notes": self.notes,
        }

    def score_table(self) -> list[list[str]]:
        """A header, then the network's and the baseline's scores on each set of rows."""
        titles = {"test": "held out", "cv": "cross-validation", "last_rows": "last rows"}
        overall, *others = [(titles[name], result) for name, result in self.results.items()]
        by_target = [(f"held out: {name}", result) for name, result in self.by_target.items()]
        names = list(self.results["test"].network)
        table = [["rows", "model", *(_SCORE_NAMES.get(n, n.replace("_", " ")) for n in names)]]
        for title, result in [overall, *by_target, *others]:
            network = [_shown(result.network, name) for name in names]
            baseline = [_shown(result.baseline, name) for name in names]
            table.append([f"{title} ({result.rows:,})", "network", *network])
            table.append(["", "linear", *baseline])
        return table

    def outcomes(self) -> list[Outcome]:
        answers = scoring.network_answers(self.predictor, self.test).T
        outcomes = []
        for target, predicted in zip(self.predictor.targets, answers, strict=True):
            if isinstance(target, Categorical):
                predicted = np.array(target.labels, object)[predicted]
            outcomes.append(Outcome(target, np.asarray(self.test[target.name]), predicted))
        return outcomes

    def class_tables(self) -> list[list[list[str]]]:
        """For each target that has classes, its classification report on the held-out rows."""
        tables = []
        for target, actual, predicted in self.outcomes():
            if isinstance(target, Categorical):
                labels, codes = class_codes(target, actual, predicted)
                figures = precision_recall_fscore_support(
                    *codes, labels=range(len(labels)), zero_division=0
                )
                rows = [
                    [label, *(f"{share:.3f}" for share in shares), f"{int(count):,}"]
                    for label, *shares, count in zip(labels, *figures, strict=True)
                ]
                tables.append([[target.name, "precision", "recall", "F1", "support"], *rows])
        return tables


def class_codes(target: Categorical, *columns: np.ndarray) -> tuple[list[str], list[np.ndarray]]:
    """The target's classes and any others in these columns of labels, and the columns as codes."""
    labels = list(dict.fromkeys([*target.labels, *pd.unique(np.concatenate(columns))]))
    return labels, [pd.Index(labels).get_indexer(column) for column in columns]


def _shown(scores: scoring.Scores, name: str) -> str:
    spread = scores.get(f"{name}_std")
    text = format(scores[name], ".5g" if name in ("rmse", "mae") else ".3f")
    return text if spread is None else f"{text} ± {spread:.3f}"


def train_table(
    table: Any,
    target: str | Sequence[str] = (),
    *,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    task: str | None = None,
    bands: Any = (),
    test: Any = None,
    test_size: float = 0.2,
    in_order: bool = False,
    cv: int | None = None,
    split_seed: int | None = None,
    model: str | os.PathLike[str] | None = None,
    reading: Mapping[str, Any] | None = None,
    tell: Callable[[str], None] = lambda note: None,
    progress: bool | None = False,
    **settings: Any,
) -> Run:
    """Train on a file or a DataFrame, as `tinygrad-bp train` does, and write nothing.

    `reading` holds options for `open_table`, and `settings` are the fields of a `Recipe`.
    `split_seed` replaces the seed in choosing rows. `tell` is called with each decision.
    """
    recipe = Recipe(build=None if model is None else ModelFile(Path(model)), **settings)
    if model is not None and (recipe.hidden or recipe.activation):
        raise ValueError("--model sets the architecture; leave out --hidden and --activation")
    if test is not None and in_order:
        raise ValueError("--test gives the held-out rows; leave out --in-order")
    bands = parse_cuts(bands) if len(bands) else ()
    notes: list[str] = []

    def note(*lines: str) -> None:
        for line in lines:
            notes.append(line)
            tell(line)

    source = Table.of(table, **(reading or {}))
    data = prepare(source, target, features, ignore, task or ("regression" if bands else None))
    if bands and (data.task != "regression" or len(data.targets) > 1):
        raise ValueError("--bands grades the prediction of one numeric target")
    note(*source.notes)
    split_seed = recipe.seed if split_seed is None else split_seed
    folds = scoring.folds(data, cv, split_seed) if cv is not None else []
    if test is not None:
        test = Table.of(test, **(reading or {}))
        if test.named:
            for name in [*data.features, *data.targets]:
                test.find(name)  # to fail before training and not after
        train = np.arange(len(data))
    elif in_order:
        train, held = scoring.last_rows(data, test_size)
    else:
        train, held = scoring.holdout(data, test_size, split_seed)

    predictor, trained = fit_predictor(data, train, recipe, bands, progress)
    if test is not None:
        unseen = predictor.read(test, [*predictor.inputs, *predictor.targets])
        unseen = unseen[with_targets(test, unseen[data.targets])]
        note(*test.notes)
        known, new = (pd.util.hash_pandas_object(f, index=False) for f in (data.frame, unseen))
        if shared := int(new.isin(known).sum()):
            note(f"{shared:,} of the {len(new):,} test rows equal a training row, and may flatter.")
        which = f"of {test.source}"
    else:
        unseen = data.frame.iloc[held]
        which = "at the end" if in_order else "at random"
    note(f"Trained on {counted(len(train), 'row')}, and held out {len(unseen):,} {which}.")
    if len(unseen) < 20 and not folds:
        note("So few rows give only a rough score; --cv 5 scores every row.")
    note(trained.description)
    overall, *each = scoring.evaluate(predictor, data.frame.iloc[train], unseen)

    def retrained(split: scoring.Split) -> Result:
        rival, _ = fit_predictor(data, split.train, recipe, bands, progress)
        return scoring.evaluate(rival, data.frame.iloc[split.train], data.frame.iloc[split.test])[0]

    results = {"test": overall}
    if folds:
        note(f"Cross-validating: training is repeated without each of {len(folds)} folds.")
        results["cv"] = _averaged([retrained(fold) for fold in folds])
    if not in_order and (test is None or folds) and scoring.has_near_copies(data):
        by_class = scoring.is_sorted_by_class(data)
        left_out = "the last rows of each class" if by_class else "the last rows"
        note(
            "Neighbouring rows are alike, as in a time series, so a shuffled score may flatter. "
            f"A second network was trained without {left_out}, and scored on them."
        )
        results["last_rows"] = retrained(scoring.last_rows(data, test_size, by_class))
    by_target = dict(zip(data.targets, each, strict=False))
    return Run(predictor, trained, data, unseen, results, by_target, notes, recipe.seed)


def _averaged(results: list[Result]) -> Result:
    """The mean over folds, with the standard deviation of the first score."""

    def mean(scores: list[scoring.Scores]) -> scoring.Scores:
        frame = pd.DataFrame(scores)
        return frame.mean().to_dict() | {f"{frame.columns[0]}_std": float(frame.iloc[:, 0].std())}

    networks, baselines = [r.network for r in results], [r.baseline for r in results]
    return Result(sum(result.rows for result in results), mean(networks), mean(baselines))
