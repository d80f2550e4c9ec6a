"""The calculus of eigenvalues and eigenvectors, which serves singular values and vectors too.

For a symmetric S with a simple eigenpair (w, z), and the resolvent R = pinv(w - S),

    dw = z.T @ dS @ z        dz = R @ dS @ z

The derivative of R needs only R, w and z. So no order depends on how the other eigenvectors were
chosen, and their eigenvalues are free to repeat.

An op has one result, so "pairs" are a matrix: a row of values, with each one's vector below it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Op, Shape
from ..core.primitives import keep
from .stacked import matrix_op
from .undefined import resolution, undefined_slope


def pack(values: Array, vectors: Array) -> Array:
    return np.concatenate([values, vectors], -2)


def unpack(pairs: Array) -> tuple[Array, Array]:
    return pairs[..., :1, :], pairs[..., 1:, :]


def _column_dots(x: Array, y: Array) -> Array:
    return (x * y).sum(-2, keepdims=True)


def _least_gap(values: Array) -> Array:
    return resolution(values.dtype) * abs(values).max(-1, keepdims=True, initial=0)


def _inverse_gaps(gaps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.divide(1, gaps, out=np.zeros_like(gaps), where=wanted)


class Eigenproblem(ABC):
    """The ops `values` and `pairs` of a matrix a, which stands for a symmetric matrix S."""

    squared_length = 1  # of each vector

    def __init__(self, values_name: str, pairs_name: str) -> None:
        self.values = matrix_op(
            values_name,
            self._compute_values,
            lambda g, out, a: self._values_gradient(g[..., None, :], self.pairs(a), a),
            tangent=lambda da, out, a: self._values_tangent(da[0], self.pairs(a))[..., 0, :],
        )
        self.pairs: Op = matrix_op(
            pairs_name, self._compute_pairs, self._pairs_rule, tangent=self._pairs_tangent
        )
        # Applies each pair's R to its own column of x. That of a repeated value is 0.
        self._resolve: Op = Op(
            "resolvent",
            self._compute_resolved,
            lambda g, out, a, pairs, x: self._outer(self._resolve(a, pairs, g), out, a),
            self._resolve_pairs_rule,
            lambda g, out, a, pairs, x: self._resolve(a, pairs, g),
            kind="matrix",
            infer=_resolved_form,
        )

    def repeated(self, values: Array) -> Array:
        """Which of a row of values are not simple eigenvalues of S."""
        return (abs(values - values.mT) <= _least_gap(values)).sum(-2, keepdims=True) > 1

    @abstractmethod
    def _compute_values(self, a: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _compute_pairs(self, a: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _compute_resolved(self, a: np.ndarray, pairs: np.ndarray, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _times(self, a: Array, x: Array) -> Array:
        """S @ x."""

    @abstractmethod
    def _outer(self, x: Array, y: Array, a: Array) -> Array:
        """The gradient of a, if that of S is x @ y.T."""

    # A repeated value has a first derivative, as a tie in `sort` has, but no second one.

    def _values_gradient(self, g: Array, pairs: Array, a: Array) -> Array:
        values, vectors = unpack(pairs)
        repeated = self.repeated(values)
        vectors = undefined_slope(vectors, repeated & (g != 0))
        weights = undefined_slope(g, repeated) / self.squared_length
        return self._outer(vectors * weights, vectors, a)

    def _values_tangent(self, da: Array, pairs: Array) -> Array:
        values, vectors = unpack(pairs)
        vectors = undefined_slope(vectors, self.repeated(values))
        return _column_dots(vectors, self._times(da, vectors)) / self.squared_length

    def _pairs_rule(self, g: Array, pairs: Array, a: Array) -> Array:
        g_values, g_vectors = unpack(g)
        of_vectors = self._outer(self._resolve(a, pairs, g_vectors), unpack(pairs)[1], a)
        return self._values_gradient(g_values, pairs, a) + of_vectors

    def _pairs_tangent(self, tangents: Sequence, pairs: Array, a: Array) -> Array:
        of_vectors = self._resolve(a, pairs, self._times(tangents[0], unpack(pairs)[1]))
        return pack(self._values_tangent(tangents[0], pairs), of_vectors)

    def _resolve_pairs_rule(self, g: Array, out: Array, a: Array, pairs: Array, x: Array) -> Array:
        values, vectors = unpack(pairs)
        back = self._resolve(a, pairs, g)
        of_vectors = back * _column_dots(vectors, x) + out * _column_dots(vectors, g)
        gradient = -pack(_column_dots(back, out), of_vectors / self.squared_length)
        return keep(~self.repeated(values), gradient)

    def _couplings(self, values: np.ndarray) -> np.ndarray:
        """1 / (values[j] - values[i]) at [i, j], for each simple j and every other i."""
        others = ~np.eye(values.shape[-1], dtype=bool)
        return _inverse_gaps(values - values.mT, others & ~self.repeated(values))


def _resolved_form(a: Any, pairs: Any, x: Any) -> tuple[Shape, np.dtype]:
    stack = np.broadcast_shapes(pairs.shape[:-2], x.shape[:-2])
    return stack + x.shape[-2:], np.promote_types(pairs.dtype, x.dtype)


class Symmetric(Eigenproblem):
    """S is a itself. The triangle that LAPACK reads decides the signs of the vectors."""

    def __init__(self, triangle: Any) -> None:
        super().__init__("eigvalsh", "eigh")
        self.triangle = triangle

    def _compute_values(self, a: np.ndarray) -> np.ndarray:
        return np.linalg.eigvalsh(a, self.triangle)

    def _compute_pairs(self, a: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(a, self.triangle)
        return pack(values[..., None, :], vectors)

    def _compute_resolved(self, a: np.ndarray, pairs: np.ndarray, x: np.ndarray) -> np.ndarray:
        values, vectors = unpack(pairs)
        return vectors @ (self._couplings(values) * (vectors.mT @ x))

    def _times(self, a: Array, x: Array) -> Array:
        return a @ x

    def _outer(self, x: Array, y: Array, a: Array) -> Array:
        return x @ y.mT


class Singular(Eigenproblem):
    """S is [[0, a], [a.T, 0]], which is never formed.

    Its pairs are (s, [u, v]), which are the ones kept, and (-s, [u, -v]). Any others have value 0.
    """

    squared_length = 2

    def __init__(self) -> None:
        super().__init__("svdvals", "svd")

    def repeated(self, values: Array) -> Array:
        return super().repeated(values) | (values <= _least_gap(values))

    def _compute_values(self, a: np.ndarray) -> np.ndarray:
        return np.linalg.svdvals(a)

    def _compute_pairs(self, a: np.ndarray) -> np.ndarray:
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return np.concatenate([s[..., None, :], u, vh.mT], -2)

    def _compute_resolved(self, a: np.ndarray, pairs: np.ndarray, x: np.ndarray) -> np.ndarray:
        s, vectors = unpack(pairs)
        simple = ~self.repeated(s)
        (u, v), (top, bottom) = halves(vectors, a), halves(x, a)
        along_u, along_v = u.mT @ top, v.mT @ bottom
        kept = (along_u + along_v) / 2 * self._couplings(s)
        mirrored = (along_u - along_v) / 2 * _inverse_gaps(s + s.mT, simple)

        def beyond(basis: np.ndarray, part: np.ndarray, along: np.ndarray) -> Array:
            is_complete = basis.shape[-2] == basis.shape[-1]  # so only rounding would be left
            return 0 if is_complete else (part - basis @ along) * _inverse_gaps(s, simple)

        top = u @ (kept + mirrored) + beyond(u, top, along_u)
        bottom = v @ (kept - mirrored) + beyond(v, bottom, along_v)
        return np.concatenate([top, bottom], -2)

    def _times(self, a: Array, x: Array) -> Array:
        top, bottom = halves(x, a)
        return np.concatenate([a @ bottom, a.mT @ top], -2)

    def _outer(self, x: Array, y: Array, a: Array) -> Array:
        (x_top, x_bottom), (y_top, y_bottom) = halves(x, a), halves(y, a)
        return x_top @ y_bottom.mT + y_top @ x_bottom.mT


def halves(x: Array, a: Array) -> tuple[Array, Array]:
    """As many rows of x as a has, and the rest."""
    rows = a.shape[-2]
    return x[..., :rows, :], x[..., rows:, :]
