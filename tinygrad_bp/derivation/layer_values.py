"""The values that a textbook names: each layer's sum z, and each layer's input a."""

from collections import Counter
from collections.abc import Iterable

from ..core import primitives as ops
from ..graph.var import Var
from .forward_pass import ForwardPass

_ACTIVATIONS = (ops.sigmoid, ops.tanh, ops.relu)
_REARRANGEMENTS = (ops.reshape, ops.transpose)


class LayerValues:
    def __init__(self, forward: ForwardPass) -> None:
        steps, varying = forward.steps, forward.varying
        uses = Counter(arg for var in steps for arg in var.args)
        affine: set[Var] = set()
        continued: set[Var] = set()  # products that go on to get a bias, say
        for var in steps:
            sources = [arg for arg in var.args if arg in affine and uses[arg] == 1]
            if var in varying and (var.op is ops.matmul or (sources and _stays_affine(var))):
                affine.add(var)
                if var.op is not ops.matmul:
                    continued.update(arg for arg in sources if arg.name is None)
        sums = {_before(var, [ops.transpose]) for var in affine - continued}
        activated = (var.args[0] for var in steps if var.op in _ACTIVATIONS)
        sums |= {var for var in activated if var.op is ops.add}
        sums &= varying - {forward.loss}
        products = (var for var in steps if var.op is ops.matmul)
        fed = {_before(arg, _REARRANGEMENTS) for var in products for arg in var.args} & varying
        fed -= affine | sums | {var for var in fed if _is_part_of_leaf(var)}
        self.sums = [var for var in steps if var in sums]
        self.layer_inputs = [var for var in steps if var.op and var in fed]
        self.named = [var for var in steps if var.op and var.name is not None]


def _is_part_of_leaf(var: Var) -> bool:
    return var.op is ops.slice_ and var.args[0].op is None


def _stays_affine(var: Var) -> bool:
    if var.op is ops.multiply or var.op is ops.divide:
        factors = var.args if var.op is ops.multiply else var.args[1:]
        return any(arg.value is not None and not arg.shape for arg in factors)
    is_squeeze = var.op is ops.slice_ and var.size == var.args[0].size
    return is_squeeze or var.op is ops.add or var.op in _REARRANGEMENTS


def _before(var: Var, moves: Iterable) -> Var:
    """The value as it was before it was transposed, or given an axis, unless it has a name."""
    while var.name is None and (var.op in moves or _adds_axis(var)):
        var = var.args[0]
    return var


def _adds_axis(var: Var) -> bool:
    if var.op is not ops.slice_ and var.op is not ops.reshape:
        return False
    old = var.args[0].shape
    return var.shape in ((1, *old), (*old, 1))
