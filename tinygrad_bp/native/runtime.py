"""Running machine code: finding it in the cache, and moving values in and out of its arena."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph.graph import Graph, Holder, Var
from . import machine
from .calls import ALIGNMENT
from .executable import Executable, Feed
from .ir import INDEX
from .sharing import bounds

_MOST_CACHED = 64
_CACHE: dict[tuple, Executable] = {}
_CACHE_LOCK = threading.Lock()


def allocate(size: int) -> np.ndarray:
    try:
        memory = np.zeros(size + ALIGNMENT, np.uint8)
    except MemoryError:
        raise MemoryError(
            f"one step needs {size / 2**30:,.0f} GiB of memory; use a smaller batch or model"
        ) from None
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class _Windows:
    """An array's pieces, or with no axis its copies, written and copied as one array would be."""

    def __init__(self, windows: list[np.ndarray], axis: int | None) -> None:
        self._windows, self._axis = windows, axis

    def __setitem__(self, _: Any, value: np.ndarray) -> None:
        parts = [value] * len(self._windows)
        if self._axis is not None:
            edges = bounds(value.shape[self._axis], len(self._windows))
            parts = np.split(value, edges[1:-1], self._axis)
        for window, part in zip(self._windows, parts, strict=True):
            window[...] = part

    def __copy__(self) -> np.ndarray:
        if self._axis is None:
            return self._windows[0].copy("K")
        return np.concatenate(self._windows, self._axis)


def _window(memory: np.ndarray, dtype: np.dtype, axis: int | None, pieces: list) -> Any:
    windows = [np.ndarray(shape, dtype, memory, start, strides) for shape, start, strides in pieces]
    return windows[0] if len(windows) == 1 else _Windows(windows, axis)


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
            holder: [holder, _window(self.memory, var.dtype, *place), None]
            for (holder, var), place in zip(variables.items(), found.places, strict=True)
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
        arrays = [slot[1].__copy__() for slot in self._writes]  # all first, in case of Ctrl-C
        for slot, array in zip(self._writes, arrays, strict=False):
            slot[0].value = slot[2] = array
