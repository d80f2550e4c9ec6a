"""The rules of `loop`. Each is a loop again, whose body is a transform of the first one's."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..core import Tensor
from ..core import primitives as ops
from ..core.bundles import Seed
from ..graph import Graph
from ..graph.blocks import loop, loop_parts, when
from .batching import Batched, apply_batched, mapped_outputs
from .block_calls import Tensors, loop_of, result_of
from .block_rules import (
    filled_like,
    float_positions,
    from_active_examples,
    mask_of,
    on_tensors,
    per_example,
    pull_through,
    push_through,
    scattered,
    wanted_positions,
    zeros_like,
)
from .checkpoints import checkpoints, recalling


def _discards(graph: Graph) -> bool:
    """Whether a backward pass through it may make masks."""
    return any(
        var.op is ops.where or var.op is when or (var.op is loop and _discards(var.params["body"]))
        for var in graph.nodes
    )


def _loop_gradients(
    seeds: Mapping[int, Seed],
    out: Any,
    *args: Tensor,
    body: Graph,
    fixed: int,
    carried: int,
    length: int | None,
    reverse: bool,
) -> list:
    """A loop the other way. It carries the carry's gradient, and adds up the fixed values'."""
    if length is None:
        raise TypeError(
            "backward cannot pass through a while_loop under jit, vmap or trace, since its number "
            "of steps is not known. Use scan, or forward mode: jvp or jacfwd."
        )
    constants, carry, xs = loop_parts(args, fixed, carried)
    replay, history = _replay(out, body, fixed, carried, length, xs)
    wanted = wanted_positions(out, args)
    of_constants = [i for i in wanted if i < fixed]
    of_carry = float_positions(carry)
    of_xs = [i for i in wanted if i >= fixed + carried]
    chosen = [*of_constants, *(fixed + i for i in of_carry), *of_xs]
    seeded_ys = [i for i in seeds if i >= carried]
    # Masks go round the loop only if there are any, since they slow every rule.
    is_masked = _discards(body) or any(seed.live is not None for seed in seeds.values())
    packed = partial(_packed, is_masked=is_masked)
    unpacked = partial(_unpacked, is_masked=is_masked)

    def step(state: Tensors, row: Tensors) -> Tensors:
        inputs, y_seeds = row[: len(history)], unpacked(row[len(history) :])
        totals, carry_seeds, _ = loop_parts(unpacked(state), len(of_constants), len(of_carry))
        given = dict(zip([*of_carry, *seeded_ys], [*carry_seeds, *y_seeds], strict=True))
        found = pull_through(replay, [*constants, *inputs], chosen, given)
        parts, before, for_xs = loop_parts(found, len(of_constants), len(of_carry))
        totals = [total.plus(part) for total, part in zip(totals, parts, strict=True)]
        return [*packed([*totals, *before]), *packed(for_xs)]

    start = [_no_gradient(args[i]) for i in of_constants]
    start += [seeds[i] if i in seeds else _no_gradient(carry[i]) for i in of_carry]
    rows = [*history, *packed([seeds[i] for i in seeded_ys])]
    last, stacked = loop_of(step, packed(start), rows, length=length, reverse=not reverse)
    return scattered([*unpacked(last), *unpacked(stacked)], chosen, len(args))


def _replay(
    out: Any, body: Graph, fixed: int, carried: int, length: int, xs: Tensors
) -> tuple[Graph, Tensors]:
    """A graph that computes one step again, and a stack for each of its inputs that varies."""
    # `record_loop` has put the old carry, and then these, after the body's own outputs.
    extras = checkpoints(body, body.inputs[fixed : fixed + carried])
    kept = range(len(body.outputs) - carried - len(extras), len(body.outputs))
    stacks = [result_of(out, body, carried, length, i) for i in kept]
    recalled = [stack.detach() for stack in stacks[carried:]]
    return recalling(body, extras), [*stacks[:carried], *xs, *recalled]


def _no_gradient(like: Tensor) -> Seed:
    return Seed(zeros_like(like), filled_like(like, False))


def _packed(seeds: Sequence[Seed], is_masked: bool) -> Tensors:
    """The gradients and then any masks, since a loop carries only Tensors."""
    masks = map(mask_of, seeds) if is_masked else []
    return [*(seed.gradient for seed in seeds), *masks]


def _unpacked(tensors: Tensors, is_masked: bool) -> list[Seed]:
    if not is_masked:
        return [Seed(tensor, None) for tensor in tensors]
    half = len(tensors) // 2
    return list(map(Seed, tensors[:half], tensors[half:]))


def _loop_tangents(
    tangents: Sequence, out: Any, *args: Tensor, body: Graph, fixed: int, carried: int, **steps: Any
) -> list:
    """The same loop, which carries the carry's tangents too."""
    constants, carry, xs = loop_parts(args, fixed, carried)
    d_constants, d_carry, d_xs = loop_parts(tangents, fixed, carried)
    of_carry = float_positions(carry)
    of_xs = [i for i, tangent in enumerate(d_xs) if tangent is not None]
    of_ys = [i for i in float_positions(body.outputs) if i >= carried]

    def step(state: Tensors, row: Tensors) -> Tensors:
        directions = [
            *d_constants,
            *scattered(state[carried:], of_carry, carried),
            *scattered(row[len(xs) :], of_xs, len(xs)),
        ]
        inputs = [*constants, *state[:carried], *row[: len(xs)]]
        outputs, slopes = push_through(body, inputs, directions)
        return [*outputs[:carried], *(slopes[i] for i in [*of_carry, *of_ys])]

    d_start = [zeros_like(carry[i]) if d_carry[i] is None else d_carry[i] for i in of_carry]
    last, stacked = loop_of(step, [*carry, *d_start], [*xs, *(d_xs[i] for i in of_xs)], **steps)
    return scattered([*last[carried:], *stacked], [*of_carry, *of_ys], len(body.outputs))


