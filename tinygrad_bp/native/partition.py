"""Partitioning a step between cores: which buffers are cut into a piece for each, and along what.

Moving data between cores costs far more than computing it, so each core has its own piece of a
buffer or its own copy, and works out small results for itself. The search finds what one would do
by hand: cut the batch when weights are small, and cut the hidden units when they are large.
"""

import functools
import itertools
import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ..core import Shape
from .descent import descend
from .kernels import Forward, Kernel, Map, Reduce, While
from .layout import Layout
from .views import Buffer, Stride, View

_BARRIER = 2000  # rough cycles
_BYTE = 0.5  # likewise, to move one between cores
_HEAVY = 1000  # only kernels of more cycles than this count towards a core's worth of work
_REPEATED = 1.25  # work that every core does costs double when no helper is free
_LATER_STEPS = 0.05  # how often the other kinds of step run, for each run of the first
_GOOD_ENOUGH = 0.85  # of the time on one core
_STRETCHES, _STRETCH = 8, 100  # of kernels, by which the search judges a long step
_MOST_GROUPS = 48  # to search one by one

# The axis along which each buffer is cut. One that is written and not cut is copied.
Cuts = Mapping[Buffer, int | None]


class Partition(NamedTuple):
    parts: int
    cuts: Cuts
    # For each step, the axis along which each of its kernels' loops are cut, if any.
    axes: list[list[int | None]]


class _Plan(NamedTuple):
    cycles: float
    axes: list[int | None]


