"""A set of graphs as machine code, with the memory that it works in."""

import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core import Tensor
from ..graph import Cell, Graph, Holder, Var
from . import machine
from .calls import ALIGNMENT, OVERREACH, Arena
from .crew import MOST_CORES, Crew, emit_helper
from .drivers import Port, emit_plan, emit_steps
from .ir import INDEX, Module
from .jobs import with_turned_inputs
from .layout import Layout
from .schedule import Kernel, Schedule
from .schedule import NoNativeForm as NoNativeForm
from .sharing import share
from .views import View

_MOST_CACHED = 64
_CACHE: dict[tuple, "Executable"] = {}
_CACHE_LOCK = threading.Lock()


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
        fed = {tensor for feed in feeds for tensor in feed.batch}
        slots = {
            holder: (View.rows if holder in fed else View.fresh)(var.shape, var.dtype)
            for holder, var in variables.items()
        }
        schedules = [Schedule(graph, slots).kernels for graph in graphs]
        # Beside the holders' slots: each data array's address, and each step's row numbers.
        addresses = View.fresh((max((len(feed.batch) for feed in feeds), default=0),), INDEX)
        numbers = [View.fresh((len(batch[0]) if batch else 0,), INDEX) for batch, _ in feeds]
        for kernels, (batch, _), rows in zip(schedules, feeds, numbers, strict=False):
            kernels[:0] = [
                _fetch(slots[t], rows, addresses.sliced((i,))) for i, t in enumerate(batch)
            ]

        lanes = target.vector_bytes // _main_itemsize(graphs)
        layout = Layout([kernel for kernels in schedules for kernel in kernels], lanes)
        arena = Arena(layout, [*slots.values(), addresses, *numbers])
        jobs = [list(with_turned_inputs(kernels, layout)) for kernels in schedules]
        steps = [arena.place(share(step, layout, min(target.cores, MOST_CORES))) for step in jobs]
        self.places = [arena.locate(view) for view in slots.values()]
        self.addresses = arena.locate(addresses)[0]
        self.used, self.size = arena.used, arena.end + OVERREACH
        self.line_length = max((variables[feed.report].size for feed in feeds), default=0)

        def port(view: View) -> Port:
            return Port(arena.locate(view)[0], 8 * view.shape[0])

        module = Module()
        emit_steps(module, steps, lanes, target)
        if feeds:
            ports = [
                (port(rows), port(slots[f.report])) for f, rows in zip(feeds, numbers, strict=True)
            ]
            emit_plan(module, ports, 8 * self.line_length)
        parts = max(len(phase) for phases in steps for phase in phases)
        if parts > 1:
            emit_helper(module, target)
        self.code = machine.MachineCode(module, target)
        self.entry = self.code.function("run", 5) if feeds else self.code.function("step0", 1)
        self.crew = None
        if parts > 1:
            cycles = sum(layout.work(job.kernel, job.vector_axis) for job in jobs[0])
            self.crew = Crew(self.code.function("help", 2), parts, cycles)


def _fetch(batch: View, rows: View, address: View) -> Kernel:
    row_starts = batch.sliced((slice(None), *[0] * (len(batch.shape) - 1)))
    row_bytes = math.prod(batch.shape[1:]) * batch.buffer.dtype.itemsize
    return Kernel("fetch", [row_starts, rows, address.broadcast(rows.shape)], row_bytes)


def _main_itemsize(graphs: Sequence[Graph]) -> int:
    nodes = [var for graph in graphs for var in graph.nodes]
    single, double = (sum(v.size for v in nodes if v.dtype.char == char) for char in "fd")
    return 4 if single > double else 8


def allocate(size: int) -> np.ndarray:
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class NativeProgram:
    """An Executable bound to its holders. It keeps their values in an arena of its own."""

    def __init__(self, graphs: Sequence[Graph], feeds: Sequence[Feed]) -> None:
        variables: dict[Holder, Var] = {
            t: Var(t.shape, t.dtype) for feed in feeds for t in feed.batch
        }
        for graph in graphs:
            variables |= graph.reads | graph.writes
        number = {holder: i for i, holder in enumerate(variables)}
        key = (
            machine.host(),
            *(graph.fingerprint(number.__getitem__) for graph in graphs),
            *((*((t.shape, t.dtype) for t in batch), number[report]) for batch, report in feeds),
        )
        with _CACHE_LOCK:
            found = _CACHE.pop(key, None) or Executable(graphs, feeds, variables)
            self.executable = _CACHE[key] = found
            if len(_CACHE) > _MOST_CACHED:
                del _CACHE[next(iter(_CACHE))]

        self.memory = allocate(found.size)
        self._address = self.memory.ctypes.data
        # For each holder: a window on its place, and the array that is known to be there.
        slots: dict[Holder, list] = {
            holder: [holder, np.ndarray(var.shape, var.dtype, self.memory, offset, strides), None]
            for (holder, var), (offset, strides) in zip(
                variables.items(), found.places, strict=True
            )
        }
        reads = {holder: slots[holder] for graph in graphs for holder in graph.reads}
        for holder, window, _ in reads.values():
            if isinstance(holder, Var):
                window[...] = holder.value
        self._reads = [slot for holder, slot in reads.items() if not isinstance(holder, Var)]
        self._writes = [*{h: slots[h] for graph in graphs for h in graph.writes}.values()]
        self._ahead = False  # whether the arena has results that the holders have yet to get

    def run_once(self) -> bool:
        """Run the one graph. If it meets a bad index, return False and change no holder."""
        self._load()
        self._forget_writes()
        if self._enter(1):
            self.memory[0] = 0
            return False
        self._store()
        return True

    def run_plan(
        self, plan: np.ndarray, rows: np.ndarray, data: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, bool]:
        """Return the log, and False if a bad index cut it short."""
        if not self._ahead:
            self._load()
            self._forget_writes()
        plan, rows = (np.ascontiguousarray(array, np.int64) for array in (plan, rows))
        if len(rows):
            addresses = np.ndarray(len(data), INDEX, self.memory, self.executable.addresses)
            addresses[:] = [array.ctypes.data for array in data]
        log = np.zeros((len(plan), self.executable.line_length))
        count = self._enter(
            len(plan), plan.ctypes.data, len(plan), rows.ctypes.data, log.ctypes.data
        )
        self._ahead = not self.memory[0]
        self.memory[0] = 0
        return log[:count], self._ahead

    def store(self) -> None:
        if self._ahead:
            self._store()
            self._ahead = False

    def _enter(self, steps: int, *args: int) -> int:
        entry, crew = self.executable.entry, self.executable.crew
        if crew is None:
            return entry(self._address, *args)
        return crew.run(self.memory, steps, lambda: entry(self._address, *args))

    def _load(self) -> None:
        for slot in self._reads:
            if (value := slot[0].value) is not slot[2]:
                slot[1][...] = slot[2] = value

    def _forget_writes(self) -> None:
        for slot in self._writes:
            slot[2] = None

    def _store(self) -> None:
        for slot in self._writes:
            slot[0].value = slot[2] = slot[1].copy("K")
