"""Recording the two ops that hold a graph, `loop` and `when`, and their rules.

Each rule is itself a loop or a branch, whose body is a transform of the first one's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor
from ..core import primitives as ops
from ..core.bundles import Seed, pick
from ..core.tape import Node
from ..core.tensor import wrap
from ..graph import Graph, Var
from ..graph.blocks import loop, loop_parts, when
from .batching import Batched, apply_batched, mapped_outputs
from .bodies import Body, like, like_row, map_present, trace_body
from .checkpoints import checkpoints, recalling
from .forward import push_forward
from .reverse import Linearization

Tensors = list[Tensor]


# Recording them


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
    results = _results(bundle, graph, len(carried), length, len(carried) + len(ys))
    for tensor, value in zip(state, results[len(carry) :], strict=False):
        tensor.assign(value)
    return results[: len(carry)], results[len(carried) :]


def record_when(condition: Tensor, body: Body) -> Tensors:
    """The results of a body with no arguments if the condition holds, and otherwise zeros."""
    graph = body.graph([*body.results, *body.updates.values()])
    bundle = Tensor.record(when, (condition, *body.captured), {"body": graph})
    results = _results(bundle, graph, len(graph.outputs), None, len(graph.outputs))
    for tensor, value in zip(body.updates, results[len(body.results) :], strict=True):
        tensor.assign(ops.where(condition, value, tensor))
    return results[: len(body.results)]


def _results(bundle: Any, body: Graph, carried: int, length: int | None, count: int) -> Tensors:
    return [_result(bundle, body, carried, length, index) for index in range(count)]


def _result(bundle: Any, body: Graph, carried: int, length: int | None, index: int) -> Tensor:
    var = body.outputs[index]
    shape = var.shape if index < carried else (length, *var.shape)
    return as_tensor(pick(bundle, index=index, shape=shape, dtype=var.dtype))


def _loop(
    step: Callable[[Tensors, Tensors], Tensors], carry: Tensors, xs: Tensors, **how: Any
) -> tuple[Tensors, Tensors]:
    count = len(carry)
    examples = [*map(like, carry), *map(like_row, xs)]
    body = trace_body(lambda *args: step(list(args[:count]), list(args[count:])), examples)
    return record_loop(body, carry, xs, **how)


def _when(condition: Tensor, branch: Callable[[], Tensors]) -> Tensors:
    return record_when(condition, trace_body(branch, []))


# Derivatives of a graph


def _floats(variables: Sequence[Any]) -> list[int]:
    return [i for i, var in enumerate(variables) if var.dtype.kind == "f"]


def _linearized(graph: Graph, inputs: Tensors, chosen: Sequence[int]) -> Linearization:
    def of_chosen(values: Tensors) -> Tensors:
        replaced = dict(zip(chosen, values, strict=True))
        return graph.apply([replaced.get(i, tensor) for i, tensor in enumerate(inputs)])

    return Linearization(of_chosen, [inputs[i] for i in chosen])


def pull_through(
    graph: Graph, inputs: Tensors, chosen: Sequence[int], seeds: Mapping[int, Seed]
) -> list[Seed]:
    """The gradients of the chosen inputs, with their masks, given seeds for some outputs."""
    run = _linearized(graph, inputs, chosen)
    for index, seed in seeds.items():
        if seed.live is not None:
            run.discard(index, seed.live)
    masks: dict[Node, Any] = {}
    given = [seeds[i].gradient if i in seeds else None for i in range(len(run.outputs))]
    gradients = run.pull_back(given, masks)
    lives = [masks[x.node] if x.node in masks else _filled(x, False) for x in run.inputs]
    return [
        Seed(g, live if live is None else as_tensor(live))
        for g, live in zip(gradients, lives, strict=True)
    ]


def push_through(graph: Graph, inputs: Tensors, tangents: Sequence[Any]) -> tuple[Tensors, Tensors]:
    """The outputs and their tangents, given a tangent or None for each input."""
    chosen = [i for i, tangent in enumerate(tangents) if tangent is not None]
    run = _linearized(graph, inputs, chosen)
    return run.result, push_forward(run, [tangents[i] for i in chosen])


def on_tensors(rule: Callable[..., Sequence]) -> Callable[..., Sequence]:
    """Let a rule that is written for Tensors serve a backward or forward pass on bare arrays."""

    def either(given: Any, out: Any, *args: Array, **params: Any) -> Sequence:
        if isinstance(out, Tensor):
            return rule(given, out, *args, **params)
        results = rule(map_present(wrap, given), out, *map(wrap, args), **params)
        return map_present(lambda result: result.value, results)

    return either


def _wanted(out: Any, args: Sequence[Tensor]) -> list[int]:
    """The arguments that may need gradients. Bare arrays do not tell."""
    is_known = isinstance(out, Tensor)
    return [i for i in _floats(args) if args[i].requires_grad or not is_known]


def _zeros(like: Tensor | Var) -> Tensor:
    return ops.broadcast_to(Tensor(np.zeros((), like.dtype)), shape=like.shape)


def _filled(like: Tensor | Var, truth: bool) -> Tensor:
    return ops.broadcast_to(Tensor(truth), shape=like.shape)


def _mask_of(seed: Seed) -> Tensor:
    return _filled(seed.gradient, True) if seed.live is None else seed.live


def _discards(graph: Graph) -> bool:
    """Whether a backward pass through it may make masks."""
    return any(
        var.op is ops.where or var.op is when or (var.op is loop and _discards(var.params["body"]))
        for var in graph.nodes
    )


def _scattered(values: Sequence[Any], positions: Sequence[int], count: int) -> list:
    placed = dict(zip(positions, values, strict=True))
    return [placed.get(i) for i in range(count)]


# The rules of loop


def _loop_gradients(
    seeds: Mapping[int, Seed],
    out: Any,
    *args: Tensor,
    body: Graph,
    fixed: int,
    carried: int,
    **how: Any,
) -> list:
    length = how["length"]
    if length is None:
        raise TypeError(
            "backward cannot pass through a while_loop under jit, vmap or trace, since its number "
            "of steps is not known. Use scan, or forward mode: jvp or jacfwd."
        )
    constants, carry, xs = loop_parts(args, fixed, carried)
    # `record_loop` has put these after the body's own outputs.
    extras = checkpoints(body, body.inputs[fixed : fixed + carried])
    kept = range(len(body.outputs) - carried - len(extras), len(body.outputs))
    history = [_result(out, body, carried, length, i) for i in kept]
    given_rows = [*history[:carried], *xs, *(stack.detach() for stack in history[carried:])]
    replay = recalling(body, extras)
    wanted = _wanted(out, args)
    of_constants = [i for i in wanted if i < fixed]
    of_carry = _floats(carry)
    of_xs = [i for i in wanted if i >= fixed + carried]
    chosen = [*of_constants, *(fixed + i for i in of_carry), *of_xs]
    seeded_ys = [i for i in seeds if i >= carried]
    # Masks go round the loop only if there are any, since they slow every rule.
    is_masked = _discards(body) or any(seed.live is not None for seed in seeds.values())

    def packed(parts: Sequence[Seed]) -> Tensors:
        masks = map(_mask_of, parts) if is_masked else []
        return [*(part.gradient for part in parts), *masks]

    def unpacked(tensors: Tensors) -> list[Seed]:
        if not is_masked:
            return [Seed(tensor, None) for tensor in tensors]
        half = len(tensors) // 2
        return list(map(Seed, tensors[:half], tensors[half:]))

    def step(state: Tensors, row: Tensors) -> Tensors:
        inputs, y_seeds = row[: len(given_rows)], unpacked(row[len(given_rows) :])
        totals, carry_seeds = loop_parts(unpacked(state), len(of_constants), len(of_carry))[:2]
        given = dict(zip([*of_carry, *seeded_ys], [*carry_seeds, *y_seeds], strict=True))
        found = pull_through(replay, [*constants, *inputs], chosen, given)
        parts, before, for_xs = loop_parts(found, len(of_constants), len(of_carry))
        totals = [total.plus(part) for total, part in zip(totals, parts, strict=True)]
        return [*packed([*totals, *before]), *packed(for_xs)]

    def nothing(like: Tensor) -> Seed:
        return Seed(_zeros(like), _filled(like, False))

    start = [nothing(args[i]) for i in of_constants]
    start += [seeds[i] if i in seeds else nothing(carry[i]) for i in of_carry]
    rows = [*given_rows, *packed([seeds[i] for i in seeded_ys])]
    last, stacked = _loop(step, packed(start), rows, length=length, reverse=not how["reverse"])
    return _scattered([*unpacked(last), *unpacked(stacked)], chosen, len(args))


def _loop_tangents(
    tangents: Sequence, out: Any, *args: Tensor, body: Graph, fixed: int, carried: int, **how: Any
) -> list:
    constants, carry, xs = loop_parts(args, fixed, carried)
    d_constants, d_carry, d_xs = loop_parts(tangents, fixed, carried)
    of_carry = _floats(carry)
    of_xs = [i for i, tangent in enumerate(d_xs) if tangent is not None]
    of_ys = [i for i in _floats(body.outputs) if i >= carried]

    def step(state: Tensors, row: Tensors) -> Tensors:
        directions = [
            *d_constants,
            *_scattered(state[carried:], of_carry, carried),
            *_scattered(row[len(xs) :], of_xs, len(xs)),
        ]
        inputs = [*constants, *state[:carried], *row[: len(xs)]]
        outputs, slopes = push_through(body, inputs, directions)
        return [*outputs[:carried], *(slopes[i] for i in [*of_carry, *of_ys])]

    start = [*carry, *(_zeros(carry[i]) if d_carry[i] is None else d_carry[i] for i in of_carry)]
    last, stacked = _loop(step, start, [*xs, *(d_xs[i] for i in of_xs)], **how)
    return _scattered([*last[carried:], *stacked], [*of_carry, *of_ys], len(body.outputs))


def _loop_batch(
    mapped: Sequence[bool], *args: Tensor, body: Graph, fixed: int, carried: int, **how: Any
) -> list[Batched]:
    count = len(args[mapped.index(True)])
    constants, carry, xs = loop_parts(list(map(Batched, args, mapped)), fixed, carried)
    flags = list(mapped)
    while True:  # what the body maps is mapped in the next step
        outputs = mapped_outputs(body, flags)
        now = [a or b for a, b in zip(flags[fixed : fixed + carried], outputs, strict=False)]
        if now == flags[fixed : fixed + carried]:
            break
        flags[fixed : fixed + carried] = now
    if how["length"] is None and now[0]:
        return _while_any(body, constants, [x.stack(count) for x in carry])
    is_mapped = [*now, *outputs[carried:]]

    def conformed(values: Sequence[Batched]) -> Tensors:
        pairs = zip(values, is_mapped, strict=False)
        return [x.stack(count) if is_stack else x.value for x, is_stack in pairs]

    def step(state: Tensors, row: Tensors) -> Tensors:
        varying = map(Batched, [*state, *row], flags[fixed:])
        return conformed(apply_batched(body, [*constants, *varying]))

    rows = [x.value.swapaxes(0, 1) if x.is_mapped else x.value for x in xs]
    last, ys = _loop(step, conformed(carry), rows, **how)
    ys = [y.swapaxes(0, 1) if flag else y for y, flag in zip(ys, is_mapped[carried:], strict=True)]
    return list(map(Batched, [*last, *ys], is_mapped))


def _while_any(body: Graph, constants: list[Batched], carry: Tensors) -> list[Batched]:
    """Go on until every example has finished. Each keeps what it had when it did."""

    def step(state: Tensors, row: Tensors) -> Tensors:
        old = state[1:]
        is_active = old[0]
        inputs = [*constants, *(Batched(x, True) for x in old)]
        outputs = apply_batched(body, _from_active_examples(inputs, is_active))
        new = [
            ops.where(_against(is_active, x), y.stack(len(is_active)), x)
            for x, y in zip(old, outputs, strict=True)
        ]
        return [new[0].any(), *new]

    last, _ = _loop(step, [carry[0].any(), *carry], [], length=None)
    return [Batched(x, True) for x in last[1:]]


def _from_active_examples(inputs: Sequence[Batched], is_active: Tensor) -> list[Batched]:
    """Idle examples borrow an active one's inputs, and so cause no NaN or error of their own."""
    rows = ops.select(is_active, np.arange(len(is_active)), is_active.argmax())
    return [Batched(ops.gather(x.value, rows), True) if x.is_mapped else x for x in inputs]


