"""A set of graphs as machine code, with the memory that it works in."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core import Tensor
from ..graph import Cell, Graph, Holder, Var
from . import machine
from .calls import ALIGNMENT, OVERREACH, Arena
from .drivers import Ports, emit_plan, emit_steps
from .ir import Module
from .layout import Layout
from .schedule import NoNativeForm as NoNativeForm
from .schedule import Schedule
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
        fed = {id(tensor) for feed in feeds for tensor in feed.batch}
        slots = {
            holder: (View.flat if id(holder) in fed else View.fresh)(var.shape, var.dtype)
            for holder, var in variables.items()
        }
        schedules = [Schedule(graph, slots).kernels for graph in graphs]
        lanes = target.vector_bytes // _main_itemsize(graphs)
        arena = Arena(Layout([k for kernels in schedules for k in kernels], lanes), slots.values())
        module = Module()
        emit_steps(module, [arena.calls(kernels) for kernels in schedules], lanes, target)
        self.line_length = max((variables[feed.report].size for feed in feeds), default=0)
        if feeds:
            ports = [
                Ports(
                    len(batch[0]) if batch else 0,
                    [(arena.locate(slots[t])[0], t.value[0].nbytes) for t in batch],
                    (arena.locate(slots[report])[0], 8 * variables[report].size),
                )
                for batch, report in feeds
            ]
            emit_plan(module, ports, 8 * self.line_length)
        self.code = machine.MachineCode(module, target)
        self.entry = self.code.function("run", 6) if feeds else self.code.function("step0", 1)
        self.places = [arena.locate(view) for view in slots.values()]
        self.used, self.size = arena.used, arena.end + OVERREACH


def _main_itemsize(graphs: Sequence[Graph]) -> int:
    nodes = [var for graph in graphs for var in graph.nodes]
    single, double = (sum(v.size for v in nodes if v.dtype.char == char) for char in "fd")
    return 4 if single > double else 8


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

        memory = np.zeros(found.size + ALIGNMENT, np.uint8)
        self.memory = memory[-memory.ctypes.data % ALIGNMENT :][: found.size]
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
        if self.executable.entry(self._address):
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
        addresses = np.array([array.ctypes.data for array in data], np.uintp)
        log = np.zeros((len(plan), self.executable.line_length))
        rest = (array.ctypes.data for array in (rows, addresses, log))
        count = self.executable.entry(self._address, plan.ctypes.data, len(plan), *rest)
        self._ahead = not self.memory[0]
        self.memory[0] = 0
        return log[:count], self._ahead

    def store(self) -> None:
        if self._ahead:
            self._store()
            self._ahead = False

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
