"""The workloads in JAX. Each loss takes our weights in their order, but in JAX's layouts."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..workloads import Runner
from . import workloads
from .with_ours import initial_weights

_WEIGHTS_IN_A_BLOCK = 6


def _mse(output: Any, y: Any) -> Any:
    return optax.squared_error(output, y).mean()


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def _dense(weights: list, x: Any, activate: Callable) -> Any:
    for weight in weights[:-1]:
        x = activate(x @ weight)
    return x @ weights[-1]


def _convolutional(work: workloads.Convolutional, weights: list, x: Any, y: Any) -> Any:
    padding, axes = [(work.padding, work.padding)] * 2, ("NHWC", "HWIO", "NHWC")
    for kernel, is_pooled in zip(weights, work.pooled, strict=False):
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=axes)
        if is_pooled:  # on a CPU, reduce_window has a slow gradient
            half = x.shape[1] // 2
            x = x[:, : 2 * half, : 2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))
        x = jax.nn.relu(x)
    head = weights[len(work.pooled) :]
    return _cross_entropy(_dense(head, x.reshape(len(x), -1), jax.nn.relu), y)


def _layer_norm(x: Any, scale: Any) -> Any:
    return scale * jax.nn.standardize(x, epsilon=1e-5)


def _block(work: workloads.Gpt, weights: list, x: Any) -> Any:
    attention_norm, project, merge, dense_norm, *dense = weights
    projected = _layer_norm(x, attention_norm) @ project
    parts = projected.reshape(work.rows, work.length, 3, work.heads, -1)
    query, key, value = parts.transpose(2, 0, 3, 1, 4)
    scores = query @ key.mT * query.shape[-1] ** -0.5
    shares = jax.nn.softmax(jnp.where(np.tri(work.length, dtype=bool), scores, -jnp.inf))
    x = x + (shares @ value).swapaxes(1, 2).reshape(x.shape) @ merge
    return x + _dense(dense, _layer_norm(x, dense_norm), jax.nn.gelu)


def _gpt(work: workloads.Gpt, weights: list, tokens: Any, y: Any) -> Any:
    positions, words, *blocks, norm, head = weights
    x = (words[tokens] + positions).reshape(-1, work.width)
    for first in range(0, len(blocks), _WEIGHTS_IN_A_BLOCK):
        x = _block(work, blocks[first : first + _WEIGHTS_IN_A_BLOCK], x)
    return _cross_entropy(_layer_norm(x, norm) @ head, y.ravel())


def _lstm(work: workloads.Lstm, weights: list, series: Any, y: Any) -> Any:
    from_input, from_hidden, head = weights

    def tick(state: tuple, drive: Any) -> tuple:
        hidden, cell = state
        admit, keep, candidate, emit = jnp.split(drive + hidden @ from_hidden, 4, axis=1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(emit) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zeros = jnp.zeros((work.rows, work.units), series.dtype)
    states: Any = jax.lax.scan(tick, (zeros, zeros), series.swapaxes(0, 1) @ from_input)[1]
    return _mse(states @ head, y.swapaxes(0, 1))


def _siren(work: workloads.Siren, weights: list, points: Any, y: Any) -> Any:
    return _mse(_dense(weights, points, jnp.sin), y)


def _poisson(work: workloads.Poisson, weights: list, points: Any, y: Any) -> Any:
    def along(axis: Any, function: Callable) -> Callable:
        return lambda x: jax.jvp(function, (x,), (jnp.broadcast_to(axis, x.shape),))[1]

    field = functools.partial(_dense, weights, activate=jnp.tanh)
    axes = np.eye(work.sizes[0], dtype=work.dtype)
    return _mse(sum(along(axis, along(axis, field))(points) for axis in axes), y)


def _graph(work: workloads.Graph, weights: list, graph: tuple, y: Any) -> Any:
    features, neighbours = graph
    logits = _dense(weights, features, lambda x: jax.nn.relu(x[neighbours].mean(1)))
    return _cross_entropy(logits, y)


def _factors(work: workloads.Factors, weights: list, pairs: tuple, y: Any) -> Any:
    users, items = weights
    return _mse((users[pairs[0]] * items[pairs[1]]).sum(1), y)


def _ensemble(work: workloads.Ensemble, weights: list, x: Any, y: Any) -> Any:
    return work.loss(_dense(weights, x, jnp.tanh), y)


def _ode(work: workloads.Ode, weights: list, starts: Any, y: Any) -> Any:
    growth, coupling = weights

    def advance(state: Any, _: None) -> tuple:
        state = work.advance(state, growth, coupling, jnp.flip)
        return state, state

    return _mse(jax.lax.scan(advance, starts[0], length=work.steps)[1], y[0])


def _process(work: workloads.GaussianProcess, weights: list, x: Any, y: Any) -> Any:
    return work.loss(jnp, work.covariance(jnp, weights[0], x, jnp.eye(work.points)), y)


_LOSSES: dict[type, Callable] = {
    workloads.Convolutional: _convolutional,
    workloads.Gpt: _gpt,
    workloads.Lstm: _lstm,
    workloads.Siren: _siren,
    workloads.Poisson: _poisson,
    workloads.Graph: _graph,
    workloads.Factors: _factors,
    workloads.Ensemble: _ensemble,
    workloads.Ode: _ode,
    workloads.GaussianProcess: _process,
}


def _in_jax_layout(work: workloads.Workload, weights: list[np.ndarray]) -> list[np.ndarray]:
    """Matrices go from inputs to outputs, and channels come after pixels."""
    match work:
        case workloads.Convolutional():
            kernels, (first, *rest) = weights[: len(work.pooled)], weights[len(work.pooled) :]
            by_pixel = first.reshape(len(first), work.channels[-1], -1).T.reshape(-1, len(first))
            return [*(k.transpose(2, 3, 1, 0) for k in kernels), by_pixel, *(w.T for w in rest)]
        case workloads.Gpt():
            positions, words, *rest = weights
            return [positions, words, *(weight.T for weight in rest)]
        case workloads.Factors() | workloads.Ensemble():
            return weights
    return [weight.T for weight in weights]


def _in_our_order(work: workloads.Workload, weights: list) -> list[np.ndarray]:
    """Undo `_in_jax_layout`, by seeing where it sends each element's number."""
    numbers = [np.arange(w.size).reshape(w.shape) for w in initial_weights(work)]
    pairs = zip(weights, _in_jax_layout(work, numbers), strict=True)
    return [np.ravel(weight)[moved.argsort(axis=None)] for weight, moved in pairs]


