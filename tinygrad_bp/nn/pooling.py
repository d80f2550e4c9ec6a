"""Pooling by maximum and by mean, over any number of axes."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from ..core import Array, Shape, Tensor, as_constant, as_tensor
from ..core.primitives import select
from ..functions.common import at, floating, resized
from .module import require_positive
from .windows import PadWidths, Sizes, Spatial, Window, zero_padded


class _Pool(Window):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, dilation)
        self.padding, self.ceil_mode = self._per_axis("padding", padding, least=0), ceil_mode
        if any(2 * n > k for n, k in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"padding {padding} is more than half of the window {kernel_size}")

    def _pad_widths(self, space: Shape) -> PadWidths:
        widths = []
        for size, margin, span, stride in zip(
            space, self.padding, self._spans(), self.stride, strict=True
        ):
            # ceil_mode adds a last, partial window, unless that would start beyond the input.
            extra = (span - size - 2 * margin) % stride if self.ceil_mode else 0
            widths.append((margin, margin + extra if margin + extra < span else margin))
        return widths

    def _taps(self, x: Array) -> list[Array]:
        """For each element of the window, all that it passes over."""
        slices = [
            [slice(i, i + (count - 1) * stride + 1, stride) for i in range(0, span, dilation)]
            for count, span, stride, dilation in zip(
                self._output_space(x), self._spans(), self.stride, self.dilation, strict=True
            )
        ]
        return [x[key] for key in itertools.product([slice(None)], *slices)]


def _inside(space: Shape, widths: PadWidths) -> np.ndarray:
    return zero_padded(np.ones((1, *space, 1), bool), widths)


class _MaxPool(_Pool):
    def _compute(self, x: Tensor) -> Tensor:
        space = x.shape[1:-1]
        widths = self._pad_widths(space)
        if any(map(any, widths)):
            inside = as_constant(_inside, space, widths)
            x = select(inside, zero_padded(x, widths), -np.inf)
        best, *others = self._taps(x)
        for other in others:
            best = select((other > best) | (other != other), other, best)  # NaN wins
        return best


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode=ceil_mode)
        if divisor_override is not None:
            require_positive(divisor_override=divisor_override)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def _compute(self, x: Tensor) -> Tensor:
        x, space = floating(x), x.shape[1:-1]
        totals = self._totals(x, self._pad_widths(space))
        if self.divisor_override is not None:
            return totals / int(self.divisor_override)
        return totals / as_constant(self._counts, space, x.dtype)

    def _totals(self, x: Array, widths: PadWidths) -> Array:
        return functools.reduce(operator.add, self._taps(zero_padded(x, widths)))

    def _counts(self, space: Shape, dtype: np.dtype) -> np.ndarray:
        """The number of values in each window. What ceil_mode adds is never counted."""
        widths = self._pad_widths(space)
        if self.count_include_pad:
            space = tuple(size + 2 * n for size, n in zip(space, self.padding, strict=True))
            widths = [(0, after - before) for before, after in widths]
        return self._totals(np.ones((1, *space, 1)), widths).astype(dtype)


class _AdaptiveAvgPool(Spatial):
    def __init__(self, output_size: int | Sequence[int | None] | None) -> None:
        sizes = list(output_size) if isinstance(output_size, Sequence) else [output_size]
        self._per_axis("output_size", [1 if size is None else size for size in sizes])
        self.output_size = tuple(sizes) * (self._rank // len(sizes))

    def _compute(self, x: Tensor) -> Tensor:
        # The mean of a box is the mean of its means along each axis in turn.
        for axis, count in enumerate(self.output_size, start=1):
            x = _means_of_bins(x, axis, count or x.shape[axis])
        return x


def _means_of_bins(x: Tensor, axis: int, count: int) -> Tensor:
    """Cut an axis into equal bins, each of which takes every element that it touches."""
    size = x.shape[axis]
    if size % count == 0:
        return x.reshape(resized(x.shape, axis, count, size // count)).mean(axis + 1)
    bins = [slice(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]
    means = [x[at(axis, part)].mean(axis) for part in bins]
    return as_tensor(np.stack(means, axis))


class MaxPool1d(_MaxPool):
    """As MaxPool2d, for (rows, channels, length)."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The largest value in each window. Of equal values, the first gets all the gradient."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """As MaxPool2d, for (rows, channels, depth, height, width)."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """As AvgPool2d, for (rows, channels, length)."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window. Padding counts as zeros, unless count_include_pad is False."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """As AvgPool2d, for (rows, channels, depth, height, width)."""

    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """As AdaptiveAvgPool2d, for (rows, channels, length)."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average images of any size to `output_size`, in which None keeps an axis as it is."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """As AdaptiveAvgPool2d, for (rows, channels, depth, height, width)."""

    _rank = 3
