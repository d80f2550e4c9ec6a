"""Reshapes, transposes and slices: cancelled, or taken into the products and sums under them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Op, Shape
from ..core import primitives as ops
from ..graph.var import Var
from . import vocabulary
from .algebra import Algebra, Term, atom

Rules = dict[Op | None, Callable[[Var], Term | None]]


class Rearranger(Algebra):
    """Each Var has a Term, whose shape may be smaller than the Var's and broadcast to it."""

    def __init__(self, is_exact: bool) -> None:
        super().__init__(is_exact)
        self.terms: dict[Var, Term] = {}
        # A rule gives the Term of an op's result, or None if it has nothing to tidy.
        self._rules: Rules = {
            **dict.fromkeys([ops.slice_, ops.unslice, ops.gather, ops.scatter_add], self._move),
            ops.reshape: self._reshape,
            ops.transpose: self._transpose,
            ops.concatenate: self._concatenate,
        }

    def whole(self, var: Var) -> Var:
        """The tidy form of a Var, with all of its shape."""
        return self._broadcast_to(self.terms[var], var.shape)

    def _broadcast_to(self, term: Term, shape: Shape) -> Var:
        x = self.build(term, is_typed=True)
        if x.size == math.prod(shape) and x.value is None:
            return self._reshaped(x, shape)
        if x.shape == shape:
            return x
        return self.node(ops.broadcast_to, [x], shape, x.dtype, shape=shape)

    def _unscaled(self, var: Var) -> tuple[Any, Var]:
        """A number, and what it multiplies."""
        term = self.terms[var]
        return term.scale, self._broadcast_to(term.only(term.factors), var.shape)

    def _reduction(self, op: Op, x: Var, axes: Shape, keepdims: bool) -> Var:
        options = vocabulary.reduction_options(axes, len(x.shape), keepdims)
        return self.node(op, [x], reduced_shape(x.shape, axes, keepdims), x.dtype, **options)

    # Matrix products

    def _product_of(self, a: Var, b: Var, shape: Shape, dtype: np.dtype) -> Var:
        vectors = [x.args[0] for x in (a, b) if x.op is ops.reshape and len(x.args[0].shape) == 1]
        if len(vectors) == 2 == len(shape) and a.shape[-1] == 1:
            return self.node(vocabulary.outer, vectors, shape, dtype)
        return self.node(ops.matmul, [a, b], shape, dtype)

    def _reshaped_product(self, x: Var, shape: Shape) -> Var | None:
        """A product of vectors or stacks, which were made matrices only to be multiplied."""
        a, b = x.args
        if len(a.shape) != 2 or len(b.shape) != 2:
            return None
        rows, columns = (arg.args[0] if arg.op is ops.reshape else arg for arg in (a, b))
        inner = b.shape[0]
        for left, right in (rows, b), (a, columns), (rows, columns):
            lines_up = left.shape[-1:] == (inner,) and right.shape in (b.shape, (inner,))
            if lines_up and (*left.shape[:-1], *right.shape[1:]) == shape:
                return self.node(ops.matmul, [left, right], shape, x.dtype)
        return None

    # Moving elements

    def _reshape(self, var: Var) -> Term:
        return self._in_shape(self.terms[var.args[0]], var.args[0].shape, var.shape)

    def _in_shape(self, term: Term, old: Shape, new: Shape) -> Term:
        if not term.shape or new == (1,) * (len(new) - len(old)) + old:
            return term
        arrays = term.only(factor for factor in term.factors if factor.shape)
        # A sum that divides must stay in sight, since it may be that of a softmax.
        has_divisor = any(x.op is vocabulary.total and n < 0 for x, n in arrays.factors.items())
        is_apart = has_divisor or len(arrays.factors) == 1
        if is_apart and all(x.shape == old for x in arrays.factors):
            parts = arrays.factors
        else:
            parts = {self._broadcast_to(arrays, old): 1}
        result = term.without(arrays.factors)
        for x, power in parts.items():
            reshaped = atom(self._reshaped(x, new), term.dtype)
            result = self.multiply(result, self.power(reshaped, power))
        return result

    def _reshaped(self, x: Var, shape: Shape) -> Var:
        if x.shape == shape:
            return x
        if x not in self._sealed:
            if x.op is ops.reshape:
                return self._reshaped(x.args[0], shape)
            if x.op is ops.sqrt:  # of a norm
                return self.pointwise(ops.sqrt, [self._reshaped(x.args[0], shape)], x.dtype)
            if x.op is ops.slice_ and (key := _row_key(x, shape)):
                return self.node(ops.slice_, x.args, shape, x.dtype, key=key)
            if x.op is ops.matmul and (product := self._reshaped_product(x, shape)):
                return product
            if x.op is vocabulary.total or x.op is vocabulary.largest:
                axes = vocabulary.reduced_axes(x)
                for keepdims in (False, True):
                    if reduced_shape(x.args[0].shape, axes, keepdims) == shape:
                        return self._reduction(x.op, x.args[0], axes, keepdims)
        return self.node(ops.reshape, [x], shape, x.dtype, shape=shape)

    def _transpose(self, var: Var) -> Term:
        if not self.terms[var.args[0]].shape:
            return self.terms[var.args[0]]
        scale, x = self._unscaled(var.args[0])
        return atom(self._transposed(x, var.params["axes"])).scaled(scale)

    def _transposed(self, x: Var, axes: Shape) -> Var:
        shape, rank = tuple(x.shape[axis] for axis in axes), len(axes)
        swap = (*range(rank - 2), rank - 1, rank - 2)
        if axes == tuple(range(rank)):
            return x
        if x not in self._sealed:
            if x.op is ops.transpose or x.op in vocabulary.TRANSPOSES:
                earlier = x.params.get("axes", swap)
                return self._transposed(x.args[0], tuple(earlier[axis] for axis in axes))
            if x.op is ops.reshape and x.size == max(shape):
                return self._reshaped(x, shape)
            if x.op is vocabulary.outer:
                return self.node(vocabulary.outer, x.args[::-1], shape, x.dtype)
            is_product = x.op is ops.matmul and all(len(arg.shape) == rank for arg in x.args)
            if is_product and axes == swap and any(a.op in vocabulary.TRANSPOSES for a in x.args):
                a, b = (self._transposed(arg, swap) for arg in x.args)
                return self._product_of(b, a, shape, x.dtype)
            parts = self.sums.get(x, [])
            products = [t.lone for t in parts if t.lone and t.lone.op is ops.matmul]
            if parts and len(products) == len(parts) and {t.shape for t in parts} == {x.shape}:
                pairs = zip(products, parts, strict=True)
                terms = [atom(self._transposed(p, axes)).scaled(t.scale) for p, t in pairs]
                return self.build(self.add(terms))
        if axes == swap:
            return self.node(vocabulary.TRANSPOSES[rank > 2], [x], shape, x.dtype)
        return self.node(ops.transpose, [x], shape, x.dtype, axes=axes)

    def _move(self, var: Var) -> Term | None:
        source, key = var.args[0], var.params.get("key")
        term = self.terms[source]
        if var.op is ops.slice_ and not term.shape:
            return term
        is_forwards = key is not None and all((getattr(k, "step", 1) or 1) > 0 for k in key)
        if is_forwards and var.size == source.size > 0:
            return self._in_shape(term, source.shape, var.shape)
        scale, x = self._unscaled(source)
        args = [x, *map(self.whole, var.args[1:])]
        assert var.op is not None
        return atom(self.node(var.op, args, var.shape, var.dtype, **var.params)).scaled(scale)

    def _concatenate(self, var: Var) -> Term | None:
        axis = var.params["axis"]
        if any(arg.shape[axis] != 1 or arg.op not in (ops.reshape, ops.slice_) for arg in var.args):
            return None
        shape = reduced_shape(var.shape, (axis,))
        parts = [self._reshaped(self.whole(arg), shape) for arg in var.args]
        return atom(self.node(vocabulary.stack, parts, var.shape, var.dtype, axis=axis))

    def _concatenated_slices(self, term: Term) -> Term | None:
        """The gradients of slices that tile an axis, such as an LSTM's gates, are joined."""
        parts = self.terms_of(term)
        if len(parts) < 2 or not all(t.lone and t.lone.op is ops.unslice for t in parts):
            return None
        shape, spans = term.shape, {}
        for part in parts:
            placed: Any = part.lone
            piece, key = placed.args[0], placed.params["key"]
            cuts = [axis for axis, item in enumerate(key) if item != slice(None)]
            if placed.shape != shape or len(cuts) != 1 or not isinstance(key[cuts[0]], slice):
                return None
            span = key[cuts[0]].indices(shape[cuts[0]])
            spans[cuts[0], *span] = self.build(atom(piece).scaled(part.scale))
        axes, starts, stops, steps = zip(*sorted(spans), strict=True)
        is_tiled = (*starts, shape[axes[0]]) == (0, *stops) and len(spans) == len(parts)
        if not (is_tiled and len(set(axes)) == 1 and set(steps) == {1}):
            return None
        pieces = [spans[span] for span in sorted(spans)]
        return atom(self.node(ops.concatenate, pieces, shape, term.dtype, axis=axes[0]))


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool = False) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def _row_key(x: Var, shape: Shape) -> tuple | None:
    """The key of x[3], if x[3:4] is to lose its axis."""
    *before, last = x.params["key"] or [None]
    axis = len(before)
    if not isinstance(last, slice) or any(item != slice(None) for item in before):
        return None
    is_row = x.shape[axis] == 1 and reduced_shape(x.shape, (axis,)) == shape
    return (*before, last.indices(x.args[0].shape[axis])[0]) if is_row else None
