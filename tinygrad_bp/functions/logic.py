"""Tests and truth values. None of them has a gradient."""

from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor, implements
from ..core import primitives as ops
from ..core.anomaly import expecting_anomalies
from .basics import Axis
from .common import floating, promote, truth


@implements(np.logical_not)
def logical_not(x: Tensor) -> Tensor:
    return ~truth(x)


@implements(np.logical_and)
def logical_and(x: Array, y: Array) -> Tensor:
    return truth(x) & truth(y)


@implements(np.logical_or)
def logical_or(x: Array, y: Array) -> Tensor:
    return truth(x) | truth(y)


@implements(np.logical_xor)
def logical_xor(x: Array, y: Array) -> Tensor:
    return truth(x) ^ truth(y)


@implements(np.isnan)
def isnan(x: Tensor) -> Tensor:
    return x != x


@implements(np.isinf)
def isinf(x: Tensor) -> Tensor:
    return isposinf(x) | isneginf(x)


@implements(np.isfinite)
def isfinite(x: Tensor) -> Tensor:
    return (x > -np.inf) & (x < np.inf)


@implements(np.isposinf)
def isposinf(x: Tensor) -> Tensor:
    return x == np.inf


@implements(np.isneginf)
def isneginf(x: Tensor) -> Tensor:
    return x == -np.inf


@implements(np.signbit)
def signbit(x: Tensor) -> Tensor:
    # Only its reciprocal tells -0.0 from 0.0, and that infinity is no anomaly.
    with np.errstate(divide="ignore", over="ignore"), expecting_anomalies():
        return (x < 0) | (1 / x.detach() < 0)


@implements(np.count_nonzero)
def count_nonzero(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return truth(a).sum(axis, keepdims=keepdims)


@implements(np.any)
def any_(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return count_nonzero(a, axis, keepdims=keepdims) > 0


@implements(np.all)
def all_(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return ~any_(~truth(a), axis, keepdims=keepdims)


@implements(np.isclose)
def isclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Tensor:
    a, b = (floating(x.detach()) for x in promote(a, b))
    finite = isfinite(b)
    target = ops.keep(finite, b)
    close = (finite & (abs(a - target) <= atol + rtol * abs(target))) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


# These give plain Python and NumPy values, so they read the Tensor and cannot be traced.


@implements(np.allclose)
def allclose(a: Array, b: Array, *args: Any, **options: Any) -> bool:
    return bool(all_(isclose(a, b, *args, **options)))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> bool:
    return np.array_equal(as_tensor(a1).numpy(), as_tensor(a2).numpy(), equal_nan)


@implements(np.nonzero)
def nonzero(a: Tensor) -> tuple[np.ndarray, ...]:
    return a.numpy().nonzero()
