"""A program's variables as a network: copies stand in for them while its code runs."""

import contextlib
import inspect
import re
from collections.abc import Iterator, MutableMapping
from types import FunctionType
from typing import Any, NamedTuple

Space = MutableMapping[str, Any]
_UNBOUND = object()
# Python's own names, and those under which a notebook keeps its history.
_NOT_THE_USERS = re.compile(r"__\w+__|_+|_i*\d*|_[iod]h|In|Out|get_ipython|exit|quit")


class Place(NamedTuple):
    space: Space
    key: str


class Variables:
    """`argument` is what the user's functions get as their `net`, such as the module.

    Variables that `mirror` a dict only follow its copies, and the functions get those.
    """

    def __init__(self, argument: Any = None, mirror: bool = False) -> None:
        self.argument, self.mirror = argument, mirror
        self.places: dict[str, Place] = {}
        self._spaces: dict[str, Space] = {}

    def add(self, space: Space, keys: Any, label: str) -> None:
        """A name that is taken already gets the label of its space in front."""
        self._spaces[label] = space
        for key in keys:
            if not (_NOT_THE_USERS.fullmatch(key) or _is_code(space.get(key))):
                self.places[f"{label}.{key}" if key in self.places else key] = Place(space, key)

    def read(self) -> dict[str, Any]:
        found = {name: space.get(key, _UNBOUND) for name, (space, key) in self.places.items()}
        return {name: value for name, value in found.items() if value is not _UNBOUND}

    @contextlib.contextmanager
    def bound_to(self, values: dict[str, Any]) -> Iterator[Any]:
        """Bind the variables to these values, which then take on whatever the code assigns."""
        originals = self.read()
        known = {label: set(space) for label, space in self._spaces.items()}
        given = dict(values)
        self._bind(given)
        try:
            yield values if self.mirror else self.argument
        finally:
            if not self.mirror:
                self._add_new(known)
            for name, value in self.read().items():
                if value is not given.get(name, _UNBOUND):
                    values[name] = value
            self._bind(originals)

    def _add_new(self, known: dict[str, set[str]]) -> None:
        """Add the variables that the code has made, besides those known in each space."""
        for label, space in self._spaces.items():
            if new := set(space) - known[label]:
                placed = {place.key for place in self.places.values() if place.space is space}
                self.add(space, new - placed, label)

    def _bind(self, values: dict[str, Any]) -> None:
        for name, (space, key) in self.places.items():
            if name in values:
                space[key] = values[name]
            else:
                space.pop(key, None)


class Cells(Space):
    """The variables of a function's closure."""

    def __init__(self, function: FunctionType) -> None:
        names = function.__code__.co_freevars
        self.cells = dict(zip(names, function.__closure__ or (), strict=True))

    def __getitem__(self, key: str) -> Any:
        try:
            return self.cells[key].cell_contents
        except ValueError:
            raise KeyError(key) from None

    def __setitem__(self, key: str, value: Any) -> None:
        self.cells[key].cell_contents = value

    def __delitem__(self, key: str) -> None:
        del self.cells[key].cell_contents

    def __iter__(self) -> Iterator[str]:
        return (key for key in self.cells if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def variables_of(net: Any, loss: Any) -> Variables | None:
    """The variables meant by a module, by `globals()`, or by a dict of some of the globals."""
    space = vars(net) if inspect.ismodule(net) else net
    if not isinstance(space, dict):
        return None
    variables = Variables(net)
    outside = getattr(loss, "__globals__", {})
    if inspect.ismodule(net) or "__builtins__" in space:
        variables.add(space, list(space), "globals")
    elif space and all(outside.get(key, _UNBOUND) is value for key, value in space.items()):
        variables.mirror = True
        variables.add(outside, list(space), "globals")
    return variables if variables.places else None


def _is_code(value: Any) -> bool:
    kinds = (inspect.ismodule, inspect.isclass, inspect.isfunction, inspect.isbuiltin)
    return any(is_kind(value) for is_kind in kinds)