def _loop_batch(
    mapped: Sequence[bool], *args: Tensor, body: Graph, fixed: int, carried: int, **steps: Any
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
    if steps["length"] is None and now[0]:
        return _while_any(body, constants, [x.stack(count) for x in carry])
    is_mapped = [*now, *outputs[carried:]]

    def conformed(values: Sequence[Batched]) -> Tensors:
        pairs = zip(values, is_mapped, strict=False)
        return [x.stack(count) if is_stack else x.value for x, is_stack in pairs]

    def step(state: Tensors, row: Tensors) -> Tensors:
        varying = map(Batched, [*state, *row], flags[fixed:])
        return conformed(apply_batched(body, [*constants, *varying]))

    rows = [x.value.swapaxes(0, 1) if x.is_mapped else x.value for x in xs]
    last, ys = loop_of(step, conformed(carry), rows, **steps)
    ys = [y.swapaxes(0, 1) if flag else y for y, flag in zip(ys, is_mapped[carried:], strict=True)]
    return list(map(Batched, [*last, *ys], is_mapped))


def _while_any(body: Graph, constants: list[Batched], carry: Tensors) -> list[Batched]:
    """Go on until every example has finished. Each keeps what it had when it did."""

    def step(state: Tensors, row: Tensors) -> Tensors:
        old = state[1:]
        is_active = old[0]
        inputs = [*constants, *(Batched(x, True) for x in old)]
        outputs = apply_batched(body, from_active_examples(inputs, is_active))
        new = [
            ops.where(per_example(is_active, x), y.stack(len(is_active)), x)
            for x, y in zip(old, outputs, strict=True)
        ]
        return [new[0].any(), *new]

    last, _ = loop_of(step, [carry[0].any(), *carry], [], length=None)
    return [Batched(x, True) for x in last[1:]]


loop.define(on_tensors(_loop_gradients), on_tensors(_loop_tangents), _loop_batch)
