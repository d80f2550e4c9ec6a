"""Sharing a step between cores: which part of each kernel each takes, and when they must meet.

A kernel is cut along one axis of its output, so no sum is ever split, and results do not depend on
which thread runs which part. Kernels that touch only their own part's data run on without meeting.
As with layouts, all outputs of one shape are cut alike, in the way that a cost model likes best.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ...core import Shape
from .jobs import Job
from .layout import Layout
from .search import descend
from .views import Buffer

# In rough cycles: the least work that a core is worth, a meeting, and moving a byte between cores.
_WORTH_A_CORE = 12_000
_MEETING = 1200
_BYTE = 0.1
_HEAVY = 1000  # a step made only of kernels below this is not worth planning


class _Way(NamedTuple):
    """One way to run a job."""

    job: Job
    first: float  # the work of the first core, and of the busiest other one
    other: float
    # For each view: its buffer, which core touches what, whether it is written, and its bytes.
    touches: list[tuple[Buffer, Hashable, bool, int]]


_FIRST_CORE, _EVERY_CORE = "first", "every"


def share(jobs: Sequence[Job], layout: Layout, cores: int) -> list[list[Job]]:
    """Sort jobs into phases, between which the cores meet. If that does not pay, none is cut."""
    works = [layout.work(job.kernel, job.vector_axis) for job in jobs]
    parts = min(cores, int(sum(work for work in works if work > _HEAVY) / _WORTH_A_CORE))
    if parts < 2:
        return [list(jobs)]
    shapes = [job.kernel.views[0].buffer.shape for job in jobs]
    ways = [_ways(job, work, layout, parts) for job, work in zip(jobs, works, strict=True)]
    options: dict[Shape, list] = {shape: [None, *range(len(shape))] for shape in shapes}

    def chosen(choice: dict[Shape, int | None]) -> list[_Way]:
        return [way.get(choice[s], way[None]) for s, way in zip(shapes, ways, strict=True)]

    guesses = [{shape: axes[i % len(axes)] for shape, axes in options.items()} for i in (1, -1)]
    tries = [descend(guess, options, lambda c, _: _arrange(chosen(c))[0]) for guess in guesses]
    cost, phases = min((_arrange(chosen(choice)) for choice in tries), key=lambda plan: plan[0])
    return phases if cost < 0.9 * sum(works) else [list(jobs)]


def _ways(job: Job, work: float, layout: Layout, parts: int) -> dict[int | None, _Way]:
    """The ways to run a job, by the axis of its output's buffer that is cut."""
    kernel = job.kernel
    ways: dict[int | None, _Way] = {None: _Way(job, work, 0, _touches(job))}
    for axis, walk in enumerate(kernel.views[0].walks):
        if walk is None or axis < kernel.picked:
            continue
        n, lanes = kernel.shape[axis], layout.lanes
        cuts = (*(round(n * i / parts / lanes) * lanes for i in range(parts)), n)
        if axis != layout.unit_axis(kernel.views[0]) and n < 4 * parts * lanes:
            cuts = tuple(n * i // parts for i in range(parts + 1))
        shares = [(cuts[i + 1] - cuts[i]) / n for i in range(parts)]
        if min(shares) > 0:
            cut = job._replace(cut_axis=axis, cuts=cuts)
            ways[walk[0]] = _Way(cut, work * shares[0], work * max(shares[1:]), _touches(cut))
    return ways


def _touches(job: Job) -> list[tuple[Buffer, Hashable, bool, int]]:
    touches = []
    for i, view in enumerate(job.kernel.views):
        who: Hashable = _FIRST_CORE
        if job.cut_axis is not None:
            walk = view.walks[job.cut_axis]
            who = (walk, job.cuts) if view.covers(job.cut_axis) else _EVERY_CORE
        size = math.prod(n for n, walk in zip(view.shape, view.walks, strict=True) if walk)
        touches.append(
            (view.buffer, who, i < job.kernel.outputs, size * view.buffer.dtype.itemsize)
        )
    return touches


def _arrange(ways: list[_Way]) -> tuple[float, list[list[Job]]]:
    """Put each job in the earliest phase that its data allows. Return the cost and the phases."""
    # State comes from the step before, so begin with the owners that a step ends with.
    owner = {buffer: who for way in ways for buffer, who, writes, _ in way.touches if writes}
    moved: set[tuple[Buffer, Hashable]] = set()
    latest: dict[Buffer, dict[tuple[Hashable, bool], int]] = defaultdict(dict)
    phases: dict[int, list[Job]] = defaultdict(list)
    loads: dict[int, list[float]] = defaultdict(lambda: [0, 0])
    for way in ways:
        phase, traffic = 0, 0.0
        for buffer, who, writes, size in way.touches:
            for (other, wrote), when in latest[buffer].items():
                if writes or wrote:
                    phase = max(phase, when + (other != who or who is _EVERY_CORE))
            if owner.get(buffer, who) != who and (buffer, who) not in moved:
                moved.add((buffer, who))
                traffic += size * _BYTE * (0.5 if isinstance(who, tuple) else 1)
        for buffer, who, writes, _ in way.touches:
            latest[buffer][who, writes] = max(phase, latest[buffer].get((who, writes), 0))
        phases[phase].append(way.job)
        loads[phase][0] += way.first + traffic
        loads[phase][1] += way.other and way.other + traffic
    cost = sum(max(load) + _MEETING * bool(load[1]) for load in loads.values())
    return cost, [phases[phase] for phase in sorted(phases)]
