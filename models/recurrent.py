"""A GRU that adds up the two marked numbers of a synthetic sequence, trained by a jitted step."""

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim


class Recurrent(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int = 16) -> None:
        self.cell = nn.GRUCell(inputs, width)
        self.head = nn.Linear(width, outputs)

    def forward(self, x: tb.Tensor | np.ndarray) -> tb.Tensor:
        start = np.zeros((len(x), self.cell.hidden_size))
        by_time = np.swapaxes(x, 0, 1)
        hidden, _ = tb.scan(lambda hidden, row: (self.cell(row, hidden), None), start, by_time)
        return self.head(hidden)


def sums(rows: int, rng: np.random.Generator, length: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Sequences of (number, mark), and the sum of each one's marked numbers."""
    numbers = rng.uniform(-1, 1, (rows, length))
    marks = rng.permuted(np.tile(np.arange(length) < 2, (rows, 1)), axis=1)
    return np.stack([numbers, marks], axis=2), (numbers * marks).sum(1, keepdims=True)


def train(seed: int = 0) -> dict:
    nn.manual_seed(seed)
    rng = np.random.default_rng(seed)
    model, steps = Recurrent(2, 1), 800
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    @tb.jit
    def step(x: tb.Tensor, y: tb.Tensor) -> None:
        optimizer.zero_grad()
        nn.huber_loss(model(x), y).backward()
        nn.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()

    for _ in range(steps):
        step(*sums(32, rng))
    x, y = sums(1000, rng)
    return {
        "backend": step.backend,
        "test R²": 1 - nn.mse_loss(model(x), y).item() / y.var().item(),
    }


if __name__ == "__main__":
    print(train())
