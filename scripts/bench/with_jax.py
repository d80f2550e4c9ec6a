"""The workloads in JAX: `jit` over `lax.scan` with optax, or one `jit` call for each step."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .workloads import Runner, Workload, each_batch


def prepare(work: Workload, mode: str) -> Runner:
    jax.config.update("jax_enable_x64", work.dtype == "float64")
    activate = getattr(jax.nn, work.activation)
    optimizer = {
        "sgd": optax.sgd,
        "momentum": functools.partial(optax.sgd, momentum=0.9),
        "adam": optax.adam,
    }[work.optimizer](work.lr)

    def network(weights: list, x: Any) -> Any:
        def tick(state: Any, inputs: Any) -> tuple:
            return activate(inputs @ weights[0] + state @ weights[-1] + weights[1]), None

        if work.time_steps:
            x = jax.lax.scan(tick, jnp.zeros((len(x), work.sizes[1]), x.dtype), x.swapaxes(0, 1))[0]
        return work.layers(weights, x, activate)

    def loss(weights: list, x: Any, y: Any) -> Any:
        if work.loss == "pinn":
            slope = jax.grad(lambda x: network(weights, x).sum())
            return jnp.mean((jax.grad(lambda x: slope(x).sum())(x) - y) ** 2)
        output = network(weights, x)
        if work.loss == "cross-entropy":
            return optax.softmax_cross_entropy_with_integer_labels(output, y).mean()
        squares = (output - y) ** 2
        return squares.mean() if work.loss == "mse" else 0.5 * squares.sum()

    def step(carry: tuple, batch: tuple) -> tuple:
        value, grads = jax.value_and_grad(loss)(carry[0], *batch)
        updates, state = optimizer.update(grads, carry[1])
        return (optax.apply_updates(carry[0], updates), state), value

    @functools.partial(jax.jit, static_argnums=2)
    def train(carry: tuple, batches: tuple, epochs: int) -> tuple:
        def epoch(carry: tuple, _: None) -> tuple:
            scanned: Any = jax.lax.scan(step, carry, batches)
            return scanned[0], scanned[1].mean()

        return jax.lax.scan(epoch, carry, length=epochs)

    weights = [jnp.asarray(array) for array in work.weights()]
    carry, compiled_step = (weights, optimizer.init(weights)), jax.jit(step)

    def call(*batch: Any) -> None:
        nonlocal carry
        carry = compiled_step(carry, batch)[0]

    if mode == "fit":
        stacked = tuple(jnp.asarray(a.reshape(work.steps, -1, *a.shape[1:])) for a in work.data())
    else:
        stepwise = each_batch(work.batches(jnp.asarray), call)

    def run(epochs: int) -> None:
        nonlocal carry
        if mode == "fit":
            carry = train(carry, stacked, epochs)[0]
        else:
            stepwise(epochs)
        jax.block_until_ready(carry)

    return run, lambda: [np.asarray(weight) for weight in carry[0]]
