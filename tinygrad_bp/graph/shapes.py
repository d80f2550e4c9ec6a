"""The shape and dtype of a primitive's result, found without computing it."""

import functools
from typing import Any

import numpy as np

from ..core import Op, Shape
from ..core import primitives as ops
from .graph import Var


def infer(op: Op, args: list[Any], params: dict) -> tuple[Shape, np.dtype]:
    """Ask NumPy itself, on arrays that cost nothing. Arguments are Vars and Python numbers."""
    shapes = [arg.shape for arg in args if isinstance(arg, Var)]
    if op.kind == "elementwise":
        distinct = set(shapes) - {()}
        shape = np.broadcast_shapes(*shapes) if len(distinct) > 1 else max(shapes)
        return shape, _elementwise_dtype(
            op, *(getattr(arg, "dtype", arg) for arg in args), **params
        )
    if op is ops.matmul:
        a, b = shapes
        if a[-1] != b[-2]:
            raise ValueError("the inner lengths differ")
        batch = np.broadcast_shapes(a[:-2], b[:-2])
        return (*batch, a[-2], b[-1]), np.promote_types(args[0].dtype, args[1].dtype)
    if op in (ops.reduce_sum, ops.reduce_max):
        (x,) = args
        shrunk = tuple(min(n, 1) if i in params["axis"] else n for i, n in enumerate(x.shape))
        args = [Var(shrunk, x.dtype)]
    out = op.forward(*map(_hollow, args), **params)
    return out.shape, out.dtype


@functools.lru_cache(1024, typed=True)
def _elementwise_dtype(op: Op, *args: Any, **params: Any) -> np.dtype:
    samples = [np.zeros(1, arg) if isinstance(arg, np.dtype) else arg for arg in args]
    return op.forward(*samples, **params).dtype


def _hollow(var: Var) -> np.ndarray:
    """Zeros of any shape, which all share eight bytes."""
    return np.ndarray(var.shape, var.dtype, bytes(8), strides=(0,) * len(var.shape))
