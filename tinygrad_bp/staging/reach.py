"""Finding the Python values that a function can reach, and so might have read."""

import dis
import functools
import keyword
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Op, Tensor
from ..core.trees import leaves

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
# Code in these packages reads nothing of the user's that it is not handed.
_LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "pandas", "sklearn", "matplotlib", "torch", "jax", "rich", "tqdm"),
    *("IPython", "pytest", "_pytest", "hypothesis"),
}
_OURS = __name__.partition(".")[0]
_OUR_MODELS = (f"{_OURS}.nn", f"{_OURS}.optim", f"{_OURS}.training")
# Python calls special methods without their names appearing in the code. These name every field
# of an object, so following them would watch far more than a step reads.
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_UNFOLLOWED = {*_CONSTRUCTORS, "__repr__", "__str__", "__eq__", "__hash__", "__setattr__"}
# Code that mentions one of these may read any attribute.
_DYNAMIC = {"vars", "__dict__", "getattr", "attrgetter", "asdict", "astuple"}


@dataclass
class Attribute:
    """Where a value was found."""

    owner: Any
    key: Any
    value: Any
    label: str

    def get(self) -> Any:
        return getattr(self.owner, self.key)

    def put(self, value: Any) -> None:
        setattr(self.owner, self.key, value)

    def source(self, name: Callable[[Any], str]) -> str:
        """Python code for `get`. `name` gives a variable that stands for any object."""
        if self.key.isascii() and self.key.isidentifier() and not keyword.iskeyword(self.key):
            return f"{name(self.owner)}.{self.key}"
        return f"getattr({name(self.owner)}, {name(self.key)})"


class Item(Attribute):
    @property
    def container(self) -> Any:
        return self.owner

    def get(self) -> Any:
        return self.container[self.key]

    def put(self, value: Any) -> None:
        self.owner[self.key] = value

    def source(self, name: Callable[[Any], str]) -> str:
        return f"{name(self.container)}[{name(self.key)}]"


class Member(Item):
    """An attribute of a class, read without the binding that makes a new method each time."""

    @property
    def container(self) -> Any:
        return vars(self.owner)

    put = Attribute.put


def is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN)


def is_table(value: Any) -> bool:
    """Whether this is an array of NumPy's or of pandas'."""
    is_pandas = type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy")
    return is_pandas or isinstance(value, np.ndarray)


