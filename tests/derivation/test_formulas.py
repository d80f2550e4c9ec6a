"""The formulas are true, and read as a textbook's do."""

import contextlib
import inspect
import io
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser

import tinygrad_bp as tb
from models import hand_derived
from models.bp_networks import GradeNetwork, IrisNetwork, ScoreNetwork, XorNetwork
from scripts.check_derive import random_loss
from tests.derivation.networks import EXACT_GELU, NETWORKS, Leaves
from tests.derivation.reader import evaluated
from tinygrad_bp import nn

rng = np.random.default_rng(0)


def lines_of(loss):
    return [line.text for line in tb.derive(loss).lines]


def assert_true(loss_of, leaves, fresh):
    """Numbers are shown to six digits, so that is how far the text can agree with backward."""
    derivation = tb.derive(loss_of())
    for name, value in fresh.items():
        leaves[name].assign(value)
    (loss := loss_of()).backward()
    values = evaluated(derivation, {name: leaf.numpy() for name, leaf in leaves.items()})
    expected = {f"∂L/∂{name}": x.grad for name, x in leaves.items() if x.grad is not None}
    for name, tensor in (expected | {"L": loss}).items():
        np.testing.assert_allclose(values[name], tensor.numpy(), 2e-5, 2e-5, err_msg=name)


@pytest.mark.parametrize("name", [*NETWORKS, "exact_gelu"])
def test_the_text_is_true(name):
    network, leaves = NETWORKS.get(name, EXACT_GELU), Leaves()
    network(leaves)
    assert_true(lambda: network(leaves), leaves, leaves.fresh())


def test_so_is_that_of_random_programs():
    judged = 0
    for seed in range(240):
        try:
            with np.errstate(all="raise"):  # formulas leave out the guards against poles
                case = random_loss(seed)
                if case and all(np.isfinite(x).all() for x in case[2].values()):
                    assert_true(*case)
                    judged += 1
        except FloatingPointError:
            continue
    assert judged > 50


def with_repeats(seed, leaves):
    """A smooth loss in which values are computed again: alike, in another order, or as a copy."""
    draw = np.random.default_rng(seed)
    x, w, b = leaves.data("x", 3, 3), leaves.weight("W", 3, 3), leaves.weight("b", 3)
    twins = [
        (lambda h: h @ w + b, lambda h: b + h @ w),
        (lambda h: h @ w, lambda h: (w.T @ h.T).T),
        (lambda h: np.tanh(h) * b, lambda h: b * np.tanh(h)),
        (nn.sigmoid, lambda h: 1 / (1 + np.exp(-h))),
        (nn.softmax, lambda h: np.exp(h) / np.exp(h).sum(1, keepdims=True)),
        (nn.softmax, nn.log_softmax),
        (lambda h: nn.relu(h - 0.1), lambda h: nn.relu(-0.1 + h)),
        (lambda h: h * 1, lambda h: h + 0),
        (lambda h: np.exp(h / 4), lambda h: h / h.sum(1, keepdims=True).exp()),
    ]
    values = [np.tanh(x @ w)]
    for _ in range(4):
        h, pair = np.tanh(values[draw.integers(len(values))]), twins[draw.integers(len(twins))]
        values += [pair[choice](h) for choice in draw.integers(2, size=2)]
    for number in np.flatnonzero(draw.random(len(values)) < 0.3):
        values[number].name = f"k{number}"
    parts = (h @ w if draw.random() < 0.6 else h for h in values)
    return sum(np.sin(number * part).sum() for number, part in enumerate(parts, 1))


def assert_labels_true(derivation, inputs):
    """What is called ∂L/∂z is the slope of the printed L, when the printed z is nudged."""
    text, values = str(derivation), evaluated(derivation, inputs)
    claims = re.findall(r"(?m)^  (δ\w+) = .*  ∂L/∂(\w+)$", text)
    claims += [(name, name[4:]) for name in values if name.startswith("∂L/∂")]
    for slope, name in claims:
        step = 1e-6 * rng.normal(size=values[name].shape)
        if name in inputs:
            ends = [evaluated(derivation, inputs | {name: inputs[name] + x}) for x in (step, -step)]
        else:
            ends = [evaluated(derivation, inputs, {name: x}) for x in (step, -step)]
        change = (ends[0]["L"] - ends[1]["L"]) / 2
        assert change == pytest.approx(np.sum(values[slope] * step), 1e-4, 1e-11), f"{name}\n{text}"
    return len(claims)


