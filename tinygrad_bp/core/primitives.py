"""The primitives, with their derivatives. correlation.py has two more.

A rule reads `lambda g, out, *arguments`, where g is the gradient of the output. Rules never branch
on values, and use only what works on arrays and on Tensors alike. That is why one rule serves
plain backward, forward mode and higher derivatives. At kinks they follow PyTorch.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import threefry as bits
from .dispatch import NUMPY
from .op import Array, Op, Rule, Shape, aligned, broadcast_shapes, hollow

PRIMITIVES: set[Op] = set()
_LARGE = 2048  # elements, from which a few more calls of NumPy may pay


def _primitive(name: str, forward: Callable[..., Any], *rules: Rule | None, **details: Any) -> Op:
    op = Op(name, forward, *rules, **details)
    PRIMITIVES.add(op)
    return op


_elementwise = functools.partial(_primitive, kind="elementwise")


def _ufunc(ufunc: np.ufunc, *rules: Rule) -> Op:
    op = _elementwise(ufunc.__name__, ufunc, *rules)
    NUMPY[ufunc] = op
    return op


# Arithmetic


def _power_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    if type(y) in (int, float):  # part of the program, not a value
        return g * (0 if y == 0 else y * x if y == 2 else y * x ** (y - 1))
    # x**0 is flat at 0, where y * x**-1 would be NaN.
    return g * y * x ** (astype(y, dtype=out.dtype) - 1 + ((y == 0) & (x == 0)))


def _power_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * out * log(astype(x + (x == 0), dtype=out.dtype))  # 0**y is flat in y


def _if_larger(g: Array, x: Array, y: Array) -> Array:
    return select(x < y, 0, select(x == y, g / 2, g))


add = _ufunc(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g)
subtract = _ufunc(np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g)
multiply = _ufunc(np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x)
divide = _ufunc(np.divide, lambda g, out, x, y: g / y, lambda g, out, x, y: -(g / y) * out)
remainder = _ufunc(
    np.remainder, lambda g, out, x, y: g, lambda g, out, x, y: -g * floor_divide(x, y)
)
negative = _ufunc(np.negative, lambda g, out, x: -g)
power = _ufunc(np.power, _power_base, _power_exponent)
absolute = _ufunc(np.absolute, lambda g, out, x: g * sign(x))
maximum = _ufunc(
    np.maximum, lambda g, out, x, y: _if_larger(g, x, y), lambda g, out, x, y: _if_larger(g, y, x)
)
minimum = _ufunc(
    np.minimum, lambda g, out, x, y: _if_larger(g, y, x), lambda g, out, x, y: _if_larger(g, x, y)
)


# Functions of one variable


def _sigmoid(x: Array) -> Array:
    odds = np.exp(np.minimum(x, 40.0))  # the result is 1 from here on, and exp cannot overflow
    return odds / (odds + 1)


sqrt = _ufunc(np.sqrt, lambda g, out, x: g / (2 * out))
exp = _ufunc(np.exp, lambda g, out, x: g * out)
expm1 = _ufunc(np.expm1, lambda g, out, x: g * exp(x))
log = _ufunc(np.log, lambda g, out, x: g / x)
log1p = _ufunc(np.log1p, lambda g, out, x: g / (1 + x))
tanh = _ufunc(np.tanh, lambda g, out, x: g * (1 - out * out))
sigmoid = _elementwise(
    "sigmoid",
    _sigmoid,
    lambda g, out, x: g * (out * (1 - out)),
    source="np.exp(-np.logaddexp(0, -{0}))",
)
relu = _elementwise(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, out, x: keep(out > 0, g),
    source="np.maximum({0}, 0)",
)
sin = _ufunc(np.sin, lambda g, out, x: g * cos(x))
cos: Op = _ufunc(np.cos, lambda g, out, x: -g * sin(x))
tan = _ufunc(np.tan, lambda g, out, x: g * (1 + out * out))
sinh = _ufunc(np.sinh, lambda g, out, x: g * cosh(x))
cosh: Op = _ufunc(np.cosh, lambda g, out, x: g * sinh(x))
arcsin = _ufunc(np.arcsin, lambda g, out, x: g / sqrt((1 - x) * (1 + x)))
arccos = _ufunc(np.arccos, lambda g, out, x: -g / sqrt((1 - x) * (1 + x)))
arctan = _ufunc(np.arctan, lambda g, out, x: g / (1 + x * x))
arcsinh = _ufunc(np.arcsinh, lambda g, out, x: g / cosh(out))
arccosh = _ufunc(np.arccosh, lambda g, out, x: g / sinh(out))
arctanh = _ufunc(np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)))


# Steps, tests and bits, which have no gradient


def _check_index(index: Array, *, low: int, high: int, what: str) -> Array:
    """`what` names an index. For truth values, it is the whole message."""
    if index.size and not low <= index.item(index.argmin()) <= index.item(index.argmax()) < high:
        if index.dtype == bool:
            raise BadValue(what)
        culprit = index.min() if index.min() < low else index.max()
        raise OutOfRange(f"{what} {culprit} is outside the range {low} to {high - 1}")
    return index


class BadValue(ValueError):
    """A value that cannot be right."""


class OutOfRange(IndexError, ValueError):
    """A label or index that points at nothing."""


sign: Op = _ufunc(np.sign)
floor = _ufunc(np.floor)
floor_divide: Op = _ufunc(np.floor_divide)
equal = _ufunc(np.equal)
not_equal = _ufunc(np.not_equal)
less = _ufunc(np.less)
less_equal = _ufunc(np.less_equal)
greater = _ufunc(np.greater)
greater_equal = _ufunc(np.greater_equal)
bitwise_and = _ufunc(np.bitwise_and)
bitwise_or = _ufunc(np.bitwise_or)
bitwise_xor = _ufunc(np.bitwise_xor)
invert = _ufunc(np.invert)
right_shift = _ufunc(np.right_shift)
threefry = _elementwise("threefry", np.errstate(over="ignore")(bits.threefry))
check_index = _elementwise(
    "check_index",
    _check_index,
    infer=lambda index, **_: (index.shape, index.dtype),
    checked=slice(1),
    source="{0}",
)


def require(condition: Array, message: str) -> None:
    """Raise a ValueError unless all of a condition holds. Unlike `if`, it reads no value."""
    check_index(condition, low=1, high=2, what=message)


# Choices and conversions


_BITS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def _keep(mask: Array, x: Array) -> Array:
    # Multiplying the bits clears NaN too, and unlike np.where it has no branch to mispredict.
    return (x.view(_BITS[x.itemsize]) * mask).view(x.dtype)


def _select(mask: Array, x: Array, y: Array) -> Array:
    if getattr(x, "size", 0) < _LARGE or x.dtype != np.result_type(x, y):
        return np.where(mask, x, y)
    bits, others = (np.asarray(z, x.dtype).view(_BITS[x.itemsize]) for z in (x, y))
    return (_keep(mask, bits ^ others) ^ others).view(x.dtype)


_CHOICE = (None, lambda g, out, c, x, y: where(c, g, 0), lambda g, out, c, x, y: where(~c, g, 0))
# The branch that `where` discards contributes nothing, even if its slope is NaN: see masks.py.
where: Op = _elementwise("where", np.where, *_CHOICE)
# `select` and `keep` skip that bookkeeping. They are for branches whose slopes are finite.
select = _elementwise(
    "select",
    _select,
    None,
    lambda g, out, c, x, y: keep(c, g),
    lambda g, out, c, x, y: keep(~c, g),
    source="np.where({0}, {1}, {2})",
)
keep: Op = _elementwise(
    "keep",
    _keep,
    None,
    lambda g, out, mask, x: keep(mask, g),
    source="np.where({0}, {1}, {1}.dtype.type(0))",
)
astype = _elementwise(
    "astype",
    lambda x, dtype: np.asarray(x).astype(dtype, copy=False),
    lambda g, out, x, dtype: g,
    source="{0}.astype({dtype})",
)


# Reductions, over a tuple of non-negative axes


def restore_axes(reduced: Array, x: Array, axis: Shape) -> Array:
    """Put back, with length 1, the axes of x that a reduction took out."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    shape = list(x.shape)
    for i in axis:
        shape[i] = 1
    return reshape(reduced, shape=tuple(shape))


