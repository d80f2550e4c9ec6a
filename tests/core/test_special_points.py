"""Leaving the graph, and derivatives at the points where formulas break down."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb

pytestmark = pytest.mark.filterwarnings("error")
INF = np.inf


def summed(expression):
    return lambda x: np.sum(eval(expression, {"np": np, "x": x}))


def gradient(expression, point):
    return tb.grad(summed(expression))(np.array(point, float))


def fill_buffer(x):
    np.zeros(2)[0] = x[0]


@pytest.mark.parametrize(
    "leave",
    [
        lambda x: math.sin(x[0]),
        lambda x: float(x[0]),
        fill_buffer,
        lambda x: np.ones(2).dot(x),
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.sum([x[0], x[1]]),
        lambda x: x * [x[1], x[0]],
        lambda x: np.concatenate([x, [x[0]]]),
        lambda x: np.pad(np.ones(2), 1, constant_values=x[0]),
    ],
)
def test_the_graph_is_never_cut_silently(leave):
    with pytest.raises((TypeError, ValueError)) as caught:
        leave(tb.Tensor([1.0, 2.0], requires_grad=True))
    assert "would cut a Tensor off" in f"{caught.value} {caught.value.__cause__}"


def test_a_loss_can_be_formatted_and_compared():
    loss = tb.Tensor(0.25, requires_grad=True) ** 2
    assert f"{loss:.3f}" == "0.062"
    assert loss < 0.1
    assert not loss > 0.1


@pytest.mark.parametrize(
    ("expression", "point", "expected"),
    [
        ("np.where(x > 0, np.sqrt(x), 2 * x)", [-4, 9], [2, 1 / 6]),
        ("np.where(x != 0, np.sin(x) / x, 1)", [0, np.pi], [0, -1 / np.pi]),
        ("np.where(x > 0, x * np.log2(x), 0)", [0, 1], [0, 1 / np.log(2)]),
        ("np.where([True, False], np.cumprod(np.sqrt(x)), 0)", [4, -1], [0.25, 0]),
        (
            "np.where([True, False], np.std(np.log(x), 1), 0)",
            [[1, 4], [0, 1]],
            [[-0.5, 0.125], [0, 0]],
        ),
        ("np.select([x > 0, x < 0], [np.sqrt(x), np.sqrt(-x)])", [4, -4, 0], [0.25, -0.25, 0]),
        ("np.sum(np.log(x), where=x > 0)", [0, 2], [0, 0.5]),
        ("np.nan_to_num(np.sqrt(x))", [-1, 4], [0, 0.25]),
        ("np.tril(1 / (x[:, None] - x), -1)", [1, 3], [0.25, -0.25]),
    ],
)
@np.errstate(all="ignore")  # the forward pass warns, as it does in NumPy
def test_a_discarded_branch_contributes_nothing(expression, point, expected):
    f, point = summed(expression), np.array(point, float)
    assert_allclose(tb.grad(f)(point), expected, atol=1e-15)
    assert_allclose(tb.jit(tb.grad(f))(point), expected, atol=1e-15)
    direction = 1.0 + np.arange(point.size).reshape(point.shape)
    assert_allclose(tb.jvp(f, (point,), (direction,))[1], np.sum(direction * expected), atol=1e-15)


@pytest.mark.parametrize(
    ("expression", "point", "expected"),
    [
        # Kinks and ties
        ("np.min(x, 1)", [[1, 1, 2], [3, 0, 5]], [[0.5, 0.5, 0], [0, 1, 0]]),
        ("np.clip(x, 0, 1)", [-1, 0, 1, 2], [0, 1, 1, 0]),
        ("np.clip([0.0, 1, 2], x, 5)", [1, 1, 1], [1, 0, 0]),
        ("np.sort(x) * [1, 2, 3]", [5, 1, 5], [2, 1, 3]),
        ("np.linalg.norm(x, np.inf)", [-2, 2, 1], [-0.5, 0.5, 0]),
        ("np.logaddexp(x, 3)", [3], [0.5]),
        # Zeros
        ("np.prod(x, 1)", [[0, 0, 3], [2, 0, 3]], [[0, 0, 0], [0, 6, 0]]),
        ("np.cumprod(x)", [0, 2, 0, 5], [3, 0, 0, 0]),
        ("np.linalg.norm(x, 3) + np.linalg.norm(x, 1) + np.linalg.norm(x)", [0, 0], [0, 0]),
        ("np.linalg.norm(x, 0.5)", [0, 4], [0, 1]),
        ("np.linalg.norm(x, 2) + np.linalg.norm(x, 'nuc')", [[0, 0], [0, 0]], [[0, 0], [0, 0]]),
        ("np.linalg.norm(x, 'nuc')", [[1, 0], [0, 1]], [[1, 0], [0, 1]]),
        ("np.hypot(x[0], x[1]) + np.arctan2(x[0], x[1])", [0, 0], [0, 0]),
        ("np.arctan2(x[0], x[1])", [2, 0], [0, -0.5]),
        ("np.std(x, ddof=1)", [0.1, 0.1, 0.1], [0, 0, 0]),
        # Singular matrices
        ("np.linalg.det(x)", [[1, 2, 3], [4, 5, 6], [7, 8, 9]], np.outer([-3, 6, -3], [1, -2, 1])),
        ("np.linalg.det(x)", np.ones((3, 3)), np.zeros((3, 3))),
        ("np.linalg.det(x)", [[0, 0], [3, 4]], [[4, -3], [0, 0]]),
        ("np.linalg.det(x)", [[0]], [[1]]),
        # Infinities
        ("np.logaddexp(x, 0)", [-INF, INF], [0, 1]),
        ("np.logaddexp(x, -np.inf)", [-INF, 2], [0.5, 1]),
        ("x.sigmoid()", [-800, 800], [0, 0]),
    ],
)
def test_gradients_at_special_points(expression, point, expected):
    with tb.detect_anomaly() if np.isfinite(point).all() else tb.enable_grad():
        assert_allclose(gradient(expression, point), expected, atol=1e-13)
    compiled = tb.jit(tb.grad(summed(expression)), backend="native")(np.array(point, float))
    assert_allclose(compiled, expected, atol=1e-13)


@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize(
    ("expression", "power", "expected"),
    [
        ("np.linalg.norm(x)", 0, [0.6, 0.8]),
        ("np.linalg.norm(x, 3)", 0, np.array([9, 16]) / 91 ** (2 / 3)),
        ("np.hypot(x[0], x[1])", 0, [0.6, 0.8]),
        ("np.arctan2(x[0], x[1])", -1, [0.16, -0.12]),
        ("np.linalg.det(np.stack([x, np.array([1.0, 2.0])]))", 0, [2, -1]),
    ],
)
def test_gradients_whose_squares_are_out_of_range(expression, power, expected, size):
    found = gradient(expression, [3 * size, 4 * size])
    assert_allclose(found / size**power, expected, rtol=1e-13)


def test_a_root_squared_is_never_silently_flat_at_zero():
    slope = gradient("np.sqrt(x) ** 2", 0.0).item()
    assert slope == 1 or math.isnan(slope)


SECOND_DERIVATIVES = [
    tb.hessian,
    lambda f: tb.jacfwd(tb.jacfwd(f)),
    lambda f: tb.jacrev(tb.jacfwd(f)),
    lambda f: tb.jacfwd(tb.jacrev(f)),
    lambda f: tb.jit(tb.hessian(f), backend="native"),
    lambda f: lambda x: tb.hessian(tb.jit(f))(x),
    lambda f: lambda x: tb.vmap(tb.hessian(f))(x[None])[0],
]


@pytest.mark.parametrize("second", SECOND_DERIVATIVES)
@pytest.mark.parametrize(
    ("expression", "smooth"),
    [
        ("np.linalg.norm(x[0]) ** 2", "x[0] ** 2"),
        ("np.linalg.norm(0 * x + x[0], 'fro') ** 2.0", "2 * x[0] ** 2"),
        ("np.exp(-np.square(np.linalg.norm(x, 2, 1)))", "np.exp(-np.sum(x * x, 1))"),
        ("np.power(np.hypot(x[:, 0], x[:, 1]), 2)", "x * x"),
        ("(lambda s: s * s)(x.std(1, keepdims=True))", "x.var(1)"),
    ],
)
def test_a_squared_length_is_smooth_at_zero(expression, smooth, second):
    point = np.array([[0.0, 0], [0.3, 0.4]])
    expected = tb.hessian(summed(smooth))(point)
    assert_allclose(second(summed(expression))(point), expected, atol=1e-14)


def test_a_length_that_was_updated_is_squared_as_it_now_is():
    x = tb.Tensor(np.ones((2, 2)), requires_grad=True)
    scaled, overwritten = np.linalg.norm(x, axis=1), np.linalg.norm(x, axis=1)
    scaled *= 0
    overwritten.data = np.zeros(2)
    assert (scaled**2).tolist() == (overwritten**2).tolist() == [0, 0]


def test_third_derivative_of_powers_at_zero():
    assert tb.grad(tb.grad(tb.grad(lambda x: x**2.0 + x**3.0)))(0.0).item() == 6


def test_hessian_of_a_product_with_a_zero():
    assert_array_equal(
        tb.hessian(np.prod)(np.array([0.0, 2, 3])), [[0, 3, 2], [3, 0, 0], [2, 0, 0]]
    )


@np.errstate(all="ignore")
def test_hessian_through_a_discarded_branch():
    found = tb.hessian(lambda x: np.sum(np.where(x > 0, np.sqrt(x), x * x)))(np.array([-4.0, 4]))
    assert_allclose(found, [[2, 0], [0, -1 / 32]])


def test_logaddexp_is_smooth_at_a_tie():
    found = tb.hessian(lambda x: np.logaddexp(x[0], x[1]))(np.array([7.0, 7.0]))
    assert_allclose(found, [[0.25, -0.25], [-0.25, 0.25]])


@pytest.mark.parametrize(
    "matrix", [np.zeros((3, 3)), np.ones((3, 3)), np.arange(9.0).reshape(3, 3)]
)
def test_higher_derivatives_of_a_singular_determinant(matrix):
    def polynomial(a):
        return a[0] @ np.cross(a[1], a[2])

    for derivative in (tb.hessian, lambda f: tb.jacobian(tb.hessian(f))):
        expected = derivative(polynomial)(matrix)
        assert_allclose(derivative(np.linalg.det)(matrix), expected, atol=1e-12)


def test_logarithms_of_exact_powers_are_whole():
    assert_array_equal(np.log10(tb.Tensor(10.0 ** np.arange(22))), np.arange(22))
    assert_array_equal(np.log2(tb.Tensor(2.0 ** np.arange(-99, 99))), np.arange(-99, 99))


def test_clip_takes_bounds_beyond_an_integer_type():
    assert_array_equal(np.clip(tb.Tensor(np.uint8([0, 200])), -1, 300), [0, 200])


def test_gradcheck_passes_float32_and_names_a_kink():
    assert tb.gradcheck(lambda x: np.tanh(x) * x, np.float32([0.3, -1.2])).ok
    assert "kink" in tb.gradcheck(lambda x: x.relu(), np.zeros(1)).message
