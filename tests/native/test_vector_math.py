"""The error of the vector functions, in units in the last place (ulps), on each kind of CPU."""

import numpy as np
import pytest
import scipy.special

import tinygrad_bp as tb
from scripts.fuzz.rig import targets, watched

# Each function, its value in higher precision, and the bound that docs/performance.md states.
FUNCTIONS = {
    "exp": (np.exp, np.exp, 3),
    "expm1": (np.expm1, np.expm1, 5),
    "log": (np.log, np.log, 2),
    "log1p": (np.log1p, np.log1p, 2),
    "tanh": (np.tanh, np.tanh, 4),
    "sigmoid": (tb.Tensor.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 4),
    "sin": (np.sin, np.sin, 3),
    "cos": (np.cos, np.cos, 3),
}


extended = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="needs extended precision")


def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    lowest, highest = np.log(info.smallest_subnormal), np.log(info.max)
    sizes = [
        np.exp(rng.uniform(lowest, highest, 20_000)),
        rng.uniform(0, 2, 50_000),
        rng.uniform(0, -1.1 * lowest, 20_000),
        *(edge + np.linspace(-1, 1, 1001) for edge in (highest, -lowest, 20, 40)),
        np.pi / 2 * np.r_[1:1400, rng.integers(2**20, size=5000)],
        [0, 1, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan],
    ]
    return np.outer([1, -1], np.concatenate(sizes)).astype(dtype).ravel()


@extended
@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_error_in_ulps(name, dtype, target):
    function, reference, bound = FUNCTIONS[name]
    x = samples(dtype)
    with watched(targets()[target]):
        actual = tb.jit(function, backend="native")(x).numpy()
    exact = reference(x.astype(np.longdouble))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    ulp = np.spacing(np.minimum(np.abs(rounded), np.finfo(dtype).max / 2))
    assert np.max((np.abs(actual - exact) / ulp)[finite]) <= bound


@pytest.mark.parametrize("target", targets())
@np.errstate(all="ignore")
def test_float32_powers_are_rounded_from_float64(target):
    special = [0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-40, 1e30, np.inf, -np.inf, np.nan]
    rng = np.random.default_rng(0)
    x = np.float32([*special, *np.exp(rng.normal(0, 3, 300))])[:, None]
    y = np.float32([*special, *rng.normal(0, 9, 300)])
    with watched(targets()[target]):
        actual = tb.jit(np.power, backend="native")(x, y).numpy()
    expected = np.power(x.astype(float), y.astype(float)).astype(np.float32)
    is_number = ~np.isnan(expected)
    assert np.isnan(actual[~is_number]).all()
    np.testing.assert_array_max_ulp(actual[is_number], expected[is_number], 1)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


@extended
@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "bound"), [("erf", 3), ("erfc", 8), ("ndtr", 8)])
def test_the_error_function_keeps_its_digits_in_the_tails(name, bound, dtype, target):
    mpmath = pytest.importorskip("mpmath")
    rng = np.random.default_rng(0)
    sizes = [rng.uniform(0, 3, 300), rng.uniform(0, 42, 300), np.exp(rng.uniform(-80, 6, 50)), [0]]
    x = np.outer([1, -1], np.concatenate(sizes)).astype(dtype).ravel()
    special, function = np.array([np.inf, -np.inf, np.nan], dtype), getattr(scipy.special, name)
    with watched(targets()[target]):
        *actual, up, down, gap = tb.jit(function, backend="native")(np.r_[x, special]).tolist()
    np.testing.assert_array_equal([up, down, gap], function(special))
    with mpmath.workdps(30):
        exact = list(map(getattr(mpmath, name.replace("ndtr", "ncdf")), x.tolist()))
        ulps = np.spacing(np.abs(np.array(exact, float).astype(dtype))).tolist()
        assert max(abs(a - e) / u for a, e, u in zip(actual, exact, ulps, strict=True)) <= bound
