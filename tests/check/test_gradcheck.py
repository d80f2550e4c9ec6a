"""The checker itself: it must pass what is right, and notice tiny planted errors."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(3, 4)), RNG.normal(size=(4, 2))


def sine(rule):
    return tb.primitive(np.sin, rule, elementwise=True)


@pytest.mark.parametrize(
    ("f", "inputs"),
    [
        (lambda x, w: (x @ w).tanh(), (X, W)),
        (lambda x, w: (x @ w).sigmoid().sum(), (X.astype("f4"), tb.Tensor(W, dtype="f4"))),
        (lambda x: (x.astype(np.float32) ** 3).sum(), (X,)),
        (lambda x: np.log(x), ([1e-9, 1.0, 1e9],)),
        (lambda x: np.exp(x), ([-30.0, 30.0],)),
        (lambda x: np.sin(1000 * x), (X,)),
        (lambda x: (x - x.mean()).sum(), (X,)),
        (lambda x: x.relu() * x, ([1e-6, -1e-6, 2.0],)),
        (lambda x: x + 1e9, (X,)),
        (nn.cross_entropy, (X, np.array([0, 3, 1]))),
        (lambda p: {"y": p["x"] @ p["w"][0], "z": p["x"] ** 2}, ({"x": X, "w": [W]},)),
        (lambda x: x**3, (2,)),
        (lambda x, unused: x * x, (1.5, 2.5)),
        (lambda x: x * 2, (np.zeros((0, 3)),)),
    ],
)
def test_right_derivatives_pass(f, inputs):
    result = tb.gradcheck(f, *inputs, order=2)
    assert result.ok and result, result


@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_error_of_one_in_a_million_fails_at_any_scale(size, dtype):
    wrong = sine(lambda g, out, x: g * np.cos(x) * (1 + 1e-6))
    assert not tb.gradcheck(lambda x: size * wrong(x), X.astype(dtype))


def test_a_failure_names_the_input_the_index_and_both_values():
    error = np.zeros((4, 2))
    error[2, 1] = 1e-5
    wrong = sine(lambda g, out, x: g * (np.cos(x) + error))
    result = tb.gradcheck(lambda x, w: (x * x, wrong(w)), X, tb.Tensor(W, name="w"))
    assert (result.input, result.index, result.kink) == ("input 1 (w)", (2, 1), False)
    assert result.analytic == pytest.approx(np.cos(W[2, 1]) + 1e-5, abs=1e-12)
    assert result.numeric == pytest.approx(np.cos(W[2, 1]), abs=1e-9)
    for part in ("input 1 (w)", "(2, 1)", f"{result.analytic:.10g}", f"{result.numeric:.10g}"):
        assert part in str(result)
    assert "kink" not in str(result)


@pytest.mark.parametrize(
    "f",
    [
        sine(lambda g, out, x: np.cos(x)),
        sine(lambda g, out, x: g.T * np.cos(x)),
        sine(lambda g, out, x: g * np.nan),
        lambda x: x * x.detach(),
        lambda x: x.detach(),
    ],
)
def test_wrong_rules_fail(f):
    assert not tb.gradcheck(f, X[:, :3])


def test_a_rule_that_ignores_its_gradient_fails_on_a_scalar():
    assert not tb.gradcheck(sine(lambda g, out, x: np.cos(x)), 0.3)


def test_an_error_in_the_second_derivative_alone():
    cosine = tb.primitive(np.cos, lambda g, out, x: -g * np.sin(x) * (1 + 1e-5))
    f = sine(lambda g, out, x: g * cosine(x))
    assert tb.gradcheck(f, X)
    result = tb.gradcheck(f, X, order=2)
    assert not result.ok and result.order == 2


def test_a_kink_is_called_one():
    result = tb.gradcheck(nn.relu, [1.0, 0.0, -1.0])
    assert result.kink and result.index == (1,)
    assert "kink" in str(result) and "slope 0 on its left and 1 on its right" in str(result)


def test_a_kink_does_not_hide_a_wrong_rule():
    wrong = sine(lambda g, out, x: g * np.cos(x) * 1.001)
    result = tb.gradcheck(lambda x: x.relu() + wrong(x), [0.0, 1.0])
    assert result.index == (1,) and not result.kink


def test_the_edge_of_the_domain_fails_in_words():
    assert "not finite" in str(tb.gradcheck(np.sqrt, 0.0))


def test_inputs_are_left_alone_even_under_no_grad():
    x = tb.Tensor(X, requires_grad=True)
    with tb.no_grad():
        assert tb.gradcheck(np.tanh, x, order=2)
    assert x.grad is None and np.array_equal(x.numpy(), X)


def test_checks_that_could_prove_nothing_are_refused():
    x = tb.Tensor(X, requires_grad=True)
    with pytest.raises(ValueError, match="from outside"):
        tb.gradcheck(lambda _: x * x, x)
    with pytest.raises(ValueError, match="two results"):
        tb.gradcheck(lambda x: x * RNG.normal(), X)
    with pytest.raises(TypeError, match="needs an input"):
        tb.gradcheck(lambda: x)
    with pytest.raises(ValueError, match="order"):
        tb.gradcheck(np.sin, X, order=3)


@pytest.mark.parametrize("x", [1.1, 2.8, 3.2])
def test_a_last_bit_between_recorded_and_plain_rules_is_not_randomness(x):
    assert tb.gradcheck(lambda x, y: np.power(abs(x), y / 2), [x], np.array(-0.7), order=2)
