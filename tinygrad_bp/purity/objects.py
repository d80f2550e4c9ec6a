"""Telling what sort of object the walk has come to, without running any of its code."""

import pickle
import random
import struct
import sys
import types
from typing import Any

import numpy as np

from ..core.trees import leaves
from .places import CONTAINERS, Label, attributes_of
from .refusal import Line
from .trust import Origin, is_plain, is_pure, origin_of

_POINTER = struct.calcsize("P")
_INERT = (
    *(np.ufunc, np.dtype, types.CodeType, types.EllipsisType, types.NotImplementedType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType, type(Label.path)),
)


def whose(definition: Any) -> Origin:
    """Whose module, class or function this is."""
    if isinstance(definition, types.FunctionType):  # functools.wraps rewrites its __module__
        return origin_of(definition.__globals__.get("__name__"))
    is_module = isinstance(definition, types.ModuleType)
    return origin_of(definition.__name__ if is_module else definition.__module__)


def is_data(value: Any) -> bool:
    """Whether this surely cannot be called, as `trainer.step` cannot beside `optimizer.step()`."""
    return value is not None and (
        is_plain(value) or type(value) in (*CONTAINERS, tuple, np.ndarray)
    )


def is_users(definition: Any) -> bool:
    """Whether a module or class is the user's own. A library's would lead on to all the rest."""
    is_module = isinstance(definition, types.ModuleType)
    module = definition if is_module else sys.modules.get(definition.__module__)
    file = vars(module).get("__file__") if module else None
    if file is None:
        return getattr(module, "__name__", None) not in sys.builtin_module_names
    return whose(definition) is Origin.FOREIGN and not Line(file, 0).is_installed


def is_fixed(owner: Any) -> bool:
    """Whether this is a module or class of ours or of NumPy's, whose functions stay as they are."""
    return isinstance(owner, type | types.ModuleType) and whose(owner) is not Origin.FOREIGN


def is_model(value: Any) -> bool:
    """Whether this is a Module or a Parameter."""
    return any(whose(base) is Origin.LAYERS for base in type(value).__mro__)


def may_hold_model(value: Any) -> bool:
    try:
        held = leaves(value)
    except RecursionError:
        return True
    return any(map(is_model, held)) or all(leaf is None for leaf in held)


def is_generator(value: Any) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)  # which has no state, and is seen to draw
    if "numpy.random" not in sys.modules:
        return False
    return isinstance(value, np.random.Generator | np.random.RandomState | np.random.BitGenerator)


def state_of(generator: Any) -> bytes:
    return pickle.dumps(generator)


def slots_of(kind: type) -> list[str]:
    return [
        key
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for key, member in attributes_of(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def hides_state(value: Any) -> bool:
    """Whether an object has more to it than attributes, which may change or be called unseen."""
    kind = type(value)
    if isinstance(value, _INERT) or value is sys.stdout or value is sys.stderr:
        return False
    if kind.__name__ == "_lru_list_elem":  # its cache has shown what it holds
        return False
    if callable(value) and is_pure(value):
        return False
    compares_by_value = isinstance(kind.__hash__, types.WrapperDescriptorType)
    if compares_by_value and kind.__hash__ is not object.__hash__ and kind is not memoryview:
        return False  # as a date or a Decimal does, which Python allows only if it never changes
    pointers = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + _POINTER * pointers
