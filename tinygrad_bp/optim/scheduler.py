"""Scheduler: how any schedule reaches the groups' rates, and how it is saved."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.trees import BRANCHES, children, leaves, tree_map, with_children
from ..purity.trust import is_plain
from .optimizer import Optimizer
from .state_checks import require_entries, require_kind, require_same, value_for

Changes = list[Callable[[], Any]]


class Scheduler:
    """Its state is its attributes: Tensors, plain data and other schedulers, but no functions."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a scheduler takes an optimiser, not a {type(optimizer).__name__}")
        self.optimizer = optimizer

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _gathered(self, name: str) -> Array:
        return self._per_group(name, [group[name] for group in self.optimizer.param_groups])

    def _per_group(self, name: str, values: Sequence[Array]) -> Array:
        """A number for a lone group, and otherwise a vector."""
        count = len(self.optimizer.param_groups)
        if len(values) != count:
            raise ValueError(f"{name} has {len(values)} entries, for {count} parameter groups")
        return values[0] if count == 1 else np.stack(values)

    def _set_rate(self, lr: Array) -> None:
        groups = self.optimizer.param_groups
        rates = [lr] if len(groups) == 1 else np.broadcast_to(lr, len(groups))
        for i, group in enumerate(groups):
            group["lr"] = rates[i]

    def state_dict(self) -> dict[str, Any]:
        """A copy of the counts and settings, and of the rates that they have led to."""
        # Building a scheduler changes the rates, maybe after the optimiser has been loaded.
        rates = [
            {name: group[name] for name in ("lr", "initial_lr") if name in group}
            for group in self.optimizer.param_groups
        ]
        return {**_saved(self), "rates": rates}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on all of a state, the optimiser's rates too, or raise and take on none."""
        changes: Changes = []
        _restored(self, state_dict, type(self).__name__, changes)
        require_entries(state_dict, ["rates"])
        groups = self.optimizer.param_groups
        require_same("the number of parameter groups", len(groups), len(state_dict["rates"]))
        for group, rates in zip(groups, state_dict["rates"], strict=True):
            lr = value_for(group.rate, rates["lr"], "lr")
            changes.append(functools.partial(group.update, rates, lr=lr))
        for change in changes:
            change()


def _is_data(value: Any) -> bool:
    return all(is_plain(leaf) or isinstance(leaf, np.ndarray) for leaf in leaves(value))


def _saved(value: Any) -> Any:
    if isinstance(value, Scheduler):
        return {"kind": type(value).__name__, "attributes": tree_map(_saved, vars(value))}
    if isinstance(value, Tensor):
        return value.numpy()
    return copy.copy(value) if _is_data(value) else None


def _restored(value: Any, saved: Any, path: str, changes: Changes) -> Any:
    """What takes the place of a value. Tensors and schedulers stay, and add to `changes`."""
    if _is_data(value):
        return copy.deepcopy(saved)
    if isinstance(value, Tensor):
        changes.append(functools.partial(value.assign, value_for(value, saved, path)))
    elif isinstance(value, Scheduler):
        require_kind(value, saved)
        require_entries(saved, ["attributes"])
        require_entries(saved["attributes"], vars(value))
        for name, item in saved["attributes"].items():
            new = _restored(vars(value).get(name), item, f"{path}.{name}", changes)
            changes.append(functools.partial(setattr, value, name, new))
    elif isinstance(value, BRANCHES):
        length = len(saved) if isinstance(saved, BRANCHES) else None
        require_same(f"the length of {path}", len(value), length)
        items = [
            _restored(item, saved[key], f"{path}[{key!r}]", changes)
            for key, item in children(value)
        ]
        return with_children(value, items)
    return value
