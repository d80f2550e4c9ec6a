"""SciPy's ufuncs on Tensors, in the tails and at special points."""

import itertools
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import tinygrad_bp as tb
from tests.functions.calls import SPECIAL
from tinygrad_bp.core.dispatch import SCIPY_SPECIAL

UFUNCS = [getattr(special, name) for name in SCIPY_SPECIAL]
POINTS = [0, 1e-30, 1e-9, 0.25, 0.5, 0.5 + 1e-7, 1 - 1e-7, 1, 2, 2.5, 9.5, 40, 700, 1e30, np.inf]
POINTS = np.array([*POINTS, *np.negative(POINTS), np.nan])
each_ufunc = pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)


def derivative(function, order):
    return function if order == 0 else tb.grad(derivative(function, order - 1))


def test_every_ufunc_has_an_expression():
    text = " ".join(SPECIAL).replace("digamma", "psi")
    assert [name for name in SCIPY_SPECIAL if f"special.{name}(" not in text] == []


@pytest.mark.filterwarnings("error")
@each_ufunc
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_at_special_points_are_scipys(ufunc, dtype):
    arrays = np.meshgrid(*[POINTS.astype(dtype)] * ufunc.nin)
    found, limits = ufunc(*map(tb.Tensor, arrays)).numpy(), np.finfo(dtype)
    expected = ufunc(*arrays)
    if ufunc is special.logit:  # SciPy 1.14 loses digits near 1/2, where the series is exact
        offset = arrays[0] - 0.5
        is_near = abs(offset) < 1e-6
        expected[is_near] = 4 * offset[is_near] + 16 / 3 * offset[is_near] ** 3
    np.testing.assert_allclose(found, expected, 4 * limits.eps, limits.tiny, strict=True)


@each_ufunc
def test_integers_and_python_numbers_give_scipys_dtype(ufunc):
    arrays = [np.array([0, 1, 3], dtype) for dtype in "?bBhilfd"]
    for operands in itertools.product([*arrays, 300, 0.5], repeat=ufunc.nin):
        given = [tb.Tensor(x) if np.ndim(x) else x for x in operands]
        np.testing.assert_allclose(np.asarray(ufunc(*given)), ufunc(*operands), 1e-6, strict=True)


# The expected values are closed forms, or the leading terms of series that have converged.
@pytest.mark.parametrize(
    ("function", "x", "order", "expected"),
    [
        (special.expit, 50, 1, math.exp(-50)),
        (special.expit, 25, 1, math.exp(-25) / (1 + math.exp(-25)) ** 2),
        (special.expit, 50, 2, -math.exp(-50)),
        (special.expit, -50, 2, math.exp(-50)),
        (special.expit, 0, 3, -1 / 8),
        (special.log_expit, 50, 1, math.exp(-50)),
        (special.log_expit, -800, 1, 1),
        (special.log_expit, 0, 2, -1 / 4),
        (special.logit, 1e-300, 1, 1e300),
        (special.logit, 0, 1, math.inf),
        (special.logit, 0.5, 3, 32),
        (special.erfc, 20, 1, -2 / math.sqrt(math.pi) * math.exp(-400)),
        (special.erfinv, 1, 1, math.inf),
        (special.ndtr, -30, 1, math.exp(-450) / math.sqrt(2 * math.pi)),
        (special.log_ndtr, -10.01, 1, math.sqrt(2 / math.pi) / special.erfcx(10.01 / 2**0.5)),
        (special.log_ndtr, -40, 1, math.sqrt(2 / math.pi) / special.erfcx(40 / 2**0.5)),
        (special.log_ndtr, -1e200, 1, 1e200),
        (special.log_ndtr, -1e8, 2, -1),
        (special.log_ndtr, -1e8, 3, 2e-24),
        (special.log_ndtr, 30, 2, -30 * math.exp(-450) / math.sqrt(2 * math.pi)),
        (special.log_ndtr, 50, 2, 0),
        (special.gamma, -0.5, 1, -2 * math.sqrt(math.pi) * (2 - np.euler_gamma - math.log(4))),
        (special.gammaln, 1, 2, math.pi**2 / 6),
        (special.digamma, -0.5, 1, math.pi**2 / 2 + 4),
        (special.digamma, -0.5, 3, math.pi**4 + 96),
        (special.digamma, -2.25, 2, special.polygamma(2, -2.25)),
        (special.digamma, -1e-20, 1, 1e40),
        (special.digamma, -1e14 - 0.5, 1, math.pi**2),
        (lambda a: special.betaln(a, 1), 101, 1, -1 / 101),
        (lambda a: special.betaln(a, 1), 1e12, 1, -1e-12),
        (lambda b: special.betaln(1, b), 1e12, 2, 1e-24),
    ],
)
def test_derivatives_keep_their_digits(function, x, order, expected):
    np.testing.assert_allclose(derivative(function, order)(float(x)).item(), expected, 1e-12)


def test_float32_derivatives_keep_their_digits():
    curvature = derivative(special.log_ndtr, 2)
    found = curvature(np.float32(-9))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found.item(), curvature(-9.0).item(), 1e-6)


@pytest.mark.parametrize(("ufunc", "pole"), [(special.xlogy, 0.0), (special.xlog1py, -1.0)])
def test_products_with_logarithms_where_x_is_zero(ufunc, pole):
    slopes = tb.grad(ufunc, (0, 1))
    assert [slope.item() for slope in slopes(0.0, pole)] == [0, 0]
    assert [slope.item() for slope in slopes(0.0, pole + 2)] == [pytest.approx(math.log(2)), 0]
    assert tb.grad(tb.grad(ufunc, 1))(0.0, pole + 2).item() == 0.5


@each_ufunc
def test_compiled_and_printed_code_give_eager_values(ufunc):
    def total(x):
        return ufunc(*[x] * ufunc.nin).sum()

    def step(x):
        return total(x), tb.hessian(total)(x)

    first, second = np.array([0.2, 0.6]), np.array([0.3, 0.9])
    compiled, module = tb.jit(step, backend="native"), {}
    compiled(first)
    exec(str(tb.trace(step, first)), module)
    for function in compiled, module["step"]:
        for found, expected in zip(function(second), step(tb.Tensor(second)), strict=True):
            np.testing.assert_allclose(np.asarray(found), expected.numpy(), 1e-12)


def test_scipy_can_be_loaded_first_by_a_compiled_function():
    code = """
import sys, tinygrad_bp as tb
gelu = tb.jit(lambda x: tb.nn.gelu(x, "none"), backend="native")
assert "scipy" not in sys.modules
found = [round(gelu(tb.Tensor(x)).item(), 6) for x in (1.0, 2.0, 1.0)]
assert found == [0.841345, 1.9545, 0.841345]
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(tb.__file__).parents[1], check=True)
