"""Giving each buffer its address, which turns kernels into calls with constant arguments."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core import Shape
from .crew import MAILBOX_BYTES, MOST_CORES
from .jobs import Job
from .layout import Layout
from .views import Buffer, View

ALIGNMENT = 64
# Left free after each buffer. It staggers buffers of equal size, which the cache likes.
GAP = 64
# A load may run one vector past a view's end, and the widest is 16 lanes of 8 bytes.
OVERREACH = 128


class Spec(NamedTuple):
    """All that a kernel's code depends on. Kernels with equal Specs share their code."""

    kind: str
    shape: Shape
    axis: int | None  # that the vectors run along
    strides: tuple[Shape, ...]  # of each operand, in bytes
    dtypes: tuple[np.dtype, ...]
    outputs: int
    padded: bool  # whether a store may run past the output's end into its padding
    detail: Any


class Call(NamedTuple):
    spec: Spec
    offsets: tuple[int, ...]


# The calls that each core makes before they all meet.
Phase = list[list[Call]]


class Arena:
    """The memory for all the buffers of a program. It begins with a status and mailboxes."""

    def __init__(self, layout: Layout, slots: Iterable[View]) -> None:
        self.layout = layout
        self.end = MAILBOX_BYTES * MOST_CORES
        self.used: list[tuple[int, int]] = []  # where each piece lies, for checks of the gaps
        self._free: dict[int, list[int]] = defaultdict(list)
        self._slots = {view.buffer: self._take(view.buffer) for view in slots}
        self._offsets = dict(self._slots)

    def _take(self, buffer: Buffer) -> int:
        size = self.layout.extent(buffer)[1]
        if self._free[size]:
            return self._free[size].pop()
        start = self.end
        self.end += -(-size // ALIGNMENT) * ALIGNMENT + GAP
        self.used.append((start, size))
        return start

    def locate(self, view: View) -> tuple[int, Shape]:
        if view.buffer not in self._offsets:
            self._offsets[view.buffer] = self._take(view.buffer)
        offset, strides = self.layout.locate(view)
        return self._offsets[view.buffer] + offset, strides

    def place(self, phases: Sequence[Sequence[Job]]) -> list[Phase]:
        """Place the jobs' buffers. One that is no longer needed makes room for the next."""
        last_use = {
            view.buffer: job for jobs in phases for job in jobs for view in job.kernel.views
        }
        placed = []
        for jobs in phases:
            parts: Phase = [
                [] for _ in range(max((len(j.cuts) - 1 for j in jobs if j.cuts), default=1))
            ]
            finished: list[Buffer] = []
            for job in jobs:
                for part, call in zip(parts, self._calls(job), strict=False):
                    part.append(call)
                buffers = dict.fromkeys(view.buffer for view in job.kernel.views)
                finished += [b for b in buffers if last_use[b] is job and b not in self._slots]
                # Until the cores meet, another may still be using it.
                while finished and (len(parts) == 1 or job is jobs[-1]):
                    buffer = finished.pop()
                    self._free[self.layout.extent(buffer)[1]].append(self._offsets.pop(buffer))
            placed.append(parts)
        return placed

    def _calls(self, job: Job) -> Iterator[Call]:
        kernel, out = job.kernel, job.kernel.views[0]
        offsets, strides = zip(*map(self.locate, kernel.views), strict=True)
        dtypes = tuple(view.buffer.dtype for view in kernel.views)
        unit = self.layout.unit_axis(out)
        padded = unit is not None and out.covers(unit)
        spec = Spec(
            kernel.kind,
            kernel.shape,
            job.vector_axis,
            strides,
            dtypes,
            kernel.outputs,
            padded,
            kernel.detail,
        )
        if (axis := job.cut_axis) is None:
            yield Call(spec, offsets)
            return
        for begin, end in itertools.pairwise(job.cuts):
            shape = (*spec.shape[:axis], end - begin, *spec.shape[axis + 1 :])
            moved = (offset + begin * s[axis] for offset, s in zip(offsets, strides, strict=True))
            yield Call(spec._replace(shape=shape), tuple(moved))
