"""The sigmoid networks in Autograd, which has no optimiser objects to run the others with."""

import autograd
import autograd.numpy as np

from .workloads import Runner, Workload, each_batch


def prepare(work: Workload, mode: str) -> Runner | None:
    if work.loss != "half squares":
        return None
    weights = work.weights()

    @autograd.grad
    def gradients(weights: list, x: np.ndarray, y: np.ndarray) -> float:
        return 0.5 * np.sum((work.layers(weights, x, lambda z: 1 / (1 + np.exp(-z))) - y) ** 2)

    def step(x: np.ndarray, y: np.ndarray) -> None:
        for weight, gradient in zip(weights, gradients(weights, x, y), strict=True):
            weight -= work.lr * gradient

    return each_batch(work.batches(np.array), step), lambda: weights
