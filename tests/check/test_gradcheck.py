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
    x = tb.Tensor(X)
    with pytest.raises(ValueError, match="two results"):
        tb.gradcheck(lambda x: x * RNG.normal(), X)
    with pytest.raises(TypeError, match="needs an input"):
        tb.gradcheck(lambda: x)
    with pytest.raises(ValueError, match="order"):
        tb.gradcheck(np.sin, X, order=3)


@pytest.mark.parametrize("x", [1.1, 2.8, 3.2])
def test_a_last_bit_between_recorded_and_plain_rules_is_not_randomness(x):
    assert tb.gradcheck(lambda x, y: np.power(abs(x), y / 2), [x], np.array(-0.7), order=2)


WRONG_SINE = sine(lambda g, out, x: g * np.cos(x) * 1.001)


class Scaled(nn.Module):
    def __init__(self, bend):
        super().__init__()
        self.layer, self.gain, self.bend = nn.Linear(4, 2), nn.Parameter(np.ones(2, "f4")), bend

    def forward(self, x):
        return self.layer(x) * self.bend(self.gain)


@pytest.mark.parametrize("bend", [WRONG_SINE, tb.Tensor.detach, lambda gain: gain.numpy()])
def test_a_wrong_gradient_of_a_parameter_fails_by_name(bend):
    model = Scaled(bend)
    assert tb.gradcheck(model, X).input == "gain"
    assert tb.gradcheck(model.forward, X).input == "gain"
    assert tb.gradcheck(lambda: model(X).sum()).input == "model.gain"
    assert tb.gradcheck(lambda net, x: net(x), model, X).input == "input 0.gain"


@pytest.mark.parametrize("wrap", [lambda f: f, tb.vmap, tb.jit])
def test_a_tensor_in_a_closure_is_checked(wrap):
    weights = {"w": tb.Tensor(W, requires_grad=True)}
    assert tb.gradcheck(wrap(lambda x: x @ np.sin(weights["w"])), X, order=2)
    assert tb.gradcheck(wrap(lambda x: x @ WRONG_SINE(weights["w"])), X).input == "weights['w']"


def test_a_computed_tensor_in_a_closure_is_checked_as_it_is():
    h = 2 * tb.Tensor(W, requires_grad=True)
    assert tb.gradcheck(lambda: np.sin(h))
    assert tb.gradcheck(lambda: WRONG_SINE(h)).input == "h"


def test_a_model_is_left_as_it_was_and_its_indices_stay_integers():
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Dropout(0.5), nn.Linear(3, 2))
    before, weight = model.state_dict(), model[0].weight
    result = tb.gradcheck(model, np.array([0, 3, 1, 4]))
    assert result and "29 elements of 5 arrays" in str(result)
    for name, value in model.state_dict().items():
        assert np.array_equal(value, before[name]) and value.dtype == before[name].dtype
    assert model[0].weight is weight and weight.requires_grad and weight.grad is None


@pytest.mark.parametrize("error", [0, 1e-3])
def test_one_wrong_element_among_many_is_found_in_few_calls(error):
    x, w = RNG.normal(size=(8, 200)), RNG.normal(size=(200, 100)) / 10
    errors, calls = np.zeros(w.shape), []
    errors[123, 45] = error
    bend = sine(lambda g, out, x: g * (np.cos(x) + errors))
    result = tb.gradcheck(lambda w: calls.append(1) or (x @ bend(w)).relu(), w)
    assert (result.ok, result.index) == ((False, (123, 45)) if error else (True, None))
    assert len(calls) < w.size / 4


def test_an_error_in_forward_mode_alone():
    flip = tb.primitive(np.flip, lambda g, out, x: np.flip(g), elementwise=True)
    assert tb.gradcheck(flip, X[0])  # its rule is its own transpose
    roll = tb.primitive(lambda x: np.roll(x, 1), lambda g, out, x: np.roll(g, -1), elementwise=True)
    result = tb.gradcheck(roll, X[0])
    assert not result and "forward mode gives" in str(result)


def test_a_rule_that_takes_only_arrays_passes_in_backward_only():
    double = tb.primitive(lambda x: 2 * x, lambda g, out, x: 2 * np.asarray(g))
    result = tb.gradcheck(double, X)
    assert result and "backward only" in str(result)


@pytest.mark.parametrize("f", [nn.relu, WRONG_SINE, np.sqrt])
def test_pytest_prints_the_whole_reason(f):
    x = np.array([[0.123456789, 0.0]])
    with pytest.raises(AssertionError) as caught:
        assert tb.gradcheck(f, x)
    assert str(tb.gradcheck(f, x)) in str(caught.value)


def test_rounding_elsewhere_hides_no_plain_mistake():
    cube = tb.primitive(lambda x: x**3, lambda g, out, x: g * 2 * x**2)
    result = tb.gradcheck(lambda x: np.concatenate([cube(x[:1]), np.exp(x[1:])]), [1.0, 40.0])
    assert (result.ok, result.index, result.analytic) == (False, (0,), 2)
    x = np.random.default_rng(0).random(20_000)
    assert not tb.gradcheck(lambda x: cube(x.astype(np.float32)).sum(), x)
    assert tb.gradcheck(lambda x: (x.astype(np.float32) ** 3).sum(), x)


def test_a_rule_that_drops_the_sign_fails_on_a_single_number():
    assert not tb.gradcheck(tb.primitive(lambda x: 2 * x, lambda g, out, x: 2 * abs(g)), 1.5)


def test_a_fast_wave_is_not_accused():
    assert tb.gradcheck(lambda x: np.sin(1e4 * x), np.random.default_rng(0).random(50))


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (tb.primitive(lambda x: x + 1e17, lambda g, out, x: 2 * g), [0.5, 2.0]),
        (lambda x: np.sin(x[0]) + np.exp(x[1]), [0.5, 45.0]),
    ],
)
def test_a_slope_that_rounding_hides_does_not_pass(f, x):
    result = tb.gradcheck(f, x)
    assert (result.ok, result.kink) == (False, False) and "cannot be checked" in str(result)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_long_step_measures_what_rounding_hides_from_a_short_one(factor):
    bend = sine(lambda g, out, x: factor * g * np.cos(x))
    result = tb.gradcheck(lambda x: bend(x.astype(np.float32)) + 1e4, X[0])
    assert result.ok == (factor == 1)


@pytest.mark.parametrize("factor", [1, 2, 0])
@pytest.mark.parametrize("rest", [lambda x: 1e9 * x, lambda x: x.astype(np.float32)])
def test_a_random_direction_hides_no_plain_mistake_among_many_elements(rest, factor):
    bend = sine(lambda g, out, x: factor * g * np.cos(x))
    x = np.random.default_rng(0).random(5000)
    result = tb.gradcheck(lambda x: np.concatenate([bend(x[:1]), rest(x[1:])]), x)
    assert result.ok == (factor == 1), result
