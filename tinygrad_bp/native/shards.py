"""Carrying out a partition: each core's kernels on its own shards, in phases between barriers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

from ..core import primitives as ops
from .kernels import Barrier, Begin, Boundary, Copy, End, Instruction, Kernel, Map, Reduce, marker
from .partition import Partition, bounds, matching_axes
from .views import Buffer, View

# The kernels of one core. Every core's stream has the same boundaries.
Stream = list[Kernel]
_OnCore = tuple[int, Kernel]


class _Block(NamedTuple):
    """A loop or a branch, with the kernels that have to run once before it and after it."""

    before: list[_OnCore]
    work: list[_OnCore]
    after: list[_OnCore]


class Shards:
    def __init__(self, partition: Partition) -> None:
        self._parts, self._cuts = partition.parts, partition.cuts
        self._cores = range(partition.parts)
        self._own = {buffer: self._divided(buffer, cut) for buffer, cut in self._cuts.items()}
        self._collected: dict[Buffer, list[Buffer]] = {}
        self._blocks: list[_Block] = []  # the step, and the loops and branches that are open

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
        if self._is_remote(view, axis):
            return replace(part, buffer=self._collected[view.buffer][core])
        return replace(part, buffer=self._own[view.buffer][core], start=view.start)

    def _is_remote(self, view: View, axis: int | None) -> bool:
        is_cut = self._cuts.get(view.buffer) is not None
        return is_cut and (axis is None or self._cut_axis(view) != axis)

    def streams(
        self, kernels: Sequence[Kernel], axes: Sequence[int | None], kept: set[Buffer]
    ) -> list[Stream]:
        """One step, for each core. `kept` has the slots whose every copy must stay up to date."""
        if self._parts == 1:
            return [list(kernels)]
        self._collected, self._blocks = {}, [_Block([], [], [])]
        for kernel, axis in zip(kernels, axes, strict=True):
            if isinstance(kernel.work, Boundary):
                self._share_boundary(kernel.work, [view.buffer for view in kernel.views])
            else:
                self._share(kernel, axis)
        needed = {piece for buffer in kept for piece in self._own.get(buffer, ())}
        needed |= {
            piece for b, cut in self._cuts.items() if cut is not None for piece in self._own[b]
        }
        streams: list[Stream] = [[] for _ in self._cores]
        useful = _without_unused(self._blocks[0].work, needed)
        for are_markers, stretch in groupby(useful, lambda item: item[1].is_marker):
            for core, kernel in stretch if are_markers else _with_barriers(stretch, self._cores):
                streams[core].append(kernel)
        return streams

    def _share_boundary(self, work: Boundary, buffers: list[Buffer]) -> None:
        self._collected = {}  # a loop may change the pieces, and a branch may not be taken
        if isinstance(work, Begin):
            self._blocks.append(_Block([], [], []))
        for core in self._cores:
            own = (self._own[buffer][core] if buffer in self._own else buffer for buffer in buffers)
            self._blocks[-1].work.append((core, marker(work, own)))
        if isinstance(work, End):
            block = self._blocks.pop()
            self._blocks[-1].work.extend(chain(*block))

    def _share(self, kernel: Kernel, axis: int | None) -> None:
        outputs, inputs = kernel.outputs, kernel.inputs
        for view in inputs:
            if self._is_remote(view, axis) and view.buffer not in self._collected:
                self._all_gather(view.buffer, kernel.repeats)
        read = [[self._local(view, axis, core) for view in inputs] for core in self._cores]
        if axis is not None and outputs[0].strides[axis] is None:
            self._all_reduce(kernel, axis, read)
        else:
            for core in self._cores:
                written = [self._local(view, axis, core) for view in outputs]
                self._blocks[-1].work.append((core, replace(kernel, views=written + read[core])))
        for view in outputs:
            self._collected.pop(view.buffer, None)

    def _all_gather(self, buffer: Buffer, repeats: int) -> None:
        """Give each core a whole copy of a buffer that is in pieces."""
        self._collected[buffer] = self._divided(buffer, None)
        for core, whole in enumerate(self._collected[buffer]):
            for owner, piece in enumerate(self._own[buffer]):
                target = self._slice(View.whole(whole), self._cuts[buffer], owner)
                copy = Kernel(Copy(), [target, View.whole(piece)], repeats)
                self._blocks[-1].work.append((core, copy))

    def _all_reduce(self, kernel: Kernel, axis: int, read: list[list[View]]) -> None:
        """Each core sums its own share. Sums that a loop accumulates meet only after its end."""
        out, work = kernel.views[0], kernel.work
        assert isinstance(work, Reduce)
        partial_sums = self._divided(out.buffer, None)
        block = self._blocks[-1]
        before = block.before if work.accumulates else block.work
        after = block.after if work.accumulates else block.work
        if work.adds:
            before += enumerate(Kernel(Copy(), [View.whole(partial)]) for partial in partial_sums)
        for core, partial in enumerate(partial_sums):
            written = replace(self._slice(out, axis, core), buffer=partial)
            block.work.append((core, replace(kernel, views=[written, *read[core]])))
        for core, total in enumerate(map(View.whole, self._own[out.buffer])):
            terms = [self._slice(View.whole(p), self._cuts[out.buffer], core) for p in partial_sums]
            if work.accumulates:
                terms.append(total)
            repeats = 1 if work.accumulates else kernel.repeats
            after.append((core, Kernel(_sum_of(len(terms)), [total, *terms], repeats)))


def _sum_of(count: int) -> Map:
    """Every core adds in the same order, so that all copies agree to the last bit."""
    additions, so_far = [], 0
    for term in range(1, count):
        additions.append(Instruction(ops.add, (so_far, term)))
        so_far = count + len(additions) - 1
    return Map(tuple(additions), (so_far,))


def _without_unused(work: list[_OnCore], needed: set[Buffer]) -> list[_OnCore]:
    """Leave to the first core alone what no other needs, such as the loss."""
    useful = []
    for core, kernel in reversed(work):
        if core == 0 or kernel.is_marker or any(view.buffer in needed for view in kernel.outputs):
            useful.append((core, kernel))
            needed.update(view.buffer for view in kernel.views)
    return useful[::-1]


def _with_barriers(work: Iterable[_OnCore], cores: range) -> Iterator[_OnCore]:
    """Put each kernel in the earliest phase that its data allows."""
    latest: dict[Buffer, dict[tuple[int, bool], int]] = defaultdict(dict)
    phases: dict[int, list[_OnCore]] = defaultdict(list)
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
        phases[phase].append((core, kernel))
    for phase in sorted(phases):
        if phase:
            yield from ((core, marker(Barrier())) for core in cores)
        yield from phases[phase]
