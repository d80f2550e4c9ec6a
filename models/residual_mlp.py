"""A residual MLP that tells two synthetic spirals apart.

`build` makes it fit any table too: tinygrad-bp train TABLE --model models/residual_mlp.py
"""

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        self.branch = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        return x + self.branch(x)


def build(inputs: int, outputs: int, width: int = 32, depth: int = 2) -> nn.Module:
    blocks = [Block(width) for _ in range(depth)]
    return nn.Sequential(nn.Linear(inputs, width), *blocks, nn.Linear(width, outputs))


def spirals(rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    arm, radius = rng.integers(2, size=rows), rng.uniform(0.2, 2, rows)
    angle = 2 * np.pi * radius + np.pi * arm
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points + rng.normal(0, 0.05, points.shape), arm


def train(seed: int = 0) -> dict:
    nn.manual_seed(seed)
    rng = np.random.default_rng(seed)
    (x, y), (test_x, test_y) = spirals(512, rng), spirals(1000, rng)
    model, epochs = build(2, 2), 100
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    history = tb.fit(
        model,
        x,
        y,
        loss=nn.cross_entropy,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=64,
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs),
        seed=seed,
    )
    accuracy = (model(test_x).argmax(1) == test_y).mean().item()
    return {"backend": history.backend, "test accuracy": accuracy}


if __name__ == "__main__":
    print(train())
