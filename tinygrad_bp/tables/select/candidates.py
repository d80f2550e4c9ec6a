"""The networks that compete when the user leaves the choice open."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .settings import SECOND_ORDER, Recipe

_DEAREST_STEP = 1e8  # multiplications, past which L-BFGS stands in for Levenberg-Marquardt


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    encoding: str = "plain"
    lasso: float = 0.0  # the pull of the first layer's weights to exactly 0, which picks inputs


class Template(NamedTuple):
    hidden: tuple[int, ...]
    activation: str
    trainer: str
    encoding: str
    strength: float  # weight decay times the number of rows
    lasso: float = 0.0


# Templates that differ only in their penalties train side by side, in the same machine code.
DEEP = Template((64, 64), "relu", "adam", "unskewed", 0.1)
SMOOTH = Template((10,), "tanh", "lm", "bounded", 0.03)
EXACT_LINEAR = Template((), "identity", "lm", "bounded", 0.001)
LINEAR = Template((), "identity", "adam", "unskewed", 2)
SIMPLE = [
    LINEAR,
    LINEAR._replace(strength=30),
    LINEAR._replace(strength=1000),
    LINEAR._replace(encoding="bounded"),
    LINEAR._replace(encoding="bounded", strength=30),
    Template((16,), "silu", "adam", "unskewed", 0.1, 1e-4),
    Template((16,), "silu", "adam", "unskewed", 2, 1e-3),
]
LARGER = [
    Template((32, 32), "silu", "adam", "unskewed", 0.03, 2e-5),
    Template((32, 32), "silu", "adam", "bounded", 0.03, 2e-5),
    Template((48, 48), "relu", "adam", "binned", 0.1, 1e-4),
    Template((48, 48), "relu", "adam", "binned", 0.1, 1e-3),
    Template((48, 48), "relu", "adam", "binned", 2, 4e-4),
]


def candidates_for(
    templates: list[Template], recipe: Recipe, rows: int, inputs: int, outputs: int
) -> list[Candidate]:
    """The templates that agree with what the user has settled, completed by it."""
    trainer = recipe.settled_trainer
    if trainer != "auto" or recipe.hidden or recipe.activation:
        templates = [template for template in templates if template.hidden]
    if trainer in SECOND_ORDER:
        templates = [
            SMOOTH._replace(encoding=template.encoding, strength=template.strength)
            for template in templates
            if template.encoding != "binned"
        ]
    elif trainer != "auto" and templates == [SMOOTH]:
        templates = [DEEP]

    def completed(template: Template) -> Candidate:
        own = replace(recipe, trainer=template.trainer if trainer == "auto" else trainer)
        if recipe.weight_decay is None:
            own = replace(own, weight_decay=template.strength / rows)
        if recipe.build:
            return Candidate(own)
        hidden = template.hidden if recipe.hidden is None else recipe.hidden
        activation = (recipe.activation or template.activation) if hidden else "identity"
        own = replace(own, hidden=hidden, activation=activation)
        # A step forms the normal equations from the Jacobian, then solves them.
        weights = count_weights([inputs, *hidden, outputs])
        is_dear = (rows * outputs + weights) * weights**2 > _DEAREST_STEP
        if trainer == "auto" and own.trainer == "lm" and is_dear:
            own = replace(own, trainer="lbfgs")
        if recipe.has_shape:
            return Candidate(own)
        if own.trainer not in SECOND_ORDER:
            own = replace(own, epochs=recipe.epochs or usual_epochs(rows))
        return Candidate(own, template.encoding, template.lasso * (recipe.weight_decay is None))

    return list(dict.fromkeys(map(completed, templates)))


def usual_epochs(rows: int, effort: int = 1) -> int:
    """A larger table gets more updates, in fewer epochs."""
    return int(np.clip(2500 * effort / rows**0.5, 10, 200 * effort))


def count_weights(sizes: list[int]) -> int:
    return sum((before + 1) * after for before, after in itertools.pairwise(sizes))
