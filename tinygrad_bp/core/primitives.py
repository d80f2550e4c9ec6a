"""Every primitive, with its derivative. Nothing else in the package contains calculus.

A rule reads `lambda g, out, *arguments`, where g is the gradient of the output. Rules never branch
on values, and use only what works on arrays and on Tensors alike. That is why one rule serves
plain backward, higher derivatives and the compiler. At kinks they follow PyTorch.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .dispatch import NUMPY
from .op import Array, Op, Rule, Shape


def _elementwise(name: str, forward: Callable[..., Any], *rules: Rule | None) -> Op:
    return Op(name, forward, *rules, kind="elementwise")


def _ufunc(ufunc: np.ufunc, *rules: Rule) -> Op:
    NUMPY[ufunc] = op = _elementwise(ufunc.__name__, ufunc, *rules)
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
sigmoid = _elementwise("sigmoid", _sigmoid, lambda g, out, x: g * (out * (1 - out)))
relu = _elementwise("relu", lambda x: np.maximum(x, 0), lambda g, out, x: keep(out > 0, g))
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
    if index.size and not low <= index.min() <= index.max() < high:
        culprit = index.min() if index.min() < low else index.max()
        raise OutOfRange(f"{what} {culprit} is outside the range {low} to {high - 1}")
    return index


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
check_index = _elementwise("check_index", _check_index)


# Choices and conversions


_BITS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def _keep(mask: Array, x: Array) -> Array:
    # Multiplying the bits clears NaN too, and unlike np.where it has no branch to mispredict.
    return (x.view(_BITS[x.itemsize]) * mask).view(x.dtype)


_CHOICE = (None, lambda g, out, c, x, y: where(c, g, 0), lambda g, out, c, x, y: where(~c, g, 0))
# The branch that `where` discards contributes nothing, even if its slope is NaN: see masks.py.
where: Op = _elementwise("where", np.where, *_CHOICE)
# `select` and `keep` skip that bookkeeping. They are for branches whose slopes are finite.
select = _elementwise(
    "select",
    np.where,
    None,
    lambda g, out, c, x, y: keep(c, g),
    lambda g, out, c, x, y: keep(~c, g),
)
keep: Op = _elementwise("keep", _keep, None, lambda g, out, mask, x: keep(mask, g))
astype = _elementwise(
    "astype", lambda x, dtype: np.asarray(x).astype(dtype, copy=False), lambda g, out, x, dtype: g
)


# Reductions, over a tuple of non-negative axes


def restore_axes(reduced: Array, x: Array, axis: Shape) -> Array:
    """Put back, with length 1, the axes of x that a reduction took out."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reshape(reduced, shape=tuple(1 if i in axis else n for i, n in enumerate(x.shape)))


def _matmul(a: Array, b: Array) -> Array:
    # dot is quicker on small arrays, but with a single element it may make 0 of 0 * inf.
    return a.dot(b) if a.ndim == 2 == b.ndim and a.size > 1 < b.size else a @ b


def _sum_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    return broadcast_to(restore_axes(g, x, axis), shape=x.shape)


def _max_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    winners = astype(x == restore_axes(out, x, axis), dtype=x.dtype)
    ties = reduce_sum(winners, axis=axis, keepdims=True)
    return winners * (restore_axes(g, x, axis) / ties)


reduce_sum = Op("sum", np.add.reduce, _sum_rule, kind="structural")
reduce_max = Op("max", np.maximum.reduce, _max_rule)
# Both arguments have two axes or more.
matmul: Op = Op(
    "matmul",
    _matmul,
    lambda g, out, a, b: matmul(g, b.mT),
    lambda g, out, a, b: matmul(a.mT, g),
)


# Moving elements. Each op's rule is the opposite move.


def _structural(name: str, forward: Callable[..., Any], rule: Rule) -> Op:
    return Op(name, forward, rule, kind="structural")


def _broadcast_to(x: Array, shape: Shape) -> Array:
    out = np.empty(shape, x.dtype)
    out[...] = x
    return out


def _unslice(part: Array, key: tuple, shape: Shape) -> Array:
    out = np.zeros(shape, part.dtype)
    out[key] = part
    return out


def _scatter_add(parts: Array, *indices: Array, shape: Shape) -> Array:
    out = np.zeros(shape, parts.dtype)
    np.add.at(out, indices, parts)
    return out


def _piece(position: int, g: Array, out: Array, *parts: Array, axis: int, edges: Shape) -> Array:
    return slice_(g, key=(*[slice(None)] * axis, slice(edges[position], edges[position + 1])))


class _Variadic(Op):
    """An op with any number of arguments, whose one rule is told which of them to serve."""

    def rule(self, position: int) -> Rule:
        return functools.partial(self.rules[0], position)  # type: ignore[arg-type, misc]


reshape: Op = _structural(
    "reshape", lambda x, shape: x.reshape(shape), lambda g, out, x, shape: reshape(g, shape=x.shape)
)
transpose: Op = _structural(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: transpose(g, axes=tuple(map(axes.index, range(len(axes))))),
)
broadcast_to = _structural("broadcast_to", _broadcast_to, lambda g, out, x, shape: g)
# A key holds integers, slices and None.
slice_ = _structural(
    "slice", lambda x, key: x[key], lambda g, out, x, key: unslice(g, key=key, shape=x.shape)
)
unslice: Op = _structural("unslice", _unslice, lambda g, out, part, key, shape: slice_(g, key=key))
# The integer arrays index the leading axes.
gather = _structural(
    "gather",
    lambda x, *indices: x[indices],
    lambda g, out, x, *indices: scatter_add(g, *indices, shape=x.shape),
)
scatter_add: Op = _structural(
    "scatter_add", _scatter_add, lambda g, out, parts, *indices, shape: gather(g, *indices)
)
# Part i lies from edges[i] to edges[i + 1] along the axis.
concatenate = _Variadic(
    "concatenate",
    lambda *parts, axis, edges: np.concatenate(parts, axis),
    _piece,
    kind="structural",
)


PRIMITIVES = frozenset(op for op in globals().values() if isinstance(op, Op))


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
