"""Gradient clipping. It reads no value, so it can be part of a compiled step."""

import math
from collections.abc import Iterable

import numpy as np

from ..core import Tensor


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return [p for p in dict.fromkeys(given) if p.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Scale the gradients so that their joint norm is at most max_norm. Return the norm before."""
    order = float(norm_type)
    if not (max_norm >= 0 and order > 0):
        raise ValueError(f"max_norm and norm_type must be positive, not {max_norm} and {norm_type}")
    if not (parameters := _with_gradients(parameters)):
        return Tensor(0.0)
    if order == math.inf:
        norm = np.stack([abs(p.grad.detach()).max() for p in parameters]).max()
    else:
        # In float64, where the squares of an exploding float32 gradient still fit.
        total = sum((abs(p.grad.detach().astype(float)) ** order).sum() for p in parameters)
        norm = total ** (1 / order)
    scale = np.minimum(max_norm / (norm + 1e-6), 1.0)
    for p in parameters:
        p.grad = p.grad.detach() * scale
    return norm.astype(np.result_type(*(p.dtype for p in parameters)))


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Confine each element of the gradients to the range from -clip_value to clip_value."""
    if not clip_value >= 0:
        raise ValueError(f"clip_value must be at least 0, not {clip_value}")
    for p in _with_gradients(parameters):
        p.grad = np.minimum(np.maximum(p.grad.detach(), -clip_value), clip_value)