def _sum_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    return broadcast_to(restore_axes(g, x, axis), shape=x.shape)


def _max_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    winners = astype(x == restore_axes(out, x, axis), dtype=x.dtype)
    ties = reduce_sum(winners, axis=axis, keepdims=True)
    return winners * (restore_axes(g, x, axis) / ties)


def _max_tangent(tangents: Sequence, out: Array, x: Array, **params: Any) -> Array:
    winners = x == restore_axes(out, x, params["axis"])
    ties = reduce_sum(astype(winners, dtype=x.dtype), **params)
    return reduce_sum(keep(winners, tangents[0]), **params) / ties


def _reduction(name: str, ufunc: np.ufunc, rule: Rule, **details: Any) -> Op:
    def batch(mapped: Sequence[bool], x: Array, axis: Shape, keepdims: bool) -> Array:
        return op(x, axis=_after_first(axis), keepdims=keepdims)

    def infer(x: Any, axis: Shape, keepdims: bool) -> tuple[Shape, np.dtype]:
        shrunk = tuple(min(n, 1) if i in axis else n for i, n in enumerate(x.shape))
        out = ufunc.reduce(hollow(shrunk, x.dtype), axis, keepdims=keepdims)
        return out.shape, out.dtype

    source = f"np.{name}({{0}}, axis={{axis}}, keepdims={{keepdims}})"
    op = _primitive(name, ufunc.reduce, rule, batch=batch, infer=infer, source=source, **details)
    return op


