"""Giving each buffer its address, which turns kernels into calls with constant arguments."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core import Shape
from .arena_header import HEADER_BYTES
from .kernels import Kernel, Map, Work
from .layout import Layout
from .shards import Stream
from .transposes import Job, with_transposed_inputs
from .views import Buffer, View

ALIGNMENT = 64
# Left free after each buffer. It staggers buffers of equal size, which the cache likes.
GAP = 64
# A load may run one vector past a view's end, and the widest is 16 lanes of 8 bytes.
OVERREACH = 128


class Spec(NamedTuple):
    """All that a kernel's code depends on. Kernels with equal Specs share their code."""

    work: Work
    shape: Shape
    axis: int | None  # that the vectors run along
    strides: tuple[Shape, ...]  # of each operand, in bytes
    dtypes: tuple[np.dtype, ...]
    padded: bool  # whether a store may run past the output's end into its padding


class Call(NamedTuple):
    spec: Spec
    offsets: tuple[int, ...]


class Allocator:
    """Lays out one arena for all the buffers of a program, after its header."""

    def __init__(self, layout: Layout, slots: Iterable[View]) -> None:
        self.layout = layout
        self.end = HEADER_BYTES
        self.used: list[tuple[int, int]] = []  # where each piece lies, for checks of the gaps
        self._free: dict[tuple[int, int], list[int]] = defaultdict(list)  # by core and size
        self._slots = {view.buffer: self._take(view.buffer, 0) for view in slots}
        self._offsets = dict(self._slots)

    def _take(self, buffer: Buffer, core: int) -> int:
        size = self.layout.extent(buffer)[1]
        if self._free[core, size]:
            return self._free[core, size].pop()
        start = self.end
        self.end += -(-size // ALIGNMENT) * ALIGNMENT + GAP
        self.used.append((start, size))
        return start

    def locate(self, view: View) -> tuple[int, Shape]:
        offset, strides = self.layout.locate(view)
        return self._offsets[view.buffer] + offset, strides

    def place(self, streams: Sequence[Stream]) -> list[list[Call]]:
        """The calls of each core. A buffer that is done with makes room for the next."""
        cores = range(len(streams))
        jobs = [with_transposed_inputs(stream, self.layout) for stream in streams]
        users, last_use = defaultdict(set), {}
        for core in cores:
            for kernel, _ in jobs[core]:
                for view in kernel.views:
                    users[view.buffer].add(core)
                    last_use[view.buffer] = kernel
        # What passes between cores has memory to itself, since they run at their own pace.
        for buffer in users:
            if len(users[buffer]) > 1 and buffer not in self._slots:
                self._slots[buffer] = self._offsets[buffer] = self._take(buffer, -1)

        return [[self._place(job, core, last_use) for job in jobs[core]] for core in cores]

    def _place(self, job: Job, core: int, last_use: Mapping[Buffer, Kernel]) -> Call:
        kernel = job.kernel
        own = {view.buffer: view for view in kernel.views if view.buffer not in self._slots}
        dying = [buffer for buffer in own if last_use[buffer] is kernel]
        for view in (view for view in own.values() if view.buffer not in self._offsets):
            # Writing over an input that is done with keeps a step's data in the nearest cache.
            for old in dying:
                if old in self._offsets and self._can_replace(kernel, view, old):
                    self._offsets[view.buffer] = self._offsets[old]
                    dying.remove(old)
                    break
            else:
                self._offsets[view.buffer] = self._take(view.buffer, core)
        call = self._call(kernel, job.vector_axis)
        for buffer in dying:
            self._free[core, self.layout.extent(buffer)[1]].append(self._offsets.pop(buffer))
        return call

    def _can_replace(self, kernel: Kernel, output: View, old: Buffer) -> bool:
        """Whether a kernel reads each element of a buffer just where and when it would write it."""
        reads = [view for view in kernel.inputs if view.buffer is old]
        alike = self.layout.extent(old) == self.layout.extent(output.buffer)
        return (
            isinstance(kernel.work, Map)
            and alike
            and old.dtype == output.buffer.dtype
            and bool(reads)
            and all(self.layout.locate(view) == self.layout.locate(output) for view in reads)
        )

    def _call(self, kernel: Kernel, axis: int | None) -> Call:
        if not kernel.views:
            return Call(Spec(kernel.work, (), None, (), (), False), ())
        offsets, strides = zip(*map(self.locate, kernel.views), strict=True)
        dtypes = tuple(view.buffer.dtype for view in kernel.views)
        unit = self.layout.unit_axis(kernel.views[0])
        padded = unit is not None and kernel.views[0].covers(unit)
        return Call(Spec(kernel.work, kernel.shape, axis, strides, dtypes, padded), offsets)
