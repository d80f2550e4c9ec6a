"""The forward pass and the engine's own backward pass, recorded as one graph and then tidied."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core import Tensor, as_tensor, enable_grad, no_grad
from ..core import primitives as ops
from ..core.backward import backpropagate
from ..core.tensor import lift, wrap
from ..graph.tracer import Tracer
from ..graph.var import Var, constant, needed, stop_gradient
from .definitions import defined, load_definitions
from .forward_pass import ForwardPass
from .tidying import Tidier

_ACTIVATIONS = (ops.sigmoid, ops.tanh, ops.relu)
_REARRANGEMENTS = (ops.reshape, ops.transpose)


class LayerValues:
    """The values that a textbook names: each layer's sum z, and each layer's input a."""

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
        sums |= {
            var.args[0] for var in steps if var.op in _ACTIVATIONS and var.args[0].op is ops.add
        }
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


class Passes:
    """Tidy Vars for the values of the forward pass and for their gradients, by the original Var.

    An exact form computes what backward does on any input, NaN under a `where` included. The
    other is for reading: it leaves out such guards, and may rely on targets that sum to 1.
    """

    def __init__(self, forward: ForwardPass, layer_values: LayerValues, is_exact: bool) -> None:
        self._forward, self._is_exact = forward, is_exact
        self.inputs = {var: Var(var.shape, var.dtype) for var in forward.leaves}
        weights = [var for var, leaf in forward.leaves.items() if leaf.is_trained]
        kept = [*layer_values.sums, *layer_values.layer_inputs, *layer_values.named]
        load_definitions()
        self._tracer = Tracer()
        with enable_grad(), np.errstate(all="ignore"):
            values, gradients = self._tracer.run(lambda: self._record([*weights, *kept]), None)

        data = {
            self.inputs[var]: leaf.value
            for var, leaf in forward.leaves.items()
            if not (is_exact or leaf.is_trained or leaf.value is None)
        }
        tidier = Tidier(is_exact, data)
        named = {values[var] for var in kept}
        deltas = {gradients[var] for var in layer_values.sums if var in gradients}
        earlier = set(needed(values.values()))
        everything = needed([*values.values(), *gradients.values()])
        calls = (var for var in everything if var.op is not stop_gradient)
        uses = Counter(_source(arg) for var in calls for arg in var.args)
        with np.errstate(all="ignore"):
            for var in everything:
                tidier.tidy(var, is_shared=uses[var] > 1, is_forward=var in earlier)
                if var in named or var in deltas:
                    tidier.give_own_line(var, is_forward=var in named)
            self.values = {var: tidier.whole(value) for var, value in values.items()}
            self.gradients = {var: tidier.whole(gradient) for var, gradient in gradients.items()}
        self.assumed = tidier.assumed

    def _record(self, wanted: list[Var]) -> tuple[dict[Var, Var], dict[Var, Var]]:
        tensors: dict[Var, Any] = {}
        for var in self._forward.steps:
            tensors[var] = self._replayed(var, tensors)
        loss = tensors[self._forward.loss]
        nodes = {var: tensors[var].node for var in wanted}
        with no_grad():
            seed = as_tensor(np.ones(loss.shape, loss.dtype)[()])
            found = backpropagate(loss.node, seed, lift=lift, wanted=set(nodes.values()))
        read = self._tracer.read
        values = {var: read(tensors[var]).var for var in [*wanted, self._forward.loss]}
        # A weight that was only ever detached has none.
        gradients = {var: constant(np.zeros(var.shape, var.dtype)) for var in wanted if not var.op}
        return values, gradients | {
            var: read(found[n]).var for var, n in nodes.items() if n in found
        }

    def _replayed(self, var: Var, tensors: dict[Var, Any]) -> Any:
        if var in self.inputs:
            is_trained = self._forward.leaves[var].is_trained
            return self._tracer.argument(self.inputs[var], NotImplemented, is_trained)
        if var.op is None:
            return var.value if var.is_number else wrap(var.value)
        if (plain := defined(var, tensors, self._is_exact)) is not None:
            return plain
        op = ops.select if var.op is ops.where and not self._is_exact else var.op
        return Tensor.record(op, tuple(tensors[arg] for arg in var.args), var.params)


def _source(var: Var) -> Var:
    return var.args[0] if var.op is stop_gradient else var
