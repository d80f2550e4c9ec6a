"""A network that clips each example's gradient, and so ignores wild labels in synthetic data."""

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

Weights = dict[str, tb.Tensor]


def clipped_mean(gradients: Weights, limit: float) -> Weights:
    """The mean of stacked gradients, each first shortened to a norm of at most `limit`."""

    def clip(gradient: Weights) -> Weights:
        norm = np.sqrt(sum((part**2).sum() for part in gradient.values()))
        return {name: part / np.maximum(1, norm / limit) for name, part in gradient.items()}

    return {name: stack.mean(0) for name, stack in tb.vmap(clip)(gradients).items()}


def surface(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * x[:, :1]) * x[:, 1:]


def fitted_error(limit: float, seed: int) -> tuple[float, str | None]:
    """The mean squared error on clean data, and the back end that trained."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (1000, 2))
    y = surface(x) + 10 * (rng.random((1000, 1)) < 0.05)  # one label in twenty is wild
    model = nn.MLP([2, 16, 1], "tanh", seed=seed)
    weights = dict(model.named_parameters())
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    def loss(weights: Weights, x: tb.Tensor, y: tb.Tensor) -> tb.Tensor:
        return nn.mse_loss(nn.functional_call(model, weights, x), y)

    @tb.jit
    def step(x: tb.Tensor, y: tb.Tensor) -> None:
        gradients = tb.vmap(tb.grad(loss), in_axes=(None, 0, 0))(weights, x, y)
        for name, gradient in clipped_mean(gradients, limit).items():
            weights[name].grad = gradient.detach()
        optimizer.step()

    for rows in rng.integers(len(x), size=(1500, 64)):
        step(x[rows], y[rows])
    test = rng.uniform(-1, 1, (1000, 2))
    return nn.mse_loss(model(test), surface(test)).item(), step.backend


def train(seed: int = 0) -> dict:
    error, backend = fitted_error(1.0, seed)
    unclipped, _ = fitted_error(np.inf, seed)
    return {"backend": backend, "test error": error, "error without clipping": unclipped}


if __name__ == "__main__":
    print(train())
