"""The threads that help with a step, and the mailboxes through which they get their tasks.

A helper spins on its mailbox in machine code. The main thread posts a task there, does its own,
and then takes back whatever no helper has started. So helpers may come late or not at all.

Machine code itself counts each run's start and end, and a helper leaves when its run is over. No
Python has to stop it, so Ctrl-C cannot leave one behind.
"""

import _thread
import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .arena_header import MAILBOX_BYTES, MOST_CORES, RUN_COUNT
from .llvm_ir import INDEX, Function, Module, Value
from .machine import Target

_IDLE, _BUSY = 0, 1  # in a mailbox, which otherwise holds a task's address
_PATIENCE = 200_000  # spins, for a run that may never start
_WORTH_STARTING = 1e-3  # seconds of work
_TRIES_ALONE = {2 * 8**i for i in range(8)}  # the runs that go without helpers, to compare
_RETRY_EVERY = 8  # runs, while helpers do not pay


@contextlib.contextmanager
def counted_run(code: Function) -> Iterator[None]:
    """Helpers stay for the code that is emitted in this block."""
    count = f"atomicrmw add ptr {code.offset('%arena', RUN_COUNT)}, i64 1 monotonic"
    code.emit(count)
    yield
    code.emit(count)


def emit_phase(code: Function, tasks: Sequence[str], target: Target) -> None:
    """Run these functions of the arena side by side, up to a barrier."""
    own, *others = tasks
    boxes = {task: code.offset("%arena", MAILBOX_BYTES * i) for i, task in enumerate(others, 1)}
    for task, box in boxes.items():
        code.do(f"store atomic i64 {_address(task)}, ptr {box} release, align 8")
    code.do(f"call void @{own}(ptr %arena)")
    for task, box in boxes.items():
        with code.when(_swapped(code, box, _address(task), _IDLE)):
            code.do(f"call void @{task}(ptr %arena)")
        with code.loop() as leave_if:
            leave_if(_loaded(code, box) == _IDLE)
            _pause(code, target)


def emit_helper(module: Module, target: Target) -> None:
    """Define `help`, which does what is posted during the run that begins with this count."""
    code = Function(module, "i64 @help(ptr %arena, ptr %box, i64 %run, ptr %kept_alive)")
    run, count = Value(code, "%run", INDEX, 1), code.offset("%arena", RUN_COUNT)
    spins = code.emit("alloca i64")
    code.store(spins, code.constant(0, INDEX))
    with code.loop() as leave_if:
        code.store(spins, code.load(spins, INDEX) + 1)
        leave_if((_loaded(code, count) >= run) | (code.load(spins, INDEX) > _PATIENCE))
        _pause(code, target)
    with code.loop() as leave_if:
        leave_if(_loaded(code, count) != run)
        task = _loaded(code, "%box")
        with code.when((task > _BUSY).name), code.when(_swapped(code, "%box", task.name, _BUSY)):
            code.do(f"call void {code.emit(f'inttoptr {task} to ptr')}(ptr %arena)")
            code.do(f"store atomic i64 {_IDLE}, ptr %box release, align 8")
        _pause(code, target)
    code.do("ret i64 0")


def _address(function: str) -> str:
    return f"ptrtoint (ptr @{function} to i64)"


def _loaded(code: Function, pointer: str) -> Value:
    return code.value(f"load atomic i64, ptr {pointer} acquire, align 8", INDEX)


def _swapped(code: Function, box: str, old: str, new: int) -> str:
    result = code.emit(f"cmpxchg ptr {box}, i64 {old}, i64 {new} acq_rel acquire")
    return code.emit(f"extractvalue {{i64, i1}} {result}, 1")


def _pause(code: Function, target: Target) -> None:
    if "+sse2" in target.features:
        code.module.declare("void", "llvm.x86.sse2.pause", [])
        code.do("call void @llvm.x86.sse2.pause()")


def _allowed_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers
    return int(limit) if limit.isdigit() else MOST_CORES


class ThreadPool:
    """Starts helpers for each run, as long as runs go faster with them: cores may be busy."""

    def __init__(self, helper: Callable[..., int], parts: int, cycles: float) -> None:
        self._helper, self._parts = helper, parts
        self._guess = cycles / 4e9  # seconds for each step
        # The last two, with helpers and without. One alone may be of a run that found cold memory.
        self._paces = {True: deque([0.0], 2), False: deque([math.inf], 2)}
        self._runs = 0

    def run(self, memory: np.ndarray, steps: int, work: Callable[[], int]) -> int:
        if steps * self._guess < _WORTH_STARTING or (threads := _allowed_threads()) < 2:
            return work()
        self._runs += 1
        is_helped = min(self._paces[True]) < min(self._paces[False])
        # Going alone is tried again ever more rarely, since its pace seldom improves.
        tries_other = self._runs in _TRIES_ALONE if is_helped else self._runs % _RETRY_EVERY == 0
        if tries_other:
            is_helped = not is_helped
        began = time.perf_counter()
        if is_helped:
            self._start_helpers(memory, min(threads, self._parts) - 1)
        result = work()
        self._paces[is_helped].append((time.perf_counter() - began) / steps)
        return result

    def _start_helpers(self, memory: np.ndarray, count: int) -> None:
        arena = memory.ctypes.data
        run = int(np.ndarray((), INDEX, memory, RUN_COUNT)) + 1
        for i in range(1, count + 1):
            # Unlike Thread.start, this is one call of C. The thread keeps the memory alive.
            with contextlib.suppress(RuntimeError):  # the system has no thread to spare
                arguments = arena, arena + MAILBOX_BYTES * i, run, memory
                _thread.start_new_thread(self._helper, arguments)
