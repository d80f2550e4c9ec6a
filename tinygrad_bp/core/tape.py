"""The tape: a node for each value, which records what it was computed from."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .modes import Scope
from .op import Array, Op, hollow
from .origins import Origin

CLOCK = itertools.count()


class Node:
    """Where a value came from. A leaf, which has no op, is an input, a parameter or a constant.

    A node holds arrays but never its own Tensor, so the graph has no cycles. Backward frees the
    arrays and leaves the rest, which is enough to draw it.
    """

    __slots__ = (
        *("__weakref__", "shape", "dtype", "requires_grad", "time", "tensor", "name", "is_array"),
        *("op", "params", "parents", "frozen", "arrays", "scope", "grad", "retains_grad"),
        *("origin", "fixed", "inputs", "has_values", "has_hidden_uses", "is_spent"),
    )
    params: dict
    tensor: Callable[[], Any]  # a weak reference

    def __init__(self, value: Array, requires_grad: bool) -> None:
        self.shape = value.shape
        self.dtype = value.dtype
        self.requires_grad = requires_grad
        self.time = next(CLOCK)  # later than that of any parent
        self.name: str | None = None
        # Even if it has no axes, as NumPy tells np.array(1.0) from np.float64(1.0).
        self.is_array = False

        self.op: Op | None = None
        self.parents: Sequence[Node | None] = ()  # None for an argument that was not a Tensor
        self.frozen: tuple[Node, ...] = ()  # the parents that did not require grad at the time
        self.arrays: list | None = None  # [output, *arguments], until backward frees them
        self.has_values = True  # or else only their shapes and dtypes are right

        self.grad: Any = None  # a Tensor, or a bare array until someone asks for it as one
        self.retains_grad = False
        self.has_hidden_uses = False  # that the tape does not show, and so cannot add to `grad`
        self.is_spent = False  # it requires grad only for the sake of a transform that has ended

        # For diagrams and formulas
        self.scope: Scope | None = None
        self.origin: Origin | None = None  # of a leaf's latest value
        self.fixed: Sequence = ()  # the arguments that have no gradient, as numbers and Origins
        self.inputs: list | None = None  # of a freed root: its leaves and constants, as walked

    @property
    def grad_value(self) -> Array:
        """The array that backward has accumulated here, or None."""
        return getattr(self.grad, "value", self.grad)

    def drop_values(self, *positions: int) -> None:
        """Let go of some of `arrays`, of which the op's rules need only the shapes."""
        if self.arrays is None:
            return
        for position in positions:
            if type(array := self.arrays[position]) is np.ndarray:
                self.arrays[position], self.has_values = hollow(array.shape, array.dtype), False

    def values(self, lift: "Callable[[Array, Node], Array] | None") -> list:
        """The output and the arguments, as the op's rules take them."""
        if self.arrays is None:
            raise RuntimeError(
                f"backward reached a {self.op} whose values an earlier backward has freed. Pass "
                "retain_graph=True to that one, or compute the result again."
            )
        if lift is None:
            return self.arrays
        sources = zip(self.arrays, [self, *self.parents], strict=True)
        return [array if source is None else lift(array, source) for array, source in sources]


def ancestors(*roots: Node, since: int = 0) -> list[Node]:
    """The roots and all that they came from, parents first. Nodes older than `since` end a path."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        node = stack.pop()
        for parent in node.parents if node.time >= since else ():
            if parent is not None and parent not in seen:
                seen.add(parent)
                stack.append(parent)
    return sorted(seen, key=lambda node: node.time)


def descendants(sources: Iterable[Node], among: Iterable[Node]) -> set[Node]:
    """The sources and all that came from them, among nodes that are given parents first."""
    found = set(sources)
    for node in among:
        if not found.isdisjoint(node.parents):
            found.add(node)
    return found
