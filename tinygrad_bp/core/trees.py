"""Trees: nested lists, tuples and dicts. Anything else is a leaf."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

BRANCHES = (dict, list, tuple)


def children(branch: Any) -> Iterable[tuple[Any, Any]]:
    """Each key or position of a dict, list or tuple, with what is there."""
    return branch.items() if isinstance(branch, dict) else enumerate(branch)


def leaves(tree: Any) -> list:
    if not isinstance(tree, BRANCHES):
        return [tree]
    return [leaf for _, child in children(tree) for leaf in leaves(child)]


def named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the way to it as Python writes it, such as `name[0]['w']`."""
    if isinstance(tree, BRANCHES):
        for key, child in children(tree):
            yield from named_leaves(child, f"{name}[{key!r}]")
    else:
        yield name, tree


def with_children(branch: Any, new_children: list) -> Any:
    """A branch of the same type and keys."""
    if isinstance(branch, dict):
        rebuilt = copy.copy(branch)  # which keeps a subclass, and its settings
        rebuilt.update(dict(zip(branch, new_children, strict=True)))
        attributes = getattr(branch, "__dict__", None)
        if attributes is branch:  # its items are its attributes
            rebuilt.__dict__ = rebuilt
        elif attributes:  # or it keeps them twice, as a dataclass that is also a dict does
            vars(rebuilt).update({key: rebuilt[key] for key in attributes.keys() & branch.keys()})
        return rebuilt
    return getattr(branch, "_make", type(branch))(new_children)  # named tuples are built by _make


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, BRANCHES):
        return function(tree)
    return with_children(tree, [tree_map(function, child) for _, child in children(tree)])


def rebuild(tree: Any, new_leaves: Iterable) -> Any:
    """A tree of the same structure, with other leaves."""
    supply = iter(new_leaves)
    return tree_map(lambda _: next(supply), tree)


def structure(tree: Any, describe: Callable[[Any], Hashable]) -> Hashable:
    """Equal for two trees that nest alike, and whose leaves `describe` finds alike."""
    if not isinstance(tree, BRANCHES):
        return describe(tree)
    return type(tree), *((key, structure(child, describe)) for key, child in children(tree))


def matching_leaves(tree: Any, model: Any, what: str) -> list:
    """What `tree` has in the place of each leaf of `model`, whatever the order of its dict keys."""
    if not isinstance(model, BRANCHES):
        return [tree]
    keys = [key for key, _ in children(model)]
    if not isinstance(tree, BRANCHES) or {key for key, _ in children(tree)} != set(keys):
        raise ValueError(f"{what} need a {type(model).__name__} with entries {keys}")
    return [leaf for key in keys for leaf in matching_leaves(tree[key], model[key], what)]