def _against(condition: Tensor, stack: Tensor) -> Tensor:
    return condition.reshape(len(condition), *[1] * (stack.ndim - 1))


# The rules of when


def _when_gradients(seeds: Mapping[int, Seed], out: Any, *args: Tensor, body: Graph) -> list:
    condition, *inputs = args
    chosen = _wanted(out, inputs)

    def branch() -> Tensors:
        found = pull_through(body, inputs, chosen, seeds)
        return [*(seed.gradient for seed in found), *map(_mask_of, found)]

    both = _when(condition, branch)  # where it is not taken, nothing is live
    gradients = list(map(Seed, both[: len(chosen)], both[len(chosen) :]))
    return [None, *_scattered(gradients, chosen, len(inputs))]


def _when_tangents(tangents: Sequence, out: Any, *args: Tensor, body: Graph) -> Tensors:
    return _when(args[0], lambda: push_through(body, list(args[1:]), tangents[1:])[1])


def _when_batch(mapped: Sequence[bool], *args: Tensor, body: Graph) -> list[Batched]:
    count = len(args[mapped.index(True)])
    condition, *inputs = map(Batched, args, mapped)

    def branch() -> Tensors:
        if not condition.is_mapped:
            return [y.stack(count) for y in apply_batched(body, inputs)]
        outputs = apply_batched(body, _from_active_examples(inputs, condition.value))
        stacks = [y.stack(count) for y in outputs]
        return [ops.where(_against(condition.value, y), y, _zeros(y)) for y in stacks]

    if not count:
        return [Batched(Tensor(np.zeros((0, *y.shape), y.dtype)), True) for y in body.outputs]
    return [Batched(y, True) for y in _when(condition.value.any(), branch)]


loop.define(on_tensors(_loop_gradients), on_tensors(_loop_tangents), _loop_batch)
when.define(on_tensors(_when_gradients), on_tensors(_when_tangents), _when_batch)
