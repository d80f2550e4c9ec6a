"""The code of loops and branches."""

from collections.abc import Callable

from .arena_header import UNPOLLED_WORK, status
from .callback import emit_poll
from .kernels import Begin, ForEach, If, While
from .llvm_ir import BOOL, INDEX, Function, Index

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
                has_failed = status(code) != 0
                leave_if(has_failed | ~code.load(pointer, BOOL))
                body()
                _poll_now_and_then(code, size)
        case If():
            with code.when(code.load(pointer, BOOL).name):
                body()


def _poll_now_and_then(code: Function, size: int) -> None:
    """A loop that may never end must let Python take Ctrl-C."""
    counter = code.offset("%arena", UNPOLLED_WORK)
    done = code.load(counter, INDEX) + size
    code.store(counter, done)
    with code.when((done > _POLL_EVERY).name):
        code.store(counter, code.constant(0, INDEX))
        emit_poll(code)
