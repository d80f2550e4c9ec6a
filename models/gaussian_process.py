"""A Gaussian process classifier of synthetic points on a ring, in plain NumPy and SciPy.

Its kernel is fitted to the marginal likelihood of the labels, taken as numbers. A probit of the
posterior then gives each class's probability.
"""

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

import tinygrad_bp as tb
from tinygrad_bp import nn, optim


def covariance(logs: tb.Tensor, a: np.ndarray, b: np.ndarray) -> tb.Tensor:
    variance, length, _ = np.exp(logs)
    return variance * np.exp(-cdist(a, b, "sqeuclidean") / (2 * length**2))


def cholesky_factor(logs: tb.Tensor, x: np.ndarray) -> tb.Tensor:
    noisy = covariance(logs, x, x)
    noisy[np.diag_indices(len(x))] += np.exp(logs[2])
    return np.linalg.cholesky(noisy)  # type: ignore[return-value]


def negative_log_likelihood(logs: tb.Tensor, x: np.ndarray, signs: np.ndarray) -> tb.Tensor:
    factor = cholesky_factor(logs, x)
    whitened = np.linalg.solve(factor, signs)
    return whitened @ whitened / 2 + np.sum(np.log(np.diag(factor)))


def probabilities(logs: tb.Tensor, x: np.ndarray, signs: np.ndarray, new: np.ndarray) -> tb.Tensor:
    factor = cholesky_factor(logs, x)
    cross = np.linalg.solve(factor, covariance(logs, x, new))
    mean = np.linalg.solve(factor, signs) @ cross
    variance = np.exp(logs[0]) + np.exp(logs[2]) - np.sum(cross**2, axis=0)
    return special.ndtr(mean / np.sqrt(variance))


def train(seed: int = 0) -> dict:
    points = np.random.default_rng(seed).uniform(-2, 2, (500, 2))
    signs = np.where(abs(np.hypot(*points.T) - 1.2) < 0.5, 1.0, -1.0)
    x, known = points[:150], signs[:150]
    logs = nn.Parameter(np.zeros(3))  # the kernel's variance and length scale, and the noise
    optimizer = optim.Adam([logs], lr=0.1)

    @tb.jit
    def step() -> None:
        optimizer.zero_grad()
        negative_log_likelihood(logs, x, known).backward()
        optimizer.step()

    for _ in range(100):
        step()
    is_inside = probabilities(logs, x, known, points[150:]).numpy() > 0.5
    return {"backend": step.backend, "test accuracy": np.mean(is_inside == (signs[150:] > 0))}


if __name__ == "__main__":
    print(train())
