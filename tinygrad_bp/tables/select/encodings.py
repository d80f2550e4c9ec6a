"""The ways in which a network may see its inputs, fitted without a look at the targets.

plain     as they are.
bounded   a skewed input is cut off far outside its range, so that one wild value does little harm.
unskewed  a skewed input goes through asinh, which is a logarithm on both sides of a linear middle.
binned    unskewed, and a ramp for each quantile bin. A network can then learn a threshold on one
          input as easily as a tree does.
"""

import functools
import itertools
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...core import Tensor
from .ensemble import Encoder, Features, outputs_of

_BINS, _MOST_RAMPS = 16, 256
_POINTS = 200  # of a column's distribution, by which its shape is judged
_NORMAL_ENOUGH = 0.93  # the squared correlation of a column's quantiles with normal ones
_SAMPLE = 20_000  # rows


class _Feature(NamedTuple):
    curve: str
    source: int
    origin: float = 0.0
    width: float = 1.0


class Encoding:
    """An encoder, and the order and scaling in which a network is trained on its features."""

    def __init__(self, features: list[_Feature], x: np.ndarray, multiple: int) -> None:
        self._padding = -len(features) % multiple  # features that are always 0
        self.is_plain = all(feature.curve == "linear" for feature in features)
        self.encoder, stored = Encoder(), sorted(features)
        for curve, own in itertools.groupby(stored, lambda feature: feature.curve):
            self.encoder.append(Features(curve, *np.transpose([feature[1:] for feature in own])))
        places = {feature: place for place, feature in enumerate(stored)}
        self._order = np.array([places[feature] for feature in features])
        sample = outputs_of(self.encoder, x[:: 1 + len(x) // _SAMPLE])[:, self._order]
        # The ramps of one input share a variance of 1.
        owners = [2 * feature.source + (feature.curve == "ramp") for feature in features]
        spread = np.bincount(owners, sample.var(axis=0))[owners] ** 0.5
        is_scaled = (spread > 0) & [feature.curve != "linear" for feature in features]
        self._mean = np.where(is_scaled, sample.mean(axis=0), 0)
        self._scale = np.where(is_scaled, spread, 1)
        # Beside its ramps, an input itself is there mainly for values beyond them.
        binned = {feature.source for feature in features if feature.curve == "ramp"}
        self._scale[[f.curve != "ramp" and f.source in binned for f in features]] *= 4

    def __call__(self, x: Tensor) -> Any:
        scaled = (self.encoder(x)[:, self._order] - self._mean) / self._scale
        return np.pad(scaled, [(0, 0), (0, self._padding)]) if self._padding else scaled

    def absorbed(self, network: Any) -> nn.MLP:
        """A float64 copy of a trained network, which reads the encoder's features as they are."""
        state = {name: array.astype(float) for name, array in network.state_dict().items()}
        weight = state["0.weight"][:, : len(self._order)] / self._scale
        state["0.bias"] -= weight @ self._mean
        state["0.weight"] = weight[:, np.argsort(self._order)]
        copy = nn.MLP([len(self._order), *network.sizes[1:]], network.activation, 0)
        copy.load_state_dict(state)
        return copy.eval()


class Encodings:
    """Those of one table, by name."""

    def __init__(self, x: np.ndarray) -> None:
        self._x, self._made = x, dict[str, Encoding]()
        # By their contents, so that the order of a table's columns cannot change the result.
        self._order = np.argsort(np.sin(np.arange(len(x))) @ x).tolist()

    def __getitem__(self, name: str) -> Encoding:
        if name not in self._made:
            # Ties move the number of bins a little, and each width needs machine code of its own.
            multiple = 32 if name == "binned" else 1
            self._made[name] = Encoding(self._features(name), self._x, multiple)
        return self._made[name]

    @functools.cached_property
    def skewed(self) -> dict[int, _Feature]:
        """For each input that needs one, the feature that unskews it."""
        found = {k: _unskewing(k, *self._quantiles[k]) for k in self._order}
        return {k: feature for k, feature in found.items() if feature}

    @functools.cached_property
    def _quantiles(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Some of each input's values in order, with the least and greatest, and normal ones."""
        rows = len(self._x)
        ranks = np.linspace(0, rows - 1, min(rows, _POINTS)).round().astype(int)
        normal = np.array([NormalDist().inv_cdf((rank + 0.5) / rows) for rank in ranks])
        return [(np.sort(column)[ranks], normal) for column in self._x.T]

    def _features(self, name: str) -> list[_Feature]:
        features = {k: _Feature("linear", k) for k in self._order}
        if name == "bounded":
            for k in self.skewed:
                low, high = self._quantiles[k][0][[0, -1]]
                features[k] = _Feature("ramp", k, 2 * low - high, 3 * (high - low))
        elif name != "plain":
            features |= self.skewed
        return [*features.values(), *(self._ramps() if name == "binned" else [])]

    def _ramps(self) -> list[_Feature]:
        columns = {k: self._quantiles[k][0] for k in self._order}
        columns = {k: values for k, values in columns.items() if len(np.unique(values)) > 2}
        bins = min(_BINS, _MOST_RAMPS // max(len(columns), 1))
        ramps = []
        for k, values in columns.items() if bins > 1 else ():
            edges = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1), method="nearest"))
            ramps += [
                _Feature("ramp", k, *ends) for ends in zip(edges, np.diff(edges), strict=False)
            ]
        return ramps


def _unskewing(source: int, values: np.ndarray, normal: np.ndarray) -> _Feature | None:
    """The asinh that makes some sorted values most nearly normal, if they need one."""

    def normality(curved: np.ndarray) -> float:
        return np.corrcoef(curved, normal)[0, 1] ** 2

    distinct = np.unique(values)
    has_tail = abs(values - np.median(values)).max() > 3 * values.std()
    if len(distinct) < 5 or not has_tail or normality(values) > _NORMAL_ENOUGH:
        return None
    choices = {
        _Feature("asinh", source, origin, width): normality(np.arcsinh((values - origin) / width))
        for origin in (distinct[0], np.median(distinct), distinct[-1])
        for width in np.quantile(abs(distinct - origin)[distinct != origin], [0.02, 0.1, 0.3, 0.6])
    }
    best = max(choices, key=choices.__getitem__)
    return best if choices[best] > normality(values) + 0.02 else None
