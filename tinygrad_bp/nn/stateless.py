"""functional_call: a Module as a function of its weights, which is what the transforms need."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor
from ..core.trees import leaves, tree_map
from .module import Module, Parameter


def functional_call(
    module: Module, tensors: Mapping[str, Array], /, *args: Any, **options: Any
) -> Any:
    """Call a module with other values for some of its parameters and buffers, by dotted name.

        gradients = tb.grad(lambda w: nn.functional_call(model, w, x).sum())(model.state_dict())

    As in PyTorch, they are in the module during the call, so no other thread may use it meanwhile.
    """
    if not isinstance(module, Module):
        raise TypeError(f"functional_call needs a Module, not a {type(module).__name__}")
    if not isinstance(tensors, Mapping):
        raise TypeError(
            "functional_call needs a dict by name, such as dict(module.named_parameters()), not a "
            f"{type(tensors).__name__}"
        )
    replacements = _replacements(module, tensors)
    originals = [
        (vars(inner), key, item)
        for inner in module.modules()
        for key, item in vars(inner).items()
        if any(id(leaf) in replacements for leaf in leaves(item))
    ]
    # Not a copy of the module, whose closures and bound methods would still read the old weights.
    try:
        for attributes, key, item in originals:
            attributes[key] = tree_map(lambda leaf: replacements.get(id(leaf), leaf), item)
        return module(*args, **options)
    finally:
        for attributes, key, item in originals:
            attributes[key] = item


def _replacements(module: Module, tensors: Mapping[str, Array]) -> dict[int, Tensor]:
    """By the id of the Tensor that each replaces, so that tied weights stay tied."""
    known = module.named_tensors(remove_duplicate=False)
    replacements: dict[int, Tensor] = {}
    first_names: dict[int, str] = {}
    for name, given in tensors.items():
        if name not in known:
            nearest = difflib.get_close_matches(str(name), known, cutoff=0)
            raise ValueError(
                f"this {type(module).__name__} has no parameter or buffer {name!r}; the nearest "
                f"names are {nearest}"
            )
        old = known[name]
        first = first_names.setdefault(id(old), name)
        if first == name:
            replacements[id(old)] = _replacement(name, old, given)
        elif not _are_same(tensors[first], given):
            raise ValueError(f"{first} and {name} are tied, so give a value for only one of them")
    return replacements


def _replacement(name: str, old: Tensor, given: Array) -> Tensor:
    if given is None:
        raise TypeError(f"{name} is None; leave it out to keep the module's own value")
    new = as_tensor(given)
    if new.shape != old.shape:
        is_stack = new.shape[1:] == old.shape
        advice = "; to run a stack of weights, use tb.vmap" if is_stack else ""
        raise ValueError(f"{name} has shape {old.shape}, but was given {new.shape}{advice}")
    if isinstance(old, Parameter) and not isinstance(new, Parameter):
        new = new.copy()
        new.__class__ = Parameter  # or a `forward` that asks for parameters() would miss it
    return new


def _are_same(a: Array, b: Array) -> bool:
    """state_dict has a copy of a tied weight under each of its names."""
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return a is b
    return np.array_equal(a, b, equal_nan=True)
