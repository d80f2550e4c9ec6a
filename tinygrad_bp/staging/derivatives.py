"""The derivatives of a compiled call, for a backward or forward pass that begins outside it.

The call goes on the tape as one op. Its rules compute the function again, with its derivative, and
are jitted in their turn, so that every order runs as machine code.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core import Array, Tensor, as_tensor
from ..core.bundles import Bundle, Compound, Seed, pick
from ..core.modes import GRAD, SCOPE, Scope, setting
from ..core.tape import Node
from ..graph import Graph
from ..transforms.block_rules import on_tensors, pull_through, push_through

_RESULTS = Bundle()  # which no rule looks at


class Derivatives:
    """`tracked` lists the graph's inputs that required grad. `jit` compiles a function."""

    def __init__(self, name: str, graph: Graph, tracked: Sequence[int], jit: Callable) -> None:
        self._name, self._outputs = name, graph.outputs
        operands = {arg for var in graph.nodes for arg in var.args}
        self._feed_others = {i for i, var in enumerate(graph.outputs) if var in operands}

        @jit
        def backward(inputs: list, seeds: dict[int, Seed]) -> list:
            return pull_through(graph, inputs, tracked, seeds)

        @jit
        def forward(inputs: list, tangents: list) -> list:
            return push_through(graph, inputs, tangents)[1]

        def gradients(seeds: Mapping[int, Seed], out: Any, *args: Any) -> list:
            with setting(GRAD, GRAD.get() and isinstance(out, Tensor)):
                found = backward(list(map(as_tensor, args)), dict(sorted(seeds.items())))
            by_position = dict(zip(tracked, found, strict=True))
            return [by_position.get(position) for position in range(len(args))]

        def tangents(given: list, out: Any, *args: Any) -> list:
            with setting(GRAD, GRAD.get() and isinstance(out, Tensor)):
                return forward(list(map(as_tensor, args)), given)

        self._op = Compound(name, lambda *arrays: Bundle(graph.run(arrays)))
        self._op.define(on_tensors(gradients), on_tensors(tangents))

    def record(
        self, inputs: list[Array], parents: list[Node | None], results: list[Tensor]
    ) -> None:
        """Put a call on the tape, and its results after it."""
        scope = Scope(self._name, SCOPE.get(), [node for node in parents if node is not None])
        call = Node(_RESULTS, True)
        call.op, call.params, call.parents, call.scope = self._op, {}, parents, scope
        call.arrays, call.tensor = [_RESULTS, *inputs], lambda: None
        for index, (tensor, var) in enumerate(zip(results, self._outputs, strict=True)):
            node = Node(var, True)
            node.op, node.parents, node.scope = pick, [call], scope
            node.params = {"index": index, "shape": var.shape, "dtype": var.dtype}
            node.arrays, node.tensor = [tensor.value, _RESULTS], weakref.ref(tensor)
            node.name, node.has_hidden_uses = tensor.name, index in self._feed_others
            tensor.node = node
