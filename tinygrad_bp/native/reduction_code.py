"""The code of sums, maxima and matrix products, as tiles of results held in registers.

The vectors run either across the results, or along the sum. In the second case each result has a
vector of partial sums, whose lanes are combined at the end.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .allocator import Spec
from .cursor import Cursor, outermost_first
from .kernels import Reduce
from .layout import vector_width
from .llvm_ir import BOOL, Value
from .op_code import maximum

# Independent running sums that keep the adders busy.
_CHAINS = 4
# A plain float32 sum of more terms than this runs in float64, to be as exact as NumPy's.
_LONG_SUM = 4096
_MANY_TERMS = 256  # beside which the stores of a tile cost little
_BLOCK_BYTES = 4096  # of each row of a long product, so that its blocks stay in the cache
_SHORT_BLOCK = 128  # terms, if each lies in cache lines of its own
_SMALL_RESULT = 1 << 18  # bytes, which are cheap to go over again for each short block


def emit_reduction(start: Cursor, work: Reduce, lanes: int, registers: int) -> None:
    """A long product goes in blocks, and all but the first add to the output."""
    axis, length = _blocks(start)

    def one_block(at: Cursor, length: int, adds: Value) -> list[Value]:
        shape = tuple(length if i == axis else n for i, n in enumerate(at.spec.shape))
        block = replace(at, spec=at.spec._replace(shape=shape))
        _Reduction(block, work, adds, lanes, registers).emit()
        return [adds.like(True)]

    if length < start.length(axis):
        start.tiles(axis, length, one_block, [start.code.constant(work.adds, BOOL)])
    else:
        adds = start.code.constant(True, BOOL) if work.adds else None
        _Reduction(start, work, adds, lanes, registers).emit()


def _kept_and_summed(spec: Spec) -> tuple[list[int], list[int]]:
    kept = [axis for axis, stride in enumerate(spec.strides[0]) if stride]
    return kept, outermost_first(spec, kept, operand=1)


def _blocks(start: Cursor) -> tuple[int | None, int]:
    """The outermost axis of a product's sum, and how much of it to take at a time."""
    spec = start.spec
    kept, summed = _kept_and_summed(spec)
    itemsize = spec.dtypes[0].itemsize
    if len(spec.dtypes) < 3 or not summed:
        return None, 1
    is_scattered = all(start.unit_axis(factor) not in summed for factor in (1, 2))
    is_small = math.prod(map(start.length, kept)) * itemsize <= _SMALL_RESULT
    fitting = _SHORT_BLOCK if is_scattered and is_small else _BLOCK_BYTES // itemsize
    if math.prod(map(start.length, summed)) <= 2 * fitting:
        return None, 1
    return summed[0], max(1, fitting // math.prod(map(start.length, summed[1:])))


class _Reduction:
    def __init__(
        self, start: Cursor, work: Reduce, adds: Value | None, lanes: int, registers: int
    ) -> None:
        self.start, self.work, self.adds = start, work, adds
        spec = self.spec = start.spec
        self.inputs = range(1, len(spec.dtypes))
        kept, self.summed = _kept_and_summed(spec)
        self.along_sum = spec.axis in self.summed
        if spec.axis is not None and self.along_sum:
            self.summed = [*(axis for axis in self.summed if axis != spec.axis), spec.axis]
        self.width = vector_width(start.length(spec.axis), lanes)
        self.dtype = spec.dtypes[0]
        terms = math.prod(map(start.length, self.summed))
        if self.dtype == np.float32 and len(self.inputs) == 1 and terms > _LONG_SUM:
            self.dtype = np.dtype(np.float64)

        self.column_axis, self.row_axis = _tile_axes(start, kept, lanes)
        # The vectors' own axis, if it is neither in the tile nor summed.
        self.lane_axis = None if self.along_sum or spec.axis == self.column_axis else spec.axis
        self.column_step = self.width if spec.axis == self.column_axis else 1
        columns = -(-start.length(self.column_axis) // self.column_step)
        shares = self.row_axis is not None
        if self.along_sum:
            # Whole groups of lanes, so that each store but the last is full.
            group = vector_width(start.length(self.column_axis), lanes)
            self.columns = min(group, registers // 4 if shares else registers // 2)
            if shares and terms >= _MANY_TERMS:  # loads matter more, and a square needs fewest
                self.columns = min(group, 4)
        elif self.lane_axis is not None:
            self.columns = _tile_length(columns, math.isqrt(registers - 4))
        else:
            self.columns = _tile_length(columns, registers // 8 if shares else registers // 4)
        in_use = min(self.columns, columns)
        self.rows = _tile_length(
            start.length(self.row_axis), min(12, (registers - 1) // in_use - 1) or 1
        )

    def emit(self) -> None:
        def one_tile(corner: Cursor, rows: int, length: int) -> None:
            corner.tiles(
                self.lane_axis, self.width, lambda at, lanes: self._tile(at, rows, length, lanes)
            )

        def strip(at: Cursor, length: int) -> None:
            at.tiles(self.row_axis, self.rows, lambda corner, rows: one_tile(corner, rows, length))

        inner = [*self.summed, self.column_axis, self.row_axis, self.lane_axis]
        span = self.columns * self.column_step
        self.start.each(
            outermost_first(self.spec, inner), lambda at: at.tiles(self.column_axis, span, strip)
        )

    def _tile(self, corner: Cursor, rows: int, length: int, lanes: int) -> None:
        columns = range(0, length, self.column_step)
        spots = [(row, column) for row in range(rows) for column in columns]
        totals = self._totals(corner, spots)
        for row in range(rows):
            here, line = (
                corner.moved(self.row_axis, row),
                totals[row * len(columns) :][: len(columns)],
            )
            if self.along_sum:
                vector = self._across_lanes(line)
                if self.column_axis == here.unit_axis(0):
                    self._store(here, vector, length)
                    continue
                line = [vector.lane(column) for column in columns]
            for column, total in zip(columns, line, strict=True):
                count = length - column if self.lane_axis is None else lanes
                self._store(here.moved(self.column_axis, column), total, count)

    def _store(self, at: Cursor, total: Value, count: int) -> None:
        total = total.astype(self.spec.dtypes[0])
        if self.adds is not None:
            total = self.adds.select(total + at.load(0, at.unit_axis(0), total.width), total)
        at.store(0, total, count)

    def _totals(self, corner: Cursor, spots: list[tuple[int, int]]) -> list[Value]:
        """Run the sum for each spot of a tile."""
        inner = self.summed[-1] if self.summed else None
        step = self.width if self.along_sum else 1
        chains = min(-(-_CHAINS // len(spots)), -(-corner.length(inner) // step))

        def round_of_chains(at: Cursor, length: int, *totals: Value) -> list[Value]:
            sums = list(totals)
            for chain, position in enumerate(range(0, length, step)):
                part = slice(chain * len(spots), (chain + 1) * len(spots))
                real = min(length - position, step) if self.along_sum else self.width
                sums[part] = self._add_terms(at.moved(inner, position), spots, sums[part], real)
            return sums

        totals = corner.each(
            self.summed[:-1],
            lambda at, *totals: at.tiles(inner, chains * step, round_of_chains, totals),
            [self._neutral()] * (chains * len(spots)),
        )
        return [self._combine_all(totals[i :: len(spots)]) for i in range(len(spots))]

    def _add_terms(
        self, at: Cursor, spots: list[tuple[int, int]], totals: Sequence[Value], real: int
    ) -> list[Value]:
        loaded: dict[tuple, Value] = {}
        mask = at.code.lanes_below(real, self.width) if real < self.width else None
        results = []
        for (row, column), total in zip(spots, totals, strict=True):
            here, factors = at.moved(self.row_axis, row).moved(self.column_axis, column), []
            for i in self.inputs:
                if (key := (i, here.addresses[i])) not in loaded:
                    loaded[key] = here.load(i, self.spec.axis, self.width).astype(self.dtype)
                factors.append(loaded[key])
            if len(factors) == 2:
                result = factors[0].fma(factors[1], total)
            else:
                result = self._combine(total, factors[0])
            results.append(result if mask is None else mask.select(result, total))
        return results

    def _across_lanes(self, vectors: Sequence[Value]) -> Value:
        """One vector, whose lane i combines all the lanes of vectors[i]."""
        for _ in range(self.width.bit_length() - 1):
            width = vectors[0].width
            if len(vectors) == 1:
                halves = [[vectors[0].shuffle(range(odd, width, 2)) for odd in (0, 1)]]
            else:
                pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
                halves = [
                    [a.shuffle(range(odd, 2 * width, 2), b) for odd in (0, 1)] for a, b in pairs
                ]
            vectors = [self._combine(*pair) for pair in halves]
        while len(vectors) > 1:  # more results than a vector has lanes
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [a.shuffle(range(2 * a.width), b) for a, b in pairs]
        return vectors[0]

    def _neutral(self) -> Value:
        kind = self.dtype.kind
        lowest = -math.inf if kind == "f" else np.iinfo(self.dtype).min if kind == "i" else 0
        return self.start.code.constant(
            lowest if self.work.combine == "max" else 0, self.dtype, self.width
        )

    def _combine(self, x: Value, y: Value) -> Value:
        return maximum(x, y) if self.work.combine == "max" else x + y

    def _combine_all(self, values: Sequence[Value]) -> Value:
        half = len(values) // 2
        if not half:
            return values[0]
        return self._combine(self._combine_all(values[:half]), self._combine_all(values[half:]))


def _tile_axes(start: Cursor, kept: Sequence[int], lanes: int) -> tuple[int | None, int | None]:
    """The axes of a tile's columns and rows. At best, each shares the loads of another factor."""
    unit = start.unit_axis(0)
    longest_first = sorted(kept, key=start.length, reverse=True)
    factors = range(1, len(start.spec.dtypes))
    still = [[axis for axis in longest_first if not start.moves(i, axis)] for i in factors]
    if len(still) == 2 and all(still):
        for own, other in still, still[::-1]:
            if unit in own and unit not in other:
                # One vector is too narrow a tile, if another axis can make it wider.
                is_narrow = unit == start.spec.axis and start.length(unit) <= lanes
                wider = [axis for axis in own if axis != unit and axis not in other]
                rows = max(other, key=lambda axis: _slides_along_sum(start, axis))
                return wider[-1] if is_narrow and wider else unit, rows
        if still[0][0] != still[1][0]:
            rows, columns = sorted((axes[0] for axes in still), key=longest_first.index)
            return columns, rows
    sharing = [axis for axis in longest_first if axis != unit and any(axis in s for s in still)]
    return unit, next(iter(sharing), None)


def _slides_along_sum(start: Cursor, axis: int) -> bool:
    """Whether a wide window moves the way of the vectors here, and so rereads their cache lines."""
    lane = start.spec.axis
    if lane is None or start.moves(0, lane) or start.length(axis) <= 3:
        return False
    return any(strides[axis] == strides[lane] != 0 for strides in start.spec.strides[1:])


def _tile_length(length: int, most: int) -> int:
    """A long tile, which leaves no remainder if it can, since that needs code of its own."""
    even = [n for n in range(most // 2 + 1, most + 1) if length % n == 0]
    return even[-1] if even else -(-length // -(-length // most))