@pytest.mark.parametrize("seed", range(25))
def test_labels_are_true_when_a_value_is_computed_twice(seed):
    leaves = Leaves()
    derivation = tb.derive(with_repeats(seed, leaves))
    assert assert_labels_true(derivation, {name: x.numpy() for name, x in leaves.items()}) > 2
    assert_true(lambda: with_repeats(seed, leaves), leaves, leaves.fresh())


def test_a_model_that_runs_twice_is_written_once():
    model, (x, y) = nn.MLP([2, 3, 2], "tanh", seed=0), rng.random((2, 5, 2))
    lines = lines_of(nn.mse_loss(model(x), y) + 0.1 * abs(model(x)).sum())
    assert "δ2 = 0.1 sign(z2) + (z2 − y) / 5" in lines and "∂L/∂W2 = δ2ᵀ a1" in lines


def test_the_score_network():
    model = ScoreNetwork()
    derivation = tb.derive(model.loss(model(rng.random((12, 5))), rng.random((12, 1))))
    assert [line.text for line in derivation.lines[-9:]] == [
        "z3 = a2 W3",
        "a3 = σ(z3)",
        "L = Σ((a3 − y)²) / 2",
        "δ3 = (a3 − y) ⊙ a3 ⊙ (1 − a3)",
        "∂L/∂W3 = a2ᵀ δ3",
        "δ2 = (δ3 W3ᵀ) ⊙ a2 ⊙ (1 − a2)",
        "∂L/∂W2 = a1ᵀ δ2",
        "δ1 = (δ2 W2ᵀ) ⊙ a1 ⊙ (1 − a1)",
        "∂L/∂W1 = xᵀ δ1",
    ]
    assert re.search(r"\(1 − a2\) +12×10 +∂L/∂z2\n", str(derivation))
    assert r"\delta_{3} &= \left(a_{3} - y\right) \odot a_{3}" in derivation._repr_latex_()


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("tanh", "δ1 = (δ2 W2ᵀ) ⊙ (1 − a1²)"),
        ("tanh", "∂L/∂b1 = Σ(δ1, axis=0)"),
        ("relu", "δ1 = (δ2 W2ᵀ) ⊙ [z1 > 0]"),
        ("mask", "δ1 = (δ2 W2ᵀ) ⊙ [z1 > 0]"),
        ("leaky_relu", "δ1 = (δ2 W2ᵀ) ⊙ ([z1 > 0] + 0.01 [z1 ≤ 0])"),
        ("where", "δ1 = (δ2 W2ᵀ) ⊙ ([z1 > 0] + 0.1 [z1 ≤ 0])"),
        ("softplus", "δ1 = (δ2 W2ᵀ) ⊙ σ(z1)"),
        ("logaddexp", "δ1 = (δ2 W2ᵀ) ⊙ σ(z1)"),
        ("silu", "δ1 = (δ2 W2ᵀ) ⊙ u1 ⊙ (1 + z1 ⊙ (1 − u1))"),
        ("softmax", "δ1 = p ⊙ (∂L/∂p − Σ((∂L/∂p) ⊙ p, axis=1, keepdims))"),
        ("straight_through", "δ1 = δ2 W2ᵀ"),
        ("l1", "δ2 = sign(z2 − y) / 18"),
        ("bce_with_logits", "δ2 = (σ(z2) − y) / 18"),
        ("bce", "δ2 = (a2 − y) / 18"),
        ("by_hand_bce", "δ2 = (a2 − y) / 18"),
        ("cross_entropy", "L = −Σ(t ⊙ log(p)) / 6"),
        ("cross_entropy", "δ2 = (p − t) / 6"),
        ("nll", "δ2 = (p − t) / 6"),
        ("by_hand", "δ2 = (p − t) / 6"),
        ("one_hot", "δ2 = (p − y) / 6"),
        ("logsumexp", "δ2 = (p − y) / 6"),
        ("any_targets", "δ2 = p ⊙ Σ(y, axis=1, keepdims) − y"),
        ("decay", "∂L/∂W1 = xᵀ δ1 + 0.02 W1"),
        ("columns", "δ1 = (W2ᵀ δ2) ⊙ (1 − a1²)"),
        ("columns", "∂L/∂W1 = δ1 xᵀ"),
        ("neuron", "δ1 = (a1 − y) · a1 · (1 − a1)"),
        ("tied", "∂L/∂W = δ2ᵀ a1 + xᵀ δ1"),
        ("residual", "∂L/∂h1 = ∂L/∂h2 + δ3 W3ᵀ"),
        ("rnn", "∂L/∂W = a2ᵀ δ3 + a1ᵀ δ2 + h0ᵀ δ1"),
        ("attention", "δ3 = pᵀ δ5"),
        ("batched_attention", "δ1 = δ4 z2 / 2"),
    ],
)
def test_it_reads_as_a_textbook_does(name, line):
    assert line in lines_of(NETWORKS[name](Leaves()))


