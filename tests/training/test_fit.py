"""fit against the plain eager loop."""

import functools
import sys
import types

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

rng = np.random.default_rng(0)
X = rng.normal(size=(37, 5))
Y = np.tanh(X @ rng.normal(size=(5, 3)))
LABELS = Y.argmax(1)
OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.1),
    "momentum": lambda p: optim.SGD(p, 0.05, momentum=0.9),
    "adam": lambda p: optim.Adam(p, 0.01),
    "adamw": lambda p: optim.AdamW(p, 0.01, weight_decay=0.1),
}
each_backend = pytest.mark.parametrize("backend", ["native", "numpy", "eager"])


def network():
    return nn.MLP([5, 13, 7, 3], "tanh", 0)


def fit(model, x=X, y=Y, lr=0.01, **options):
    options = {"loss": nn.mse_loss, "optimizer": optim.Adam(model.parameters(), lr)} | options
    return tb.fit(model, x, y, **options)


def assert_same_weights(a, b, tolerance=1e-9):
    for p, q in zip(a.parameters(), b.parameters(), strict=True):
        np.testing.assert_allclose(p.numpy(), q.numpy(), rtol=0, atol=tolerance)


@functools.cache
def by_eager_loop(make, batch_size, epochs):
    """The trained network, and the loss of each epoch."""
    model = network()
    optimizer, size, losses = make(model.parameters()), batch_size or len(X), []
    for _ in range(epochs):
        for start in range(0, len(X), size):
            optimizer.zero_grad()
            loss = nn.mse_loss(model(X[start : start + size]), Y[start : start + size])
            loss.backward()
            optimizer.step()
            losses.append(loss.item() * len(X[start : start + size]) / len(X))
    return model, np.reshape(losses, (epochs, -1)).sum(1)


@each_backend
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize(("batch_size", "epochs"), [(10, 25), (None, 100), (1, 3)])
def test_fit_matches_the_eager_loop(backend, make, batch_size, epochs):
    model = network()
    options = {"batch_size": batch_size, "epochs": epochs, "shuffle": False, "backend": backend}
    history = fit(model, optimizer=make(model.parameters()), **options)
    reference, losses = by_eager_loop(make, batch_size, epochs)
    assert history.backend == backend
    assert_same_weights(model, reference)
    np.testing.assert_allclose(history.loss, losses, atol=1e-9)


def test_shuffling_follows_the_seed_on_every_backend():
    models = [network() for _ in range(3)]
    for model, backend, seed in zip(models, ["auto", "eager", "auto"], [1, 1, 2], strict=True):
        fit(
            model,
            y=LABELS,
            loss=nn.cross_entropy,
            epochs=5,
            batch_size=8,
            seed=seed,
            backend=backend,
        )
    assert_same_weights(models[0], models[1])
    assert not np.allclose(models[0][0].weight.numpy(), models[2][0].weight.numpy(), atol=1e-4)


def test_two_runs_continue_where_one_would():
    once, twice = network(), network()
    fit(once, epochs=20)
    optimizer = optim.Adam(twice.parameters(), 0.01)
    fit(twice, epochs=10, optimizer=optimizer)
    fit(twice, epochs=10, optimizer=optimizer)
    assert_same_weights(once, twice, 0)


@each_backend
def test_metrics_and_validation(backend, capsys):
    def worst(output, target):
        return abs(output - target).max()

    model = network()
    options = {"validation": (X[30:], Y[30:]), "metrics": {"worst": worst}, "backend": backend}
    history = fit(model, X[:30], Y[:30], epochs=4, batch_size=8, progress=True, **options)
    assert len(history.loss) == len(history.metrics["worst"]) == 4
    assert history.metrics["worst"][-1] == pytest.approx(worst(model(X[:30]), Y[:30]).item())
    assert history.validation_metrics["worst"][-1] == pytest.approx(
        worst(model(X[30:]), Y[30:]).item()
    )
    assert history.validation_loss[-1] == pytest.approx(nn.mse_loss(model(X[30:]), Y[30:]).item())
    printed = capsys.readouterr()
    assert not printed.out and "4/4" in printed.err


