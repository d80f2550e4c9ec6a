"""The tape of a user's loss, whose backward pass can be run again with mistakes planted in it."""

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core import Op
from ..core import primitives as ops
from ..core.tape import Node, ancestors, backpropagate
from .subject import Values

# slope(z, a) is what backward multiplies by at an activation a = f(z).
SlopeRule = Callable[[Any, Any], Any]
Edits = dict[Node, dict[str, Any]]

_SMOOTH = [("sigmoid", 1, ops.sigmoid), ("sigmoid", -1, ops.sigmoid), ("tanh", 1, ops.tanh)]
_KINKS = (ops.relu, ops.maximum, ops.where, ops.select, ops.keep)
_PRODUCTS = (ops.multiply, ops.matmul)
_LINEAR = (ops.add, ops.subtract, ops.negative, ops.astype, ops.multiply, ops.divide)
_GIVEN_SLOPE = Op("activation", np.positive, lambda g, out, z, slope: g * slope, kind="elementwise")


class Activation(NamedTuple):
    kind: str  # "sigmoid", "tanh", "softmax" or "other"
    source: Node
    sign: int = 1  # in exp(-x @ w), the tape holds -z and never z


class MistakeTape:
    """A tape to plant mistakes in, of whole arrays or of single numbers.

    `leaves` has each weight's nodes, and `true` has the gradients with no mistake planted.
    """

    def __init__(self, loss: Any, leaves: dict[str, list[Node]], point: Values) -> None:
        self.loss, self.leaves, self.point = loss, leaves, point
        self.nodes = [node for node in ancestors(loss.node) if node.requires_grad]
        self.true = self.gradients({})

    def gradients(self, edits: Edits) -> Values:
        found = self._backward(edits)
        return {
            name: np.reshape(
                [found.get(node, np.zeros(node.shape)) for node in nodes], self.point[name].shape
            )
            for name, nodes in self.leaves.items()
        }

    def with_slope(self, layers: Container[int], rules: Mapping[str, SlopeRule]) -> Values:
        """The gradients if these layers took another slope. `rules` goes by kind of activation."""
        edits: Edits = {}
        for node, (kind, source, sign) in self.activations.items():
            if self.depths[node] in layers and kind in rules:
                z, a = sign * self._value(source), self._value(node)
                edits[node] = {
                    "op": _GIVEN_SLOPE,
                    "parents": [source],
                    "arrays": [a, z],
                    "params": {"slope": sign * rules[kind](z, a)},
                }
        return self.gradients(edits)

    def with_weights(self, changed: Values) -> Values:
        """The gradients if the error were passed back through other values of these weights."""
        values: dict[Node, Any] = {}
        for name, value in changed.items():
            nodes = self.leaves[name]
            values |= zip(nodes, value.reshape(len(nodes), *nodes[0].shape), strict=True)
        edits: Edits = {}
        for node in self.nodes:
            if node.op is not None and node.arrays and any(p in values for p in node.parents):
                pairs = zip(node.parents, node.arrays[1:], strict=True)
                arguments = [values.get(parent, old) for parent, old in pairs]  # type: ignore[arg-type]
                if node in self.weights:
                    values[node] = node.op.forward(*arguments, **node.params)
                elif node.op in _PRODUCTS and not self.weights.issuperset(_tracked(node)):
                    edits[node] = {"arrays": [node.arrays[0], *arguments]}
        return self.gradients(edits)

    def deltas(self, name: str) -> np.ndarray:
        """What each row adds to the gradient of a bias, as (units, rows)."""
        uses = [list(self._uses(node)) for node in self.leaves[name]]
        table = np.array([[self._errors[node] for node in nodes] for nodes in uses])
        if table.ndim > 2:  # one Tensor, added to a whole batch
            bias = self.point[name]
            is_column = bias.shape[-1] == 1 and bias.size > 1
            table = table[0, 0] if is_column else table[0, 0].T
        return table

    def distance_from_input(self, name: str) -> int:
        uses = (node for leaf in self.leaves[name] for node in self._uses(leaf))
        return max((self._products[node] for node in uses), default=0)

    def multiplies(self, name: str) -> bool:
        """Whether the error passes back through this weight, as it does not through a bias."""
        return any(node.op in _PRODUCTS for leaf in self.leaves[name] for node in self._uses(leaf))

    @functools.cached_property
    def weights(self) -> set[Node]:
        """The weights, and their transposes, slices and copies."""
        found = {node for nodes in self.leaves.values() for node in nodes}
        for node in self.nodes:
            parents = _tracked(node)
            moves = node.op and (node.op.kind == "structural" or node.op in (ops.astype, ops.add))
            if moves and found.issuperset(parents):
                found.add(node)
        return found

    @functools.cached_property
    def activations(self) -> dict[Node, Activation]:
        """Found by what they compute, since there are many ways to write each."""
        sources: dict[Node, Node] = {}
        chains = defaultdict(list)  # elementwise functions of one node
        found = {}
        for node in self.nodes:
            origins = {sources[parent] for parent in _tracked(node)}
            chained = node.op and node.op.kind == "elementwise" and len(origins) == 1
            sources[node] = origins.pop() if chained else node
            chains[sources[node]].append(node)
            if not chained and node.op is ops.divide and _tracked(node)[0].op is ops.exp:
                z = _tracked(_tracked(node)[0])[0]
                found[node] = Activation("softmax", _tracked(z)[0] if z.op is ops.subtract else z)
        for chain in chains.values():
            found |= self._activation_in(chain)
        return found

    @functools.cached_property
    def depths(self) -> dict[Node, int]:
        """How many activations lie between the input and each node."""
        depths: dict[Node, int] = {}
        for node in self.nodes:
            if node in self.activations:
                depths[node] = depths[self.activations[node].source] + 1
            else:
                depths[node] = max((depths[parent] for parent in _tracked(node)), default=0)
        return depths

    def _activation_in(self, chain: list[Node]) -> dict[Node, Activation]:
        bends = [i for i, node in enumerate(chain) if i > 0 and _bends(node)]
        if not bends:
            return {}
        before, after = chain[: bends[0]], chain[bends[0] :]
        # In z * sigmoid(z), the sigmoid is only a part of the activation.
        products = [_tracked(node) for node in after if node.op is ops.multiply]
        gated = any(
            len(pair) == 2 and (pair[0] in before) != (pair[1] in before) for pair in products
        )
        if not gated and (smooth := self._smooth_activation(before, after)):
            return smooth
        # Any other ends at its kink, or where it is handed on to the next layer.
        last, members = self._products[self.nodes[-1]], set(chain)
        exits = [node for node in after if not members.issuperset(self._consumers[node])]
        if chain[0] in self.weights:  # then it is a penalty on that weight
            exits = []
        if kinks := [node for node in after if node.op in _KINKS]:
            ends = [kinks[-1]]
        elif maskings := [node for node in after if _is_masking(node)]:
            ends = [maskings[0]]
        else:
            ends = [node for node in exits if self._products[node] < last]
        return dict.fromkeys(ends, Activation("other", chain[0]))

    def _smooth_activation(self, before: list[Node], after: list[Node]) -> dict[Node, Activation]:
        """The nodes of `after` that hold a sigmoid or tanh of one of those `before`."""
        for source in before:
            z = self._value(source)
            forms = {Activation(kind, source, sign): f(sign * z) for kind, sign, f in _SMOOTH}
            for node in after:  # the earliest, since 1 - a is a sigmoid too
                for form, a in forms.items():
                    if self._equals(node, a):
                        return {end: form for end in after if self._equals(end, a)}
        return {}

    @functools.cached_property
    def _products(self) -> dict[Node, int]:
        """How many weights have multiplied the input by the time it reaches each node."""
        counts: dict[Node, int] = {}
        for node in self.nodes:
            parents = _tracked(node)
            weighted = node.op in _PRODUCTS and not self.weights.isdisjoint(parents)
            earlier = max((counts[parent] for parent in parents), default=0)
            counts[node] = earlier + 1 if weighted else earlier
        return counts

    @functools.cached_property
    def _errors(self) -> dict[Node, Any]:
        return self._backward({}, wanted=set(self.nodes))

    @functools.cached_property
    def _consumers(self) -> dict[Node, list[Node]]:
        consumers = defaultdict(list)
        for node in self.nodes:
            for parent in _tracked(node):
                consumers[parent].append(node)
        return consumers

    def _uses(self, weight: Node) -> Iterator[Node]:
        for node in self._consumers[weight]:
            yield from self._uses(node) if node in self.weights else [node]

    def _value(self, node: Node) -> Any:
        if node.arrays:
            return node.arrays[0]
        consumer: Any = self._consumers[node][0]
        return consumer.arrays[1 + consumer.parents.index(node)]

    def _equals(self, node: Node, value: Any) -> bool:
        return bool((abs(self._value(node) - value) <= 1e-6 * abs(value)).all())

    def _backward(self, edits: Edits, wanted: Container[Node] = ()) -> dict[Node, Any]:
        saved = {node: vars(node).copy() for node in edits}
        try:
            for node, fields in edits.items():
                vars(node).update(fields)
            root = self.loss.node
            return backpropagate(root, np.ones(root.shape)[()], wanted=wanted)
        finally:
            for node, fields in saved.items():
                vars(node).update(fields)


def _tracked(node: Node) -> list[Node]:
    return [parent for parent in node.parents if parent is not None and parent.requires_grad]


def _is_masking(node: Node) -> bool:
    arguments = node.arrays or ()
    return node.op is ops.multiply and any(getattr(a, "dtype", None) == "bool" for a in arguments)


def _bends(node: Node) -> bool:
    return node.op not in _LINEAR or _is_masking(node) or len(_tracked(node)) > 1
