"""Checks that a saved state fits the optimiser or scheduler that is to load it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..core import Tensor


def require_kind(owner: object, state: Any) -> None:
    kind = type(owner).__name__
    if not isinstance(state, Mapping):
        raise TypeError(f"{kind} loads a dict from state_dict(), not a {type(state).__name__}")
    if "kind" not in state:
        raise ValueError(f"this is no state of {kind}; its entries are {list(state)}")
    if state["kind"] != kind:
        raise ValueError(f"{kind} cannot load a state of {state['kind']}")


def require_entries(state: Mapping[Any, Any], names: Iterable[Any]) -> None:
    if missing := [name for name in names if name not in state]:
        raise ValueError(f"the state lacks {missing}")


def require_same(what: str, ours: Any, saved: Any) -> None:
    if ours != saved:
        raise ValueError(f"{what} is {ours} here, but {saved} in the state")


def value_for(tensor: Tensor, saved: Any, name: str) -> Tensor:
    """A copy of a saved array that the Tensor is sure to accept."""
    require_same(f"the shape of {name}", tensor.shape, np.shape(saved))
    return Tensor(saved, dtype=tensor.dtype)
