"""vmap: a function of one example, run on a whole stack of them at once."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Tensor, as_tensor
from ..core import primitives as ops
from ..core.bundles import pick
from ..core.trees import BRANCHES, children, leaves, named_leaves, rebuild
from ..functions.shapes import moveaxis
from ..graph import Graph, Var
from ..graph.blocks import loop
from ..graph.var import stop_gradient
from ..purity import TraceError
from .batching import Batched, apply_batched
from .block_calls import record_loop
from .bodies import Body, like_row, refill, trace_body


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Return a function that maps f over an axis of its arguments, and stacks the results.

        per_example = tb.vmap(tb.grad(loss), in_axes=(None, 0, 0))(weights, x, y)

    An axis is an integer, or None for what all examples share. It stands for a whole argument or
    result, or for a part of one. Keyword arguments are mapped along their first axis.
    """

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **options: Any) -> Any:
        if isinstance(in_axes, list | tuple) and len(in_axes) != len(args):
            raise ValueError(f"in_axes has {len(in_axes)} entries for {len(args)} arguments")
        given = leaves((args, options))
        axes = [*_axes(in_axes, args, "in_axes"), *[0] * len(leaves(options))]
        names = [name for name, _ in named_leaves(args, "args")]
        names += [name for name, _ in named_leaves(options, "kwargs")]
        stacks = {
            i: _stack(leaf, axis, name)
            for i, (leaf, axis, name) in enumerate(zip(given, axes, names, strict=True))
            if axis is not None and leaf is not None
        }
        _require_one_length({names[i]: len(stack) for i, stack in stacks.items()})
        skeleton = rebuild((args, options), [None] * len(given))
        fixed = [None if i in stacks else _shared(leaf) for i, leaf in enumerate(given)]

        def on_one(*example: Tensor) -> Any:
            rows = dict(zip(stacks, example, strict=True))
            one_args, one_options = rebuild(skeleton, [rows.get(i, x) for i, x in enumerate(fixed)])
            return f(*one_args, **one_options)

        body = trace_body(on_one, [like_row(x, x.requires_grad) for x in stacks.values()], "vmap")
        count = len(next(iter(stacks.values())))
        results = _results(body, list(stacks.values()), count)
        pairs = zip(_axes(out_axes, body.result, "out_axes"), leaves(body.result), strict=True)
        result_axes = [axis for axis, leaf in pairs if leaf is not None]
        placed = [_placed(y, axis, count) for y, axis in zip(results, result_axes, strict=True)]
        return refill(body.result, placed)

    return mapped


def _axes(spec: Any, tree: Any, what: str) -> list[int | None]:
    """An axis for each leaf. The spec nests as the tree does, or less deeply."""
    if not isinstance(spec, BRANCHES):
        return [None if spec is None else operator.index(spec)] * len(leaves(tree))
    keys = [key for key, _ in children(spec)]
    if not isinstance(tree, BRANCHES) or {key for key, _ in children(tree)} != set(keys):
        raise ValueError(f"{what} has the entries {keys} where the values do not")
    return [axis for key, child in children(tree) for axis in _axes(spec[key], child, what)]


def _stack(leaf: Any, axis: int, name: str) -> Tensor:
    tensor = as_tensor(leaf)
    if not -tensor.ndim <= axis < tensor.ndim:
        raise ValueError(
            f"vmap cannot map axis {axis} of {name}, which has shape {tensor.shape}; give None in "
            "in_axes for what all examples share"
        )
    return moveaxis(tensor, axis, 0) if axis else tensor


def _shared(leaf: Any) -> Any:
    """An array becomes a Tensor, which a mapped index can pick from."""
    return Tensor(leaf) if type(leaf) is np.ndarray and leaf.dtype.kind in "fiub" else leaf


def _require_one_length(lengths: dict[str, int]) -> None:
    if not lengths:
        raise ValueError("vmap needs at least one argument to map over")
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"vmap needs the same number of examples in each argument, but {listed}")


def _results(body: Body, stacks: list[Tensor], count: int) -> list[Batched]:
    """As a loop over the examples would give them, a random generator's draws included."""
    if any(tensor.dtype.kind == "f" for tensor in body.updates):
        raise TraceError(
            "vmap needs a pure function, but this one updates a Tensor outside it, as BatchNorm "
            "does in training mode. Return the new value instead, or call eval() first."
        )
    advances = {t: _advance(new, body.captured[t]) for t, new in body.updates.items()}
    if any(advance is None for advance in advances.values()):  # each example needs the last one's
        return [Batched(y, True) for y in record_loop(body, [], stacks, count)[1]]
    inputs = [Batched(tensor, False) for tensor in body.captured]
    for i, tensor in enumerate(body.captured):
        if (advance := advances.get(tensor)) is not None:
            steps = np.arange(count, dtype=tensor.dtype).reshape(count, *[1] * tensor.ndim)
            inputs[i] = Batched(tensor + steps * advance, True)
    graph = body.graph([*body.results, *body.checks])
    outputs = apply_batched(graph, [*inputs, *(Batched(stack, True) for stack in stacks)])
    for tensor, advance in advances.items():
        tensor.assign(tensor + advance * tensor.dtype.type(count))
    return outputs[: len(body.results)]


@np.errstate(over="ignore")
def _advance(new: Var, old: Var) -> Any:
    """The constant that has been added to a counter, or None if it has changed in another way."""
    total = np.zeros(old.shape, old.dtype)
    while new is not old:
        if new.op is stop_gradient or (new.op is ops.astype and new.dtype == new.args[0].dtype):
            new = new.args[0]
        elif new.op is ops.add and new.args[1].value is not None:
            total, new = total + new.args[1].value, new.args[0]
        elif new.op is pick and new.args[0].op is loop:
            call, index = new.args[0], new.params["index"]
            body: Graph = call.params["body"]
            position = call.params["fixed"] + index
            if index >= call.params["carried"] or call.params["length"] is None:
                return None
            if (each := _advance(body.outputs[index], body.inputs[position])) is None:
                return None
            total, new = total + each * old.dtype.type(call.params["length"]), call.args[position]
        else:
            return None
    return total


def _placed(result: Batched, axis: int | None, count: int) -> Tensor:
    if axis is None:
        if result.is_mapped:
            raise ValueError("out_axes is None for a result that differs between the examples")
        return result.value.copy()
    stack = result.stack(count)
    axis = normalize_axis_index(axis, stack.ndim, "out_axes")
    return moveaxis(stack, 0, axis) if axis else stack.copy()
