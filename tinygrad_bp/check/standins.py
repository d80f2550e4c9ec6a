"""Getting a graph out of code that cannot carry Tensors, such as loops with math.exp.

For one call, the names that the user's functions read are bound to stand-ins that record. The
graph is never the judge of a gradient. It only serves to name a mistake, and only if it agrees with
finite differences.
"""

import contextlib
import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..core import Op, Tensor
from ..core import primitives as ops
from ..core.tape import Node
from .slots import LIBRARIES, is_record

Swap = Callable[[Any], Any]
Binding = tuple[Callable[[Any], Any], Any]
MOST_OPERATIONS = 200_000


class Budget:
    """What the Scalars of one run share."""

    def __init__(self, rectify: bool) -> None:
        self.left = MOST_OPERATIONS
        self.rectify = rectify


def _apply(op: Op, *args: Any) -> Any:
    if any(isinstance(arg, np.ndarray) for arg in args):
        return NotImplemented  # NumPy then goes element by element
    values = [arg.value if type(arg) is Scalar else np.float64(arg) for arg in args]
    value = op.forward(*values)
    budget = next((arg.budget for arg in args if type(arg) is Scalar), None)
    if budget is None:
        return value
    budget.left -= 1
    if budget.left < 0:
        raise MemoryError("too many operations to record one by one")
    result = Scalar(value, budget)
    node = result.node
    node.op, node.params, node.arrays = op, {}, [value, *values]
    node.parents = [arg.node if type(arg) is Scalar else None for arg in args]
    return result


def _operators(op: Op) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return lambda self, other: _apply(op, self, other), lambda self, other: _apply(op, other, self)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: "Scalar", other: Any) -> Any:
        if self.budget.rectify and isinstance(other, int | float) and other == 0:
            # `z if z > 0 else 0` would drop a dead unit from the graph. So z turns into relu(z)
            # and claims to be positive, which gives the same value however the ReLU is written.
            rectified = _apply(ops.relu, self)
            self.value, self.node = rectified.value, rectified.node
            return compare(1, 0)
        return compare(self.value, other.value if type(other) is Scalar else other)

    return method


class Scalar:
    """One number on the tape. Unlike a Tensor, it can live in a list or a NumPy array."""

    __slots__ = ("budget", "node", "value")

    def __init__(self, value: Any, budget: Budget) -> None:
        self.value, self.budget, self.node = value, budget, Node(value, True)

    __add__, __radd__ = _operators(ops.add)
    __sub__, __rsub__ = _operators(ops.subtract)
    __mul__, __rmul__ = _operators(ops.multiply)
    __truediv__, __rtruediv__ = _operators(ops.divide)
    __pow__, __rpow__ = _operators(ops.power)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return _apply(ops.negative, self)

    def __abs__(self) -> Any:
        return _apply(ops.absolute, self)

    def __float__(self) -> float:
        return float(self.value)

    def item(self) -> "Scalar":
        return self

    sum = mean = item


class _Float:
    """`float`, except that it lets a recorded number through. As a dtype, it means object."""

    def __new__(cls, value: Any = 0.0) -> Any:
        if isinstance(value, np.ndarray):
            value = value.item()
        return value if isinstance(value, Scalar | Tensor) else float(value)


class _TensorFloat(_Float):
    dtype = np.dtype(np.float64)


class _Dotting(np.ndarray):
    """`array.dot(tensor)` bypasses NumPy's dispatch, but np.dot does not."""

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)


class _Module:
    def __init__(self, module: ModuleType, swap: Swap) -> None:
        self._module, self._swap = module, swap

    def __getattr__(self, name: str) -> Any:
        found = self._swap(getattr(self._module, name))
        setattr(self, name, found)
        return found


def for_tensors(value: Any) -> Any:
    """The stand-in for a value, in a run whose weights are Tensors."""
    if value is float:
        return _TensorFloat
    if type(value) is np.ndarray:
        return value.copy().view(_Dotting)
    return ops.sigmoid if _function_name(value) == "expit" else _inside(value, for_tensors)