@each_backend
def test_early_stopping_keeps_the_best_weights(backend):
    model, noisy = network(), Y + np.random.default_rng(1).normal(size=Y.shape)
    history = fit(model, y=noisy, validation=(X, Y), epochs=5000, patience=7, backend=backend)
    assert history.best_epoch == np.argmin(history.validation_loss) == len(history.loss) - 8
    assert nn.mse_loss(model(X), Y).item() == pytest.approx(min(history.validation_loss))


def test_a_step_that_cannot_be_traced_runs_eagerly():
    def loss(output, target):
        error = nn.mse_loss(output, target)
        return error * 2 if error > 100 else error

    model, reference = network(), network()
    with pytest.warns(UserWarning, match="eagerly.*cannot read"):
        assert fit(model, loss=loss, epochs=3).backend == "eager"
    fit(reference, epochs=3)
    assert_same_weights(model, reference)
    with pytest.raises(tb.TraceError):
        fit(model, loss=loss, backend="native")


@each_backend
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_failure_names_its_cause_and_changes_nothing(backend):
    model, gappy, labels = network(), X.copy(), LABELS.copy()
    gappy[21, 2], labels[30] = np.nan, 3
    options = {"batch_size": 8, "shuffle": False, "backend": backend}
    with pytest.raises(FloatingPointError, match=r"nan in epoch 1.*x\[21\]"):
        fit(model, gappy, **options)
    with pytest.raises(ValueError, match="learning rate"):
        fit(model, optimizer=optim.SGD(model.parameters(), 1e6), **options)
    with pytest.raises(ValueError, match="label 3 is outside"):
        fit(model, y=labels, loss=nn.cross_entropy, **options)
    assert_same_weights(model, network(), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": Y[:9]}, "37 rows, but its y has 9"),
        ({"y": Y[:, 0]}, r"\(37, 3\) but the target has \(37,\)"),
        ({"x": X[:, :4]}, "5 inputs"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"batch_size": 0}, "batch_size"),
        ({"backend": "gpu"}, "backend must be"),
        ({"loss": lambda output, target: output - target}, "one number"),
        ({"optimizer": optim.SGD(network().parameters())}, "none of this model's"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        fit(network(), **options)


def warm_up(model, optimizer, state):
    state["weight"] += 0.5


def unfreeze(model, optimizer, state):
    model[0].requires_grad_(True)


def step_slowly(model, optimizer, state):
    state["slow"].step()
    state["slow"].zero_grad()


@pytest.mark.parametrize("change", [warm_up, unfreeze, step_slowly])
def test_what_a_scheduler_changes_in_python_is_not_lost(change):
    def losses(backend):
        model, scale = network(), nn.Parameter(1.0)
        optimizer = optim.SGD(model.parameters(), 0.1)
        state = {"weight": 1.0, "slow": optim.SGD([scale], 0.1)}
        model[0].requires_grad_(False)
        return fit(
            model,
            loss=lambda output, y: state["weight"] * nn.mse_loss(output * scale, y),
            optimizer=optimizer,
            scheduler=types.SimpleNamespace(step=lambda: change(model, optimizer, state)),
            epochs=4,
            backend=backend,
        ).loss

    if change is unfreeze:  # which happens once, so the rest is compiled
        np.testing.assert_allclose(losses("native"), losses("eager"), rtol=1e-12)
    else:
        with pytest.warns(UserWarning, match="training eagerly"):
            assert losses("auto") == losses("eager")


@pytest.mark.parametrize(("progress", "stays"), [(None, False), (True, True)])
@pytest.mark.parametrize("place", ["terminal", "notebook"])
def test_only_a_bar_that_was_asked_for_stays(place, progress, stays, capsys, monkeypatch):
    if place == "terminal":
        monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    else:
        shell = types.SimpleNamespace(kernel=None)
        monkeypatch.setitem(
            sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell)
        )
    monkeypatch.setattr("tinygrad_bp.training.progress._REDRAW_SECONDS", 0)
    fit(network(), X, Y, epochs=4, progress=progress)
    drawings = capsys.readouterr().err.rstrip("\r").split("\r")
    assert "1/4" in drawings[1] and ("4/4" in drawings[-1]) == stays == bool(drawings[-1].strip())
