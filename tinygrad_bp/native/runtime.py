"""Running machine code: finding it in the cache, and moving values in and out of its arena."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core import Array
from . import machine
from .allocator import ALIGNMENT
from .arena_header import STATUS
from .callback import Callback
from .executable import Executable, Placement, Routine
from .llvm_ir import INDEX
from .partition import bounds

_SMALL = 1 << 18  # bytes, up to which a program has an arena to itself


class Cell(Protocol):
    """Where a slot's value is kept between runs."""

    value: Array


class Log(NamedTuple):
    measurements: np.ndarray  # a row for each step that ran; short ones are padded
    goes_on: bool  # as the last of them said


class StepFailed(Exception):
    def __init__(self, completed: int) -> None:
        self.completed = completed  # the steps of the plan that came before it


@functools.lru_cache(64)
def compiled(routines: tuple[Routine, ...], target: machine.Target) -> Executable:
    return Executable(routines, target)


def allocate(size: int) -> np.ndarray:
    try:
        memory = np.zeros(size + ALIGNMENT, np.uint8)
    except MemoryError:
        raise MemoryError(
            f"one step needs {size / 2**30:,.0f} GiB of memory; use a smaller batch or model"
        ) from None
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class _Pieces:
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


class _Slot:
    __slots__ = ("cell", "resident", "window")

    def __init__(self, cell: Cell, placement: Placement, memory: np.ndarray) -> None:
        windows = [
            np.ndarray(w.shape, placement.dtype, memory, w.offset, w.strides)
            for w in placement.windows
        ]
        self.cell = cell
        self.window: Any = windows[0] if len(windows) == 1 else _Pieces(windows, placement.cut_axis)
        self.resident: Array = None  # the array that the window is known to hold


class _Memory:
    """A block of memory, and the program whose values are in it."""

    def __init__(self) -> None:
        self.bytes = np.zeros(0, np.uint8)
        self.address = 0
        self.owner: object = None
        self.reads: list[_Slot] = []
        self.writes: list[_Slot] = []
        self.loan: Callable[[], np.ndarray | None] | None = None  # alive while results lie here

    @property
    def is_lent(self) -> bool:
        return self.loan is not None and self.loan() is not None


class Arena:
    """Memory that programs take turns in, so that weights are not kept again for each shape."""

    def __init__(self) -> None:
        self.memory, self._spare = _Memory(), _Memory()
        self.is_in_use = False  # by a program that has called back, perhaps to its own function

    def vacate(self) -> None:
        """Move on from memory that has been lent out. A loop usually holds one earlier result."""
        if self.memory.is_lent:
            self.memory, self._spare = self._spare, self.memory
            if self.memory.is_lent:
                self.memory = _Memory()
        self.memory.loan = None


