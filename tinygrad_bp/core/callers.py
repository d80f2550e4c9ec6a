"""The public name of the call that has led to a Tensor, for error messages."""

import itertools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

OURS = __name__.partition(".")[0]
_LIBRARIES = {"scipy", "numpy", "functools", "contextlib"}


def is_scipy_ufunc(function: Any) -> bool:
    """They have no `__module__`. If SciPy has not been imported, nobody can hold one."""
    return getattr(sys.modules.get("scipy.special"), function.__name__, None) is function


def public_name(function: Any) -> str:
    module = "scipy.special" if is_scipy_ufunc(function) else getattr(function, "__module__", None)
    return f"{module or 'numpy'}.{function.__name__}"


def running_scipy_call() -> str | None:
    """The function of SciPy's that the user has called, if it is SciPy that has called us."""
    outside = itertools.dropwhile(lambda frame: _package(frame) == OURS, _stack())
    frames = list(itertools.takewhile(lambda frame: _package(frame) in _LIBRARIES, outside))
    names = (name for frame in reversed(frames) for name in _public_names(frame))
    return next(names, None)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _package(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]


def _public_names(frame: FrameType) -> Iterator[str]:
    """What SciPy exports of this frame's object, its function, or a function that it wraps."""
    code, variables = frame.f_code, frame.f_locals
    if "self" in variables:
        owner = variables["self"]
        kind = type(getattr(owner, "dist", owner))  # a frozen distribution holds the general one
        name = kind.__name__.removesuffix("_gen").removesuffix("_frozen")
        method = "" if code.co_name.startswith("_") else f".{code.co_name}"
        yield from (found + method for found in _exported(kind.__module__, name))
    yield from _exported(module_of(frame), code.co_name)
    for wrapped in filter(callable, map(variables.get, code.co_freevars)):
        yield from _exported(getattr(wrapped, "__module__", ""), getattr(wrapped, "__name__", ""))


def _exported(module: str | None, name: str) -> Iterator[str]:
    public = (module or "").partition("._")[0]
    if public.startswith("scipy.") and name in getattr(sys.modules.get(public), "__all__", ()):
        yield f"{public}.{name}"
