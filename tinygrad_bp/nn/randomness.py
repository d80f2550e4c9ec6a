"""Where layers get their random numbers: NumPy for first weights, and tb.random for dropout."""

import functools
from typing import TypeAlias

import numpy as np

from ..core import Array, Tensor, as_tensor, composite
from ..core.evaluator import EVALUATOR
from ..core.primitives import keep
from ..random import Generator
from .module import Module, running_module

# Annotations are quoted, or they would load numpy.random, which is slow to import.
Seed: TypeAlias = "int | np.random.Generator | None"

SHARED_GENERATOR = Generator()  # for calls of `dropout` that bring no generator


@functools.cache
def _default() -> "np.random.Generator":
    return np.random.default_rng()


def generator_for(seed: Seed) -> "np.random.Generator":
    if seed is not None:
        return np.random.default_rng(seed)
    EVALUATOR.get().note_unrepeatable("draws starting weights", "Make the layers outside it.")
    return _default()


def manual_seed(seed: int) -> None:
    """Seed all layers and initialisers that are made without a seed of their own from now on."""
    generator = generator_for(None)
    generator.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    SHARED_GENERATOR.state.assign(Generator(generator).state)


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability lies between 0 and 1, not at {p}")
    return float(p)


def refuse_in_eval_mode(call: str, advice: str) -> None:
    """A function cannot follow the mode, and to drop elements there is seldom what was meant."""
    module = running_module()
    if module is not None and not module.training:
        raise ValueError(f"{call} was called by a {type(module).__name__} in eval mode. {advice}")


@composite
def dropout(
    x: Array, p: float = 0.5, training: bool | None = None, *, rng: Generator = SHARED_GENERATOR
) -> Tensor:
    """Zero each element with probability p, and scale the others by 1 / (1 - p).

    `training` defaults to True, except within a Module in eval mode, where it must be given.
    """
    x, p = as_tensor(x), _probability(p)
    if p == 0 or not (training is None or training):
        return x
    if training is None:
        refuse_in_eval_mode(
            "nn.dropout",
            "Pass training=self.training to follow the mode, or training=True to drop elements "
            "even so.",
        )
    kept = rng.random(x.shape, np.float32) >= p
    return keep(kept, x * (1 / (1 - p) if p < 1 else 0.0))


class Dropout(Module):
    """`dropout` in training mode, with a random stream of its own."""

    def __init__(self, p: float = 0.5, *, seed: Seed = None) -> None:
        self.p = _probability(p)
        self._rng = Generator(generator_for(seed))

    def forward(self, x: Array) -> Tensor:
        return dropout(x, self.p, self.training, rng=self._rng)
