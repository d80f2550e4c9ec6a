"""Module: a part of a network, which finds its own parameters."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from ..core import Tensor
from ..core.modes import call_in_scope


class Parameter(Tensor):
    """A Tensor that a Module trains."""

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: Any = None, name: str | None = None
    ) -> None:
        super().__init__(
            data.detach() if isinstance(data, Tensor) else data, requires_grad, dtype, name
        )


class Module:
    """Subclass this, and write `forward`.

    Parameters and Modules are found in attributes, and in any lists, tuples and dicts there.
    Other Tensors there are buffers: saved but not trained. A leading underscore leaves a buffer
    out of `state_dict`.
    """

    training = True

    def forward(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **options: Any) -> Any:
        return call_in_scope(self, self.forward, args, options)

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, named "", and each module inside it, by dotted name."""
        return [
            (name, item) for name, item in _members(self, "", set()) if isinstance(item, Module)
        ]

    def modules(self) -> list["Module"]:
        return [module for _, module in self.named_modules()]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, by dotted name."""
        members = _members(self, "", set())
        return [(name, item) for name, item in members if isinstance(item, Parameter)]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_tensors(self) -> dict[str, Tensor]:
        """The parameters and the saved buffers, by dotted name."""
        return {
            name: item
            for name, item in _members(self, "", set())
            if isinstance(item, Parameter)
            or (isinstance(item, Tensor) and "._" not in f".{name}" and item.node.op is None)
        }

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the parameters and buffers."""
        return {name: tensor.numpy() for name, tensor in self.named_tensors().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take on all of these values, or raise and take on none."""
        tensors = self.named_tensors()
        if tensors.keys() != state.keys():
            missing, unknown = tensors.keys() - state.keys(), state.keys() - tensors.keys()
            raise ValueError(f"the state lacks {sorted(missing)} and has unknown {sorted(unknown)}")
        values = {name: Tensor(state[name], dtype=t.dtype) for name, t in tensors.items()}
        for name, tensor in tensors.items():
            if values[name].shape != tensor.shape:
                raise ValueError(
                    f"{name} has shape {tensor.shape}, but the state's has {values[name].shape}"
                )
        for name, tensor in tensors.items():
            tensor.assign(values[name])

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, wanted: bool = True) -> Self:
        """Freeze, or thaw, every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = wanted
        return self

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def _named_members(self) -> Mapping[str, Any]:
        return vars(self)


def _members(item: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(item) in seen or not isinstance(item, Tensor | Module | dict | list | tuple):
        return
    seen.add(id(item))
    yield name, item
    if isinstance(item, Module):
        item = item._named_members()
    if not isinstance(item, Tensor):
        for key, child in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _members(child, f"{name}.{key}" if name else str(key), seen)
