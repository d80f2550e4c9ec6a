"""What a loop keeps of each step, for backward to start that step again.

That is its carry, and any small part that it reads of a large carry. Whatever backward does not
use is optimised away, so a loop that fills an array need not keep a copy of it for every step.
"""

from collections.abc import Sequence

from ..core import primitives as ops
from ..graph import Graph, Var
from ..graph.graph import copied
from ..graph.var import assigned, stop_gradient

_SMALL_SHARE = 1 / 8


def small_reads(body: Graph, carry: Sequence[Var]) -> list[Var]:
    shapes = {var.shape for var in carry}
    return [
        var
        for var in body.nodes
        if var.op in (ops.gather, ops.slice_)
        and var.args[0].shape in shapes
        and var.size <= _SMALL_SHARE * var.args[0].size
    ]


def recalling(body: Graph, reads: Sequence[Var]) -> Graph:
    """The body, with these values as further inputs. Their gradients still go where they did."""
    given = {var: Var(var.shape, var.dtype) for var in reads}

    def step(var: Var, args: list[Var]) -> Var:
        if var not in given:
            return copied(var, args)
        value = Var(var.shape, var.dtype, stop_gradient, (given[var],))
        return Var(var.shape, var.dtype, assigned, (value, copied(var, args)))

    outputs = body.evaluate(body.inputs, step, as_constant=lambda var: var)
    return Graph([*body.inputs, *given.values()], outputs)
