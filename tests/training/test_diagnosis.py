"""`fit` explains a run that does not learn, and keeps quiet about one that does."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.training.diagnosis import TrainingWarning

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 3))
Y = np.tanh(X @ [[1.0], [-2.0], [0.5]])


def train(model, lr, kind=optim.SGD, y=Y, epochs=30, **options):
    optimizer = kind(model.parameters(), lr)
    options = {"loss": nn.mse_loss, "backend": "eager"} | options
    return tb.fit(model, X, y, optimizer=optimizer, epochs=epochs, **options)


def complaint(model, lr, **options):
    with pytest.warns(TrainingWarning) as caught:
        history = train(model, lr, **options)
    assert [str(warning.message) for warning in caught] == history.diagnoses
    return " ".join(history.diagnoses)


@pytest.mark.parametrize(
    ("lr", "words"), [(0, "rate is 0"), (1e-8, "Raise the learning rate"), (3, "too high")]
)
@pytest.mark.parametrize("batch_size", [None, 10])
def test_a_bad_rate(lr, words, batch_size, capsys):
    assert words in complaint(nn.MLP([3, 4, 1], "tanh", 0), lr, batch_size=batch_size, epochs=12)
    assert capsys.readouterr().out == ""


def test_saturation():
    model = nn.Sequential(nn.MLP([3, 1], seed=0), nn.Sigmoid())
    model.parameters()[1].assign([20.0])
    assert "saturated" in complaint(model, 0.1, y=(Y > 0) * 1.0)


@pytest.mark.parametrize("backend", ["eager", "native"])
def test_a_detached_layer_is_named(backend):
    model = nn.Sequential(nn.Linear(3, 4, seed=0), lambda h: h.detach(), nn.Linear(4, 1, seed=0))
    assert "no gradient reaches 0.weight, 0.bias:" in complaint(model, 0.1, backend=backend)


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
def test_dead_relus_are_named(kind):
    model = nn.MLP([3, 4, 1], "relu", 0)
    model[0].bias.assign(-100.0)
    assert "reaches 0.weight, 0.bias, 2.weight: it is zero" in complaint(model, 0.01, kind=kind)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("noise", "sizes"),
    [(0, [3, 1]), (0.5, [3, 1]), (100, [3, 1]), (0, [3, 5, 1]), (0.5, [3, 5, 1])],
)
def test_healthy_and_converged_runs_are_left_in_peace(noise, sizes):
    model = nn.MLP(sizes, "tanh", 0)
    y = X[:, :1] + noise * np.random.default_rng(1).normal(size=Y.shape)
    y /= y.std()
    for lr, options in [
        (0.1, {"epochs": 600}),
        (0.1, {}),
        (1e-9, {}),
        (1e-3, {"kind": optim.Adam}),
        (0.01, {"batch_size": 16}),
    ]:
        assert train(model, lr, y=y, **options).diagnoses == []


def test_a_frozen_layer_is_no_fault_and_a_healthy_run_costs_no_extra_call():
    calls = []
    model = nn.Sequential(nn.MLP([3, 4, 1], seed=0), lambda output: calls.append(1) or output)
    model[0][0].requires_grad_(False)
    assert train(model, 0.1).diagnoses == [] and len(calls) == 30
