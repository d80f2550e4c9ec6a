"""exp, log and their relatives on whole vectors. LLVM's own would call libm once for each lane."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .ir import Value


class _Format(NamedTuple):
    integer: np.dtype
    mantissa: int
    bias: int
    exp_terms: int  # how many terms of each series reach the last bit
    log_terms: int
    ln2_high: float  # short enough that its product with any exponent is exact
    ln2_low: float
    underflow: float  # exp is 0 below this, and infinite above `overflow`
    overflow: float


_FORMATS = {
    4: _Format(np.dtype(np.int32), 23, 127, 7, 4, 0.693359375, -2.1219444005469057e-4, -105, 89),
    8: _Format(
        np.dtype(np.int64), 52, 1023, 13, 10, 0.6931471803691238, 1.9082149292705877e-10, -746, 710
    ),
}
# Past this, adding 1 to exp(x) changes nothing.
_SATURATED = 40.0


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme, whose chain of dependent steps is logarithmic in the degree."""
    terms = [x.like(c) for c in coefficients]
    while True:
        pairs = [x.fma(high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        if len(terms) == 1:
            return terms[0]
        x = x * x


def _clamp(x: Value, low: float, high: float) -> Value:
    x = (x < low).select(low, x)  # both tests fail on NaN, which passes through
    return (x > high).select(high, x)


def _reduce(x: Value) -> tuple[Value, Value]:
    """Return the integer n and the small q for which exp(x) = 2**n * (1 + q)."""
    f = _FORMATS[x.dtype.itemsize]
    # Adding this rounds to a whole number, and leaves that number in the lowest bits.
    rounder = x.like(1.5 * 2.0**f.mantissa)
    shifted = x.fma(1 / math.log(2), rounder)
    n = shifted - rounder
    r = n.fma(-f.ln2_low, n.fma(-f.ln2_high, x))
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, f.exp_terms + 1)])
    whole = shifted.convert("bitcast", f.integer) - rounder.convert("bitcast", f.integer)
    return whole, (r * r).fma(series, r)


def _two_to(n: Value, dtype: np.dtype) -> Value:
    f = _FORMATS[dtype.itemsize]
    return ((n + f.bias) << f.mantissa).convert("bitcast", dtype)


def exp(x: Value) -> Value:
    f = _FORMATS[x.dtype.itemsize]
    n, q = _reduce(_clamp(x, f.underflow, f.overflow))
    # In two halves, since 2**n alone may be out of range when the result is not.
    half = n >> 1
    scale = _two_to(half, x.dtype)
    return q.fma(scale, scale) * _two_to(n - half, x.dtype)


def _bounded_expm1(x: Value) -> Value:
    n, q = _reduce(_clamp(x, -_SATURATED, _SATURATED))
    scale = _two_to(n, x.dtype)
    return q.fma(scale, scale - 1)


def expm1(x: Value) -> Value:
    return (x > _SATURATED).select(exp(x), _bounded_expm1(x)).intrinsic("copysign", x)


def tanh(x: Value) -> Value:
    grown = _bounded_expm1(2 * x.intrinsic("fabs"))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    n, q = _reduce(_clamp(x, _FORMATS[x.dtype.itemsize].underflow, _SATURATED))
    lift = 60  # both sides of the fraction are times 2**lift, which keeps 2**n in range
    scale = _two_to(n + lift, x.dtype)
    return q.fma(scale, scale) / q.fma(scale, scale + 2.0**lift)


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
