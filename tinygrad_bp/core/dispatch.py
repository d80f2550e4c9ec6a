"""Which of our functions a NumPy call runs when it is given a Tensor."""

from collections.abc import Callable
from typing import Any, TypeVar

from .modes import composite

F = TypeVar("F", bound=Callable[..., Any])

# Each NumPy function or ufunc that accepts Tensors, and what it runs on them.
NUMPY: dict[Any, Callable[..., Any]] = {}


def implements(*functions: Any) -> Callable[[F], F]:
    """Make NumPy functions run the decorated one whenever they are given a Tensor."""

    def register(implementation: F) -> F:
        # Python's error for an argument that we do not take then names the user's call.
        implementation.__qualname__ = f"on Tensors, {functions[0].__name__}"
        for function in functions:
            NUMPY[function] = composite(implementation, function.__name__)
        return implementation

    return register


def implementation_of(function: Any) -> Callable[..., Any]:
    if function not in NUMPY:
        raise TypeError(
            f"{getattr(function, '__module__', 'numpy')}.{function.__name__} is not supported on "
            "Tensors. Compose it from supported calls, define it with tb.primitive, or apply it "
            "to t.numpy() if it needs no gradient."
        )
    return NUMPY[function]
