"""Forward mode: pushing tangents along the tape, through each op's tangent rule.

As in masks.py, a mask of the live elements travels with a tangent. What a choice such as `where`
or `relu` has discarded stays zero, even where a later slope is infinite.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Op, Tensor, as_constant, as_tensor
from ..core import primitives as ops
from ..core.bundles import Compound
from ..core.custom import CustomOp
from ..core.evaluator import EVALUATOR
from ..core.masks import as_numbers, merge_masks
from ..core.modes import GRAD, setting
from ..core.tape import Node
from ..core.tensor import lift, wrap
from .bodies import refill
from .reverse import Function, Linearization, along, is_tracked

_CHOICES = {ops.where, ops.select, ops.keep, ops.relu, ops.maximum, ops.minimum, ops.reduce_max}


class Tangent(NamedTuple):
    value: Array
    live: Array | None = None  # None means everywhere


def jvp(f: Function, primals: Sequence, tangents: Sequence, has_aux: bool = False) -> tuple:
    """Return f(*primals), and its derivative in the direction of the tangents."""
    if not isinstance(primals, tuple | list):
        raise TypeError("jvp takes a tuple of primals and one of tangents: jvp(f, (x,), (v,))")
    run = Linearization(lambda args: f(*args), primals, has_aux)
    slopes = refill(run.result, push_forward(run, along(tangents, run.primal)))
    return (run.result, slopes, run.aux) if has_aux else (run.result, slopes)


@np.errstate(all="ignore")
def push_forward(run: Linearization, directions: Sequence, is_basis: bool = False) -> list[Tensor]:
    """The outputs' tangents, given one or None for each input. A basis vector's zeros are dead."""
    create_graph = GRAD.get() and (run.nested or any(map(is_tracked, directions)))
    on_arrays = EVALUATOR.get().has_arrays and not create_graph
    tangents: dict[Node | None, Tangent] = {}
    with setting(GRAD, create_graph):
        for x, direction in zip(run.inputs, directions, strict=True):
            if direction is None:
                continue
            if np.shape(direction) != x.shape:
                raise ValueError(
                    f"a seed or tangent has shape {np.shape(direction)}, not {x.shape}"
                )
            tensor = as_tensor(direction).astype(x.dtype)
            value = tensor.value if on_arrays else tensor
            tangents[x.node] = Tangent(value, value != 0 if is_basis else None)
        later = (node for node in run.between if node not in tangents)
        for node in sorted(later, key=lambda node: node.time):
            given = [None if p in node.frozen else tangents.get(p) for p in node.parents]
            if any(given):
                tangents[node] = _through(node, given, on_arrays)
        found = [tangents.get(y.node) for y in run.outputs]
        return [
            as_constant(np.zeros, y.shape, y.dtype if y.dtype.kind == "f" else float)
            if tangent is None
            else (wrap(tangent.value) if on_arrays else tangent.value.copy())
            for y, tangent in zip(run.outputs, found, strict=True)
        ]


def _through(node: Node, given: list[Tangent | None], on_arrays: bool) -> Tangent:
    op, arrays = node.op, node.values(None if on_arrays else lift)
    assert op is not None
    values = [None if tangent is None else tangent.value for tangent in given]
    masks = [tangent.live for tangent in given if tangent is not None]
    has_masks = any(mask is not None for mask in masks)
    if op.tangent is None:
        return Tangent(_fitted(_by_transposing(op, values, arrays, node.params), node))
    if isinstance(op, Compound):
        return Tangent(op.tangent(values, *arrays, **node.params))
    if isinstance(op, CustomOp):  # whose rules expect the shape of the result
        values = [value if value is None else _fitted(value, node) for value in values]

    if op.kind == "elementwise" and op not in _CHOICES and has_masks:
        return _masked(op, values, given, arrays, node)
    value = _fitted(op.tangent(values, *arrays, **node.params), node)
    if op not in _CHOICES and not (op.kind == "structural" and has_masks):
        return Tangent(value)
    # These rules only select and add up, so on the masks they tell what stays live.
    weights = [None if tangent is None else _weights(tangent) for tangent in given]
    live = op.tangent(weights, *arrays, **node.params) > 0
    return Tangent(value, _spread(live, node))


def _masked(op: Op, values: list, given: list[Tangent | None], arrays: list, node: Node) -> Tangent:
    parts, masks = [], []
    for position, tangent in enumerate(given):
        if tangent is not None:
            part = op.rule(position)(values[position], *arrays, **node.params)
            parts.append(part if tangent.live is None else ops.where(tangent.live, part, 0))
            masks.append(tangent.live)
    live = masks[0]
    for mask in masks[1:]:
        live = merge_masks(live, mask)
    value = _fitted(sum(parts[1:], parts[0]), node)
    return Tangent(value, None if live is None else _spread(live, node))


def _weights(tangent: Tangent) -> Array:
    if tangent.live is not None:
        return as_numbers(tangent.live)
    one: Array = np.ones((), np.float32)
    if isinstance(tangent.value, Tensor):
        one = Tensor(one)
    return ops.broadcast_to(one, shape=tangent.value.shape)


def _spread(value: Array, node: Node) -> Array:
    return value if value.shape == node.shape else ops.broadcast_to(value, shape=node.shape)


def _fitted(value: Array, node: Node) -> Array:
    value = _spread(value, node)
    return value if value.dtype == node.dtype else ops.astype(value, dtype=node.dtype)


def _by_transposing(op: Op, tangents: list, arrays: list, params: dict) -> Array:
    """The gradient rules are linear in their seed, so their own gradient is the tangent."""
    out, *args = arrays
    positions = [position for position, tangent in enumerate(tangents) if tangent is not None]

    def gradients(seed: Tensor) -> list[Any]:
        operands = [wrap(a) if isinstance(a, np.ndarray | np.generic) else a for a in arrays]
        parts = [op.rule(position)(seed, *operands, **params) for position in positions]
        return [
            ops.unbroadcast(part, args[i].shape) for part, i in zip(parts, positions, strict=True)
        ]

    run = Linearization(gradients, np.ones(out.shape, out.dtype))
    (tangent,) = run.pull_back([tangents[position] for position in positions])
    return tangent if isinstance(out, Tensor) else tangent.value
