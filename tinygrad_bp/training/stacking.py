"""Objects that are alike but for their numbers, as one template and a stack for each number."""

import copy
import enum
import functools
import types
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..core import Tensor
from ..core.tensor import wrap
from ..core.trees import BRANCHES, children, with_children
from ..purity.places import is_same
from ..purity.trust import is_plain


class Stack(NamedTuple):
    tensor: Tensor  # with a row for each object
    members: Sequence[Any]  # where those came from


class Stacked:
    """`template` is a copy of the first object. `stacks` has the rows behind its Tensors."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self.stacks: dict[Tensor, Stack] = {}
        self._merged: dict[tuple[int, ...], Any] = {}
        self.template = self._merge(objects, "")

    def hand_back(self, index: int) -> None:
        """Give one object's Tensors the values that their rows have now."""
        for tensor, members in self.stacks.values():
            if isinstance(members[index], Tensor):
                members[index].value = np.array(tensor.value[index], order="K")

    def _merge(self, items: Sequence[Any], path: str) -> Any:
        first = items[0]
        if all(is_same(item, first) for item in items):
            return first
        identity = tuple(map(id, items))
        if identity in self._merged:
            return self._merged[identity]
        if set(map(type, items)) == {int, float}:  # as in weight decays of 1 and 0.3
            return self._stack(Tensor(float(first)), items, items)
        _require_equal(list(map(type, items)), "type", path)
        if isinstance(first, Tensor | np.ndarray):
            merged = self._arrays(items, path)
        elif isinstance(first, float):
            return self._stack(Tensor(first), items, items)
        elif is_plain(first):
            return _Differing(items, path)
        elif isinstance(first, BRANCHES):
            merged = self._branches(items, path)
        elif isinstance(first, types.MethodType | functools.partial | types.FunctionType):
            merged = self._functions(items, path)
        elif _is_record(first):
            merged = self._merged[identity] = copy.copy(first)  # its parts may lead back to it
            vars(merged).update(self._branches(list(map(vars, items)), path, are_attributes=True))
        else:
            merged = _Differing(items, path)
        self._merged[identity] = merged
        return merged

    def _arrays(self, items: Sequence[Any], path: str) -> Any:
        first = items[0]
        if isinstance(first, Tensor) and any(item.node.op is not None for item in items):
            return _Differing(items, path)  # an activation that was kept
        _require_equal([item.shape for item in items], "shape", path)
        _require_equal([item.dtype for item in items], "dtype", path)
        if isinstance(first, Tensor):
            _require_equal([item.requires_grad for item in items], "requires_grad", path)
            return self._stack(copy.copy(first), [item.value for item in items], items)
        if all(np.array_equal(item, first) for item in items):
            return first
        return self._stack(Tensor(first), items, items)

    def _stack(self, template: Tensor, values: Sequence[Any], members: Sequence[Any]) -> Tensor:
        self.stacks[template] = Stack(wrap(np.array(values)), members)
        return template

    def _branches(self, items: Sequence[Any], path: str, are_attributes: bool = False) -> Any:
        keys = [[key for key, _ in children(item)] for item in items]
        if isinstance(items[0], dict):
            _require_equal(keys, "attributes" if are_attributes else "keys", path)
        else:
            _require_equal(list(map(len, keys)), "length", path)
        merged = [
            self._merge(
                [item[key] for item in items],
                f"{path}.{key}" if are_attributes else f"{path}[{key!r}]",
            )
            for key in keys[0]
        ]
        return with_children(items[0], merged)

    def _functions(self, items: Sequence[Any], path: str) -> Any:
        def merged(attribute: str) -> Any:
            return self._merge([getattr(item, attribute) for item in items], path)

        first = items[0]
        if isinstance(first, types.MethodType):
            return types.MethodType(merged("__func__"), merged("__self__"))
        if isinstance(first, functools.partial):
            return functools.partial(merged("func"), *merged("args"), **merged("keywords"))
        _require_equal([f.__qualname__ for f in items], "function", path)
        _require_equal([(f.__code__, id(f.__globals__)) for f in items], "code", path)
        # It may find itself in its closure.
        cells = tuple(types.CellType() for _ in first.__closure__ or ())
        function = types.FunctionType(first.__code__, first.__globals__, closure=cells)
        self._merged[tuple(map(id, items))] = function
        function.__defaults__, function.__kwdefaults__ = (
            merged("__defaults__"),
            merged("__kwdefaults__"),
        )
        for i, cell in enumerate(cells):
            cell.cell_contents = self._merge([f.__closure__[i].cell_contents for f in items], path)
        return function


def _is_record(item: Any) -> bool:
    """Whether it is nothing but its attributes, and a copy would be another object."""
    is_singular = isinstance(item, type | types.ModuleType | enum.Enum | np.ufunc)
    return hasattr(item, "__dict__") and not is_singular and copy.copy(item) is not item


def _require_equal(values: Sequence[Any], what: str, path: str) -> None:
    for i, value in enumerate(values):
        if value != values[0]:
            first, other = (getattr(x, "__name__", x) for x in (values[0], value))
            raise ValueError(
                "fit_many needs models of one architecture, with optimisers of one kind, but the "
                f"{what} of {path.lstrip('.')} is {first} in the first and {other} in "
                f"number {i}"
            )


class _Differing:
    """Stands for what differs and cannot be stacked, such as a seed. Using it is an error."""

    def __init__(self, items: Sequence[Any], path: str) -> None:
        self._values = [
            repr(item) if is_plain(item) else f"object {i}" for i, item in enumerate(items)
        ]
        self._path = path

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        _require_equal(self._values, "value", self._path)
        raise AssertionError("its values differ")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()

    __bool__ = __index__ = __float__ = __str__ = __len__ = __call__ = __array__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __getitem__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse
