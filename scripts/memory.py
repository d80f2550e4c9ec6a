"""Whether memory stays bounded over many fits, many different programs, and many epochs."""

import gc
from collections.abc import Callable

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

from .usage import peak_megabytes


def train(hidden: int = 8, rows: int = 40, epochs: int = 3) -> None:
    model, x = nn.MLP([4, hidden, 1], seed=0), np.random.default_rng(0).normal(size=(rows, 4))
    optimizer = optim.Adam(model.parameters())
    tb.fit(model, x, x[:, :1], loss=nn.mse_loss, optimizer=optimizer, epochs=epochs, batch_size=20)


def watch(label: str, count: int, action: Callable[[int], None]) -> None:
    """Print the peak memory after each fifth of the work."""
    peaks = []
    for i in range(count):
        action(i)
        if (i + 1) % (count // 5) == 0:
            gc.collect()
            peaks.append(f"{peak_megabytes():.0f}")
    print(f"{label}: peak MB {', '.join(peaks)}")


if __name__ == "__main__":
    watch("1 to 10,000 epochs of 2,000 rows", 5, lambda i: train(rows=2000, epochs=10**i))
    watch("10,000 fits", 10_000, lambda i: train())
    watch("500 different programs", 500, lambda i: train(hidden=9 + i))
