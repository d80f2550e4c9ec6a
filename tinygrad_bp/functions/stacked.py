"""Ops that hand whole vectors or matrices to NumPy, and take stacks of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Op, Shape
from ..core.op import Rule, aligned


def matrix_op(
    name: str, forward: Callable[..., Any], *rules: Rule, raises: bool = True, **details: Any
) -> Op:
    """A function of stacks of matrices. It `raises` if LinAlgError can come of their values."""

    def infer(*args: Any, **params: Any) -> tuple[Shape, np.dtype]:
        if any(len(arg.shape) < 2 for arg in args):
            raise np.linalg.LinAlgError(f"{name} needs matrices, not shape {args[0].shape}")
        # NumPy checks the shapes of an empty stack as it would any other, and computes nothing.
        stacks = aligned([True] * len(args), [np.empty((0, *a.shape), a.dtype) for a in args])
        out = forward(*stacks, **params)
        return out.shape[1:], out.dtype

    checked = slice(None) if raises else slice(0)
    return Op(name, forward, *rules, kind="matrix", infer=infer, checked=checked, **details)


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
