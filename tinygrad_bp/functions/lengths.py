"""Euclidean lengths, which have a kink at 0 although their squares have none.

By the chain rule alone, `norm(x) ** 2` would have no curvature at 0, which is where solvers often
start. So a length remembers the sum of squares that it is the root of.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..core import Array, Op, Tensor, composite
from ..core import primitives as ops
from ..core.evaluator import EVALUATOR
from ..core.modes import GRAD
from ..core.operands import NUMBERS
from ..core.tape import Node
from ..core.tensor import lift
from .common import Marked


class _Root(NamedTuple):
    value: Array  # the length's own, which an update or another trace would replace
    squares: Array
    squares_node: Node


_ROOTS: WeakKeyDictionary[Node, _Root] = WeakKeyDictionary()


class _Length(Marked):
    __slots__ = ()
    __module__ = Marked.__module__

    @staticmethod
    def record(op: Op, args: tuple, params: dict) -> Tensor:
        if _is_square(op, args) and (squares := _squares_under(args[0])) is not None:
            return square(args[0], squares)
        return Tensor.record(op, args, params)


@composite
def square(length: Tensor, squares: Tensor) -> Tensor:
    plain = Tensor.record(ops.multiply, (length, length), {})
    return ops.select(length == 0, squares.reshape(length.shape), plain)


def _squares_under(length: Tensor) -> Tensor | None:
    """None if they are not known or not needed, so that diagrams and formulas stay plain."""
    root, evaluator = _ROOTS.get(length.node), EVALUATOR.get()
    if root is None or not GRAD.get() or root.value is not evaluator.read(length):
        return None
    if evaluator.has_arrays and np.all(root.value):
        return None
    return lift(root.squares, root.squares_node)


def _is_square(op: Op, args: tuple) -> bool:
    if op is ops.power:
        return type(args[1]) in NUMBERS and args[1] == 2
    return op is ops.multiply and args[0] is args[1]


def as_root_of(squares: Tensor, length: Tensor) -> Tensor:
    """Note what a new Tensor is the root of. That need only hold where it is 0."""
    if length.requires_grad:
        read = EVALUATOR.get().read
        _ROOTS[length.node] = _Root(read(length), read(squares), squares.node)
    return _Length.mark(length)
