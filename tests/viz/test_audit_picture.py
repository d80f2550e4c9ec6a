import itertools
import math

import numpy as np
import pytest

import tinygrad_bp as tb
from models import bp_networks
from models import hand_derived as by_hand
from tests.viz.svg import Picture
from tinygrad_bp import nn
from tinygrad_bp.auditing.report import AuditReport
from tinygrad_bp.viz.diagram import VERMILION

own_add = tb.primitive(np.hypot, lambda g, c, a, b: g * a / c, name="add")


def first_fault(picture):
    return [node.texts[1] for node in picture.nodes if "FIRST FAULT" in node.texts]


@pytest.mark.parametrize(
    ("rule", "verdicts", "first"),
    [
        (by_hand.exact_step, ["ok", "ok", "ok"], []),
        (by_hand.published_score_step, ["ok", "ok", "missing-derivative"], ["W3"]),
        (by_hand.published_iris_step, ["zero", "zero", "ok"], ["W2"]),
    ],
)
def test_each_weight_shows_its_verdict(rule, verdicts, first):
    rng = np.random.default_rng(0)
    x, y = rng.random((6, 5)), rng.random((6, 3))
    report = tb.audit(
        bp_networks.IrisNetwork().state_dict(),
        loss=lambda net: by_hand.loss(net, x, y),
        step=lambda net, lr: rule(net, x, y, lr),
    )
    picture = Picture(tb.draw(report))
    weights = [node for node in picture.nodes if "parameter" in node.classes]
    assert [node.texts[-1] for node in weights] == verdicts
    assert [node.shape["stroke"] == VERMILION for node in weights] == [v != "ok" for v in verdicts]
    assert first_fault(picture) == first
    assert picture.titles("op").count("matmul") == 3
    assert picture.titles("op").count("1 / (1 + exp(−z))") == 3
    assert picture.node("loss").texts == ["loss", "sum(z ** 2) / 2"]
    assert all(reason in " ".join(picture.texts) for reason in report.reasons.values())


def test_a_loss_with_no_graph_is_one_step():
    report = tb.audit(
        {"a": np.ones(1), "b": np.ones(1)},
        loss=lambda net: math.exp(net["a"][0] * net["b"][0]),
        gradients=lambda net: {"a": np.zeros(1), "b": net["a"] * np.exp(net["a"] * net["b"])},
    )
    picture = Picture(tb.draw(report))
    assert report.loss is None and picture.titles("op") == ["loss"]
    assert first_fault(picture) == ["a"] and picture.node("b").texts == ["b", "ok"]


def test_folding_keeps_the_faults_and_counts_the_rest():
    h = tb.Tensor(1.0)
    for i in range(500):
        h = h * tb.Tensor(1.0, requires_grad=True, name=f"w{i}")
    verdicts = {f"w{i}": "ok" for i in reversed(range(500))} | {
        "w250": "sign",
        "w9": "inconclusive",
    }
    report = AuditReport(verdicts, dict.fromkeys(verdicts, ""), [], "autograd", h)
    picture = Picture(tb.draw(report, max_nodes=40))
    assert first_fault(picture) == ["w250"]
    assert f"{499 - len(picture.titles('parameter'))} ok, 1 inconclusive" in picture.texts


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda z: (-z) ** 2, "(−z) ** 2"),
        (lambda z: -(z**2), "−(z ** 2)"),
        (lambda z: 3 * (1 - z.tanh()), "3 × (1 − tanh(z))"),
        (lambda z: np.maximum(z + 1, 0), "maximum(z + 1, 0)"),
        (lambda z: (z.exp() + 1).log() / 2, "log(exp(z) + 1) / 2"),
        # A user's function may have the name of an operator, and another meaning.
        (lambda z: tb.composite(np.tanh, "negative")(z) ** 2, "negative(z) ** 2"),
        (lambda z: own_add(z.exp(), 1) / 2, "add(exp(z), 1) / 2"),
    ],
)
def test_a_run_of_steps_reads_as_the_formula_that_it_computes(function, formula):
    loss = function(tb.Tensor(1.0, requires_grad=True, name="w"))
    report = AuditReport({"w": "ok"}, {"w": ""}, [], "autograd", loss)
    assert Picture(tb.draw(report)).node("loss").texts == ["loss", formula]


def test_a_reduction_says_its_axis():
    w = tb.Tensor(np.ones((2, 2)), requires_grad=True, name="w")
    report = AuditReport({"w": "ok"}, {"w": ""}, [], "autograd", w.mean(1).max())
    assert Picture(tb.draw(report)).node("loss").texts == ["loss", "max(mean(z, axis=1))"]


def one_number_at_a_time(rows, sizes, activate):
    names = [(f"W{i}", f"b{i}") for i in range(1, len(sizes))]
    weights = {}
    for (w, b), shape in zip(names, itertools.pairwise(sizes), strict=True):
        weights |= {n: tb.Tensor(np.ones(s), True, name=n) for n, s in [(w, shape), (b, shape[1])]}
    loss = 0
    for a in np.random.default_rng(0).random((rows, sizes[0])):
        for (w, b), size in zip(names, sizes[1:], strict=True):
            sums = (sum(x * weights[w][i][j] for i, x in enumerate(a)) for j in range(size))
            a = [activate(total + weights[b][j]) for j, total in enumerate(list(sums))]
        loss += sum((p - 1) ** 2 for p in a)
    verdicts = dict.fromkeys(reversed(weights), "ok") | {"W1": "sign"}
    return AuditReport(verdicts, dict.fromkeys(verdicts, ""), [], "autograd", loss)


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize(
    ("activate", "formula"),
    [(lambda z: 1 / (1 + np.exp(-z)), "1 / (1 + exp(−z))"), (np.tanh, "tanh")],
)
def test_code_that_goes_element_by_element_shows_its_layers(rows, activate, formula):
    picture = Picture(tb.draw(one_number_at_a_time(rows, [3, 4, 5, 2], activate)))
    assert sorted(picture.titles("op")) == ["a1", "a2", "loss", "z1", "z2", "z3"]
    assert picture.node("a2").texts == ["a2", "layer 2:", formula, f"{5 * rows} numbers"]
    for i in "123":
        assert picture.between(f"W{i}", f"z{i}") and picture.between(f"b{i}", f"z{i}")
    assert len(picture.edges) == 11 and first_fault(picture) == ["W1"]


def test_a_relu_written_as_a_branch_leaves_each_weight_in_its_layer():
    signs = itertools.cycle([False] * 4 + [True] * 18)  # the first row's hidden layer is all off
    report = one_number_at_a_time(2, [3, 4, 5, 2], lambda z: z if next(signs) else 0.0)
    picture = Picture(tb.draw(report))
    for i in "123":
        assert [bool(picture.between(f"W{i}", f"z{j}")) for j in "123"] == [i == j for j in "123"]


def test_rolling_up_never_hides_a_verdict():
    model = nn.MLP([4] * 7, bias=False)
    verdicts = dict.fromkeys(reversed(model.state_dict()), "ok") | {"4.weight": "zero"}
    for name, parameter in model.named_parameters():
        parameter.name = name
    loss = model(np.ones((9, 4))).sum()
    report = AuditReport(verdicts, dict.fromkeys(verdicts, ""), [], "autograd", loss)
    picture = Picture(tb.draw(report))
    assert len(picture.titles("parameter")) == 6 and first_fault(picture) == ["4.weight"]
