"""Fully connected layers, and chains of layers."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor
from .activations import ACTIVATIONS
from .module import Module, Parameter

Seed = int | np.random.Generator | None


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
        if in_features < 1 or out_features < 1:
            raise ValueError(f"layer sizes must be positive, not {in_features} and {out_features}")
        self.in_features, self.out_features = in_features, out_features
        rng, bound = np.random.default_rng(seed), 1 / math.sqrt(in_features)
        # Drawn transposed, so that the weight lies in memory as its gradient will.
        weight = rng.uniform(-bound, bound, (in_features, out_features)).T
        self.weight = Parameter(weight, dtype=dtype)
        self.bias = (
            Parameter(rng.uniform(-bound, bound, out_features), dtype=dtype) if bias else None
        )

    def forward(self, x: Array) -> Tensor:
        x = as_tensor(x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"a Linear layer of {self.in_features} inputs got shape {x.shape}")
        product = x @ self.weight.T
        return product if self.bias is None else product + self.bias


class Sequential(Module):
    """Modules or functions, applied in turn."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for layer in layers:
            if not callable(layer):
                raise TypeError(f"Sequential takes layers one by one, not a {type(layer).__name__}")
        self.layers = list(layers)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def _named_members(self) -> Mapping[str, Any]:
        # Layers go by number alone, as in PyTorch.
        return {str(i): layer for i, layer in enumerate(self.layers)} | vars(self)


class MLP(Sequential):
    """Linear layers of the given sizes, inputs first, with an activation between them.

    The last layer is linear. Weights start from Glorot's uniform distribution.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "sigmoid",
        seed: Seed = 0,
        *,
        bias: bool = True,
        dtype: Any = np.float64,
    ) -> None:
        if activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {activation!r}; use {', '.join(ACTIVATIONS)}")
        if len(sizes) < 2:
            raise ValueError(f"an MLP needs an input size and an output size, not {list(sizes)}")
        self.sizes, self.activation = list(sizes), activation
        rng = np.random.default_rng(seed)
        layers: list[Module] = []
        for inputs, outputs in itertools.pairwise(sizes):
            linear = Linear(inputs, outputs, bias, seed=rng, dtype=dtype)
            linear.weight.assign(linear.weight * math.sqrt(6 * inputs / (inputs + outputs)))
            layers += [linear, ACTIVATIONS[activation]()]
        super().__init__(*layers[:-1])
