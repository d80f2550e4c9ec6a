"""grad, vjp, jvp, jacobian, hessian and custom primitives."""

from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb
from tinygrad_bp.core.trees import leaves

RNG = np.random.default_rng(0)
W, X, V, U = (RNG.normal(size=shape) for shape in [(2, 3), 3, 3, 2])
JACOBIAN = np.cos(W @ X)[:, None] * W
HESSIAN = -(W.T * np.sin(W @ X)) @ W


def layer(x):
    return np.sin(W @ x)


def total(x):
    return layer(x).sum()


def test_each_transform_against_the_closed_form():
    value, gradient = tb.value_and_grad(total)(X)
    assert_allclose(value, total(X))
    assert_allclose(gradient, JACOBIAN.sum(0))
    assert_allclose(tb.jacobian(layer)(X), JACOBIAN)
    assert_allclose(tb.hessian(total)(X), HESSIAN)
    assert_allclose(tb.jvp(layer, (X,), (V,)), [layer(X), JACOBIAN @ V])
    pull_back = tb.vjp(layer, X)[1]
    assert_allclose(pull_back(U)[0], U @ JACOBIAN)
    assert_allclose(pull_back(2 * U)[0], 2 * U @ JACOBIAN)


def along(f):
    return lambda x: tb.jvp(f, (x,), (V,))[1]


@pytest.mark.parametrize(
    "product",
    [
        along(tb.grad(total)),
        tb.grad(along(total)),
        tb.grad(lambda x: tb.grad(total)(x) @ V),
        lambda x: tb.vjp(tb.grad(total), x)[1](V)[0],
        lambda x: tb.jacobian(along(total))(x),
    ],
)
def test_every_order_of_nesting_gives_the_hessian_vector_product(product):
    assert_allclose(product(X), HESSIAN @ V)
    with tb.no_grad():
        assert_allclose(product(X), HESSIAN @ V)
    compiled = tb.jit(product)
    compiled(2 * X)
    assert_allclose(compiled(X), HESSIAN @ V)
    assert compiled.backend == "native"


def test_transforms_of_a_compiled_function():
    compiled = tb.jit(total)
    compiled(X)
    assert_allclose(tb.hessian(compiled)(X), HESSIAN)
    assert_allclose(along(compiled)(X), (JACOBIAN @ V).sum())


def test_forward_over_forward():
    assert_allclose(along(along(total))(X), V @ HESSIAN @ V)


def test_derivatives_in_a_seed_or_a_tangent():
    assert_allclose(tb.jacobian(lambda v: tb.jvp(layer, (X,), (v,))[1])(V), JACOBIAN)
    assert_allclose(tb.jacobian(tb.vjp(layer, X)[1])(U)[0], JACOBIAN.T)


def test_the_sixth_derivative():
    f = lambda x: np.exp(2 * x)  # noqa: E731
    for _ in range(6):
        f = tb.grad(f)
    assert float(f(0.0)) == 64


def test_nested_derivatives_do_not_confuse_their_variables():
    assert float(tb.grad(lambda a: a * tb.grad(lambda b: a * b * b)(a))(3.0)) == 54
    assert float(tb.grad(lambda a: a * tb.grad(lambda b: a + b)(1.0))(1.0)) == 1
    assert float(tb.grad(lambda a: tb.grad(lambda b: a * b * b)(2.0))(3.0)) == 4


def test_what_does_not_matter_has_zero_derivatives():
    assert_array_equal(tb.hessian(lambda x: x @ V)(X), np.zeros((3, 3)))
    for constant in (lambda x: 2.0, lambda x: x.detach().sum(), np.argmax):
        assert_array_equal(tb.grad(constant)(X), np.zeros(3))
        assert along(constant)(X).item() == 0


def test_one_tensor_passed_twice_is_two_variables():
    x = tb.Tensor(3.0, requires_grad=True)
    assert [g.item() for g in tb.grad(lambda a, b: a * b * b, (0, 1))(x, x)] == [9, 18]
    assert tb.grad(lambda a: a * x)(x).item() == 3
    assert x.grad is None


def test_a_derivative_can_be_part_of_a_loss():
    w = tb.Tensor(2.0, requires_grad=True)
    (tb.grad(lambda x: w * w * x * x)(3.0) ** 2).backward()
    assert w.grad.item() == 36 * 4 * 2**3


def test_a_parameter_made_inside_the_function_keeps_its_gradient():
    made = []

    def lazy(x):
        made.append(tb.Tensor(2.0, requires_grad=True))
        return made[0] * x * x

    tb.grad(lazy)(3.0).backward()
    assert made[0].grad.item() == 6


def test_updating_an_argument_or_a_result_changes_nothing_else():
    def doubled(x):
        x += x
        return x * x

    x = tb.Tensor(3.0, requires_grad=True)
    assert tb.grad(doubled)(3.0).item() == 24
    y, pull_back = tb.vjp(doubled, x)
    y += 1
    assert (x.item(), pull_back(1.0)[0].item()) == (3, 24)