class Program:
    """An Executable with a cell for each slot. The `fixed` cells never change."""

    def __init__(
        self, routines: Sequence[Routine], cells: Sequence[Cell], fixed: set[int], arena: Arena
    ) -> None:
        self.executable = compiled(tuple(routines), machine.host())
        self.arena = arena if self.executable.size > _SMALL else Arena()
        self._routines, self._cells, self._fixed = routines, cells, fixed
        self._callback = Callback(self.executable.requests) if self.executable.calls_back else None
        self._lends = _is_mostly_results(routines, self.executable)
        self._identity = object()  # as the owner, since the program itself would make a cycle
        self._is_ahead = False  # whether the arena has results that the cells have yet to get

    def call(self) -> bool:
        """Run the one routine. If it fails, as on a bad index, return False and change no cell."""
        if self.arena.is_in_use:
            return False
        self._load()
        if self._enter(1):
            return False
        if self._lends:
            self._lend()
        else:
            self._store()
        return True

    def results(self) -> list[np.ndarray] | None:
        """What `call` would write, in the order of the routine's outputs."""
        if self.arena.is_in_use:
            return None
        self._load()
        if self._enter(1):
            return None
        return [slot.window.__copy__() for slot in self.arena.memory.writes]

    def run(self, plan: np.ndarray, rows: np.ndarray, data: Sequence[np.ndarray]) -> Log:
        """Run the routines numbered in `plan`, which use up `rows` in turn, and change no cell.

        After a StepFailed, all since the last `sync` is lost.
        """
        if not self._is_ahead:
            self._load()
        memory, placements = self.arena.memory.bytes, self.executable.placements
        plan, rows = (np.ascontiguousarray(array, np.int64) for array in (plan, rows))
        if len(rows):
            places = np.ndarray((len(data), 2), INDEX, memory, self.executable.addresses_offset)
            places[:] = [(array.ctypes.data, array.strides[0]) for array in data]
        feeds = [routine.feed for routine in self._routines if routine.feed]
        width = max(math.prod(placements[feed.measurements].windows[0].shape) for feed in feeds)
        log = np.zeros((len(plan), width))
        self._is_ahead = True
        count = self._enter(
            len(plan), plan.ctypes.data, len(plan), rows.ctypes.data, log.ctypes.data
        )
        if memory[STATUS]:
            self._is_ahead = False
            raise StepFailed(count - 1)
        goes_on = placements[feeds[plan[count - 1]].goes_on].windows[0]
        return Log(log[:count], bool(memory[goes_on.offset]))

    def sync(self) -> None:
        """Bring the cells up to date."""
        if self._is_ahead and not self.arena.memory.bytes[STATUS]:
            self._store()
        self._is_ahead = False

    def _take_over(self) -> None:
        memory = self.arena.memory
        memory.owner, memory.reads, memory.writes = None, [], []
        if len(memory.bytes) < self.executable.size:
            memory.bytes = np.zeros(0, np.uint8)  # the old goes first
            memory.bytes = allocate(self.executable.size)
        memory.address, memory.bytes[STATUS] = memory.bytes.ctypes.data, 0
        if self._callback is not None:
            self._callback.install(memory.bytes)
        pairs = zip(self._cells, self.executable.placements, strict=True)
        slots = [_Slot(cell, placement, memory.bytes) for cell, placement in pairs]
        for i in self._fixed:
            slots[i].window[...] = slots[i].cell.value
        reads = {i for routine in self._routines for i in routine.reads}
        writes = dict.fromkeys(i for routine in self._routines for i in routine.writes)
        fed = {i for routine in self._routines if routine.feed for i in routine.feed.batch}
        if len(self._routines) > 1:  # one that never runs must leave its outputs as they were
            reads |= {i for i in writes if self._cells[i].value is not None}
        memory.reads = [slots[i] for i in sorted(reads - self._fixed - fed)]
        memory.writes = [slots[i] for i in writes]
        memory.owner = self._identity

    def _load(self) -> None:
        if self.arena.memory.loan is not None:
            self.arena.vacate()
        memory = self.arena.memory
        if memory.owner is not self._identity or memory.bytes[STATUS]:
            self._take_over()
        for slot in memory.reads:
            value = slot.cell.value
            if value is not slot.resident:
                slot.resident = None
                slot.window[...] = value
                slot.resident = value
        for slot in memory.writes:
            slot.resident = None

    def _enter(self, steps: int, *args: int) -> int:
        entry, pool, memory = self.executable.entry, self.executable.pool, self.arena.memory
        if self._callback is not None:
            try:
                self.arena.is_in_use = True
                return self._callback.run(memory.bytes, lambda: entry(memory.address, *args))
            finally:
                self.arena.is_in_use = False
        if pool is None:
            return entry(memory.address, *args)
        return pool.run(memory.bytes, steps, lambda: entry(memory.address, *args))

    def _lend(self) -> None:
        """Hand out the results where they lie. The memory is not used again while they live."""
        memory = self.arena.memory
        block = np.frombuffer(memory.bytes.data, np.uint8)  # the base of every view of them
        memory.loan = weakref.ref(block)
        for i in self._routines[0].writes:
            dtype, _, (window,) = self.executable.placements[i]
            self._cells[i].value = np.ndarray(
                window.shape, dtype, block, window.offset, window.strides
            )

    def _store(self) -> None:
        writes = self.arena.memory.writes
        for slot in writes:  # all are copied first, in case of Ctrl-C
            slot.resident = slot.window.__copy__()
        for slot in writes:
            slot.cell.value = slot.resident


def _is_mostly_results(routines: Sequence[Routine], executable: Executable) -> bool:
    """Whether copying the results out would be much of the work, and lending them no waste."""
    reads, writes = routines[0].reads, routines[0].writes
    placements = [executable.placements[i] for i in writes]
    if not set(reads).isdisjoint(writes) or any(len(p.windows) > 1 for p in placements):
        return False
    size = sum(math.prod(p.windows[0].shape) * p.dtype.itemsize for p in placements)
    return size > max(_SMALL, executable.size / 4)