class Reach:
    """A walk through closures, globals, containers, and the attributes that the code names."""

    def __init__(self, roots: Any) -> None:
        self.places: list[Attribute] = []
        self.containers: list[Any] = []
        self.tensors: list[Tensor] = []
        self.arrays: list[tuple[Any, str]] = []
        self.generators: list[tuple[Any, str]] = []
        self.iterators: list[tuple[Iterator, str]] = []
        self.names = {"__wrapped__"}
        self.has_user_code = False
        self._seen: dict[int, Any] = {}
        self._classes: set[type] = set()
        self._queue = deque([(roots, "")])
        self._unnamed: list[Attribute] = []  # attributes that no code has mentioned yet
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            self._watch_named_attributes()

    def _follow(self, value: Any, label: str) -> None:
        if not is_plain(value):
            self._queue.append((value, label))

    def _watch(self, place: Attribute) -> None:
        self.places.append(place)
        self._follow(place.value, place.label)

    def _visit(self, value: Any, label: str) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        match value:
            case Tensor():
                self.tensors.append(value)
                flag = value.node.requires_grad
                self._watch(Attribute(value.node, "requires_grad", flag, f"{label}.requires_grad"))
            case types.FunctionType():
                self._function(value)
            case types.MethodType() | types.BuiltinMethodType():
                self._follow((getattr(value, "__func__", None), value.__self__), label)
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
            case types.ModuleType():
                if not _is_library(value.__name__):
                    self._note_attributes(value, vars(value), value.__name__)
            case type():
                self._class(value)
                self._follow(tuple(getattr(value, name, None) for name in _CONSTRUCTORS), label)
            case _ if is_table(value):
                self.arrays.append((value, label))
            case _:
                self._contents(value, label)
                self._instance(value, label)

    def _function(self, function: types.FunctionType) -> None:
        code, scope, label = function.__code__, function.__globals__, function.__name__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell may still be empty
                self._watch(Attribute(cell, "cell_contents", cell.cell_contents, name))
        module = scope.get("__name__", "")
        if _is_library(module):
            return
        names, global_names = _names(code)
        self.names |= names
        if module.startswith(_OUR_MODELS):
            return
        self.has_user_code = True
        self.places.append(Attribute(function, "__code__", code, label))  # notebooks reload it
        self._follow((function.__defaults__, function.__kwdefaults__), label)
        self._note_attributes(function, vars(function), label)
        for name in sorted((names if "globals" in names else global_names) & scope.keys()):
            self._watch(Item(scope, name, scope[name], name))
        # Modules that the function imports for itself, and the generators that modules hide.
        self._follow(tuple(sys.modules[name] for name in names & sys.modules.keys()), label)
        used = (scope.get(name) for name in global_names)
        modules = {module.__name__ for module in used if isinstance(module, types.ModuleType)}
        if (names | modules) & {"random", "numpy.random", "rvs"}:
            self._follow(random.random, "random")
            self._follow(np.random.rand, "np.random")

    def _class(self, kind: type) -> None:
        for base in set(kind.__mro__) - self._classes:
            self._classes.add(base)
            if not _is_library(base.__module__):
                members = vars(base)
                self._unnamed += [
                    Member(base, k, v, f"{base.__name__}.{k}") for k, v in members.items()
                ]
                self.names |= {k for k, v in members.items() if _is_special_method(k, v)}

    def _contents(self, value: Any, label: str) -> None:
        if isinstance(value, dict | list | set | deque):
            self.containers.append(value)
        if isinstance(value, dict | list | deque | types.MappingProxyType):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                self._follow(key, label)
                self._watch(Item(value, key, item, f"{label}[{key!r}]" if is_plain(key) else label))
        elif isinstance(value, tuple | set | frozenset):
            for item in value:
                self._follow(item, label)
        elif isinstance(value, MappingView):
            self._follow(getattr(value, "mapping", None), label)
        elif isinstance(value, Iterator):
            self.iterators.append((value, label))

    def _instance(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind.__module__.startswith(__package__):  # a jitted function, and not its machinery
            self._follow(getattr(value, "__wrapped__", None), label)
            return
        self._class(kind)
        attributes: dict[str, Any] = {}
        if kind.__dictoffset__ and isinstance(vars(value), dict):
            attributes |= vars(value)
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
        prefix = f"{label}." if label else ""
        self._unnamed += [Attribute(owner, k, v, prefix + k) for k, v in attributes.items()]

    def _watch_named_attributes(self) -> None:
        dynamic = bool(self.names & _DYNAMIC)
        waiting, self._unnamed = self._unnamed, []
        for place in waiting:
            if isinstance(place, Member):
                wanted = place.key in self.names and place.key not in _UNFOLLOWED
                if wanted and place.owner.__module__.startswith(_OUR_MODELS):
                    self._follow(place.value, place.label)
                    continue
            else:
                is_public = not place.key.startswith("__")
                wanted = place.key in self.names or (dynamic and is_public) or _is_submodule(place)
            if wanted:
                self._watch(place)
            else:
                self._unnamed.append(place)


def _is_library(module: str | None) -> bool:
    module = module or ""
    package = module.partition(".")[0]
    return package in _LIBRARIES or (package == _OURS and not module.startswith(_OUR_MODELS))


def _is_special_method(name: str, member: Any) -> bool:
    return (
        name.startswith("__") and isinstance(member, types.FunctionType) and name not in _UNFOLLOWED
    )


def _is_submodule(place: Attribute) -> bool:
    """Whether this is a part of a model, which `parameters()` finds without naming it."""

    def is_model(value: Any) -> bool:
        return any(base.__module__.startswith(f"{_OURS}.nn") for base in type(value).__mro__)

    return is_model(place.owner) and any(map(is_model, leaves(place.value)))


@functools.lru_cache(4096)
def _names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Every name that some code mentions, and those of them that it uses as globals."""
    names = {*code.co_names, *(c for c in code.co_consts if isinstance(c, str))}
    uses = dis.get_instructions(code)
    global_names = {use.argval for use in uses if use.opname.endswith(("_GLOBAL", "_NAME"))}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            names |= _names(inner)[0]
            global_names |= _names(inner)[1]
    return frozenset(names), frozenset(global_names)
