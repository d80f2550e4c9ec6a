"""Telling a user at a terminal why nothing seems to happen."""

import _thread
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 2.0  # seconds
_NOTICE = (
    "tinygrad_bp is still compiling. A Python loop is unrolled, so a long one takes a while; "
    "tb.scan compiles as quickly at any length."
)


@contextmanager
def noticing_delay(began: float) -> Iterator[None]:
    """A block that compiles. `began` is when tracing did, by time.perf_counter."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    is_busy = _thread.allocate_lock()

    def wait_and_tell() -> None:
        if not is_busy.acquire(timeout=max(began + _PATIENCE - time.perf_counter(), 0)):
            print(_NOTICE, file=sys.stderr, flush=True)

    with is_busy:
        _thread.start_new_thread(wait_and_tell, ())
        yield
