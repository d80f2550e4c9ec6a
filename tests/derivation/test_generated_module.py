"""The generated module gives backward's gradients on fresh inputs, with nothing but NumPy."""

import ast
import itertools

import numpy as np
import pytest

import tinygrad_bp as tb
from models import attention, autoencoder, cnn, hand_derived, ode, recurrent, residual_mlp, vae
from models import gaussian_process as process
from models import physics_informed as physics
from models.bp_networks import GradeNetwork, IrisNetwork, ScoreNetwork, XorNetwork
from scripts.check_derive import TOLERANCE, errors, random_trials, trial
from tests.derivation.networks import NETWORKS, Leaves
from tinygrad_bp import nn

rng = np.random.default_rng(0)


def function_of(derivation):
    exec(derivation.source, scope := {})
    return scope["gradients"]


def failures(trials, tolerance=TOLERANCE):
    return {title: e for title, e in errors(trials).items() if isinstance(e, str) or e > tolerance}


def trial_of(title, network, leaves):
    network(leaves)
    return trial(title, lambda: network(leaves), leaves, leaves.fresh())


def test_random_programs():
    trials = list(itertools.islice(random_trials(0), 150))
    assert failures(trials) == {} and not any(each.unnamed for each in trials)


def test_networks():
    trials = [trial_of(name, f, Leaves()) for name, f in NETWORKS.items()]
    assert failures(trials) == {} and not any(each.unnamed for each in trials)


def test_the_comparison_notices_a_fault():
    right = trial_of("relu", NETWORKS["relu"], Leaves())
    wrong = right._replace(title="wrong", source=right.source.replace("z1 > 0", "z1 < 0"))
    ours = right._replace(title="ours", source=f"import tinygrad_bp\n{right.source}")
    assert failures([right, wrong, ours]).keys() == {"wrong", "ours"}


def gallery():
    """Each model with its loss."""

    def classifier(shape, classes):
        return lambda m, v: nn.cross_entropy(m(v.data("x", 4, *shape)), v.labels(classes, 4))

    def reversal(model, v):
        digits = v.labels(attention.DIGITS, 2, attention.LENGTH)
        return nn.cross_entropy(model(digits), digits[:, ::-1])

    def oscillator(position, v):
        t, velocity = v.data("t", 5, 1), physics.rate_of(position)
        return (((physics.rate_of(velocity)(t) + 2 * velocity(t)) / 100 + position(t)) ** 2).mean()

    points = rng.normal(size=(6, 2))
    return {
        "residual_mlp": (residual_mlp.build(2, 2, 8), classifier([2], 2)),
        "cnn": (cnn.network(), classifier([1, 8, 8], 10)),
        "cnn in eval": (cnn.network().eval(), classifier([1, 8, 8], 10)),
        "attention": (attention.Transformer(), reversal),
        "physics_informed": (physics.Position(), oscillator),
        "vae": (vae.VAE(9), lambda m, v: m(v.data("x", 4, 9)).mean()),
        "autoencoder": (
            autoencoder.Autoencoder(9),
            lambda m, v: nn.mse_loss(m(v.data("x", 4, 9)), v["x"]),
        ),
        "recurrent": (
            recurrent.Recurrent(2, 1),
            lambda m, v: nn.huber_loss(m(v.data("x", 4, 8, 2)), v.data("y", 4, 1)),
        ),
        "clipped_gradients": (
            nn.MLP([2, 16, 1], "tanh"),
            lambda m, v: nn.mse_loss(m(v.data("x", 2)), v.data("y", 1)),
        ),
        "ode": (
            ode.Populations(ode.RATES),
            lambda m, v: nn.mse_loss(m(v.data("x", 2) + 1).log(), v.data("y", ode.STEPS, 2)),
        ),
        "gaussian_process": (
            nn.Identity(),
            lambda m, v: process.negative_log_likelihood(
                v.weight("logs", 3), points, v.data("y", 6)
            ),
        ),
    }


def test_the_gallery(monkeypatch):
    monkeypatch.setattr(ode, "STEPS", 8)  # of 200, which would take ten seconds

    def model_trial(title, model, loss):
        leaves, state = Leaves(), model.named_tensors()
        members = (x for _, part in model.named_modules() for x in vars(part).values())
        streams = {x.state: x.state.numpy() for x in members if isinstance(x, tb.random.Generator)}

        def loss_of():
            for stream, start in streams.items():  # so that each pass makes the same draws
                stream.assign(start)
            return loss(model, leaves)

        loss_of()
        floats = {name: t for name, t in state.items() if t.dtype.kind == "f"}
        fresh = {name: t.numpy() * rng.uniform(0.8, 1.2, t.shape) for name, t in floats.items()}
        return trial(title, loss_of, leaves | floats, leaves.fresh() | fresh)

    nn.manual_seed(0)
    trials = [model_trial(title, *case) for title, case in gallery().items()]
    assert failures(trials) == {}
    # Their draws, and the arrays that they make with NumPy.
    assert {each.title for each in trials if each.unnamed} == {
        "cnn",
        "vae",
        "recurrent",
        "gaussian_process",
    }


