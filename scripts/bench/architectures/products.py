"""How much arithmetic the matrix products of one of our steps hold."""

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.core.primitives import matmul
from tinygrad_bp.graph.graph import Graph

from .with_ours import build
from .workloads import Workload


def _operations(graph: Graph) -> int:
    total = 0
    for var in graph.nodes:
        if var.op is matmul:
            total += 2 * var.size * var.args[0].shape[-1]
        elif "length" in var.params and "body" in var.params:
            total += var.params["length"] * _operations(var.params["body"])
    return total


def operations_in_a_step(work: Workload) -> int:
    model, loss = build(work)
    gradient = tb.grad(lambda weights, x, y: loss(nn.functional_call(model, weights, x), y))
    return _operations(tb.trace(gradient, model.state_dict(), *work.batch(tb.Tensor)))
