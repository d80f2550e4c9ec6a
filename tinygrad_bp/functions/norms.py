"""Norms of vectors and matrices."""

from typing import Any

import numpy as np

from ..core import Tensor, implements
from ..core.primitives import select, where
from .basics import Axis, axes_of
from .common import floating, kinked_power, safe_scale
from .lengths import as_root_of
from .shapes import expand_dims, moveaxis, squeeze
from .spectral import svdvals


@implements(np.linalg.norm)
def norm(x: Tensor, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    x = floating(x)
    axes = axes_of(x, axis)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError(f"a norm is taken over one axis or two, not axes {axes} of {x.shape}")
    if ord is None or ord in ((2,) if len(axes) == 1 else ("fro", "f")):
        return _euclidean_norm(x, axes, keepdims)
    result = _vector_norm(x, ord, axes) if len(axes) == 1 else _matrix_norm(x, ord, axes)
    return result if keepdims else squeeze(result, axes)


def _euclidean_norm(x: Tensor, axes: tuple, keepdims: bool) -> Tensor:
    if not x.size:
        return x.sum(axes, keepdims=keepdims)
    scale = safe_scale(abs(x.detach()).max(axes, keepdims=True))
    squares = np.square(x * scale).sum(axes, keepdims=True)
    length = kinked_power(squares, 0.5) / scale
    return as_root_of(squares, length if keepdims else squeeze(length, axes))


def _vector_norm(x: Tensor, p: Any, axes: tuple) -> Tensor:
    if isinstance(p, str):
        raise ValueError(f"vectors have no norm of order {p!r}")
    if p == 0:
        return (x != 0).sum(axes, x.dtype, keepdims=True)
    if p == 1:
        return abs(x).sum(axes, keepdims=True)
    if not x.size and p != -np.inf:
        return x.sum(axes, keepdims=True) + (0 if p > 0 else np.inf)
    extreme = np.max if p > 0 else np.min
    if abs(p) == np.inf:
        return extreme(abs(x), axes, keepdims=True)
    leading = extreme(abs(x.detach()), axes, keepdims=True)
    # Dividing by the leading element keeps the powers in range.
    regular = (leading > 0) & (leading < np.inf)
    scale = select(regular, leading, 1)
    powers = (x / scale) ** p if p > 0 and p % 2 == 0 else kinked_power(abs(x / scale), p)
    return select(regular, kinked_power(powers.sum(axes, keepdims=True), 1 / p) * scale, leading)


def _matrix_norm(x: Tensor, ord: Any, axes: tuple) -> Tensor:
    if ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError(f"matrices have no norm of order {ord!r}")
    x = moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = _deciding_singular_values(x, ord)
    else:
        sizes = abs(x).sum(-2 if abs(ord) == 1 else -1)
    if ord == "nuc" or (ord > 0 and not x.size):  # an empty matrix has no maximum, and a norm of 0
        return expand_dims(sizes.sum(-1), axes)
    return expand_dims(sizes.max(-1) if ord > 0 else sizes.min(-1), axes)


def _deciding_singular_values(x: Tensor, ord: Any) -> Tensor:
    """Only those that make up the norm keep their gradient, so the others are free to repeat."""
    s = svdvals(x)
    deciding = s != 0  # 0 is a kink, as it is for abs
    if ord != "nuc":
        deciding = deciding & (s == (s[..., :1] if ord == 2 else s[..., -1:]))
    return where(deciding, s, s.detach())
