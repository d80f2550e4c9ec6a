"""Running a graph on stacks of examples, through each op's batching rule."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor, composite
from ..core import primitives as ops
from ..core.bundles import Compound, pick
from ..graph import Graph, Var
from ..graph.graph import as_operand


class Batched(NamedTuple):
    value: Any
    is_mapped: bool  # a stack along its first axis, or else the same for all examples

    def stack(self, count: int) -> Tensor:
        if self.is_mapped:
            return self.value
        return ops.broadcast_to(self.value, shape=(count, *self.value.shape))


def apply_batched(graph: Graph, inputs: Sequence[Batched]) -> list[Batched]:
    return graph.evaluate(inputs, _call, lambda var: Batched(as_operand(var), False))


def mapped_outputs(graph: Graph, mapped_inputs: Sequence[bool]) -> list[bool]:
    """Which outputs may differ between examples."""
    return graph.evaluate(mapped_inputs, lambda var, args: any(args), lambda var: False)


def _call(var: Var, args: list[Batched]) -> Batched:
    op, values = var.op, [arg.value for arg in args]
    assert op is not None
    mapped = [arg.is_mapped for arg in args]
    if not any(mapped):
        return Batched(Tensor.record(op, tuple(values), var.params), False)
    if op is pick:  # a compound op's rule gives a list of Batched
        return values[0][var.params["index"]]
    if op.batch is not None:
        return Batched(op.batch(mapped, *values, **var.params), True)
    assert not isinstance(op, Compound)
    count = len(values[mapped.index(True)])
    if not count:
        return Batched(Tensor(np.zeros((0, *var.shape), var.dtype)), True)
    columns = [rows_of(arg.value) if arg.is_mapped else [arg.value] * count for arg in args]
    return Batched(np.stack([op(*row, **var.params) for row in zip(*columns, strict=True)]), True)


@composite
def rows_of(stack: Tensor) -> list[Tensor]:
    """They are cut in stages, since the gradient of each slice is as large as what it is from."""
    if len(stack) <= 8 or not stack.requires_grad:
        return list(stack)
    size = -(-len(stack) // 8)
    return [
        row for start in range(0, len(stack), size) for row in rows_of(stack[start : start + size])
    ]
