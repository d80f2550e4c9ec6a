"""The ufuncs of scipy.special: compositions where those are as accurate, or else SciPy's own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, Op, Tensor, as_tensor, composite
from ..core import primitives as ops
from ..core.dispatch import SCIPY_SPECIAL
from ..core.op import Rule
from ..core.operands import NUMBERS
from ..core.primitives import keep, select
from .common import cast

Function = Callable[..., Tensor]
_PRINTED_MODULE = "__import__('scipy').special"  # a graph's text imports only NumPy


def _from_scipy(name: str) -> Callable[..., Any]:
    import scipy.special

    return getattr(scipy.special, name)


def _scipy_op(name: str, *rules: Rule) -> Op:
    def forward(*args: Array) -> Array:
        return _from_scipy(name)(*args)

    source = f"{_PRINTED_MODULE}.{name}({{all}})"
    return Op(name, forward, *rules, kind="elementwise", source=source)


def _as_floats(name: str, values: tuple) -> list[Tensor]:
    """The operands in the dtype of the result. SciPy has no one rule, so it is asked."""
    tensors = [as_tensor(value) for value in values]
    samples = [
        value if type(value) in NUMBERS else np.ones(1, x.dtype)
        for value, x in zip(values, tensors, strict=True)
    ]
    dtype = _from_scipy(name)(*samples).dtype
    return [cast(x, dtype) for x in tensors]


def _in_float64(op: Op) -> Function:
    """For an op whose derivatives subtract numbers that are too close for float32."""
    return lambda *args: cast(op(*(cast(x, np.float64) for x in args)), args[0].dtype)


# The logistic function and its inverse


def _expit(x: Tensor) -> Tensor:
    # A sigmoid's slope loses its digits near 1. The sum is 1, but gives the slope to the smaller.
    rising, falling = ops.sigmoid(x), ops.sigmoid(-x)
    return rising / (rising + falling)


def _log_expit(x: Tensor) -> Tensor:
    is_negative = x < 0
    return keep(is_negative, x) - ops.log1p(ops.exp(select(is_negative, x, -x)))


def _logit(p: Tensor) -> Tensor:
    is_central = abs(p - 0.5) < 0.25  # where the two logarithms would cancel
    central = 2 * ops.arctanh(keep(is_central, 2 * p - 1))
    return select(is_central, central, ops.log(p) - ops.log1p(-p))


# Products with logarithms, which are 0 where x is, even if the logarithm is not finite


def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    is_zero = (x == 0) & ((y <= 0) | (y == np.inf))
    return x * ops.log(select(is_zero, 1, y))


def _xlog1py(x: Tensor, y: Tensor) -> Tensor:
    is_zero = (x == 0) & ((y <= -1) | (y == np.inf))
    return x * ops.log1p(select(is_zero, 0, y))


# The error function and the normal distribution

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def _log_ndtr_rule(g: Array, out: Array, x: Array) -> Array:
    """The density over the probability. In the left tail, that is Laplace's continued fraction."""
    is_far = x < -10
    near_x, near_out = keep(~is_far, x), keep(~is_far, out)
    near = _NORMAL_PEAK * ops.exp(-near_x * near_x / 2 - near_out)
    distance = fraction = select(is_far, -x, 10)
    for depth in range(14, 0, -1):
        fraction = distance + depth / fraction
    return g * select(is_far, fraction, near)


erf = _scipy_op("erf", lambda g, out, x: g * _ERF_SLOPE * ops.exp(-x * x))
erfc = _scipy_op("erfc", lambda g, out, x: -g * _ERF_SLOPE * ops.exp(-x * x))
_erfinv = _scipy_op("erfinv", lambda g, out, x: g / _ERF_SLOPE * ops.exp(out * out))
ndtr = _scipy_op("ndtr", lambda g, out, x: g * _NORMAL_PEAK * ops.exp(-x * x / 2))
_log_ndtr = _scipy_op("log_ndtr", _log_ndtr_rule)


# The gamma function and its kin


def _trigamma(x: Array) -> Array:
    """The sum of 1 / (x + k)**2 over k from 0 up.

    SciPy would add the terms with x + k < 0 one by one. They are a difference of two such sums.
    """
    is_negative = x < 0
    above_zero = _zeta(select(is_negative, x - ops.floor(x), x), s=2.0)
    size = select(is_negative, -x, 0.5)
    below_zero = _zeta(size - ops.floor(size), s=2.0) - _zeta(size + 1, s=2.0)
    return above_zero + keep(is_negative, below_zero)


def _digamma_rise(a: Array, b: Array) -> Array:
    """digamma(a + b) - digamma(a). For large a those cancel, so their series are subtracted."""
    is_large = (a > 100) & (a + b > 100)
    start, step = select(is_large, a, 100), select(is_large, b, 0)
    u, v = 1 / start, 1 / (start + step)
    corrections = 1 / 2 + (u + v) * (1 / 12 - (u * u + v * v) / 120)
    series = ops.log1p(step * u) + step * u * v * corrections
    return select(is_large, series, _digamma(a + b) - _digamma(a))


_zeta: Op = Op(
    "zeta",
    lambda x, s: _from_scipy("zeta")(s, x),
    lambda g, out, x, s: -g * s * _zeta(x, s=s + 1),
    kind="elementwise",
    source=_PRINTED_MODULE + ".zeta({s}, {0})",
)
_digamma = _scipy_op("digamma", lambda g, out, x: g * _trigamma(x))
_gammaln = _scipy_op("gammaln", lambda g, out, x: g * _digamma(x))
_gamma = _scipy_op("gamma", lambda g, out, x: g * out * _digamma(x))
_betaln = _scipy_op(
    "betaln",
    lambda g, out, a, b: -g * _digamma_rise(a, b),
    lambda g, out, a, b: -g * _digamma_rise(b, a),
)


def _register(name: str, function: Function) -> None:
    def ufunc(*values: Array) -> Tensor:
        with np.errstate(all="ignore"):  # SciPy's ufuncs give infinities and NaN without a warning
            return function(*_as_floats(name, values))

    SCIPY_SPECIAL[name] = composite(ufunc, name)


_register("expit", _expit)
_register("log_expit", _log_expit)
_register("logit", _logit)
_register("xlogy", _xlogy)
_register("xlog1py", _xlog1py)
_register("erf", erf)
_register("erfc", erfc)
_register("erfinv", _erfinv)
_register("ndtr", ndtr)
_register("log_ndtr", _in_float64(_log_ndtr))
_register("gamma", _gamma)
_register("gammaln", _gammaln)
_register("psi", _digamma)  # the ufunc's own name
_register("betaln", _in_float64(_betaln))
