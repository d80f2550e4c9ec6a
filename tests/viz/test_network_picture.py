import numpy as np
import pytest

import tinygrad_bp as tb
from tests.viz.svg import Picture
from tinygrad_bp import nn
from tinygrad_bp.viz.dense_layers import dense_layers
from tinygrad_bp.viz.diagram import BLUE, VERMILION
from tinygrad_bp.viz.example import run_on_made_up

A = np.array([[1.0, -2.0, 3.0], [-4.0, 0.5, -6.0]])
B = np.arange(9.0).reshape(3, 3)


class Custom(nn.Module):
    def __init__(self, function):
        self.b, self.a, self.function = nn.Parameter(B), nn.Parameter(A), function

    def forward(self, x):
        return self.function(self, x)


def layers_of(function):
    return dense_layers(run_on_made_up(Custom(function)))


def is_network(diagram):
    return "Input" in Picture(diagram).texts


def test_each_line_has_its_weights_sign_and_size():
    layer = nn.Linear(2, 3)
    layer.load_state_dict({"weight": A.T, "bias": [5.0, -1.5, 2.5]})
    edges = {edge.id: edge.shape for edge in Picture(tb.draw(layer)).edges}
    weights = {f"n0_{i}->n1_{j}": w for (i, j), w in np.ndenumerate(A)}
    weights |= {f"n0_bias->n1_{j}": b for j, b in enumerate(layer.bias.tolist())}
    assert {k: e["stroke"] for k, e in edges.items()} == {
        k: BLUE if w > 0 else VERMILION for k, w in weights.items()
    }
    by_width = sorted(edges, key=lambda k: float(edges[k].get("stroke-width", 1)))
    assert by_width == sorted(weights, key=lambda k: abs(weights[k]))


def test_labels_stand_beside_their_neurons():
    picture = Picture(
        tb.draw(nn.MLP([2, 3, 2], seed=0), inputs=["W" * 30, "i"], outputs=["up", "down"])
    )
    nodes = {node.id: node for node in picture.nodes}
    for name, neuron in {"W" * 30: "n0_0", "i": "n0_1", "up": "n2_0", "down": "n2_1"}.items():
        left, top, right, bottom = nodes[neuron].bounds
        start = picture.node(name).element.find("{*}text")
        assert top < float(start.get("y")) < bottom
        assert float(start.get("x")) < left if neuron < "n1" else float(start.get("x")) > right
    with pytest.raises(ValueError, match="2 inputs, but got 3 input labels"):
        tb.draw(nn.MLP([2, 3, 2], seed=0), inputs=["a", "b", "c"])


def test_wide_layers_are_elided():
    picture = Picture(tb.draw(nn.MLP([784, 1000, 10], "relu", bias=False, seed=0)))
    assert {"x1", "x784", "1,000 · relu", "10 · linear"} <= set(picture.texts)
    assert "x6" not in picture.texts and len(picture.edges) == 200


def test_layers_come_in_the_order_they_run_and_the_way_round_they_are_used():
    first, second = layers_of(lambda net, x: nn.softmax((x @ net.a).tanh() @ net.b.T + 2))
    assert (first.weight == A).all() and first.bias is None and first.then == ["tanh"]
    assert (second.weight == B.T).all() and second.bias.tolist() == [2, 2, 2]
    assert second.then == ["softmax"]


def test_what_is_done_to_the_input_is_named():
    assert "2 · sin" in Picture(tb.draw(Custom(lambda net, x: np.sin(x) @ net.a))).texts


def test_what_is_added_in_only_one_use_of_a_sum_is_no_bias():
    (layer,) = layers_of(lambda net, x: ((z := x @ net.a) + 2).tanh() * z)
    assert layer.bias is None and layer.then == ["add", "tanh", "multiply"]


