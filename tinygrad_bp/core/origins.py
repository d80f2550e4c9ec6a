"""Where the values that have no gradient came from: masks, labels, constants and detached values.

Backward needs only their numbers, but a formula needs to say `z > 0`. Every eager op pays for this,
so an origin is quick to note, and holds no node, no large array and no long history.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np
from numpy import generic, ndarray

from .modes import SCOPE, Scope
from .op import Array, Op, Recordable, Shape
from .primitives import threefry

if TYPE_CHECKING:
    from .tape import Node

_SMALL = 256  # elements, up to which an array that was given is kept
_DEEPEST = 3  # steps of the tape, before the one that an op was given
_LONGEST = 128  # values in one history, each counted as often as it is used


class Origin:
    """One value with no gradient. With no `call`, it was given, unless it `is_lost`."""

    __slots__ = (
        "call",
        "dtype",
        "is_constant",
        "is_lost",
        "kept",
        "length",
        "name",
        "node",
        "shape",
        "token",
    )

    def __init__(self, value: Array) -> None:
        self.shape, self.dtype = value.shape, value.dtype
        self.token = ref(value) if type(value) is ndarray else token_of(value)
        self.node: ref[Node] | None = None
        self.name: str | None = None
        # The op (None for a copy), its options, and its arguments: Origins, Steps and numbers.
        self.call: tuple[Op | None, dict, list] | None = None
        self.length = 1  # of its history
        self.is_lost = False  # it was computed, but how is not known
        self.is_constant = False  # it is a mere number, or we made it from shapes alone
        self.kept: Array | Callable[[], Array] = None  # the array, or what makes it again

    @property
    def value(self) -> Array:
        """The array, or None if it has been freed."""
        held = self.token if self.kept is None else self.kept
        return held() if callable(held) else held


class Step:
    """A node of the tape, known by its time. With a `call`, it can be written out without it."""

    __slots__ = ("call", "dtype", "length", "shape", "time")
    time: int
    call: tuple[Op | None, dict, list] | None
    length: int
    shape: Shape
    dtype: np.dtype


def token_of(value: Array) -> Any:
    """What tells a leaf's values apart when they are gone. An array has one weak reference."""
    if type(value) is ndarray:
        return ref(value)
    return value if isinstance(value, generic) else None


UNKNOWN = Origin(np.empty(0))  # of what was computed while nothing was noted; it fits no value
UNKNOWN.is_lost = True


def computed(value: Array, op: Op | None, params: dict, args: Sequence, arrays: Sequence) -> Origin:
    """The origin of an op's result. `arrays` has what the op was given for each argument."""
    sources, length = [], 1
    for position, arg in enumerate(args):
        array = arrays[position]
        if array is arg:  # a number
            sources.append(arg)
            continue
        if not isinstance(arg, Recordable):
            source: Origin | Step = given(array, _is_ours(arg))
        elif (node := arg.node).op is None:  # type: ignore[attr-defined]
            source = _of_leaf(node, array)
        else:
            source = _of_step(node)
        sources.append(source)
        length += source.length
    origin = Origin(value)
    if op is threefry:  # a generator's past is no part of a draw
        origin.call = op, params, []
    elif length > _LONGEST:
        origin.is_lost = True
    else:
        origin.call, origin.length = (op, params, sources), length
    return origin


def fixed_arguments(args: Sequence, arrays: Sequence) -> list:
    """For a step of the tape: a number or an origin for each argument that has no gradient."""
    fixed = []
    for position, arg in enumerate(args):
        array = arrays[position]
        if not isinstance(arg, Recordable):
            fixed.append(arg if array is arg else given(array, _is_ours(arg)))
        elif not (node := arg.node).requires_grad:  # type: ignore[attr-defined]
            fixed.append(_of_leaf(node, array))
    return fixed


def given(array: ndarray, is_constant: bool = False) -> Origin:
    """The origin of an array that no op has computed."""
    origin = Origin(array)
    origin.is_constant = is_constant or not origin.shape
    if array.size <= _SMALL:
        origin.kept = array
    elif is_constant or array.dtype.kind == "i":
        origin.kept = _maker(array)
    return origin


def remade(array: ndarray, make: Callable[[], Array]) -> Origin:
    """The origin of a constant of any size, which `make` gives again."""
    origin = Origin(array)
    origin.is_constant, origin.kept = True, make
    return origin


def _of_leaf(leaf: "Node", value: Array) -> Origin:
    """A leaf has a new origin whenever it has been given a new value."""
    origin = earlier = leaf.origin
    if origin is None or origin.token is not (ref(value) if type(value) is ndarray else value):
        leaf.origin = origin = Origin(value)
        origin.is_lost = earlier is not None and (earlier.is_lost or earlier.call is not None)
    origin.node, origin.name = ref(leaf), leaf.name
    return origin


def _of_step(node: "Node", depth: int = _DEEPEST) -> Step:
    """With its call, since in `abs(z) < 1` the abs is about to be freed.

    To be quick, it goes further back only through an op of one argument, as in `abs(z - y)`, or
    within a function of ours, where users could not supply what is missing.
    """
    step = Step()
    step.time, step.call, step.length = node.time, None, 1
    if node.arrays is None:
        return step
    sources, length, fixed = [], 1, iter(node.fixed)
    for position, parent in enumerate(node.parents, 1):
        if parent is None or parent in node.frozen:
            source: Any = next(fixed, None)
            length += getattr(source, "length", 0)
        elif parent.op is None:
            source = _of_leaf(parent, node.arrays[position])
            length += source.length
        elif depth and (len(node.parents) == 1 or _is_within_function(parent.scope)):
            source = _of_step(parent, depth - 1)
            length += source.length
        else:
            source = Step()
            source.time, source.call = parent.time, None
        sources.append(source)
    if length < _LONGEST // 4:  # masks lead back to earlier masks
        step.call, step.length = (node.op, node.params, sources), length
        step.shape, step.dtype = node.shape, node.dtype
    return step


def _is_within_function(scope: Scope | None) -> bool:
    return scope is not None and isinstance(scope.owner, str) and SCOPE.get() is not None


def _is_ours(arg: Any) -> bool:
    """Whether a function or a layer of ours made an op's argument, and so was not handed it."""
    scope, outermost = SCOPE.get(), None
    while scope is not None:
        owner = scope.owner
        if isinstance(owner, str) or type(owner).__module__.startswith("tinygrad_bp."):
            outermost = scope
        elif type(owner) is not range:  # a turn of a scan belongs to whoever called it
            break
        scope = scope.parent
    return outermost is not None and type(arg) is ndarray and arg.shape not in outermost.operands


def _maker(array: ndarray) -> Callable[[], Array] | None:
    """What makes a large array again, if it is zeros, a range or a causal mask."""
    shape, dtype, last = array.shape, array.dtype, array.item(-1)
    if not last and not array.any():
        return functools.partial(np.zeros, shape, dtype)
    if dtype.kind == "i" and last == array.size - 1:
        maker: Callable[[], Array] = functools.partial(_range, shape, dtype)
    elif dtype.kind == "b" and array.ndim == 2:
        maker = functools.partial(np.tri, *shape, dtype=bool)
    else:
        return None
    return maker if maker().tobytes() == array.tobytes() else None


def _range(shape: Shape, dtype: np.dtype) -> ndarray:
    return np.arange(math.prod(shape), dtype=dtype).reshape(shape)
