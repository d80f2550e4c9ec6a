"""Which of our functions a NumPy call runs when it is given a Tensor."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .alternatives import advice_for
from .callers import is_scipy_ufunc, public_name, running_scipy_call
from .evaluator import EVALUATOR
from .modes import composite
from .op import Recordable
from .sharing import Copying
from .trees import leaves, tree_map

F = TypeVar("F", bound=Callable[..., Any])

# Each NumPy function or ufunc that accepts Tensors, and what it runs on them.
NUMPY: dict[Any, Callable[..., Any]] = {}
# Likewise the ufuncs of scipy.special, by name, since SciPy is slow to import.
SCIPY_SPECIAL: dict[str, Callable[..., Any]] = {}


def implements(*functions: Any, shares: bool = False) -> Callable[[F], F]:
    """Make NumPy functions run the decorated one whenever they are given a Tensor.

    `shares` says that NumPy's result may be a view of the argument.
    """

    def register(implementation: F) -> F:
        # Python's error for an argument that we do not take then names the user's call.
        implementation.__qualname__ = f"on Tensors, {functions[0].__name__}"
        for function in functions:
            name = function.__name__
            NUMPY[function] = composite(implementation, name if shares else Copying(name))
        return implementation

    return register


def implementation_of(function: Any) -> Callable[..., Any]:
    if function in NUMPY:
        return NUMPY[function]
    if function.__name__ in SCIPY_SPECIAL and is_scipy_ufunc(function):
        return SCIPY_SPECIAL[function.__name__]
    return unsupported(function, public_name(function))


def unsupported(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A call with no rules runs on the bare values, provided that no gradient is lost by it."""

    def call(*args: Any, **options: Any) -> Any:
        tensors: list = [x for x in leaves((args, options)) if isinstance(x, Recordable)]
        # ufunc.at would update a copy. With no Tensor here, `like=` asks for one as the result.
        needs_tensor = function.__name__ == "at" or not tensors
        if running_scipy_call() is None:  # or else Tensor.__array__ names that call
            if needs_tensor or any(tensor.requires_grad for tensor in tensors):
                raise TypeError(f"{name} is not supported on Tensors. {advice_for(name)}")
            action = f"calls {name}, which reads a Tensor's value"
            EVALUATOR.get().note_unrepeatable(action, advice_for(name))
        return on_arrays(function)(*args, **options)

    return call


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function on its Tensors' bare values. One that has a graph refuses to give them."""

    def bare(value: Any) -> Any:
        if not isinstance(value, Recordable):
            return value
        array = np.asarray(value)
        array.flags.writeable = False  # it is a copy, so a write to it would be lost
        return array

    return lambda *args, **options: function(*tree_map(bare, args), **tree_map(bare, options))