def test_a_detached_value_is_no_bias():
    (layer,) = layers_of(lambda net, x: (z := x @ net.a) + (np.sign(z) - z).detach())
    assert layer.bias is None and layer.then == ["add"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_frozen_bias_is_one(dtype):
    model = nn.Linear(2, 3, dtype=dtype).requires_grad_(False)
    (layer,) = dense_layers(run_on_made_up(model))
    assert layer.bias.tolist() == model.bias.tolist()


def test_a_column_of_ones_is_a_bias():
    (layer,) = layers_of(lambda net, x: np.hstack([x, np.ones((len(x), 1))]) @ net.b)
    assert (layer.weight == B[:2]).all() and (layer.bias == B[2]).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda net, x: x + x @ net.b,
        lambda net, x: (x @ net.b) * (x @ net.b),
        lambda net, x: x[:, ::-1] @ net.b,
        lambda net, x: (x @ net.b).sum(axis=1),
        lambda net, x: (net.b @ x.T).T,
        lambda net, x: tb.Tensor(x) @ net.b,
    ],
)
def test_what_neurons_would_misrepresent_is_drawn_as_a_graph(function):
    picture = Picture(tb.draw(Custom(function)))
    assert picture.titles("parameter") == ["b"] and "value" not in picture.texts


def test_depth_or_great_length_asks_for_the_graph():
    assert is_network(tb.draw(nn.MLP([2] * 17)))
    assert not is_network(tb.draw(nn.MLP([2] * 18)))
    assert not is_network(tb.draw(nn.MLP([2, 2], seed=0), depth=1))


def test_drawing_changes_nothing_and_works_frozen_or_under_no_grad():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(0.5), nn.Linear(3, 1))
    model.requires_grad_(False)[2].eval()
    before = model.state_dict()
    with tb.no_grad():
        assert "3 · batchnorm1d" in Picture(tb.draw(model)).texts
    np.testing.assert_equal(model.state_dict(), before)
    assert [layer.training for layer in model] == [True, True, False, True]


@pytest.mark.parametrize(("weight", "dashed"), [(0.0, 0), (np.nan, 2), (np.inf, 2)])
def test_weights_with_no_scale(weight, dashed):
    layer = nn.Linear(2, 1, bias=False)
    layer.weight.assign(weight)
    assert sum("stroke-dasharray" in edge.shape for edge in Picture(tb.draw(layer)).edges) == dashed


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_module_may_return_a_tuple(layer):
    picture = Picture(tb.draw(layer(3, 5), input_shape=(7, 2, 3)))
    states = ", (1, 2, 5)" * (2 if layer is nn.LSTM else 1)
    assert picture.node(layer.__name__.lower()).texts[1] == "(7, 2, 5)" + states
    assert "weight_hh_l0" in Picture(tb.draw(layer(3, 5))).texts


def test_every_tensor_that_a_module_returns_is_drawn():
    model = Custom(lambda net, x: {"a": (x @ net.b).exp(), "rest": [(x @ net.b).sin(), None, 3]})
    assert sorted(Picture(tb.draw(model)).titles("op")) == ["exp", "matmul", "matmul", "sin"]
    with pytest.raises(ValueError, match="returns no Tensor"):
        tb.draw(Custom(lambda net, x: "text"))


def test_a_model_of_integers_gets_integers():
    assert "embedding" in Picture(tb.draw(nn.Embedding(5, 3), input_shape=(1, 4))).texts
    assert "(1, 2, 3)" in Picture(tb.draw(nn.Embedding(5, 3), row=[4, 1])).texts


def test_a_model_that_takes_no_row_needs_its_shape():
    model = nn.Conv2d(1, 2, 3)
    with pytest.raises(ValueError, match="pass input_shape="):
        tb.draw(model)
    with pytest.raises(ValueError, match=r"fails on an input of shape \(1, 9\)"):
        tb.draw(model, input_shape=(1, 9))
    assert Picture(tb.draw(model, input_shape=(1, 1, 5, 5))).titles("op") == ["conv2d"]
