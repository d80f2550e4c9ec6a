"""A network that solves a damped oscillator from its equation alone, with no data.

u'' + 2 d u' + w² u = 0 for t from 0 to 1, where u(0) = 1 and u'(0) = 0.
"""

from collections.abc import Callable

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

DAMPING, FREQUENCY = 1.0, 10.0


class Position(nn.Module):
    def __init__(self) -> None:
        self.net = nn.MLP([1, 24, 24, 1], "tanh")

    def forward(self, t: tb.Tensor) -> tb.Tensor:
        return 1 + np.tanh(4 * t) ** 2 * self.net(6 * t - 3)  # starts at rest at 1, by its form


def rate_of(f: Callable) -> Callable:
    """df/dt at each time. No row depends on another, so the sum's gradient holds them all."""
    return tb.grad(lambda t: f(t).sum())


def exact(t: np.ndarray) -> np.ndarray:
    w = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(w * t) + DAMPING / w * np.sin(w * t))


def train(seed: int = 0) -> dict:
    nn.manual_seed(seed)
    position, epochs = Position(), 3000
    velocity = rate_of(position)
    acceleration = rate_of(velocity)

    def residual(t: tb.Tensor) -> tb.Tensor:
        return (acceleration(t) + 2 * DAMPING * velocity(t)) / FREQUENCY**2 + position(t)

    optimizer = optim.Adam(position.parameters(), lr=0.01)
    history = tb.fit(
        residual,
        np.linspace(0, 1, 64)[:, None],
        loss=lambda r: (r**2).mean(),
        optimizer=optimizer,
        epochs=epochs,
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs),
    )
    t = np.linspace(0, 1, 1000)[:, None]
    return {"backend": history.backend, "largest error": abs(position(t) - exact(t)).max().item()}


if __name__ == "__main__":
    print(train())
