"""The forward pass and the engine's own backward pass, recorded as one graph and then tidied."""

from collections import Counter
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
from .layer_values import LayerValues
from .tidying import Tidier


class Backprop:
    """Tidy Vars for the values of the forward pass and for their gradients, by the original Var.

    An exact form computes what backward does on any input, NaN under a `where` included. The
    other is for reading: it leaves out such guards, and may rely on targets that sum to 1.
    """

    @np.errstate(all="ignore")
    def __init__(self, forward: ForwardPass, layer_values: LayerValues, is_exact: bool) -> None:
        self._forward, self._is_exact = forward, is_exact
        self.inputs = {var: Var(var.shape, var.dtype) for var in forward.leaves}
        kept = [*layer_values.sums, *layer_values.layer_inputs, *layer_values.named]
        wanted = [*forward.weights, *kept]
        load_definitions()
        self._tracer = Tracer()
        with enable_grad():
            values, gradients = self._tracer.run(lambda: self._record(wanted), None)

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
        gradients |= {var: read(found[node]).var for var, node in nodes.items() if node in found}
        return values, gradients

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
