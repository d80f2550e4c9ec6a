"""erf, erfc and the normal distribution on whole vectors, accurate far into their tails."""

import functools
import math

import numpy as np

from .llvm_ir import Value
from .vector_math import exp, polynomial

_PIVOT = 3.0  # the z that t = (z - pivot) / (z + pivot) takes to 0
_FAR = 40.0  # every tail is 0 from here on
# By the size of a float:
_TAIL_DEGREE = {4: 10, 8: 23}
_SERIES_TERMS = {4: 8, 8: 15}
_CENTRAL = 0.75  # below which erf is its own series, since 1 - erfc would cancel


@functools.cache
def _tail_coefficients(degree: int) -> list[float]:
    """Of a polynomial in t for (z + pivot) * exp(z**2) * erfc(z), which is smooth for all z > 0."""
    from scipy.special import erfcx

    # Many more points than terms, and in extended precision, so that their rounding averages out.
    angles = (np.arange(512, dtype=np.longdouble) + 0.5) * np.arccos(np.longdouble(-1)) / 512
    z = _PIVOT / np.tan(angles / 2) ** 2
    values = (z + _PIVOT) * erfcx(z.astype(float))
    series = np.cos(np.outer(range(degree + 1), angles)) @ values / 256
    series[0] /= 2
    return np.polynomial.chebyshev.cheb2poly(series).astype(float).tolist()


def _tail(x: Value, variance: float) -> Value:
    """erfc(|x| / sqrt(2 * variance)), for a variance that is a power of 2."""
    itemsize, size = x.dtype.itemsize, x.intrinsic("fabs")
    size = (size > _FAR).select(_FAR, size)
    z = size * (2 * variance) ** -0.5
    inverse = x.like(1) / (z + _PIVOT)
    scaled = inverse * polynomial(
        (z - _PIVOT) * inverse, _tail_coefficients(_TAIL_DEGREE[itemsize])
    )
    # exp would magnify the rounding of the square, so that is found from the high half's exact one.
    bits = size.convert("bitcast", np.dtype(f"i{itemsize}"))
    high = (bits & -(1 << (np.finfo(x.dtype).nmant // 2 + 1))).convert("bitcast", x.dtype)
    square, factor = size * size, -0.5 / variance
    lost = (size - high).fma(size + high, high * high - square)
    return scaled.fma(lost * factor, scaled) * exp(square * factor)


def erfc(x: Value) -> Value:
    tail = _tail(x, 0.5)
    return (x < 0).select(2 - tail, tail)


def ndtr(x: Value) -> Value:
    tail = _tail(x, 1) * 0.5
    return (x > 0).select(1 - tail, tail)


def erf(x: Value) -> Value:
    terms = range(_SERIES_TERMS[x.dtype.itemsize])
    series = [2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in terms]
    central, outer = x * polynomial(x * x, series), (1 - _tail(x, 0.5)).intrinsic("copysign", x)
    return (x.intrinsic("fabs") < _CENTRAL).select(central, outer)
