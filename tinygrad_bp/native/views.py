"""Buffers, and views of them. Transposing, slicing and broadcasting only change a view."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core import Shape

# For one axis of a view: the buffer's axis and the step along it, or None to stay in place.
Walk = tuple[int, int] | None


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
    walks: tuple[Walk, ...]
    start: Shape

    @staticmethod
    def fresh(shape: Shape, dtype: np.dtype) -> "View":
        """All of a new buffer."""
        return View.whole(Buffer(tuple(n for n in shape if n != 1), dtype)).as_shape(shape)

    @staticmethod
    def whole(buffer: Buffer) -> "View":
        walks = tuple((axis, 1) for axis in range(len(buffer.shape)))
        return View(buffer, buffer.shape, walks, (0,) * len(walks))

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
        runs: list[tuple[int, Walk]] = []
        for n, walk in zip(self.shape, self.walks, strict=True):
            if runs and runs[-1][1] == (walk and (walk[0], walk[1] * n)):
                runs[-1] = (runs[-1][0] * n, walk)
            elif n != 1:
                runs.append((n, walk))
        walks: list[Walk] = []
        for n in shape:
            if n == 1:
                walks.append(None)
                continue
            length, walk = runs.pop(0)
            if length % n:
                return None
            walks.append(walk and (walk[0], walk[1] * (length // n)))
            if length > n:
                runs.insert(0, (length // n, walk))
        return replace(self, shape=shape, walks=tuple(walks))

    def arranged(self, axes: "tuple[int | None, ...] | list[int | None]", shape: Shape) -> "View":
        """Take the given axes in turn. None, or an axis of length 1, is broadcast to `shape`."""
        walks = tuple(None if axis is None else self.walks[axis] for axis in axes)
        return View(self.buffer, shape, walks, self.start)

    def broadcast(self, shape: Shape) -> "View":
        padding = (None,) * (len(shape) - len(self.shape))
        return View(self.buffer, shape, padding + self.walks, self.start)

    def sliced(self, key: tuple) -> "View":
        start = list(self.start)
        result: list[tuple[int, Walk]] = []
        axes = iter(zip(self.shape, self.walks, strict=True))
        for item in key:
            if item is None:
                result.append((1, None))
                continue
            n, walk = next(axes)
            picked = range(n)[item]
            if walk:
                start[walk[0]] += walk[1] * (picked.start if isinstance(picked, range) else picked)
            if isinstance(picked, range):
                moves = walk and len(picked) != 1
                result.append((len(picked), (walk[0], walk[1] * picked.step) if moves else None))  # type: ignore[index]
        result += axes
        shape, walks = tuple(n for n, _ in result), tuple(walk for _, walk in result)
        return View(self.buffer, shape, walks, tuple(start))

    def covers(self, axis: int) -> bool:
        """Whether this axis is exactly one whole axis of the buffer."""
        walk = self.walks[axis]
        return walk is not None and walk[1] == 1 and self.buffer.shape[walk[0]] == self.shape[axis]
