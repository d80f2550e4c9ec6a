"""numpy.linalg's factorisations into orthogonal matrices: eigh, svd and qr."""

from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Tensor, implements
from ..core.primitives import select
from .common import matrices
from .eigenpairs import Eigenproblem, Singular, Symmetric, halves, unpack
from .stacked import matrix_op
from .undefined import completed, nan_where, resolution, separable, undefined_slope

_SYMMETRIC = {triangle: Symmetric(triangle) for triangle in "LU"}
_SINGULAR = Singular()


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _decompose(problem: Eigenproblem, a: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = unpack(problem.pairs(a))
    return values[..., 0, :], undefined_slope(vectors, problem.repeated(values.detach()))


# Eigenvalues


def _from_triangle(a: Tensor, triangle: str) -> tuple[Eigenproblem, Tensor]:
    triangle = triangle.upper()
    if triangle not in _SYMMETRIC:
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    a = matrices(a)
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"eigenvalues need square matrices, not shape {a.shape}")
    lower = np.tri(a.shape[-1], dtype=bool)
    return _SYMMETRIC[triangle], select(lower if triangle == "L" else lower.T, a, a.mT)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Tensor, UPLO: str = "L") -> Tensor:
    problem, symmetric = _from_triangle(a, UPLO)
    return separable(problem.values(symmetric))


@implements(np.linalg.eigh)
def eigh(a: Tensor, UPLO: str = "L") -> EighResult:
    return EighResult(*map(separable, _decompose(*_from_triangle(a, UPLO))))


# Singular values

_square_u = matrix_op("svd", lambda a: np.linalg.svd(a).U, source="np.linalg.svd({0}).U")
_square_vh = matrix_op("svd", lambda a: np.linalg.svd(a).Vh, source="np.linalg.svd({0}).Vh")


@implements(np.linalg.svdvals)
def svdvals(x: Tensor) -> Tensor:
    return separable(_SINGULAR.values(matrices(x)))


@implements(np.linalg.svd)
def svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return svdvals(a)
    a = matrices(a)
    s, vectors = _decompose(_SINGULAR, a)
    u, v = halves(vectors, a)
    rows, columns = a.shape[-2:]
    if full_matrices and rows > columns:
        u = completed(u, _square_u(a))
    if full_matrices and rows < columns:
        v = completed(v, _square_vh(a).mT)
    return SVDResult(*map(separable, (u, s, v.mT)))


# QR


def _qr_rule(g: Array, out: Array, a: Array) -> Array:
    (q, r), (g_q, g_r) = halves(out, a), halves(g, a)
    side = r.shape[-1]
    inner = r @ g_r.mT - g_q.mT @ q
    inner = select(np.tri(side, dtype=bool), inner, inner.mT)
    # A column that adds no direction to those before it leaves its column of Q arbitrary.
    least = resolution(r.dtype) * abs(r).max(-2, initial=0)
    deficient = (abs(np.diagonal(r, 0, -2, -1)) <= least).any(-1)[..., None, None]
    r = select(deficient, np.eye(side, dtype=r.dtype), r)
    return nan_where(deficient, np.linalg.solve(r, (g_q + q @ inner).mT).mT)


# Q above R, for a matrix that is not wide.
_qr = matrix_op("qr", lambda a: np.concatenate(np.linalg.qr(a), -2), _qr_rule)
_square_q = matrix_op(
    "qr", lambda a: np.linalg.qr(a, "complete").Q, source="np.linalg.qr({0}, 'complete').Q"
)


@implements(np.linalg.qr)
def qr(a: Tensor, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise TypeError("numpy.linalg.qr with mode='raw' is not supported on Tensors")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr has the modes 'reduced', 'complete' and 'r', not {mode!r}")
    a = matrices(a)
    rows, columns = a.shape[-2:]
    q, r = halves(_qr(a[..., :rows]), a)
    if rows < columns:
        r = np.concatenate([r, q.mT @ a[..., rows:]], -1)
    if mode == "complete" and rows > columns:
        q = separable(completed(q, _square_q(a)))
        r = np.pad(r, [(0, 0)] * (a.ndim - 2) + [(0, rows - columns), (0, 0)])
    return r if mode == "r" else QRResult(q, r)
