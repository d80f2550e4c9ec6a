"""Getting the tape of a user's loss: as the code is, or from a clone of it with stand-ins.

A tape may be false, since code can take another path with stand-ins. So each is checked against
finite differences before it is used.
"""

import contextlib
import copy
import functools
import inspect
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core import Op, Tensor
from ..core import primitives as ops
from ..core.dispatch import NUMPY
from ..core.tape import Node
from ..core.trees import leaves as leaves_of
from .cloning import Cloner, Swap
from .mistake_tape import MistakeTape
from .scalars import MOST_OPERATIONS, Budget, Scalar, apply
from .subject import Subject, Values
from .tape_structure import tracked


def whole_tapes(subject: Subject, point: Values) -> Iterator[MistakeTape]:
    """Tapes with a Tensor for each weight, from the least altered code first."""
    return _tensor_tapes(subject, point, (None, _for_tensors, _for_buffers), {})


def tapes_with_data(subject: Subject, point: Values) -> Iterator[MistakeTape]:
    """Tapes on which the data are Tensors too, so that `1 - y` is not taken for a new input."""
    layout, data = subject.layout, {}
    for name, slot in layout.slots.items():
        if type(slot.original) is np.ndarray and not layout.has_views(name):
            value = subject.start.get(name, slot.original)
            data[name] = Tensor(value, name=None if "[" in name else name)
    return _tensor_tapes(subject, point, (_for_data, None), data)


def _tensor_tapes(
    subject: Subject, point: Values, swaps: Sequence[Swap | None], data: dict[str, Tensor]
) -> Iterator[MistakeTape]:
    point = subject.with_unchanged(point)
    for swap in swaps:
        weights = {n: Tensor(value, requires_grad=True, name=n) for n, value in point.items()}
        leaves = {name: [tensor.node] for name, tensor in weights.items()}
        try:
            tape = MistakeTape(_loss(subject, data | weights, swap), leaves, point)
        except Exception:  # whatever stops Tensors, there is another way
            continue
        tape.tensors = weights
        yield tape


def _with_scalars(subject: Subject, point: Values, budget: Budget) -> MistakeTape:
    point = subject.with_unchanged(point)
    numbers = np.frompyfunc(lambda number: Scalar(np.float64(number), budget), 1, 1)
    arrays = {name: np.asarray(numbers(value)) for name, value in point.items()}
    leaves = {name: [scalar.node for scalar in array.flat] for name, array in arrays.items()}
    return MistakeTape(_loss(subject, subject.in_user_types(arrays), _for_scalars), leaves, point)


def candidates(subject: Subject, point: Values, whole: MistakeTape | None) -> Iterator[MistakeTape]:
    """Tapes in which to plant mistakes, the best first. Any but `whole` may be false."""
    # Code that takes numbers one by one is apt to branch, which hides a ReLU from Tensors.
    if whole and not any(
        node.op is ops.slice_ and _is_element(node, whole) for node in whole.nodes
    ):
        yield whole
    for budget in (Budget(rectify=True), Budget(rectify=False)):
        if not subject.too_large_for_scalars:
            with contextlib.suppress(Exception):
                yield _with_scalars(subject, point, budget)
            subject.too_large_for_scalars = budget.left < 0
    if whole:
        yield whole


def _is_element(node: Node, tape: MistakeTape) -> bool:
    """Whether it is one number from a weight or a buffer."""
    source = tracked(node)[0]
    return not node.shape and (node in tape.weights or source.op is ops.set_slice)


def _loss(subject: Subject, weights: dict[str, Any], swap: Swap | None) -> Any:
    net = subject.layout.copy(subject.in_user_types(subject.start) | weights)
    loss = subject.run(subject.user_loss, net, clone=Cloner(swap) if swap else lambda item: item)
    return loss.item() if isinstance(loss, np.ndarray) else loss


class _FloatType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float | Scalar) or (isinstance(value, Tensor) and not value.shape)


class _Float(metaclass=_FloatType):
    """`float`, except that it lets a recorded number through. As a dtype, it means object."""

    def __new__(cls, value: Any = 0.0) -> Any:
        if isinstance(value, np.ndarray):
            value = value.item()
        if isinstance(value, Tensor):
            return value.reshape(())
        return value if isinstance(value, Scalar) else float(value)


class _TensorFloat(_Float):
    dtype = np.dtype(np.float64)


class _ArrayWithDot(np.ndarray):
    """`array.dot(tensor)` bypasses NumPy's dispatch, but np.dot does not."""

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)


