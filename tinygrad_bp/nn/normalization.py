"""Layers that standardise their input, then scale and shift it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor
from ..functions.basics import as_shape
from .module import Module, Parameter, require_positive


def _moments(x: Tensor, axes: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, x less its mean, and the variance."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    return mean, centred, (centred**2).mean(axes, keepdims=True)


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
        x, shape = as_tensor(x), self.normalized_shape
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"a LayerNorm over last axes of {shape} got shape {x.shape}")
        _, centred, variance = _moments(x, tuple(range(-len(shape), 0)))
        x = centred * (1 / (variance + self.eps).sqrt())
        x = x if self.weight is None else x * self.weight
        return x if self.bias is None else x + self.bias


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
        per_feature = (-1, *[1] * (x.ndim - 2))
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
            centred = x - self.running_mean.reshape(per_feature)
            variance = self.running_var.reshape(per_feature)
        gain = 1 if self.weight is None else self.weight.reshape(per_feature)
        x = centred * (gain / (variance + self.eps).sqrt())
        return x if self.bias is None else x + self.bias.reshape(per_feature)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        for average, latest in ((self.running_mean, mean), (self.running_var, variance)):
            average.assign((1 - share) * average + share * latest.reshape(-1))


class BatchNorm2d(BatchNorm1d):
    """The same for each channel of images, of shape (rows, channels, height, width)."""

    _ranks = (4,)
