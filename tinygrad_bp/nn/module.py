"""Module: a part of a network, which finds its own parameters."""

import copy
import operator
import reprlib
import sys
import textwrap
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ..core import Tensor, as_tensor
from ..core.modes import SCOPE, call_in_scope
from ..core.pytorch_names import ExplainsAbsent, explain_absent
from ..core.sharing import root_of
from ..core.tensor import retype
from ..core.trees import BRANCHES, children, leaves
from ..purity.profiling import at_full_speed
from ..random import Generator
from .replacements import MODULE_METHODS


class Parameter(Tensor):
    """A Tensor that a Module trains."""

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: Any = None, name: str | None = None
    ) -> None:
        source = root_of(data) if isinstance(data, Tensor) else None
        if isinstance(getattr(source, "owner", source), Parameter):
            raise TypeError(
                "this would be a copy of another Parameter, and not tied to it. To tie them, use "
                "that one itself, or its transpose within `forward`. For a copy, pass .copy()."
            )
        super().__init__(
            data.detach() if isinstance(data, Tensor) else data, requires_grad, dtype, name
        )


class UnmatchedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class _PyTorchMethods(ExplainsAbsent):
    """The methods that PyTorch's modules have and ours do not."""


explain_absent(_PyTorchMethods, "Module", MODULE_METHODS)


class Module(_PyTorchMethods):
    """Subclass this, and write `forward`.

    Parameters and Modules are found in attributes, and in any lists, tuples and dicts there.
    Other Tensors there are buffers: saved but not trained. A leading underscore leaves a buffer
    out of `state_dict`, and so does first setting it during a call, as an activation is.
    """

    training = True
    _activations: tuple[str, ...] = ()  # the attributes that were first set during a call
    _unlike_pytorch: str | None = None  # a default that weights from PyTorch do not expect

    def __setattr__(self, name: str, value: Any) -> None:
        if _holds_tensor(value):
            is_activation, is_in_call = name in self._activations, _is_being_called()
            if is_activation and not is_in_call:
                self._activations = tuple(other for other in self._activations if other != name)
            elif is_in_call and not is_activation and not _holds_tensor(getattr(self, name, None)):
                self._activations = (*self._activations, name)
        super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict) -> Self:
        """Stacked copies of a block must not all draw the same masks."""
        twin = memo[id(self)] = copy.copy(self)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        for name, item in vars(self).items():
            if isinstance(item, Generator):
                vars(twin)[name].fork(item)
        return twin

    def forward(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **options: Any) -> Any:
        return call_in_scope(self, self.forward, args, options)

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, named "", and each module inside it, by dotted name."""
        return [(name, item) for name, item in _members(self) if isinstance(item, Module)]

    def modules(self) -> list["Module"]:
        return [module for _, module in self.named_modules()]

    def apply(self, function: Callable[["Module"], Any]) -> Self:
        """Call a function on each module, inner ones first, as for an initialiser."""
        for _, module in _members(self, inner_first=True):
            if isinstance(module, Module):
                function(module)
        return self

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, by dotted name."""
        return [(name, item) for name, item in _members(self) if isinstance(item, Parameter)]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_tensors(self, remove_duplicate: bool = True) -> dict[str, Tensor]:
        """The parameters and the saved buffers, by dotted name."""
        members = _members(self, every_name=not remove_duplicate)
        return {name: item for name, item in members if isinstance(item, Tensor)}

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the parameters and buffers. A tied one is there under each of its names."""
        return {name: tensor.numpy() for name, tensor in self.named_tensors(False).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Take on all of these values, or raise and take on none.

        Unless `strict`, keys may be missing or unexpected.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"expected a dict, as from nn.load, not a {type(state_dict).__name__}")
        tensors = self.named_tensors(False)
        missing = [name for name in tensors if name not in state_dict]
        unexpected = [name for name in state_dict if name not in tensors]
        if strict and (missing or unexpected):
            raise ValueError(f"the state lacks {missing} and has unknown {unexpected}")
        changes = []
        for name, tensor in tensors.items():
            if name in state_dict:
                given = state_dict[name]
                value = given if isinstance(given, Tensor) else np.asarray(given)
                if value.shape != tensor.shape:
                    raise ValueError(
                        f"{name} has shape {tensor.shape}, but the state's has {value.shape}"
                    )
                changes.append((tensor, as_tensor(value.astype(tensor.dtype))))
        if any(type(given).__module__.startswith("torch") for given in state_dict.values()):
            for difference in {module._unlike_pytorch for module in self.modules()} - {None}:
                warnings.warn(f"these weights are PyTorch's, but {difference}", stacklevel=2)
        for tensor, value in changes:
            tensor.assign(value)
        return UnmatchedKeys(missing, unexpected)

    def train(self, mode: bool = True) -> Self:
        modules = self.modules()
        for module in modules:
            module.training = mode
        # An inner module may have its own idea of training, such as a frozen BatchNorm1d.
        for module in reversed(modules[1:]):
            if type(module).train is not Module.train:
                module.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, wanted: bool = True) -> Self:
        """Freeze, or thaw, every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = wanted
        return self

    def float(self) -> Self:
        """Make the parameters and the buffers of floats float32."""
        return self._cast(np.float32)

    def double(self) -> Self:
        return self._cast(np.float64)

    def _cast(self, dtype: Any) -> Self:
        for module in self.modules():
            for item in leaves(list(vars(module).values())):
                if isinstance(item, Tensor) and item.dtype.kind == "f" and item.node.op is None:
                    retype(item, dtype)
        return self

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def _named_members(self) -> Mapping[str, Any]:
        return vars(self)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        settings, parts = [], []
        for name, item in self._named_members().items():
            inside = leaves(item)
            if any(isinstance(leaf, Module) for leaf in inside):
                parts.append(textwrap.indent(f"({name}): {item!r}\n", "  "))
            elif name != "training" and name[0] != "_" and _is_setting(inside):
                settings.append(f"{name}={reprlib.repr(item)}")
        body = "\n" + "".join(parts) if parts else ", ".join(settings)
        return f"{type(self).__name__}({body})"


