"""Convolution and pooling, on images of shape (rows, channels, height, width) or a single one."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor
from ..core.primitives import select, unslice
from ..functions.basics import as_shape
from .dense import uniform_parameter
from .module import Module, require_positive
from .randomness import Seed, generator_for

Pair = int | Sequence[int]  # one number serves both height and width
Margins = list[tuple[int, int]]  # (above, below) and (left, right)
# NumPy's name for each.
_PADDING_MODES: dict[str, Any] = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def _pair(name: str, value: Pair, least: int = 1) -> Shape:
    pair = as_shape(value)
    if len(pair) not in (1, 2) or min(pair) < least:
        raise ValueError(f"{name} takes one or two integers of at least {least}, not {value}")
    return (pair * 2)[:2]


class _Window(Module):
    """A window that slides over images.

    The work is done on (channels, height, width, rows). With rows last, every slice is made of
    long runs, whatever the stride and however small the image.
    """

    def __init__(self, kernel_size: Pair, stride: Pair, dilation: Pair) -> None:
        self.kernel_size = _pair("kernel_size", kernel_size)
        self.stride = _pair("stride", stride)
        self.dilation = _pair("dilation", dilation)

    def forward(self, x: Array) -> Tensor:
        x = as_tensor(x)
        if x.ndim not in (3, 4):
            raise ValueError(
                f"a {type(self).__name__} takes (rows, channels, height, width), not {x.shape}"
            )
        if x.ndim == 3:
            return self._slide(x[..., None])[..., 0]
        return self._slide(x.transpose(1, 2, 3, 0)).transpose(3, 0, 1, 2)

    def _slide(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _spans(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]

    def _taps(self, x: Tensor) -> list[Tensor]:
        """For each element of the window, all that it passes over."""
        slices = []
        for axis, (size, span) in enumerate(zip(x.shape[1:3], self._spans(), strict=True)):
            if size < span:
                raise ValueError(
                    f"a {type(self).__name__}'s window of {self._spans()} does not fit in a padded "
                    f"image of {list(x.shape[1:3])}"
                )
            starts = range(0, span, self.dilation[axis])
            slices.append([slice(i, i + size - span + 1, self.stride[axis]) for i in starts])
        return [x[:, down, across] for down, across in itertools.product(*slices)]


def _zero_padded(x: Array, margins: Margins) -> Array:
    (above, below), (left, right) = margins
    if not (above or below or left or right):
        return x
    channels, height, width, rows = x.shape
    key = (slice(None), slice(above, above + height), slice(left, left + width))
    return unslice(x, key=key, shape=(channels, above + height + below, left + width + right, rows))


class Conv2d(_Window):
    """Cross-correlation with a weight of shape (out_channels, in_channels / groups, *kernel_size).

    `padding` is a number of pixels, "valid" or "same".
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide {in_channels} and {out_channels}")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode is one of {list(_PADDING_MODES)}, not {padding_mode!r}")
        self.in_channels, self.out_channels = in_channels, out_channels
        super().__init__(kernel_size, stride, dilation)
        if not isinstance(padding, str):
            padding = _pair("padding", padding, least=0)
        elif padding != "valid" and (padding, self.stride) != ("same", (1, 1)):
            raise ValueError(f"padding is pixels, 'valid', or 'same' at stride 1, not {padding!r}")
        self.padding, self.groups, self.padding_mode = padding, groups, padding_mode
        rng, shape = generator_for(seed), (out_channels, in_channels // groups, *self.kernel_size)
        fan_in = math.prod(shape[1:])
        self.weight = uniform_parameter(shape, fan_in, rng, dtype)
        self.bias = uniform_parameter((out_channels,), fan_in, rng, dtype) if bias else None

    def _padded(self, x: Array) -> Array:
        if not isinstance(self.padding, str):
            margins = [(n, n) for n in self.padding]
        elif self.padding == "same":
            margins = [((span - 1) // 2, span // 2) for span in self._spans()]
        else:
            return x
        if self.padding_mode == "zeros":
            return _zero_padded(x, margins)
        return np.pad(x, [(0, 0), *margins, (0, 0)], _PADDING_MODES[self.padding_mode])

    def _slide(self, x: Tensor) -> Tensor:
        if len(x) != self.in_channels:
            raise ValueError(
                f"a Conv2d of {self.in_channels} input channels got {len(x)}; its input's axes "
                "are (rows, channels, height, width)"
            )
        patches = np.stack(self._taps(self._padded(x)), axis=1)
        places = patches.shape[2:]
        # One matrix product for each group serves every place in every image.
        groups = (self.groups,) if self.groups > 1 else ()
        weight = self.weight.reshape(*groups, self.out_channels // self.groups, -1)
        out = weight @ patches.reshape(*groups, weight.shape[-1], math.prod(places))
        out = out.reshape(self.out_channels, *places)
        return out if self.bias is None else out + self.bias.reshape(-1, 1, 1, 1)


class MaxPool2d(_Window):
    """The largest value in each window. Of equal values, the first gets all the gradient."""

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, dilation)
        self.padding, self.ceil_mode = _pair("padding", padding, least=0), ceil_mode
        if any(2 * n > k for n, k in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"padding {padding} is more than half of the window {kernel_size}")

    def _slide(self, x: Tensor) -> Tensor:
        margins = []
        for size, margin, span, stride in zip(
            x.shape[1:3], self.padding, self._spans(), self.stride, strict=True
        ):
            # ceil_mode adds a last, partial window, unless that would start beyond the image.
            extra = (span - size - 2 * margin) % stride if self.ceil_mode else 0
            margins.append((margin, margin + extra * (margin + extra < span)))
        if np.any(margins):
            inside = _zero_padded(np.ones((1, *x.shape[1:3], 1), bool), margins)
            x = select(inside, _zero_padded(x, margins), -np.inf)
        best, *others = self._taps(x)
        for other in others:
            best = select((other > best) | (other != other), other, best)  # NaN wins
        return best
