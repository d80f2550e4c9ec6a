"""The workloads in tinygrad_bp."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

from .workloads import Runner, Workload, each_batch


def training_step(model: Callable, loss: Callable, optimizer: optim.Optimizer) -> Callable:
    def step(x: tb.Tensor, y: tb.Tensor) -> Any:
        optimizer.zero_grad()
        value = loss(model(x), y)
        value.backward()
        optimizer.step()
        return value

    return step


def prepare(work: Workload, mode: str) -> Runner:
    warnings.filterwarnings("ignore", "no gradient reaches")  # u'' ignores the last bias
    weights = [nn.Parameter(array) for array in work.weights()]
    makers: dict[str, Any] = {
        "sgd": optim.SGD,
        "momentum": functools.partial(optim.SGD, momentum=0.9),
        "adam": optim.Adam,
    }
    optimizer = makers[work.optimizer](weights, work.lr)
    activate = getattr(tb.Tensor, work.activation)

    def network(x: tb.Tensor) -> Any:
        return work.unrolled(weights, x, activate)

    def curvature(x: tb.Tensor) -> Any:
        return tb.grad(lambda x: tb.grad(lambda x: network(x).sum())(x).sum())(x)

    def half_squares(output: tb.Tensor, y: tb.Tensor) -> Any:
        return 0.5 * ((output - y) ** 2).sum()

    model = curvature if work.loss == "pinn" else network
    losses: dict[str, Any] = {"half squares": half_squares, "cross-entropy": nn.cross_entropy}
    loss = losses.get(work.loss, nn.mse_loss)

    step = training_step(model, loss, optimizer)

    def current() -> list[np.ndarray]:
        return [weight.numpy() for weight in weights]

    if mode != "fit":
        return each_batch(work.batches(tb.Tensor), tb.jit(step) if mode == "jit" else step), current
    x, y = map(tb.Tensor, work.data())
    options: dict[str, Any] = {"batch_size": work.batch, "shuffle": False, "progress": False}
    train = functools.partial(tb.fit, model, x, y, loss=loss, optimizer=optimizer, **options)
    return lambda epochs: train(epochs=epochs, backend="native"), current
