"""The workloads in PyTorch, with its own layers. Parameters come in the same order as ours."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..workloads import Runner, each_batch
from . import workloads
from .with_ours import initial_weights


def _dense(sizes: Sequence[int], activation: nn.Module) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [nn.Linear(inputs, outputs, bias=False), activation]
    return nn.Sequential(*layers[:-1])


def _convolutional(work: workloads.Convolutional) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, is_pooled in work.stages:
        layers.append(nn.Conv2d(inputs, outputs, work.kernel, padding=work.padding, bias=False))
        layers += [nn.MaxPool2d(2), nn.ReLU()] if is_pooled else [nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Flatten(), _dense(work.head_sizes, nn.ReLU(inplace=True)))


class Block(nn.Module):
    def __init__(self, work: workloads.Gpt) -> None:
        super().__init__()
        self.heads = work.heads
        self.attention_norm = nn.LayerNorm(work.width, bias=False)
        self.project = nn.Linear(work.width, 3 * work.width, bias=False)
        self.merge = nn.Linear(work.width, work.width, bias=False)
        self.dense_norm = nn.LayerNorm(work.width, bias=False)
        self.dense = _dense((work.width, work.hidden, work.width), nn.GELU("tanh"))

    def forward(self, x: Tensor) -> Tensor:
        projected = self.project(self.attention_norm(x)).view(*x.shape[:2], 3, self.heads, -1)
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).reshape(x.shape))
        return x + self.dense(self.dense_norm(x))


class Gpt(nn.Module):
    def __init__(self, work: workloads.Gpt) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.empty(work.length, work.width))
        self.words = nn.Embedding(work.words, work.width)
        self.layers = nn.Sequential(
            *(Block(work) for _ in range(work.blocks)),
            nn.LayerNorm(work.width, bias=False),
            nn.Linear(work.width, work.words, bias=False),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.words(tokens) + self.positions)


def _next_word_loss(logits: Tensor, words: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), words.ravel())


class Lstm(nn.Module):
    def __init__(self, work: workloads.Lstm) -> None:
        super().__init__()
        self.lstm = nn.LSTM(work.inputs, work.units, bias=False, batch_first=True)
        self.head = nn.Linear(work.units, 1, bias=False)

    def forward(self, series: Tensor) -> Tensor:
        states, _ = self.lstm(series)
        return self.head(states)


class Sine(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin()


class Poisson(nn.Module):
    def __init__(self, work: workloads.Poisson) -> None:
        super().__init__()
        self.field = _dense(work.sizes, nn.Tanh())

    def forward(self, points: Tensor) -> Any:
        points = points.detach().requires_grad_()

        def gradient(values: Tensor) -> Tensor:
            return torch.autograd.grad(values.sum(), points, create_graph=True)[0]

        slopes = gradient(self.field(points))
        return sum(gradient(slopes[:, axis])[:, axis, None] for axis in range(points.shape[1]))


class Graph(nn.Module):
    def __init__(self, work: workloads.Graph) -> None:
        super().__init__()
        pairs = itertools.pairwise(work.sizes)
        self.layers = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in pairs)

    def forward(self, graph: tuple[Tensor, Tensor]) -> Tensor:
        x, neighbours = graph
        *hidden, head = self.layers
        for layer in hidden:
            x = functional.embedding_bag(neighbours, layer(x), mode="mean").relu()
        return head(x)


class Factors(nn.Module):
    def __init__(self, work: workloads.Factors) -> None:
        super().__init__()
        self.users = nn.Embedding(work.users, work.width, sparse=True)
        self.items = nn.Embedding(work.items, work.width, sparse=True)

    def forward(self, pairs: tuple[Tensor, Tensor]) -> Tensor:
        return (self.users(pairs[0]) * self.items(pairs[1])).sum(1)


class Ensemble(nn.Module):
    def __init__(self, work: workloads.Ensemble) -> None:
        super().__init__()
        pairs = itertools.pairwise(work.sizes)
        self.stacks = nn.ParameterList(torch.empty(work.members, *pair) for pair in pairs)

    def forward(self, x: Tensor) -> Tensor:
        *hidden, head = self.stacks
        x = x.expand(len(head), *x.shape)
        for stack in hidden:
            x = x.bmm(stack).tanh()
        return x.bmm(head)


class Ode(nn.Module):
    def __init__(self, work: workloads.Ode) -> None:
        super().__init__()
        self.work = work
        self.growth = nn.Parameter(torch.empty(2))
        self.coupling = nn.Parameter(torch.empty(2))

    def forward(self, starts: Tensor) -> Tensor:
        path = [starts[0]]
        for _ in range(self.work.steps):
            path.append(self.work.advance(path[-1], self.growth, self.coupling, torch.flip))
        return torch.stack(path[1:])[None]


class GaussianProcess(nn.Module):
    def __init__(self, work: workloads.GaussianProcess) -> None:
        super().__init__()
        self.logarithms = nn.Parameter(torch.empty(3))
        self.identity = nn.Buffer(torch.eye(work.points))

    def forward(self, x: Tensor) -> Tensor:
        return workloads.GaussianProcess.covariance(torch, self.logarithms, x, self.identity)


def _model_and_loss(work: workloads.Workload) -> tuple[nn.Module, Callable]:
    match work:
        case workloads.Convolutional():
            return _convolutional(work), functional.cross_entropy
        case workloads.Gpt():
            return Gpt(work), _next_word_loss
        case workloads.Lstm():
            return Lstm(work), functional.mse_loss
        case workloads.Siren():
            return _dense(work.sizes, Sine()), functional.mse_loss
        case workloads.Poisson():
            return Poisson(work), functional.mse_loss
        case workloads.Graph():
            return Graph(work), functional.cross_entropy
        case workloads.Factors():
            return Factors(work), functional.mse_loss
        case workloads.Ensemble():
            return Ensemble(work), work.loss
        case workloads.Ode():
            return Ode(work), functional.mse_loss
        case workloads.GaussianProcess():
            return GaussianProcess(work), functools.partial(work.loss, torch)
    raise TypeError(f"no model for {work}")


def _as_tensor(array: Any) -> Tensor:
    """Images and kernels go channels last, which oneDNN convolves and pools fastest."""
    tensor = torch.tensor(array)
    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def prepare(work: workloads.Workload, mode: str) -> Runner:
    model, loss = _model_and_loss(work)
    weights = list(model.to(getattr(torch, work.dtype)).parameters())
    for weight, array in zip(weights, initial_weights(work), strict=True):
        weight.data = _as_tensor(array)
    # Sparse gradients touch only their rows, but the fused optimiser does not take them.
    optimizer = torch.optim.SGD(weights, work.lr, fused=not isinstance(model, Factors))

    def step(x: Any, y: Tensor) -> None:
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()

    def current() -> list:
        return [weight.detach().numpy() for weight in weights]

    return each_batch([work.batch(_as_tensor)], step), current
