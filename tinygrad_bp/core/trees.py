"""Nested lists, tuples and dicts, handled as flat lists of their leaves."""

from collections.abc import Callable, Iterable
from typing import Any


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: tree_map(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        branches = [tree_map(function, branch) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)  # named tuples are built by _make
    return function(tree)


def leaves(tree: Any) -> list:
    found: list = []
    tree_map(found.append, tree)
    return found


def rebuild(tree: Any, new_leaves: Iterable) -> Any:
    """A tree of the same form, with other leaves."""
    supply = iter(new_leaves)
    return tree_map(lambda _: next(supply), tree)
