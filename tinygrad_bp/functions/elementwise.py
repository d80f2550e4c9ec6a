"""Functions of each element that the primitives do not cover."""

import math

import numpy as np

from ..core import Array, Tensor, as_constant, as_tensor, implements
from ..core import primitives as ops
from ..core.primitives import keep, select
from .common import cast, floating, kinked_power, promote, safe_scale
from .creation import asarray
from .lengths import as_root_of
from .logic import isfinite, isinf, isnan, signbit


@implements(np.positive)
def positive(x: Tensor) -> Tensor:
    return x.copy()


@implements(np.square)
def square(x: Tensor) -> Tensor:
    return x * x


@implements(np.reciprocal)
def reciprocal(x: Tensor) -> Tensor:
    return cast(1 / x, x.dtype)


@implements(np.fabs)
def fabs(x: Tensor) -> Tensor:
    return abs(floating(x))


@implements(np.deg2rad, np.radians)
def deg2rad(x: Tensor) -> Tensor:
    return x * (math.pi / 180)


@implements(np.rad2deg, np.degrees)
def rad2deg(x: Tensor) -> Tensor:
    return x * (180 / math.pi)


# Exponentials and logarithms


@implements(np.exp2)
def exp2(x: Tensor) -> Tensor:
    return 2.0**x


def _logarithm(x: Tensor, base: float) -> Tensor:
    y = ops.log(floating(x)) / math.log(base)
    # log(1000) / log(10) falls just short of 3, which floor would turn into 2.
    estimate = keep(isfinite(y), y.detach())
    whole = ops.floor(estimate + 0.5)
    return y + keep(base**whole == x, whole - estimate)


@implements(np.log2)
def log2(x: Tensor) -> Tensor:
    return _logarithm(x, 2.0)


@implements(np.log10)
def log10(x: Tensor) -> Tensor:
    return _logarithm(x, 10.0)


@implements(np.logaddexp)
def logaddexp(x: Array, y: Array) -> Tensor:
    x, y = map(floating, promote(x, y))
    # Either order gives the same smooth function, so a tie needs no care unless it is infinite.
    first, regular = x > y, (x != y) | isfinite(x)
    high, low = select(first, x, y), select(first, y, x)
    total = high + ops.log1p(ops.exp(low - keep(regular, high)))
    return select(regular, total, ops.maximum(x, y))


# Polynomials and series


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Tensor:
    p, x = promote(asarray(p), x)
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


# Of sin(y) / y in powers of y**2, the highest first. Up to y = 2, that is enough for the
# derivatives too, which the quotient would lose to cancellation.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(16))]


@implements(np.sinc)
def sinc(x: Tensor) -> Tensor:
    angle = math.pi * floating(x)
    is_small = abs(angle) < 2
    small, large = keep(is_small, angle), select(is_small, 1, angle)
    series = polyval(as_constant(np.array, _SINC_SERIES, angle.dtype), small * small)
    return select(is_small, series, ops.sin(large) / large)


# Points in the plane


@implements(np.hypot)
def hypot(x: Array, y: Array) -> Tensor:
    x, y = map(floating, promote(x, y))
    scale = safe_scale(ops.maximum(abs(x.detach()), abs(y.detach())))
    squares = square(x * scale) + square(y * scale)
    length = select(isinf(x) | isinf(y), np.inf, kinked_power(squares, 0.5) / scale)
    return as_root_of(squares, length)


@implements(np.arctan2)
def arctan2(y: Array, x: Array) -> Tensor:
    y, x = map(floating, promote(y, x))
    corner = isinf(x) & isinf(y)
    y, x = select(corner, ops.sign(y), y), select(corner, ops.sign(x), x)
    # Measure from the nearest axis, so that the ratio stays between -1 and 1.
    steep, origin = abs(y) > abs(x), (x == 0) & (y == 0)
    ratio = keep(~origin, select(steep, -x, y)) / select(origin, 1, select(steep, y, x))
    axis = select(steep, math.pi / 2, keep(signbit(x), x.dtype.type(math.pi)))
    return select(signbit(y), -axis, axis) + ops.arctan(ratio)


# Bounds


def _nearest_in(dtype: np.dtype, number: int) -> int:
    limits = np.iinfo(dtype)
    return min(max(number, limits.min), limits.max)


@implements(np.clip)
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Tensor:
    if a_min is None and a_max is None:
        a_min, a_max = min, max
    elif min is not None or max is not None:
        raise ValueError("clip takes a_min and a_max, or min and max, but not both")
    clipped = as_tensor(a).copy()
    for bound, beyond in [(a_min, ops.less), (a_max, ops.greater)]:
        if type(bound) is int and clipped.dtype.kind in "iu":
            bound = _nearest_in(clipped.dtype, bound)
        if bound is not None:
            clipped, bound = promote(clipped, bound)
            # Unlike maximum, this leaves the whole gradient with an element that is on the bound.
            clipped = select(beyond(clipped, bound) | isnan(bound), bound, clipped)
    return clipped


def _without_lone_nans(x: Array, y: Array) -> tuple[Tensor, Tensor]:
    x, y = promote(x, y)
    return ops.where(isnan(x), y, x), ops.where(isnan(y), x, y)


@implements(np.fmax)
def fmax(x: Array, y: Array) -> Tensor:
    return ops.maximum(*_without_lone_nans(x, y))


@implements(np.fmin)
def fmin(x: Array, y: Array) -> Tensor:
    return ops.minimum(*_without_lone_nans(x, y))


@implements(np.nan_to_num)
def nan_to_num(
    x: Tensor, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return ops.where(x == np.inf, high, ops.where(x == -np.inf, low, ops.where(isnan(x), nan, x)))


# Steps


@implements(np.ceil)
def ceil(x: Tensor) -> Tensor:
    return -ops.floor(-x) if x.dtype.kind == "f" else x.copy()


@implements(np.trunc)
def trunc(x: Tensor) -> Tensor:
    return select(x < 0, ceil(x), ops.floor(x))


@implements(np.rint)
def rint(x: Tensor) -> Tensor:
    below = ops.floor(floating(x))
    half, odd = below + 0.5, ops.floor(below / 2) * 2 != below
    return select((x > half) | ((x == half) & odd), below + 1, below)


@implements(np.round, np.around)
def round_(a: Tensor, decimals: int = 0) -> Tensor:
    if decimals < 0:
        return cast(rint(a / 10.0**-decimals) * 10.0**-decimals, a.dtype)
    return rint(a * 10.0**decimals) / 10.0**decimals if a.dtype.kind == "f" else a.copy()
