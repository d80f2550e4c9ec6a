"""What a graph keeps after backward has freed it, for diagrams and formulas.

A small graph keeps its inputs, from which a diagram computes the rest again. Only the latest
graphs keep those and their origins, or a list of losses would hold every step's batch and weights.
"""

import weakref
from collections import OrderedDict

from numpy import ndarray

from .op import Array
from .tape import Node, ancestors

_ROOM = 2048  # for one graph's inputs, in elements
_OVERHEAD = 16  # what it takes to hold an input, likewise
_MOST_REMEMBERED = 256
_ROOTS: OrderedDict[weakref.ref[Node], None] = OrderedDict()  # of freed graphs, the oldest first


def remember(root: Node, inputs: list[Array] | None) -> None:
    """Count a freed graph among the latest, and forget the oldest."""
    if inputs is not None and _are_small(inputs):
        root.inputs = inputs
    # The callback is in C, where it cannot swallow Ctrl-C.
    _ROOTS[weakref.ref(root, _ROOTS.pop)] = None
    if len(_ROOTS) > _MOST_REMEMBERED:
        _forget(_ROOTS.popitem(last=False)[0]())


def _are_small(inputs: list[Array]) -> bool:
    room = _ROOM - _OVERHEAD * len(inputs)
    for array in inputs:
        if type(array) is ndarray:  # a view keeps all of its base alive
            room -= (array.base if type(array.base) is ndarray else array).size
    return room > 0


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
