"""Running native code under watch: other processors, forced sharing, and guard zones."""

import contextlib
import ctypes
import math
import mmap
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from tinygrad_bp.native import (
    allocator,
    drivers,
    executable,
    machine,
    partition,
    reduction_code,
    runtime,
)
from tinygrad_bp.native.arena_header import HEADER_BYTES
from tinygrad_bp.transforms import checkpoints

_JUNK = 0xFF  # a NaN in either precision, so a stray read spoils the result


def targets() -> dict[str, machine.Target]:
    """This processor, and the lesser ones whose code it can run."""
    host = machine.host()
    found = {"host": host, "generic": host._replace(cpu="generic", features="")}
    if "+avx2" in host.features:
        found["avx2"] = host._replace(cpu="haswell", features="+avx")
    return found


def _fenced(size: int) -> np.ndarray:
    """Memory full of junk, between pages that it is fatal to touch."""
    size += -size % allocator.ALIGNMENT
    pages = size + -size % mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    if os.name == "posix":
        for fence in block, block[-mmap.PAGESIZE :]:
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), mmap.PAGESIZE, 0)
    memory = block[: -mmap.PAGESIZE][-size:]
    memory[HEADER_BYTES:] = _JUNK
    return memory


@contextlib.contextmanager
def always_shared() -> Iterator[None]:
    """In this block, even tiny kernels are shared between the cores."""
    with (
        mock.patch.multiple(executable, _WORTH_A_CORE=1, _WORTH_A_THREAD=1),
        mock.patch.multiple(partition, _BARRIER=0, _BYTE=0.01, _HEAVY=0, _GOOD_ENOUGH=2),
    ):
        yield


@contextlib.contextmanager
def watched(target: machine.Target, parts: int = 1, backwards: bool = False) -> Iterator[None]:
    """Compile for a target in this block, and raise if any program writes outside its buffers.

    Even short products go in blocks, and even tiny kernels are cut into `parts`. `backwards` runs
    the parts in reverse, which exposes a missing barrier between the cores.
    """
    programs: list[Any] = []
    build, emit_phase = runtime.Program.__init__, drivers.emit_phase

    def build_and_note(program: Any, *args: Any) -> None:
        build(program, *args)
        programs.append(program)

    patches: list[Any] = [
        mock.patch.object(machine, "host", lambda: target._replace(cores=parts)),
        mock.patch.multiple(
            runtime, allocate=_fenced, compiled=executable.Executable, _SMALL=math.inf
        ),
        mock.patch.object(runtime.Program, "__init__", build_and_note),
        mock.patch.multiple(reduction_code, _BLOCK_BYTES=56, _SHORT_BLOCK=3),
        mock.patch.object(checkpoints, "_FEWEST_TERMS", 2),
        always_shared(),
        mock.patch.object(
            drivers, "emit_phase", lambda c, p, t: emit_phase(c, p[::-1] if backwards else p, t)
        ),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield
    for program in programs:
        gaps = np.ones(len(program.arena.memory.bytes), bool)
        for start, size in [(0, HEADER_BYTES), *program.executable.used]:
            gaps[start : start + size] = False
        if (program.arena.memory.bytes[gaps] != _JUNK).any():
            raise AssertionError("native code wrote outside its buffers")
