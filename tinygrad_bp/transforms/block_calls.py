"""Recording the two ops that hold a graph: `loop` and `when`."""

from collections.abc import Callable
from typing import Any

from ..core import Tensor, as_tensor
from ..core import primitives as ops
from ..core.bundles import pick
from ..graph import Graph
from ..graph.blocks import loop, when
from .bodies import Body, like, like_row, trace_body
from .checkpoints import checkpoints

Tensors = list[Tensor]


def record_loop(
    body: Body, carry: Tensors, xs: Tensors, length: int | None, reverse: bool = False
) -> tuple[Tensors, Tensors]:
    """The last carry and the stacked rest, of a body from (*carry, *x) to (*carry, *y).

    With no length, it runs while the first of the carry is true. Tensors that the body updates are
    carried too.
    """
    state = list(body.updates)
    fixed = [tensor for tensor in body.captured if tensor not in body.updates]
    carried = [*body.arguments[: len(carry)], *(body.captured[tensor] for tensor in state)]
    inputs = [*(body.captured[t] for t in fixed), *carried, *body.arguments[len(carry) :]]
    new_carry, ys = body.results[: len(carry)], body.results[len(carry) :]
    graph = Graph(inputs, [*new_carry, *body.updates.values(), *ys])
    if length is not None:
        graph = Graph(inputs, [*graph.outputs, *carried, *checkpoints(graph, carried)])
    params = {"body": graph, "fixed": len(fixed), "carried": len(carried)}
    params |= {"length": length, "reverse": reverse}
    bundle = Tensor.record(loop, (*fixed, *carry, *state, *xs), params)
    results = [
        result_of(bundle, graph, len(carried), length, i) for i in range(len(carried) + len(ys))
    ]
    for tensor, value in zip(state, results[len(carry) :], strict=False):
        tensor.assign(value)
    return results[: len(carry)], results[len(carried) :]


def record_when(condition: Tensor, body: Body) -> Tensors:
    """The results of a body with no arguments if the condition holds, and otherwise zeros."""
    graph = body.graph([*body.results, *body.updates.values()])
    bundle = Tensor.record(when, (condition, *body.captured), {"body": graph})
    results = [
        pick(bundle, index=i, shape=var.shape, dtype=var.dtype)
        for i, var in enumerate(graph.outputs)
    ]
    for tensor, value in zip(body.updates, results[len(body.results) :], strict=True):
        tensor.assign(ops.where(condition, value, tensor))
    return results[: len(body.results)]


def result_of(bundle: Any, body: Graph, carried: int, length: int | None, index: int) -> Tensor:
    """One result of a loop: a part of its last carry, or else a stack."""
    var = body.outputs[index]
    shape = var.shape if index < carried else (length, *var.shape)
    return as_tensor(pick(bundle, index=index, shape=shape, dtype=var.dtype))


def loop_of(
    step: Callable[[Tensors, Tensors], Tensors], carry: Tensors, xs: Tensors, **steps: Any
) -> tuple[Tensors, Tensors]:
    """Trace and record a loop whose `step(carry, row)` gives the next carry, then the ys."""
    count = len(carry)
    examples = [*map(like, carry), *map(like_row, xs)]
    body = trace_body(lambda *args: step(list(args[:count]), list(args[count:])), examples)
    return record_loop(body, carry, xs, **steps)


def when_of(condition: Tensor, branch: Callable[[], Tensors]) -> Tensors:
    return record_when(condition, trace_body(branch, []))
