"""The workloads, on synthetic data. Every engine starts from the same weights and rows."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# What an engine's module offers for each mode: a function that runs so many epochs from where the
# last call ended, and one that returns the weights.
Runner = tuple[Callable[[int], Any], Callable[[], list[np.ndarray]]]


@dataclass(frozen=True)
class Workload:
    sizes: tuple[int, ...]
    activation: str
    dtype: str
    rows: int
    batch: int
    loss: str  # "half squares" (no biases, and an activated output), "mse", "cross-entropy", "pinn"
    optimizer: str
    lr: float
    target: float | None = None  # how many times faster than JAX `fit` should be
    time_steps: int = 0  # above 0, the first layer is recurrent

    @property
    def steps(self) -> int:
        return self.rows // self.batch

    @property
    def has_bias(self) -> bool:
        return self.loss != "half squares"

    def weights(self) -> list[np.ndarray]:
        """Each layer's (inputs, outputs) matrix and its bias, and last any recurrent matrix."""
        rng, arrays = np.random.default_rng(0), []
        for inputs, outputs in itertools.pairwise(self.sizes):
            arrays.append(rng.normal(size=(inputs, outputs)) / np.sqrt(inputs))
            arrays += [rng.normal(size=outputs) / 10] * self.has_bias
        if self.time_steps:
            arrays.append(rng.normal(size=(self.sizes[1],) * 2) / np.sqrt(2 * self.sizes[1]))
        return [array.astype(self.dtype) for array in arrays]

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(1)
        if self.loss == "pinn":  # u'' = y
            x = np.linspace(0, 1, self.rows)[:, None]
            return x, -np.sin(np.pi * x)
        x = rng.normal(size=(self.rows, *[self.time_steps] * bool(self.time_steps), self.sizes[0]))
        flat = x.reshape(self.rows, -1)
        y = flat @ rng.normal(size=(flat.shape[1], self.sizes[-1])) / np.sqrt(flat.shape[1])
        if self.loss == "cross-entropy":
            return x.astype(self.dtype), y.argmax(axis=1)
        return x.astype(self.dtype), (0.5 + np.tanh(y) / 2).astype(self.dtype)

    def batches(self, convert: Callable[[np.ndarray], Any]) -> list[tuple[Any, Any]]:
        x, y = (map(convert, np.split(array, self.steps)) for array in self.data())
        return list(zip(x, y, strict=True))

    def layers(self, weights: Any, x: Any, activate: Callable[[Any], Any]) -> Any:
        """The forward pass, for any engine that has `@`. A recurrent layer is the caller's."""
        stride = 1 + self.has_bias
        for i in range(bool(self.time_steps), len(self.sizes) - 1):
            x = x @ weights[stride * i]
            if self.has_bias:
                x = x + weights[stride * i + 1]
            if i < len(self.sizes) - 2 or not self.has_bias:
                x = activate(x)
        return x

    def unrolled(self, weights: Any, x: Any, activate: Callable[[Any], Any]) -> Any:
        """The forward pass, with any recurrence as a Python loop."""
        if self.time_steps:
            state = activate(x[:, 0] @ weights[0] + weights[1])
            for t in range(1, self.time_steps):
                state = activate(x[:, t] @ weights[0] + state @ weights[-1] + weights[1])
            x = state
        return self.layers(weights, x, activate)


def each_batch(batches: list, step: Callable[[Any, Any], Any]) -> Callable[[int], None]:
    def run(epochs: int) -> None:
        for _ in range(epochs):
            for x, y in batches:
                step(x, y)

    return run


WORKLOADS = {
    "score": Workload((5, 10, 10, 1), "sigmoid", "float64", 66, 66, "half squares", "sgd", 0.01, 8),
    "iris": Workload((5, 10, 6, 3), "sigmoid", "float64", 75, 1, "half squares", "sgd", 1.0, 7.5),
    "tabular": Workload((20, 64, 64, 1), "relu", "float32", 8192, 32, "mse", "adam", 1e-3, 2.5),
    "digits": Workload(
        (64, 128, 10), "relu", "float32", 1792, 64, "cross-entropy", "adam", 1e-3, 3
    ),
    "wide": Workload(
        (784, 256, 10), "relu", "float32", 8192, 128, "cross-entropy", "adam", 1e-3, 1.3
    ),
    "pinn": Workload((1, 20, 20, 1), "tanh", "float64", 64, 64, "pinn", "adam", 1e-3, 3),
    "rnn": Workload((1, 16, 1), "tanh", "float32", 256, 16, "mse", "adam", 1e-3, 2, time_steps=50),
}
# Other shapes, activations, losses and optimisers, which show whether the speed is general.
OTHERS = {
    "small": Workload((7, 13, 9, 2), "tanh", "float64", 90, 90, "mse", "momentum", 0.01),
    "online": Workload((6, 12, 4), "tanh", "float64", 100, 1, "cross-entropy", "adam", 1e-3),
    "odd": Workload((27, 50, 70, 3), "tanh", "float32", 4000, 40, "mse", "momentum", 0.01),
    "double": Workload((48, 100, 7), "sigmoid", "float64", 2000, 50, "cross-entropy", "adam", 1e-3),
    "deep": Workload((500, 300, 100, 12), "relu", "float32", 4000, 100, "mse", "adam", 1e-3),
    "tall": Workload((12, 32, 1), "tanh", "float64", 20000, 20000, "mse", "adam", 1e-3),
}
