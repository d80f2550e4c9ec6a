"""A trained network with its encoding: rows in, answers in the table's own terms out."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ... import nn
from ...core import Tensor
from ...training.metrics import accuracy, band_accuracy, grade
from ..forecast.ahead import Forecaster
from ..forecast.lags import Lags, lag_name
from ..forecast.series import notes_on_skipped, read_series
from ..forecast.spacing import spread
from ..forecast.trend import Detrended, fit_changes, trending
from ..prepare.dataset import Dataset
from ..prepare.encoding import Categorical, Column, Numeric, encode, fit_columns, units
from ..prepare.new_rows import read_rows
from ..read.saved import Saved, open_table
from ..select.candidates import count_weights
from ..select.choose import Trained, train_network
from ..select.ensemble import class_blocks, outputs_of
from ..select.settings import Recipe
from ..text import listed

MAX_UNITS, MAX_LAYERS, MAX_WEIGHTS = 20_000, 100, 50_000_000
_BLOCK = 50_000  # rows that are encoded at once


@dataclass
class Predictor:
    network: nn.Module
    inputs: list[Column]
    targets: list[Column]
    columns: list[str]  # all of the training table's, in order, to match a file with no header
    missing: dict[str, list[str]] = field(default_factory=dict)  # values that mark gaps
    bands: list[float] = field(default_factory=list)  # cuts that turn a prediction into a grade
    lags: Lags | None = None  # how a forecast's inputs come from earlier rows

    def __post_init__(self) -> None:
        # The last bit of a product depends on memory order, so take the order of a saved file.
        state = self.network.eval().state_dict()
        self.network.load_state_dict({k: np.asarray(v, order="C") for k, v in state.items()})

    @property
    def task(self) -> str:
        return "classification" if class_counts(self.targets) else "regression"

    @property
    def input_labels(self) -> list[str]:
        return units(self.inputs)

    @property
    def output_labels(self) -> list[str]:
        return units(self.targets)

    @property
    def trending_inputs(self) -> set[str]:
        """Those that are meant to leave their training range, and so get no warning for it."""
        if not isinstance(self.network, Detrended):
            return set()
        return set(itertools.compress(self.input_labels, self.network.inputs.weight))

    def predict(self, rows: Any, steps: int | None = None, **reading: Any) -> pd.DataFrame:
        """Answer for a DataFrame, an array or a file, with one row for each of its rows.

        The columns are `prediction`, then `probability_LABEL` for each class or `grade`, then
        `warning`. With several targets, each name but `warning` has `_TARGET` after its first word.
        A row whose inputs are all gaps gets no answer.

        A model with lags forecasts each row from those before it. With `steps`, it gives that many
        rows after the last known target instead, each with its `step` and its time.
        """
        saved = open_table(rows, **reading)
        if self.lags:
            result = self._forecast(saved, self.lags, steps)
        elif steps is None:
            targets = {target.name for target in self.targets}
            orders = [self.columns, [name for name in self.columns if name not in targets]]
            result = self._answers_to(read_rows(saved, self.inputs, orders, self.missing))
        else:
            raise ValueError("--steps needs a model that was trained with --lags")
        is_frame = isinstance(rows, pd.DataFrame) and steps is None
        return result.set_axis(rows.index) if is_frame else result

    def _forecast(self, saved: Saved, lags: Lags, steps: int | None) -> pd.DataFrame:
        inputs = {column.name: column for column in self.inputs}
        columns = [replace(inputs[lag_name(name, 1)], name=name) for name in lags.columns]
        frame, times = read_series(saved, columns, lags, self.columns, self.missing)
        places = lags.places(times, saved.source)
        series, times = spread(frame, places), times.set_axis(places)
        saved.notes += notes_on_skipped(places)
        targets = [target.name for target in self.targets]
        forecaster = Forecaster(lags, targets, self.estimates, self._answers_to, saved, times)
        if steps is not None:
            return forecaster.steps(series, steps)
        by_place = _with_room_for_gaps(forecaster.rows(series))
        result = by_place.reindex(places).set_axis(frame.index).reindex(saved.rows)
        return result.fillna({"warning": "too few earlier rows"}).reset_index(drop=True)

    def _answers_to(self, frame: pd.DataFrame) -> pd.DataFrame:
        parts = {}
        for target, estimate in zip(self.targets, self.estimates(frame), strict=True):
            prediction = self.answer_name("prediction", target)
            if isinstance(target, Numeric):
                parts[prediction] = estimate[target.name].to_numpy()
                if self.bands:
                    parts[self.answer_name("grade", target)] = grade(parts[prediction], self.bands)
                continue
            parts[prediction] = target.values[estimate.to_numpy().argmax(axis=1)]
            for label, share in estimate.items():
                parts[f"{self.answer_name('probability', target)}_{label}"] = share.to_numpy()
        result, warnings = pd.DataFrame(parts), self._warnings(frame)
        if (blank := frame.isna().all(axis=1).to_numpy()).any():
            result = _with_room_for_gaps(result)
            result.loc[blank], warnings[blank] = None, "no inputs"
        result["warning"] = warnings
        return result

    def answer_name(self, word: str, target: Column) -> str:
        return f"{word}_{target.name}" if len(self.targets) > 1 else word

    def estimates(self, frame: pd.DataFrame) -> list[pd.DataFrame]:
        """For each target, a column of amounts, or each label's column of probabilities."""
        starts = range(0, len(frame), _BLOCK)
        blocks = (encode(self.inputs, frame.iloc[start : start + _BLOCK]) for start in starts)
        return as_estimates(self.targets, np.vstack(list(map(self.outputs, blocks))), frame.index)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """The network's own outputs for encoded rows: logits, or scaled numbers."""
        # In float64 even for float32 weights, whose rounding no export could reproduce.
        return outputs_of(self.network, x)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """A column for each target: class numbers, or values in the original units."""
        if counts := class_counts(self.targets):
            return np.column_stack([outputs[:, b].argmax(axis=1) for b in class_blocks(counts)])
        return unscaled(self.targets, outputs)

    def gap_numbers(self, column: Numeric) -> list[float]:
        """The numbers that mark a gap in a column."""
        numbers: list[float] = []
        for mark in self.missing.get(column.name, []):
            saved = open_table({column.name: [mark]}, decimal="point")
            with contextlib.suppress(ValueError):  # it is a word
                numbers += read_rows(saved, [column], [], {})[column.name].tolist()
        return [number for number in numbers if np.isfinite(number)]

    def _warnings(self, frame: pd.DataFrame) -> np.ndarray:
        warnings = np.full(len(frame), "", dtype=object)
        unbounded = self.trending_inputs
        for column in (column for column in self.inputs if column.name not in unbounded):
            values = frame[column.name]
            new = "outside the training range" if isinstance(column, Numeric) else "unseen category"
            for rows, what in ((column.unfamiliar(values), new), (values.isna(), "missing")):
                rows = np.flatnonzero(rows)
                already_warned = rows[warnings[rows] != ""]
                warnings[already_warned] += "; "
                warnings[rows] += f"{column.name}: {what}"
        return warnings


