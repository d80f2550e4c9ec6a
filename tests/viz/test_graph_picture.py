import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_bp as tb
from tests.viz.svg import Picture
from tinygrad_bp import nn

AWKWARD = ["ij->i", "{a|b", "<f> <g>", "x&y", "end\\", "a\\Nb", "得分"]
AWKWARD += ["&amp;", "&#65;", "]]>", '" charset="x"', "a  b", "\\\\", "\\G", "a:b", "]", "</td>"]


def leaf(value=2.0, name="x"):
    return tb.Tensor(value, requires_grad=True, name=name)


def see(subject, **options):
    return Picture(tb.draw(subject, **options))


def classifier_loss(model):
    x = tb.Tensor(np.ones((9, 5)), name="x")
    return nn.cross_entropy(model(x), tb.Tensor(np.zeros(9, int), name="labels"))


@pytest.mark.parametrize("name", AWKWARD)
def test_text_appears_exactly_wherever_it_can_enter(name):
    class Net(nn.Module):
        def __init__(self):
            setattr(self, name, nn.Linear(1, 1))

        def forward(self, x):
            return tb.composite(getattr(self, name), name)(getattr(self, name)(x))

    result = Net()(leaf([1.0], name))
    result.name = name
    picture = see(result)
    shown = [text.removesuffix("#1") for text in picture.texts]  # a formula tells namesakes apart
    assert shown.count(name) == 4  # input, frame, function, result
    assert f"{name}.weight" in picture.texts
    assert see(nn.Linear(1, 1), inputs=[name], outputs=[name]).texts.count(name) == 2


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters() | st.sampled_from('\\&<>";#\0\n\ud800\uffff'), max_size=12))
def test_any_name_gives_a_valid_picture(name):
    picture = see(leaf(name=name).exp())
    assert len(picture.nodes) == 2
    if name.isprintable() and name.strip():
        assert name in picture.texts


def test_a_very_long_name_is_cut():
    assert see(leaf(name="n" * 50_000)).texts[0] == "n" * 79 + "…"


def test_an_argument_used_twice_has_two_edges():
    x = leaf()
    assert len(see(x * x).between("x", "multiply")) == 2
    v = leaf([1.0, 2.0])
    assert len(see(v @ v).between("x", "matmul")) == 2


def test_the_same_graph_gives_the_same_dot():
    first, second = (classifier_loss(nn.MLP([5, 6, 3], seed=0)) for _ in range(2))
    for options in ({}, {"backward": True}, {"depth": 1}, {"max_nodes": 8}):
        assert len({tb.draw(loss, **options).source for loss in (first, first, second)}) == 1


def test_after_a_large_backward_only_the_tensors_that_hold_numbers_show_them():
    x = leaf(3.0)
    held = x * x
    loss = (-held).exp() + (x * np.zeros(5000)).sum()
    assert see(loss).node("negative").texts == ["negative", "value", "-9"]
    loss.backward()
    picture = see(loss)
    assert picture.node("x").texts == ["x", "value", "3", "grad", f"{-6 * np.exp(-9):.4g}"]
    assert picture.node("9").texts == ["multiply", "value", "9"]
    assert picture.node("negative").texts == ["negative"]
    assert "present values" in " ".join(picture.texts)


def test_values_are_those_of_the_forward_pass():
    x = leaf(2.0)
    y = x * x
    x.assign(7.0)
    assert see(y).node("x").texts == ["x", "value", "2"]


def test_a_leaf_that_was_updated_between_its_uses_shows_no_one_value():
    x, t = leaf(2.0), tb.Tensor(1.0, name="t")
    first = x * t
    t.assign(5.0)
    picture = see(first + x * t)
    assert picture.node("t").texts == ["t"] and picture.node("x").texts == ["x", "value", "2"]


def test_only_small_values_show():
    assert see(leaf([[1, 2], [3, 4]])).texts == ["x", "(2, 2)", "value", "1", "2", "3", "4"]
    assert see(leaf(np.ones((3, 3)))).texts == ["x", "(3, 3)"]
    assert see(leaf(np.ones(0))).texts == ["x", "(0,)"]
    assert see(leaf([1, 2]), values=False).texts == ["x", "(2,)"]


def test_a_function_is_one_step_with_its_real_arguments():
    logits = leaf(np.ones((9, 5)), "logits")
    picture = see(nn.cross_entropy(nn.softmax(logits), tb.Tensor(np.zeros(9, int), name="labels")))
    assert sorted(node.texts[0] for node in picture.nodes) == [
        "cross_entropy",
        "labels",
        "logits",
        "softmax",
    ]
    assert len(picture.edges) == 3
    assert see(nn.mse_loss(logits, np.ones((9, 5)))).titles("input") == ["input"]
    assert len(see(np.stack([logits, np.ones((9, 5)), logits * 2])).edges) == 4


