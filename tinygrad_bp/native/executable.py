"""Compiling a set of graphs, stage by stage, to machine code and a map of its memory."""

import math
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from ..core import Tensor
from ..graph.graph import Cell, Graph, Holder, Var
from . import machine
from .calls import OVERREACH, Arena
from .crew import MOST_CORES, Crew, emit_helper
from .drivers import Port, emit_plan, emit_steps
from .ir import INDEX, Module
from .layout import Layout
from .pieces import Pieces
from .schedule import Kernel, Schedule
from .sharing import share
from .views import View

_WORTH_A_CORE, _WORTH_A_THREAD = 12_000, 2_000_000  # cycles of work in each step


class Feed(NamedTuple):
    """The holders through which a loop passes rows to a graph, and gets its line of the log."""

    batch: list[Tensor]
    report: Cell


class Executable:
    """Code that depends on the graphs' form alone, and so serves any holders and constants."""

    def __init__(
        self, graphs: Sequence[Graph], feeds: Sequence[Feed], variables: dict[Holder, Var]
    ) -> None:
        target = machine.host()
        lanes = target.vector_bytes // _main_itemsize(graphs)

        # A slot for each holder, for each data array's address, and for each step's row numbers.
        fed = {tensor for feed in feeds for tensor in feed.batch}
        slots = {
            holder: (View.rows if holder in fed else View.fresh)(var.shape, var.dtype)
            for holder, var in variables.items()
        }
        addresses = View.fresh((max((len(feed.batch) for feed in feeds), default=0),), INDEX)
        numbers = [View.fresh((len(batch[0]) if batch else 0,), INDEX) for batch, _ in feeds]

        schedules = [Schedule(graph, slots).kernels for graph in graphs]
        for kernels, feed, rows in zip(schedules, feeds, numbers, strict=False):
            for i, tensor in enumerate(feed.batch):
                kernels.insert(i, _fetch(slots[tensor], rows, addresses.sliced((i,))))
        # A helper thread is worth starting for one step only if that step is long.
        least = _WORTH_A_CORE if feeds else _WORTH_A_THREAD
        reports = {slots[feed.report].buffer for feed in feeds}
        sharing = share(schedules, reports, lanes, min(target.cores, MOST_CORES), least)
        pieces = Pieces(sharing)
        state = {slots[holder].buffer for graph in graphs for holder in graph.reads}
        shared = [pieces.phases(*step, state) for step in zip(schedules, sharing.axes, strict=True)]
        layout = Layout([k for step in shared for phase in step for k in chain(*phase)], lanes)
        homes = {holder: pieces.of(view) for holder, view in slots.items()}
        by_core = chain(*zip_longest(*(views for _, views in homes.values())))
        arena = Arena(layout, [addresses, *numbers, *filter(None, by_core)])
        cycles = sum(layout.work(k) for phase in shared[0] for k in chain(*phase))
        steps = list(map(arena.place, shared))

        # For each holder: the axis along which it is cut, if any, and where its pieces lie.
        self.places = [
            (axis, [(view.shape, *arena.locate(view)) for view in views])
            for axis, views in homes.values()
        ]
        self.addresses = arena.locate(addresses)[0]
        self.used, self.size = arena.used, arena.end + OVERREACH
        self.line_length = max((variables[feed.report].size for feed in feeds), default=0)

        module = Module()
        emit_steps(module, steps, lanes, target)
        if feeds:
            inlets = [_port(arena, rows) for rows in numbers]
            outlets = [_port(arena, homes[feed.report][1][0]) for feed in feeds]
            emit_plan(module, inlets, outlets)
        if sharing.parts > 1:
            emit_helper(module, target)

        self.code = machine.MachineCode(module, target)
        self.entry = self.code.function("run", 5) if feeds else self.code.function("step0", 1)
        self.crew = None
        if sharing.parts > 1:
            self.crew = Crew(self.code.function("help", 2), sharing.parts, cycles)


def _main_itemsize(graphs: Sequence[Graph]) -> int:
    nodes = [var for graph in graphs for var in graph.nodes]
    single, double = (sum(v.size for v in nodes if v.dtype.char == char) for char in "fd")
    return 4 if single > double else 8


def _fetch(batch: View, rows: View, address: View) -> Kernel:
    row_starts = batch.sliced((slice(None), *[0] * (len(batch.shape) - 1)))
    row_bytes = math.prod(batch.shape[1:]) * batch.buffer.dtype.itemsize
    return Kernel("fetch", [row_starts, rows, address.broadcast(rows.shape)], row_bytes)


def _port(arena: Arena, vector: View) -> Port:
    return Port(arena.locate(vector)[0], vector.shape[0] * vector.buffer.dtype.itemsize)
