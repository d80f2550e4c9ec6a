"""The little that is taken on trust. All other code is judged by what it is seen to do."""

import collections
import enum
import functools
import re
import types
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..core.callers import OURS

_ENGINE = {"core", "functions", "purity", "graph", "transforms", "native", "staging"}
# Their arrays are compared whole, so there is no need to follow what their code reads.
_ARRAY_MODULES: tuple[str, ...] = ("numpy.", "pandas.", "scipy.special.", "scipy.linalg.")
_ARRAY_MODULES += ("scipy._lib.", "scipy.spatial.distance.", "scipy.spatial._distance_pybind.")
# The engine calls these on its own behalf.
PLUMBING = {"functools", "copy", "copyreg", "abc", "collections"}

PLAIN = (bool, int, float, complex, str, bytes, type(None), np.number, np.bool_, np.datetime64)

_PURE_BUILTINS = {
    *("abs", "all", "any", "ascii", "bin", "callable", "chr", "delattr", "dir", "divmod", "format"),
    *("getattr", "globals", "hasattr", "hash", "hex", "id", "isinstance", "issubclass", "iter"),
    *("len", "locals", "max", "min", "next", "oct", "ord", "pow", "repr", "round", "setattr"),
    *("sorted", "sum", "vars", "__build_class__"),
    *("compile", "eval", "exec"),  # the code that they run is judged in its turn
}
_PURE_MODULES = {"math", "cmath", "_operator", "_functools", "_abc", "_bisect", "_heapq", "_struct"}
_PURE_MODULES |= {"_collections"}
# A method of one of these touches only its own object, and that is watched.
_PURE_OWNERS = (
    *(*PLAIN, tuple, list, dict, set, frozenset, range, slice, collections.deque, property),
    *(types.MappingProxyType, types.GeneratorType, re.Pattern, re.Match, BaseException),
)
_PURE_METHODS = {"__new__", "__reduce_ex__", "__init_subclass__", "__subclasshook__", "__format__"}
_IMPURE_IN_ARRAYS = {"fromfile", "tofile", "dump", "seed", "set_state", "set_bit_generator", "now"}


class Origin(enum.Enum):
    """Whose code a module holds."""

    ENGINE = enum.auto()  # it tells the tracer all that it does
    LAYERS = enum.auto()  # the rest of ours: it reads users' objects, but its globals are fixed
    ARRAYS = enum.auto()
    FOREIGN = enum.auto()


@functools.cache
def origin_of(module: str | None) -> Origin:
    package, _, rest = (module or "").partition(".")
    if package == OURS:
        return Origin.ENGINE if not rest or rest.partition(".")[0] in _ENGINE else Origin.LAYERS
    if package == "contextlib":  # it only passes control on, to code that is judged in its turn
        return Origin.ENGINE
    return Origin.ARRAYS if f"{module}.".startswith(_ARRAY_MODULES) else Origin.FOREIGN


def is_plain(value: Any) -> bool:
    return isinstance(value, PLAIN)


def is_bare_branch(branch: Any) -> bool:
    """Whether a list, tuple or dict holds nothing besides its items but plain attributes."""
    attributes = getattr(branch, "__dict__", {}).items()
    keys = branch if isinstance(branch, dict) else ()
    return all(is_plain(value) or key in keys for key, value in attributes)


def is_table(value: Any) -> bool:
    """Whether this is an array of NumPy's or of pandas'."""
    is_pandas = type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy")
    return is_pandas or isinstance(value, np.ndarray)


def is_pure(function: Any, caller: Origin = Origin.FOREIGN) -> bool:
    """Whether a function that is written in C touches nothing but its arguments."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if owner is None or isinstance(owner, types.ModuleType):
        module = getattr(function, "__module__", None)
        if module == "builtins":
            return name in _PURE_BUILTINS
        if module in _PURE_MODULES:
            return True
    else:
        kind = owner if isinstance(owner, type) else type(owner)
        if issubclass(kind, _PURE_OWNERS) and not issubclass(kind, np.generic):
            return True
        if name in _PURE_METHODS or kind.__module__ == "itertools":
            return True
        if kind is ContextVar:  # modes, such as errstate
            return caller is not Origin.FOREIGN
        module = getattr(function, "__module__", None) or kind.__module__
    return origin_of(module) is Origin.ARRAYS and name not in _IMPURE_IN_ARRAYS


def name_of(function: Any) -> str:
    """A function's name as users would write it, as far as it knows that."""
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None) or type(function).__name__
    return name if module in (None, "builtins") else f"{module.lstrip('_')}.{name}"
