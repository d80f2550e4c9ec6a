"""Finding the values of a graph that are an older one with a few elements changed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..core import primitives as ops
from ..graph import Graph, Var

Users = Mapping[Var, Sequence[Var | None]]
_LARGEST_ACCUMULATOR = 1 << 16  # elements. Out of the cache, adding tile by tile is the slower way.


class Update(NamedTuple):
    old: Var
    path: tuple[Var, ...]  # the slices and transposes that lead from it to where the part goes
    key: tuple
    indices: Sequence[Var]
    part: Var
    adds: bool


def find_updates(nodes: Sequence[Var], users: Users) -> tuple[dict[Var, Update], set[Var]]:
    """The updates, and the values that they make needless."""
    updates: dict[Var, Update] = {}
    absorbed: set[Var] = set()
    for var in nodes:
        last = var.args[-1]
        inner = updates.get(last) if users[last] == [var] else None
        if inner and inner.old not in updates and _writes_back(var, inner.old):
            del updates[last]
            updates[var] = inner._replace(old=inner.old.args[0], path=(inner.old, *inner.path))
            absorbed.add(last)
        elif var.op in (ops.set_slice, ops.scatter):
            old, part, *indices = var.args
            updates[var] = Update(old, (), var.params.get("key", ()), indices, part, adds=False)
        elif var.op is ops.add:
            # The gradient of a slice is zeros but for that slice, so only that need be added.
            for old, term in var.args, var.args[::-1]:
                is_sparse = term.op in (ops.unslice, ops.scatter_add) and users[term] == [var]
                if is_sparse and old.shape == term.shape:
                    part, *indices = term.args
                    updates[var] = Update(old, (), term.params.get("key", ()), indices, part, True)
                    absorbed.add(term)
                    break
    return updates, absorbed


def find_accumulations(body: Graph, carry: range, users: Users) -> dict[Var, Var]:
    """The steps by which a loop only adds sums to a part of its carry, each with its sum.

    That is how backward finds the gradient of a weight that every step uses.
    """
    accumulations: dict[Var, Var] = {}
    for total, last in zip((body.inputs[i] for i in carry), body.outputs, strict=False):
        steps = {}
        while len(users[total]) == 1 and (var := users[total][0]) and var.op is ops.add:
            (term,) = (arg for arg in var.args if arg is not total)
            is_sum = term.is_product or term.op is ops.reduce_sum
            if not (is_sum and users[term] == [var] and term.shape == total.shape):
                break
            steps[var], total = term, var
        if total is last and users[last] == [None] and last.size <= _LARGEST_ACCUMULATOR:
            accumulations |= steps
    return accumulations


def _writes_back(var: Var, view: Var) -> bool:
    """Whether a value puts its last argument back where this slice or transpose came from."""
    if var.op is ops.set_slice and view.op is ops.slice_:
        return var.args[0] is view.args[0] and var.params == view.params
    if var.op is ops.transpose and view.op is ops.transpose:
        axes = [view.params["axes"][axis] for axis in var.params["axes"]]
        return axes == sorted(axes)
    return False
