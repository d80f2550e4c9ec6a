"""Activations, as functions and as layers."""

import math
from collections.abc import Callable

import numpy as np

from ..core import Array, Tensor, as_tensor, composite
from ..core.primitives import keep, select
from ..functions.basics import Axis
from ..functions.common import floating
from ..functions.special import ndtr
from .module import Module


def sigmoid(x: Array) -> Tensor:
    return floating(x).sigmoid()


def tanh(x: Array) -> Tensor:
    return floating(x).tanh()


def relu(x: Array) -> Tensor:
    return as_tensor(x).relu()


@composite
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Tensor:
    x = floating(x)
    return select(x > 0, x, negative_slope * x)


@composite
def elu(x: Array, alpha: float = 1.0) -> Tensor:
    x = floating(x)
    positive = x > 0
    return keep(positive, x) + alpha * np.expm1(keep(~positive, x))


@composite
def silu(x: Array) -> Tensor:
    return x * sigmoid(x)


@composite
def gelu(x: Array, approximate: str = "tanh") -> Tensor:
    """GELU in its tanh form, or with "none" in the exact erf form, which is PyTorch's default."""
    if approximate not in ("tanh", "none"):
        raise ValueError(f"GELU takes approximate='tanh' or 'none', not {approximate!r}")
    if approximate == "none":
        return x * ndtr(floating(x))
    x, slope = floating(x), math.sqrt(8 / math.pi)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is quicker and keeps its digits far below 0.
    return x * (x * (slope + slope * 0.044715 * x**2)).sigmoid()


def log1p_exp(x: Tensor) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    # Each side is smooth, unlike relu and abs, so that every derivative is right at 0.
    positive = x > 0
    return keep(positive, x) + np.log1p(np.exp(select(positive, -x, x)))


@composite
def softplus(x: Array, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or plain x where beta * x is above the threshold."""
    x = floating(x)
    scaled = beta * x
    return select(scaled > threshold, x, log1p_exp(scaled) / beta)


def shifted(x: Array, axis: int) -> Tensor:
    """x less its maximum, which changes no softmax and keeps exp from overflowing."""
    x = floating(x)
    return x - x.detach().max(axis, keepdims=True)


@composite
def softmax(x: Array, dim: int = -1, *, axis: int | None = None) -> Tensor:
    """exp(x) as shares of its sum along `dim`, for which `axis` is NumPy's name."""
    axis = dim if axis is None else axis
    exponentials = shifted(x, axis).exp()
    return exponentials / exponentials.sum(axis, keepdims=True)


@composite
def log_softmax(x: Array, dim: int = -1, *, axis: int | None = None) -> Tensor:
    axis = dim if axis is None else axis
    x = shifted(x, axis)
    return x - x.exp().sum(axis, keepdims=True).log()


@composite
def logsumexp(
    x: Array, dim: Axis = None, keepdim: bool = False, *, axis: Axis = None, keepdims: bool = False
) -> Tensor:
    """log(sum(exp(x))), without overflow, over all axes unless some are named."""
    x, axis, keepdims = floating(x), dim if axis is None else axis, keepdim or keepdims
    top = x.detach().max(axis, keepdims=True)
    top = keep(abs(top) < np.inf, top)  # inf - inf would be NaN
    total = (x - top).exp().sum(axis, keepdims=keepdims)
    return total.log() + top.reshape(total.shape)


class Sigmoid(Module):
    forward = staticmethod(sigmoid)


class Tanh(Module):
    forward = staticmethod(tanh)


class ReLU(Module):
    forward = staticmethod(relu)


class Identity(Module):
    forward = staticmethod(as_tensor)


class SiLU(Module):
    forward = staticmethod(silu)


class LeakyReLU(Module):
    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Array) -> Tensor:
        return leaky_relu(x, self.negative_slope)


class ELU(Module):
    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Array) -> Tensor:
        return elu(x, self.alpha)


class GELU(Module):
    """`gelu` as a layer. It has the tanh form unless `approximate` is "none"."""

    def __init__(self, approximate: str | None = None) -> None:
        self.approximate = "tanh" if approximate is None else approximate
        if approximate is None:
            self._unlike_pytorch = (
                'its GELU() is GELU("none") here, and ours is GELU("tanh"), up to 4.8e-4 away. '
                "Name the one that you mean."
            )

    def forward(self, x: Array) -> Tensor:
        return gelu(x, self.approximate)


class Softplus(Module):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Array) -> Tensor:
        return softplus(x, self.beta, self.threshold)


class Softmax(Module):
    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Array) -> Tensor:
        return softmax(x, self.dim)


class LogSoftmax(Softmax):
    def forward(self, x: Array) -> Tensor:
        return log_softmax(x, self.dim)


# The names that MLP takes.
ACTIVATIONS: dict[str, Callable[[], Module]] = {
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "relu": ReLU,
    "leaky_relu": LeakyReLU,
    "elu": ELU,
    "gelu": GELU,
    "silu": SiLU,
    "softplus": Softplus,
    "identity": Identity,
}
