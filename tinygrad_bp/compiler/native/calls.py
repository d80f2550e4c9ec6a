"""Giving each buffer its address, which turns kernels into calls with constant arguments."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core import Shape
from .layout import Layout
from .schedule import Kernel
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


class Arena:
    """One block of memory for all the buffers of a program. Its first bytes are a status line."""

    def __init__(self, layout: Layout, slots: Iterable[View]) -> None:
        self.layout = layout
        self.end = ALIGNMENT
        self.used: list[tuple[int, int]] = []  # the start and size of each piece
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

    def calls(self, kernels: Sequence[Kernel]) -> list[Call]:
        """Place the kernels' buffers. One that is no longer needed makes room for the next."""
        planned = list(_with_turned_inputs(kernels, self.layout))
        last_use = {view.buffer: kernel for kernel, _ in planned for view in kernel.views}
        calls = []
        for kernel, axis in planned:
            offsets, strides = zip(*map(self.locate, kernel.views), strict=True)
            dtypes = tuple(view.buffer.dtype for view in kernel.views)
            unit = self.layout.unit_axis(kernel.views[0])
            padded = unit is not None and kernel.views[0].covers(unit)
            spec = Spec(
                kernel.kind,
                kernel.shape,
                axis,
                strides,
                dtypes,
                kernel.outputs,
                padded,
                kernel.detail,
            )
            calls.append(Call(spec, offsets))
            for buffer in dict.fromkeys(view.buffer for view in kernel.views):
                if last_use[buffer] is kernel and buffer not in self._slots:
                    self._free[self.layout.extent(buffer)[1]].append(self._offsets.pop(buffer))
        return calls


def _with_turned_inputs(
    kernels: Sequence[Kernel], layout: Layout
) -> Iterator[tuple[Kernel, int | None]]:
    """Each kernel with its vector axis, after copies of any inputs that lie across that axis."""
    turned: dict[Buffer, dict[tuple[View, int], View]] = defaultdict(dict)
    for kernel in kernels:
        axis = layout.vector_axis(kernel)
        for i, view in enumerate(kernel.views):
            if kernel.kind not in ("map", "sum", "max") or layout.fits(view, axis):
                continue
            walked = [a for _, a in sorted((walk, a) for a, walk in enumerate(view.walks) if walk)]
            source = view.arranged(list(walked), tuple(view.shape[a] for a in walked))
            copies, key = turned[view.buffer], (source, walked.index(axis))  # type: ignore[arg-type]
            if key not in copies:
                copies[key] = View.fresh(source.shape, view.buffer.dtype)
                copies[key].buffer.lane = key[1]
                copy = Kernel("copy", [copies[key], source])
                yield copy, layout.vector_axis(copy)
            back = [walked.index(a) if a in walked else None for a in range(len(view.shape))]
            kernel.views[i] = copies[key].arranged(back, view.shape)
        yield kernel, axis
        for view in kernel.views[: kernel.outputs]:
            turned.pop(view.buffer, None)
