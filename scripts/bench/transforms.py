"""Loops, per-example gradients, fit_many and matrices, each beside JAX, on synthetic data."""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import click
import jax
import jax.numpy as jnp
import numpy as np
import optax

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

from .markdown import header, ratio, row
from .worker import seconds

_ROUNDS = 7


def race(*calls: Callable[[], Any]) -> np.ndarray:
    """The seconds that each call takes in each round, once any compiling is done."""
    counts = []
    for call in calls:
        call()
        counts.append(max(1, int(0.1 / seconds(call))))
    rounds = np.zeros((_ROUNDS, len(calls)))
    for times in rounds:
        for i, (call, count) in enumerate(zip(calls, counts, strict=True)):
            time.sleep(0.05)  # for the last engine's threads to stop spinning
            times[i] = sum(seconds(call) for _ in range(count)) / count
    return rounds


def long_scan(length: int) -> None:
    """A driven, damped pendulum in Euler steps, differentiated in its two parameters."""

    def loss(engine: Any, scan: Callable, parameters: Any, forces: Any) -> Any:
        def step(state: tuple, force: Any) -> tuple:
            angle, speed = state
            push = force - parameters[0] * engine.sin(angle) - parameters[1] * speed
            return (angle + 0.01 * speed, speed + 0.01 * push), angle

        return (scan(step, (1.0, 0.0), forces)[1] ** 2).mean()

    point = np.array([2.0, 0.3]), np.random.default_rng(0).normal(size=length)
    ours = tb.jit(tb.grad(functools.partial(loss, np, tb.scan)), backend="native")
    theirs = jax.jit(jax.grad(functools.partial(loss, jnp, jax.lax.scan)))
    calls = [lambda: ours(*point).numpy(), lambda: np.asarray(theirs(*point))]
    first = list(map(seconds, calls))
    np.testing.assert_allclose(calls[0](), calls[1](), 1e-9)
    later = 1e3 * np.median(race(*calls), axis=0)
    click.echo(f"| {length:,} | {first[0]:.2f}, {first[1]:.2f} | {later[0]:.1f}, {later[1]:.1f} |")


def per_example(name: str, rows: int) -> None:
    rng, single = np.random.default_rng(0), np.float32
    nn.manual_seed(0)
    if name == "MLP":
        model: nn.Module = nn.MLP([20, 32, 32, 4], "tanh", dtype=single, seed=0)
        x = rng.normal(size=(rows, 20)).astype(single)
    else:
        first, second = nn.Conv2d(1, 4, 3, dtype=single), nn.Conv2d(4, 8, 3, dtype=single)
        head = nn.Linear(8 * 3 * 3, 4, dtype=single)
        model = nn.Sequential(
            first, nn.ReLU(), nn.MaxPool2d(2), second, nn.ReLU(), nn.Flatten(), head
        )
        x = rng.normal(size=(rows, 1, 12, 12)).astype(single)
    labels = rng.integers(4, size=rows)
    weights = {key: tb.Tensor(value) for key, value in model.state_dict().items()}

    def our_loss(weights: dict, x: tb.Tensor, label: tb.Tensor) -> Any:
        return nn.cross_entropy(nn.functional_call(model, weights, x[None]), label[None])

    def convolved(h: Any, kernel: Any, bias: Any) -> Any:
        numbers = ("NHWC", "HWIO", "NHWC")
        out = jax.lax.conv_general_dilated(h, kernel, (1, 1), "VALID", dimension_numbers=numbers)
        return jax.nn.relu(out + bias)

    def their_loss(w: list, x: Any, label: Any) -> Any:
        if name == "MLP":
            h = jnp.tanh(jnp.tanh(x @ w[0] + w[1]) @ w[2] + w[3])
        else:
            pooled = convolved(x[None], w[0], w[1]).reshape(1, 5, 2, 5, 2, 4).max((2, 4))
            h = convolved(pooled, w[2], w[3])[0].transpose(2, 0, 1).ravel()
        return -jax.nn.log_softmax(h @ w[4] + w[5])[label]

    def in_their_layout(a: np.ndarray, rank: int) -> np.ndarray:
        order = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}[rank]
        return a.transpose(*range(a.ndim - rank), *(axis + a.ndim - rank for axis in order))

    ours = tb.jit(tb.vmap(tb.grad(our_loss), (None, 0, 0)), backend="native")
    theirs = jax.jit(jax.vmap(jax.grad(their_loss), (None, 0, 0)))
    our_args = weights, tb.Tensor(x), tb.Tensor(labels)
    their_args = (
        [jnp.asarray(in_their_layout(w.numpy(), w.ndim)) for w in weights.values()],
        jnp.asarray(x if name == "MLP" else x.transpose(0, 2, 3, 1)),
        jnp.asarray(labels),
    )
    for g, expected in zip(ours(*our_args).values(), theirs(*their_args), strict=True):
        np.testing.assert_allclose(in_their_layout(g.numpy(), g.ndim - 1), expected, atol=1e-4)
    times = race(lambda: ours(*our_args), lambda: jax.block_until_ready(theirs(*their_args)))
    medians = 1e6 * np.median(times, axis=0)
    row(name, rows, f"{medians[0]:.0f}, {medians[1]:.0f}", ratio(times[:, 1], times[:, 0]))