def test_a_function_with_several_results_shows_each_shape():
    head, tail = np.split(leaf(np.ones(11)), [5])
    assert see(head.sum() + tail.sum()).node("split").texts == ["split", "(5,), (6,)"]


def test_the_order_of_arguments_can_be_read():
    a, b = leaf(name="a"), leaf(name="b")
    assert "b − a" in see(b - a).texts
    assert see((1 / a) ** 2, values=False).titles("op") == ["divide(1, ·)", "power(·, 2)"]


def test_a_subtraction_names_the_right_one_of_several_results():
    class Two(nn.Module):
        def forward(self, x):
            return x.sin(), x.cos()

    for (a, b), depth in (Two()(leaf()), 0), (np.split(leaf([1.0, 2.0]), 2), None):
        a.name, b.name = "a", "b"
        texts = see((a - leaf(name="c")) * b, depth=depth).texts
        assert "a, b" in texts and "a − c" in texts


def test_inputs_parameters_and_ops_differ_in_fill_and_in_outline():
    picture = see(classifier_loss(nn.Linear(5, 6)))
    assert sorted(picture.titles("input")) == ["labels", "x"]
    assert sorted(picture.titles("parameter")) == ["bias", "weight"]
    shapes = [picture.node(text).shape for text in ("x", "weight", "matmul")]
    assert len({shape["fill"] for shape in shapes}) == 3
    assert len({len(shape.get("points", "").split()) for shape in shapes}) == 3


def test_modules_are_nested_frames_that_depth_closes():
    loss = classifier_loss(nn.Sequential(nn.MLP([5, 6, 7], seed=0), nn.Linear(7, 5)))
    picture = see(loss)
    frames = {" ".join(frame.texts): frame for frame in picture.frames}
    assert set(frames) == {"Sequential", "0 MLP", "0 Linear", "2 Linear", "1 Linear"}
    assert frames["Sequential"].holds(frames["0 MLP"]) and frames["0 MLP"].holds(frames["2 Linear"])
    assert frames["2 Linear"].holds(picture.node("0.2.weight"))
    assert not frames["Sequential"].holds(picture.node("x"))

    picture = see(loss, depth=1)
    assert picture.node("MLP").texts == ["0", "MLP", "(9, 7)", "85 weights"]
    assert (len(picture.frames), len(picture.nodes), len(picture.edges)) == (1, 5, 4)
    assert see(loss, depth=0).titles("module") == ["Sequential"]


def test_the_librarys_layers_are_one_step_each():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(8))
    picture = see(model(tb.Tensor(np.ones((1, 1, 6, 6)), name="image")))
    assert sorted(picture.titles("op")) == ["conv2d", "flatten", "layernorm", "maxpool2d"]
    assert picture.between("image", "conv2d") and picture.between("0.bias", "conv2d")


def test_a_frozen_parameter_keeps_its_name():
    model = nn.MLP([5, 6, 5], seed=0)
    model[2].requires_grad_(False)
    assert see(classifier_loss(model)).node("2.weight").texts == ["2.weight", "(5, 6)", "frozen"]


def test_model_names_parameters_that_were_used_outside_its_call():
    model = nn.Linear(2, 2)
    assert see(model.weight.sum()).titles("parameter") == ["parameter"]
    assert see(model.weight.sum(), model=model).titles("parameter") == ["weight"]


def test_a_module_inside_a_function_still_names_its_parameters():
    model = nn.Linear(2, 2, bias=False)
    assert see(tb.composite(model, "f")(np.ones(2))).titles("parameter") == ["weight"]


def test_a_result_with_no_graph_is_one_box():
    with tb.no_grad():
        assert see(leaf() * 2).texts == ["input", "value", "4"]


def test_a_long_graph_runs_down_the_page_unless_told():
    h = leaf()
    assert "rankdir=LR" in tb.draw(h.exp()).source
    for _ in range(20):
        h = h.tanh()
    assert "rankdir=TB" in tb.draw(h).source
    assert "rankdir=LR" in tb.draw(h, direction="right").source


@pytest.mark.parametrize(
    "hypotenuse",
    [
        tb.primitive(
            np.hypot, lambda g, c, a, b: g * a / c, lambda g, c, a, b: g * b / c, name="subtract"
        ),
        tb.composite(lambda a, b: np.sqrt(a * a + b * b), "subtract"),
    ],
)
def test_only_a_real_subtraction_is_drawn_as_one(hypotenuse):
    a, b = leaf(name="a"), leaf(name="b")
    assert "a − b" in see(a - b).texts and "empty" in tb.draw(a - b).source
    assert "a − b" not in see(hypotenuse(a, b)).texts
    assert "empty" not in tb.draw(hypotenuse(a, b)).source


@pytest.mark.parametrize("name", ["stack", "unpack"])
def test_a_function_hides_its_own_constants_whatever_its_name(name):
    padded = tb.composite(lambda x: np.concatenate([x, np.ones(2)]), name)
    assert len(see(padded(leaf([1.0, 2.0]))).edges) == 1