def _after_first(axes: Shape) -> Shape:
    return tuple(axis + 1 for axis in axes)


reduce_sum = _reduction("sum", np.add, _sum_rule, kind="structural")
reduce_max = _reduction("max", np.maximum, _max_rule, tangent=_max_tangent)


# The product of two matrices, or of two stacks of them


def _matmul(a: Array, b: Array) -> Array:
    if a.ndim > 2 == b.ndim:  # NumPy would take one matrix of the stack at a time
        return _matmul_batch([True, False], a, b)
    # dot is quicker on small arrays, but with a single element it may make 0 of 0 * inf.
    return a.dot(b) if a.ndim == 2 == b.ndim and a.size > 1 < b.size else a @ b


def _matmul_batch(mapped: Sequence[bool], a: Array, b: Array) -> Array:
    if not mapped[0] and a.ndim == 2:
        return _matmul_batch([True, False], b.mT, a.mT).mT
    if not mapped[1] and b.ndim == 2:  # one product serves the whole stack
        rows = reshape(a, shape=(math.prod(a.shape[:-1]), a.shape[-1]))
        return reshape(matmul(rows, b), shape=(*a.shape[:-1], b.shape[-1]))
    return matmul(*aligned(mapped, (a, b)))


def _matmul_form(a: Any, b: Any) -> tuple[Shape, np.dtype]:
    if a.shape[-1] != b.shape[-2]:
        raise ValueError("the inner lengths differ")
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*stack, a.shape[-2], b.shape[-1]), np.promote_types(a.dtype, b.dtype)


matmul: Op = _primitive(
    "matmul",
    _matmul,
    lambda g, out, a, b: matmul(g, b.mT),
    lambda g, out, a, b: matmul(a.mT, g),
    kind="product",
    batch=_matmul_batch,
    infer=_matmul_form,
    source="{0} @ {1}",
)


# Moving elements. Each op's gradient is the opposite move.

_WHOLE = slice(None)
_structural = functools.partial(_primitive, kind="structural")


def _broadcast_to(x: Array, shape: Shape) -> Array:
    out = np.empty(shape, x.dtype)
    out[...] = x
    return out


def _unslice(part: Array, key: tuple, shape: Shape) -> Array:
    out = np.zeros(shape, part.dtype)
    out[key] = part
    return out


def _given_form(x: Any, *indices: Any, shape: Shape, **params: Any) -> tuple[Shape, np.dtype]:
    return shape, x.dtype


@functools.lru_cache(256)
def _inverse(axes: Shape) -> Shape:
    return tuple(map(axes.index, range(len(axes))))


def _reshape_batch(mapped: Sequence[bool], x: Array, shape: Shape) -> Array:
    each = hollow(x.shape[1:], x.dtype).reshape(shape)  # -1 would be ambiguous in an empty stack
    return reshape(x, shape=(len(x), *each.shape))


def _broadcast_batch(mapped: Sequence[bool], x: Array, shape: Shape) -> Array:
    return broadcast_to(*aligned(mapped, [x], len(shape)), shape=(len(x), *shape))


