"""Activations, as functions and as layers."""

from collections.abc import Callable

import numpy as np

from ..core import Array, Tensor, as_tensor, composite
from ..core.primitives import keep, select
from .module import Module


def sigmoid(x: Array) -> Tensor:
    return as_tensor(x).sigmoid()


def tanh(x: Array) -> Tensor:
    return as_tensor(x).tanh()


def relu(x: Array) -> Tensor:
    return as_tensor(x).relu()


@composite
def softplus(x: Array) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    x = as_tensor(x)
    # Each side is smooth, unlike relu and abs, so that every derivative is right at 0.
    positive = x > 0
    return keep(positive, x) + np.log1p(np.exp(select(positive, -x, x)))


def shifted(x: Array, axis: int) -> Tensor:
    """x less its maximum, which changes no softmax and keeps exp from overflowing."""
    x = as_tensor(x)
    return x - x.detach().max(axis, keepdims=True)


@composite
def softmax(x: Array, axis: int = -1) -> Tensor:
    odds = shifted(x, axis).exp()
    return odds / odds.sum(axis, keepdims=True)


@composite
def log_softmax(x: Array, axis: int = -1) -> Tensor:
    x = shifted(x, axis)
    return x - x.exp().sum(axis, keepdims=True).log()


class Sigmoid(Module):
    forward = staticmethod(sigmoid)


class Tanh(Module):
    forward = staticmethod(tanh)


class ReLU(Module):
    forward = staticmethod(relu)


class Identity(Module):
    forward = staticmethod(as_tensor)


# The names that MLP takes.
ACTIVATIONS: dict[str, Callable[[], Module]] = {
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "relu": ReLU,
    "identity": Identity,
}
