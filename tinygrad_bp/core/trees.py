"""Nested lists, tuples and dicts, handled as flat lists of their leaves."""

import copy
from collections.abc import Callable, Iterable
from typing import Any


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        mapped = copy.copy(tree)  # which keeps a subclass, and its settings
        mapped.update({key: tree_map(function, branch) for key, branch in tree.items()})
        return mapped
    if isinstance(tree, list | tuple):
        branches = [tree_map(function, branch) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)  # named tuples are built by _make
    return function(tree)


def leaves(tree: Any) -> list:
    if not isinstance(tree, dict | list | tuple):
        return [tree]
    branches = tree.values() if isinstance(tree, dict) else tree
    return [leaf for branch in branches for leaf in leaves(branch)]


def rebuild(tree: Any, new_leaves: Iterable) -> Any:
    """A tree of the same form, with other leaves."""
    supply = iter(new_leaves)
    return tree_map(lambda _: next(supply), tree)
