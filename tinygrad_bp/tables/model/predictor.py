"""A trained network with its encoding: rows in, answers in the table's own terms out."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ... import nn
from ...core import Tensor
from ...training.metrics import accuracy, band_accuracy, grade
from ..prepare.dataset import Dataset
from ..prepare.encoding import Categorical, Column, Numeric, encode, fit_column, units
from ..read.table import Table
from ..select.choose import Trained, train_network
from ..select.problem import class_blocks, outputs_of
from ..select.settings import Recipe
from ..text import counted, listed

MAX_UNITS, MAX_LAYERS, MAX_WEIGHTS = 20_000, 100, 50_000_000


@dataclass
class Predictor:
    network: nn.Module
    inputs: list[Column]
    targets: list[Column]
    columns: list[str]  # all of the training table's, in order, to match a file with no header
    missing: dict[str, list[str]] = field(default_factory=dict)  # values that mark gaps
    bands: list[float] = field(default_factory=list)  # cuts that turn a prediction into a grade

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

    def predict(self, rows: Any, **reading: Any) -> pd.DataFrame:
        """Answer for a DataFrame, an array or a file, with one row for each of its rows.

        The columns are `prediction`, then `probability_LABEL` for each class or `grade`, then
        `warning`. With several targets, each name but `warning` has `_TARGET` after its first word.
        """
        frame = self.read(Table.of(rows, **reading), self.inputs)
        outputs = self.outputs(encode(self.inputs, frame))
        answers, result = self.answers(outputs), {}
        blocks = class_blocks([len(target.units) for target in self.targets])
        for target, block, answer in zip(self.targets, blocks, answers.T, strict=True):
            suffix = f"_{target.name}" if len(self.targets) > 1 else ""
            if isinstance(target, Numeric):
                result[f"prediction{suffix}"] = answer
                if self.bands:
                    result[f"grade{suffix}"] = grade(answer, self.bands)
                continue
            labels = pd.to_numeric(target.labels) if target.numeric else target.labels
            result[f"prediction{suffix}"] = np.asarray(pd.Index(labels))[answer]
            shares = nn.softmax(Tensor(outputs[:, block]), 1).numpy()
            for label, share in zip(target.labels, shares.T, strict=True):
                result[f"probability{suffix}_{label}"] = share
        result["warning"] = self._warnings(frame)
        return pd.DataFrame(result, index=rows.index if isinstance(rows, pd.DataFrame) else None)

    def read(self, table: Table, columns: Sequence[Column]) -> pd.DataFrame:
        """These columns of another table, read as the training table's were."""
        wanted = [column.name for column in columns]
        places = self._match(table, wanted)
        table.mark_missing({places[n]: gaps for n, gaps in self.missing.items() if n in places})
        return pd.DataFrame({c.name: c.read(table, places[c.name]) for c in columns})

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """The network's own outputs for encoded rows: logits, or scaled numbers."""
        # In float64 even for float32 weights, whose rounding no export could reproduce.
        return outputs_of(self.network, x)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """A column for each target: class numbers, or values in the original units."""
        if counts := class_counts(self.targets):
            return np.column_stack([outputs[:, b].argmax(axis=1) for b in class_blocks(counts)])
        return unscaled(self.targets, outputs)

    def _match(self, table: Table, wanted: list[str]) -> dict[str, str]:
        if table.named:
            if absent := [name for name in wanted if not table.has(name)]:
                raise ValueError(
                    f"{table.source} has no column {listed(absent)}, which the model needs; "
                    f"it has {listed(table.names, 30)}"
                )
            return {name: table.find(name) for name in wanted}
        targets = {target.name for target in self.targets}
        orders = [self.columns]
        if not table.holes:
            orders.append([name for name in self.columns if name not in targets])
            orders.append([name for name in self.columns if name in wanted])
        for order in orders:
            if len(order) == len(table.names) and set(wanted) <= set(order):
                table.note(f"Took the columns to be {listed(order, 12)}.")
                return dict(zip(order, table.names, strict=True))
        raise ValueError(
            f"{table.source} has no header and {counted(len(table.names), 'filled column')}, but "
            f"the model needs {len(wanted)} of its training table's {len(self.columns)}: "
            f"{listed(wanted)}"
        )

    def _warnings(self, frame: pd.DataFrame) -> np.ndarray:
        warnings = np.full(len(frame), "", dtype=object)
        for column in self.inputs:
            values = frame[column.name]
            new = "outside the training range" if isinstance(column, Numeric) else "unseen category"
            for rows, what in ((column.unfamiliar(values), new), (values.isna(), "missing")):
                rows = np.flatnonzero(rows)
                already_warned = rows[warnings[rows] != ""]
                warnings[already_warned] += "; "
                warnings[rows] += f"{column.name}: {what}"
        return warnings


def class_counts(targets: Sequence[Column]) -> list[int]:
    """Each target's number of classes. Empty for regression."""
    return [len(target.labels) for target in targets if isinstance(target, Categorical)]


def unscaled(targets: Sequence[Column], outputs: Any) -> Any:
    """Outputs of a regression, as an array or a Tensor, in the original units."""
    scale, mean = np.array([(t.scale, t.mean) for t in targets if isinstance(t, Numeric)]).T
    return outputs * scale + mean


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
    bands: Sequence[float] = (),
    progress: bool | None = False,
) -> tuple[Predictor, Trained]:
    """Fit the encoding, then a network, on the rows at these places and no others."""
    frame, table = data.frame.iloc[rows], data.table
    inputs = [fit_column(frame[name], table.kind(name)) for name in data.features]
    targets = [fit_column(frame[name], table.kind(name)) for name in data.targets]
    classes = class_counts(targets)
    if 1 in classes:
        raise ValueError(
            f"the training rows hold one class only of {listed([data.targets[classes.index(1)]])}"
        )
    _check_size(len(units(inputs)), recipe.hidden or (), len(units(targets)))
    x, y = encode(inputs, frame), encode_targets(targets, frame)
    trained = train_network(x, y, classes, recipe, _curves(targets, bands), progress)
    missing = {name: list(map(str, values)) for name, values in table.missing.items()}
    return Predictor(trained.model, inputs, targets, table.names, missing, list(bands)), trained


def _check_size(inputs: int, hidden: Sequence[int], outputs: int) -> None:
    layers = itertools.pairwise(map(int, [inputs, *hidden, outputs]))
    for count, limit, what in (
        (sum((before + 1) * after for before, after in layers), MAX_WEIGHTS, "weights"),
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