def bounds(length: int, parts: int) -> list[int]:
    return [length * i // parts for i in range(parts + 1)]


def matching_axes(view: View, parts: int) -> dict[int, int]:
    """For each axis of the buffer, any axis of the view that divides it into the same pieces."""
    return _matching_axes(view.shape, view.strides, view.start, view.buffer.shape, parts)


@functools.lru_cache(4096)  # an unrolled loop asks the same again and again
def _matching_axes(
    shape: Shape, strides: tuple[Stride | None, ...], start: Shape, whole: Shape, parts: int
) -> dict[int, int]:
    found = {}
    for axis, stride in enumerate(strides):
        if stride is None or shape[axis] < 2 * parts:
            continue
        # How far the view's other axes move along the same axis of the buffer.
        reaches = [
            (n - 1) * other.step
            for i, (n, other) in enumerate(zip(shape, strides, strict=True))
            if other and other.axis == stride.axis and i != axis
        ]
        lowest = start[stride.axis] + sum(reach for reach in reaches if reach < 0)
        highest = start[stride.axis] + sum(reach for reach in reaches if reach > 0)
        # Then all that index i reaches lies in the i-th stretch of `step` elements.
        stays_within_step = lowest >= 0 and highest < stride.step
        edges = [edge * stride.step for edge in bounds(shape[axis], parts)]
        if stays_within_step and edges == bounds(whole[stride.axis], parts):
            found[stride.axis] = axis
    return found


def partition(
    steps: Sequence[Sequence[Kernel]], whole: set[Buffer], lanes: int, cores: int, least: float
) -> Partition:
    """Plan for one core, two, or as many as have `least` cycles of work each: the quickest.

    The `whole` buffers are not to be cut.
    """
    alone = Partition(1, {}, [[None] * len(kernels) for kernels in steps])
    # Only the calling thread may go back to Python, and the others would spin meanwhile.
    if any(isinstance(kernel.work, Forward | While) for kernels in steps for kernel in kernels):
        return alone
    if cores < 2 or sum(math.prod(kernel.shape) * kernel.repeats for kernel in steps[0]) < least:
        return alone
    layout = Layout([kernel for kernels in steps for kernel in kernels], lanes)
    works = [layout.work(kernel) for kernel in steps[0]]
    heavy = [w for w, kernel in zip(works, steps[0], strict=True) if w > _HEAVY * kernel.repeats]
    most = min(cores, int(sum(heavy) / least))
    best, lowest = alone, _GOOD_ENOUGH * sum(works)
    for parts in sorted({2, most}) if most >= 2 else ():
        tasks = [[_Task(kernel, layout, parts) for kernel in kernels] for kernels in steps]
        cuts = _search(tasks, whole)
        plans = [_plan(step, cuts) for step in tasks]
        if plans[0].cycles < lowest:
            best, lowest = Partition(parts, cuts, [plan.axes for plan in plans]), plans[0].cycles
    return best


def _search(steps: "list[list[_Task]]", whole: set[Buffer]) -> Cuts:
    """Cut buffers of one shape alike at first, and then let smaller groups go their own way."""
    tasks = [task for step in steps for task in step if not task.is_marker]
    allowed = _allowed_cuts(tasks) | {buffer: [None] for buffer in whole}

    samples = list(map(_sample, steps))

    def cost(cuts: Cuts) -> float:
        first, *later = (_plan(sample, cuts).cycles for sample in samples)
        return first + _LATER_STEPS * sum(later)

    def improve(cuts: Cuts, group_of: Mapping[Buffer, Hashable]) -> Cuts:
        options: dict[Hashable, list[int | None]] = {}
        for buffer, group in group_of.items():
            so_far = options.get(group, allowed[buffer])
            options[group] = [cut for cut in so_far if cut in allowed[buffer]]

        def spread(choice: Mapping[Hashable, int | None]) -> Cuts:
            return {buffer: choice[group] for buffer, group in group_of.items()}

        start = {g: cuts[b] if cuts[b] in options[g] else None for b, g in group_of.items()}
        return spread(descend(start, options, lambda choice, _: cost(spread(choice))))

    guesses = [
        dict.fromkeys(allowed, 0),
        {b: len(b.shape) - 1 for b in allowed},
        {b: b.shape.index(max(b.shape)) if b.shape else 0 for b in allowed},
    ]
    alike = {b: (b.shape, b in whole) for b in allowed}
    cuts = min((improve(guess, alike) for guess in guesses), key=cost)
    groups = _groups([task.kernel for task in tasks], list(allowed))
    choices = {group for buffer, group in groups.items() if len(allowed[buffer]) > 1}
    return improve(cuts, groups) if len(choices) <= _MOST_GROUPS else cuts


def _sample(tasks: "list[_Task]") -> "list[_Task]":
    """So many kernels come from an unrolled loop, of which a few stretches tell as much as all."""
    if len(tasks) <= _STRETCHES * _STRETCH:
        return tasks
    starts = bounds(len(tasks) - _STRETCH, _STRETCHES - 1)
    return [task for start in starts for task in tasks[start : start + _STRETCH]]


class _Strategy(NamedTuple):
    """One way to cut a kernel's loops."""

    axis: int | None
    cycles: float
    remote: dict[Buffer, float]  # inputs that each core needs whole, and the cost of collecting
    sums_parts: bool


class _Task:
    """What the search needs to know of a kernel."""

    def __init__(self, kernel: Kernel, layout: Layout, parts: int) -> None:
        self.kernel, self.parts, self.is_marker = kernel, parts, kernel.is_marker
        self.buffers = [view.buffer for view in kernel.views]
        self.operands = [(view.buffer, matching_axes(view, parts)) for view in kernel.views]
        self.outputs = self.operands[: len(kernel.outputs)]
        self.written, self.read = ([v.buffer for v in vs] for vs in (kernel.outputs, kernel.inputs))
        work, vector_axis = layout.work(kernel) / kernel.repeats, layout.vector_axis(kernel)
        self.work: dict[int | None, float] = {None: work * _REPEATED}
        for axis, n in enumerate(kernel.shape):
            unit = layout.lanes if axis == vector_axis else 1
            self.work[axis] = work * math.ceil(n / parts / unit) / math.ceil(n / unit)
        self.strategies = functools.cache(self._strategies)

    def _strategies(self, out_cut: int | None, *other_cuts: int | None) -> list[_Strategy]:
        """Given the cut of each operand: as its output is cut, or else along a sum."""
        (out, out_axes), work = self.operands[0], self.kernel.work
        own = None if out_cut is None else out_axes[out_cut]
        inputs = list(zip(self.operands, (out_cut, *other_cuts), strict=True))[len(self.outputs) :]
        pieces = [(buffer, along.get(cut)) for (buffer, along), cut in inputs if cut is not None]
        is_sum = isinstance(work, Reduce) and work.combine == "sum"
        summed = [a for a, stride in enumerate(self.kernel.views[0].strides) if not stride]
        runs_per_total = self.kernel.repeats if isinstance(work, Reduce) and work.accumulates else 1
        strategies = []
        for axis in dict.fromkeys([own, *(a for _, a in pieces if is_sum and a in summed)]):
            remote = {
                buffer: _cost_of_moving(buffer) * (1 - 1 / self.parts)
                for buffer, held in pieces
                if held is None or held != axis
            }
            cycles = self.work[axis]
            if axis != own:  # each core has a partial sum, to be added to the others'
                share = (1 if own is None else 1 / self.parts) / runs_per_total
                cycles += _cost_of_moving(out) * (self.parts - 1) * share
            strategies.append(_Strategy(axis, cycles, remote, axis != own and runs_per_total == 1))
        return strategies


def _cost_of_moving(buffer: Buffer) -> float:
    return math.prod(buffer.shape) * buffer.dtype.itemsize * _BYTE


def _plan(tasks: Sequence[_Task], cuts: Cuts) -> _Plan:
    """What a step costs, and the best axis along which to cut each of its kernels."""
    total, axes = 0.0, []
    for are_markers, group in itertools.groupby(tasks, operator.attrgetter("is_marker")):
        stretch = list(group)
        plan = _Plan(0, [None] * len(stretch)) if are_markers else _plan_stretch(stretch, cuts)
        total += plan.cycles * stretch[0].kernel.repeats
        axes += plan.axes
    return _Plan(total, axes)


def _plan_stretch(tasks: Sequence[_Task], cuts: Cuts) -> _Plan:
    """One run of kernels that no loop or branch divides."""
    total, axes = 0.0, []
    ready: dict[Buffer, int] = {}  # how many barriers come before each buffer is written
    collected: set[Buffer] = set()
    for task in tasks:
        lowest = math.inf
        for strategy in task.strategies(*map(cuts.get, task.buffers)):
            price = strategy.cycles
            for buffer, cycles in strategy.remote.items():
                if buffer not in collected:
                    price += cycles
            if price < lowest:
                lowest, best = price, strategy
        # A barrier comes before reading another core's piece, and before adding up partial sums.
        barriers = 0
        for buffer in task.read:
            barriers = max(barriers, ready.get(buffer, 0) + (buffer in best.remote))
        for buffer in task.written:
            ready[buffer] = max(ready.get(buffer, 0), barriers + best.sums_parts)
        collected.update(best.remote)
        total += lowest
        axes.append(best.axis)
    return _Plan(total + _BARRIER * (1 + max(ready.values(), default=0)), axes)


def _allowed_cuts(tasks: Sequence[_Task]) -> dict[Buffer, list[int | None]]:
    """A buffer can be cut where every kernel that writes it can be cut to match."""
    allowed: dict[Buffer, list[int | None]] = {}
    for task in tasks:
        for buffer, along in task.outputs:
            possible = [None, *(cut for cut, axis in along.items() if axis >= task.kernel.picked)]
            allowed[buffer] = [cut for cut in allowed.get(buffer, possible) if cut in possible]
    return allowed


def _groups(kernels: Sequence[Kernel], buffers: Sequence[Buffer]) -> dict[Buffer, Hashable]:
    """Group the buffers of one shape that elementwise kernels tie together."""
    members = {buffer: [buffer] for buffer in buffers}
    for kernel in (kernel for kernel in kernels if isinstance(kernel.work, Map)):
        first, *others = (view.buffer for view in kernel.views)
        for buffer in (b for b in others if b in members and b.shape == first.shape):
            if members[buffer] is not members[first]:
                joining = members[buffer]
                members[first] += joining
                members.update(dict.fromkeys(joining, members[first]))
    return {buffer: group[0] for buffer, group in members.items()}
