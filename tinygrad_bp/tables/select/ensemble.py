"""Networks behind encoders of their inputs, and the weighted mean of their answers."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import nn
from ...core import Array, Tensor, as_tensor, no_grad

CURVES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "asinh": np.arcsinh,
    "ramp": lambda z: np.clip(z, 0, 1),
}
_BLOCK = 8192


class Features(nn.Module):
    """Each feature is curve((x[source] - origin) / width), for one of the CURVES."""

    def __init__(self, curve: str, source: Any, origin: Any, width: Any) -> None:
        if curve not in CURVES:
            raise ValueError(f"unknown curve {curve!r}; use {', '.join(CURVES)}")
        self.curve, self.source = curve, Tensor(np.array(source, np.int64))
        self.origin, self.width = Tensor(np.array(origin, float)), Tensor(np.array(width, float))

    def forward(self, x: Array) -> Tensor:
        return CURVES[self.curve]((as_tensor(x)[:, self.source] - self.origin) / self.width)


class Encoder(nn.ModuleList):
    """Several sets of Features, side by side."""

    def forward(self, x: Array) -> Any:
        return np.concatenate([features(x) for features in self], axis=1)


class Ensemble(nn.Module):
    """Member k reads the encoder named `reads[k]`, and has `shares[k]` of the answer.

    With `classes`, probabilities are averaged, and the outputs are the logarithms of the means.
    """

    def __init__(
        self,
        encoders: Mapping[str, Encoder],
        members: Sequence[nn.MLP],
        reads: Sequence[str],
        shares: Sequence[float],
        classes: Sequence[int] = (),
    ) -> None:
        self.encoders, self.members = dict(encoders), list(members)
        self.reads, self.shares, self.classes = list(reads), list(shares), list(classes)

    def forward(self, x: Array) -> Any:
        encoded = {name: encoder(x) for name, encoder in self.encoders.items()}
        outputs = [net(encoded[name]) for net, name in zip(self.members, self.reads, strict=True)]
        if len(outputs) == 1:
            return outputs[0]
        parts = zip(self.shares, outputs, strict=True)
        terms = [share * answers_of(output, self.classes) for share, output in parts]
        mean = functools.reduce(np.add, terms)
        # A probability that has underflowed must still give a finite logit.
        return np.log(np.maximum(mean, 1e-300)) if self.classes else mean


def class_blocks(classes: Sequence[int]) -> list[slice]:
    """The output columns that hold each target's logits."""
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(classes)])]


def answers_of(outputs: Any, classes: Sequence[int]) -> Any:
    """Each target's probabilities, if there are classes, and otherwise the outputs themselves."""
    if not classes:
        return outputs
    return np.concatenate([nn.softmax(outputs[:, b], 1) for b in class_blocks(classes)], axis=1)


def outputs_of(model: Callable[[Tensor], Any], x: np.ndarray, dtype: Any = float) -> np.ndarray:
    """The model's outputs, worked out in float64 a block of rows at a time to bound memory."""
    outputs = None
    with no_grad():
        for start in range(0, max(len(x), 1), _BLOCK):
            part = model(Tensor(np.asarray(x[start : start + _BLOCK], float, order="C"))).numpy()
            if outputs is None:
                outputs = np.empty((len(x), *part.shape[1:]), dtype)
            outputs[start : start + _BLOCK] = part
    assert outputs is not None
    return outputs
