"""Whether a number that the loss reads and the step leaves alone is a weight, or data."""

from collections.abc import Iterator

import numpy as np

from ..core import primitives as ops
from ..core.tape import Node, descendants
from . import naming
from .capture import candidates, whole_tapes
from .subject import Subject
from .tape_structure import PRODUCTS, TapeStructure, is_square, tracked


def sort_unchanged(subject: Subject) -> None:
    """Leave only weights in `unchanged`, and move the rest to `data` or `unsure`."""
    roles = {name: _plain_role(subject, name) for name in subject.unchanged}
    subject.unchanged = [name for name, role in roles.items() if role != "data"]
    undecided = [name for name, role in roles.items() if role is None]
    if undecided and subject.updated and (wiring := _wiring(subject)):
        roles |= {name: wiring.role(name) for name in undecided}
    for name in undecided:
        has_weights_name = naming.says_weight(name) or naming.says_gain(name)
        if roles[name] is None and (has_weights_name or not subject.updated):
            roles[name] = "weight"
    subject.unchanged, data, subject.unsure = (
        [name for name in roles if roles[name] == role] for role in ("weight", "data", None)
    )
    subject.data += data


def _plain_role(subject: Subject, name: str) -> str | None:
    value = subject.own[name]
    if name in subject.matched:
        return "weight"
    if naming.stem(name) in map(naming.stem, subject.updated) and naming.says_weight(name):
        return "weight"
    if naming.says_data(name):
        return "data"
    if naming.says_weight(name):
        return None
    # A weight that never trains still has its first values, which are random or all alike.
    levels = np.unique(value)
    is_coded = len(levels) > 1 and (np.all(levels % 1 == 0) or len(levels) == 2 < value.size)
    is_epsilon = value.size == 1 and 0 < abs(levels[0]) < 1e-4
    return "data" if is_coded or is_epsilon else None


def _wiring(subject: Subject) -> "_Wiring | None":
    point = {name: subject.draw(name) for name in subject.updated}
    for tape in candidates(subject, point, next(whole_tapes(subject, point), None)):
        if np.isclose(tape.loss.value, subject.loss(point), rtol=1e-5, atol=0):
            return _Wiring(subject, tape)
    return None


class _Wiring:
    """Tells a slot's role from what it meets on the tape."""

    def __init__(self, subject: Subject, tape: TapeStructure) -> None:
        self.subject, self.tape = subject, tape
        weights = {leaf for name in subject.updated for leaf in tape.leaves[name]}
        self.trained = descendants(weights, tape.nodes)
        self.bare = self._bare_weights()
        self.inner = self._before_a_layer()
        measures = {
            node
            for node in tape.nodes
            if node not in self.inner and (is_square(node) or node.op in (ops.log, ops.absolute))
        }
        self.in_loss = descendants(measures, tape.nodes)

    def _bare_weights(self) -> set[Node]:
        """The trained weights, and the matrices that only mask or scale one."""
        bare = self.trained & self.tape.weights
        for node in self.tape.nodes:
            sources = self.trained.intersection(tracked(node))
            is_matrix = len(node.shape) > 1 and min(node.shape) > 1
            is_elementwise = node.op is not None and node.op.kind == "elementwise"
            is_from_bare = all(source in bare and source.shape == node.shape for source in sources)
            if is_matrix and is_elementwise and sources and is_from_bare:
                bare.add(node)
        return bare

    def _before_a_layer(self) -> set[Node]:
        """The nodes that still have a weight or a squashing activation ahead of them."""
        inner: set[Node] = set()
        squashes = {node for node, found in self.tape.activations.items() if found.kind != "other"}
        for node in reversed(self.tape.nodes):
            if node in inner or node in squashes or not self.bare.isdisjoint(tracked(node)):
                inner.update(tracked(node))
        return inner

    def role(self, name: str) -> str | None:
        roles = {self._role_at(name, *use) for use in self._first_uses(name)}
        if not roles and not self.subject.own[name].shape:  # it only sets a bound
            return "data"
        return next((role for role in ("data", "weight") if role in roles), None)

    def _first_uses(self, name: str) -> Iterator[tuple[Node, bool]]:
        """Where it first meets something trained, and whether a whole layer lies on the way."""
        stack = [(leaf, False, False) for leaf in self.tape.leaves[name]]
        seen = set()
        while stack:
            node, multiplied, in_layer = stack.pop()
            for user in self.tape.consumers[node]:
                if user in self.trained:
                    yield user, in_layer
                elif user not in seen:
                    seen.add(user)
                    sums_products = multiplied and not user.shape and user.op is ops.add
                    is_layer = in_layer or sums_products or user.op is ops.matmul
                    stack.append((user, multiplied or user.op is ops.multiply, is_layer))

    def _role_at(self, name: str, node: Node, in_layer: bool) -> str | None:
        own, others = self.subject.own[name], self.trained.intersection(tracked(node))
        trained = [self.subject.own[weight] for weight in self.subject.updated]
        if in_layer:  # of its input and its weights, only the weights fit the next layer
            lengths = {length for weight in trained for length in weight.shape} - {1}
            if naming.says_weight(name) or not lengths.isdisjoint(own.shape):
                return "weight"
            return "data" if own.shape else None
        is_input = node.op in PRODUCTS and others <= self.bare
        is_target = node.op is ops.subtract and node not in self.inner
        if is_input or is_target or others <= self.in_loss:
            return "data"
        if node.op is ops.matmul:
            return "weight"
        if node.op in (ops.add, ops.subtract):
            return "weight" if own.squeeze().ndim < 2 else None
        if node.op is not ops.multiply:
            return "data"
        if own.shape:  # a gain, or a matrix that is used element by element
            return "weight" if own.squeeze().ndim > 1 and not node.shape else None
        is_among_numbers = all(not weight.shape for weight in trained)
        return "weight" if is_among_numbers or naming.says_weight(name) else "data"
