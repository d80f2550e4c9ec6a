"""The walk back through the tape."""

from collections.abc import Callable, Container
from heapq import heappop, heappush

import numpy as np

from . import primitives as ops
from .bundles import Seeds
from .evaluator import EAGER, EVALUATOR
from .freed import remember
from .masks import masked_gradient, merge_masks, unbroadcast_mask
from .op import Array
from .tape import Node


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
    inputs: list[Array] = []  # the leaves and constants, from which a diagram computes the rest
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
            if parent is None or parent.op is None:
                inputs.append(arrays[position + 1])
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
    if free:
        remember(root, inputs if lift is None else None)
    return found
