"""What a loop keeps of each step, for backward to start that step again.

That is its carry, any small part that it reads of a large carry, and a few matrix products.
Whatever backward does not use is optimised away, so a loop that fills an array need not keep a
copy of it for every step.
"""

from collections.abc import Sequence

from ..core import primitives as ops
from ..graph import Graph, Var
from ..graph.graph import copied
from ..graph.var import assigned, stop_gradient

_SMALL_SHARE = 1 / 8
_ROOM_FOR_PRODUCTS = 8  # times the size of the carry
_FEWEST_TERMS = 64  # below which a product is as quick to compute again as to store


def checkpoints(body: Graph, carry: Sequence[Var]) -> list[Var]:
    """What to keep besides the carry."""
    return _small_reads(body, carry) + _products(body, carry)


def _small_reads(body: Graph, carry: Sequence[Var]) -> list[Var]:
    shapes = {var.shape for var in carry}
    reads = [
        var
        for var in body.nodes
        if var.op in (ops.gather, ops.slice_)
        and var.args[0].shape in shapes
        and var.size <= _SMALL_SHARE * var.args[0].size
    ]
    return reads if 2 * _size(reads) <= _size(carry) else []


def _products(body: Graph, carry: Sequence[Var]) -> list[Var]:
    """With the sums that they go into, since backward often needs only the last of those."""
    varying, size = set(carry), 0
    found: dict[Var, None] = {}
    for var in body.nodes:
        if varying.isdisjoint(var.args):
            continue
        varying.add(var)
        if var.op is ops.matmul and var.args[0].shape[-1] >= _FEWEST_TERMS:
            found[var], size = None, size + var.size
        elif var.op is ops.add and any(a in found and a.shape == var.shape for a in var.args):
            found[var] = None
    return list(found) if size <= _ROOM_FOR_PRODUCTS * _size(carry) else []


def _size(values: Sequence[Var]) -> int:
    return sum(var.size for var in values)


def recalling(body: Graph, kept: Sequence[Var]) -> Graph:
    """The body, with these values as further inputs. Their gradients still go where they did."""
    given = {var: Var(var.shape, var.dtype) for var in kept}

    def step(var: Var, args: list[Var]) -> Var:
        if var not in given:
            return copied(var, args)
        value = Var(var.shape, var.dtype, stop_gradient, (given[var],))
        return Var(var.shape, var.dtype, assigned, (value, copied(var, args)))

    outputs = body.evaluate(body.inputs, step, as_constant=lambda var: var)
    return Graph([*body.inputs, *given.values()], outputs)
