"""How much arithmetic the products and convolutions of one of our steps hold."""

import math

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.core.correlation import rank_of, spread
from tinygrad_bp.graph.graph import Graph

from .with_ours import build
from .workloads import Workload


def _operations(graph: Graph) -> int:
    total = 0
    for var in graph.nodes:
        if var.is_product:
            (a, b), rank = var.args, rank_of(var.params)
            terms = math.prod(a.shape[-rank - 1 :])
            is_spread = var.op is spread  # each element of b meets every tap for every row
            total += 2 * (b.size * a.size // a.shape[-1] if is_spread else var.size * terms)
        elif "length" in var.params and "body" in var.params:
            total += var.params["length"] * _operations(var.params["body"])
    return total


def operations_in_a_step(work: Workload) -> int:
    model, loss = build(work)
    gradient = tb.grad(lambda weights, x, y: loss(nn.functional_call(model, weights, x), y))
    return _operations(tb.trace(gradient, model.state_dict(), *work.batch(tb.Tensor)))
