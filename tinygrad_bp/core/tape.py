"""The record of what was computed, and the walk back through it."""

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy import ndarray

from . import primitives as ops
from .bundles import Seeds
from .evaluator import EAGER, EVALUATOR
from .masks import masked_gradient, merge_masks, unbroadcast_mask
from .modes import Scope
from .op import Array, Op, hollow
from .origins import Origin

CLOCK = itertools.count()
# Backward frees every result, but leaves a small graph its inputs, from which a diagram computes
# the rest again. Each counts for its elements, and for what it takes to hold it.
_ROOM_FOR_INPUTS, _OVERHEAD = 2048, 16
# Of the freed roots that are still alive, only the latest keep inputs and origins. Otherwise a list
# of losses would hold every step's batch and weights.
_FREED_ROOTS: "OrderedDict[weakref.ref[Node], None]" = OrderedDict()
_MOST_REMEMBERED = 256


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
        for position in positions if self.arrays is not None else ():
            assert self.arrays is not None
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


# Rules may pass through infinities that a mask then clears. Any that remain show in the result.
@np.errstate(all="ignore")
def backpropagate(
    root: Node,
    seed: Array,
    *,
    free: bool = False,
    lift: Callable[[Array, Node], Array] | None = None,
    within: Container[Node] | None = None,
    wanted: Container[Node] = (),
    masks: dict[Node, Array | None] | None = None,
) -> dict[Node, Array]:
    """Return the gradients of the leaves, of nodes that retain theirs, and of those `wanted`.

    Rules run on plain arrays, unless `lift` turns each into a Tensor so that they are recorded
    in their turn. `within` confines the walk to some nodes. `masks` gets the live elements of
    each gradient.
    """
    evaluator = EVALUATOR.get()
    found = {}
    pending: dict[Node, tuple[Array, Array | None]] = {root: (seed, None)}
    queue = [(0, root)]
    owned: set[Node] = set()  # whose pending gradients are arrays that nothing else refers to
    inputs: list[Array] = []  # kept for a diagram, while there is room
    room = _ROOM_FOR_INPUTS if free and lift is None else 0
    while queue:
        # The latest node has heard from all of its consumers.
        node = heappop(queue)[1]
        g, live = pending.pop(node)
        op = node.op
        if op is None or node.retains_grad or node in wanted:
            found[node] = g
            if masks is not None:
                masks[node] = live
        if op is None:
            continue
        arrays = node.arrays if node.arrays and lift is None else node.values(lift)
        # Adding zeros round each slice would make a loop over rows quadratic.
        adds_in_place = op is ops.slice_ and lift is None and live is None
        for position, parent in enumerate(node.parents):
            if room > 0 and (parent is None or parent.op is None):
                inputs.append(given := arrays[position + 1])
                room -= _OVERHEAD
                if type(given) is ndarray:  # a view keeps all of its base alive
                    room -= (given.base if type(given.base) is ndarray else given).size
            if parent is None or not parent.requires_grad or parent in node.frozen:
                continue
            if within is not None and parent not in within:
                continue
            if adds_in_place and parent.shape and parent in pending:
                total = pending[parent][0] if parent in owned else np.array(pending[parent][0])
                total[node.params["key"]] += g
                pending[parent] = total, None
                owned.add(parent)
                if evaluator is not EAGER:
                    evaluator.note_gradient(node, total)
                continue
            rule = op.rule(position)
            if live is None and op is not ops.where and type(g) is not Seeds:
                part, mask = rule(g, *arrays, **node.params), None
            else:
                part, mask = masked_gradient(op, rule, position, g, live, arrays, node.params)
                mask = mask if mask is None else unbroadcast_mask(mask, parent.shape)
            if part.shape != parent.shape:
                part = ops.unbroadcast(part, parent.shape)
            if part.dtype != parent.dtype:
                part = ops.astype(part, dtype=parent.dtype)
            if parent in pending:
                earlier, earlier_mask = pending[parent]
                part, mask = earlier + part, merge_masks(earlier_mask, mask)
            else:
                heappush(queue, (-parent.time, parent))
            pending[parent] = part, mask
            if evaluator is not EAGER:
                evaluator.note_gradient(node, part)
        if free:
            node.arrays = None
    if room > 0:
        root.inputs = inputs
    if free:
        _remember(root)
    return found


def _remember(root: Node) -> None:
    """Count a freed graph among the latest, and forget the oldest."""
    # The callback is in C, where it cannot swallow Ctrl-C.
    _FREED_ROOTS[weakref.ref(root, _FREED_ROOTS.pop)] = None
    if len(_FREED_ROOTS) > _MOST_REMEMBERED:
        _forget(_FREED_ROOTS.popitem(last=False)[0]())


def _forget(root: Node | None) -> None:
    """Leave a freed graph nothing but its structure."""
    if root is None:
        return
    root.inputs = None
    for node in ancestors(root):
        if node.fixed and node.arrays is None:
            node.fixed = ()
        elif node.origin and not node.requires_grad and node.tensor() is None:
            node.origin = None
