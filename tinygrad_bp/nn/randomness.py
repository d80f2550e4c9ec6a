"""Where layers get their random numbers: NumPy for first weights, and a hash for dropout.

A compiled step cannot call NumPy's generator. It can hash a counter, as eager code does too, so
both draw the same masks.
"""

import functools
import math
import os
from typing import TypeAlias

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor, composite
from ..core.primitives import keep
from .module import Module

# Annotations are quoted, or they would load numpy.random, which is slow to import.
Seed: TypeAlias = "int | np.random.Generator | None"

# For calls of `dropout` that bring no counter.
_SHARED_COUNTER = Tensor(int.from_bytes(os.urandom(7)))
# SplitMix64's constants (Steele, Lea and Flood, 2014), as signed integers.
_STRIDE, _FIRST, _SECOND = (
    n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@functools.cache
def _default() -> "np.random.Generator":
    return np.random.default_rng()


def generator_for(seed: Seed) -> "np.random.Generator":
    return _default() if seed is None else np.random.default_rng(seed)


def _new_counter(seed: Seed) -> Tensor:
    return Tensor(generator_for(seed).integers(2**63))


def manual_seed(seed: int) -> None:
    """Seed all layers and initialisers that are made without a seed of their own from now on."""
    _default().bit_generator.state = np.random.default_rng(seed).bit_generator.state
    _SHARED_COUNTER.assign(_new_counter(None))


def random_integers(counter: Tensor, shape: Shape) -> Tensor:
    """Uniform int64 values, negative ones too. The counter moves on past them."""
    size = math.prod(shape)
    bits = (counter + np.arange(size).reshape(shape)) * _STRIDE
    counter.assign(counter + size)
    for shift, factor in ((30, _FIRST), (27, _SECOND)):
        # The mask clears the copies of the sign that the shift brings in.
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * factor
    return bits


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability lies between 0 and 1, not at {p}")
    return float(p)


@composite
def dropout(
    x: Array, p: float = 0.5, training: bool = True, *, counter: Tensor = _SHARED_COUNTER
) -> Tensor:
    """Zero each element with probability p, and scale the others by 1 / (1 - p)."""
    x, p = as_tensor(x), _probability(p)
    if not training or p == 0:
        return x
    kept = random_integers(counter, x.shape) > int(p * 2**64) - 2**63 - (p == 1)
    return keep(kept, x * (1 / (1 - p) if p < 1 else 0.0))


class Dropout(Module):
    """`dropout` in training mode, with a random stream of its own."""

    def __init__(self, p: float = 0.5, *, seed: Seed = None) -> None:
        self.p = _probability(p)
        self._counter = _new_counter(seed)

    def forward(self, x: Array) -> Tensor:
        return dropout(x, self.p, self.training, counter=self._counter)
