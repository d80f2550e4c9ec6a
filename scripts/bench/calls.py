"""Prediction, Jacobians, Hessians and the gallery, at their usual size and at ten times that."""

import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch

import tinygrad_bp as tb

from .worker import best, seconds

GALLERY = ["residual_mlp", "autoencoder", "cnn", "recurrent", "attention", "physics_informed"]


def contest(task: str, size: int) -> str:
    """A 64-64 tanh network in float64, on `size` rows or differentiated in `size` inputs."""
    rng = np.random.default_rng(0)
    sizes = (20, 64, 64, 1) if task == "predict" else (size, 64, 64, size)
    weights = [rng.normal(size=shape) / 8 for shape in itertools.pairwise(sizes)]
    x = rng.normal(size=(size, 20) if task == "predict" else size)

    def build(engine: Any, convert: Callable, jacobian: Callable, hessian: Callable) -> Callable:
        w1, w2, w3 = map(convert, weights)

        def network(x: Any) -> Any:
            return engine.tanh(engine.tanh(x @ w1) @ w2) @ w3

        curvature = hessian(lambda x: (network(x) ** 2).sum())
        return {"predict": network, "jacobian": jacobian(network), "hessian": curvature}[task]

    ours = build(np, tb.Tensor, tb.jacobian, tb.hessian)
    in_jax = jax.jit(build(jnp, jnp.asarray, jax.jacobian, jax.hessian))
    in_torch = build(torch, torch.tensor, torch.func.jacrev, torch.func.hessian)
    compiled, as_jax = tb.jit(ours), jnp.asarray(x)
    calls: list[Callable] = [
        functools.partial(ours, tb.Tensor(x)),
        functools.partial(in_torch, torch.tensor(x)),
        functools.partial(compiled, tb.Tensor(x)),
        lambda: in_jax(as_jax).block_until_ready(),
    ]
    first = [seconds(call) for call in calls]
    for call in calls[1:]:
        np.testing.assert_allclose(np.asarray(call()), calls[0]().numpy(), atol=1e-10)
    times = " | ".join(f"{best(call):.0f}" for call in calls)
    return f"| {task} | {size} | {times} | {first[2]:.2f}, {first[3]:.2f} |"


def gallery_row(name: str) -> str:
    """A model's whole `train()`: at first, once compiled, with ten times the batch, and eagerly."""
    train, fit, jit = importlib.import_module(f"models.{name}").train, tb.fit, tb.jit

    def tenfold(model: Any, x: Any, y: Any, batch_size: int | None = None, **options: Any) -> Any:
        x, y = (a if a is None else np.concatenate([a] * 10) for a in (x, y))
        return fit(model, x, y, batch_size=batch_size and 10 * batch_size, **options)

    def tenfold_step(step: Callable) -> Callable:
        return jit(lambda *batch: step(*(np.concatenate([part] * 10) for part in batch)))

    times = [seconds(train), seconds(train)]
    with mock.patch.multiple(tb, fit=tenfold, jit=tenfold_step):
        times.append(min(seconds(train), seconds(train)))
    eager: Any = {f.__name__: functools.partial(f, backend="eager") for f in (fit, jit)}
    with mock.patch.multiple(tb, **eager):
        times.append(seconds(train))
    return f"| {name} | {' | '.join(f'{time:.2f}' for time in times)} |"


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print("| Call | Size | Ours eager, µs | PyTorch | Ours jit | JAX jit | Compile, s: ours, JAX |")
    print("|---" * 7 + "|")
    for task, size in ("predict", 100), ("jacobian", 20), ("hessian", 20):
        print(contest(task, size), contest(task, 10 * size), sep="\n", flush=True)
    print("\n| Model | First run, s | Compiled | Ten times the rows | Eager |\n" + "|---" * 5 + "|")
    for name in GALLERY:
        print(gallery_row(name), flush=True)
