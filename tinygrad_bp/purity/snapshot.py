"""The Python state that a call can reach, noted before the call can change it.

Code reads and writes only what it names. So as each function starts to run, its names are looked
up in every object found so far, and whatever they lead to is followed in the same way.
"""

import enum
import functools
import gc
import io
import operator
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, MappingView
from typing import Any

import numpy as np

from ..core import Op, Tensor
from ..core.trees import children
from .mentions import Mentions, mentions_of
from .objects import (
    hides_state,
    is_data,
    is_fixed,
    is_generator,
    is_model,
    is_users,
    may_hold_model,
    slots_of,
    state_of,
    whose,
)
from .places import (
    ABSENT,
    CONTAINERS,
    Cache,
    Contents,
    Entry,
    Field,
    Keys,
    Label,
    Namespace,
    Place,
    Table,
    Variable,
)
from .trust import Origin, is_plain, is_pure, is_table

MOST_OBJECTS = 100_000
_FEW_ITEMS = 64  # each of which is a place of its own, so that a store there can be repeated
_IMMUTABLE_TYPE = 1 << 8  # among a class's flags
_CACHED_FUNCTION = type(functools.cache(id))
_WRAPPERS = (
    *(types.MethodType, types.MethodWrapperType, property),
    *(types.MappingProxyType, MappingView, slice, operator.itemgetter),
)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_HANDLES = (io.IOBase, *_LOCKS)


