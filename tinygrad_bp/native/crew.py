"""The threads that help with a step, and the mailboxes through which they get their parts.

A helper spins on its mailbox in machine code. The main thread posts a function there, does its own
part, and then takes back whatever no helper has started. So helpers may come late or not at all.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from .ir import Function, Module
from .machine import Target

MOST_CORES = 4
# Each mailbox has a pair of cache lines to itself, after the arena's status line.
MAILBOX_BYTES = 128
_IDLE, _BUSY, _QUIT = 0, 1, 2
_WORTH_STARTING = 1e-3  # seconds of work
_TRIES_ALONE, _RETRY_EVERY = {2 * 8**i for i in range(8)}, 8  # in runs


def emit_phase(code: Function, parts: Sequence[str], target: Target) -> None:
    """Run these functions of the arena side by side, and wait for them all."""
    posts = [
        (code.offset("%arena", MAILBOX_BYTES * i), f"ptrtoint (ptr @{part} to i64)", part)
        for i, part in enumerate(parts[1:], start=1)
    ]
    for box, letter, _ in posts:
        code.do(f"store atomic i64 {letter}, ptr {box} release, align 8")
    code.do(f"call void @{parts[0]}(ptr %arena)")
    for box, letter, part in posts:
        with code.when(_swapped(code, box, letter, _IDLE)):
            code.do(f"call void @{part}(ptr %arena)")
        _wait(code, box, f"icmp eq i64 {{}}, {_IDLE}", target)


def emit_helper(module: Module, target: Target) -> None:
    """Define `help(arena, mailbox)`, which does what is posted until it is told to quit."""
    code = Function(module, "i64 @help(ptr %arena, ptr %box)")
    code.do("br label %top")
    code.begin("top")
    letter = _wait(code, "%box", f"icmp uge i64 {{}}, {_QUIT}", target)
    code.do(f"switch i64 {letter}, label %work [i64 {_QUIT}, label %quit]")
    code.begin("work")
    with code.when(_swapped(code, "%box", letter, _BUSY)):
        code.do(f"call void {code.emit(f'inttoptr i64 {letter} to ptr')}(ptr %arena)")
        code.do(f"store atomic i64 {_IDLE}, ptr %box release, align 8")
    code.do("br label %top")
    code.begin("quit")
    code.do("ret i64 0")


def _swapped(code: Function, box: str, old: str, new: int) -> str:
    result = code.emit(f"cmpxchg ptr {box}, i64 {old}, i64 {new} acq_rel acquire")
    return code.emit(f"extractvalue {{i64, i1}} {result}, 1")


def _wait(code: Function, box: str, test: str, target: Target) -> str:
    spin = f"spin{len(code.lines)}"
    code.do(f"br label %{spin}")
    code.begin(spin)
    letter = code.emit(f"load atomic i64, ptr {box} acquire, align 8")
    done = code.emit(test.format(letter))
    code.do(f"br i1 {done}, label %{spin}.end, label %{spin}.again")
    code.begin(f"{spin}.again")
    if "+sse2" in target.features:
        code.module.declare("void", "llvm.x86.sse2.pause", [])
        code.do("call void @llvm.x86.sse2.pause()")
    code.do(f"br label %{spin}")
    code.begin(f"{spin}.end")
    return letter


def _allowed_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers
    return int(limit) if limit.isdigit() else MOST_CORES


class Crew:
    """Starts helpers for each run, as long as runs go faster with them: cores may be busy."""

    def __init__(self, help_function: Callable[..., int], parts: int, cycles: float) -> None:
        self._help, self._parts = help_function, parts
        self._guess = cycles / 4e9  # seconds for each step
        self._pace = {True: 0.0, False: math.inf}  # as last measured, with helpers and without
        self._runs = 0

    def run(self, memory: np.ndarray, steps: int, work: Callable[[], int]) -> int:
        if steps * self._guess < _WORTH_STARTING or (count := _allowed_threads()) < 2:
            return work()
        self._runs += 1
        helped = self._pace[True] < self._pace[False]
        # Going alone is tried again ever more rarely, since its pace seldom improves.
        if self._runs in _TRIES_ALONE if helped else self._runs % _RETRY_EVERY == 0:
            helped = not helped
        boxes = memory[MAILBOX_BYTES : MAILBOX_BYTES * min(count, self._parts)].view(np.int64)
        boxes = boxes[:: MAILBOX_BYTES // 8] if helped else boxes[:0]
        began, helpers = time.perf_counter(), []
        try:
            for i in range(len(boxes)):
                addresses = memory.ctypes.data, boxes[i:].ctypes.data
                helpers.append(threading.Thread(target=self._help, args=addresses, daemon=True))
                helpers[-1].start()
            return work()
        finally:
            boxes[:] = _QUIT
            for helper in helpers:
                helper.join()
            boxes[:] = _IDLE
            self._pace[helped] = (time.perf_counter() - began) / steps
