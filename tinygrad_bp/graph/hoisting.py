"""Simplifying loops and branches: dead parts go, and what never changes is computed outside.

A body is simplified with the very values that are passed to it, so that constants fold. Whatever
it then uses from outside becomes its new inputs. No constant stays inside.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ..core import Op
from ..core.bundles import Bundle, pick
from .blocks import loop, loop_parts, when
from .graph import Graph, substituted
from .var import Var, constant, needed

# simplify(graph, inputs, wanted) gives the wanted outputs.
Simplify = Callable[[Graph, Sequence[Any], Collection[int]], list[Var]]


def simplified_loop(
    simplify: Simplify,
    args: list,
    wanted: list[int],
    body: Graph,
    fixed: int,
    carried: int,
    length: int | None,
    reverse: bool,
) -> dict[int, Var]:
    """The wanted results, by their old positions."""
    constants, start, stacks = loop_parts(args, fixed, carried)
    forms = [body.outputs[i] for i in wanted]
    shapes = [
        v.shape if i < carried else (length, *v.shape) for i, v in zip(wanted, forms, strict=True)
    ]
    if length == 0:
        return {
            i: start[i] if i < carried else constant(np.zeros(shape, var.dtype))
            for i, shape, var in zip(wanted, shapes, forms, strict=True)
        }
    varying = [Var(var.shape, var.dtype) for var in body.inputs[fixed:]]
    outputs = simplify(body, [*constants, *varying], wanted)
    inside = set(varying)
    everything = needed(outputs, set(constants))
    for var in everything:
        # A loop of unknown length may never run, and then it must not raise.
        if not inside.isdisjoint(var.args) or (length is None and var.can_raise):
            inside.add(var)
    kept = {varying[i]: start[i] for i in wanted if i < carried}
    used = set(everything)
    rows = {row: stack for row, stack in zip(varying[carried:], stacks, strict=True) if row in used}
    outside, graph = _closed(outputs, inside & used, [*kept, *rows])
    params = {"body": graph, "fixed": len(outside), "carried": len(kept)}
    params |= {"length": length, "reverse": reverse}
    results = _call(loop, [*outside, *kept.values(), *rows.values()], params, shapes)
    return dict(zip(wanted, results, strict=True))


def simplified_when(
    simplify: Simplify, args: list, wanted: list[int], body: Graph
) -> dict[int, Var]:
    condition, *inputs = args
    outputs = simplify(body, inputs, wanted)
    computed = (var for var in needed(outputs, set(inputs)) if var.op is not None)
    outside, graph = _closed(outputs, set(computed), [])
    results = _call(when, [condition, *outside], {"body": graph}, [var.shape for var in outputs])
    return dict(zip(wanted, results, strict=True))


def _closed(outputs: list[Var], inside: set[Var], arguments: list[Var]) -> tuple[list[Var], Graph]:
    """The outside values that a body uses, and its graph from those and its own arguments."""
    outside: dict[Var, None] = {}
    seen, pending = set(arguments), outputs[::-1]
    while pending:
        var = pending.pop()
        if var not in seen:
            seen.add(var)
            if var in inside:
                pending += var.args[::-1]
            else:
                outside[var] = None
    fresh = {var: Var(var.shape, var.dtype) for var in outside}
    new_outputs = substituted(Graph([*outside, *arguments], outputs), fresh)
    return list(outside), Graph([*fresh.values(), *arguments], new_outputs)


def _call(op: Op, args: list[Var], params: dict, shapes: Sequence[Any]) -> list[Var]:
    bundle = Var(Bundle.shape, Bundle.dtype, op, tuple(args), params)
    return [
        Var(shape, var.dtype, pick, (bundle,), {"index": i, "shape": shape, "dtype": var.dtype})
        for i, (shape, var) in enumerate(zip(shapes, params["body"].outputs, strict=True))
    ]
