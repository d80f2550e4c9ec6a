"""Buffers, and views of them. Transposing, slicing and broadcasting only change a view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..core import Shape


class Stride(NamedTuple):
    """How one axis of a view moves through its buffer. A broadcast axis has None instead."""

    axis: int  # of the buffer
    step: int  # in elements


def scaled(stride: Stride | None, factor: int) -> Stride | None:
    return None if stride is None else Stride(stride.axis, stride.step * factor)


class _Run(NamedTuple):
    """Axes that run on into each other, as one."""

    length: int
    stride: Stride | None


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory for one array, with no axes of length 1. How it lies there is decided later."""

    shape: Shape
    dtype: np.dtype
    lane: int | None = None  # the axis that must be innermost, if any


@dataclass(frozen=True, slots=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: tuple[Stride | None, ...]
    start: Shape

    @staticmethod
    def fresh(shape: Shape, dtype: np.dtype) -> "View":
        """All of a new buffer."""
        return View.whole(Buffer(tuple(n for n in shape if n != 1), dtype)).as_shape(shape)

    @staticmethod
    def whole(buffer: Buffer) -> "View":
        strides = tuple(Stride(axis, 1) for axis in range(len(buffer.shape)))
        return View(buffer, buffer.shape, strides, (0,) * len(strides))

    @staticmethod
    def flat(shape: Shape, dtype: np.dtype) -> "View":
        """All of a new buffer that is in C order, with no padding."""
        return View.fresh((math.prod(shape),), dtype).as_shape(shape)

    @staticmethod
    def rows(shape: Shape, dtype: np.dtype) -> "View":
        """All of a new buffer in which each row, the elements of one first index, is in C order."""
        table = View.fresh((shape[0], math.prod(shape[1:])), dtype)
        table.buffer.lane = len(table.buffer.shape) - 1
        return table.as_shape(shape)

    def as_shape(self, shape: Shape) -> "View":
        """A reshape that is known to need no copy."""
        view = self.reshaped(shape)
        assert view is not None
        return view

    def reshaped(self, shape: Shape) -> "View | None":
        """The same elements in a new shape, or None if that takes a copy."""
        if 0 in shape:
            return View(self.buffer, shape, (None,) * len(shape), self.start)
        # Join the axes that run on into each other, then cut the new axes out of those runs.
        runs: list[_Run] = []
        for n, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1].stride == scaled(stride, n):
                runs[-1] = _Run(runs[-1].length * n, stride)
            elif n != 1:
                runs.append(_Run(n, stride))
        strides: list[Stride | None] = []
        for n in shape:
            if n == 1:
                strides.append(None)
                continue
            length, stride = runs.pop(0)
            if length % n:
                return None
            strides.append(scaled(stride, length // n))
            if length > n:
                runs.insert(0, _Run(length // n, stride))
        return replace(self, shape=shape, strides=tuple(strides))

    def arranged(self, axes: Sequence[int | None], shape: Shape) -> "View":
        """Take the given axes in turn. None, or an axis of length 1, is broadcast to `shape`."""
        strides = tuple(None if axis is None else self.strides[axis] for axis in axes)
        return View(self.buffer, shape, strides, self.start)

    def broadcast(self, shape: Shape) -> "View":
        padding = (None,) * (len(shape) - len(self.shape))
        return View(self.buffer, shape, padding + self.strides, self.start)

    def sliced(self, key: tuple) -> "View":
        start = list(self.start)
        kept: list[tuple[int, Stride | None]] = []
        axes = iter(zip(self.shape, self.strides, strict=True))
        for item in key:
            if item is None:
                kept.append((1, None))
                continue
            n, stride = next(axes)
            picked = range(n)[item]
            if stride is not None:
                first = picked.start if isinstance(picked, range) else picked
                start[stride.axis] += stride.step * first
            if isinstance(picked, range):
                kept.append(
                    (len(picked), None if len(picked) == 1 else scaled(stride, picked.step))
                )
        kept += axes
        shape, strides = tuple(n for n, _ in kept), tuple(stride for _, stride in kept)
        return View(self.buffer, shape, strides, tuple(start))

    def covers(self, axis: int) -> bool:
        """Whether this axis is exactly one whole axis of the buffer."""
        stride = self.strides[axis]
        if stride is None or stride.step != 1:
            return False
        return self.buffer.shape[stride.axis] == self.shape[axis]
