"""What convolution and pooling share: the order of the axes, padding, and a sliding window."""

import operator
from collections.abc import Sequence
from typing import Any

from ..core import Array, Shape, Tensor, as_tensor
from ..core.primitives import unslice
from ..functions.basics import as_shape
from .module import Module

Sizes = int | Sequence[int]  # one number serves every axis
PadWidths = list[tuple[int, int]]  # before and after, for each axis
_AXIS_NAMES = {1: "length", 2: "height, width", 3: "depth, height, width"}


class Spatial(Module):
    """A layer for inputs of shape (rows, channels, *space), or for one row alone.

    The work is done on (channels, *space, rows). With rows last, every slice is made of long
    runs, whatever the stride and however small the image.
    """

    _rank: int  # the number of axes of space

    def forward(self, x: Array) -> Tensor:
        return self._with_rows_last(x)

    def _compute(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _with_rows_last(self, x: Array, **options: Any) -> Tensor:
        x, last = as_tensor(x), self._rank + 1
        if x.ndim not in (last, last + 1) or 0 in x.shape[-self._rank :]:
            raise ValueError(f"this {type(self).__name__} takes {self._layout()}, not {x.shape}")
        if x.ndim == last:
            return self._compute(x[..., None], **options)[..., 0]
        out = self._compute(x.transpose(*range(1, last + 1), 0), **options)
        return out.transpose(last, *range(last))

    def _layout(self) -> str:
        return f"(rows, channels, {_AXIS_NAMES[self._rank]})"

    def _per_axis(self, name: str, value: Sizes, least: int = 1) -> Shape:
        try:
            sizes = as_shape(value)
        except TypeError:
            sizes = ()
        if len(sizes) not in (1, self._rank) or min(sizes) < least:
            raise ValueError(
                f"{name} takes an integer of at least {least}, or one for each of "
                f"({_AXIS_NAMES[self._rank]}), not {value!r}"
            )
        return sizes * (self._rank // len(sizes))


class Window(Spatial):
    """A window that slides through space."""

    def __init__(self, kernel_size: Sizes, stride: Sizes, dilation: Sizes) -> None:
        self.kernel_size = self._per_axis("kernel_size", kernel_size)
        self.stride = self._per_axis("stride", stride)
        self.dilation = self._per_axis("dilation", dilation)

    def _spans(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]

    def _output_space(self, x: Array) -> Shape:
        """How many times the window fits along each axis of space."""
        space, spans = x.shape[1:-1], self._spans()
        if any(map(operator.lt, space, spans)):
            raise ValueError(
                f"this {type(self).__name__}'s window of {spans} does not fit in a padded input "
                f"of {list(space)}"
            )
        return tuple(
            (size - span) // stride + 1
            for size, span, stride in zip(space, spans, self.stride, strict=True)
        )


def zero_padded(x: Array, widths: PadWidths) -> Array:
    """Surround the space of (channels, *space, rows) with zeros."""
    if not any(map(any, widths)):
        return x
    channels, *space, rows = x.shape
    inside, padded = [], []
    for size, (before, after) in zip(space, widths, strict=True):
        inside.append(slice(before, before + size))
        padded.append(before + size + after)
    return unslice(x, key=(slice(None), *inside), shape=(channels, *padded, rows))