_SEARCHED = (Tensor, Module, *BRANCHES)


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if operator.index(size) < 1:
            raise ValueError(f"{name} must be positive, not {size}")


def _members(
    root: Module, every_name: bool = False, inner_first: bool = False
) -> list[tuple[str, Module | Tensor]]:
    """The modules, parameters and saved buffers within a module, in PyTorch's order."""
    found: list[tuple[str, Module | Tensor]] = []
    seen: set[int] = set()

    def visit(item: Any, name: str, private: bool) -> None:
        if id(item) in seen or not isinstance(item, _SEARCHED):
            return
        if isinstance(item, Tensor) and not _is_member(item, private):
            return
        seen.add(id(item))
        prefix = f"{name}." if name else ""
        if isinstance(item, Tensor):
            found.append((name, item))
        elif isinstance(item, Module):
            position = len(found)
            for key, child in sorted(item._named_members().items(), key=_pytorch_order):
                visit(child, prefix + key, key.startswith("_") or key in item._activations)
            found.insert(len(found) if inner_first else position, (name, item))
        else:
            for key, child in children(item):
                visit(child, f"{prefix}{key}", private)
        if every_name:  # then `seen` holds only the path here, which is enough to break cycles
            seen.remove(id(item))

    visit(root, "", False)
    return found


def _is_member(tensor: Tensor, private: bool) -> bool:
    """A parameter always is. A buffer is if it is public, and no result of a recorded op."""
    return isinstance(tensor, Parameter) or (not private and tensor.node.op is None)


def _holds_tensor(value: Any) -> bool:
    """Whether it is a Tensor, or has one as an item."""
    if isinstance(value, BRANCHES):
        return any(isinstance(item, Tensor) for _, item in children(value))
    return isinstance(value, Tensor)


def running_module() -> Module | None:
    """The innermost Module that is being called."""
    scope = SCOPE.get()
    while scope is not None and not isinstance(scope.owner, Module):
        scope = scope.parent
    return None if scope is None else scope.owner


def _is_being_called() -> bool:
    """Whether some Module's `forward` is running. It is called from `__setattr__`."""
    if running_module() is not None:
        return True
    # `forward` may have been called directly. jit would take this look at the stack for impure.
    return at_full_speed(sys._getframe, 3).f_code.co_name == "forward"


def _is_setting(values: list) -> bool:
    return all(isinstance(value, int | float | str) for value in values)


def _pytorch_order(member: tuple[str, Any]) -> int:
    """A module's own parameters come first, and then its own buffers."""
    _, item = member
    if isinstance(item, Parameter):
        return 0
    return 1 if isinstance(item, Tensor) else 2
