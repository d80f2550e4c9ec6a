"""Inputs from the rows before each row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .spacing import Spacing


def lag_name(column: str, lag: int) -> str:
    """Lag 0 is the row's own value."""
    return f"{column}_lag{lag}" if lag else column


@dataclass(frozen=True)
class Lags:
    count: int
    columns: list[str]  # whose earlier values are inputs: the targets, then the others
    known: list[str]  # those whose own row's value is an input too
    time: list[str]  # the columns that order the rows
    spacing: Spacing | None = None  # without one, a lag counts the rows that there are

    @property
    def inputs(self) -> dict[str, tuple[str, int]]:
        """Each input's column and lag, by its name."""
        return {
            lag_name(column, lag): (column, lag)
            for column in self.columns
            for lag in range(0 if column in self.known else 1, self.count + 1)
        }

    def places(self, times: pd.Series, source: str) -> np.ndarray:
        """Where the rows with these sorted times stand in the series, from 0."""
        return self.spacing.places(times, source) if self.spacing else np.arange(len(times))

    def of(self, series: pd.DataFrame) -> pd.DataFrame:
        """The inputs of each row after the first `count`. A gap takes the value before it."""
        filled = series.ffill()
        lagged = {name: filled[column].shift(lag) for name, (column, lag) in self.inputs.items()}
        return pd.DataFrame(lagged).iloc[self.count :]
