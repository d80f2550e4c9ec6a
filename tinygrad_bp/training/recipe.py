"""Choosing a network for encoded arrays, and training it."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import nn, optim
from ..core import Tensor
from .fit import fit

TRAINERS = ("auto", "adam")


@dataclass(frozen=True)
class Recipe:
    """What the user has settled. Whatever is None is chosen from the data."""

    hidden: tuple[int, ...] | None = None
    activation: str | None = None
    trainer: str = "auto"
    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    weight_decay: float | None = None
    seed: int = 0
    # Makes a custom network from its numbers of inputs and outputs, and a seed.
    build: Callable[[int, int, int], nn.Module] | None = None


@dataclass
class Trained:
    model: nn.Module
    history: Any
    description: str  # what was chosen, in a sentence


def class_blocks(classes: Sequence[int]) -> list[slice]:
    """The output columns that hold each target's logits."""
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(classes)])]


def train_network(
    x: np.ndarray,
    y: np.ndarray,
    classes: Sequence[int],
    recipe: Recipe,
    metrics: Mapping[str, Callable[..., Tensor]] | None = None,
    progress: bool | None = False,
) -> Trained:
    """Train on scaled inputs x of shape (rows, inputs), and y of shape (rows, targets).

    For regression, `classes` is empty and y holds scaled numbers. For classification it gives each
    target's number of classes, y holds class numbers, and the outputs are `class_blocks` of logits.
    """
    if recipe.trainer not in TRAINERS:
        raise ValueError(f"unknown trainer {recipe.trainer!r}; use {', '.join(TRAINERS)}")
    inputs, outputs = x.shape[1], sum(classes) or y.shape[1]
    if recipe.build:
        model, shape = recipe.build(inputs, outputs, recipe.seed), "The custom network"
    else:
        sizes, activation = [inputs, *(recipe.hidden or [32]), outputs], recipe.activation or "tanh"
        model = nn.MLP(sizes, activation, recipe.seed)
        shape = f"A {'-'.join(map(str, sizes))} {activation} network"

    def loss(output: Tensor, target: Tensor) -> Any:
        if not classes:
            return nn.mse_loss(output, target)
        blocks = enumerate(class_blocks(classes))
        return sum(nn.cross_entropy(output[:, block], target[:, k]) for k, block in blocks)

    order = np.random.default_rng(recipe.seed).permutation(len(x))
    held, kept = np.split(order, [len(x) * 15 // 100 if len(x) >= 40 else 0])
    batch_size = recipe.batch_size or (32 if len(kept) < 10_000 else 256)
    decay = 0.01 if recipe.weight_decay is None else recipe.weight_decay
    history = fit(
        model,
        x[kept],
        y[kept],
        loss=loss,
        optimizer=optim.AdamW(model.parameters(), recipe.lr or 0.005, weight_decay=decay),
        epochs=recipe.epochs or min(1000, max(10, math.ceil(5e6 / len(kept)))),
        batch_size=batch_size,
        seed=recipe.seed,
        validation=(x[held], y[held]) if len(held) else None,
        patience=50 if len(held) else None,
        metrics=metrics,
        progress=progress,
    )
    return Trained(model, history, f"{shape}, trained by Adam for {len(history.loss)} epochs.")
