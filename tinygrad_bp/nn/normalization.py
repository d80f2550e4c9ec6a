"""Layers that standardise their input, then scale and shift it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor
from ..functions.basics import as_shape
from ..functions.common import floating
from .module import Module, Parameter, require_positive


def _moments(x: Tensor, axes: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, x less its mean, and the variance."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    return mean, centred, (centred**2).mean(axes, keepdims=True)


def _standardised(x: Tensor, axes: Shape, eps: float) -> Tensor:
    _, centred, variance = _moments(x, axes)
    return centred * (1 / (variance + eps).sqrt())


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _per_channel(values: Tensor | None, x: Tensor) -> Any:
    """Shaped so that they broadcast against (rows, channels, ...)."""
    return None if values is None else values.reshape(-1, *[1] * (x.ndim - 2))


def _last_axes(layer: Module, x: Tensor, shape: Shape) -> Shape:
    """The axes at the end of x, which must have this shape."""
    if x.shape[-len(shape) :] != shape:
        name = type(layer).__name__
        raise ValueError(f"this {name} over last axes of {shape} got shape {x.shape}")
    return tuple(range(-len(shape), 0))


class LayerNorm(Module):
    """Standardise each example over its last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = np.float64,
    ) -> None:
        self.normalized_shape = shape = as_shape(normalized_shape)
        require_positive(normalized_shape=min(shape, default=0))
        self.eps = eps
        self.weight = Parameter(np.ones(shape, dtype)) if elementwise_affine else None
        self.bias = Parameter(np.zeros(shape, dtype)) if elementwise_affine and bias else None

    def forward(self, x: Array) -> Tensor:
        x = as_tensor(x)
        x = _standardised(x, _last_axes(self, x, self.normalized_shape), self.eps)
        return _affine(x, self.weight, self.bias)


class RMSNorm(Module):
    """Divide each example by its root mean square over the last axes, of `normalized_shape`.

    `eps` defaults to the machine epsilon of the input's dtype.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = np.float64,
    ) -> None:
        self.normalized_shape = shape = as_shape(normalized_shape)
        require_positive(normalized_shape=min(shape, default=0))
        self.eps = eps
        self.weight = Parameter(np.ones(shape, dtype)) if elementwise_affine else None

    def forward(self, x: Array) -> Tensor:
        x = floating(x)
        eps = float(np.finfo(x.dtype).eps) if self.eps is None else self.eps
        mean_square = (x**2).mean(_last_axes(self, x, self.normalized_shape), keepdims=True)
        x = x * (1 / (mean_square + eps).sqrt())
        return _affine(x, self.weight, None)


class GroupNorm(Module):
    """Standardise each group of channels in each example of (rows, channels, ...)."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = Parameter(np.ones(num_channels, dtype)) if affine else None
        self.bias = Parameter(np.zeros(num_channels, dtype)) if affine and bias else None

    def forward(self, x: Array) -> Tensor:
        x = as_tensor(x)
        if x.shape[1:2] != (self.num_channels,):
            raise ValueError(
                f"this GroupNorm takes (rows, {self.num_channels}, ...), not {x.shape}"
            )
        groups = x.reshape(len(x), self.num_groups, math.prod(x.shape[1:]) // self.num_groups)
        x = _standardised(groups, (2,), self.eps).reshape(x.shape)
        return _affine(x, _per_channel(self.weight, x), _per_channel(self.bias, x))


class BatchNorm1d(Module):
    """Standardise each feature of (rows, features) or (rows, features, length) over the batch.

    Eval mode uses running averages. With momentum=None they weigh all batches equally.
    """

    _ranks: Shape = (2, 3)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(num_features=num_features)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats = track_running_stats
        ones, zeros = np.ones(num_features, dtype), np.zeros(num_features, dtype)
        self.weight = Parameter(ones) if affine else None
        self.bias = Parameter(zeros) if affine else None
        self._has_averages = track_running_stats
        if track_running_stats:
            self.running_mean, self.running_var = Tensor(zeros), Tensor(ones)
            self.num_batches_tracked = Tensor(0)

    def forward(self, x: Array) -> Tensor:
        x, name = as_tensor(x), type(self).__name__
        if x.ndim not in self._ranks or x.shape[1] != self.num_features:
            raise ValueError(
                f"a {name} takes {' or '.join(map(str, self._ranks))} axes, the second of "
                f"length {self.num_features}, but got shape {x.shape}"
            )
        if self.training or not self._has_averages:
            if (count := x.size // self.num_features) < 2:
                raise ValueError(
                    f"a {name} needs two values of each feature to measure their spread, but got "
                    f"shape {x.shape}. To predict, call eval() first; to train, choose a batch "
                    "size that leaves no batch of one row."
                )
            mean, centred, variance = _moments(x, (0, *range(2, x.ndim)))
            if self._has_averages and self.track_running_stats:
                self._track(mean.detach(), variance.detach() * (count / (count - 1)))
        else:
            centred = x - _per_channel(self.running_mean, x)
            variance = _per_channel(self.running_var, x)
        gain = 1 if self.weight is None else _per_channel(self.weight, x)
        return _affine(centred, gain / (variance + self.eps).sqrt(), _per_channel(self.bias, x))

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked += 1
        momentum = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        for average, latest in ((self.running_mean, mean), (self.running_var, variance)):
            average.assign((1 - momentum) * average + momentum * latest.reshape(-1))


class BatchNorm2d(BatchNorm1d):
    """The same for each channel of images, of shape (rows, channels, height, width)."""

    _ranks = (4,)
