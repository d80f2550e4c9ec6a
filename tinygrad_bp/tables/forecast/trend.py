"""Following a trend out of the training range, by learning changes instead of levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ... import nn
from ...core import Array, as_tensor
from ..prepare.encoding import Column, Numeric, units
from .lags import Lags, lag_name

_DICKEY_FULLER = 14.1  # n(1 - slope) of a random walk is above this 5% of the time
_ROUNDING = 1e-9


def has_trend(column: pd.Series) -> bool:
    """Whether a series drifts with time, or wanders with no level to return to."""
    values = column.dropna().to_numpy()
    if len(values) < 3 or not np.ptp(values[:-1]):
        return False
    drift = np.corrcoef(values, np.arange(len(values)))[0, 1]
    slope = np.cov(values[:-1], values[1:])[0, 1] / values[:-1].var(ddof=1)
    return bool(abs(drift) > 0.4 or len(values) * (1 - slope) < _DICKEY_FULLER)


def _growth(column: pd.Series) -> float:
    """The factor from row to row, if changes keep pace with the level more than with time."""
    level, change = column.shift(), column.diff()
    if not change.std() > _ROUNDING * column.std():
        return 1
    time = pd.Series(range(len(column)), column.index)
    is_compound = change.corr(level) > max(0.5, abs(change.corr(time)))
    return 1 + change.cov(level) / level.var() if is_compound else 1


class Change(NamedTuple):
    """Each column's distance from `weight * x[source]`, less `mean`, in units of `scale`."""

    source: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def origin(self, x: Any) -> Any:
        return x[:, self.source] * self.weight + self.mean

    def of(self, values: Any, x: Any) -> Any:
        return (values - self.origin(x)) / self.scale


class Detrended(nn.Module):
    """A network that reads and gives changes, as one that reads and gives levels."""

    def __init__(self, network: nn.Module, inputs: Change, targets: Change) -> None:
        self.network, self.inputs, self.targets = network, inputs, targets

    def forward(self, x: Array) -> Any:
        x = as_tensor(x)
        return self.network(self.inputs.of(x, x)) * self.targets.scale + self.targets.origin(x)


def trending(lags: Lags, targets: Sequence[str], frame: pd.DataFrame) -> dict[str, float]:
    """The columns to take as changes, with their growth: none, unless a target is among them."""
    last = {name: frame[name if name in targets else lag_name(name, 1)] for name in lags.columns}
    found = [name for name, column in last.items() if column.dtype == float and has_trend(column)]
    return {name: _growth(last[name]) for name in found} if set(found) & set(targets) else {}


def fit_changes(
    lags: Lags,
    growth: dict[str, float],
    inputs: list[Column],
    targets: list[Column],
    x: np.ndarray,
    y: np.ndarray,
) -> tuple[Change, Change]:
    """For the inputs and for the targets: the trending columns' change from their last value."""
    owners = lags.inputs
    places = {unit: place for place, unit in enumerate(units(inputs))}
    scales = {c.name: c.scale for c in [*inputs, *targets] if isinstance(c, Numeric)}

    def fitted(columns: list[Column], values: np.ndarray, flat_scale: float) -> Change:
        source, weight = np.zeros(values.shape[1], int), np.zeros(values.shape[1])
        for k, unit in enumerate(units(columns)):
            owner, lag = owners.get(unit, (unit, 0))
            if owner in growth:
                last = lag_name(owner, 1)
                source[k] = places[last]
                weight[k] = growth[owner] ** (1 - lag) * scales[last] / scales[unit]
        changes = values - x[:, source] * weight
        spread = changes.std(axis=0)
        scale = np.where(spread > _ROUNDING, spread, flat_scale)
        return Change(source, weight, changes.mean(axis=0), scale)

    # An input that never changes must not be magnified, and such a target needs no network.
    return fitted(inputs, x, 1), fitted(targets, y, _ROUNDING)
