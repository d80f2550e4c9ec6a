"""exp, log and their relatives on whole vectors. LLVM's own would call libm once for each lane."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .llvm_ir import Value


class _Format(NamedTuple):
    integer: np.dtype
    mantissa: int
    bias: int
    pade_degree: int  # how long each approximation must be to reach the last bit
    log_terms: int
    ln2_high: float  # short enough that its product with any exponent is exact
    ln2_low: float
    underflow: float  # exp is 0 below this, and infinite above `overflow`
    overflow: float


_FORMATS = {
    4: _Format(np.dtype(np.int32), 23, 127, 3, 4, 0.693359375, -2.1219444005469057e-4, -105, 89),
    8: _Format(
        np.dtype(np.int64), 52, 1023, 6, 10, 0.6931471803691238, 1.9082149292705877e-10, -746, 710
    ),
}
# Past this, adding 1 to exp(x) changes nothing.
_SATURATED = 40.0


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _clamp(x: Value, low: float, high: float) -> Value:
    x = (x < low).select(low, x)  # both tests fail on NaN, which passes through
    return (x > high).select(high, x)


def _reduce(x: Value, lift: int) -> tuple[Value, Value, Value]:
    """Return n + lift, even and odd, for which exp(x) = 2**n * (even + odd) / (even - odd).

    Only the lowest bits of the first are right, which are all that fit in an exponent.
    The fraction is Padé's. It takes half the work of a series, and sigmoid and tanh divide anyway.
    """
    f = _FORMATS[x.dtype.itemsize]
    # Adding this rounds to a whole number, and leaves that number in the lowest bits.
    rounder = 1.5 * 2.0**f.mantissa
    shifted = x.fma(1 / math.log(2), rounder + lift)
    n = shifted - (rounder + lift)
    r = n.fma(-f.ln2_low, n.fma(-f.ln2_high, x))
    degree = f.pade_degree
    # Whole numbers, of which the last is 1 and so saves a multiplication.
    terms = [
        math.comb(degree, k) * math.perm(2 * degree - k, degree - k) for k in range(degree + 1)
    ]
    whole, square = shifted.convert("bitcast", f.integer), r * r
    return whole, _polynomial(square, terms[::2]), r * _polynomial(square, terms[1::2])


def _two_to(biased: Value, dtype: np.dtype) -> Value:
    return (biased << _FORMATS[dtype.itemsize].mantissa).convert("bitcast", dtype)


def exp(x: Value) -> Value:
    f = _FORMATS[x.dtype.itemsize]
    n, even, odd = _reduce(_clamp(x, f.underflow, f.overflow), 2 * f.bias)
    # In two halves, since 2**n alone may be out of range when the result is not.
    half = n >> 1
    scale = _two_to(half, x.dtype)
    return ((odd + odd) / (even - odd)).fma(scale, scale) * _two_to(n - half, x.dtype)


def expm1(x: Value) -> Value:
    n, even, odd = _reduce(_clamp(x, -_SATURATED, _SATURATED), _FORMATS[x.dtype.itemsize].bias)
    scale = _two_to(n, x.dtype)
    bounded = ((odd + odd) / (even - odd)).fma(scale, scale - 1)
    return (x > _SATURATED).select(exp(x), bounded).intrinsic("copysign", x)


def tanh(x: Value) -> Value:
    size = (x + x).intrinsic("fabs")
    size = (size > _SATURATED).select(_SATURATED, size)
    n, even, odd = _reduce(size, _FORMATS[x.dtype.itemsize].bias)
    scale, above = _two_to(n, x.dtype), even + odd
    # The numerator is scale * above - (even - odd), in a form that loses nothing near 0.
    ratio = (scale - 1).fma(above, odd + odd) / scale.fma(above, even - odd)
    return ratio.intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    f = _FORMATS[x.dtype.itemsize]
    lift = 60  # both sides of the fraction are times 2**lift, which keeps 2**n in range
    n, even, odd = _reduce(_clamp(x, f.underflow, _SATURATED), lift)
    above = ((even + odd).convert("bitcast", f.integer) + (n << f.mantissa)).convert(
        "bitcast", x.dtype
    )
    return above / (even - odd).fma(2.0**lift, above)


def log(x: Value) -> Value:
    f = _FORMATS[x.dtype.itemsize]
    subnormal = x < np.finfo(x.dtype).tiny
    bits = subnormal.select(x * 2.0**f.mantissa, x).convert("bitcast", f.integer)
    # x = 2**n * (1 + m), with 1 + m between sqrt(1/2) and sqrt(2).
    whole = (bits - x.like(math.sqrt(0.5)).convert("bitcast", f.integer)) >> f.mantissa
    m = (bits - (whole << f.mantissa)).convert("bitcast", x.dtype) - 1
    n = whole.astype(np.int32).astype(x.dtype) - subnormal.select(x.like(f.mantissa), 0)
    # log(1 + m) = 2 atanh(s) = m - s * (m - tail).
    s = m / (m + 2)
    square = s * s
    tail = square * _polynomial(square, [2 / (2 * k + 3) for k in range(f.log_terms)])
    result = n.fma(f.ln2_high, m - (s * (m - tail) - n * f.ln2_low))
    special = (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded  # NaN where `rounded` is 0 or infinite
    return (log(rounded) + (lost == lost).select(lost, 0)).intrinsic("copysign", x)
