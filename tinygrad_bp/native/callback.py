"""The way from machine code back into Python: for ops with no native form, and for Ctrl-C."""

import ctypes
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from ..graph.graph import computed
from .arena_header import CALLBACK, set_status, status
from .cursor import Cursor
from .kernels import Forward
from .llvm_ir import BYTE, INDEX, Function

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.POINTER(ctypes.c_int64))


def emit_poll(code: Function) -> None:
    """Let Python take any signal that is waiting."""
    _emit_callback(code, "null")


def emit_forward(start: Cursor, work: Forward) -> None:
    """Have Python run an op. The request holds its number, and where its operands lie."""
    code = start.code
    base = code.value("ptrtoint ptr %arena to i64", INDEX)
    fields = [code.constant(len(code.module.requests), INDEX)]
    result, _workspace, *args = start.addresses
    for pointer, _ in [result, *args]:
        fields.append(code.value(f"ptrtoint ptr {pointer} to i64", INDEX) - base)
    code.module.requests.append(work)
    request = code.emit(f"alloca i64, i64 {len(fields)}")
    for i, field in enumerate(fields):
        code.store(code.offset(request, i * INDEX.itemsize), field)
    _emit_callback(code, request)


def _emit_callback(code: Function, request: str) -> None:
    # After a failure the arena holds junk, which no function should be given.
    with code.when((status(code) == 0).name):
        callback = code.emit(f"load ptr, ptr {code.offset('%arena', CALLBACK)}")
        set_status(code, code.value(f"call i8 {callback}(ptr {request})", BYTE))


class Callback:
    """One program's end in Python. If an op raises, the step fails as it does on a bad index."""

    def __init__(self, requests: Sequence[Forward]) -> None:
        self._server = _Server(requests)
        answers = self._server.answers()
        next(answers)
        self._function = _SIGNATURE(answers.send)

    def install(self, memory: np.ndarray) -> None:
        address = ctypes.cast(self._function, ctypes.c_void_p).value
        np.ndarray((), np.uintp, memory, CALLBACK)[...] = address

    @np.errstate(all="ignore")
    def run(self, memory: np.ndarray, work: Callable[[], int]) -> int:
        server = self._server
        try:
            server.memory = memory
            return work()
        finally:
            server.memory = None
            if server.interrupts:
                raise server.interrupts.pop()


class _Server:
    def __init__(self, requests: Sequence[Forward]) -> None:
        self._requests = requests
        self.memory: Any = None
        self.interrupts: list[BaseException] = []

    def answers(self) -> Generator[int, Any, None]:
        """A generator resumes inside its `try`. A function would be interrupted before that."""
        answer = 0
        while True:
            try:
                while True:
                    request = yield answer
                    answer = self._serve(request) if request else 0
            except GeneratorExit:
                raise
            except BaseException as error:
                self.interrupts.append(error)
                answer = 1

    def _serve(self, request: Any) -> int:
        var = self._requests[request[0]].var
        out, *args = (
            np.ndarray(form.shape, form.dtype, self.memory, request[i])
            for i, form in enumerate([var, *var.args], 1)
        )
        try:
            out[...] = computed(var, args)
        except Exception:  # Python meets it again, in its right place
            return 1
        return 0
