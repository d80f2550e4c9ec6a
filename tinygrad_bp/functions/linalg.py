"""numpy.linalg on square matrices: solving, determinants and Cholesky factors."""

from typing import NamedTuple

import numpy as np

from ..core import Array, Op, Tensor, implements
from ..core.primitives import keep, select
from .common import floating
from .stacked import matrix_op

# Solving


def _solve_left(g: Array, out: Array, a: Array, b: Array) -> Array:
    return -SOLVE(a.mT, g) @ out.mT


SOLVE: Op = matrix_op("solve", np.linalg.solve, _solve_left, lambda g, out, a, b: SOLVE(a.mT, g))
INV = matrix_op("inv", np.linalg.inv, lambda g, out, a: -out.mT @ g @ out.mT)


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Tensor:
    a, b = floating(a), floating(b)
    return SOLVE(a, b[:, None])[..., 0] if b.ndim == 1 else SOLVE(a, b)


@implements(np.linalg.inv)
def inv(a: Tensor) -> Tensor:
    return INV(a)


@implements(np.linalg.matrix_power)
def matrix_power(a: Tensor, n: int) -> Tensor:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power needs square matrices, not shape {a.shape}")
    if not isinstance(n, int | np.integer):
        raise TypeError(f"matrix_power needs an integer exponent, not {n!r}")
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 0:  # an identity for each matrix, with a gradient of zero
        return select(False, a, np.eye(a.shape[-1], dtype=a.dtype))
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


# Determinants


def _product_of_others(x: np.ndarray) -> np.ndarray:
    return np.where(np.eye(x.shape[-1], dtype=bool), 1, x[..., None, :]).prod(-1)


def _cofactor_matrix(a: np.ndarray) -> np.ndarray:
    """det(a) * inv(a).T, by a route that singular matrices can take too."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    a, factor = np.where(finite, a, 0), np.where(finite, 1, a.dtype.type(np.nan))
    # The SVD is accurate only relative to the largest element, so level the rows and columns.
    for axis in (-1, -2):
        scale = np.abs(a).max(axis, keepdims=True, initial=0)
        scale[scale == 0] = 1
        a = a / scale
        factor = factor * _product_of_others(scale.squeeze(axis)).reshape(scale.shape)
    u, s, vt = np.linalg.svd(a)
    orientation = np.sign(np.linalg.det(u @ vt))[..., None, None]
    return factor * orientation * (u * _product_of_others(s)[..., None, :] @ vt)


def _cofactors_rule(g: Array, out: Array, a: Array) -> Array:
    # A cofactor is linear in each row but its own, so put each row of g in place in turn.
    row = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    return keep(~row, COFACTORS(select(row, g[..., None, :, :], a[..., None, :, :]))).sum(-3)


COFACTORS: Op = matrix_op("cofactors", _cofactor_matrix, _cofactors_rule)
DET = matrix_op("det", np.linalg.det, lambda g, out, a: g[..., None, None] * COFACTORS(a))
DET_SIGN = matrix_op(
    "slogdet",
    lambda a: np.linalg.slogdet(a).sign,
    raises=False,
    source="np.linalg.slogdet({0}).sign",
)
LOG_DET = matrix_op(
    "slogdet",
    lambda a: np.linalg.slogdet(a).logabsdet,
    lambda g, out, a: g[..., None, None] * INV(a).mT,
    raises=False,
    source="np.linalg.slogdet({0}).logabsdet",
)


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@implements(np.linalg.det)
def det(a: Tensor) -> Tensor:
    return DET(a)


@implements(np.linalg.slogdet)
def slogdet(a: Tensor) -> SlogdetResult:
    return SlogdetResult(DET_SIGN(a), LOG_DET(a))


# Factorisations


def _cholesky_rule(g: Array, out: Array, a: Array) -> Array:
    # NumPy reads only the lower triangle, so that is where the whole gradient goes.
    n = a.shape[-1]
    lower = np.tri(n, dtype=a.dtype) - np.eye(n, dtype=a.dtype) / 2
    inner = lower * (out.mT @ keep(lower > 0, g))
    return lower * SOLVE(out.mT, SOLVE(out.mT, inner + inner.mT).mT)


CHOLESKY = matrix_op("cholesky", np.linalg.cholesky, _cholesky_rule)


@implements(np.linalg.cholesky)
def cholesky(a: Tensor, *, upper: bool = False) -> Tensor:
    return CHOLESKY(a.mT).mT if upper else CHOLESKY(a)
