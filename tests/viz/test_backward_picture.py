import numpy as np
import pytest

import tinygrad_bp as tb
from tests.viz.svg import Picture
from tinygrad_bp import nn

X = np.random.default_rng(0).normal(size=(9, 6))


def see(loss, **options):
    return Picture(tb.draw(loss, backward=True, **options))


def lightness(node):
    return sum(bytes.fromhex(node.shape["fill"][1:]))


def test_it_shows_true_gradients_and_changes_nothing():
    model = nn.MLP([6, 5, 5], seed=0)
    loss = nn.mse_loss(model(X), X[:, :5])
    picture = see(loss)
    assert all(parameter.grad is None for parameter in model.parameters())
    loss.backward()
    for name, parameter in model.named_parameters():
        assert f"max |grad| {np.abs(parameter.grad.numpy()).max():.2g}" in picture.node(name).texts


def test_small_gradients_are_written_out():
    x = tb.Tensor([1.0, 2.0], requires_grad=True, name="x")
    assert see((x * x).sum()).node("x").texts[-3:] == ["grad", "2", "4"]


def test_a_vanishing_gradient_fades():
    picture = see(nn.MLP([6] * 8, seed=0)(X).sum())
    shades = [lightness(picture.node(f"{layer}.weight")) for layer in (0, 4, 8, 12)]
    assert shades == sorted(set(shades), reverse=True)


@pytest.mark.parametrize("after_backward", [False, True])
def test_a_dead_layer_is_marked(after_backward):
    model = nn.MLP([6, 5, 5], "relu", 0)
    model[0].bias.assign(-100.0)
    loss = model(X).sum()
    if after_backward:
        loss.backward()
    picture = see(loss)
    dead = {node.texts[0] for node in picture.nodes if "grad is zero" in node.texts}
    assert {"0.weight", "0.bias", "2.weight"} <= dead and "2.bias" not in dead
    closed = see(loss, depth=1)
    assert "grad is zero" in closed.node("0").texts
    assert "83% zero" in closed.node("2").texts  # 25 weights of 30


def test_a_nan_is_marked():
    x = tb.Tensor(0.0, requires_grad=True, name="x")
    assert "grad is nan" in see(np.sqrt(x) ** 2).node("x").texts


def test_it_needs_one_number_that_requires_grad():
    with pytest.raises(ValueError, match=r"shape \(9, 2\); draw the loss"):
        see(nn.Linear(6, 2)(X))
    with pytest.raises(ValueError, match="does not require grad"):
        see(tb.Tensor(1.0))


def test_it_says_when_the_gradients_are_gone():
    model = nn.Linear(6, 2)
    loss = model(np.ones((900, 6))).sum()
    loss.backward()
    model.zero_grad()
    with pytest.raises(ValueError, match="draw it before calling backward"):
        see(loss)
