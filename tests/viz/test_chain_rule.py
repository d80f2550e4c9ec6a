import gc
import weakref

import numpy as np
import pytest

import tinygrad_bp as tb
from models import bp_networks, hand_derived
from tests.viz.random_networks import Tangle
from tests.viz.svg import Picture
from tinygrad_bp import nn, optim
from tinygrad_bp.core import primitives as ops
from tinygrad_bp.viz.from_tape import TapeSteps
from tinygrad_bp.viz.rerun import rerun
from tinygrad_bp.viz.step_text import number, symbols_for, terms_for

rng = np.random.default_rng(0)


def leaf(value, name):
    return tb.Tensor(value, requires_grad=True, name=name)


def arrows(picture, first, second):
    return [edge.texts for edge in picture.between(first, second)]


def neuron():
    w, b = leaf([0.5, -1.0], "w"), leaf(0.3, "b")
    p = (w @ tb.Tensor([1.0, 2.0], name="x") + b).sigmoid()
    loss = (p - 1) ** 2
    p.name, loss.name = "p", "loss"
    return loss, [w, b]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("stepped", [False, True])
def test_each_arrow_carries_its_local_derivative(backward, stepped):
    loss, weights = neuron()
    if stepped:
        loss.backward()
        optim.SGD(weights, 10.0).step()
    picture = Picture(tb.draw(loss, backward=backward))
    p = 1 / (1 + np.exp(1.2))
    assert arrows(picture, "loss", "subtract(·, 1)") == [["× 2 × v3", f"{2 * (p - 1):.4g}"]]
    assert arrows(picture, "p", "add") == [["× p × (1 − p)", f"{p * (1 - p):.4g}"]]
    assert arrows(picture, "b", "add") == [["× 1"]]
    assert arrows(picture, "w", "matmul") == [["× xᵀ", "1  2"]]
    assert arrows(picture, "x", "matmul") == [[]]
    gradient = ["grad", f"{2 * (p - 1) * p * (1 - p):.4g}"] if backward or stepped else []
    assert picture.node("add").texts == ["add", "value", "-1.2", *gradient]
    assert picture.node("b").texts == ["b", "value", "0.3", *gradient]


def test_each_use_of_an_argument_has_its_own_derivative():
    x = leaf(3.0, "x")
    assert arrows(Picture(tb.draw(x * x)), "x", "multiply") == [["× x", "3"]] * 2


@pytest.mark.parametrize("name", ["a + b", "1", "g", "const"])
def test_a_name_is_not_taken_for_a_formula(name):
    picture = Picture(tb.draw(leaf(2.0, "x") * leaf(3.0, name)))
    assert arrows(picture, "x", "multiply") == [[f"× “{name}”", "3"]]


def test_namesakes_are_told_apart():
    picture = Picture(tb.draw(leaf(2.0, "w") * leaf(3.0, "w")))
    assert arrows(picture, "w#1", "multiply") == [["× w#2", "3"]]


def test_a_step_with_several_results_has_the_general_rule():
    head, tail = np.split(leaf([1.0, 2.0], "x"), 2)
    assert arrows(Picture(tb.draw(head * tail)), "x", "split") == [["g · ∂v1/∂x"]]


def test_results_are_counted_as_they_were_made_not_as_they_are_used():
    a, b, c = np.split(leaf([1.0, 2.0, 3.0], "x"), 3)
    tape = TapeSteps([(b.exp() * a + c).node])
    terms = terms_for(symbols_for(tape.steps))
    assert [terms[piece.node].text for piece in (a, b, c)] == ["v1[0]", "v1[1]", "v1[2]"]


def test_a_leaf_is_drawn_after_its_own_backward():
    x = leaf(3.0, "x")
    x.backward()
    assert Picture(tb.draw(x)).texts == ["x", "value", "3", "grad", "1"]


def test_matrices_show_the_rule():
    x, w, b = leaf(np.ones((9, 4)), "x"), leaf(np.ones((4, 5)), "W"), leaf(np.ones(5), "b")
    picture = Picture(tb.draw((x @ w + b).sum(), backward=True))
    assert arrows(picture, "x", "matmul") == [["g @ Wᵀ"]]
    assert arrows(picture, "W", "matmul") == [["xᵀ @ g"]]
    assert arrows(picture, "b", "add") == [["sum(g, axis=0)"]]


def test_the_formula_is_the_ops_own_rule_even_if_that_is_wrong():
    wrong = tb.primitive(np.sin, lambda g, out, x: g * (7 + x), name="wrong")
    assert arrows(Picture(tb.draw(wrong(leaf(2.0, "x")))), "x", "wrong") == [["× (7 + x)", "9"]]


