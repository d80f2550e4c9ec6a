"""Carrying out a partition: each core's kernels on its own shards, in phases between barriers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..core import primitives as ops
from .kernels import Copy, Instruction, Kernel, Map, Reduce
from .partition import Partition, bounds, matching_axes
from .views import Buffer, View

# The kernels that each core runs before a barrier.
Phase = list[list[Kernel]]


class Shards:
    def __init__(self, partition: Partition) -> None:
        self._parts, self._cuts = partition.parts, partition.cuts
        self._cores = range(partition.parts)
        self._own = {buffer: self._divided(buffer, cut) for buffer, cut in self._cuts.items()}
        self._collected: dict[Buffer, list[Buffer]] = {}

    def _divided(self, buffer: Buffer, cut: int | None) -> list[Buffer]:
        if cut is None:
            return [replace(buffer) for _ in self._cores]
        lengths = [len(self._span(buffer.shape[cut], core)) for core in self._cores]
        before, after = buffer.shape[:cut], buffer.shape[cut + 1 :]
        return [replace(buffer, shape=(*before, n, *after)) for n in lengths]

    def _span(self, length: int, core: int) -> range:
        return range(*bounds(length, self._parts)[core : core + 2])

    def _slice(self, view: View, axis: int | None, core: int) -> View:
        if axis is None:
            return view
        span = self._span(view.shape[axis], core)
        return view.sliced((*[slice(None)] * axis, slice(span.start, span.stop)))

    def _cut_axis(self, view: View) -> int | None:
        cut = self._cuts.get(view.buffer)
        return None if cut is None else matching_axes(view, self._parts).get(cut)

    def of(self, view: View) -> tuple[int | None, list[View]]:
        """The axis along which a slot is cut, if any, and its pieces or its copies."""
        axis = self._cut_axis(view)
        cores = self._cores if view.buffer in self._own else [0]
        return axis, [self._local(view, axis, core) for core in cores]

    def _local(self, view: View, axis: int | None, core: int) -> View:
        """What a core sees of a view, in a kernel that is cut along an axis."""
        part = self._slice(view, axis, core)
        if view.buffer not in self._own:  # nobody writes it, so all can read the one
            return part
        if self._cuts[view.buffer] is None:
            return replace(part, buffer=self._own[view.buffer][core])
        if self._is_foreign(view, axis):
            return replace(part, buffer=self._collected[view.buffer][core])
        return replace(part, buffer=self._own[view.buffer][core], start=view.start)

    def _is_foreign(self, view: View, axis: int | None) -> bool:
        is_cut = self._cuts.get(view.buffer) is not None
        return is_cut and (axis is None or self._cut_axis(view) != axis)

    def phases(
        self, kernels: Sequence[Kernel], axes: Sequence[int | None], kept: set[Buffer]
    ) -> list[Phase]:
        """One step. `kept` has the slots whose every copy must stay up to date."""
        if self._parts == 1:
            return [[list(kernels)]]
        self._collected = {}
        work = [item for pair in zip(kernels, axes, strict=True) for item in self._kernels(*pair)]
        needed = {piece for buffer in kept for piece in self._own.get(buffer, ())}
        needed |= {
            piece for b, cut in self._cuts.items() if cut is not None for piece in self._own[b]
        }
        return _in_phases(_without_unused(work, needed), self._parts)

    def _kernels(self, kernel: Kernel, axis: int | None) -> Iterator[tuple[int, Kernel]]:
        outputs, inputs = kernel.outputs, kernel.inputs
        for view in inputs:
            if self._is_foreign(view, axis) and view.buffer not in self._collected:
                yield from self._collect(view.buffer)
        read = [[self._local(view, axis, core) for view in inputs] for core in self._cores]
        if axis is not None and outputs[0].strides[axis] is None:
            yield from self._sum_in_parts(kernel, axis, read)
        else:
            for core in self._cores:
                written = [self._local(view, axis, core) for view in outputs]
                yield core, replace(kernel, views=written + read[core])
        for view in outputs:
            self._collected.pop(view.buffer, None)

    def _collect(self, buffer: Buffer) -> Iterator[tuple[int, Kernel]]:
        """Give each core a whole copy of a buffer that is in pieces."""
        self._collected[buffer] = self._divided(buffer, None)
        for core, whole in enumerate(self._collected[buffer]):
            for owner, piece in enumerate(self._own[buffer]):
                target = self._slice(View.whole(whole), self._cuts[buffer], owner)
                yield core, Kernel(Copy(), [target, View.whole(piece)])

    def _sum_in_parts(
        self, kernel: Kernel, axis: int, read: list[list[View]]
    ) -> Iterator[tuple[int, Kernel]]:
        out = kernel.views[0]
        partial_sums = self._divided(out.buffer, None)
        for core, partial in enumerate(partial_sums):
            if isinstance(kernel.work, Reduce) and kernel.work.block:  # it adds to its output
                yield core, Kernel(Copy(), [View.whole(partial)])
            written = replace(self._slice(out, axis, core), buffer=partial)
            yield core, replace(kernel, views=[written, *read[core]])
        # Every core adds them in the same order, so that all copies agree to the last bit.
        additions, so_far = [], 0
        for term in range(1, self._parts):
            additions.append(Instruction(ops.add, (so_far, term)))
            so_far = self._parts + len(additions) - 1
        for core, total in enumerate(self._own[out.buffer]):
            terms = [self._slice(View.whole(p), self._cuts[out.buffer], core) for p in partial_sums]
            yield core, Kernel(Map(tuple(additions), (so_far,)), [View.whole(total), *terms])


def _without_unused(
    work: list[tuple[int, Kernel]], needed: set[Buffer]
) -> list[tuple[int, Kernel]]:
    """Leave to the first core alone what no other needs, such as the loss."""
    useful = []
    for core, kernel in reversed(work):
        if core == 0 or any(view.buffer in needed for view in kernel.outputs):
            useful.append((core, kernel))
            needed.update(view.buffer for view in kernel.views)
    return useful[::-1]


def _in_phases(work: list[tuple[int, Kernel]], parts: int) -> list[Phase]:
    """Put each kernel in the earliest phase that its data allows."""
    latest: dict[Buffer, dict[tuple[int, bool], int]] = defaultdict(dict)
    phases: dict[int, Phase] = defaultdict(lambda: [[] for _ in range(parts)])
    for core, kernel in work:
        touches = [(view.buffer, i < len(kernel.outputs)) for i, view in enumerate(kernel.views)]
        phase = max(
            (
                when if other == core else when + 1
                for buffer, writes in touches
                for (other, wrote), when in latest[buffer].items()
                if writes or wrote
            ),
            default=0,
        )
        for buffer, writes in touches:
            latest[buffer][core, writes] = max(phase, latest[buffer].get((core, writes), 0))
        phases[phase][core].append(kernel)
    return [phases[phase] for phase in sorted(phases)]