@pytest.mark.parametrize("network", [ScoreNetwork, GradeNetwork, XorNetwork, IrisNetwork])
def test_the_manual_shows_both_rules_as_they_are(network):
    model, width = network(), network.sizes[-1]
    x, y = rng.random((12, model.sizes[0])), np.eye(width)[rng.integers(width, size=12)]
    page = (Path(__file__).parents[2] / "docs/reference-networks.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (.*) \| `(.*)` \| `(.*)` \|$", page)
    wanted = ("all four", network.__name__.removesuffix("Network").lower())
    rows = [row for row in rows if any(word in row[0].lower() for word in wanted)]
    assert {derived for _, _, derived in rows} == set(lines_of(model.loss(model(x), y))[-6:])
    source = inspect.getsource(hand_derived)
    assert all(by_hand.removeprefix("d3 = ") in source for _, by_hand, _ in rows)


def test_a_squared_norm_reads_the_same_at_zero():
    weights = [tb.Tensor(np.full(3, value), requires_grad=True) for value in (0.0, 1.0)]
    at_zero, elsewhere = (lines_of(np.linalg.norm(w) ** 2) for w in weights)
    assert at_zero == elsewhere


def test_a_formula_says_when_it_relies_on_the_targets():
    model, y = GradeNetwork(), np.eye(5)[rng.integers(5, size=12)]
    text = str(tb.derive(model.loss(model(rng.random((12, 5))), y)))
    assert "δ3 = (p − y) / 60" in text and re.search(r"y +12×5 +sums to 1 along axis 1", text)


def test_every_line_is_latex():
    parser, names = MathTextParser("path"), ["gelu", "huber", "ignoring", "lstm", "convolution"]
    for name in [*names, "columns", "embedding", "gaussian", "unit_length"]:
        for line in tb.derive(NETWORKS[name](Leaves())).lines:
            assert parser.parse(f"${line.latex}$").width > 0


def test_explain_gives_a_gradient_with_its_delta():
    model = nn.MLP([3, 4, 2], "tanh", seed=0)
    derivation = tb.derive(nn.mse_loss(model(rng.random((5, 3))), rng.random((5, 2))))
    assert derivation.explain("0.weight") == ["δ1 = (δ2 W2) ⊙ (1 − a1²)", "∂L/∂W1 = δ1ᵀ x"]
    with pytest.raises(KeyError, match=r"2\.bias"):
        derivation.explain("x")


@pytest.mark.parametrize("encoding", ["gbk", "cp1252"])
def test_formulas_can_be_printed_where_stdout_lacks_their_signs(encoding):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)):
        texts = [str(tb.derive(network(Leaves()))) for network in NETWORKS.values()]
    assert [text for text in texts if not text.isascii()] == []
