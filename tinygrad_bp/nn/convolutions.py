"""Convolution and its transpose, over any number of axes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Op, Shape, Tensor
from ..core.correlation import correlate, spread
from .dense import uniform_parameter
from .module import require_positive
from .randomness import Seed, generator_for
from .windows import Sizes, Window, zero_padded

# NumPy's name for each.
_PADDING_MODES: dict[str, Any] = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


class _Filter(Window):
    """A window with weights, which join each group of input channels to a group of outputs."""

    def _set_channels(self, in_channels: int, out_channels: int, groups: int) -> None:
        require_positive(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide {in_channels} and {out_channels}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups

    def _draw_weights(self, channels: Shape, bias: bool, seed: Seed, dtype: Any) -> None:
        rng, shape = generator_for(seed), (*channels, *self.kernel_size)
        fan_in = math.prod(shape[1:])
        self.weight = uniform_parameter(shape, fan_in, rng, dtype)
        self.bias = uniform_parameter((self.out_channels,), fan_in, rng, dtype) if bias else None

    def _check_channels(self, x: Tensor) -> None:
        if len(x) != self.in_channels:
            raise ValueError(
                f"a {type(self).__name__} of {self.in_channels} input channels got {len(x)}; its "
                f"input's axes are {self._layout()}"
            )

    def _apply(self, op: Op, inputs_axis: int, x: Array, size: Shape) -> Tensor:
        """`inputs_axis` is that of the weight along which a group's input channels lie."""
        options: dict[str, Shape] = {"size": size, "stride": self.stride, "dilation": self.dilation}
        weight: Array = self.weight
        if self.groups == 1:
            return op(np.moveaxis(weight, inputs_axis, -1), x, **options)
        weights, parts = (
            array.reshape(self.groups, len(array) // self.groups, *array.shape[1:])
            for array in (weight, x)
        )
        out = op(np.moveaxis(weights, 1 + inputs_axis, -1), parts, **options)
        return out.reshape(self.out_channels, *size, x.shape[-1])

    def _biased(self, out: Tensor) -> Tensor:
        return out if self.bias is None else out + self.bias.reshape(-1, *[1] * (out.ndim - 1))


class _Convolution(_Filter):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        self._set_channels(in_channels, out_channels, groups)
        super().__init__(kernel_size, stride, dilation)
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode is one of {list(_PADDING_MODES)}, not {padding_mode!r}")
        if not isinstance(padding, str):
            padding = self._per_axis("padding", padding, least=0)
        elif padding != "valid" and (padding != "same" or max(self.stride) > 1):
            raise ValueError(f"padding is pixels, 'valid', or 'same' at stride 1, not {padding!r}")
        self.padding, self.padding_mode = padding, padding_mode
        self._draw_weights((out_channels, in_channels // groups), bias, seed, dtype)

    def _padded(self, x: Array) -> Array:
        if not isinstance(self.padding, str):
            widths = [(n, n) for n in self.padding]
        elif self.padding == "same":
            widths = [((span - 1) // 2, span // 2) for span in self._spans()]
        else:
            return x
        if self.padding_mode == "zeros":
            return zero_padded(x, widths)
        return np.pad(x, [(0, 0), *widths, (0, 0)], _PADDING_MODES[self.padding_mode])

    def _compute(self, x: Tensor) -> Tensor:
        self._check_channels(x)
        padded = self._padded(x)
        return self._biased(self._apply(correlate, 1, padded, self._output_space(padded)))


class _TransposedConvolution(_Filter):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        self._set_channels(in_channels, out_channels, groups)
        super().__init__(kernel_size, stride, dilation)
        if padding_mode != "zeros":
            raise ValueError(f"a transposed convolution has no padding_mode={padding_mode!r}")
        self.padding = self._per_axis("padding", padding, least=0)
        self.output_padding = self._per_axis("output_padding", output_padding, least=0)
        limits = map(max, self.stride, self.dilation)
        if any(map(operator.ge, self.output_padding, limits)):
            raise ValueError(
                f"output_padding {output_padding} must be less than the stride or the dilation"
            )
        self._draw_weights((in_channels, out_channels // groups), bias, seed, dtype)

    def forward(self, x: Array, output_size: Sequence[int] | None = None) -> Tensor:
        return self._with_rows_last(x, output_size=output_size)

    def _compute(self, x: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        self._check_channels(x)
        unpadded = [
            (size - 1) * stride + span
            for size, stride, span in zip(x.shape[1:-1], self.stride, self._spans(), strict=True)
        ]
        sizes = self._output_sizes(unpadded, output_size)
        space = tuple(size + 2 * margin for size, margin in zip(sizes, self.padding, strict=True))
        inside = [slice(n, n + size) for n, size in zip(self.padding, sizes, strict=True)]
        return self._biased(self._apply(spread, 0, x, space)[:, *inside])

    def _output_sizes(self, unpadded: list[int], wanted: Sequence[int] | None) -> Shape:
        """A convolution with a stride maps several sizes to one, so its transpose has a choice."""
        least = tuple(n - 2 * margin for n, margin in zip(unpadded, self.padding, strict=True))
        if wanted is None:
            sizes = tuple(map(operator.add, least, self.output_padding))
            if min(sizes) < 1:
                raise ValueError(
                    f"padding {self.padding} leaves nothing of an output of {unpadded}"
                )
            return sizes
        # A whole shape will do, as from `skip.shape`.
        sizes = self._per_axis("output_size", wanted[-self._rank :] if np.ndim(wanted) else wanted)
        most = tuple(n + stride - 1 for n, stride in zip(least, self.stride, strict=True))
        if not all(low <= n <= high for low, n, high in zip(least, sizes, most, strict=True)):
            raise ValueError(f"output_size must lie from {least} to {most}, not at {sizes}")
        return sizes


class Conv1d(_Convolution):
    """As Conv2d, for (rows, channels, length)."""

    _rank = 1


class Conv2d(_Convolution):
    """Cross-correlation of images of shape (rows, channels, height, width), or of a single one.

    The weight has shape (out_channels, in_channels / groups, *kernel_size). `padding` is a number
    of pixels, "valid" or "same".
    """

    _rank = 2


class Conv3d(_Convolution):
    """As Conv2d, for (rows, channels, depth, height, width)."""

    _rank = 3


class ConvTranspose1d(_TransposedConvolution):
    """As ConvTranspose2d, for (rows, channels, length)."""

    _rank = 1


class ConvTranspose2d(_TransposedConvolution):
    """The transpose of a Conv2d: each pixel spreads over a window of the output.

    The weight has shape (in_channels, out_channels / groups, *kernel_size). `padding` is cut from
    each side of the output, and `output_padding` is added to the far sides.
    """

    _rank = 2


class ConvTranspose3d(_TransposedConvolution):
    """As ConvTranspose2d, for (rows, channels, depth, height, width)."""

    _rank = 3