reshape: Op = _structural(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: reshape(g, shape=x.shape),
    batch=_reshape_batch,
    source="np.reshape({0}, {shape})",
)
transpose: Op = _structural(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: transpose(g, axes=_inverse(axes)),
    batch=lambda mapped, x, axes: transpose(x, axes=(0, *_after_first(axes))),
    source="np.transpose({0}, {axes})",
)
broadcast_to: Op = _structural(
    "broadcast_to",
    _broadcast_to,
    lambda g, out, x, shape: g,
    batch=_broadcast_batch,
    infer=_given_form,
    source="np.broadcast_to({0}, {shape})",
)
# A key holds integers, slices and None.
slice_: Op = _structural(
    "slice",
    lambda x, key: x[key],
    lambda g, out, x, key: unslice(g, key=key, shape=x.shape),
    batch=lambda mapped, x, key: slice_(x, key=(_WHOLE, *key)),
    source="{0}[{key}]",
)
unslice: Op = _structural(
    "unslice",
    _unslice,
    lambda g, out, part, key, shape: slice_(g, key=key),
    batch=lambda mapped, x, key, shape: unslice(x, key=(_WHOLE, *key), shape=(len(x), *shape)),
    infer=_given_form,
    source="np.zeros({shape}, {0}.dtype)\n{out}[{key}] = {0}",
)


def _set_slice(x: Array, part: Array, key: tuple) -> Array:
    out = np.array(x)
    out[key] = part
    return out


def _or_zeros(tangents: Sequence, args: Sequence[Array], dtype: np.dtype) -> list[Array]:
    return [
        np.zeros(arg.shape, dtype) if tangent is None else tangent
        for tangent, arg in zip(tangents, args, strict=False)
    ]


def _update(name: str, forward: Callable[..., Any], *rules: Rule, **details: Any) -> Op:
    """An op that gives x with some elements replaced, by a part of just their shape and dtype."""

    def tangent(tangents: Sequence, out: Array, *args: Array, **params: Any) -> Array:
        return op(*_or_zeros(tangents, args[:2], out.dtype), *args[2:], **params)

    def infer(x: Any, *others: Any, **params: Any) -> tuple[Shape, np.dtype]:
        return x.shape, x.dtype

    op = _structural(name, forward, *rules, tangent=tangent, infer=infer, **details)
    return op


set_slice: Op = _update(
    "set_slice",
    _set_slice,
    lambda g, out, x, part, key: set_slice(g, np.zeros(part.shape, g.dtype), key=key),
    lambda g, out, x, part, key: slice_(g, key=key),
    batch=lambda mapped, *args, key: set_slice(*_stacks(mapped, args), key=(_WHOLE, *key)),
    source="np.array({0})\n{out}[{key}] = {1}",
)


# Indexing the leading axes by arrays of integers


def _scatter_add(parts: Array, *indices: Array, shape: Shape) -> Array:
    out = np.zeros(shape, parts.dtype)
    rows, width = math.prod(shape[: len(indices)]), math.prod(shape[len(indices) :])
    if parts.size < _LARGE or width == 1:
        np.add.at(out, indices, parts)
    else:  # it is several times quicker on single elements
        starts = (np.arange(rows) * width).reshape(shape[: len(indices)])[indices]
        np.add.at(out.ravel(), (starts[..., None] + np.arange(width)).ravel(), parts.ravel())
    return out


def _with_example_numbers(mapped: Sequence[bool], indices: Sequence[Array], count: int) -> list:
    """Indices into a stack, which pick from each example what its own indices would."""
    return aligned([True, *mapped], [np.arange(count), *indices])


def _gather_batch(mapped: Sequence[bool], x: Array, *indices: Array) -> Array:
    if not mapped[0]:
        return gather(x, *aligned(mapped[1:], indices))
    return gather(x, *_with_example_numbers(mapped[1:], indices, len(x)))


def _scatter_add_batch(mapped: Sequence[bool], *args: Array, shape: Shape) -> Array:
    parts = _stacks(mapped, args)[0]
    indices = _with_example_numbers(mapped[1:], args[1:], len(parts))
    return scatter_add(parts, *indices, shape=(len(parts), *shape))


