"""The settings that a search tries."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..select.candidates import usual_epochs
from ..select.settings import SECOND_ORDER, Recipe

MAX_TRIALS = 100_000
_HIDDEN = [(8,), (64,), (32, 32)]
_ACTIVATIONS = ["tanh", "relu"]
_RATES = [0.003, 0.02]
_STRENGTHS = [0.1, 5]  # weight decay times the number of rows


class _Method(NamedTuple):
    trainer: str
    lr: float | None = None
    batch_size: int | None = None


@dataclass(frozen=True)
class Grid:
    """The values to combine. An empty list stands for a few usual ones."""

    hidden: Sequence[int | Sequence[int]] = ()
    activation: Sequence[str] = ()
    trainer: Sequence[str] = ()
    lr: Sequence[float] = ()
    weight_decay: Sequence[float] = ()
    epochs: int | None = None
    batch_size: int | None = None

    def recipes(self, rows: int, repeats: int) -> list[Recipe]:
        """Each distinct combination, for a table of `rows` rows. Each will run `repeats` times."""
        trainers = self.trainer or ["adam"]
        if "auto" in trainers:
            raise ValueError("a search compares named trainers; leave out 'auto'")
        if (self.lr or self.batch_size) and set(trainers) <= set(SECOND_ORDER):
            raise ValueError(f"--trainer {','.join(trainers)} takes no learning rate or batch size")
        if bad := [decay for decay in self.weight_decay if not 0 <= decay < math.inf]:
            raise ValueError(f"weight decay must be 0 or more, not {bad[0]}")
        decays = self.weight_decay or [float(f"{strength / rows:.1g}") for strength in _STRENGTHS]
        shapes = [[sizes] if isinstance(sizes, int) else sizes for sizes in self.hidden]
        axes: list[Sequence] = [shapes or _HIDDEN, self.activation or _ACTIVATIONS, decays]
        methods = [
            _Method(trainer) if trainer in SECOND_ORDER else _Method(trainer, lr, self.batch_size)
            for trainer in trainers
            for lr in self.lr or _RATES
        ]
        axes.append(list(dict.fromkeys(methods)))
        count = repeats * math.prod(map(len, axes))
        if count > MAX_TRIALS:
            raise ValueError(f"this search has {count:,} trials, and the limit is {MAX_TRIALS:,}")
        # The search's own folds do the validating, so each trial is one fit.
        recipes = [
            Recipe(
                hidden=hidden,
                activation=activation,
                trainer=method.trainer,
                epochs=self.epochs or (None if method.lr is None else usual_epochs(rows)),
                lr=method.lr,
                batch_size=method.batch_size,
                weight_decay=decay,
                validate=False,
            )
            for hidden, activation, decay, method in itertools.product(*axes)
        ]
        if not any(vars(self).values()):  # what `train` would choose is the one to beat
            recipes.insert(0, Recipe())
        return list(dict.fromkeys(recipes))
