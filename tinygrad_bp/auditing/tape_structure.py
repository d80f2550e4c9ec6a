"""The parts of a network, as the tape of its loss shows them: layers, recurrences and masks."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core import primitives as ops
from ..core.tape import Node, ancestors

Layer = int | str  # a number from the input, or in a recurrent network a description
Edge = tuple[Node, Node]  # a node, and one of its parents

PRODUCTS = (ops.multiply, ops.matmul)
_SMOOTH = [("sigmoid", 1, ops.sigmoid), ("sigmoid", -1, ops.sigmoid), ("tanh", 1, ops.tanh)]
_KINKS = (ops.relu, ops.maximum, ops.where, ops.select, ops.keep)
_LINEAR = (ops.add, ops.subtract, ops.negative, ops.astype, ops.multiply, ops.divide)


class Activation(NamedTuple):
    kind: str  # "sigmoid", "tanh", "softmax" or "other"
    source: Node
    sign: int = 1  # in exp(-x @ w), the tape holds -z and never z


class Dropout(NamedTuple):
    masking: Node
    result: Node  # after any scaling too


class _Recurrence(NamedTuple):
    """A weight that is applied again to its own result."""

    products: set[Node]
    counts: dict[Node, int]  # of those, up to each node


class TapeStructure:
    """A tape of whole arrays or of single numbers. `leaves` has each weight's nodes."""

    def __init__(self, loss: Any, leaves: dict[str, list[Node]]) -> None:
        self.loss, self.leaves = loss, leaves
        self.nodes = [node for node in ancestors(loss.node) if node.requires_grad]

    def distance_from_input(self, name: str) -> int:
        uses = (node for leaf in self.leaves[name] for node in self.uses(leaf))
        return max((self._products[node] for node in uses), default=0)

    def multiplies(self, name: str) -> bool:
        """Whether the error passes back through this weight, as it does not through a bias."""
        return any(node.op in PRODUCTS for leaf in self.leaves[name] for node in self.uses(leaf))

    @functools.cached_property
    def weights(self) -> set[Node]:
        """The weights, and their transposes, slices and copies."""
        found = {node for nodes in self.leaves.values() for node in nodes}
        for node in self.nodes:
            parents = tracked(node)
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
            origins = {sources[parent] for parent in tracked(node)}
            chained = node.op and node.op.kind == "elementwise" and len(origins) == 1
            sources[node] = origins.pop() if chained else node
            chains[sources[node]].append(node)
            if not chained and node.op is ops.divide and tracked(node)[0].op is ops.exp:
                z = tracked(tracked(node)[0])[0]
                found[node] = Activation("softmax", tracked(z)[0] if z.op is ops.subtract else z)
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
                depths[node] = max((depths[parent] for parent in tracked(node)), default=0)
        return depths

    @functools.cached_property
    def layers(self) -> dict[Node, Layer]:
        """The layer of each activation. One line of a recurrent cell is one layer, at all steps."""
        if not self._recurrences:
            return {node: self.depths[node] for node in self.activations}
        return {node: self._describe(found) for node, found in self.activations.items()}

    def _describe(self, activation: Activation) -> str:
        """By the weights that feed it, and by its part of their product if gates share one."""
        names, parts, stack, seen = set(), set(), [activation.source], set()
        while stack:
            node = stack.pop()
            if node in seen or node in self.activations:
                continue
            seen.add(node)
            if node.op is ops.slice_:
                cuts = [cut for cut in node.params["key"] if isinstance(cut, slice)]
                parts |= {f"[{c.start or 0}:{c.stop or ''}]" for c in cuts if c.start or c.stop}
            factors = [p for p in tracked(node) if p in self.weights and node.op in PRODUCTS]
            names |= {self.owners[factor] for factor in factors}
            stack += [] if factors else tracked(node)
        kind = "activation" if activation.kind == "other" else activation.kind
        if not names:
            return f"the {kind} of the cell's state"
        part = f"part {min(parts)} of " if parts else ""
        return f"the {kind} after {part}{' and '.join(sorted(names))}"

    @functools.cached_property
    def owners(self) -> dict[Node, str]:
        """The weight that each of `weights` is made from."""
        owners = {leaf: name for name, leaves in self.leaves.items() for leaf in leaves}
        for node in self.nodes:
            if node in self.weights and node not in owners:
                owners[node] = owners[tracked(node)[0]]
        return owners

    @functools.cached_property
    def _recurrences(self) -> list[_Recurrence]:
        found = []
        for leaves in self.leaves.values():
            uses = {n for leaf in leaves for n in self.uses(leaf) if n.op in PRODUCTS}
            if len({self._products[node] for node in uses}) > 1:
                counts = self._count_up_to_each(uses)
                if counts[self.loss.node] > 1:
                    found.append(_Recurrence(uses, counts))
        return found

    @functools.cached_property
    def duration(self) -> int:
        """The number of time steps, or 0 if nothing recurs."""
        return self._time(self.loss.node)

    def _time(self, node: Node) -> int:
        return max((recurrence.counts[node] for recurrence in self._recurrences), default=0)

    @functools.cached_property
    def edges_in_time(self) -> dict[str, set[Edge]]:
        """The ways from one time step back to the one before: through weights, and past them."""
        hidden = {
            (node, parent)
            for products, counts in self._recurrences
            for node in products
            for parent in tracked(node)
            if parent not in self.weights and (counts[parent] or self.depths[parent])
        }
        gated = {
            (node, parent)
            for node in self.nodes
            for parent in tracked(node)
            if node.op is ops.multiply and 0 < self._time(parent) < self._time(node)
        }
        return {"hidden": hidden, "gated": gated - hidden}

    @functools.cached_property
    def dropouts(self) -> dict[Node, Dropout]:
        """The activations that are multiplied by a constant mask."""
        found = {}
        for activation in self.activations:
            chain = [activation]
            while scaled := [node for node in self.consumers[chain[-1]] if _is_scaling(node)]:
                chain.append(scaled[0])
            maskings = [node for node in chain[1:] if node.op is ops.multiply]
            if maskings:
                masking = min(maskings, key=lambda node: bool(np.all(constant(node))))
                found[activation] = Dropout(masking, chain[-1])
        masked = {
            self.layers[a] for a, (masking, _) in found.items() if not np.all(constant(masking))
        }
        return {node: dropout for node, dropout in found.items() if self.layers[node] in masked}

    @functools.cached_property
    def residuals(self) -> list[Node]:
        """The differences between output and target that the loss measures."""
        return [
            node
            for node in self.nodes
            if node.op is ops.subtract and len(tracked(node)) == 1 and node not in self.weights
            if any(is_square(user) or user.op is ops.absolute for user in self.consumers[node])
        ]

    def _activation_in(self, chain: list[Node]) -> dict[Node, Activation]:
        nonlinear = [i for i, node in enumerate(chain) if i > 0 and _is_nonlinear(node)]
        if not nonlinear:
            return {}
        before, after = chain[: nonlinear[0]], chain[nonlinear[0] :]
        # In z * sigmoid(z), the sigmoid is only a part of the activation.
        products = [tracked(node) for node in after if node.op is ops.multiply]
        gated = any(
            len(pair) == 2 and (pair[0] in before) != (pair[1] in before) for pair in products
        )
        if not gated and (smooth := self._smooth_activation(before, after)):
            return smooth
        # Any other ends at its kink, or where it is handed on to the next layer.
        last, members = self._products[self.loss.node], set(chain)
        exits = [node for node in after if not members.issuperset(self.consumers[node])]
        # A penalty on a weight is none, and nor are the square and the root in a normalisation.
        if chain[0] in self.weights or all(n.op in (*_LINEAR, ops.power, ops.sqrt) for n in after):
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
            z = self.value(source)
            forms = {Activation(kind, source, sign): f(sign * z) for kind, sign, f in _SMOOTH}
            for node in after:  # the earliest, since 1 - a is a sigmoid too
                for form, a in forms.items():
                    if self._equals(node, a):
                        return {end: form for end in after if self._equals(end, a)}
        return {}

    @functools.cached_property
    def _products(self) -> dict[Node, int]:
        """How many weights have multiplied the input by the time it reaches each node."""
        products = (node for node in self.nodes if node.op in PRODUCTS)
        return self._count_up_to_each({n for n in products if self.weights & set(tracked(n))})

    def _count_up_to_each(self, marked: set[Node]) -> dict[Node, int]:
        """For each node, the most of these that lie on one path to it."""
        counts: dict[Node, int] = {}
        for node in self.nodes:
            earlier = max((counts[parent] for parent in tracked(node)), default=0)
            counts[node] = earlier + 1 if node in marked else earlier
        return counts

    @functools.cached_property
    def consumers(self) -> dict[Node, list[Node]]:
        consumers = defaultdict(list)
        for node in self.nodes:
            for parent in tracked(node):
                consumers[parent].append(node)
        return consumers

    def uses(self, weight: Node) -> Iterator[Node]:
        for node in self.consumers[weight]:
            yield from self.uses(node) if node in self.weights else [node]

    def value(self, node: Node) -> Any:
        if node.arrays:
            return node.arrays[0]
        consumer: Any = self.consumers[node][0]
        return consumer.arrays[1 + consumer.parents.index(node)]

    def _equals(self, node: Node, value: Any) -> bool:
        return bool((abs(self.value(node) - value) <= 1e-6 * abs(value)).all())


def tracked(node: Node) -> list[Node]:
    return [parent for parent in node.parents if parent is not None and parent.requires_grad]


def _is_masking(node: Node) -> bool:
    arguments = node.arrays or ()
    return node.op is ops.multiply and any(getattr(a, "dtype", None) == "bool" for a in arguments)


def _is_nonlinear(node: Node) -> bool:
    return node.op not in _LINEAR or _is_masking(node) or len(tracked(node)) > 1


def constant(node: Node) -> Any:
    """The argument of a product or a difference that does not depend on the weights."""
    arguments = zip(node.parents, (node.arrays or ())[1:], strict=True)
    return next(value for parent, value in arguments if not (parent and parent.requires_grad))


def is_square(node: Node) -> bool:
    is_product = node.op is ops.multiply and len(set(node.parents)) == 1
    return is_product or node.op is ops.power


def _is_scaling(node: Node) -> bool:
    return node.op in (ops.multiply, ops.divide) and len(tracked(node)) == 1
