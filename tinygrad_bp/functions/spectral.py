"""Eigenvalues and singular values."""

import numpy as np

from ..core import Array, Op, Tensor
from ..core.primitives import keep, select
from .linalg import _lapack


def _eigenvalues_rule(g: Array, out: Array, a: Array) -> Array:
    vectors = _eigenvectors(a)
    return vectors * g[..., None, :] @ vectors.mT


def _eigenvectors_rule(g: Array, out: Array, a: Array) -> Array:
    values = _eigenvalues(a)[..., None, :]
    gaps = values - values.mT
    apart = abs(gaps) > 100 * np.finfo(a.dtype).eps * abs(values).max(-1, keepdims=True)
    return out @ keep(apart, out.mT @ g / select(apart, gaps, 1)) @ out.mT


# These two serve the matrix norms, and only ever see symmetric matrices.
_eigenvalues: Op = _lapack("eigenvalues", np.linalg.eigvalsh, _eigenvalues_rule)
_eigenvectors: Op = _lapack(
    "eigenvectors",
    lambda a: np.linalg.eigh(a)[1],
    _eigenvectors_rule,
    source="np.linalg.eigh({0})[1]",
)


def singular_values(a: Tensor) -> Tensor:
    """They are the largest eigenvalues of the symmetric matrix [[0, a], [a.T, 0]]."""
    rows, columns = a.shape[-2:]
    corner = np.pad(a, [(0, 0)] * (a.ndim - 2) + [(0, columns), (rows, 0)])
    return abs(_eigenvalues(corner + corner.mT)[..., max(rows, columns) :])
