"""Copying the inputs that lie across a kernel's vectors, so that they lie along them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .kernels import Begin, Copy, End, If, Kernel, marker
from .layout import Layout
from .views import Buffer, View


class Job(NamedTuple):
    kernel: Kernel
    vector_axis: int | None


def with_transposed_inputs(kernels: Sequence[Kernel], layout: Layout) -> list[Job]:
    # The copies of each buffer, by the view and the axis that is adjacent in them.
    made: dict[Buffer, dict[tuple[View, int], View]] = defaultdict(dict)
    blocks: list[list[Job]] = [[]]  # the outermost first
    copies: set[int] = set()
    for kernel in kernels:
        if isinstance(kernel.work, Begin | End):  # copies may be out of date beyond it
            made.clear()
        if isinstance(kernel.work, End):
            block = blocks.pop()
            blocks[-1] += _with_copies_hoisted(block, kernel, copies)
            continue
        if isinstance(kernel.work, Begin):
            blocks.append([])
        axis = layout.vector_axis(kernel)
        for i, view in enumerate(kernel.views):
            if axis is not None and kernel.computes and not layout.fits(view, axis):
                kernel.views[i], copy = _transposed(view, axis, made[view.buffer])
                if copy is not None:
                    copies.add(id(copy))
                    blocks[-1].append(Job(copy, layout.vector_axis(copy)))
        blocks[-1].append(Job(kernel, axis))
        for view in kernel.outputs:
            made.pop(view.buffer, None)
    return blocks[0]


def _transposed(
    view: View, axis: int, made: dict[tuple[View, int], View]
) -> tuple[View, Kernel | None]:
    """The same elements, adjacent along an axis, and the kernel for that unless it has run."""
    # The axes along which the view moves, in the order that its buffer has them.
    moving = [a for _, a in sorted((stride, a) for a, stride in enumerate(view.strides) if stride)]
    source = view.arranged(moving, tuple(view.shape[a] for a in moving))
    lane, copy = moving.index(axis), None
    if (source, lane) not in made:
        target = View.fresh(source.shape, view.buffer.dtype)
        target.buffer.lane = lane
        made[source, lane], copy = target, Kernel(Copy(), [target, source])
    back = [moving.index(a) if a in moving else None for a in range(len(view.shape))]
    return made[source, lane].arranged(back, view.shape), copy


def _with_copies_hoisted(block: list[Job], end: Kernel, copies: set[int]) -> list[Job]:
    """What a loop never writes, such as a weight, is copied once before it."""
    written = {view.buffer for job in block for view in job.kernel.outputs}
    constant = {view.buffer for view in end.views} - written
    is_loop = not isinstance(block[0].kernel.work, If)
    before: list[Job] = []
    inside: list[Job] = []
    for job in block:
        kernel = job.kernel
        can_move = is_loop and id(kernel) in copies and kernel.inputs[0].buffer in constant
        (before if can_move else inside).append(job)
    lasting = [view.buffer for view in [*end.views, *(job.kernel.outputs[0] for job in before)]]
    return [*before, *inside, Job(marker(End(), lasting), None)]
