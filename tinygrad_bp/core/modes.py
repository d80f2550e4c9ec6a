"""The switches that change how operations run. Each thread has its own."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from numpy import ndarray

from .op import Recordable

P = ParamSpec("P")
T = TypeVar("T")


class Scope:
    """One call of a Module, or of a function made of primitives. Diagrams group nodes by it."""

    __slots__ = ("operands", "owner", "parent")

    def __init__(self, owner: Any, parent: "Scope | None", operands: list) -> None:
        self.owner = owner  # the Module, or the function's name
        self.parent = parent
        # Its Tensors as nodes and its arrays as shapes, since the tape omits untracked ones.
        self.operands = operands


GRAD: ContextVar[bool] = ContextVar("grad", default=True)
SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)


@contextmanager
def setting(switch: ContextVar[T], value: T) -> Iterator[None]:
    token = switch.set(value)
    try:
        yield
    finally:
        switch.reset(token)


def no_grad() -> AbstractContextManager[None]:
    """A block, or a decorator, in which operations are not recorded for backward."""
    return setting(GRAD, False)


def enable_grad() -> AbstractContextManager[None]:
    """A block, or a decorator, that undoes an enclosing no_grad."""
    return setting(GRAD, True)


def call_in_scope(owner: Any, function: Callable[..., T], args: tuple, options: dict) -> T:
    operands = []
    for arg in (*args, *options.values()) if options else args:
        if isinstance(arg, Recordable):
            operands.append(arg.node)  # type: ignore[attr-defined]
        elif type(arg) is ndarray:
            operands.append(arg.shape)
    token = SCOPE.set(Scope(owner, SCOPE.get(), operands))
    try:
        return function(*args, **options)
    finally:
        SCOPE.reset(token)


def composite(function: Callable[P, T], name: str | None = None) -> Callable[P, T]:
    """Decorate a function made of primitives, so that diagrams show it as one operation."""
    label = name or function.__name__

    @functools.wraps(function)
    def scoped(*args: P.args, **options: P.kwargs) -> T:
        return call_in_scope(label, function, args, options)

    return scoped
