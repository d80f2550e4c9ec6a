"""Fitting kernels to a layout."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core import Shape
from .layout import Layout
from .schedule import Kernel
from .views import Buffer, View


class Job(NamedTuple):
    kernel: Kernel
    vector_axis: int | None
    cut_axis: int | None = None
    cuts: Shape = ()  # part i runs from cuts[i] to cuts[i + 1]


def with_turned_inputs(kernels: Sequence[Kernel], layout: Layout) -> Iterator[Job]:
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
                yield Job(copy, layout.vector_axis(copy))
            back = [walked.index(a) if a in walked else None for a in range(len(view.shape))]
            kernel.views[i] = copies[key].arranged(back, view.shape)
        yield Job(kernel, axis)
        for view in kernel.views[: kernel.outputs]:
            turned.pop(view.buffer, None)