def _with_room_for_gaps(result: pd.DataFrame) -> pd.DataFrame:
    """So that 3 does not turn 3.0."""
    return result.astype(dict.fromkeys(result.select_dtypes(int), "Int64"))


def class_counts(targets: Sequence[Column]) -> list[int]:
    """Each target's number of classes. Empty for regression."""
    return [len(target.labels) for target in targets if isinstance(target, Categorical)]


def unscaled(targets: Sequence[Column], outputs: Any) -> Any:
    """Outputs of a regression, as an array or a Tensor, in the original units."""
    scale, mean = np.array([(t.scale, t.mean) for t in targets if isinstance(t, Numeric)]).T
    return outputs * scale + mean


def as_estimates(
    targets: Sequence[Column], outputs: np.ndarray, rows: pd.Index
) -> list[pd.DataFrame]:
    """Logits as probabilities, or scaled numbers in the original units."""
    estimates = []
    for target, block in zip(targets, class_blocks([len(t.units) for t in targets]), strict=True):
        if isinstance(target, Numeric):
            values, names = unscaled([target], outputs[:, block]), [target.name]
        else:
            values, names = nn.softmax(Tensor(outputs[:, block]), 1).numpy(), target.labels
        estimates.append(pd.DataFrame(values, rows, names))
    return estimates


