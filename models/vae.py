"""A variational autoencoder of synthetic 8 by 8 images, each a disc at a random place."""

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim


class VAE(nn.Module):
    def __init__(self, pixels: int, codes: int = 2, width: int = 32, seed: int = 0) -> None:
        self.encoder = nn.MLP([pixels, width, 2 * codes], "silu")
        self.decoder = nn.MLP([codes, width, pixels], "silu")
        self.rng = tb.random.default_rng(seed)

    def forward(self, x: tb.Tensor | np.ndarray) -> tb.Tensor:
        """Each image's negative evidence lower bound, in nats, from one draw of its code."""
        mean, log_sigma = np.split(self.encoder(x), 2, axis=1)
        sigma = np.exp(log_sigma)
        code = self.rng.normal(mean, sigma)  # the gradient passes through the draw
        logits = self.decoder(code)
        reconstruction = nn.binary_cross_entropy_with_logits(logits, x, reduction="none")
        divergence = (mean**2 + sigma**2 - 1) / 2 - log_sigma
        return reconstruction.sum(1) + divergence.sum(1)


def discs(rows: int, rng: np.random.Generator) -> np.ndarray:
    pixels = np.indices((8, 8)).reshape(2, 64)
    centres = rng.uniform(1, 6, (rows, 2, 1))
    return (np.linalg.norm(pixels - centres, axis=1) < 2.5).astype(float)


def train(seed: int = 0) -> dict:
    nn.manual_seed(seed)
    rng = np.random.default_rng(seed)
    model, x, test = VAE(64, seed=seed), discs(1024, rng), discs(1000, rng)
    optimizer = optim.Adam(model.parameters(), lr=0.005)
    history = tb.fit(
        model,
        x,
        loss=lambda bounds: bounds.mean(),
        optimizer=optimizer,
        epochs=100,
        batch_size=64,
    )
    frequencies = (x.sum(0) + 1) / (len(x) + 2)
    baseline = -np.log(np.where(test, frequencies, 1 - frequencies)).sum(1).mean()
    return {
        "backend": history.backend,
        "test bound": model(test).mean().item(),
        "independent pixels' loss": baseline.item(),
    }


if __name__ == "__main__":
    print(train())
