"""The four networks against their hand-derived deltas, and both against the golden numbers.

In reference/, `published` and `sum_restored` come from the tutorials' own code, and the rest from
PyTorch in float64.
"""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import tinygrad_bp as tb
from models import bp_networks, hand_derived
from tinygrad_bp.training.metrics import band_accuracy

NETWORKS = {
    "score": bp_networks.ScoreNetwork,
    "grade": bp_networks.GradeNetwork,
    "xor": bp_networks.XorNetwork,
    "iris": bp_networks.IrisNetwork,
}


def golden(name):
    data = json.loads((Path(__file__).parent / f"reference/{name}_net.json").read_text("utf-8"))
    x, y = np.array(data["x"], float), np.array(data["y"], float)
    model = NETWORKS[name]()
    model.load_state_dict(data["weights"])
    return data, model, bp_networks.with_ones(x) if name == "iris" else x, y


def assert_close(found, expected, tolerance):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = ([np.ravel(side[key]) for key in expected] for side in (found, expected))
        found, expected = np.concatenate(found), np.concatenate(expected)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def by_autograd(model, x, y):
    sums = model.pre_activations(x)
    for z in sums:
        z.retain_grad()
    output = model.output(sums[-1])
    loss = model.loss(output, y)
    loss.backward()
    return {
        "output": output.numpy(),
        "loss": loss.item(),
        "deltas": {f"d{i}": z.grad.numpy() for i, z in enumerate(sums, 1)},
        "gradients": {name: w.grad.numpy() for name, w in model.named_parameters()},
    }


def by_hand(net, x, y, one_hot):
    layers = hand_derived.forward(net, x, one_hot)
    deltas = hand_derived.deltas(net, layers, y, one_hot)
    return {
        "output": layers[-1],
        "loss": hand_derived.loss(net, x, y, one_hot),
        "deltas": {f"d{i}": delta for i, delta in enumerate(deltas, 1)},
        "gradients": hand_derived.gradients(net, x, y, one_hot),
    }


@pytest.mark.parametrize("name", NETWORKS)
def test_autograd_hand_and_golden_agree(name):
    data, model, x, y = golden(name)
    if name == "iris":
        data, x, y = data["first_row"], x[:1], y[:1]
    hand = by_hand(model.state_dict(), x, y, name == "grade")
    for key, value in by_autograd(model, x, y).items():
        assert_close(value, hand[key], 1e-12)
        assert_close(value, data[key], 1e-12)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("seed", range(5))
def test_autograd_equals_hand_on_random_inputs(name, seed):
    rng, model = np.random.default_rng(seed), NETWORKS[name](seed)
    rows, outputs = rng.integers(1, 40), model.sizes[-1]
    x = rng.normal(size=(rows, model.sizes[0]))
    y = np.eye(outputs)[rng.integers(0, outputs, rows)] if outputs > 1 else rng.random((rows, 1))
    hand = by_hand(model.state_dict(), x, y, name == "grade")
    for key, value in by_autograd(model, x, y).items():
        assert_close(value, hand[key], 1e-12)


def test_iris_starts_from_the_tutorials_weights():
    assert_close(bp_networks.IrisNetwork().state_dict(), golden("iris")[0]["weights"], 1e-15)


@pytest.mark.parametrize("name", ["score", "xor"])
def test_the_published_score_rule(name):
    data, model, x, y = golden(name)
    net, expected, losses, accuracies = model.state_dict(), data["published"], [], []
    for epoch in range(200):
        losses.append(hand_derived.loss(net, x, y))
        accuracies.append(band_accuracy(hand_derived.forward(net, x)[-1], y).item())
        hand_derived.published_score_step(net, x, y, model.settings.lr)
        if epoch == 0:
            assert_close(net, expected["after_1_epoch"], 1e-9)
    assert_close(net, expected["after_200_epochs"], 1e-9)
    assert_close(losses, expected["losses"], 1e-9)
    assert_close(accuracies, expected["band_accuracies"], 1e-9)


@pytest.mark.parametrize("rule", ["published", "sum_restored", "exact"])
def test_the_iris_rules(rule):
    data, model, x, y = golden("iris")
    net = model.state_dict()
    step = functools.partial(hand_derived.published_iris_step, sum_restored=rule != "published")
    step = hand_derived.exact_step if rule == "exact" else step
    for count, row in enumerate([*range(len(x))] * 20):
        step(net, x[[row]], y[[row]], model.settings.lr)
        if count == 0 and rule != "exact":
            assert_close(net, data[rule]["after_first_row"], 1e-9)
    assert_close(net, data[rule]["after_20_epochs"], 1e-9)


@pytest.mark.parametrize("backend", ["eager", "numpy", "native"])
@pytest.mark.parametrize(("name", "epochs"), [("score", 200), ("xor", 200), ("iris", 20)])
def test_fit_follows_the_exact_trajectory(name, epochs, backend):
    data, model, x, y = golden(name)
    history = tb.fit(
        model,
        x,
        y,
        loss=model.loss,
        optimizer=tb.optim.SGD(model.parameters(), model.settings.lr),
        epochs=epochs,
        batch_size=model.settings.batch_size,
        shuffle=False,
        backend=backend,
    )
    assert_close(model.state_dict(), data["exact"][f"after_{epochs}_epochs"], 1e-9)
    if name != "iris":
        assert_close(history.loss, data["exact"]["losses"], 1e-9)
