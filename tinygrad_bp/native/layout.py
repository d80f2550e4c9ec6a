"""Choosing which axis of each buffer the vector lanes run along.

This decides the speed of narrow layers: 66 rows of 10 features fill their vectors far better along
the rows. All buffers of one shape get the same choice, the one that a rough cost model likes best.
The lane axis is innermost, and padded to whole vectors. Padding holds junk, which sums mask out.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..core import Shape
from .elementwise import COSTS
from .schedule import Kernel
from .search import descend
from .views import Buffer, View

_CACHE_LINE = 64


def vector_width(length: int, lanes: int) -> int:
    """The lanes to use on an axis of this length."""
    return min(lanes, 1 << max(length - 1, 0).bit_length())


class Layout:
    def __init__(self, kernels: Sequence[Kernel], lanes: int) -> None:
        self.lanes = lanes
        alike = defaultdict(list)
        for kernel in kernels:
            views = ((view.buffer.shape, view.buffer.lane, view.walks) for view in kernel.views)
            alike[kernel.kind, kernel.shape, _work(kernel), *views].append(kernel)
        # One kernel of each sort, how often it runs, and how many different arrays each view shows.
        self._sorts = [
            (
                group[0],
                len(group),
                [len(set(v)) for v in zip(*(k.views for k in group), strict=True)],
            )
            for group in alike.values()
        ]
        self._users = defaultdict(list)
        for sort in self._sorts:
            for shape in dict.fromkeys(view.buffer.shape for view in sort[0].views):
                if len(shape) > 1:
                    self._users[shape].append(sort)
        options = {shape: range(len(shape)) for shape in self._users}
        tries = [
            descend({shape: guess(shape) for shape in options}, options, self._cost)
            for guess in (self._last, self._first, self._fullest)
        ]
        self._choice = min(tries, key=self._cost)

    def _last(self, shape: Shape) -> int:
        return len(shape) - 1

    def _first(self, shape: Shape) -> int:
        return 0

    def _fullest(self, shape: Shape) -> int:
        return min(range(len(shape)), key=lambda axis: (self._vectors(shape, axis), -axis))

    def _cost(self, choice: dict[Shape, int], shape: Shape | None = None) -> float:
        """The cost of the kernels that touch a shape, or of them all."""
        self._choice = choice
        return sum(self._plan(*sort)[0] for sort in (self._users[shape] if shape else self._sorts))

    # Where things lie

    def lane(self, buffer: Buffer) -> int:
        if buffer.lane is not None:
            return buffer.lane
        return self._choice.get(buffer.shape, len(buffer.shape) - 1)

    def unit_axis(self, view: View) -> int | None:
        """The axis along which a view's elements are adjacent."""
        unit = (self.lane(view.buffer), 1)
        return view.walks.index(unit) if unit in view.walks else None

    def extent(self, buffer: Buffer) -> tuple[Shape, int]:
        """A buffer's strides and its size, in bytes."""
        strides, size = [0] * len(buffer.shape), buffer.dtype.itemsize
        if buffer.shape:
            lane = self.lane(buffer)
            width = vector_width(buffer.shape[lane], self.lanes)
            strides[lane], size = size, size * width * -(-buffer.shape[lane] // width)
            if size % (8 * _CACHE_LINE) == 0:
                size += _CACHE_LINE  # or a column's elements would all compete for a few cache sets
            for axis in reversed(range(len(buffer.shape))):
                if axis != lane:
                    strides[axis], size = size, size * buffer.shape[axis]
        return tuple(strides), size

    def locate(self, view: View) -> tuple[int, Shape]:
        """A view's offset in its buffer, and its strides, in bytes."""
        strides = self.extent(view.buffer)[0]
        offset = sum(start * stride for start, stride in zip(view.start, strides, strict=True))
        return offset, tuple(strides[walk[0]] * walk[1] if walk else 0 for walk in view.walks)

    # What things cost, in rough cycles

    def vector_axis(self, kernel: Kernel) -> int | None:
        return self._plan(kernel, 1, [1] * len(kernel.views))[1]

    def work(self, kernel: Kernel) -> float:
        return self._plan(kernel, 1, [1] * len(kernel.views))[0]

    def fits(self, view: View, axis: int | None) -> bool:
        """Whether one load or broadcast gives a vector along this axis."""
        return axis is None or view.walks[axis] in (None, (self.lane(view.buffer), 1))

    def _plan(self, kernel: Kernel, runs: int, arrays: list[int]) -> tuple[float, int | None]:
        options = []
        for cost, axis in self._options(kernel):
            cost *= runs
            for view, count in zip(kernel.views, arrays, strict=True):
                if kernel.kind in ("map", "sum", "max") and not self.fits(view, axis):
                    assert axis is not None
                    cost += count * self._turning_cost(view, axis)
            options.append((cost, axis))
        return min(options, key=lambda option: option[0])

    def _options(self, kernel: Kernel) -> Iterator[tuple[float, int | None]]:
        shape, (out, *inputs) = kernel.shape, kernel.views
        axis = self.unit_axis(out)
        if kernel.kind == "map":
            yield self._vectors(shape, axis) * _work(kernel), axis
        elif kernel.kind in ("sum", "max"):
            results = math.prod(n for n, walk in zip(shape, out.walks, strict=True) if walk)
            yield self._vectors(shape, axis), axis
            for summed, walk in enumerate(out.walks):
                if walk is None:  # adding across lanes takes about three steps for each result
                    yield self._vectors(shape, summed) + 3 * results + 20, summed
        elif kernel.kind == "fetch":
            yield math.prod(shape) * (5 + kernel.detail / 4), None
        elif kernel.kind == "copy":
            if axis is None or all(self.fits(view, axis) for view in inputs):
                yield 1.5 * self._vectors(shape, axis), axis
            else:
                turnable = self.unit_axis(inputs[0]) is not None
                yield self._turning_cost(inputs[0], axis), axis if turnable else None
        else:
            picked = kernel.picked
            rowwise = axis is not None and axis >= picked and self.fits(inputs[0], axis)
            if not rowwise or any(index.walks[axis] for index in inputs[1:]):  # type: ignore[index]
                axis = None
            yield 3 * self._vectors(shape, axis) / math.prod(shape[:picked]), axis

    def _turning_cost(self, view: View, axis: int) -> float:
        """The cost of copying a view so that its elements are adjacent along another axis."""
        shape = tuple(n if walk else 1 for n, walk in zip(view.shape, view.walks, strict=True))
        unit = self.unit_axis(view)
        if unit is None:
            return 1.5 * math.prod(shape)
        vectors = max(self._vectors(shape, axis), self._vectors(shape, unit))
        return 20 + vectors * (2 + math.log2(self.lanes))

    def _vectors(self, shape: Shape, axis: int | None) -> int:
        return math.prod(-(-n // self.lanes) if i == axis else n for i, n in enumerate(shape))


def _work(kernel: Kernel) -> float:
    if kernel.kind != "map":
        return 1
    return len(kernel.views) + sum(COSTS.get(op, 0.5) for op, _, _ in kernel.detail[0])
