"""The workloads as one PyTensor function for each step, compiled by Numba, with shared weights."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from .workloads import Runner, Workload, each_batch

_ACTIVATIONS = {"sigmoid": pt.sigmoid, "tanh": pt.tanh, "relu": lambda x: pt.maximum(x, 0)}


def _loss(work: Workload, output: Any, y: Any) -> Any:
    if work.loss == "cross-entropy":
        return -pt.special.log_softmax(output, axis=1)[pt.arange(work.batch), y].mean()
    squares = (output - y) ** 2
    return squares.mean() if work.loss == "mse" else 0.5 * squares.sum()


def _adam(work: Workload, weights: list, gradients: list) -> list[tuple[Any, Any]]:
    count = pytensor.shared(np.float64(1))
    first, second = (pt.cast(1 - beta**count, work.dtype) for beta in (0.9, 0.999))
    updates = [(count, count + 1)]
    for weight, gradient in zip(weights, gradients, strict=True):
        mean, square = (_shared(np.zeros_like(weight.get_value())) for _ in range(2))
        new_mean = 0.9 * mean + 0.1 * gradient
        new_square = 0.999 * square + 0.001 * gradient**2
        change = work.lr / first * new_mean / (pt.sqrt(new_square / second) + 1e-8)
        updates += [(mean, new_mean), (square, new_square), (weight, weight - change)]
    return updates


def _shared(array: np.ndarray) -> Any:
    return pytensor.shared(array, shape=array.shape)


def prepare(work: Workload, mode: str) -> Runner | None:
    if work.loss == "pinn" or work.time_steps or work.optimizer == "momentum":
        return None
    pytensor.config.floatX = work.dtype
    weights, batches = list(map(_shared, work.weights())), work.batches(np.ascontiguousarray)
    x, y = (pt.tensor(dtype=array.dtype.name, shape=array.shape) for array in batches[0])
    loss = _loss(work, work.layers(weights, x, _ACTIVATIONS[work.activation]), y)
    gradients: Any = pytensor.grad(loss, weights)
    if work.optimizer == "adam":
        updates = _adam(work, weights, gradients)
    else:
        updates = [(w, w - work.lr * g) for w, g in zip(weights, gradients, strict=True)]
    step = pytensor.function([x, y], loss, updates=updates, mode="NUMBA", trust_input=True)
    return each_batch(batches, step), lambda: [weight.get_value() for weight in weights]
