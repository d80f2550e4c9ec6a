"""The tape of a user's loss, whose backward pass can be run again with mistakes planted in it."""

import functools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np

from ..core import Op
from ..core import primitives as ops
from ..core.backward import backpropagate
from ..core.tape import Node, descendants
from .subject import Values
from .tape_structure import PRODUCTS, Layer, TapeStructure, constant, tracked

# slope(z, a) is what backward multiplies by at an activation a = f(z).
SlopeRule = Callable[[Any, Any], Any]
Edits = dict[Node, dict[str, Any]]
Errors = dict[Node, Any]

MOST_STEPS = 16  # after which backprop through time may have been cut
_GIVEN_SLOPE = Op("activation", np.positive, lambda g, out, z, slope: g * slope, kind="elementwise")


class MistakeTape(TapeStructure):
    """`true` has the gradients with no mistake planted. `tensors` are the weights, if whole."""

    def __init__(self, loss: Any, leaves: dict[str, list[Node]], point: Values) -> None:
        super().__init__(loss, leaves)
        self.point = point
        self.tensors: dict[str, Any] = {}
        self.true = self.gradients({})
        self._by_age: dict[tuple, list[Values]] = {}

    def gradients(self, edits: Edits, seeds: Errors | None = None, **walk: Any) -> Values:
        return self._by_weight(self._backward(edits, seeds, **walk))

    def with_slopes(self, layers: Container[Layer], rules: Mapping[str, SlopeRule]) -> Values:
        return self.gradients(self._slope_edits(layers, rules))

    def with_dropout(
        self, layers: Container[Layer], unmasked: bool, late_slopes: Mapping[str, SlopeRule]
    ) -> Values:
        """Without these layers' masks, or with their slopes taken after dropout, or both."""
        edits = self._unmasking_edits(layers) if unmasked else {}
        return self.gradients(edits | self._slope_edits(layers, late_slopes, dropped=True))

    def _slope_edits(
        self, layers: Container[Layer], rules: Mapping[str, SlopeRule], dropped: bool = False
    ) -> Edits:
        """Another slope for these layers, by kind of activation, perhaps taken after dropout."""
        edits: Edits = {}
        for node, (kind, source, sign) in self.activations.items():
            if self.layers[node] in layers and kind in rules:
                z, a = sign * self.value(source), self.value(node)
                seen = self.value(self.dropouts[node].result) if dropped else a
                edits[node] = {
                    "op": _GIVEN_SLOPE,
                    "parents": [source],
                    "frozen": (),
                    "arrays": [a, z],
                    "params": {"slope": sign * rules[kind](z, seen)},
                }
        return edits

    def _unmasking_edits(self, layers: Container[Layer]) -> Edits:
        """The error passes these layers' dropout masks as if they were ones."""
        edits: Edits = {}
        for activation, (node, _) in self.dropouts.items():
            if self.layers[activation] in layers and node.arrays:
                mask = constant(node)
                edits[node] = {"arrays": [1.0 if a is mask else a for a in node.arrays]}
        return edits

    def from_last_units(self, layers: Container[Layer]) -> Values:
        """Each unit of these layers hears only from the last one that it feeds."""
        edits: Edits = {}
        for node in self.activations:
            if self.layers[node] in layers and not node.shape:
                users = [user for user in self.consumers[node] if user.op in PRODUCTS]
                edits |= {user: {"frozen": (node,)} for user in users[:-1]}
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
                elif node.op in PRODUCTS and len({self.owners.get(p) for p in tracked(node)}) > 1:
                    edits[node] = {"arrays": [node.arrays[0], *arguments]}
        return self.gradients(edits)

    def untransposed(self, names: Iterable[str]) -> Values:
        return self.with_weights({name: self.point[name].T for name in names})

    def deltas(self, name: str) -> np.ndarray:
        """What each row adds to the gradient of a bias, as (units, rows)."""
        uses = [list(self.uses(node)) for node in self.leaves[name]]
        table = np.array([[self._errors[node] for node in nodes] for nodes in uses])
        if table.ndim > 2:  # one Tensor, added to a whole batch
            bias = self.point[name]
            is_column = bias.shape[-1] == 1 and bias.size > 1
            table = table[0, 0] if is_column else table[0, 0].T
        return table

    def by_clip_limit(self, name: str, at_delta: bool) -> Callable[[float], np.ndarray]:
        """A weight's gradient, given the limit of a clip on its delta, or else on the residuals."""
        deltas = [use for leaf in self.leaves[name] for use in self.uses(leaf)]
        errors = {n: np.asarray(self._errors[n]) for n in (deltas if at_delta else self.residuals)}
        downstream = descendants(self.leaves[name], self.nodes)  # the walk need go no further back

        def gradient(limit: float) -> np.ndarray:
            seeds = {node: error.clip(-limit, limit) for node, error in errors.items()}
            return self.gradients({}, seeds, within=downstream)[name]

        return gradient

    def from_one_term(self, name: str, end: int, axis: int | None) -> np.ndarray:
        """A weight's gradient from only its first or last use, or row along an axis of one."""
        seeds: Errors = {}
        for leaf in self.leaves[name]:
            uses = sorted(self.uses(leaf), key=lambda node: node.time)
            terms = [self._term(node) for node in uses]
            seeds |= {
                n: self._errors[n] for n, t in zip(uses, terms, strict=True) if t == terms[end]
            }
        if axis is not None:
            for node, error in seeds.items():
                seeds[node] = np.zeros_like(error)
                np.moveaxis(seeds[node], axis, 0)[end] = np.moveaxis(error, axis, 0)[end]
        return self.gradients({}, seeds, within=self.weights | seeds.keys())[name]

    def _term(self, use: Node) -> Node:
        """What a weight meets. A softmax may compute one product twice, and that is one term."""
        met = next((parent for parent in tracked(use) if parent not in self.weights), use)
        while met.op in (ops.reshape, ops.transpose):
            met = tracked(met)[0]
        return met

    def cut_in_time(self, ways: tuple[str, ...], reach: int) -> Values:
        """The gradients if each error went back only `reach` steps along these ways."""
        if ways not in self._by_age:
            self._by_age[ways] = self._split_by_age(ways)
        return {name: sum(part[name] for part in self._by_age[ways][:reach]) for name in self.true}  # type: ignore[misc]

    def _split_by_age(self, ways: tuple[str, ...]) -> list[Values]:
        """Cut each edge, and let what arrives at the cuts be the seeds of the next pass."""
        edits: Edits = {}
        stubs = {}
        for node, parent in set().union(*(self.edges_in_time[way] for way in ways)):
            stub = Node(np.empty(parent.shape, parent.dtype), True)
            stubs[stub] = parent
            parents = edits.get(node, {"parents": node.parents})["parents"]
            edits[node] = {"parents": [stub if p is parent else p for p in parents]}
        parts: list[Values] = []
        seeds: Errors | None = None
        while seeds != {} and len(parts) < MOST_STEPS:
            found = self._backward(edits, seeds)
            parts.append(self._by_weight(found))
            seeds = {}
            for stub in filter(found.__contains__, stubs):
                seeds[stubs[stub]] = seeds.get(stubs[stub], 0) + found[stub]
        return parts

    def of_residuals(self, slope: Callable[[Any], Any]) -> Values:
        """The gradients of the loss that has this slope in each residual."""
        return self.gradients({}, {node: slope(self.value(node)) for node in self.residuals})

    def of_cross_entropy(self) -> Values:
        seeds = {}
        for node in self.residuals:
            output = tracked(node)[0]
            kind, source, sign = self.activations[output]
            if kind not in ("sigmoid", "softmax"):
                raise LookupError("the outputs are not probabilities")
            seeds[source] = sign * (self.value(output) - constant(node))
        return self.gradients({}, seeds)

    def of_squares_for_cross_entropy(self) -> Values:
        """Squared error has one more slope of the output's sigmoid than cross-entropy has."""
        if self.residuals or all(node.op is not ops.log for node in self.nodes):
            raise LookupError("the loss is no cross-entropy")
        last = self.layers[max(self.activations, key=self.depths.__getitem__)]
        return self.with_slopes([last], {"sigmoid": lambda z, a: (a - a * a) ** 2})

    @functools.cached_property
    def _errors(self) -> Errors:
        return self._backward({}, None, wanted=set(self.nodes))

    def _by_weight(self, found: Errors) -> Values:
        return {
            name: np.reshape(
                [found.get(node, np.zeros(node.shape)) for node in nodes], self.point[name].shape
            )
            for name, nodes in self.leaves.items()
        }

    def _backward(self, edits: Edits, seeds: Errors | None, **walk: Any) -> Errors:
        """Backward from the loss, or from given errors at some nodes."""
        root = self.loss.node if seeds is None else _source_of(seeds)
        saved = {node: {key: getattr(node, key) for key in edits[node]} for node in edits}
        try:
            _apply(edits)
            return backpropagate(root, np.ones(root.shape)[()], **walk)
        finally:
            _apply(saved)


def _apply(edits: Edits) -> None:
    for node, fields in edits.items():
        for key, value in fields.items():
            setattr(node, key, value)


def _source_of(seeds: Errors) -> Node:
    """A node whose backward step hands each of these nodes its error."""
    root = Node(np.float64(0), True)
    rules = [lambda g, error=error: np.asarray(error) for error in seeds.values()]
    root.op, root.params = Op("seeds", np.positive, *rules), {}
    root.parents, root.arrays = list(seeds), []
    return root
