"""Values that have no derivative: a gradient is NaN if it passes through one, and only then.

Whether it does cannot be told from the gradient. That of V in `V * np.log(w) @ V.T` is zero at the
identity, just as if V were unused, and yet V matters there. So this rests on the masks of
core/masks.py, which tell an element that was left out from one whose gradient happens to be zero.
"""

import numpy as np

from ..core import Array, Op, Tensor
from ..core import primitives as ops
from .basics import concatenate
from .common import Marked

_PICKS = (ops.slice_, ops.gather)
_MOVES = (*_PICKS, ops.transpose, ops.reshape)


def nan_where(condition: Array, x: Array) -> Array:
    """A product, so that it is linear in x as a gradient rule must be."""
    return x * ops.select(condition, x.dtype.type(np.nan), x.dtype.type(1))


# The value of x, with a slope of NaN where the condition holds.
undefined_slope = Op(
    "undefined_slope",
    lambda x, condition: np.broadcast_arrays(x, condition)[0].copy(),
    lambda g, out, x, condition: nan_where(condition, g),
    kind="elementwise",
    source="np.broadcast_arrays({0}, {1})[0]",
)


class _Separable(Marked):
    """Indexing it starts a mask, so that the elements left out send nothing back."""

    __slots__ = ()
    __module__ = Marked.__module__

    @staticmethod
    def record(op: Op, args: tuple, params: dict) -> Tensor:
        result = Tensor.record(op, args, params)
        if op in _PICKS and result.requires_grad:
            result = ops.where(np.True_, result, 0)
        return separable(result) if op in _MOVES else result


def separable(x: Tensor) -> Tensor:
    """Let the parts of a new Tensor be used without the undefined slopes of its other parts."""
    return _Separable.mark(x)


def completed(basis: Tensor, square: Tensor) -> Tensor:
    """Orthonormal columns, and then the rest of `square`. Any rotation of those would do."""
    extra = square[..., basis.shape[-1] :]
    if basis.size:
        link = basis[..., :1] - basis[..., :1].detach()  # zero, but a way back for the NaN
        extra = undefined_slope(extra + link, np.True_)
    return concatenate([basis, extra], -1)


def resolution(dtype: np.dtype) -> float:
    """A relative gap that counts as none. Dividing by it would leave a quarter of the digits."""
    return float(np.finfo(dtype).eps) ** 0.75