def truth(targets: Sequence[Column], frame: pd.DataFrame) -> np.ndarray:
    """What `Predictor.answers` should give. A class that training never met is -1."""
    return np.column_stack(
        [t.codes(frame[t.name]) if isinstance(t, Categorical) else frame[t.name] for t in targets]
    )


def encode_targets(targets: Sequence[Column], frame: pd.DataFrame) -> np.ndarray:
    return truth(targets, frame) if class_counts(targets) else encode(targets, frame)


def fit_predictor(
    data: Dataset,
    rows: np.ndarray,
    recipe: Recipe,
    bands: Sequence[float],
    progress: bool | None,
    lags: Lags | None,
) -> tuple[Predictor, Trained]:
    """Fit the encoding, then a network, on the rows at these places and no others."""
    inputs, targets = fit_columns(data, rows)
    classes = class_counts(targets)
    if 1 in classes:
        raise ValueError(
            f"the training rows hold one class only of {listed([data.targets[classes.index(1)]])}"
        )
    check_size(len(units(inputs)), recipe.hidden or (), len(units(targets)))
    x, y = encode(inputs, data.frame.iloc[rows]), encode_targets(targets, data.frame.iloc[rows])
    train = partial(train_network, progress=progress, groups=data.groups[rows])
    network: nn.Module
    if lags and (growth := trending(lags, data.targets, data.frame.iloc[rows])):
        of_inputs, of_targets = fit_changes(lags, growth, inputs, targets, x, y)
        trained = train(of_inputs.of(x, x), of_targets.of(y, x), classes, recipe)
        network = Detrended(trained.model, of_inputs, of_targets)
        trend = f"To follow the trend, it learns from the changes in {listed(growth)}."
        trained.description = f"{trend} {trained.description}"
    else:
        trained = train(x, y, classes, recipe, _curves(targets, bands))
        network = trained.model
    predictor = Predictor(network, inputs, targets, data.columns, data.missing, list(bands), lags)
    return predictor, trained


def check_size(inputs: int, hidden: Sequence[int], outputs: int) -> None:
    weights = count_weights([inputs, *map(int, hidden), outputs])
    for count, limit, what in (
        (weights, MAX_WEIGHTS, "weights"),
        (max(hidden, default=0), MAX_UNITS, "units in one layer"),
        (len(hidden), MAX_LAYERS, "hidden layers"),
    ):
        if count > limit:
            raise ValueError(
                f"the network would have {count:,} {what}, and the limit is {limit:,}; "
                "give a smaller --hidden"
            )


def _curves(targets: Sequence[Column], bands: Sequence[float]) -> dict[str, Callable[..., Tensor]]:
    """The metrics to record at each epoch."""
    blocks = class_blocks(class_counts(targets))

    def mean_accuracy(output: Tensor, y: Tensor) -> Any:
        return sum(accuracy(output[:, b], y[:, k]) for k, b in enumerate(blocks)) / len(blocks)

    def same_band(output: Tensor, y: Tensor) -> Tensor:
        # Scaling and unscaling could move a value that lies on a cut; scaled cuts move with it.
        (target,) = (t for t in targets if isinstance(t, Numeric))
        return band_accuracy(output, y, [(cut - target.mean) / target.scale for cut in bands])

    if blocks:
        return {"accuracy": mean_accuracy}
    return {"band accuracy": same_band} if bands else {}