def many(sizes: list[int], rows: int, batch: int, epochs: int, count: int = 48) -> None:
    """tanh networks in float64 under Adam, each with its own rate and decay."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, sizes[0]))
    y = np.tanh(x @ rng.normal(size=(sizes[0], sizes[-1]))) + rng.normal(size=(rows, 1)) / 3
    rates, decays = np.geomspace(1e-3, 1e-2, count), np.linspace(0, 1e-3, count)
    start = [nn.MLP(sizes, "tanh", seed) for seed in range(count)]
    options: dict = {"loss": nn.mse_loss, "epochs": epochs, "batch_size": batch, "shuffle": False}
    options |= {"backend": "native", "progress": False}

    def members() -> tuple[list, list]:
        models = [nn.MLP(sizes, "tanh", seed) for seed in range(count)]
        settings = zip(models, rates, decays, strict=True)
        return models, [optim.Adam(m.parameters(), lr, weight_decay=wd) for m, lr, wd in settings]

    def together(models: list, optimizers: list) -> list[np.ndarray]:
        tb.fit_many(models, x, y, optimizers=optimizers, **options)
        return [model[0].weight.numpy().T for model in models]

    def apart(models: list, optimizers: list) -> list[np.ndarray]:
        for model, optimizer in zip(models, optimizers, strict=True):
            tb.fit(model, x, y, optimizer=optimizer, **options)
        return [model[0].weight.numpy().T for model in models]

    def loss(weights: list, x: Any, y: Any) -> Any:
        for w, b in weights[:-1]:
            x = jnp.tanh(x @ w + b)
        return ((x @ weights[-1][0] + weights[-1][1] - y) ** 2).mean()

    def train(weights: list, lr: Any, decay: Any, batches: tuple) -> tuple:
        optimizer = optax.chain(optax.add_decayed_weights(decay), optax.adam(lr))

        def step(carry: tuple, batch: tuple) -> tuple:
            value, gradients = jax.value_and_grad(loss)(carry[0], *batch)
            updates, state = optimizer.update(gradients, carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), value

        def epoch(carry: tuple, _: None) -> tuple:
            scanned: Any = jax.lax.scan(step, carry, batches)
            return scanned[0], scanned[1].mean()

        return jax.lax.scan(epoch, (weights, optimizer.init(weights)), length=epochs)

    layers = [[model[i] for model in start] for i in range(0, 2 * len(sizes) - 2, 2)]
    stacked = [
        (jnp.array([k.weight.numpy().T for k in layer]), jnp.array([k.bias.numpy() for k in layer]))
        for layer in layers
    ]
    batches = tuple(jnp.asarray(a.reshape(rows // batch, batch, -1)) for a in (x, y))
    compiled = jax.jit(jax.vmap(train, (0, 0, 0, None)))

    def theirs() -> Any:
        return np.asarray(compiled(stacked, rates, decays, batches)[0][0][0][0])

    ours = together(*members())
    gap = max(np.abs(np.subtract(ours, other)).max() for other in (apart(*members()), theirs()))
    if not gap < 1e-6:
        raise click.ClickException(f"the weights differ by {gap:.1e}")
    times = np.array(
        [
            [seconds(together, *members()), seconds(apart, *members()), seconds(theirs)]
            for _ in range(5)
        ]
    )
    cells = ["-".join(map(str, sizes)), f"{rows}, {batch}", epochs, f"{np.median(times[:, 0]):.2f}"]
    row(*cells, ratio(times[:, 1], times[:, 0]), ratio(times[:, 2], times[:, 0]), f"{gap:.0e}")


def kalman_filter(steps: int) -> None:
    """The likelihood of a track in the plane, differentiated in its two levels of noise."""
    move, see = np.eye(4) + np.eye(4, k=2) / 10, np.eye(2, 4)

    def by_hand(a: Any) -> tuple:
        determinant = a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]
        adjugate = np.array([[a[1, 1], -a[0, 1]], [-a[1, 0], a[0, 0]]], like=a)
        return adjugate / determinant, np.log(determinant)

    def by_library(engine: Any) -> Callable[[Any], tuple]:
        return lambda a: (engine.linalg.inv(a), engine.linalg.slogdet(a)[1])

    def loss(scan: Callable, invert: Callable, noises: Any, track: Any) -> Any:
        def step(state: tuple, position: Any) -> tuple:
            mean, spread = move @ state[0], move @ state[1] @ move.T + noises[0] * np.eye(4)
            inverse, log_determinant = invert(see @ spread @ see.T + noises[1] * np.eye(2))
            gain, surprise = spread @ see.T @ inverse, position - see @ mean
            state = mean + gain @ surprise, spread - gain @ see @ spread
            return state, surprise @ inverse @ surprise + log_determinant

        return scan(step, (np.zeros(4), np.eye(4)), track)[1].sum()

    point = np.array([0.3, 1.2]), np.random.default_rng(0).normal(size=(steps, 2))
    ours, written_out = (
        tb.jit(tb.grad(functools.partial(loss, tb.scan, invert)), backend="native")
        for invert in (by_library(np), by_hand)
    )
    theirs = jax.jit(jax.grad(functools.partial(loss, jax.lax.scan, by_library(jnp))))
    calls = [lambda f=f: np.asarray(f(*point)) for f in (ours, written_out, theirs)]
    for call in calls[1:]:
        np.testing.assert_allclose(calls[0](), call(), 1e-9)
    times = race(*calls)
    medians = ", ".join(f"{ms:.2f}" for ms in 1e3 * np.median(times, axis=0))
    row(f"{steps:,}", medians, ratio(times[:, 2], times[:, 0]))


def matrix_call(name: str, size: int) -> None:
    """One call within a loop of 100, so that the cost of entering the loop is left out."""
    matrices = np.random.default_rng(0).normal(size=(100, size, size))
    matrices = matrices @ matrices.mT + np.eye(size)

    def each(scan: Callable, function: Callable, stack: Any) -> Any:
        return scan(lambda _, a: (None, function(a)), None, stack)[1]

    ours = tb.jit(functools.partial(each, tb.scan, getattr(np.linalg, name)), backend="native")
    theirs = jax.jit(functools.partial(each, jax.lax.scan, getattr(jnp.linalg, name)))
    tensor, array = tb.Tensor(matrices), jnp.asarray(matrices)
    times = race(lambda: ours(tensor), lambda: jax.block_until_ready(theirs(array)))
    medians = ", ".join(f"{us:.2f}" for us in 1e4 * np.median(times, axis=0))
    row(f"`{name}`", size, medians, ratio(times[:, 1], times[:, 0]))


def python_loop(steps: int) -> None:
    """The first call of a gradient through a recurrence that is written as a Python loop."""

    def loss(w: tb.Tensor, xs: tb.Tensor) -> Any:
        h = xs[0]
        for t in range(1, steps):
            h = np.tanh(h @ w + xs[t])
        return (h**2).mean()

    rng = np.random.default_rng(0)
    point = rng.normal(size=(48, 48)) / 7, rng.normal(size=(steps, 32, 48))
    click.echo(f"| {steps:,} | {seconds(tb.jit(tb.grad(loss), backend='native'), *point):.2f} |")


@click.command()
@click.argument(
    "parts", nargs=-1, type=click.Choice(["scan", "examples", "many", "matrices", "loop"])
)
def main(parts: tuple[str, ...]) -> None:
    jax.config.update("jax_enable_x64", True)
    # Neither engine's first call then includes loading its compiler.
    jax.jit(jnp.sin)(1.0), tb.jit(np.sin)(np.ones(1))
    if not parts or "scan" in parts:
        header("Steps", "First call, s: ours, JAX", "Later calls, ms: ours, JAX")
        for length in 100_000, 1_000_000:
            long_scan(length)
    if not parts or "examples" in parts:
        header("Model", "Rows", "µs: ours, JAX", "Ratio")
        for name, rows in itertools.product(["MLP", "CNN"], [64, 640]):
            per_example(name, rows)
    if not parts or "many" in parts:
        header("Network", "Rows, batch", "Epochs", "Ours, s", "48 fits", "JAX", "Largest gap")
        many([4, 10, 6, 3], 128, 16, 50)
        many([4, 10, 6, 3], 128, 16, 500)
        many([4, 10, 6, 3], 120, 120, 1000)
        many([8, 16, 1], 256, 32, 500)
    if not parts or "matrices" in parts:
        header("Steps", "ms: ours, written out, JAX", "Ratio to JAX")
        for steps in 300, 3000:
            kalman_filter(steps)
        header("Call", "Rows", "µs: ours, JAX", "Ratio")
        for name, size in itertools.product(["inv", "cholesky", "eigvalsh"], [4, 40, 100]):
            matrix_call(name, size)
    if not parts or "loop" in parts:
        header("Steps", "First call, s")
        for steps in 100, 1000, 10_000:
            python_loop(steps)


if __name__ == "__main__":
    main()
