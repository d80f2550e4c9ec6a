"""Optimizer: the groups, the loop over their parameters, and the state that is saved.

All that changes between steps is a Tensor made beforehand, so a step can be compiled.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.evaluator import EVALUATOR
from ..core.tensor import load, store
from ..purity.profiling import at_full_speed
from ..purity.trust import Origin, origin_of
from ..staging.cache import TraceCache
from .kept import KeptTensors
from .param_group import ParamGroup
from .state_checks import require_entries, require_kind, require_same, value_for

Params = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class Optimizer:
    """A subclass supplies `initial_state` and `update`, which gets its options by keyword."""

    def __init__(self, params: Params, lr: float, **options: Any) -> None:
        self.defaults = {"lr": lr, **options}
        self.param_groups: list[ParamGroup] = []
        self.params: list[Tensor] = []  # of all the groups, in order
        self.state: list[list[Tensor]] = []  # for each of those
        self._rates: list[Tensor] = []  # the groups' own, where fit looks for Tensors
        self._kept = KeptTensors()
        self._traces = TraceCache()  # of the last `fit`
        given = _as_list(params)
        has_groups = all(isinstance(item, Mapping) for item in given)
        for group in given if has_groups else [{"params": given}]:
            self.add_param_group(group)
        if not self.params:
            raise ValueError("the optimiser got no parameters")

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Take on a dict of "params" and of any options that differ from the defaults."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('a parameter group is a dict with an entry "params"')
        entries = dict(param_group)
        group = ParamGroup(self._new_parameters(entries.pop("params")), self.defaults)
        group.update(entries)
        if any("initial_lr" in other for other in self.param_groups):  # a scheduler is at work
            group.setdefault("initial_lr", group.lr)
        self.state += [[Tensor(array) for array in self.initial_state(p)] for p in group.params]
        self.params += group.params
        self._rates.append(group.rate)
        self.param_groups.append(group)

    def _new_parameters(self, params: Any) -> list[Tensor]:
        given = [params] if isinstance(params, Tensor) else _as_list(params)
        owners = {id(p): i for i, group in enumerate(self.param_groups) for p in group.params}
        for p in given:
            if not isinstance(p, Tensor) or p.node.op is not None or p.dtype.kind != "f":
                raise TypeError("an optimiser takes leaf Tensors of floats, or dicts of such lists")
            if id(p) in owners:
                raise ValueError(
                    f"a parameter of shape {p.shape} is in both group {owners[id(p)]} and group "
                    f"{len(self.param_groups)}; leave it out of one"
                )
        return list({id(p): p for p in given}.values())

    def __getattr__(self, name: str) -> Any:
        """The first group's option. Inside a compiled step, `lr` is a Tensor."""
        if name == "defaults" or name not in self.defaults:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.param_groups[0][name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in getattr(self, "defaults", ()):
            super().__setattr__(name, value)
        elif len(self.param_groups) > 1:  # or `lr *= 0.1` would give them all the first one's rate
            raise ValueError(f'each group has its own {name}; set group["{name}"] in param_groups')
        else:
            self.param_groups[0][name] = value

    # Stepping

    def initial_state(self, parameter: Tensor) -> list[np.ndarray]:
        return []

    def update(
        self, value: Array, grad: Array, lr: Array, *state: Any, **options: Any
    ) -> tuple[Array, ...]:
        """Return the parameter's new value, followed by its new state."""
        raise NotImplementedError

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        tensors: list[Tensor] = []
        values: list[Array] = []
        states, update, read, write = iter(self.state), self.update, load, store
        # Ours read only their arguments, so a trace need not watch them for side effects.
        if not EVALUATOR.get().has_arrays and _unwatched(_is_built_in)(type(self), update):
            update, read, write = _unwatched(update), _unwatched(load), _unwatched(store)
        for group in self.param_groups:
            lr, options = group.lr, group.options
            for parameter in group.params:
                state = next(states)
                if (grad := parameter.grad) is not None:
                    value, grad, *arrays = read([parameter, grad, *state])
                    if arrays and arrays[0].dtype != value.dtype:
                        _require_like(state, self.initial_state(parameter))
                    tensors += parameter, *state
                    values += update(value, grad, lr, *arrays, **options)
        write(tensors, values)

    def zero_grad(self) -> None:
        for parameter in self.params:
            parameter.grad = None

    # Saving and loading

    def keep(self, name: str, tensor: Tensor) -> None:
        """Make an outside Tensor part of the state, in place of any other of that name.

        The first Tensor to be kept under a name after a load takes on the loaded value.
        """
        self._kept.keep(name, tensor)

    def kept(self, name: str) -> Tensor | None:
        """The Tensor that was kept or loaded under this name."""
        return self._kept.tensors.get(name)

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that later steps depend on, apart from the parameters' values."""
        return {
            "kind": type(self).__name__,
            "param_groups": [_saved_group(group) for group in self.param_groups],
            "state": [[tensor.numpy() for tensor in state] for state in self.state],
            "kept": self._kept.values(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on all of a state, with its rates and options, or raise and take on none."""
        require_kind(self, state_dict)
        require_entries(state_dict, ["param_groups", "state", "kept"])
        entries = self._entries_from(state_dict["param_groups"])
        values = self._values_from(state_dict["state"])
        self._kept.load(state_dict["kept"])  # the last thing that can fail
        for group, new in zip(self.param_groups, entries, strict=True):
            group.update(new)
        for tensor, value in values:
            tensor.assign(value)

    def _entries_from(self, saved_groups: list[Mapping[str, Any]]) -> list[dict[str, Any]]:
        require_same("the number of parameter groups", len(self.param_groups), len(saved_groups))
        found = []
        for i, (group, saved) in enumerate(zip(self.param_groups, saved_groups, strict=True)):
            require_entries(saved, ["params", *self.defaults])
            entries = copy.deepcopy(dict(saved))
            shapes = entries.pop("params")
            require_same(f"the size of group {i}", len(group.params), len(shapes))
            for j, (p, shape) in enumerate(zip(group.params, shapes, strict=True)):
                require_same(f"the shape of parameter {j} of group {i}", p.shape, tuple(shape))
            # As a Tensor it goes unchecked: a schedule may have rounded it to just below 0.
            entries["lr"] = value_for(group.rate, entries["lr"], "lr")
            ParamGroup([], self.defaults).update(entries)  # a trial, which raises for a bad option
            found.append(entries)
        return found

    def _values_from(self, saved_states: list[list[Any]]) -> list[tuple[Tensor, Tensor]]:
        require_same("the number of parameters", len(self.state), len(saved_states))
        pairs = []
        for i, (state, saved) in enumerate(zip(self.state, saved_states, strict=True)):
            require_same(f"the length of state[{i}]", len(state), len(saved))
            for j, tensor in enumerate(state):
                pairs.append((tensor, value_for(tensor, saved[j], f"state[{i}][{j}]")))
        return pairs


def _is_built_in(*parts: Any) -> bool:
    return all(origin_of(part.__module__) is Origin.LAYERS for part in parts)


def _unwatched(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: at_full_speed(functools.partial(function, *args, **options))


def _require_like(state: list[Tensor], expected: list[np.ndarray]) -> None:
    if any(tensor.dtype != array.dtype for tensor, array in zip(state, expected, strict=True)):
        raise TypeError("the model was cast after its optimiser was made; make the optimiser again")


def _as_list(params: Any) -> list[Any]:
    if isinstance(params, set | frozenset):
        raise TypeError("a set's order changes from run to run; give the parameters as a list")
    if isinstance(params, Tensor | Mapping) or not isinstance(params, Iterable):
        raise TypeError("an optimiser takes a list of Tensors, such as model.parameters()")
    return list(params)


def _saved_group(group: ParamGroup) -> dict[str, Any]:
    """Its entries, with shapes in place of its parameters."""
    return copy.deepcopy({**group, "params": [p.shape for p in group.params]})