_FUNCTIONS = {op.name: op for op in ops.NUMPY.values() if isinstance(op, Op) and op.rules}
_FUNCTIONS |= {"expit": ops.sigmoid, "pow": ops.power, "fabs": ops.absolute, "atan": ops.arctan}
_MAKERS = (np.zeros, np.ones, np.empty, np.full, np.zeros_like, np.ones_like, np.empty_like)


def for_scalars(value: Any) -> Any:
    """The stand-in for a value, in a run whose weights are made of Scalars."""
    if value is float or value is np.float64 or value is np.float32:
        return _Float
    if value is math.fsum:
        return sum
    if any(value is maker for maker in _MAKERS):
        return lambda *args, **options: for_scalars(value(*args, **options))
    if isinstance(value, np.ndarray):
        return value.astype(object) if value.dtype.kind == "f" else value
    if op := _FUNCTIONS.get(_function_name(value)):
        return np.frompyfunc(functools.partial(_apply, op), len(op.rules), 1)
    return _inside(value, for_scalars)


def _function_name(value: Any) -> str:
    return value.__name__ if isinstance(value, np.ufunc) or inspect.isbuiltin(value) else ""


def _inside(value: Any, swap: Swap) -> Any:
    if inspect.ismodule(value) and value.__name__ in ("math", "numpy", "scipy", "scipy.special"):
        return _Module(value, swap)
    return tuple(map(swap, value)) if type(value) is tuple else value


@contextlib.contextmanager
def standing_in(roots: Iterable[Any], swap: Swap) -> Iterator[None]:
    """Swap what the user's code reads from its surroundings, then put it all back."""
    with contextlib.ExitStack() as undo:
        for write, old in list(_bindings(roots)):
            if (new := swap(old)) is not old:
                write(new)
                undo.callback(write, old)
        yield


def _bindings(roots: Iterable[Any]) -> Iterator[Binding]:
    """Each value that the code can reach, with a function that replaces it."""
    stack, seen = list(roots), {}
    while stack:
        item = stack.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        found: list[Binding] = []
        if isinstance(item, FunctionType) and _is_users(item):
            found, names = list(_read_by(item)), _names(item.__code__)
            modules = [vars(value) for _, value in found if inspect.ismodule(value)]
            stack += [module.get(name) for module in modules for name in names]
        elif isinstance(item, functools.partial):
            stack += [item.func, *item.args, *item.keywords.values()]
        elif inspect.ismethod(item) or isinstance(item, staticmethod | classmethod):
            stack += [item.__func__, getattr(item, "__self__", None)]
        elif isinstance(item, np.vectorize):
            stack.append(item.pyfunc)
        elif inspect.isclass(item):
            stack += [*item.__bases__, *vars(item).values()]
        elif isinstance(item, tuple):
            stack += item
        elif isinstance(item, dict) or is_record(item):
            space = item if isinstance(item, dict) else getattr(item, "__dict__", {})
            found = [(functools.partial(space.__setitem__, key), space[key]) for key in space]
            stack.append(type(item))
        stack += [value for _, value in found]
        yield from found


def _is_users(function: FunctionType) -> bool:
    package = function.__globals__.get("__name__", "").partition(".")[0]
    return package not in LIBRARIES and package not in sys.stdlib_module_names


def _read_by(function: FunctionType) -> Iterator[Binding]:
    space = function.__globals__

    def shadow_float(value: Any) -> None:
        space["float"] = value
        if value is float:
            del space["float"]

    for name in _names(function.__code__):
        if name in space:
            yield functools.partial(space.__setitem__, name), space[name]
        elif name == "float":
            yield shadow_float, float
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            yield functools.partial(setattr, cell, "cell_contents"), cell.cell_contents
    yield functools.partial(setattr, function, "__defaults__"), function.__defaults__


def _names(code: CodeType) -> set[str]:
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)