def _as_array(array: np.ndarray) -> Any:
    return jnp.asarray(np.moveaxis(array, 1, -1) if array.ndim == 4 else array)


def prepare(work: workloads.Workload, mode: str) -> Runner:
    jax.config.update("jax_enable_x64", work.dtype == "float64")
    jax.jit(jnp.sin)(1.0)  # so that the first call does not include loading the compiler
    loss = functools.partial(_LOSSES[type(work)], work)
    weights = [jnp.asarray(weight) for weight in _in_jax_layout(work, initial_weights(work))]
    batch = work.batch(_as_array)

    def step(weights: list, batch: tuple) -> tuple:
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        return jax.tree.map(lambda w, g: w - work.lr * g, weights, gradients), value

    @functools.partial(jax.jit, static_argnums=2)
    def scanned(weights: list, batch: tuple, steps: int) -> tuple:
        return jax.lax.scan(lambda weights, _: step(weights, batch), weights, length=steps)

    compiled_step = jax.jit(step, donate_argnums=0)

    def run(steps: int) -> None:
        nonlocal weights
        if isinstance(work, workloads.Convolutional):  # XLA convolves far slower within a scan
            for _ in range(steps):
                weights = compiled_step(weights, batch)[0]
        else:
            weights = scanned(weights, batch, steps)[0]
        jax.block_until_ready(weights)

    return run, lambda: _in_our_order(work, weights)
