"""Modules that hold others: in a chain, a list or a dict."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

from ..core.trees import children
from .module import Module


class Sequential(Module):
    """Modules or functions, applied in turn."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for layer in layers:
            if not callable(layer):
                raise TypeError(f"Sequential takes layers one by one, not a {type(layer).__name__}")
        self.layers = list(layers)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def _named_members(self) -> Mapping[str, Any]:
        return _with_items(self, "layers")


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
        return _with_items(self, "_modules")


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
        return _with_items(self, "_modules")


def _with_items(container: Module, attribute: str) -> dict[str, Any]:
    """Its attributes. As in PyTorch, the items of `attribute` go by their own numbers or keys."""
    attributes = dict(vars(container))
    return {str(key): item for key, item in children(attributes.pop(attribute))} | attributes


def _checked(module: Any) -> Module:
    if not isinstance(module, Module):
        raise TypeError(f"this holds Modules, not a {type(module).__name__}; use a list or a dict")
    return module
