"""Random nests of Modules, with skips, shared layers and shared weights."""

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn

WIDTH = 3


class Tangle(nn.Module):
    def __init__(self, rng, levels):
        self.seed = rng.integers(2**32)
        self.weight = nn.Parameter(rng.normal(size=WIDTH))
        self.parts = [nn.Linear(WIDTH, WIDTH, seed=rng), nn.LayerNorm(WIDTH), nn.Tanh()]
        self.parts += [Tangle(rng, levels - 1) for _ in range(2 if levels else 0)]

    def forward(self, x):
        rng = np.random.default_rng(self.seed)
        values = [x]
        moves = [
            *self.parts,
            nn.softmax,
            lambda h: h * self.weight,
            lambda h: h - np.ones(WIDTH),
            lambda h: h * h,
            lambda h: h - values[rng.integers(len(values))],
            lambda h: np.where(h > 0, h, values[rng.integers(len(values))]),
            lambda h: np.stack(values).mean(axis=0),
        ]
        for _ in range(rng.integers(1, 9)):
            values.append(moves[rng.integers(len(moves))](values[-1]))
        return values[-1]


def random_loss(seed):
    rng = np.random.default_rng(seed)
    x = tb.Tensor(rng.normal(size=(2, WIDTH)), requires_grad=True, name="x")
    model = nn.Sequential(Tangle(rng, 2), Tangle(rng, 1))
    return nn.mse_loss(model(x), np.zeros((2, WIDTH)))
