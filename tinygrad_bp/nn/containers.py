"""Lists and dicts of Modules that are Modules themselves. Plain ones serve as attributes too."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

from .module import Module


class ModuleList(Module, MutableSequence):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self._modules = list(map(_checked, () if modules is None else modules))

    def __getitem__(self, index: Any) -> Any:
        found = self._modules[index]
        return ModuleList(found) if isinstance(index, slice) else found

    def __setitem__(self, index: Any, module: Any) -> None:
        self._modules[index] = _checked(module)

    def __delitem__(self, index: Any) -> None:
        del self._modules[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __add__(self, other: Iterable[Module]) -> "ModuleList":
        return ModuleList([*self, *other])

    def insert(self, index: int, module: Module) -> None:
        self._modules.insert(index, _checked(module))

    def _named_members(self) -> Mapping[str, Any]:
        others = {name: item for name, item in vars(self).items() if name != "_modules"}
        return {str(i): module for i, module in enumerate(self._modules)} | others


class ModuleDict(Module, MutableMapping):
    __eq__, __hash__ = object.__eq__, object.__hash__  # by identity, as any Module

    def __init__(self, modules: Mapping[str, Module] | Iterable | None = None) -> None:
        self._modules: dict[str, Module] = {}
        self.update(() if modules is None else modules)

    def __getitem__(self, name: str) -> Any:
        return self._modules[name]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_modules", ()):
            raise AttributeError(f"this ModuleDict has no module {name!r}")
        return self._modules[name]

    def __setitem__(self, name: str, module: Module) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"a module's name is text with no dot in it, not {name!r}")
        self._modules[name] = _checked(module)

    def __delitem__(self, name: str) -> None:
        del self._modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def _named_members(self) -> Mapping[str, Any]:
        others = {name: item for name, item in vars(self).items() if name != "_modules"}
        return self._modules | others


def _checked(module: Any) -> Module:
    if not isinstance(module, Module):
        raise TypeError(f"this holds Modules, not a {type(module).__name__}; use a list or a dict")
    return module
