"""The switches that change how operations run. Each thread has its own."""

import functools
import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import Any, ParamSpec, TypeVar

from numpy import ndarray

from .op import Recordable

P = ParamSpec("P")
T = TypeVar("T")


class Scope:
    """One call of a Module, or of a function made of primitives. Diagrams group nodes by it."""

    __slots__ = ("operands", "owner", "parent")

    def __init__(self, owner: Any, parent: "Scope | None", operands: list) -> None:
        self.owner = owner  # the Module, the function's name, or the range of a scan's turns
        self.parent = parent
        # Its Tensors as nodes and its arrays as shapes, since the tape omits untracked ones.
        self.operands = operands


def scopes_of(scope: Scope | None) -> tuple[Scope, ...]:
    """A call and those round it, outermost first."""
    chain = []
    while scope is not None:
        chain.append(scope)
        scope = scope.parent
    return tuple(reversed(chain))


GRAD: ContextVar[bool] = ContextVar("grad", default=True)
SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)


@contextmanager
def setting(switch: ContextVar[T], value: T) -> Iterator[None]:
    token = switch.set(value)
    try:
        yield
    finally:
        switch.reset(token)


class GradMode:
    """A block, or a decorator, that turns the recording of operations on or off."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._tokens: list[Token[bool]] = []

    def __enter__(self) -> None:
        self._tokens.append(GRAD.set(self._is_enabled))

    def __exit__(self, *error: object) -> None:
        GRAD.reset(self._tokens.pop())

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            name = "enable_grad" if self._is_enabled else "no_grad"
            raise TypeError(
                f"{name} cannot decorate an async function; write `with tb.{name}():` inside it"
            )
        is_enabled = self._is_enabled

        def call(*args: Any, **options: Any) -> Any:
            with setting(GRAD, is_enabled):
                return function(*args, **options)

        def generate(*args: Any, **options: Any) -> Any:
            return (yield from _resumed_in_mode(call(*args, **options), is_enabled))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return functools.wraps(function)(wrapper)


def _resumed_in_mode(generator: Generator, is_enabled: bool) -> Generator:
    """The mode holds while the generator runs, and the caller's own holds between its items."""
    resume: Callable[[Any], Any] = generator.send
    message = None
    while True:
        try:
            with setting(GRAD, is_enabled):
                item = resume(message)
        except StopIteration as stop:
            return stop.value
        try:
            message = yield item
            resume = generator.send
        except BaseException as error:  # from throw() or close()
            resume, message = generator.throw, error


def no_grad() -> GradMode:
    """A block, or a decorator, in which operations are not recorded for backward."""
    return GradMode(False)


def enable_grad() -> GradMode:
    """A block, or a decorator, that undoes an enclosing no_grad."""
    return GradMode(True)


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
