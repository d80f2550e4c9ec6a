"""The Modules, Tensors and generators that some functions can reach, however they are wrapped."""

import contextlib
import functools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import Tensor
from ..nn import Module
from ..purity.mentions import mentions_of
from ..purity.objects import slots_of
from ..purity.refusal import Line
from ..purity.trust import OURS, is_plain, is_table
from ..random import Generator
from ..staging.cache import TraceCache

_CALLED = ("__call__", "forward", "step")  # by us, so that no code of the user's need name them
_FOLLOWED = (Tensor, Module, list, type)  # the commonest, which are quick to tell
_RECORDS = ("types", "collections", "argparse")  # whose objects only hold what they are given


@dataclass
class Reach:
    outermost: list[Module] = field(default_factory=list)
    modules: list[Module] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)  # the leaves, but for generators' states
    generators: list[Generator] = field(default_factory=list)

    @contextlib.contextmanager
    def switching(self, modules: Sequence[Module], training: bool) -> Iterator[None]:
        """Put some of the modules in training or evaluation mode for a while."""
        before = [(module, module.training) for module in self.modules]
        try:
            for module in modules:
                module.train(training)
            # From the class to the instance, or a trace would see the attribute appear in a step.
            for module in self.modules:
                module.training = module.training
            yield
        finally:
            for module, was_training in before:
                module.training = was_training

    def evaluating(self) -> contextlib.AbstractContextManager[None]:
        return self.switching(self.outermost, False)


def reach_of(*roots: Any) -> Reach:
    """Follow attributes, items, closures, and the globals that the user's code names."""
    reach, seen, pending = Reach(), {}, deque(roots)
    names: set[str] = set()  # that any code has used as attributes
    namespaces: list[Any] = []  # Python modules and classes, where only those names are followed
    while pending:
        item = pending.popleft()
        if not (id(item) in seen or _is_data(item)):
            seen[id(item)] = item
            if isinstance(item, Tensor):
                if item.node.op is None:
                    reach.tensors.append(item)
            elif isinstance(item, Generator):
                reach.generators.append(item)
            elif isinstance(item, type | types.ModuleType):
                namespaces += filter(_is_users, getattr(item, "__mro__", [item]))
            else:
                if isinstance(item, Module):
                    reach.modules.append(item)
                pending += _parts(item, names)
        if not pending and namespaces:
            pending += (
                value
                for space in namespaces
                for name, value in list(vars(space).items())
                if (name in names or name in _CALLED) and id(value) not in seen
                if not _is_data(value)
            )
    reach.outermost = _outermost(reach.modules)
    return reach


def _outermost(modules: list[Module]) -> list[Module]:
    inner: set[int] = set()
    for module in modules:
        if id(module) not in inner:
            inner.update(map(id, module.modules()[1:]))
            inner.discard(id(module))
    return [module for module in modules if id(module) not in inner]


def _is_data(item: Any) -> bool:
    if isinstance(item, _FOLLOWED):
        return False
    holds_objects = type(item) is np.ndarray and item.dtype == object
    return is_plain(item) or type(item) is TraceCache or (is_table(item) and not holds_objects)


def _parts(item: Any, names: set[str]) -> Iterable[Any]:
    if isinstance(item, dict):
        return [*item, *item.values()]
    if isinstance(item, list | tuple | deque | set | frozenset):
        return list(item)
    if isinstance(item, np.ndarray):
        return item.ravel().tolist()
    if isinstance(item, types.MethodType):
        return item.__self__, item.__func__
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, property | staticmethod | classmethod):
        return [getattr(item, "fget", None), getattr(item, "__func__", None)]
    if isinstance(item, types.FunctionType):
        return _function_parts(item, names)
    kind, attributes = type(item), getattr(item, "__dict__", {})
    if "__wrapped__" in attributes and not _is_users(kind):
        return [attributes["__wrapped__"]]
    if not (_is_users(kind) or kind.__module__.partition(".")[0] in (OURS, *_RECORDS)):
        return ()
    return [*attributes.values(), *(getattr(item, key, None) for key in slots_of(kind)), kind]


def _function_parts(function: types.FunctionType, names: set[str]) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            yield cell.cell_contents
    yield from (function.__defaults__, function.__kwdefaults__, vars(function))
    codes = [function.__code__] if _is_users(function) else []
    for code in codes:
        codes += (inner for inner in code.co_consts if isinstance(inner, types.CodeType))
        mentions = mentions_of(code)
        names.update(mentions.attributes, mentions.words)
        yield from map(function.__globals__.get, mentions.globals)


def _is_users(item: Any) -> bool:
    """Whether a function, class or Python module is neither ours nor an installed library's."""
    name = item.__name__ if isinstance(item, types.ModuleType) else item.__module__ or ""
    if name.partition(".")[0] in (OURS, *sys.builtin_module_names):
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    is_model = isinstance(item, type) and issubclass(item, Module)
    return is_model or not Line(file, 0).is_installed
