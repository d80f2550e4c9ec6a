"""detect_anomaly names the op and the line where a NaN or an infinity first appears."""

import numpy as np
import pytest

import tinygrad_bp as tb


def complaint(function, *point):
    with pytest.raises(FloatingPointError) as caught, tb.detect_anomaly():
        function(tb.Tensor(point, requires_grad=True))
    return str(caught.value)


def test_forward_nan_names_the_op_and_the_line():
    def model(x):
        hidden = np.log(x - 2)
        return hidden * 3

    message = complaint(model, 1.0)
    assert message.startswith("log made NaN in the forward pass")
    assert (
        f"{__file__}, line {model.__code__.co_firstlineno + 1}: hidden = np.log(x - 2)" in message
    )


def test_backward_names_the_line_of_the_forward_op():
    def model(x):
        root = np.sqrt(x)
        (root * 2).sum().backward()

    message = complaint(model, 0.0)
    assert message.startswith("the gradient of sqrt made an infinity in the backward pass")
    assert message.endswith("root = np.sqrt(x)")


@pytest.mark.parametrize(
    ("function", "point", "start"),
    [
        (lambda x: x.exp(), 1000.0, "exp made an infinity"),
        (lambda x: x + 1, np.nan, "add was given NaN"),
        (lambda x: x - x, np.inf, "subtract made NaN"),
        (lambda x: np.var(x, ddof=1), 1.0, "divide (inside var) made NaN"),
        (tb.grad(lambda x: np.sqrt(x).sum()), 0.0, "the gradient of sqrt made an infinity"),
        (tb.hessian(lambda x: (x**1.5).sum()), 0.0, "the gradient of power made an infinity"),
    ],
)
def test_the_first_fault_is_the_one_named(function, point, start):
    assert complaint(function, point).startswith(start)


def test_a_layer_is_blamed_on_the_line_that_called_it():
    layer = tb.nn.Linear(1, 1)
    layer.weight.assign(np.full((1, 1), 1e30))
    assert "layer(x[None])" in complaint(lambda x: layer(x[None]), 1e300)


def test_a_compiled_function_is_watched_too():
    compiled = tb.jit(lambda x: np.log(x))
    compiled(np.ones(1))
    assert complaint(compiled, -1.0).startswith("log made NaN")


def test_deliberate_infinities_and_cleared_nans_pass():
    x = tb.Tensor([0.0, 4.0], requires_grad=True)
    gaps = tb.Tensor([np.nan, 1.0])
    with tb.detect_anomaly():
        masked = np.exp(np.where(x > 0, x - 4, -np.inf))
        total = masked + np.where(x > 0, np.sqrt(x), 0) + np.nan_to_num(gaps) + np.isfinite(gaps)
        total.sum().backward()
    assert x.grad.tolist() == [0, 1.25]


def test_the_mode_ends_with_its_block():
    complaint(np.log, -1.0)
    with pytest.warns(RuntimeWarning):
        assert np.isnan(np.log(tb.Tensor(-1.0)).item())


def test_a_users_function_may_be_called_backpropagate():
    def backpropagate(x):
        with tb.detect_anomaly():
            np.sqrt(x).sum().backward()

    x = tb.Tensor([4.0], requires_grad=True)
    backpropagate(x)
    assert x.grad.tolist() == [0.25]
    with pytest.raises(FloatingPointError, match=r"^sqrt made NaN in the forward pass"):
        backpropagate(-x)
    with pytest.raises(FloatingPointError, match=r"gradient of sqrt.*backward pass"):
        backpropagate(x - 4)
