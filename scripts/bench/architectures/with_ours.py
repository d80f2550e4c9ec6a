"""The workloads in tinygrad_bp. The peers take their first weights from these models."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

from ..with_ours import training_step
from ..workloads import Runner, each_batch
from . import workloads


def _dense(sizes: Sequence[int], activation: Callable) -> nn.Sequential:
    layers: list[Callable] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [nn.Linear(inputs, outputs, bias=False), activation]
    return nn.Sequential(*layers[:-1])


def _convolutional(work: workloads.Convolutional) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, is_pooled in work.stages:
        layers.append(nn.Conv2d(inputs, outputs, work.kernel, padding=work.padding, bias=False))
        layers += [nn.MaxPool2d(2), nn.ReLU()] if is_pooled else [nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), _dense(work.head_sizes, nn.relu))


class Block(nn.Module):
    def __init__(self, work: workloads.Gpt) -> None:
        self.heads = work.heads
        self.attention_norm = nn.LayerNorm(work.width, bias=False)
        self.project = nn.Linear(work.width, 3 * work.width, bias=False)
        self.merge = nn.Linear(work.width, work.width, bias=False)
        self.dense_norm = nn.LayerNorm(work.width, bias=False)
        self.dense = _dense((work.width, work.hidden, work.width), nn.gelu)

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        projected = self.project(self.attention_norm(x)).reshape(*x.shape[:2], 3, self.heads, -1)
        query, key, value = projected.transpose(2, 0, 3, 1, 4)
        attended = nn.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.swapaxes(1, 2).reshape(x.shape))
        return x + self.dense(self.dense_norm(x))


class Gpt(nn.Module):
    def __init__(self, work: workloads.Gpt) -> None:
        self.positions = nn.Parameter(np.zeros((work.length, work.width)))
        self.words = nn.Embedding(work.words, work.width)
        self.layers = nn.Sequential(
            *(Block(work) for _ in range(work.blocks)),
            nn.LayerNorm(work.width, bias=False),
            nn.Linear(work.width, work.words, bias=False),
        )

    def forward(self, tokens: tb.Tensor) -> tb.Tensor:
        return self.layers(self.words(tokens) + self.positions)


def _next_word_loss(logits: tb.Tensor, words: tb.Tensor) -> tb.Tensor:
    return nn.cross_entropy(logits.reshape(words.size, -1), words.ravel())


class Lstm(nn.Module):
    def __init__(self, work: workloads.Lstm) -> None:
        self.lstm = nn.LSTM(work.inputs, work.units, bias=False, batch_first=True)
        self.head = nn.Linear(work.units, 1, bias=False)

    def forward(self, series: tb.Tensor) -> tb.Tensor:
        states, _ = self.lstm(series)
        return self.head(states)


class Poisson(nn.Module):
    def __init__(self, work: workloads.Poisson) -> None:
        self.field = _dense(work.sizes, nn.tanh)

    def forward(self, points: tb.Tensor) -> Any:
        slopes = tb.grad(lambda x: self.field(x).sum())

        def curvature(axis: int) -> tb.Tensor:
            return tb.grad(lambda x: slopes(x)[:, axis].sum())(points)[:, axis, None]

        return sum(map(curvature, range(points.shape[1])))


class Graph(nn.Module):
    def __init__(self, work: workloads.Graph) -> None:
        self.layers = [nn.Linear(*pair, bias=False) for pair in itertools.pairwise(work.sizes)]

    def forward(self, graph: tuple[tb.Tensor, tb.Tensor]) -> tb.Tensor:
        x, neighbours = graph
        for layer in self.layers[:-1]:
            x = nn.relu(layer(x)[neighbours].mean(1))
        return self.layers[-1](x)


class Factors(nn.Module):
    def __init__(self, work: workloads.Factors) -> None:
        self.users = nn.Embedding(work.users, work.width)
        self.items = nn.Embedding(work.items, work.width)

    def forward(self, pairs: tuple[tb.Tensor, tb.Tensor]) -> tb.Tensor:
        return (self.users(pairs[0]) * self.items(pairs[1])).sum(1)


class Ensemble(nn.Module):
    def __init__(self, work: workloads.Ensemble) -> None:
        rng = np.random.default_rng(0)
        self.stacks = [
            nn.Parameter(rng.normal(0, inputs**-0.5, (work.members, inputs, outputs)))
            for inputs, outputs in itertools.pairwise(work.sizes)
        ]

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        for stack in self.stacks[:-1]:
            x = nn.tanh(x @ stack)
        return x @ self.stacks[-1]


class Ode(nn.Module):
    def __init__(self, work: workloads.Ode) -> None:
        self.work = work
        self.growth = nn.Parameter(np.array([1.1, -0.9]))
        self.coupling = nn.Parameter(np.array([-0.6, 0.4]))

    def forward(self, starts: tb.Tensor) -> tb.Tensor:
        def advance(state: tb.Tensor, _: None) -> tuple[tb.Tensor, tb.Tensor]:
            state = self.work.advance(state, self.growth, self.coupling, np.flip)
            return state, state

        return tb.scan(advance, starts[0], length=self.work.steps)[1][None]


class GaussianProcess(nn.Module):
    def __init__(self, work: workloads.GaussianProcess) -> None:
        self.logarithms = nn.Parameter(np.zeros(3))
        self._identity = tb.Tensor(np.eye(work.points))

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        return workloads.GaussianProcess.covariance(np, self.logarithms, x, self._identity)


def _model_and_loss(work: workloads.Workload) -> tuple[nn.Module, Callable]:
    match work:
        case workloads.Convolutional():
            return _convolutional(work), nn.cross_entropy
        case workloads.Gpt():
            return Gpt(work), _next_word_loss
        case workloads.Lstm():
            return Lstm(work), nn.mse_loss
        case workloads.Siren():
            return _dense(work.sizes, np.sin), nn.mse_loss
        case workloads.Poisson():
            return Poisson(work), nn.mse_loss
        case workloads.Graph():
            return Graph(work), nn.cross_entropy
        case workloads.Factors():
            return Factors(work), nn.mse_loss
        case workloads.Ensemble():
            return Ensemble(work), work.loss
        case workloads.Ode():
            return Ode(work), nn.mse_loss
        case workloads.GaussianProcess():
            return GaussianProcess(work), functools.partial(work.loss, np)
    raise TypeError(f"no model for {work}")


def build(work: workloads.Workload) -> tuple[nn.Module, Callable]:
    """A model with the same weights every time, and its loss."""
    nn.manual_seed(0)
    model, loss = _model_and_loss(work)
    return model.float() if work.dtype == "float32" else model.double(), loss


def initial_weights(work: workloads.Workload) -> list[np.ndarray]:
    return [weight.numpy() for weight in build(work)[0].parameters()]


def ready_step(work: workloads.Workload, backend: str = "native") -> Callable[[], tb.Tensor]:
    """A function for profiling, already compiled, that takes one step and returns the loss."""
    model, loss = build(work)
    step = training_step(model, loss, optim.SGD(model.parameters(), work.lr))
    ready = functools.partial(tb.jit(step, backend=backend), *work.batch(tb.Tensor))
    ready()
    return ready


def prepare(work: workloads.Workload, mode: str) -> Runner:
    model, loss = build(work)
    optimizer = optim.SGD(model.parameters(), work.lr)
    x, y = work.batch(tb.Tensor)

    def current() -> list[np.ndarray]:
        return [weight.numpy() for weight in model.parameters()]

    if mode == "eager":
        return each_batch([(x, y)], training_step(model, loss, optimizer)), current
    tb.jit(np.sin)(np.ones(1))  # so that the first call does not include loading the compiler
    options: dict[str, Any] = {"shuffle": False, "progress": False, "backend": "native"}
    train = functools.partial(tb.fit, model, x, y, loss=loss, optimizer=optimizer, **options)
    return lambda steps: train(epochs=steps), current
