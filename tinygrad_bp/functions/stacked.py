"""Ops that hand whole vectors or matrices to NumPy, and take stacks of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Op, Shape
from ..core.op import Rule


def matrix_op(name: str, forward: Callable[..., Any], *rules: Rule, **details: Any) -> Op:
    """A function of one stack of matrices, which may raise LinAlgError."""

    def infer(a: Any, **params: Any) -> tuple[Shape, np.dtype]:
        # NumPy checks the shape of an empty stack as it would any other, and computes nothing.
        out = forward(np.empty((0, *a.shape), a.dtype), **params)
        return out.shape[1:], out.dtype

    return Op(name, forward, *rules, kind="matrix", infer=infer, checked=slice(None), **details)


def vector_op(
    name: str, forward: Callable[..., Any], *rules: Rule, form: Rule, stacks: int | None = None
) -> Op:
    """A function from two vectors to one, whose length and dtype `form` gives.

    `stacks` is the position of an argument for which `forward` itself takes a stack.
    """

    def infer(x: Any, y: Any, **params: Any) -> tuple[Shape, np.dtype]:
        length, dtype = form(x, y, **params)
        return (*np.broadcast_shapes(x.shape[:-1], y.shape[:-1]), length), np.dtype(dtype)

    def on_stacks(*pair: np.ndarray, **params: Any) -> np.ndarray:
        if all(x.ndim == 1 or position == stacks for position, x in enumerate(pair)):
            return forward(*pair, **params)
        out = np.empty(*infer(*pair, **params))
        x, y = (np.broadcast_to(x, out.shape[:-1] + x.shape[-1:]) for x in pair)
        for index in np.ndindex(out.shape[:-1]):
            out[index] = forward(x[index], y[index], **params)
        return out

    return Op(name, on_stacks, *rules, kind="matrix", infer=infer)
