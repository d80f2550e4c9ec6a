"""A Transformer block that reverses synthetic sequences of digits."""

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

DIGITS, LENGTH = 10, 8


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        rows, length, _ = x.shape
        parts = self.project(x).reshape(rows, length, 3, self.heads, -1)
        query, key, value = parts.transpose(2, 0, 3, 1, 4)  # each (rows, heads, length, -1)
        mixed = nn.scaled_dot_product_attention(query, key, value)
        x = x + self.merge(mixed.swapaxes(1, 2).reshape(x.shape))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, width: int = 16, heads: int = 2) -> None:
        self.digits, self.positions = nn.Embedding(DIGITS, width), nn.Embedding(LENGTH, width)
        self.block, self.head = Block(width, heads), nn.Linear(width, DIGITS)

    def forward(self, digits: tb.Tensor) -> tb.Tensor:
        x = self.block(self.digits(digits) + self.positions.weight)
        return self.head(x).swapaxes(1, 2)  # cross_entropy wants the classes second


def train(seed: int = 0) -> dict:
    nn.manual_seed(seed)
    x, test_x = np.random.default_rng(seed).integers(DIGITS, size=(2, 1024, LENGTH))
    model = Transformer()
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    history = tb.fit(
        model,
        x,
        x[:, ::-1],
        loss=nn.cross_entropy,
        optimizer=optimizer,
        epochs=12,
        batch_size=32,
        seed=seed,
    )
    reversed_rightly = (model(test_x).argmax(1) == test_x[:, ::-1]).all(1)
    return {"backend": history.backend, "test accuracy": reversed_rightly.mean().item()}


if __name__ == "__main__":
    print(train())