# By the functions themselves, since a name says too little: a set has an `add` too.
_OPS = {function: op for function, op in NUMPY.items() if isinstance(op, Op) and op.rules}
_OPS |= {np.fabs: ops.absolute, math.fabs: ops.absolute, math.pow: ops.power, math.atan: ops.arctan}
_IN_MATH = ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_OPS |= {getattr(math, name): _OPS[getattr(np, name)] for name in _IN_MATH}
_SCIPY_OPS = {"expit": ops.sigmoid, "expm1": ops.expm1, "log1p": ops.log1p}
_MAKERS = (np.zeros, np.ones, np.empty, np.full, np.zeros_like, np.ones_like, np.empty_like)
_TESTS = (np.isnan, np.isinf, np.isfinite, np.round)  # no gradient, and no loop for objects


def _for_tensors(value: Any) -> Any:
    """The stand-in for a value, in a run whose weights are Tensors."""
    if value is float:
        return _TensorFloat
    if value is copy.deepcopy or value is copy.copy:
        return lambda item: item.copy() if isinstance(item, Tensor) else value(item)
    if type(value) is np.ndarray:
        return value.view(_ArrayWithDot)
    if _is_scipys(value, "expit"):
        return ops.sigmoid
    return _for_softmax(value, np.exp, np.log)


def _for_data(value: Any) -> Any:
    """Likewise, with a Tensor for each array of numbers."""
    if value is np.maximum:
        return _maximum_or_relu
    if type(value) is np.ndarray and value.dtype.kind in "fi":
        return Tensor(value)
    return _for_tensors(value)


def _maximum_or_relu(a: Any, b: Any) -> Any:
    """The two differ only at a tie, which takes a formula several more symbols to spell out."""
    for x, floor in (a, b), (b, a):
        if isinstance(floor, int | float) and floor == 0:
            return ops.relu(x)
    return np.maximum(a, b)


def _for_buffers(value: Any) -> Any:
    """Likewise, for code that writes into arrays, which must then be Tensors too."""
    if any(value is maker for maker in _MAKERS):
        return lambda *args, **options: _for_buffers(value(*args, **options))
    if value is np.array or value is np.asarray:
        return functools.partial(_stacked, value)
    if type(value) is np.ndarray and value.dtype.kind == "f" and value.flags.writeable:
        return Tensor(value)
    return _for_tensors(value)


def _stacked(make: Any, data: Any, *args: Any, ndmin: int = 0, **options: Any) -> Any:
    """np.array, for data that may hold Tensors."""
    if not any(isinstance(leaf, Tensor) for leaf in leaves_of(data)):
        array = make(data, *args, **options).view(_ArrayWithDot)
    elif isinstance(data, Tensor):
        array = data.copy()
    else:
        array = np.stack([_stacked(make, item) for item in data])
    return array.reshape((1,) * (ndmin - array.ndim) + array.shape) if ndmin else array


def _for_scalars(value: Any) -> Any:
    """The stand-in for a value, in a run whose weights are made of Scalars."""
    if value is float or value is np.float64 or value is np.float32:
        return _Float
    if value is math.fsum:
        return sum
    if any(value is maker for maker in _MAKERS):
        return lambda *args, **options: _for_scalars(value(*args, **options))
    if any(value is test for test in _TESTS):
        return lambda x, *args: value(np.asarray(x, float), *args)
    if isinstance(value, np.ndarray):  # one that is too large to fill with Scalars is data
        fillable = value.dtype.kind == "f" and value.size <= MOST_OPERATIONS
        return value.astype(object) if fillable else value
    if op := _op_for(value):
        return on_scalars(op)
    return _for_softmax(value, on_scalars(ops.exp), on_scalars(ops.log))


@functools.cache
def on_scalars(op: Op) -> np.ufunc:
    return np.frompyfunc(functools.partial(apply, op), len(op.rules), 1)


def _op_for(value: Any) -> Op | None:
    """The primitive that computes what this very function of NumPy, SciPy or `math` does."""
    for name, op in _SCIPY_OPS.items():
        if _is_scipys(value, name):
            return op
    is_compiled = isinstance(value, np.ufunc) or inspect.isbuiltin(value)  # and so hashable
    return _OPS.get(value) if is_compiled else None


def _is_scipys(value: Any, name: str) -> bool:
    special = sys.modules.get("scipy.special")  # if the user has not loaded it, nor need we
    return special is not None and value is getattr(special, name)


def _for_softmax(value: Any, exp: Any, log: Any) -> Any:
    """SciPy's softmax family takes only plain arrays. At unsaturated points it needs no shift."""
    if _is_scipys(value, "softmax"):
        return lambda z, axis=None: exp(z) / np.sum(exp(z), axis, keepdims=True)
    if _is_scipys(value, "log_softmax"):
        return lambda z, axis=None: z - log(np.sum(exp(z), axis, keepdims=True))
    if _is_scipys(value, "logsumexp"):
        return lambda z, axis=None, **options: log(np.sum(exp(z), axis, **options))
    return value