def _stacks(mapped: Sequence[bool], args: Sequence[Array]) -> list[Array]:
    """Every argument as a stack. One that is the same for all examples is repeated."""
    count = len(args[mapped.index(True)])
    return [
        arg if is_stack else broadcast_to(arg, shape=(count, *arg.shape))
        for arg, is_stack in zip(args, mapped, strict=True)
    ]


gather: Op = _structural(
    "gather",
    lambda x, *indices: x[indices],
    lambda g, out, x, *indices: scatter_add(g, *indices, shape=x.shape),
    batch=_gather_batch,
    checked=slice(1, None),
    source="{0}[{rest}]",
)
scatter_add: Op = _structural(
    "scatter_add",
    _scatter_add,
    lambda g, out, parts, *indices, shape: gather(g, *indices),
    batch=_scatter_add_batch,
    infer=_given_form,
    checked=slice(1, None),
    source="np.zeros({shape}, {0}.dtype)\nnp.add.at({out}, ({rest},), {0})",
)


def _scatter(x: Array, parts: Array, *indices: Array) -> Array:
    out = np.array(x)
    # NumPy goes through the indices as they lie in memory, and the last one has to win.
    in_order = tuple(index.ravel() for index in np.broadcast_arrays(*indices))
    out[in_order] = parts.reshape(len(in_order[0]), *x.shape[len(indices) :])
    return out


def _scatter_parts(g: Array, out: Array, x: Array, parts: Array, *indices: Array) -> Array:
    """Of the parts that went to one place, only the last is in the result."""
    shape = broadcast_shapes(*(index.shape for index in indices))
    if math.prod(shape) < 2:
        return gather(g, *indices)
    turns = np.arange(math.prod(shape)).reshape(shape)
    last = scatter(np.zeros(x.shape[: len(indices)], turns.dtype), turns, *indices)
    is_last = gather(last, *indices) == turns
    return keep(is_last.reshape(shape + (1,) * (x.ndim - len(indices))), gather(g, *indices))


def _scatter_batch(mapped: Sequence[bool], *args: Array) -> Array:
    count = len(args[mapped.index(True)])
    indices = _with_example_numbers(mapped[2:], args[2:], count)
    return scatter(*_stacks(mapped, args)[:2], *indices)


scatter: Op = _update(
    "scatter",
    _scatter,
    lambda g, out, x, parts, *indices: scatter(g, np.zeros(parts.shape, g.dtype), *indices),
    _scatter_parts,
    batch=_scatter_batch,
    checked=slice(2, None),
    source="np.array({0})\n{out}[{indices}] = {1}",
)


# Joining. Part i lies from edges[i] to edges[i + 1] along the axis.


class _Concatenate(Op):
    """It takes any number of arguments, so its gradient rules are made as they are needed."""

    def rule(self, position: int) -> Rule:
        return functools.partial(_piece, position)


def _piece(position: int, g: Array, out: Array, *parts: Array, axis: int, edges: Shape) -> Array:
    return slice_(g, key=(*[_WHOLE] * axis, slice(edges[position], edges[position + 1])))


def _concatenate_tangent(tangents: Sequence, out: Array, *parts: Array, **params: Any) -> Array:
    return concatenate(*_or_zeros(tangents, parts, out.dtype), **params)


def _concatenate_batch(mapped: Sequence[bool], *parts: Array, axis: int, edges: Shape) -> Array:
    return concatenate(*_stacks(mapped, parts), axis=axis + 1, edges=edges)


concatenate: Op = _Concatenate(
    "concatenate",
    lambda *parts, axis, edges: np.concatenate(parts, axis),
    _piece,
    kind="structural",
    tangent=_concatenate_tangent,
    batch=_concatenate_batch,
    source="np.concatenate([{all}], {axis})",
)
PRIMITIVES.add(concatenate)


def unbroadcast(g: Array, shape: Shape) -> Array:
    """Add up a gradient over the axes along which an argument of this shape was broadcast."""
    extra = g.ndim - len(shape)
    if extra > 0:
        g = reduce_sum(g, axis=tuple(range(extra)), keepdims=False)
    if g.shape != shape and extra >= 0:
        stretched = tuple(i for i, n in enumerate(shape) if n == 1 != g.shape[i])
        g = reduce_sum(g, axis=stretched, keepdims=True)
    if g.shape != shape:
        raise ValueError(f"a rule gave a gradient of shape {g.shape} for an argument of {shape}")
    return g
