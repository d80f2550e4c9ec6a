"""The sigmoid networks, with their deltas written by hand in NumPy."""

import numpy as np

from .workloads import Runner, Workload, each_batch


def prepare(work: Workload, mode: str) -> Runner | None:
    if work.loss != "half squares":
        return None
    weights = work.weights()

    def step(x: np.ndarray, y: np.ndarray) -> None:
        layers = [x]
        for weight in weights:
            layers.append(1 / (1 + np.exp(-(layers[-1] @ weight))))
        error = layers[-1] - y
        for i in reversed(range(len(weights))):
            delta = error * layers[i + 1] * (1 - layers[i + 1])
            if i:
                error = delta @ weights[i].T
            weights[i] -= work.lr * (layers[i].T @ delta)

    return each_batch(work.batches(np.array), step), lambda: weights
