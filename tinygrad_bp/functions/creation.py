"""New Tensors: NumPy's constructors, when they are given a Tensor or `like=t`."""

import operator
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_constant, as_tensor, implements
from ..core import primitives as ops
from .basics import broadcast_to, stack
from .common import cast, floating, promote
from .shapes import expand_dims, moveaxis


def _holds_tensor(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_tensor, data))
    return isinstance(data, Tensor)


@implements(np.asarray)
def asarray(a: Any, dtype: Any = None) -> Tensor:
    if isinstance(a, Tensor):
        return cast(a, dtype)
    if _holds_tensor(a):
        return stack([asarray(item, dtype) for item in a])
    return Tensor(a, dtype=dtype)


@implements(np.array)
def array(object: Any, dtype: Any = None, *, ndmin: int = 0) -> Tensor:
    tensor = asarray(object, dtype)
    return expand_dims(tensor, range(ndmin - tensor.ndim)).copy()


def _require_defaults(order: str, device: str | None) -> None:
    """NumPy passes these on even if its caller has not."""
    if order != "C":
        raise TypeError(f"order={order!r} is not supported on Tensors")
    if device not in (None, "cpu"):
        raise TypeError(f"device={device!r} is not supported on Tensors")


@implements(np.full)
def full(
    shape: Any, fill_value: Array, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Tensor:
    _require_defaults(order, device)
    return broadcast_to(asarray(fill_value, dtype), shape)


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Tensor:
    return full(shape, 0.0, dtype, order, device=device)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Tensor:
    return full(shape, 1.0, dtype, order, device=device)


@implements(np.full_like)
def full_like(a: Tensor, fill_value: Array, dtype: Any = None, *, shape: Any = None) -> Tensor:
    fill = cast(as_tensor(fill_value), a.dtype if dtype is None else dtype)
    return broadcast_to(fill, a.shape if shape is None else shape)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Tensor, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Tensor, dtype: Any = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.eye)
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    order: str = "C",
    *,
    device: Any = None,
) -> Tensor:
    _require_defaults(order, device)
    return as_constant(np.eye, N, M, k, dtype)


@implements(np.arange)
def arange(start: Array = None, stop: Array = None, step: Array = 1, dtype: Any = None) -> Tensor:
    """The length depends on the values of the arguments, so it reads those that are Tensors."""
    if stop is None:
        start, stop = 0, start
    start, step = 0 if start is None else start, 1 if step is None else step
    numbers = [x.item() if isinstance(x, Tensor) else x for x in (start, stop, step)]
    values = Tensor(np.arange(*numbers, dtype=dtype))
    if not _holds_tensor([start, step]) or values.dtype.kind != "f":
        return values
    line = cast(start + step * np.arange(len(values)), values.dtype)
    return values + (line - line.detach())  # NumPy's rounding, with the line's gradient


@implements(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"linspace cannot make {num} samples")
    start, stop = map(floating, promote(start, stop))
    span, intervals = stop - start, num - 1 if endpoint else num
    step = span / max(intervals, 1)
    counts = np.arange(num).reshape(num, *[1] * span.ndim)
    samples = counts.astype(span.dtype) * step + start
    if endpoint and num > 1:
        samples = ops.select(counts == intervals, stop, samples)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        samples = ops.floor(samples)
    samples = cast(moveaxis(samples, 0, axis), dtype)
    if retstep:
        return samples, step if intervals > 0 else Tensor(np.nan)
    return samples
