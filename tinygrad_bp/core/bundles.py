"""Ops with several results. They return one Bundle, from which `pick` takes each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .op import Array, Op, Rule, Shape

_FLOAT = np.dtype(float)


class Bundle(tuple):
    """To the tape it is one number, which has a gradient if any of its parts has."""

    shape, dtype = (), _FLOAT


class Seed(NamedTuple):
    gradient: Array
    live: Array | None  # see masks.py

    def plus(self, other: "Seed") -> "Seed":
        live = None if self.live is None or other.live is None else self.live | other.live
        return Seed(self.gradient + other.gradient, live)


class Seeds:
    """The gradient of a Bundle: a Seed for each part that has been used."""

    shape, dtype = (), _FLOAT

    def __init__(self, parts: dict[int, Seed]) -> None:
        self.parts = parts
        self.passed_back: Sequence[Seed] | None = None

    def __add__(self, other: "Seeds") -> "Seeds":
        parts = self.parts | other.parts
        for index in self.parts.keys() & other.parts.keys():
            parts[index] = self.parts[index].plus(other.parts[index])
        return Seeds(parts)


class Compound(Op):
    """Its one rule, `rule(seeds, out, *args)`, gives a Seed for each argument, all at once."""

    def __init__(self, name: str, forward: Callable[..., Bundle]) -> None:
        super().__init__(name, forward, infer=lambda *args, **params: ((), _FLOAT))

    def define(self, gradients: Rule, tangents: Rule, batch: Rule | None = None) -> None:
        """The rules come later, since they are written with transforms that know the op."""
        self.rules, self.tangent, self.batch = (gradients,), tangents, batch

    def rule(self, position: int) -> Rule:
        def gradient(seeds: Seeds, *arrays: Array, **params: Any) -> Seed:
            if seeds.passed_back is None:
                seeds.passed_back = Op.rule(self, 0)(seeds.parts, *arrays, **params)
            return seeds.passed_back[position]

        return gradient


def seeds_of(g: Array, live: Array | None, index: int) -> Seeds:
    return Seeds({index: Seed(g, live)})


def _form(bundle: Any, index: int, shape: Shape, dtype: np.dtype) -> tuple[Shape, np.dtype]:
    return shape, dtype


pick = Op(
    "pick",
    lambda bundle, index, shape, dtype: bundle[index],
    lambda g, out, bundle, index, shape, dtype: seeds_of(g, None, index),
    tangent=lambda tangents, out, bundle, index, shape, dtype: tangents[0][index],
    infer=_form,
    source="{0}[{index}]",
)