def test_trees_keep_their_form_and_their_dtypes():
    Pair = namedtuple("Pair", "w bias")
    parameters = {"layers": [Pair(np.float32([1, 2]), None)], "scale": 3}

    def loss(p):
        w, bias = p["layers"][0]
        return p["scale"] * ((w if bias is None else w + bias) ** 2).sum()

    found = tb.grad(loss)(parameters)
    assert_array_equal(found["layers"][0].w.numpy(), np.float32([6, 12]), strict=True)
    assert found["layers"][0].bias is None
    assert found["scale"].item() == 5
    for hessian in (tb.hessian(loss), tb.jit(tb.hessian(loss))):
        assert hessian(parameters)["scale"]["layers"][0].w.tolist() == [2, 4]


def test_trees_of_results_with_keys_in_any_order():
    def f(p):
        product = p["a"] * p["b"]
        return {"product": product, "again": product, "a": p["a"]}

    point = {"a": 2.0, "b": 5.0}
    (found,) = tb.vjp(f, point)[1]({"a": 100.0, "again": 10.0, "product": 1.0})
    assert (found["a"].item(), found["b"].item()) == (155, 22)
    slopes = tb.jvp(f, (point,), ({"b": 1.0, "a": 10.0},))[1]
    assert [slope.item() for slope in slopes.values()] == [52, 52, 10]
    assert [block.item() for block in leaves(tb.jacobian(f)(point))] == [5, 2, 5, 2, 1, 0]


def test_auxiliary_results_come_back_detached():
    def f(x, *, power):
        return x**power, {"double": 2 * x, "note": "text"}

    (value, aux), slope = tb.value_and_grad(f, has_aux=True)(2.0, power=3)
    assert (float(value), float(slope), float(aux["double"]), aux["note"]) == (8, 12, 4, "text")
    for transform, expected in [(tb.grad, 12), (tb.jacobian, 12), (tb.hessian, 12)]:
        result, aux = transform(f, has_aux=True)(2.0, power=3)
        assert (float(result), float(aux["double"])) == (expected, 4)
    assert tb.vjp(lambda x: f(x, power=3), 2.0, has_aux=True)[2]["note"] == "text"
    assert tb.jvp(lambda x: f(x, power=3), (2.0,), (1.0,), has_aux=True)[2]["note"] == "text"


def test_the_jacobian_of_an_empty_result():
    assert tb.jacobian(lambda x: x[:0])(X).shape == (0, 3)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: tb.grad(layer)(X), TypeError, "scalar result"),
        (lambda: tb.grad(lambda x: None)(X), TypeError, "scalar result"),
        (lambda: tb.grad(total)(np.arange(3)), TypeError, "only floats"),
        (lambda: tb.grad(total)(tb.nn.Linear(1, 1)), TypeError, "not a Linear"),
        (lambda: tb.grad(total, 1)(X), TypeError, "out of range"),
        (lambda: tb.grad(total, (0, -1))(X), ValueError, "twice"),
        (lambda: tb.grad(layer, has_aux=True)(X), TypeError, "pair"),
        (lambda: tb.vjp(layer, X)[1](V), ValueError, r"shape \(3,\), not \(2,\)"),
        (lambda: tb.jvp(layer, X, V), TypeError, "tuple of primals"),
        (lambda: tb.jvp(layer, (X,), (U,)), ValueError, "shape"),
        (lambda: tb.jvp(len, ({"a": 1.0},), ({"b": 1.0},)), ValueError, r"\['a'\]"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


# Custom primitives

cube_root = tb.primitive(np.cbrt, lambda g, out, x: g / (3 * out * out))


def test_a_primitive_has_derivatives_of_every_order():
    assert_allclose(tb.grad(tb.grad(cube_root))(8.0), -2 / 9 / 32)
    assert tb.gradcheck(cube_root, X, order=2).ok


def test_a_primitive_runs_within_native_code():
    slope = tb.jit(tb.grad(cube_root))
    slope(np.array(1.0))
    assert_allclose(slope(np.array(8.0)), 1 / 12)
    assert slope.backend == "native"


def test_a_primitive_broadcasts_and_takes_options():
    scaled = tb.primitive(
        lambda x, y, by: by * x * y,
        lambda g, out, x, y, by: by * g * y,
        lambda g, out, x, y, by: by * g * x,
    )
    assert tb.gradcheck(lambda w, x: scaled(w, x, by=3), W, X, order=2).ok


def test_an_elementwise_primitive_is_shielded_by_where():
    root = tb.primitive(np.cbrt, cube_root.rules[0], elementwise=True)
    found = tb.grad(lambda x: np.where(x > 0, root(x), 0).sum())(np.array([0.0, 1.0]))
    assert_allclose(found, [0, 1 / 3])


def test_a_primitive_may_write_to_its_arguments():
    def double(x, *unused):
        x *= 2
        return x

    twice = tb.primitive(double, double)
    value, gradient = tb.value_and_grad(lambda x: (twice(x) + x).sum())(np.ones(2))
    assert (value.item(), gradient.tolist()) == (6, [3, 3])


def test_a_missing_or_misshapen_rule_is_named():
    with pytest.raises(TypeError, match="hypot has no gradient rule for argument 2"):
        tb.grad(tb.primitive(np.hypot, lambda g, out, x, y: g * x / out), 1)(3.0, 4.0)
    with pytest.raises(ValueError, match="shape"):
        tb.grad(tb.primitive(np.sum, lambda g, out, x: g))(X)
