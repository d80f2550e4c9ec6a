"""A run's random streams, kept with its optimiser so that a later run goes on where it ended."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Tensor
from ..nn.randomness import SHARED_GENERATOR
from ..optim import Optimizer
from ..random import Generator

_WORD = 2**64


def keep_streams(optimizer: Any, generators: Sequence[Generator]) -> Tensor:
    """Give the generators any loaded states, and return the state of the shuffle."""
    shuffle = Tensor(np.zeros(6, np.uint64))
    if isinstance(optimizer, Optimizer):
        for number, generator in enumerate([SHARED_GENERATOR, *generators]):
            optimizer.keep(f"generator.{number}", generator.state)
        if (earlier := optimizer.kept("shuffle")) is not None:
            shuffle.assign(earlier)
        optimizer.keep("shuffle", shuffle)
    return shuffle


def resumed(seed: Any, state: Tensor) -> np.random.Generator:
    """The generator of this seed, moved on to the state if that is of the same stream."""
    rng = np.random.default_rng(seed)
    high, low, increment_high, increment_low, has_spare, spare = state.tolist()
    increment = increment_high * _WORD + increment_low  # which is odd, and differs between seeds
    start = rng.bit_generator.state
    if rng is not seed and increment and (seed is None or start["state"]["inc"] == increment):
        position = {"state": high * _WORD + low, "inc": increment}
        rng.bit_generator.state = {
            **start,
            "state": position,
            "has_uint32": has_spare,
            "uinteger": spare,
        }
    return rng


def note_position(rng: np.random.Generator, state: Tensor) -> None:
    now = rng.bit_generator.state
    if now["bit_generator"] == "PCG64":
        words = [word for key in ("state", "inc") for word in divmod(now["state"][key], _WORD)]
        state.value = np.array([*words, now["has_uint32"], now["uinteger"]], np.uint64)
