"""Choosing which axis of each buffer the vector lanes run along.

This decides the speed of narrow layers: 66 rows of 10 features fill their vectors far better along
the rows. All buffers of one shape get the same choice, the one that a rough cost model likes best.
The lane axis is innermost, and padded to whole vectors. Padding holds junk, which sums mask out.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..core import Shape
from .descent import descend
from .kernels import Copy, Fetch, Kernel, Map, Reduce
from .op_code import COSTS
from .views import Buffer, Stride, View

_CACHE_LINE = 64


def vector_width(length: int, lanes: int) -> int:
    """The lanes to use on an axis of this length."""
    return min(lanes, 1 << max(length - 1, 0).bit_length())


class _Group(NamedTuple):
    """Kernels that cost the same."""

    example: Kernel
    runs: int
    arrays: list[int]  # how many different ones each of its views shows


class _Option(NamedTuple):
    cycles: float
    vector_axis: int | None


def _form(kernel: Kernel) -> tuple:
    views = ((view.buffer.shape, view.buffer.lane, view.strides) for view in kernel.views)
    return type(kernel.work), kernel.shape, _cycles_per_vector(kernel), *views


def _group_of(kernels: Sequence[Kernel], versions: Mapping[Buffer, int]) -> _Group:
    """`versions` counts the times that a loop writes a buffer."""
    views = zip(*(kernel.views for kernel in kernels), strict=True)
    arrays = [sum(versions.get(view.buffer, 1) for view in set(alike)) for alike in views]
    return _Group(kernels[0], sum(kernel.repeats for kernel in kernels), arrays)


class Layout:
    def __init__(self, kernels: Sequence[Kernel], lanes: int) -> None:
        self.lanes = lanes
        kernels = [kernel for kernel in kernels if not kernel.is_marker]
        self._versions = {v.buffer: k.repeats for k in kernels if k.repeats > 1 for v in k.outputs}
        alike = defaultdict(list)
        for kernel in kernels:
            alike[_form(kernel)].append(kernel)
        self._groups = [_group_of(group, self._versions) for group in alike.values()]
        self._users = defaultdict(list)
        for group in self._groups:
            for shape in dict.fromkeys(view.buffer.shape for view in group.example.views):
                if len(shape) > 1:
                    self._users[shape].append(group)
        options = {shape: range(len(shape)) for shape in self._users}
        guesses = [
            {shape: len(shape) - 1 for shape in options},
            dict.fromkeys(options, 0),
            {shape: self._fullest_axis(shape) for shape in options},
        ]
        tries = [descend(guess, options, self._cost) for guess in guesses]
        self._choice = min(tries, key=self._cost)
        self._chosen: dict[Hashable, _Option] = {}

    def _fullest_axis(self, shape: Shape) -> int:
        return min(range(len(shape)), key=lambda axis: (self._vectors(shape, axis), -axis))

    def _cost(self, choice: dict[Shape, int], shape: Shape | None = None) -> float:
        """Try a choice: the cost of the kernels that touch a shape, or of them all."""
        self._choice = choice
        return sum(
            self._plan(group).cycles for group in (self._users[shape] if shape else self._groups)
        )

    # Where things lie

    def lane(self, buffer: Buffer) -> int:
        if buffer.lane is not None:
            return buffer.lane
        return self._choice.get(buffer.shape, len(buffer.shape) - 1)

    def unit_axis(self, view: View) -> int | None:
        """The axis along which a view's elements are adjacent."""
        unit = Stride(self.lane(view.buffer), 1)
        return view.strides.index(unit) if unit in view.strides else None

    def extent(self, buffer: Buffer) -> tuple[Shape, int]:
        """A buffer's strides and its size, in bytes."""
        strides, size = [0] * len(buffer.shape), buffer.dtype.itemsize
        if buffer.shape:
            lane = self.lane(buffer)
            width = vector_width(buffer.shape[lane], self.lanes)
            strides[lane], size = size, size * width * -(-buffer.shape[lane] // width)
            for axis in reversed(range(len(buffer.shape))):
                if axis != lane:
                    if size % (8 * _CACHE_LINE) == 0:
                        size += _CACHE_LINE  # or a column would compete for a few cache sets
                    strides[axis], size = size, size * buffer.shape[axis]
        return tuple(strides), size

    def locate(self, view: View) -> tuple[int, Shape]:
        """A view's offset in its buffer, and its strides, in bytes."""
        strides = self.extent(view.buffer)[0]
        offset = sum(start * stride for start, stride in zip(view.start, strides, strict=True))
        return offset, tuple(strides[s.axis] * s.step if s else 0 for s in view.strides)

    # What things cost, in rough cycles

    def vector_axis(self, kernel: Kernel) -> int | None:
        return None if kernel.is_marker else self._best(kernel).vector_axis

    def work(self, kernel: Kernel) -> float:
        return 0 if kernel.is_marker else self._best(kernel).cycles

    def fits(self, view: View, axis: int | None) -> bool:
        """Whether one load or broadcast gives a vector along this axis."""
        return axis is None or view.strides[axis] in (None, Stride(self.lane(view.buffer), 1))

    def _best(self, kernel: Kernel) -> _Option:
        arrays = [min(self._versions.get(view.buffer, 1), kernel.repeats) for view in kernel.views]
        key = _form(kernel), kernel.picked, kernel.repeats, *arrays
        if key not in self._chosen:
            self._chosen[key] = self._plan(_Group(kernel, kernel.repeats, arrays))
        return self._chosen[key]

    def _plan(self, group: _Group) -> _Option:
        kernel, runs, arrays = group
        options = []
        for cost, axis in self._options(kernel):
            cost *= runs
            for view, count in zip(kernel.views, arrays, strict=True):
                if kernel.computes and not self.fits(view, axis):
                    assert axis is not None
                    cost += count * self._transposing_cost(view, axis)
            options.append(_Option(cost, axis))
        return min(options, key=lambda option: option.cycles)

    def _options(self, kernel: Kernel) -> Iterator[tuple[float, int | None]]:
        shape, (out, *inputs) = kernel.shape, kernel.views
        axis = self.unit_axis(out)
        if isinstance(kernel.work, Map):
            yield self._vectors(shape, axis) * _cycles_per_vector(kernel), axis
        elif isinstance(kernel.work, Reduce):
            results = math.prod(n for n, stride in zip(shape, out.strides, strict=True) if stride)
            yield self._vectors(shape, axis), axis
            for summed, stride in enumerate(out.strides):
                if stride is None:  # adding across lanes takes about three steps for each result
                    yield self._vectors(shape, summed) + 3 * results + 20, summed
        elif isinstance(kernel.work, Fetch):
            yield math.prod(shape) * (5 + kernel.work.row_bytes / 4), None
        elif isinstance(kernel.work, Copy):
            if axis is None or all(self.fits(view, axis) for view in inputs):
                yield 1.5 * self._vectors(shape, axis), axis
            else:
                in_blocks = self.unit_axis(inputs[0]) is not None
                yield self._transposing_cost(inputs[0], axis), axis if in_blocks else None
        else:
            picked = kernel.picked
            rowwise = axis is not None and axis >= picked and self.fits(inputs[0], axis)
            if not rowwise or any(index.strides[axis] for index in inputs[1:]):  # type: ignore[index]
                axis = None
            yield 3 * self._vectors(shape, axis) / math.prod(shape[:picked]), axis

    def _transposing_cost(self, view: View, axis: int) -> float:
        """The cost of copying a view so that its elements are adjacent along another axis."""
        shape = tuple(
            n if stride else 1 for n, stride in zip(view.shape, view.strides, strict=True)
        )
        unit = self.unit_axis(view)
        if unit is None:
            return 1.5 * math.prod(shape)
        vectors = max(self._vectors(shape, axis), self._vectors(shape, unit))
        return 20 + vectors * (2 + math.log2(self.lanes))

    def _vectors(self, shape: Shape, axis: int | None) -> int:
        return math.prod(-(-n // self.lanes) if i == axis else n for i, n in enumerate(shape))


def _cycles_per_vector(kernel: Kernel) -> float:
    if not isinstance(kernel.work, Map):
        return 1
    return len(kernel.views) + sum(COSTS.get(op, 0.5) for op, _, _ in kernel.work.instructions)
