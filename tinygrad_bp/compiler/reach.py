"""Finding the Python values that a function can reach, and so might have read."""

import functools
import random
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..core import Op, Tensor

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
# Code in these packages reads nothing of the user's that it is not handed.
_LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "pandas", "sklearn", "matplotlib", "torch", "jax", "rich", "tqdm"),
    *("IPython", "pytest", "_pytest", "hypothesis"),
}
_OURS = __name__.partition(".")[0]
_OUR_MODELS = (f"{_OURS}.nn", f"{_OURS}.optim", f"{_OURS}.training")
# Python calls these without their names appearing in the code.
_IMPLICIT = {"__call__", "__getitem__", "__iter__", "__len__", "__enter__", "__wrapped__"}
# Code that mentions one of these may read any attribute.
_DYNAMIC = {"vars", "__dict__", "getattr", "attrgetter", "asdict", "astuple"}


class Place(NamedTuple):
    """Where a value was found: under a key or in an attribute of its owner."""

    owner: Any
    key: Any
    value: Any
    label: str


def is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN)


class Reach:
    """A walk through closures, globals, containers, and the attributes that the code names."""

    def __init__(self, roots: Any) -> None:
        self.items: list[Place] = []
        self.attributes: list[Place] = []
        self.containers: list[Any] = []
        self.arrays: list[tuple[Any, str]] = []
        self.generators: list[tuple[Any, str]] = []
        self.iterators: list[str] = []
        self.names = set(_IMPLICIT)
        self._seen: dict[int, Any] = {}
        self._queue = deque([(roots, "an argument")])
        self._unnamed: list[Place] = []  # attributes that no code has mentioned yet
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            self._follow_named_attributes()

    def _follow(self, value: Any, label: str) -> None:
        if not isinstance(value, (*_PLAIN, Tensor)):
            self._queue.append((value, label))

    def _watch(self, places: list[Place], place: Place) -> None:
        places.append(place)
        self._follow(place.value, place.label)

    def _visit(self, value: Any, label: str) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        match value:
            case types.FunctionType():
                self._function(value)
            case types.MethodType() | types.BuiltinMethodType():
                self._follow(getattr(value, "__func__", None), label)
                self._follow(value.__self__, label)
            case functools.partial():
                self._follow((value.func, value.args, value.keywords), label)
            case property():
                self._follow((value.fget, value.fset), label)
            case staticmethod() | classmethod():
                self._follow(value.__func__, label)
            case Op():
                self._follow(value.rules, label)
            case np.random.Generator() | np.random.RandomState() | random.Random():
                self.generators.append((value, label))
            case types.ModuleType() | type():
                self._namespace(value)
            case _ if hasattr(type(value), "__array__") and _is_library(type(value).__module__):
                self.arrays.append((value, label))
            case _:
                self._contents(value, label)
                self._instance(value, label)

    def _function(self, function: types.FunctionType) -> None:
        module = function.__globals__.get("__name__", "")
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell may still be empty
                self._watch(self.attributes, Place(cell, "cell_contents", cell.cell_contents, name))
        if _is_library(module):
            return
        names = set(_names(code))
        self.names |= names
        self._follow((function.__defaults__, function.__kwdefaults__), function.__name__)
        self._note_attributes(function, vars(function), function.__name__)
        if not module.startswith(_OUR_MODELS):
            for name in names & function.__globals__.keys():
                scope = function.__globals__
                self._watch(self.items, Place(scope, name, scope[name], name))
            # A module that the function imports for itself.
            self._follow(tuple(sys.modules[name] for name in names & sys.modules.keys()), "")

    def _namespace(self, owner: type | types.ModuleType) -> None:
        if isinstance(owner, type):
            self._follow(owner.__bases__, owner.__name__)
        if not _is_library(owner.__module__ if isinstance(owner, type) else owner.__name__):
            self._note_attributes(owner, vars(owner), owner.__name__)
        elif owner in (np, np.random, random):
            # The global generators, which these modules' functions draw from.
            shared = np.random.rand if owner is not random else random.random
            self._unnamed.append(
                Place(None, "random" if owner is np else "__call__", shared, "random")
            )

    def _contents(self, value: Any, label: str) -> None:
        if isinstance(value, dict | list | set | deque):
            self.containers.append(value)
        if isinstance(value, dict | list | deque):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._watch(self.items, Place(value, key, item, f"{label}[{key!r}]"))
        elif isinstance(value, tuple | set | frozenset):
            for item in value:
                self._follow(item, label)
        elif isinstance(value, Iterator):
            self.iterators.append(label)

    def _instance(self, value: Any, label: str) -> None:
        kind = type(value)
        self._follow(kind, label)
        attributes = dict(getattr(value, "__dict__", {}))
        if isinstance(getattr(value, "__dict__", None), dict):
            self.containers.append(vars(value))  # a new attribute may hide the class's
        if not _is_library(kind.__module__):
            for base in kind.__mro__:
                for name, member in vars(base).items():
                    if isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                        attributes[name] = getattr(value, name)
        elif isinstance(value, Mapping | Sequence):
            self.names |= attributes.keys()  # library code will read what it wraps
        self._note_attributes(value, attributes, label)

    def _note_attributes(self, owner: Any, attributes: Mapping[str, Any], label: str) -> None:
        self._unnamed += [Place(owner, k, v, f"{label}.{k}") for k, v in attributes.items()]

    def _follow_named_attributes(self) -> None:
        dynamic = bool(self.names & _DYNAMIC)
        waiting, self._unnamed = self._unnamed, []
        for place in waiting:
            owner, name, value, _ = place
            is_namespace = isinstance(owner, type | types.ModuleType | None)
            if name not in self.names and (is_namespace or not dynamic):
                self._unnamed.append(place)
            elif owner is None or (isinstance(owner, type) and hasattr(value, "__get__")):
                self._follow(value, place.label)
            else:
                self._watch(self.attributes, place)


def _is_library(module: str | None) -> bool:
    module = module or ""
    package = module.partition(".")[0]
    return package in _LIBRARIES or (package == _OURS and not module.startswith(_OUR_MODELS))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant
