"""Quantiles, interpolation and their kin: special points, options and long inputs."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_bp as tb
from tinygrad_bp.core.tape import ancestors

NAN, INF = np.nan, np.inf
METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull
closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased"""


def run(expression, x):
    return eval(expression, {"np": np, "x": x})


@pytest.mark.parametrize("method", METHODS.split())
@pytest.mark.parametrize("count", [1, 4, 5])
def test_every_method_of_quantile(method, count):
    a, q = np.random.default_rng(0).normal(size=(3, count)), np.linspace(0, 1, 41)
    a[0, 0] = NAN
    for fractions in q, tb.Tensor(q):
        found = np.quantile(tb.Tensor(a), fractions, 1, method=method)
        assert_allclose(found.numpy(), np.quantile(a, q, 1, method=method), 1e-12, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "expression",
    [
        "np.median(x, 1)",
        "np.median(x[:, 1:], 1)",
        "np.quantile(x, [0, 0.3, 0.5, 0.9, 1], 1)",
        "np.searchsorted(np.sort(x[0]), x, 'right')",
        "np.interp(x, [-1, 0, 0, 2, 2], [1, 2, 3, 4, 5])",
        "np.interp(x, [1], [2], 0, 5)",
        "np.stack([np.interp([-2, -1, 0, 0.5, 1, 2, np.nan], [-1, 0, 1, 2], row) for row in x])",
        "np.stack([np.convolve(row, row[:2]) for row in x])",
    ],
)
def test_ties_infinities_and_nan(expression):
    x = np.random.default_rng(0).choice([-1, 0, 1, 2, 0.5, INF, -INF, NAN], (60, 4))
    assert_allclose(run(expression, tb.Tensor(x)).numpy(), run(expression, x), 1e-12, strict=True)


@pytest.mark.parametrize(
    ("expression", "point", "expected"),
    [
        ("np.fmax(x, [1, np.nan, 3, 4])", [NAN, 2, 3, 0], [0, 1, 0.5, 0]),
        ("np.fmin(np.sqrt(x), 5)", [-1, 4], [0, 0.25]),
        ("np.interp(x, [0, 1, 2], [0, 1, 4])", [-INF, 0, 1, 2, 3], [0, 1, 3, 3, 0]),
        ("np.interp([0.5, 1.5], [0, 1, 1, 2], x)", [1, 2, 3, 4], [0.5] * 4),
        ("np.quantile([0, 1, 4], x)", [0, 0.5, 1], [2, 6, 0]),
        ("np.linspace(x[0], x[1], 3) * [1, 2, 4]", [1, 1], [2, 5]),
    ],
)
@np.errstate(invalid="ignore")
def test_gradients_at_special_points(expression, point, expected):
    gradient = tb.grad(lambda x: np.sum(run(expression, x)))(np.array(point, float))
    assert_allclose(gradient, expected, 1e-13)


def test_derivatives_of_sinc_at_and_near_zero():
    x = np.array([0, 1e-300, 1e-8, -1e-3, 0.1, 0.63, 0.64, 1.5])
    # sinc is the mean of cos(pi * x * t) for t from -1 to 1.
    t, weights = np.polynomial.legendre.leggauss(30)
    derivative = np.sinc
    for order in range(1, 6):
        derivative = tb.grad(lambda x, f=derivative: np.sum(f(x)))
        waves = (math.pi * t) ** order * np.cos(math.pi * (np.outer(x, t) + order / 2))
        assert_allclose(derivative(x), waves @ weights / 2, 1e-12, 1e-12)


@pytest.mark.parametrize(
    "expression",
    [
        "np.convolve(x, x[:2000], 'same')",
        "np.correlate(x, x[5:])",
        "np.interp(x, np.sort(x), x)",
        "np.quantile(x, np.linspace(0, 1, 2000))",
        "np.linalg.lstsq(x.reshape(-1, 2), x[::2] ** 2)[0]",
        "np.linalg.pinv(x.reshape(2, -1))",
        "np.linalg.svd(x.reshape(-1, 2), full_matrices=False).U",
        "np.linalg.qr(x.reshape(2, -1)).R",
        "np.linalg.norm(x.reshape(-1, 2), 'nuc')",
    ],
)
def test_long_inputs_need_linear_memory_and_few_ops(expression):
    x = tb.Tensor(np.random.default_rng(0).normal(size=20_000), requires_grad=True)
    tracemalloc.start()
    try:
        total = np.sum(run(expression, x))
        assert len(ancestors(total.node)) < 100
        total.backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * x.numpy().nbytes


def test_a_traced_quantile_is_checked():
    compiled = tb.jit(lambda q: np.quantile([1.0, 2.0], q), backend="native")
    compiled(np.array(0.5))
    with pytest.raises(ValueError, match="from 0 to 1"):
        compiled(np.array(1.5))


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("np.linalg.svd(x, hermitian=True)", "hermitian"),
        ("np.linalg.pinv(x, [0.1])", "rcond"),
        ("np.linalg.qr(x, 'raw')", "mode='raw'"),
        ("np.median(x, overwrite_input=True)", "overwrite_input"),
        ("np.quantile(x, 0.5, weights=x)", "weights"),
        ("np.ones(2, order='F', like=x)", "order"),
        ("np.array(x, subok=True, like=x)", "subok"),
    ],
)
def test_other_options_are_refused_by_name(expression, named):
    with pytest.raises(TypeError, match=named):
        run(expression, tb.Tensor(np.eye(2)))


@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.eigh(x)",
        "np.linalg.eigh(x[:, :2], 'X')",
        "np.linalg.svd(x[0])",
        "np.linalg.qr(x, 'thin')",
        "np.linalg.lstsq(x, x[0])",
        "np.linalg.pinv(x, 0.1, rtol=0.1)",
        "np.convolve(x, x)",
        "np.correlate(x[0], x[0], 'wide')",
        "np.interp(x, x[0], x[0, 1:])",
        "np.interp(x, x[0], x[0], period=0)",
        "np.gradient(x, edge_order=2)",
        "np.gradient(x[0], x[0, 1:])",
        "np.quantile(x, 1.5)",
        "np.quantile(x, 0.5, method='best')",
        "np.searchsorted(x[0], 1, 'middle')",
        "np.bincount([0, -1, 1], x[0])",
        "np.bincount([0, 1], x[0])",
        "np.linspace(0, x, -1)",
        "np.rot90(x, axes=(0, -2))",
        "np.array([x[0], x[0, 1:]], like=x)",
    ],
)
def test_invalid_arguments_raise_as_in_numpy(expression):
    x = np.arange(6.0).reshape(2, 3)
    for argument in x, tb.Tensor(x):
        with pytest.raises(ValueError):
            run(expression, argument)


def test_an_average_is_nan_where_its_weights_sum_to_zero():
    weights = np.array([[0.0, 0], [1, -1], [1, 3]])
    with np.errstate(invalid="ignore"):
        found = np.average(tb.Tensor([[1.0, 5]] * 3), 1, weights)
    np.testing.assert_array_equal(found.numpy(), [np.nan, np.nan, 4])
