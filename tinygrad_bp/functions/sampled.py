"""Functions known by their samples: interpolating, differentiating and integrating them."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core import Array, Tensor, as_tensor, implements
from ..core.primitives import keep, select, where
from .basics import Axis, axes_of, broadcast_to, concatenate
from .common import cast, cut, floating, promote, resized
from .logic import isfinite, isnan
from .reductions import diff
from .selection import argsort, searchsorted
from .shapes import moveaxis

# Interpolating


@implements(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Tensor:
    x, xp, fp = map(_double, (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            f"interp needs xp and fp to be non-empty vectors of one length, not of shapes "
            f"{xp.shape} and {fp.shape}"
        )
    if period is not None and not isinstance(period, Tensor) and period == 0:
        raise ValueError("the period of interp cannot be 0")
    if period is not None:
        period = abs(_double(period))
        return _on_segments(x % period, *_one_period(xp, fp, period))

    before, after = x < xp[0], x > xp[-1]
    inside = _on_segments(select(before | after, xp[0], x), xp, fp) if len(xp) > 1 else fp[0]
    left = fp[0] if left is None else _double(left)
    right = fp[-1] if right is None else _double(right)
    return where(before, left, where(after, right, inside))


def _double(x: Array) -> Tensor:
    return cast(as_tensor(x), np.float64)


def _one_period(xp: Tensor, fp: Tensor, period: Tensor) -> tuple[Tensor, Tensor]:
    """The samples in order from 0 to the period, with one more on either side."""
    xp = xp % period
    order = argsort(xp)
    xp, fp = xp[order], fp[order]
    return concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])


def _on_segments(x: Tensor, xp: Tensor, fp: Tensor) -> Tensor:
    # Measuring from the knot at or before x makes the value exact at every knot.
    knot = (searchsorted(xp, x, "right") - 1).clip(0)
    start = knot.clip(None, len(xp) - 2)
    offset, width = x - xp[knot], xp[start + 1] - xp[start]
    first, second = fp[start], fp[start + 1]
    finite = isfinite(first) & isfinite(second)
    slope = (keep(finite, second) - keep(finite, first)) / select(width == 0, 1, width)
    # Between knots, an infinity or a NaN at either end is the whole answer.
    by_ends = ~finite & (offset != 0) & ~isnan(x)
    height = select(by_ends, keep(by_ends, first) + keep(by_ends, second), fp[knot])
    return height + slope * offset


# Differentiating


@implements(np.gradient)
def gradient(f: Array, *varargs: Array, axis: Axis = None, edge_order: int = 1) -> Any:
    f = floating(f)
    axes = axes_of(f, axis)
    spacings = varargs or (1.0,)
    if len(varargs) <= 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient got {len(spacings)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order!r}")
    slopes = [
        moveaxis(_slopes(moveaxis(f, i, -1), spacing, edge_order), -1, i)
        for i, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Tensor, spacing: Array, edge_order: int) -> Tensor:
    """Along the last axis. The spacing is one step, or a coordinate for each sample."""
    count = f.shape[-1]
    if count <= edge_order:
        raise ValueError(f"gradient needs {edge_order + 1} samples along an axis, not {count}")
    if np.shape(spacing) not in ((), (count,)):
        raise ValueError(f"coordinates of shape {np.shape(spacing)} do not fit {count} samples")
    steps = cast(_steps(spacing), f.dtype)
    before, here, after = f[..., :-2], f[..., 1:-1], f[..., 2:]
    if steps.ndim:
        left, right = steps[:-1], steps[1:]
        span = left + right
        outer = left / (right * span) * after - right / (left * span) * before
        inner = outer + (right - left) / (left * right) * here
    else:
        inner = (after - before) / (2 * steps)
    steps = broadcast_to(steps, count - 1)
    first = sum(_edge_terms(f[..., :3], steps[:2], edge_order))
    last = sum(reversed(_edge_terms(f[..., :-4:-1], -steps[:-3:-1], edge_order)))
    return concatenate([np.expand_dims(first, -1), inner, np.expand_dims(last, -1)], -1)


def _steps(spacing: Array) -> Tensor:
    if not np.ndim(spacing):
        return floating(spacing)
    if isinstance(spacing, Tensor):
        return diff(floating(spacing))
    # As in NumPy, even coordinates count as one step, whose slopes skip the middle sample.
    steps = np.diff(np.asarray(spacing, float))
    return Tensor(steps[0] if (steps == steps[0]).all() else steps)


def _edge_terms(f: Tensor, steps: Tensor, order: int) -> list[Array]:
    """They add up to the slope at the first sample: of a line, or of a parabola for order 2."""
    if order == 1:
        return [(f[..., 1] - f[..., 0]) / steps[0]]
    near, far = steps
    span = near + far
    weights = -(near + span) / (near * span), span / (near * far), -near / (far * span)
    return [weight * f[..., i] for i, weight in enumerate(weights)]


# Integrating


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Tensor:
    y = as_tensor(y)
    along = normalize_axis_index(axis, y.ndim)
    if x is not None and np.ndim(x) == 1:
        dx = diff(x)
        dx = dx.reshape(resized((1,) * y.ndim, along, len(dx)))
    elif x is not None:
        dx = diff(x, axis=axis)
    y, dx = map(floating, promote(y, dx))
    return (dx * (cut(y, along, 1) + cut(y, along, 0, -1)) / 2).sum(axis)
