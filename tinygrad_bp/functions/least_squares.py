"""The pseudo-inverse, and least squares by way of it."""

from typing import Any

import numpy as np

from ..core import Array, Tensor, implements
from ..core.primitives import keep
from .common import cast, floating, matrices
from .spectral import svdvals
from .stacked import matrix_op
from .undefined import nan_where

_EPSILON = float(np.finfo(np.float64).eps)


def _is_kept(s: Array, rcond: float) -> Array:
    return s > rcond * s[..., :1]


def _is_truncated(a: Array, rcond: float) -> Array:
    """Whether the cutoff drops a singular value that is not negligible beside those it keeps."""
    s = np.linalg.svdvals(a)[..., None, :]
    kept = _is_kept(s, rcond)
    largest_dropped = keep(~kept, s).max(-1, keepdims=True, initial=0)
    too_close = largest_dropped > float(np.finfo(s.dtype).eps) ** 0.5 * s
    return (kept & too_close).any(-1, keepdims=True)


def _at_constant_rank(g: Array, inverse: Array, a: Array) -> Array:
    """The gradient of a. The products are ordered so that no square has the longer side."""
    if a.shape[-2] < a.shape[-1]:
        return _at_constant_rank(g.mT, inverse.mT, a.mT).mT
    left, right = g.mT @ (inverse @ inverse.mT), inverse @ g.mT
    beyond_columns = left - a @ (inverse @ left)
    beyond_rows = right - right @ (inverse @ a)
    return beyond_columns + inverse.mT @ (beyond_rows - right.mT)


def _pinv_rule(g: Array, out: Array, a: Array, rcond: float) -> Array:
    return nan_where(_is_truncated(a, rcond), _at_constant_rank(g, out, a))


_pinv = matrix_op("pinv", np.linalg.pinv, _pinv_rule)


def _cutoff(value: Any, name: str) -> float:
    if np.ndim(value):
        raise TypeError(f"on Tensors, {name} must be one number, not of shape {np.shape(value)}")
    return float(value)


@implements(np.linalg.pinv)
def pinv(a: Tensor, rcond: float | None = None, *, rtol: Any = ...) -> Tensor:
    a = matrices(a)
    if rtol is ...:
        return _pinv(a, rcond=1e-15 if rcond is None else _cutoff(rcond, "rcond"))
    if rcond is not None:
        raise ValueError("rcond and rtol mean the same; give only one")
    if rtol is None:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    return _pinv(a, rcond=_cutoff(rtol, "rtol"))


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    a, b = floating(a), floating(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(f"lstsq cannot solve for shapes {a.shape} and {b.shape}")
    dtype = np.promote_types(a.dtype, b.dtype)
    a, b = cast(a, np.float64), cast(b, np.float64)  # as NumPy does
    rcond = _EPSILON * max(a.shape) if rcond is None else _cutoff(rcond, "rcond")
    if not 0 < rcond < 1:  # LAPACK then takes the unit roundoff
        rcond = _EPSILON / 2

    inverse, s = _pinv(a, rcond=rcond), svdvals(a)
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # wins back the digits that an explicit inverse loses
    # Unlike NumPy's, their shape does not depend on the rank, so the call can be traced.
    is_tall = a.shape[0] > a.shape[1]
    residuals = np.square(b - a @ x).sum(0).ravel() if is_tall else Tensor(np.zeros(0))
    rank = _is_kept(s, rcond).sum(dtype=np.int32)
    return cast(x, dtype), cast(residuals, dtype), rank, cast(s, dtype)
