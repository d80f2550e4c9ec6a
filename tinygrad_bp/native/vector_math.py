"""exp, log, sin and their kin on whole vectors. LLVM's own would call libm for each lane."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .llvm_ir import Value, pack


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
    turn_bits: int  # of the most quarter turns that sin and cos take away by themselves
    sine_terms: int


_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_FORMATS = {
    4: _Format(_INT32, 23, 127, 3, 4, 0.693359375, -2.1219444005469057e-4, -105, 89, 11, 5),
    8: _Format(
        _INT64, 52, 1023, 6, 10, 0.6931471803691238, 1.9082149292705877e-10, -746, 710, 20, 9
    ),
}
_QUARTER_TURN = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
# Past this, adding 1 to exp(x) changes nothing.
_SATURATED = 40.0


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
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
    return whole, polynomial(square, terms[::2]), r * polynomial(square, terms[1::2])


def _two_to(biased: Value, dtype: np.dtype) -> Value:
    return (biased << _FORMATS[dtype.itemsize].mantissa).convert("bitcast", dtype)


def exp(x: Value) -> Value:
    f = _FORMATS[x.dtype.itemsize]
    # Underflowing is slow, and a masked softmax is full of -inf.
    is_zero = x < f.underflow
    x = is_zero.select(0, (x > f.overflow).select(f.overflow, x))
    n, even, odd = _reduce(x, 2 * f.bias)
    # In two halves, since 2**n alone may be out of range when the result is not.
    half = n >> 1
    scale = _two_to(half, x.dtype)
    result = ((odd + odd) / (even - odd)).fma(scale, scale) * _two_to(n - half, x.dtype)
    return is_zero.select(0, result)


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
    tail = square * polynomial(square, [2 / (2 * k + 3) for k in range(f.log_terms)])
    result = n.fma(f.ln2_high, m - (s * (m - tail) - n * f.ln2_low))
    special = (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded  # NaN where `rounded` is 0 or infinite
    return (log(rounded) + (lost == lost).select(lost, 0)).intrinsic("copysign", x)


def from_libm(name: str) -> Callable[..., Value]:
    def lane_by_lane(*args: Value) -> Value:
        width = args[0].width
        function = f"{name}f" if args[0].dtype.itemsize == 4 else name
        lanes = ([arg.lane(i) for arg in args] for i in range(width))
        return pack([first.call(function, *rest) for first, *rest in lanes], width)

    return lane_by_lane


def _or_libm(name: str, result: Value, is_hard: Value, *args: Value) -> Value:
    """The result, with the C library's in those rare lanes that are too hard."""
    return result.code.replace_if(
        is_hard.any(), result, lambda: is_hard.select(from_libm(name)(*args), result)
    )


def power(x: Value, y: Value) -> Value:
    if x.dtype.itemsize == 8:  # the logarithm would need more digits than any dtype has
        return from_libm("pow")(x, y)
    result = exp(y.astype(np.float64) * log(x.astype(np.float64))).astype(x.dtype)
    is_negative = x.convert("bitcast", _INT32) < 0
    return _or_libm("pow", result, is_negative | (result != result), x, y)


def sin(x: Value) -> Value:
    return _sine(x, 0, "sin")


def cos(x: Value) -> Value:
    return _sine(x, 1, "cos")


def _sine(x: Value, quarter_turns: int, name: str) -> Value:
    """The sine of an angle that many quarter turns beyond x."""
    f = _FORMATS[x.dtype.itemsize]
    rounder = 1.5 * 2.0**f.mantissa + quarter_turns
    shifted = x.fma(2 / math.pi, rounder)
    n, r = shifted - rounder, x
    for part in _parts_of(_QUARTER_TURN, f.mantissa + 1 - f.turn_bits):
        r = n.fma(-part, r)
    square = r * r
    odd, even = (
        polynomial(square, [(-1) ** k / math.factorial(2 * k + i) for k in range(1, terms)])
        for i, terms in [(1, f.sine_terms), (0, f.sine_terms + 1)]
    )
    quadrant = shifted.convert("bitcast", f.integer)
    size = ((quadrant & 1) == 0).select((r * square).fma(odd, r), square.fma(even, 1))
    sign = (quadrant >> 1) << (8 * x.dtype.itemsize - 1)
    result = (size.convert("bitcast", f.integer) ^ sign).convert("bitcast", x.dtype)
    if not quarter_turns:
        result = (x == 0).select(x, result)  # which may be -0
    return _or_libm(name, result, x.intrinsic("fabs") > 2.0**f.turn_bits, x)


def _parts_of(number: Fraction, bits: int) -> list[float]:
    """Four that add up to it. The first three are so short that their multiples are exact."""
    parts = []
    for _ in range(3):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        parts.append(float(number // unit * unit))
        number -= Fraction(parts[-1])
    return [*parts, float(number)]
