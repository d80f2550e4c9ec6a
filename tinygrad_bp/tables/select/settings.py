"""The settings of a training run that a user may give, and their checks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ... import nn, optim
from ...nn.activations import ACTIVATIONS
from ...training.fit import require_count

TRAINERS = {"adam": "Adam", "sgd": "SGD", "lm": "Levenberg-Marquardt", "lbfgs": "L-BFGS"}
SECOND_ORDER = {"lm": optim.LevenbergMarquardt, "lbfgs": optim.LBFGS}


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
    # Without validation rows, one network trains on all the rows for all its epochs.
    validate: bool = True
    # Whether each class counts the same in the loss, however few its rows.
    balance: bool = False

    def __post_init__(self) -> None:
        if self.trainer not in ("auto", *TRAINERS):
            raise ValueError(f"unknown trainer {self.trainer!r}; use auto, {', '.join(TRAINERS)}")
        if self.activation not in (None, *ACTIVATIONS):
            known = ", ".join(ACTIVATIONS)
            raise ValueError(f"unknown activation {self.activation!r}; use {known}")
        if self.hidden is not None:
            object.__setattr__(self, "hidden", tuple(self.hidden))
        if not all(isinstance(size, int | np.integer) and size > 0 for size in self.hidden or ()):
            raise ValueError(f"hidden sizes must be positive whole numbers, not {self.hidden}")
        for name, count in ("epochs", self.epochs), ("batch_size", self.batch_size):
            if count is not None:
                require_count(name, count, least=1)
        if self.lr is not None and not 0 < self.lr < np.inf:
            raise ValueError(f"the learning rate must be above 0, not {self.lr}")
        if self.trainer in SECOND_ORDER and (self.lr or self.batch_size):
            raise ValueError(f"{TRAINERS[self.trainer]} takes no learning rate or batch size")

    @property
    def settled_trainer(self) -> str:
        """The one that is named or that other settings imply, or else "auto"."""
        is_adam = self.trainer == "auto" and (self.lr or self.batch_size or self.build)
        return "adam" if is_adam else self.trainer

    @property
    def has_shape(self) -> bool:
        return self.hidden is not None or self.build is not None
