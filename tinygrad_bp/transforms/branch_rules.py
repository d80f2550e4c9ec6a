"""The rules of `when`. Each is a branch again, whose body is a transform of the first one's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Tensor
from ..core import primitives as ops
from ..core.bundles import Seed
from ..graph import Graph
from ..graph.blocks import when
from .batching import Batched, apply_batched
from .block_calls import Tensors, when_of
from .block_rules import (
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


def _when_gradients(seeds: Mapping[int, Seed], out: Any, *args: Tensor, body: Graph) -> list:
    condition, *inputs = args
    chosen = wanted_positions(out, inputs)

    def branch() -> Tensors:
        found = pull_through(body, inputs, chosen, seeds)
        return [*(seed.gradient for seed in found), *map(mask_of, found)]

    both = when_of(condition, branch)  # where it is not taken, nothing is live
    gradients = list(map(Seed, both[: len(chosen)], both[len(chosen) :]))
    return [None, *scattered(gradients, chosen, len(inputs))]


def _when_tangents(tangents: Sequence, out: Any, *args: Tensor, body: Graph) -> Tensors:
    return when_of(args[0], lambda: push_through(body, list(args[1:]), tangents[1:])[1])


def _when_batch(mapped: Sequence[bool], *args: Tensor, body: Graph) -> list[Batched]:
    count = len(args[mapped.index(True)])
    condition, *inputs = map(Batched, args, mapped)

    def branch() -> Tensors:
        if not condition.is_mapped:
            return [y.stack(count) for y in apply_batched(body, inputs)]
        outputs = apply_batched(body, from_active_examples(inputs, condition.value))
        stacks = [y.stack(count) for y in outputs]
        return [ops.where(per_example(condition.value, y), y, zeros_like(y)) for y in stacks]

    if not count:
        return [Batched(Tensor(np.zeros((0, *y.shape), y.dtype)), True) for y in body.outputs]
    return [Batched(y, True) for y in when_of(condition.value.any(), branch)]


when.define(on_tensors(_when_gradients), on_tensors(_when_tangents), _when_batch)
