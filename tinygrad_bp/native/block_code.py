"""The code of loops and branches."""

import ctypes
from collections.abc import Callable, Iterator

from .kernels import Begin, ForEach, If, While
from .llvm_ir import BOOL, BYTE, INDEX, Function, Index

# In the arena's header, after its status byte.
POLL_OFFSET, _WORK_OFFSET = 8, 16
_POLL_EVERY = 10**8  # elements of work, some hundredths of a second


def emit_block(code: Function, work: Begin, offset: int, body: Callable[[], None]) -> None:
    """`offset` is that of the loop's counter, or of the condition."""
    pointer = code.offset("%arena", offset)
    match work:
        case ForEach(length, reverse):

            def one_step(i: Index) -> None:
                number = length - 1 - i if reverse else i
                code.store(pointer, code.constant(0, INDEX) + number)
                body()

            code.repeat(length, one_step)
        case While(size):
            with code.loop() as leave_if:
                has_failed = code.load("%arena", BYTE) != 0
                leave_if(has_failed | ~code.load(pointer, BOOL))
                body()
                _poll_now_and_then(code, size)
        case If():
            with code.when(code.load(pointer, BOOL).name):
                body()


def _poll_now_and_then(code: Function, size: int) -> None:
    counter = code.offset("%arena", _WORK_OFFSET)
    done = code.load(counter, INDEX) + size
    code.store(counter, done)
    with code.when((done > _POLL_EVERY).name):
        code.store(counter, code.constant(0, INDEX))
        poll = code.emit(f"load ptr, ptr {code.offset('%arena', POLL_OFFSET)}")
        code.store("%arena", code.value(f"call i8 {poll}()", BYTE) | code.load("%arena", BYTE))


class Poll:
    """What a loop that may never end calls now and then, so that Python can take Ctrl-C."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        answers = _answers(self.errors)
        next(answers)
        # A generator resumes inside its `try`. A function would be interrupted before it got there.
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int8)(answers.__next__)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value


def _answers(errors: list[BaseException]) -> Iterator[int]:
    while True:
        try:
            while True:
                yield 1 if errors else 0
        except GeneratorExit:
            raise
        except BaseException as error:
            errors.append(error)
