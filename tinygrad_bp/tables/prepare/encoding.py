"""Turning columns into a network's numbers, by rules fitted on the training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..read.columns import Format
from ..text import quoted
from .dataset import Dataset
from .screening import is_text

MAX_ENCODED = 500_000_000


@dataclass(frozen=True)
class Numeric:
    """One number: (value - mean) / scale, with `fill` for a gap."""

    name: str
    mean: float
    scale: float
    fill: float
    low: float
    high: float
    date: bool = False  # the value is then days since 1970
    # How the training table wrote it, to judge new cells such as 1.234, 01/02/2024 or 12 lb.
    decimal: str = ""
    day_first: bool | None = None
    unit: str = ""

    @property
    def units(self) -> list[str]:
        """A name for each network input or output that the column takes up."""
        return [self.name]

    @property
    def format(self) -> Format:
        kind, size = "date" if self.date else "number", max(abs(self.mean), self.scale)
        return Format(kind, self.decimal, self.day_first, self.unit, size=size)

    def encode(self, column: pd.Series) -> np.ndarray:
        return (column.to_numpy(float, na_value=self.fill)[:, None] - self.mean) / self.scale

    def unfamiliar(self, column: pd.Series) -> np.ndarray:
        return ((column < self.low) | (column > self.high)).to_numpy()


@dataclass(frozen=True)
class Categorical:
    """One number for each label: 1 for the row's own, else 0. A gap or new label is all zeros."""

    name: str
    labels: list[str]
    numeric: bool = False  # the labels are numbers, written out

    @property
    def units(self) -> list[str]:
        return [f"{self.name} = {label}" for label in self.labels]

    @property
    def format(self) -> Format:
        return Format("number") if self.numeric else Format("text", known=tuple(self.labels))

    @property
    def values(self) -> np.ndarray:
        """The labels as the table had them: numbers, or else text."""
        return pd.to_numeric(self.labels) if self.numeric else np.array(self.labels, object)

    def codes(self, column: pd.Series) -> np.ndarray:
        """Each row's place in `labels`, or -1."""
        return column.cat.set_categories(self.labels).cat.codes.to_numpy(np.int64)

    def encode(self, column: pd.Series) -> np.ndarray:
        return self.codes(column)[:, None] == np.arange(len(self.labels))

    def unfamiliar(self, column: pd.Series) -> np.ndarray:
        return (self.codes(column) < 0) & column.notna().to_numpy()


Column = Numeric | Categorical


def fit_columns(data: Dataset, rows: np.ndarray) -> tuple[list[Column], list[Column]]:
    """The rules for the inputs and for the targets, from the rows at these places."""
    fitted = {name: fit_column(c.iloc[rows], data.formats[name]) for name, c in data.frame.items()}
    return [fitted[name] for name in data.features], [fitted[name] for name in data.targets]


def fit_column(column: pd.Series, form: Format) -> Column:
    name = str(column.name)
    if is_text(column):
        labels = list(column.cat.remove_unused_categories().cat.categories)
        return Categorical(name, labels, numeric=form.kind == "number")
    values = column.dropna().to_numpy() if column.count() else np.zeros(1)
    low, high = float(values.min()), float(values.max())
    if max(-low, high) > 1e150:
        raise ValueError(f"{quoted(name)} holds numbers too large to scale, up to {high:g}")
    # Rounding gives a constant column a tiny spread, which must not become its scale.
    spread = float(values.std()) if low < high else 0.0
    scale = spread or 1.0
    mean, median = float(values.mean()), float(np.median(values))
    written = form.kind == "date", form.decimal, form.day_first, form.unit
    return Numeric(name, mean, scale, median, low, high, *written)


def units(columns: Sequence[Column]) -> list[str]:
    return [unit for column in columns for unit in column.units]


def encode(columns: Sequence[Column], frame: pd.DataFrame) -> np.ndarray:
    """The network's numbers for each row, as float64 of shape (rows, units)."""
    width = len(units(columns))
    if len(frame) * width > MAX_ENCODED:
        raise ValueError(
            f"{len(frame):,} rows of {width:,} network inputs pass the limit of {MAX_ENCODED:,} "
            "numbers; --ignore the columns that have the most categories"
        )
    return np.hstack([column.encode(frame[column.name]) for column in columns], dtype=float)
