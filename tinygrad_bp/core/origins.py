"""Where the values that have no gradient came from: masks, labels, constants and detached values.

Backward needs only their numbers, but a formula needs to say `z > 0`. An Origin never keeps a tape
or a large array alive, and remembers only so far back. One that no step of the tape has taken up
is soon forgotten, so neither a long loop nor a list of results piles them up.
"""

import math
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from .evaluator import EVALUATOR
from .modes import GRAD, SCOPE
from .op import Array, Op
from .operands import NUMBERS

if TYPE_CHECKING:
    from .tape import Node

SMALL = 256  # elements, up to which an array that was given is kept
_DEEPEST = 64  # ops with no gradient, in a row
_MOST_COPIED = 32  # nodes of the tape, which may be gone by the time that they are asked for


class Origin:
    """One value. With no `args` it was given, unless it `is_lost` or is a step of the tape."""

    op: Op | None = None
    params: dict
    args: "list[Any] | tuple[()]" = ()  # Origins and Python numbers
    depth = 0
    is_lost = False  # it was computed, but how is not known
    time: int | None = None  # that of its node, if it is a step of the tape
    name: str | None = None
    node: Any = None  # a weak reference, unless it was a bare array

    def __init__(self, value: Array, is_kept: bool = False) -> None:
        self.shape, self.dtype = value.shape, value.dtype
        self._value = weakref.ref(value) if type(value) is np.ndarray and not is_kept else value

    @property
    def value(self) -> Array:
        """The array, or None if it has been freed."""
        return self._value() if type(self._value) is weakref.ref else self._value

    def follow(self, op: Op | None, params: dict, args: list) -> None:
        """Note the op that made the value. With None, it is a copy of its argument."""
        depth = max([getattr(arg, "depth", 0) for arg in args]) + (self.time is None)
        if depth > _DEEPEST:
            self.is_lost = True
        else:
            self.op, self.params, self.args, self.depth = op, params, args, depth


# A node refers only weakly to how its value was computed. This keeps that until it is used.
_RECENT: deque[Origin] = deque(maxlen=2048)


def _forgotten() -> None:
    return None


def note_origin(
    node: "Node", value: Array, op: Op | None, params: dict, parents: list, arrays: list
) -> None:
    """Remember how a value with no gradient was computed."""
    if not (GRAD.get() and EVALUATOR.get().has_arrays):
        node.origin = _forgotten
        return
    args = [
        _copy_of_tape(parent, array)
        if parent is not None and parent.op is not None
        else origin_of(parent, array, node)
        for parent, array in zip(parents, arrays, strict=True)
    ]
    origin = Origin(value)
    origin.follow(op, params, args)
    origin.node, node.origin = weakref.ref(node), weakref.ref(origin)
    _RECENT.append(origin)


def fixed_arguments(node: "Node", arrays: list) -> list:
    """For a step of the tape, the origin of each argument that has no gradient, or else None."""
    return [
        None if parent is not None and parent.requires_grad else origin_of(parent, array, node)
        for parent, array in zip(node.parents, arrays, strict=True)
    ]


def origin_of(leaf: "Node | None", value: Array, user: "Node") -> Any:
    """A leaf has a new origin whenever it has been given a new value."""
    if type(value) in NUMBERS:
        return value
    if leaf is None:
        return Origin(value, value.size <= SMALL or value.ndim < len(user.shape))
    origin = earlier = leaf.origin and leaf.origin()
    if origin is None or origin.value is not value:
        is_kept = math.prod(leaf.shape) <= SMALL and not leaf.requires_grad
        origin = Origin(value, is_kept)
        if leaf.origin is not None:  # what has been computed is never taken for a constant
            origin.is_lost = earlier is None or earlier.is_lost or bool(earlier.args)
        origin.node, leaf.origin = weakref.ref(leaf), lambda: origin
    origin.name = leaf.name
    return origin


def _copy_of_tape(last: "Node", value: Array) -> Origin:
    """The latest steps that led to a node. In `abs(z) < 1`, nothing else remembers the abs."""
    scope = SCOPE.get()
    # Functions such as softmax go on to use their arguments, which therefore stay on the tape.
    staying = scope.operands if scope is not None and type(scope.owner) is str else ()
    copies: dict[Node | None, Origin] = {last: _step(last, value)}
    queue = [last]
    opened: list[Node] = []
    for node in queue:
        if node.arrays is not None and node not in staying and len(opened) < _MOST_COPIED:
            opened.append(node)
            for parent, array in zip(node.parents, node.arrays[1:], strict=True):
                if parent is not None and parent.op is not None and parent not in copies:
                    copies[parent] = _step(parent, array)
                    queue.append(parent)
    for node in sorted(opened, key=lambda node: node.time):
        assert node.arrays is not None
        origins = node.origins or [None] * len(node.parents)
        args = [
            copies.get(parent) or origin_of(parent, array, node) if origin is None else origin
            for parent, array, origin in zip(node.parents, node.arrays[1:], origins, strict=True)
        ]
        # Masks lead back to earlier masks. Where a step used one, that chain can end unmissed.
        if max(getattr(origin, "depth", 0) for origin in origins) < _DEEPEST // 2:
            copies[node].follow(node.op, node.params, args)
    return copies[last]


def _step(node: "Node", value: Array) -> Origin:
    origin = Origin(value)
    origin.time, origin.name = node.time, node.name
    return origin
