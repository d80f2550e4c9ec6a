"""Convolution and correlation of vectors."""

from typing import Any

import numpy as np

from ..core import Array, Op, Tensor, implements
from .common import promote
from .stacked import vector_op


def _signal_rule(g: Array, out: Array, a: Array, v: Array, mode: str) -> Array:
    return _convolve(g, v[..., ::-1], mode="valid" if mode == "full" else "full")


def _kernel_rule(g: Array, out: Array, a: Array, v: Array, mode: str) -> Array:
    longer, shorter = (g, a[..., ::-1]) if mode == "full" else (a[..., ::-1], g)
    return _convolve(longer, shorter, mode="valid")


def _form(a: Any, v: Any, mode: str) -> tuple[int, np.dtype]:
    overhang = v.shape[-1] - 1
    length = a.shape[-1] + (overhang if mode == "full" else -overhang)
    return length, np.promote_types(a.dtype, v.dtype)


# The mode is "full", or else "valid" with a signal at least as long as its kernel.
_convolve: Op = vector_op("convolve", np.convolve, _signal_rule, _kernel_rule, form=_form)


def _vectors(a: Array, v: Array) -> list[Tensor]:
    pair = promote(a, v)
    if any(x.ndim > 1 or not x.size for x in pair):
        raise ValueError(f"two non-empty vectors are needed, not shapes {[x.shape for x in pair]}")
    return [x.ravel() for x in pair]


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Tensor:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"the mode must be 'full', 'same' or 'valid', not {mode!r}")
    kernel, signal = sorted(_vectors(v, a), key=len)
    if mode != "same":
        return _convolve(signal, kernel, mode=mode)
    start = (len(kernel) - 1) // 2
    return _convolve(signal, kernel, mode="full")[start : start + len(signal)]


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Tensor:
    a, v = _vectors(a, v)
    if len(a) < len(v):  # NumPy swaps them, which moves the middle that "same" takes
        return convolve(v, a[::-1], mode)[::-1]
    return convolve(a, v[::-1], mode)
