"""Compiling a set of routines, stage by stage, to machine code and a map of its memory."""

import ctypes
import math
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from ..core import Shape
from ..graph import Graph, Var
from . import machine
from .allocator import OVERREACH, Allocator
from .arena_header import MOST_CORES
from .drivers import FeedOffsets, Span, emit_call, emit_plan, emit_steps
from .kernels import Fetch, Forward, Kernel, While
from .layout import Layout
from .llvm_ir import INDEX, Module
from .lowering import lower
from .partition import partition
from .shards import Shards
from .thread_pool import ThreadPool, emit_helper
from .views import View

_WORTH_A_CORE, _WORTH_A_THREAD = 12_000, 2_000_000  # cycles of work in each step


class Feed(NamedTuple):
    """The slots through which a loop passes rows to a routine, and gets its report."""

    rows: int
    batch: tuple[int | None, ...]  # for each data array, if the routine reads it
    goes_on: int
    measurements: int


class Routine(NamedTuple):
    """A graph with no constants, and the numbered slots that hold its inputs and outputs."""

    graph: Graph
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    feed: Feed | None = None


class Window(NamedTuple):
    """Where an array, or a piece of one, lies in the arena."""

    shape: Shape
    offset: int
    strides: Shape


class Placement(NamedTuple):
    dtype: np.dtype
    cut_axis: int | None  # with None, each window holds a whole copy
    windows: list[Window]


class Executable:
    """Code that depends on the routines' form alone, and so serves any values."""

    def __init__(self, routines: Sequence[Routine], target: machine.Target) -> None:
        lanes = target.vector_bytes // _main_itemsize(routines)
        feeds = [routine.feed for routine in routines if routine.feed]
        slots = _slots(routines, feeds)
        # Of each data array, with the distance between its rows.
        addresses = View.flat((max((len(feed.batch) for feed in feeds), default=0), 2), INDEX)
        row_numbers = [View.fresh((feed.rows,), INDEX) for feed in feeds]

        steps = [
            lower(graph, [slots[i] for i in reads], [slots[i] for i in writes])
            for graph, reads, writes, _ in routines
        ]
        for kernels, feed, rows in zip(steps, feeds, row_numbers, strict=False):
            fed = [(i, slot) for i, slot in enumerate(feed.batch) if slot is not None]
            kernels[:0] = [_fetch(slots[slot], rows, addresses.sliced((i,))) for i, slot in fed]

        # A helper thread is worth starting for one step only if that step is long.
        least = _WORTH_A_CORE if feeds else _WORTH_A_THREAD
        reports = {slots[feed.measurements].buffer for feed in feeds}
        plan = partition(steps, reports, lanes, min(target.cores, MOST_CORES), least)
        shards = Shards(plan)
        state = {slots[i].buffer for routine in routines for i in routine.reads}
        streams = [shards.streams(*step, state) for step in zip(steps, plan.axes, strict=True)]

        layout = Layout([kernel for step in streams for kernel in chain(*step)], lanes)
        pieces = [shards.of(view) for view in slots]
        by_core = chain(*zip_longest(*(views for _, views in pieces)))
        allocator = Allocator(layout, [addresses, *row_numbers, *filter(None, by_core)])
        cycles = sum(map(layout.work, chain(*streams[0])))
        calls = list(map(allocator.place, streams))

        self.placements = [
            Placement(
                views[0].buffer.dtype, axis, [Window(v.shape, *allocator.locate(v)) for v in views]
            )
            for axis, views in pieces
        ]
        self.calls_back = any(isinstance(k.work, While | Forward) for k in chain(*steps))
        self.addresses_offset = allocator.locate(addresses)[0]
        self.used, self.size = allocator.used, allocator.end + OVERREACH

        module = Module()
        emit_steps(module, calls, lanes, target, repeats=bool(feeds))
        if feeds:
            starts = [allocator.locate(rows)[0] for rows in row_numbers]
            emit_plan(module, list(map(self._offsets_of, feeds, starts)))
        else:
            emit_call(module)
        self.requests = module.requests
        self.entry, self.pool = _compile(module, target, bool(feeds), plan.parts, cycles)

    def _offsets_of(self, feed: Feed, row_numbers: int) -> FeedOffsets:
        dtype, _, (measurements, *_) = self.placements[feed.measurements]
        return FeedOffsets(
            rows=Span(row_numbers, feed.rows * INDEX.itemsize),
            goes_on=self.placements[feed.goes_on].windows[0].offset,
            measurements=Span(measurements.offset, math.prod(measurements.shape) * dtype.itemsize),
        )


def _compile(
    module: Module, target: machine.Target, runs_plan: bool, parts: int, cycles: float
) -> tuple[Callable[..., int], ThreadPool | None]:
    """The entry point, and the threads that help it if the work is in several parts."""
    arguments = 5 if runs_plan else 1
    if parts == 1:
        return machine.MachineCode(module, target, ["run"]).function("run", arguments), None
    emit_helper(module, target)
    code = machine.MachineCode(module, target, ["run", "help"])
    helper = code.function("help", 3, ctypes.py_object)
    return code.function("run", arguments), ThreadPool(helper, parts, cycles)


def _slots(routines: Sequence[Routine], feeds: Sequence[Feed]) -> list[View]:
    variables: dict[int, Var] = {}
    for graph, reads, writes, _ in routines:
        variables.update(zip([*reads, *writes], [*graph.inputs, *graph.outputs], strict=True))
    fed = {slot for feed in feeds for slot in feed.batch}
    return [
        (View.rows if slot in fed else View.fresh)(var.shape, var.dtype)
        for slot, var in sorted(variables.items())
    ]


def _main_itemsize(routines: Sequence[Routine]) -> int:
    nodes = [var for routine in routines for var in routine.graph.nodes]
    single, double = (sum(v.size for v in nodes if v.dtype.char == char) for char in "fd")
    return 4 if single > double else 8


def _fetch(batch: View, rows: View, address: View) -> Kernel:
    row_starts = batch.sliced((slice(None), *[0] * (len(batch.shape) - 1)))
    row_bytes = math.prod(batch.shape[1:]) * batch.buffer.dtype.itemsize
    start, distance = (address.sliced((i,)).broadcast(rows.shape) for i in (0, 1))
    return Kernel(Fetch(row_bytes), [row_starts, rows, start, distance])