@pytest.mark.parametrize("rule", [lambda g: np.clip(g, -0.5, 0.5), lambda g: np.maximum(g, 0)])
def test_a_rule_that_is_not_linear_in_the_gradient_has_no_local_derivative(rule):
    gate = tb.primitive(np.copy, lambda g, out, x: rule(g), name="gate")
    ((formula,),) = arrows(Picture(tb.draw(gate(leaf(2.0, "x")))), "x", "gate")
    assert formula.startswith(("g · ∂", "maximum(g, 0)"))


def test_a_rule_that_takes_only_arrays_still_gives_its_number():
    cube = tb.primitive(lambda x: x**3, lambda g, out, x: g * 3 * float(x) ** 2, name="cube")
    assert arrows(Picture(tb.draw(cube(leaf(2.0, "x")))), "x", "cube")[0][1] == "12"


SHAPED = [
    lambda x, y: x @ y,
    lambda x, y: x.T * y.sum(0),
    lambda x, y: x / (y - 2) ** -3,
    tb.composite(lambda x, y: (x @ y).sum(), "f"),
    tb.composite(lambda x, y: -(x - y) * (x @ (y * x)).sum(0), "f"),
    tb.composite(lambda x, y: (x + y.sum(0)).mean(), "f"),
    tb.composite(lambda x, y: (x + y).sum(1), "f"),
    tb.composite(lambda x, y: (x * y).mean(1), "f"),
    tb.composite(lambda x, y: (x * y).max(1), "f"),
    tb.composite(lambda x, y: x * y.sum(1, keepdims=True), "f"),
    tb.composite(lambda x, y: (x * y).reshape(9), "f"),
    nn.mse_loss,
]
ELEMENTWISE = sorted(
    (op for op in ops.PRIMITIVES if op.kind == "elementwise" and op.rules), key=str
)


def value_of(formula, known):
    python = formula.replace("×", "*").replace("−", "-").replace("ᵀ", ".T")
    functions = vars(np) | {"broadcast": lambda a: np.broadcast_to(a, (3, 3))}
    return eval(python, functions | known)


