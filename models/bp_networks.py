"""The score, grade, XOR and iris networks. Only their forward passes are written."""

import itertools
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import Tensor, nn


class Settings(NamedTuple):
    """How a network is trained by plain gradient descent, with its rows in file order."""

    lr: float
    epochs: int
    batch_size: int | None = None


class SigmoidNetwork(nn.Module):
    """Three sigmoid layers with no biases, under half the summed squared error."""

    sizes: tuple[int, int, int, int]
    settings: Settings

    def __init__(self, seed: int = 0) -> None:
        self.W1, self.W2, self.W3 = map(nn.Parameter, self.initial_weights(seed))

    def initial_weights(self, seed: int) -> Sequence[Any]:
        rng = np.random.default_rng(seed)
        return [rng.standard_normal(shape) for shape in itertools.pairwise(self.sizes)]

    def pre_activations(self, x: Any) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of the loss at these three are the deltas."""
        z1 = x @ self.W1
        z2 = z1.sigmoid() @ self.W2
        z3 = z2.sigmoid() @ self.W3
        return z1, z2, z3

    def output(self, z3: Tensor) -> Tensor:
        return z3.sigmoid()

    def forward(self, x: Any) -> Tensor:
        return self.output(self.pre_activations(x)[-1])

    @staticmethod
    def loss(p: Tensor, y: Any) -> Tensor:
        return nn.mse_loss(p, y, reduction="sum") / 2


class ScoreNetwork(SigmoidNetwork):
    """From five normalised indicators to a score between 0 and 1."""

    sizes = (5, 10, 10, 1)
    settings = Settings(lr=0.01, epochs=10_000)


class GradeNetwork(SigmoidNetwork):
    """From the same indicators to the probabilities of five grades."""

    sizes = (5, 10, 10, 5)
    # The tutorial gives no settings. At higher rates than this, the training loss oscillates.
    settings = Settings(lr=1.0, epochs=10_000)

    def output(self, z3: Tensor) -> Tensor:
        return nn.softmax(z3)

    @staticmethod
    def loss(p: Tensor, y: Any) -> Tensor:
        return -(y * p.log()).mean()


class XorNetwork(SigmoidNetwork):
    sizes = (2, 10, 10, 1)
    settings = Settings(lr=0.01, epochs=50_000)


class IrisNetwork(SigmoidNetwork):
    """From four measurements and a column of ones (see `with_ones`) to three species."""

    sizes = (5, 10, 6, 3)
    settings = Settings(lr=1.0, epochs=10_000, batch_size=1)

    def initial_weights(self, seed: int) -> Sequence[Any]:
        rng = random.Random(seed)
        return [
            [[rng.uniform(-bound, bound) for _ in range(columns)] for _ in range(rows)]
            for (rows, columns), bound in zip(
                itertools.pairwise(self.sizes), (0.2, 1, 2), strict=True
            )
        ]


def with_ones(x: np.ndarray) -> np.ndarray:
    """Add the column that serves as the iris network's only bias."""
    return np.column_stack([x, np.ones(len(x))])