class Snapshot:
    """`unwatchable` is told of each object that is reached and whose state cannot be seen."""

    def __init__(self, unwatchable: Callable[[Any, Label], None]) -> None:
        self.places: list[Place] = []
        self.tensors: dict[int, Tensor] = {}
        self.tables: list[Any] = []
        self.names: set[str] = set()
        self._data_names: set[str] = set()  # those that are used otherwise than to be called
        self._words: set[str] = set()  # in strings, which may be handed to getattr
        self.stored: set[str] = set()  # the names that some code assigns to
        self.tests_identity = False  # whether some code can tell an object from its copy
        self._unwatchable = unwatchable
        self._seen: dict[int, Any] = {}
        self._queue: deque[tuple[Any, Label]] = deque()
        self._variables: set[tuple[int, Any]] = set()
        self._namespaces: list[Namespace] = []
        self._slots: dict[str, list[Field]] = defaultdict(list)  # by name, until code mentions it
        self._functions: dict[int, list[types.FunctionType]] = defaultdict(list)  # by code
        self._started: dict[int, types.CodeType] = {}
        self._generators: list[tuple[Any, Label, bytes]] = []
        self._reflects = self._walks_models = self._compares = False

    def has(self, value: Any) -> bool:
        return id(value) in self._seen

    def has_function_of(self, code: types.CodeType) -> bool:
        return id(code) in self._functions

    def drawn_from(self) -> Label | None:
        """A random generator that has moved on."""
        moved = (label for rng, label, state in self._generators if state_of(rng) != state)
        return next(moved, None)

    def close(self) -> None:
        """Let go of the watch, since the places live on for as long as the compiled code."""
        self._unwatchable = lambda value, label: None

    def add(self, value: Any, name: str = "") -> None:
        self._follow(value, Label(name, name))
        self._walk()

    def start(self, code: types.CodeType, scope: dict[str, Any], origin: Origin) -> None:
        """Note what some code can reach, just before it first runs."""
        mentions = mentions_of(code)
        self._started[id(code)] = code
        self.stored |= mentions.stored
        for function in self._functions.get(id(code), ()):
            self._enter(function)
        if origin is Origin.FOREIGN:
            self._note_globals(mentions, scope)
        data_names = mentions.attributes.keys() - mentions.called
        new_names = (mentions.called - self.names) | (data_names - self._data_names)
        self.names |= new_names
        self._data_names |= data_names
        self._words |= mentions.words
        if self._reflects:
            new_names |= mentions.words
        modes = self._reflects, self._walks_models, self._compares
        if origin is Origin.FOREIGN:
            self._compares |= not mentions.comparisons.isdisjoint({"==", "!="})
            self.tests_identity |= "is" in mentions.comparisons or "id" in mentions.globals
        # From Python 3.12, reading an enum's value runs code that names getattr.
        if mentions.reflects and origin is Origin.FOREIGN and scope is not vars(enum):
            self._reflects = True
        elif mentions.reflects:  # ours does so only to find a model's layers and parameters
            self._walks_models = True
        is_wider = modes != (self._reflects, self._walks_models, self._compares)
        for namespace in self._namespaces:
            self._look_up(namespace, namespace.then.keys() if is_wider else new_names)
        for name in list(self._slots) if self._reflects else new_names:
            for field in self._slots.pop(name, ()):
                self._watch(field)
        self._walk()

    def _note_globals(self, mentions: Mentions, scope: dict[str, Any]) -> None:
        names = list(mentions.globals)
        if "globals" in names:
            names += [name for name in scope if not name.startswith("_")]
        for name in names:
            self._watch(Entry(scope, name, scope.get(name, ABSENT), Label(name, name)))
        package = scope.get("__package__") or ""
        imports = set(mentions.imports)
        if "sys" in mentions.globals and "modules" in mentions.attributes:
            imports |= {scope.get("__name__", ""), *mentions.words}
        for name in imports:
            for full_name in name, name.partition(".")[0], f"{package}.{name}".rstrip("."):
                self._follow(sys.modules.get(full_name), Label(full_name, name))

    def _matters(self, namespace: Namespace, key: str, value: Any) -> bool:
        """Whether the code that has run may have used this attribute."""
        owner = namespace.owner
        if key in ("__dict__", "__weakref__", "_abc_impl"):
            return False
        if key in self._data_names or (key in self.names and not is_data(value)):
            return True
        if isinstance(value, _HANDLES):  # which are seen when they are used
            return False
        if key.startswith("__"):  # Python calls special methods without their being named
            is_special = isinstance(owner, type) or key == "__getattr__"
            return is_special and (callable(value) or isinstance(value, classmethod))
        if isinstance(owner, type | types.ModuleType):
            return self._reflects and (key in self._words or is_users(owner))
        if whose(type(owner)) is Origin.ENGINE:
            return False
        if self._reflects or whose(type(owner)) is Origin.ARRAYS:
            return True
        if self._compares and isinstance(owner, types.SimpleNamespace):  # whose == is in C
            return True
        return self._walks_models and is_model(owner) and may_hold_model(value)

    def _look_up(self, namespace: Namespace, keys: Any) -> None:
        for key in namespace.then.keys() & keys:
            value = namespace.then[key]
            if not (isinstance(key, str) and self._matters(namespace, key, value)):
                continue
            label = namespace.label.attribute(key)
            owner = namespace.owner
            if is_fixed(owner) and (callable(value) or not isinstance(owner, type)):
                self._follow(value, label)
            else:
                self._watch(Entry(namespace.live, key, value, label))

    def _watch(self, variable: Variable) -> None:
        if (identity := (id(variable.owner), variable.key)) not in self._variables:
            self._variables.add(identity)
            self.places.append(variable)
            self._follow(variable.then, variable.label)

    def _watch_field(self, owner: Any, key: str, label: Label) -> None:
        self._watch(_field(owner, key, label))

    def _watch_once_named(self, field: Field) -> None:
        if field.key in self.names or self._reflects:
            self._watch(field)
        else:
            self._slots[field.key].append(field)

    def _follow(self, value: Any, label: Label) -> None:
        is_bare = is_plain(value) and not type(value).__dictoffset__
        if not (is_bare or value is ABSENT or id(value) in self._seen):
            self._seen[id(value)] = value
            self._queue.append((value, label))

    def _walk(self) -> None:
        while self._queue and len(self._seen) <= MOST_OBJECTS:
            self._visit(*self._queue.popleft())
        if self._queue:
            label = self._queue[0][1]
            self._queue.clear()
            self._unwatchable(ABSENT, label)

    def _visit(self, value: Any, label: Label) -> None:
        inner: Any = ()
        if value is sys.modules:  # which leads everywhere, so only the modules that are named count
            return
        if isinstance(value, _LOCKS):  # the watch sees it released, in a call that takes it
            return
        if isinstance(value, Tensor):
            self.tensors[id(value)] = value
            self._watch_field(value, "node", label)  # a cast gives it another
            self._watch_field(value.node, "requires_grad", label.attribute("requires_grad"))
            self._watch_once_named(_field(value.node, "name", label.attribute("name")))
            if whose(type(value)) is Origin.FOREIGN:
                self._instance(value, label)
        elif isinstance(value, types.FunctionType):
            self._function(value, label)
        elif isinstance(value, types.BuiltinFunctionType):  # the watch sees it called
            inner = [] if isinstance(value.__self__, types.ModuleType) else [value.__self__]
        elif isinstance(value, functools.partial):
            if isinstance(value.func, types.BuiltinFunctionType) and not is_pure(value.func):
                self._unwatchable(value.func, label)  # a call from C to C goes unseen
            inner = value.func, value.args, value.keywords
        elif isinstance(value, _CACHED_FUNCTION):
            self.places.append(cache := Cache(value, label))
            inner = [held for held in cache.then if type(held) is not object]
        elif isinstance(value, staticmethod | classmethod):
            inner = [value.__func__]
        elif isinstance(value, _WRAPPERS):
            inner = gc.get_referents(value)
        elif isinstance(value, weakref.ref):
            inner = [value()]
        elif isinstance(value, types.ModuleType):
            self._module(value)
        elif isinstance(value, type):
            self._class(value)
        elif is_generator(value):
            self._generators.append((value, label, state_of(value)))
        elif is_table(value) or isinstance(value, np.void):
            self._table(value, label)
        elif isinstance(value, Op):
            inner = value.rules
        elif whose(type(value)) is Origin.ENGINE:
            if hasattr(value, "__wrapped__"):  # jitted, and users may set attributes on it
                inner = [value.__wrapped__]
                self._namespace(value, label)
        elif isinstance(value, (*CONTAINERS, tuple, frozenset)):
            self._container(value, label)
            self._instance(value, label)
        elif hides_state(value):
            self._unwatchable(value, label)
        else:
            self._instance(value, label)
        for item in inner:
            self._follow(item, label)

    def _function(self, function: types.FunctionType, label: Label) -> None:
        if whose(function) in (Origin.ENGINE, Origin.ARRAYS):  # it may wrap one of the user's
            for cell in function.__closure__ or ():
                self._follow(_field(cell, "cell_contents", label).then, label)
            # SciPy's may draw from NumPy's generator.
            if (function.__module__ or "").startswith("scipy."):
                self._follow(sys.modules.get("numpy.random"), label)
            return
        self._functions[id(function.__code__)].append(function)
        if id(function.__code__) in self._started:
            self._enter(function)
        elif vars(function):
            self._namespace(function, label)

    def _enter(self, function: types.FunctionType) -> None:
        """Note what belongs to a function, now that its code is known to run."""
        label = Label(function.__name__, function.__name__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            if whose(function) is Origin.FOREIGN or name != "__class__":
                self._watch_field(cell, "cell_contents", Label(name, name))
        if whose(function) is Origin.FOREIGN:
            self._watch_field(function, "__code__", label)  # notebooks reload it
            for key in "__defaults__", "__kwdefaults__":
                if getattr(function, key):
                    self._watch_field(function, key, label.attribute(key))
            self._namespace(function, label)

    def _module(self, module: types.ModuleType) -> None:
        name = module.__name__
        label = Label(name, name.rpartition(".")[2])
        self._namespace(module, label)
        if name == "numpy.random":  # not all of its functions lead to their generator
            self._follow(module.rand.__self__, Label("np.random", "random"))

    def _class(self, kind: type) -> None:
        if not kind.__flags__ & _IMMUTABLE_TYPE and whose(kind) is not Origin.ENGINE:
            self._namespace(kind, Label(kind.__name__, kind.__name__))
        for base in kind.__mro__[1:]:
            if base.__module__ != "collections.abc":  # whose methods only call the subclass's
                self._follow(base, Label(base.__name__, base.__name__))

    def _table(self, table: Any, label: Label) -> None:
        self.tables.append(table)
        self.places.append(place := Table(table, label))
        for item in place.objects:
            self._follow(item, label)
        if hasattr(table, "to_numpy"):
            for key in "attrs", "name":
                self._watch_once_named(_field(table, key, label.attribute(key)))
            self._follow(sys.modules.get("numpy.random"), label)  # which frame.sample() draws from
        elif type(table) is not np.ndarray:
            self._instance(table, label)

    def _container(self, container: Any, label: Label) -> None:
        if isinstance(container, tuple | frozenset):
            items = container
        elif (
            type(container) in (list, dict, OrderedDict, defaultdict)
            and len(container) <= _FEW_ITEMS
        ):
            self.places.append(Keys(container, label))
            for key, item in list(children(container)):
                self._watch(Entry(container, key, item, label.item(key)))
            items = tuple(container) if isinstance(container, dict) else ()
        else:
            self.places.append(contents := Contents(container, label))
            items = () if contents.is_plain else tuple(contents.then)
        for item in items:
            self._follow(item, label)

    def _instance(self, value: Any, label: Label) -> None:
        kind = type(value)
        self._follow(kind, label)
        if whose(kind) is Origin.FOREIGN and not kind.__flags__ & _IMMUTABLE_TYPE:
            self._watch_field(value, "__class__", label)
        if kind.__dictoffset__:
            self._namespace(value, label)
        watch = self._watch if whose(kind) is Origin.ARRAYS else self._watch_once_named
        for key in slots_of(kind):
            watch(_field(value, key, label.attribute(key)))

    def _namespace(self, owner: Any, label: Label) -> None:
        namespace = Namespace(owner, label, self._matters)
        self._namespaces.append(namespace)
        is_fixed_module = is_fixed(owner) and not isinstance(owner, type)
        if not is_fixed_module:
            self.places.append(namespace)
        self._look_up(
            namespace, self.names | self._words if is_fixed_module else namespace.then.keys()
        )


def _field(owner: Any, key: str, label: Label) -> Field:
    field = Field(owner, key, ABSENT, label)
    field.then = field.get()
    return field
