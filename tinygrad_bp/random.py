"""Random numbers that compiled code can draw, afresh at each call and just as eager code does.

    rng = tb.random.default_rng(0)
    z = rng.normal(mean, np.exp(log_sigma))  # differentiable in both

Draw number i is Threefry-2x32 of i under the seed's key, so the state is only a count.
"""

import math
import os
from typing import Any

import numpy as np

from .core import Array, Shape, Tensor, as_tensor, composite
from .core import primitives as ops
from .functions.basics import as_shape

Size = int | tuple[int, ...] | None
# The remainder of 64 bits favours small values, here by less than one part in 65,000.
_MAX_RANGE = 2**48


class Generator:
    """Its methods are NumPy's, but they give Tensors, and not NumPy's numbers."""

    def __init__(self, seed: Any = None) -> None:
        if seed is None:  # numpy.random is slow to import
            key = int.from_bytes(os.urandom(8))
        else:
            key = int(np.random.default_rng(seed).integers(2**64, dtype=np.uint64))
        self.state = Tensor([key, 0], dtype=np.uint64)  # the key, and the count of draws
        self._forks = 0

    def fork(self, parent: "Generator") -> None:
        """Go on in a new stream, which follows from the parent's and leaves that as it is."""
        parent._forks += 1
        self.state.assign(Generator([*parent.state.tolist(), parent._forks]).state)

    def bits(self, size: Size = None) -> Tensor:
        """Uniform uint64 values."""
        shape = _shape(size)
        count = math.prod(shape)
        offsets = np.arange(count, dtype=np.uint64).reshape(shape)
        drawn = ops.threefry(self.state[0], self.state[1] + offsets)
        self.state.assign(self.state + np.array([0, count], np.uint64))
        return drawn

    def random(self, size: Size = None, dtype: Any = np.float64) -> Tensor:
        """Uniform in [0, 1)."""
        return _unit_interval(self.bits(size), _float_dtype(dtype))

    def uniform(self, low: Array = 0.0, high: Array = 1.0, size: Size = None) -> Tensor:
        """Uniform in [low, high)."""
        width = _operand(high) - _operand(low)
        _require_non_negative(width, "a uniform distribution's high - low")
        draws = self.random(_shape(size, low, high), _dtype_of(low, high))
        return draws * width + low

    def standard_normal(self, size: Size = None, dtype: Any = np.float64) -> Tensor:
        shape = _shape(size)
        pairs = (math.prod(shape) + 1) // 2
        return _box_muller(self.bits((2, pairs)), _float_dtype(dtype), shape)

    def normal(self, loc: Array = 0.0, scale: Array = 1.0, size: Size = None) -> Tensor:
        _require_non_negative(scale, "a normal distribution's scale")
        draws = self.standard_normal(_shape(size, loc, scale), _dtype_of(loc, scale))
        return draws * scale + loc

    def integers(
        self, low: Array, high: Array = None, size: Size = None, *, endpoint: bool = False
    ) -> Tensor:
        """Uniform int64 values from low up to high, or from 0 up to low."""
        low, high = (0, low) if high is None else (low, high)
        shape = _shape(size, low, high)
        bounds = [as_tensor(low), as_tensor(high)]
        if any(bound.dtype.kind not in "iu" for bound in bounds):
            raise TypeError("integers needs whole numbers for low and high")
        first, end = (bound.astype(np.int64) for bound in bounds)
        span = end - first + 1 if endpoint else end - first
        span = ops.check_index(span, low=1, high=_MAX_RANGE + 1, what="integers: high - low =")
        return first + (self.bits(shape) % span.astype(np.uint64)).astype(np.int64)


def default_rng(seed: Any = None) -> Generator:
    """A new Generator. The seed is anything that NumPy's default_rng takes."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def _unit_interval(bits: Tensor, dtype: np.dtype) -> Tensor:
    digits = np.finfo(dtype).nmant + 1
    whole = (bits >> (64 - digits)).astype(np.int32 if digits < 32 else np.int64)
    return whole.astype(dtype) * 2.0**-digits


def _gaussians(bits: Tensor, dtype: np.dtype, shape: Shape) -> Tensor:
    radius = np.sqrt(-2 * np.log1p(-_unit_interval(bits[0], dtype)))
    angle = _unit_interval(bits[1], dtype) * (2 * math.pi)
    both = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])
    return both[: math.prod(shape)].reshape(shape)  # type: ignore[return-value]


_box_muller = composite(_gaussians, "standard_normal")


def _require_non_negative(value: Array, name: str) -> None:
    """A Tensor is not checked, which would cost each draw a reduction."""
    if not isinstance(value, Tensor) and np.any(np.less(value, 0)):
        raise ValueError(f"{name} cannot be negative")


def _operand(value: Array) -> Array:
    return np.asarray(value) if isinstance(value, list | tuple) else value


def _shape(size: Size, *parameters: Array) -> Shape:
    """The shape of a draw, which its parameters must broadcast to."""
    natural = np.broadcast_shapes(*map(np.shape, parameters))
    if size is None:
        return natural
    shape = as_shape(size)
    if min(shape, default=0) < 0 or np.broadcast_shapes(natural, shape) != shape:
        raise ValueError(f"cannot draw size {size} with parameters of shape {natural}")
    return shape


def _dtype_of(*parameters: Array) -> np.dtype:
    """float32 if the parameters that are arrays of floats all are, and otherwise float64."""
    dtypes = {x.dtype for x in parameters if hasattr(x, "dtype") and x.dtype.kind == "f"}
    return np.dtype(np.float32 if dtypes == {np.dtype(np.float32)} else np.float64)


def _float_dtype(dtype: Any) -> np.dtype:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"random floats are float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)
