"""Private copies of a user's functions, classes and objects, in which some values are swapped.

A copied function has its own globals, so its `math` can be another one without any effect on the
user's module, or on a thread that is running the original.
"""

import abc
import builtins
import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..core.trees import children
from .slots import MOST_ARRAYS, is_library, members

Swap = Callable[[Any], Any]
# A copied class has storage of its own, and must not close what the original still holds open.
_NOT_COPIED = ("__dict__", "__weakref__", "__slots__", "__del__")


class _Copied(NamedTuple):
    original: Any  # kept, so that no other object takes its id
    clone: Any


class Cloner:
    """Call it on anything to get that thing's copy. `swap` returns a stand-in, or its argument."""

    def __init__(self, swap: Swap) -> None:
        self._swap = swap
        self._made: dict[int, _Copied] = {}
        self._builtins = vars(builtins) | {
            "float": swap(float),
            "__import__": lambda *args, **options: self(__import__(*args, **options)),
        }
        self._globals: dict[int, dict[str, Any]] = {}

    def __call__(self, item: Any) -> Any:
        if id(item) not in self._made:
            swapped = self._swap(item)
            self._keep(item, self._copy(item) if swapped is item else swapped)
        return self._made[id(item)].clone

    def _keep(self, item: Any, clone: Any) -> Any:
        """Called before a copy is filled in, since its parts may lead back to it."""
        self._made[id(item)] = _Copied(item, clone)
        return clone

    def _copy(self, item: Any) -> Any:
        match item:
            case FunctionType() if not is_library(item.__globals__.get("__name__", "")):
                return self._function(item)
            case type():
                plain = type(item) in (type, abc.ABCMeta) and not is_library(item.__module__)
                return self._class(item) if plain else item
            case ModuleType():
                return _Module(item, self)
            case CellType():
                cell = self._keep(item, CellType())
                with contextlib.suppress(ValueError):  # not yet assigned
                    cell.cell_contents = self(item.cell_contents)
                return cell
            case MethodType():
                return MethodType(self(item.__func__), self(item.__self__))
            case staticmethod() | classmethod():
                return type(item)(self(item.__func__))
            case property():
                return property(self(item.fget), self(item.fset))
            case functools.partial():
                return functools.partial(self(item.func), *self(item.args), **self(item.keywords))
            case np.vectorize():
                return np.vectorize(self(item.pyfunc), [object])
            case tuple() if type(item) is tuple or hasattr(item, "_fields"):
                return tuple.__new__(type(item), map(self, item))
            case list() | dict():
                clone = self._keep(item, copy.copy(item))
                if len(item) <= MOST_ARRAYS:  # a longer one is data
                    for key, child in children(item):
                        clone[key] = self(child)
                return clone
        return self._instance(item)

    def _function(self, item: FunctionType) -> FunctionType:
        space = self._globals.setdefault(id(item.__globals__), {"__builtins__": self._builtins})
        clone = FunctionType(item.__code__, space, closure=self(item.__closure__))
        self._keep(item, clone)
        clone.__defaults__, clone.__kwdefaults__ = self((item.__defaults__, item.__kwdefaults__))
        for name in _names(item.__code__) & item.__globals__.keys():
            space[name] = self(item.__globals__[name])
        return clone

    def _class(self, item: type) -> type:
        bases = self(item.__bases__)
        if id(item) in self._made:  # a method of a base has named it
            return self(item)
        clone = self._keep(item, type(item)(item.__name__, bases, {}))
        for name, value in vars(item).items():
            if not (inspect.ismemberdescriptor(value) or name in _NOT_COPIED):
                setattr(clone, name, self(value))
        return clone

    def _instance(self, item: Any) -> Any:
        kind: Any = type(item) if is_library(type(item).__module__) else self(type(item))
        if id(item) in self._made:  # one of its methods has named it
            return self(item)
        if kind is type(item) and not isinstance(item, SimpleNamespace):
            return item
        clone = self._keep(item, kind.__new__(kind))
        for key, child in members(item):
            object.__setattr__(clone, key, self(child))
        return clone


class _Module:
    def __init__(self, module: ModuleType, clone: Cloner) -> None:
        self._module, self._clone = module, clone

    def __getattr__(self, name: str) -> Any:
        return self._clone(getattr(self._module, name))


def _names(code: CodeType) -> set[str]:
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)