@pytest.mark.parametrize(
    "function",
    SHAPED + [op for op in ELEMENTWISE if op not in (ops.where, ops.select, ops.keep, ops.astype)],
)
def test_a_formula_computes_what_backward_does(function):
    count = len(function.rules) if function in ELEMENTWISE else 2
    low = 1.1 if function is ops.arccosh else 0.1
    given = [leaf(rng.uniform(low, low + 0.8, (3, 3)), name) for name in "xy"[:count]]
    result = function(*given)
    tape = TapeSteps([result.node])
    terms = terms_for(symbols_for(tape.steps))
    known = {term.text: tape.value(node) for node, term in terms.items()}
    step, g = tape.steps[-1], rng.normal(size=result.shape)
    _, contributions = rerun(tape, step, terms, g, "g")
    assert len(contributions) == len(step.sources)
    wanted = {share.node for share in contributions}
    true = tb.core.backward.backpropagate(result.node, g, wanted=wanted)
    for node, term, value in contributions:
        np.testing.assert_allclose(value, true[node], rtol=1e-12)
        written = np.broadcast_to(value_of(term.text, known | {"g": g}), node.shape)
        np.testing.assert_allclose(written, true[node], rtol=1e-3 if count == 2 else 1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_the_picture_is_the_same_after_backward(seed):
    loss = Tangle(np.random.default_rng(seed), 1)(leaf(rng.normal(size=(2, 3)), "x")).sum()
    before = tb.draw(loss, backward=True).source
    loss.backward()
    assert tb.draw(loss, backward=True).source == before
    with pytest.raises(RuntimeError, match="freed"):
        loss.backward()


def test_gradients_that_have_piled_up_are_not_passed_off_as_this_losss():
    x = leaf(3.0, "x")
    for _ in range(2):
        loss = (x * x).sin()
        loss.backward()
    picture = Picture(tb.draw(loss))
    assert picture.node("x").texts[-1] == number(12 * np.cos(9))
    assert "grad" not in picture.node("multiply").texts
    assert "present .grad" in " ".join(picture.texts)


def test_an_op_that_does_not_repeat_itself_gets_no_false_numbers():
    noisy = tb.primitive(lambda x: x + rng.random(), lambda g, out, x: g, name="noisy")
    loss = noisy(leaf(1.0, "x")).exp()
    loss.backward()
    assert Picture(tb.draw(loss)).node("noisy").texts == ["noisy"]


@pytest.mark.parametrize("key", [slice(None), 0])
def test_backward_keeps_no_large_array_alive_even_through_a_view(key):
    data = tb.Tensor(np.ones((1000, 3)))
    watched = weakref.ref(data.value)
    loss = (data[key] * leaf(np.ones(3), "w")).sum()
    loss.backward()
    del data
    gc.collect()
    assert watched() is None and loss.node.inputs is None


def test_a_list_of_losses_keeps_only_the_latest_batches_alive():
    w, losses, batches = leaf(np.ones(3), "w"), [], []
    for _ in range(300):
        x = tb.Tensor(np.ones(3))
        batches.append(weakref.ref(x.value))
        losses.append((w * x).sum())
        losses[-1].backward()
    assert [batch() is not None for batch in batches] == [False] * 44 + [True] * 256


def test_a_loss_keeps_its_numbers_while_later_ones_come_and_go():
    loss, weights = neuron()
    loss.backward()
    for _ in range(300):
        weights[0].sum().backward()
    assert "value" in Picture(tb.draw(loss)).node("add").texts


def test_a_large_graph_has_bare_arrows():
    picture = Picture(tb.draw(nn.MLP([4, 6, 3])(np.ones((9, 4))).sum()))
    assert not any(edge.texts for edge in picture.edges)


def neurons(picture):
    return {node.id: node.texts for node in picture.nodes}


def test_a_worked_step_has_the_hand_derived_numbers():
    model, x, y = bp_networks.XorNetwork(), np.array([[1.0, 0.5]]), np.array([[1.0]])
    net = model.state_dict()
    layers = hand_derived.forward(net, x)
    picture = Picture(tb.draw(model, row=x[0], target=1))
    shown = neurons(picture)
    for i, (a, delta) in enumerate(
        zip(layers, hand_derived.deltas(net, layers, y), strict=True), 1
    ):
        for j in range(a.size):
            z, *others = (float(line[2:]) for line in shown[f"n{i}_{j}"])
            assert 1 / (1 + np.exp(-z)) == pytest.approx(a[0, j], rel=5e-3)
            assert others == pytest.approx([a[0, j], delta[0, j]], rel=5e-4, abs=5e-6)
    assert f"Loss L = {hand_derived.loss(net, x, y):.4g}." in " ".join(picture.texts)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("sizes", [[1, 1], [2, 2, 2], [4, 6, 3], [6, 1, 7]])
def test_a_small_network_has_each_weight_written_on_its_line(sizes):
    model = nn.MLP(sizes, seed=0)
    picture = Picture(tb.draw(model, row=np.ones(sizes[0]), target=np.ones(sizes[-1])))
    shown = neurons(picture)
    for i, layer in enumerate(model[::2]):
        for (end, start), weight in np.ndenumerate(layer.weight.numpy()):
            assert shown[f"w{i}_{start}_{end}"] == [number(weight, 3)]
        assert shown[f"w{i}_bias_0"] == [number(layer.bias[0].item(), 3)]
    picture.nodes = [node for node in picture.nodes if node.id[0] == "w" or node.id[2] == "_"]
    assert not picture.overlaps()


def test_a_tied_or_penalised_weight_is_said_to_sum_its_uses():
    class Tied(nn.Module):
        def __init__(self):
            self.w = nn.Parameter(np.ones((2, 1)))

        def forward(self, x):
            return (x @ self.w).tanh() @ self.w.T

    def says_so(model, **options):
        texts = Picture(tb.draw(model, row=[1, 2], target=[1, 2], **options)).texts
        return "A weight that is used more than once gets the sum over its uses." in texts

    plain = nn.MLP([2, 1, 2])
    assert says_so(Tied()) and not says_so(plain)
    assert says_so(plain, loss=lambda p, y: nn.mse_loss(p, y) + (plain[0].weight ** 2).sum())


def test_a_class_and_its_loss():
    model, row = nn.MLP([2, 3], seed=0), [1.0, -2.0]
    shown = neurons(Picture(tb.draw(model, row=row, target=2, loss=nn.cross_entropy)))
    deltas = nn.softmax(model(np.array(row))).numpy() - [0, 0, 1]
    assert [shown[f"n1_{j}"][2] for j in range(3)] == [f"δ {delta:.4g}" for delta in deltas]
    assert shown["name1_2"] == ["y3", "target"]


def test_a_row_alone_shows_the_forward_pass_and_other_models_their_graph():
    assert len(neurons(Picture(tb.draw(nn.Linear(1, 1), row=2)))["n1_0"]) == 2
    picture = Picture(tb.draw(nn.GRUCell(2, 1), row=[1, 2], target=[1]))
    assert "grad" in picture.node("bias_ih").texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 1}, "needs a row and its target"),
        ({"row": [1, 2], "loss": nn.mse_loss}, "needs a row and its target"),
        ({"row": [1, 2, 3]}, r"fails on a row of shape \(3,\)"),
        ({"row": [1, 2], "target": 1}, "3 outputs.*cross_entropy"),
        ({"row": [1, 2], "input_shape": (1, 2)}, "not both"),
        ({"row": [1, 2], "target": [1, 2, 3], "loss": np.subtract}, "one number"),
    ],
)
def test_a_bad_example_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tb.draw(nn.Linear(2, 3), **options)
