"""Installing a profiling hook for one call, and leaving the interpreter just as it was."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
Hook = Callable[[FrameType, Any, Any], object]


class _Thread(threading.local):
    is_paused = is_collecting = False
    hook: Hook | None = None  # the one that is on, if it serves no profiler of the user's


THREAD = _Thread()


@contextmanager
def unwatched() -> Iterator[None]:
    before = THREAD.is_paused
    try:
        THREAD.is_paused = True
        yield
    finally:
        THREAD.is_paused = before


def at_full_speed(function: Callable[..., T], *args: Any) -> T:
    """Call code of the engine's that runs none of the user's. The hook would triple its time."""
    hook = sys.getprofile()
    if hook is None or hook is not THREAD.hook:
        return function(*args)
    try:
        sys.setprofile(None)
        return function(*args)
    finally:
        sys.setprofile(hook)


# The finalisers that the garbage collector runs, and its other callbacks, are no part of the
# function. These two go first and last among those callbacks.


def _first_callback(phase: str, info: dict) -> None:
    THREAD.is_collecting = True


def _last_callback(phase: str, info: dict) -> None:
    THREAD.is_collecting = phase == "start"


class Profiling:
    """`make_hook` is given any hook that was there before, to pass the events on to."""

    def __init__(self, make_hook: Callable[[Hook | None], Hook]) -> None:
        self._previous: Any = sys.getprofile()
        self._hook = make_hook(self._previous if callable(self._previous) else None)
        self._was_paused, self._own_hook = THREAD.is_paused, THREAD.hook
        # Ctrl-C may strike the hook while a finaliser runs, and Python would only report that.
        with unwatched():  # by an enclosing hook
            self._is_main = threading.current_thread() is threading.main_thread()
        self._report, self._swallowed = sys.unraisablehook, list[Any]()
        self._is_on = False
        self.was_whole = True  # whether the hook stayed until it was taken off

    def run(self, function: Callable[[], Any]) -> Any:
        try:
            try:
                self._put_on()
                return function()
            finally:
                self.was_whole = not self._is_on or sys.getprofile() is self._hook
                self._take_off()
        finally:
            self._take_off()  # again, in case Ctrl-C cut that short
            for unraisable in self._swallowed:
                if issubclass(unraisable.exc_type, KeyboardInterrupt):
                    raise unraisable.exc_value
                self._report(unraisable)

    def stop(self) -> None:
        """Let the rest of the call run at full speed, unless another hook is on top of this one."""
        is_paused = THREAD.is_paused
        if sys.getprofile() is self._hook:
            self._take_off()
            THREAD.is_paused = is_paused

    def _put_on(self) -> None:
        self._is_on = True
        if self._is_main:
            sys.unraisablehook = self._swallowed.append
        gc.callbacks.insert(0, _first_callback)
        gc.callbacks.append(_last_callback)
        THREAD.is_paused = THREAD.is_collecting = False
        THREAD.hook = self._hook if self._previous in (None, self._own_hook) else None
        sys.setprofile(self._hook)

    def _take_off(self) -> None:
        if not self._is_on:
            return
        sys.setprofile(None)
        THREAD.is_paused, THREAD.hook = self._was_paused, self._own_hook
        if self._is_main:
            sys.unraisablehook = self._report
        for callback in _first_callback, _last_callback:  # one of each: other threads have theirs
            with suppress(ValueError):
                gc.callbacks.remove(callback)
        if hasattr(self._previous, "enable"):  # cProfile's hook is in C, and only it can set that
            self._previous.enable()
        else:
            sys.setprofile(self._previous)
        self._is_on = False
