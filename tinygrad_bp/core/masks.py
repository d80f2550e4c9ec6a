"""Why a branch that `where` discards contributes nothing.

Zeroing that branch's gradient is not enough: further back, zero times an infinite slope is NaN.
So a mask of the live elements travels with the gradient, and clears the dead ones after each rule.
A zero that arises in any other way gets no such help, so `sqrt(x)**2` at 0 stays an honest NaN.
"""

import numpy as np

from . import primitives as ops
from .bundles import Seeds, pick, seeds_of
from .correlation import rank_of, space_of
from .op import Array, Op, Rule, Shape


def masked_gradient(
    op: Op, rule: Rule, position: int, g: Array, live: Array | None, args: list, params: dict
) -> tuple[Array, Array | None]:
    """Apply a rule to args = [out, *arguments]. Return the gradient and its own live elements."""
    if op is ops.where:
        taken = ops.broadcast_to(args[1] if position == 1 else ~args[1], shape=g.shape)
        return rule(g, *args), taken if live is None else live & taken
    if type(g) is Seeds:
        return rule(g, *args, **params)
    if op is pick:
        return seeds_of(g, live, params["index"]), None
    if op.kind == "elementwise":
        return ops.where(live, rule(g, *args, **params), 0), live
    if op.kind == "structural":
        return rule(g, *args, **params), rule(as_numbers(live), *args, **params) > 0
    if op is ops.reduce_max:
        live = ops.broadcast_to(
            ops.restore_axes(live, args[1], params["axis"]), shape=args[1].shape
        )
        return ops.where(live, rule(g, *args, **params), 0), live
    if op.kind == "product":
        out, *factors = args
        used = _used_elements(op, live, factors, params)
        cleared = (ops.where(mask, x, 0) for mask, x in zip(used, factors, strict=True))
        g = rule(g, out, *cleared, **params)
        live = ops.broadcast_to(used[position], shape=g.shape)
        return ops.where(live, g, 0), live
    return rule(g, *args, **params), None


def _used_elements(op: Op, live: Array, factors: list, params: dict) -> list[Array]:
    """Those of each factor that the live results of a product come from."""
    rank = rank_of(params)
    rows, columns = (_any(live, axis) for axis in (live.ndim - 1, live.ndim - 2 - rank))
    if not rank:
        return [rows, columns]
    ones = [np.ones((1, *space_of(x, rank), 1), np.float32) for x in factors]
    return [
        rule(as_numbers(mask), None, *ones, **params) > 0
        for rule, mask in zip(map(op.rule, (0, 1)), (rows, columns), strict=True)
    ]


def unbroadcast_mask(live: Array, shape: Shape) -> Array:
    return live if live.shape == shape else ops.unbroadcast(as_numbers(live), shape) > 0


def merge_masks(first: Array | None, second: Array | None) -> Array | None:
    """Where two paths meet, an element is live if it is on either. None means all live."""
    return None if first is None or second is None else first | second


def as_numbers(live: Array) -> Array:
    return ops.astype(live, dtype=np.dtype(np.float32))


def _any(live: Array, axis: int) -> Array:
    if type(live) is np.ndarray:
        return np.logical_or.reduce(live, axis, keepdims=True)
    return ops.reduce_sum(as_numbers(live), axis=(axis,), keepdims=True) > 0
