"""Fully connected layers, and Flatten, which leads to them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Array, Shape, Tensor, as_tensor
from ..core import primitives as ops
from .activations import ACTIVATIONS
from .containers import Sequential
from .module import Module, Parameter, require_positive
from .randomness import Seed, generator_for


def uniform_parameter(shape: Shape, fan_in: int, seed: Seed, dtype: Any) -> Parameter:
    """A Parameter drawn as PyTorch's layers draw theirs: within 1 / sqrt(fan_in) of 0."""
    rng, bound = generator_for(seed), 1 / math.sqrt(fan_in)
    if len(shape) == 2:  # drawn transposed, so that it lies in memory as its gradient will
        return Parameter(rng.uniform(-bound, bound, shape[::-1]).T, dtype=dtype)
    return Parameter(rng.uniform(-bound, bound, shape), dtype=dtype)


def linear(x: Array, weight: Array, bias: Array | None = None) -> Tensor:
    # `.T` would note a view, which costs a small layer a few percent.
    product = as_tensor(x) @ (ops.transpose(weight, axes=(1, 0)) if weight.ndim > 1 else weight)
    return product if bias is None else product + bias


class Linear(Module):
    """x @ weight.T + bias, with weight of shape (out_features, in_features)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        rng = generator_for(seed)
        self.weight = uniform_parameter((out_features, in_features), in_features, rng, dtype)
        self.bias = uniform_parameter((out_features,), in_features, rng, dtype) if bias else None

    def forward(self, x: Array) -> Tensor:
        x = as_tensor(x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"a Linear layer of {self.in_features} inputs got shape {x.shape}")
        return linear(x, self.weight, self.bias)


class Flatten(Module):
    """Merge the axes from start_dim to end_dim into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Array) -> Tensor:
        x = as_tensor(x)
        start, end = (normalize_axis_index(i, x.ndim) for i in (self.start_dim, self.end_dim))
        if start > end:
            raise ValueError(f"Flatten's start_dim comes after its end_dim in shape {x.shape}")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


class MLP(Sequential):
    """Linear layers of the given sizes, inputs first, with an activation between them.

    The last layer is linear. Weights start from Glorot's uniform distribution.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "sigmoid",
        seed: Seed = None,
        *,
        bias: bool = True,
        dtype: Any = np.float64,
    ) -> None:
        if activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {activation!r}; use {', '.join(ACTIVATIONS)}")
        if len(sizes) < 2:
            raise ValueError(f"an MLP needs an input size and an output size, not {list(sizes)}")
        self.sizes, self.activation = list(sizes), activation
        rng = generator_for(seed)
        layers: list[Module] = []
        for inputs, outputs in itertools.pairwise(sizes):
            layer = Linear(inputs, outputs, bias, seed=rng, dtype=dtype)
            # From Linear's bound of 1 / sqrt(inputs) to Glorot's.
            layer.weight.assign(layer.weight * math.sqrt(6 * inputs / (inputs + outputs)))
            layers += [layer, ACTIVATIONS[activation]()]
        super().__init__(*layers[:-1])