@pytest.mark.parametrize("network", [ScoreNetwork, GradeNetwork, XorNetwork, IrisNetwork])
def test_the_reference_networks_agree_with_backprop_by_hand(network):
    model, one_hot = network(), network is GradeNetwork

    def batch():
        x, y = rng.random((12, model.sizes[0])), rng.random((12, model.sizes[-1]))
        return x, np.eye(5)[y.argmax(1)] if one_hot else y

    x, y = batch()
    derivation = tb.derive(model.loss(model(x), y))
    net, (x, y) = network(seed=1).state_dict(), batch()
    loss, gradients = function_of(derivation)(x=x, y=y, **net)
    assert loss == pytest.approx(hand_derived.loss(net, x, y, one_hot), abs=1e-13)
    expected = hand_derived.gradients(net, x, y, one_hot)
    assert gradients.keys() == expected.keys()
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient, expected[name], 0, 1e-13, strict=True)


def test_the_score_networks_module_is_short():
    model = ScoreNetwork()
    source = tb.derive(model.loss(model(rng.random((150, 5))), rng.random((150, 1)))).source
    assert len([line for line in source.splitlines() if line]) <= 22
    assert "def gradients(x, W1, W2, W3, y, **leaves):" in source
    assert "delta2 = delta3 @ W3.T * a2 * (1 - a2)" in source


@pytest.mark.parametrize("name", NETWORKS)
def test_no_line_is_dead(name):
    tree = ast.parse(tb.derive(NETWORKS[name](Leaves())).source)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    assert {node.id for node in names} == read


def test_a_discarded_branch_cannot_send_back_nan():
    def network(v):
        y = v.data("y", 6, 3)
        error = np.sqrt((v.data("x", 6, 5) - 0.5) @ v.weight("W", 5, 3)) - y
        return np.where(abs(error) < np.inf, error**2, 0).sum()

    with np.errstate(invalid="ignore"):
        made = trial_of("where", network, Leaves())
    assert ((made.inputs["x"] - 0.5) @ made.inputs["W"] < 0).any()
    assert np.isfinite(made.gradients["W"]).all() and failures([made]) == {}


@pytest.mark.parametrize("name", ["cross_entropy", "bce_with_logits", "softplus", "logsumexp"])
def test_large_logits_do_not_overflow(name):
    leaves = Leaves()
    NETWORKS[name](leaves)
    fresh = {key: x * 1000 if key[0] == "W" else x for key, x in leaves.fresh().items()}
    assert failures([trial(name, lambda: NETWORKS[name](leaves), leaves, fresh)]) == {}


def test_targets_need_not_sum_to_one_as_the_first_did():
    leaves = Leaves()
    NETWORKS["one_hot"](leaves)
    fresh = {"y": rng.random((6, 3))}
    assert failures([trial("soft", lambda: NETWORKS["one_hot"](leaves), leaves, fresh)]) == {}


def test_float32_stays_float32():
    model = nn.MLP([3, 4, 2], "leaky_relu", seed=0, dtype=np.float32)
    x = rng.normal(size=(5, 3)).astype(np.float32)
    derivation = tb.derive(loss := nn.cross_entropy(model(x), np.array([0, 1, 1, 0, 1])))
    loss.backward()
    gradients = function_of(derivation)(**derivation.values)[1]
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(gradients[name], weight.grad.numpy(), 0, 1e-6, strict=True)


def test_other_shapes_and_misspelt_names_are_refused():
    model = nn.MLP([3, 1], seed=0)
    gradients = function_of(tb.derive(model(rng.random((4, 3))).mean()))
    with pytest.raises(ValueError, match=r"x \(4, 3\)"):
        gradients(x=np.ones((5, 3)), **model.state_dict())
    with pytest.raises(TypeError, match="'x'"):
        gradients(X=np.ones((4, 3)), **model.state_dict())


@pytest.mark.parametrize("wrong", [-1, 3])
@pytest.mark.parametrize("name", ["words", "labels"])
def test_an_index_or_a_label_out_of_range_is_refused(name, wrong):
    words, labels = tb.Tensor([0, 1], name="words"), tb.Tensor([2, 1], name="labels")
    derivation = tb.derive(nn.cross_entropy(nn.Embedding(3, 3)(words), labels))
    with pytest.raises(ValueError, match="is outside 0 to 2"):
        function_of(derivation)(**derivation.values | {name: np.array([0, wrong])})


def test_each_gradient_is_an_array_of_its_own():
    a, b, c = (tb.Tensor(np.ones(3), True, name=name) for name in "abc")
    derivation = tb.derive(((a + b) ** 3).sum() + c.sum())
    gradients = function_of(derivation)(a=np.ones(3), b=np.ones(3), c=np.ones(3))[1]
    for gradient in gradients.values():
        gradient *= 2
    assert [gradients[name][0] for name in "abc"] == [24, 24, 2]
