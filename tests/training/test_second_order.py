"""Levenberg-Marquardt and L-BFGS through fit, against closed forms and other solvers."""

import functools
import signal
import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.training import objectives
from tinygrad_bp.training.evaluation import compiled_caller
from tinygrad_bp.training.rows import Batch, Rows
from tinygrad_bp.training.trainer import Trainer

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
Y = np.tanh(X @ rng.normal(size=(3, 2)))
NOISY = Y + rng.normal(size=Y.shape) / 2
LM = optim.LevenbergMarquardt
both = pytest.mark.parametrize("kind", [LM, optim.LBFGS])


def network(**options):
    return nn.MLP([3, 5, 2], "tanh", **{"seed": 0} | options)


def fit(model, kind=LM, x=X, y=Y, decay=0.0, loss=nn.mse_loss, **options):
    optimizer = kind(model.parameters(), weight_decay=decay)
    return tb.fit(model, x, y, loss=loss, optimizer=optimizer, **options)


def flat(model):
    return np.concatenate([p.numpy().ravel() for p in model.parameters()], dtype=float)


@both
@pytest.mark.parametrize("backend", ["native", "numpy", "eager"])
def test_a_linear_model_reaches_the_ridge_solution(kind, backend):
    model = nn.Linear(3, 2, bias=False, seed=0)
    history = fit(model, kind, decay=0.3, backend=backend)
    ridge = np.linalg.solve(X.T @ X + 0.3 * Y.size / 2 * np.eye(3), X.T @ Y)
    np.testing.assert_allclose(model.weight.numpy().T, ridge, atol=1e-6)
    assert history.backend == backend and len(history.loss) < 30


def test_lbfgs_reaches_the_logistic_regression_of_scikit_learn():
    labels, model = (
        (X + np.random.default_rng(1).normal(size=X.shape)).argmax(1),
        nn.Linear(3, 3, bias=False, seed=0),
    )
    fit(model, optim.LBFGS, y=labels, loss=nn.cross_entropy, decay=1 / len(X))
    peer = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, labels)
    np.testing.assert_allclose(model.weight.numpy(), peer.coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "dtype", "reached"),
    [(LM, np.float64, 1e-8), (LM, np.float32, 1e-7), (optim.LBFGS, np.float64, 1e-5)],
)
def test_a_network_is_fitted_closely(kind, dtype, reached):
    model, x, y = network(dtype=dtype), X.astype(dtype), Y.astype(dtype)
    first = nn.mse_loss(model(x), y).item()
    history = fit(model, kind, x, y, epochs=300)
    assert history.loss[0] == pytest.approx(first) and (np.diff(history.loss) <= 0).all()
    assert nn.mse_loss(model(x), y).item() < reached
    assert all(p.dtype == dtype and p.grad is None for p in model.parameters())


SQUARES = {
    "mean": nn.mse_loss,
    "half sum": lambda output, y: 0.5 * ((y - output) ** 2).sum(),
    "weighted": lambda output, y: (abs(X[:, :2]) * np.square(output - y)).mean(),
    "one column": lambda output, y: nn.mse_loss(output[:, 1], 1e6 * y[:, 0]),
    "two terms": lambda output, y: nn.mse_loss(output, y) + 0.1 * (output * output).sum(),
}


@pytest.mark.parametrize("loss", SQUARES.values(), ids=SQUARES)
def test_the_normal_equations_are_those_of_the_full_jacobian(loss):
    model = network()
    rows = Rows(Batch(tb.Tensor(X), (tb.Tensor(Y),)))
    trainer = Trainer(model, loss, LM(model.parameters()), {}, rows, None, None, None)
    objective = objectives.SumOfSquares(trainer, compiled_caller("auto"))
    weights = objective.weights
    matrix, gradient = objective.normal_equations(weights.read())

    def vector(slopes):
        return np.concatenate([slope.numpy().ravel() for slope in slopes])

    jacobian = np.array([vector(weights.gradient(output)) for output in model(X).ravel()])
    curvature = tb.hessian(loss)(model(X).detach(), Y).numpy().reshape(Y.size, Y.size)
    np.testing.assert_allclose(matrix, jacobian.T @ curvature @ jacobian, atol=1e-10)
    np.testing.assert_allclose(gradient, vector(weights.gradient(loss(model(X), Y))), 1e-9)
    assert objective.loss(weights.read()) == pytest.approx(loss(model(X), Y).item(), 1e-12)


def test_a_sum_is_told_from_a_mean_when_the_first_rows_have_no_error():
    model, y = nn.Linear(3, 2, bias=False), Y * (np.arange(40) > 20)[:, None]
    nn.init.zeros_(model.weight)
    fit(model, y=y, decay=3.0, loss=functools.partial(nn.mse_loss, reduction="sum"))
    ridge = np.linalg.solve(X.T @ X + 1.5 * np.eye(3), X.T @ y)
    np.testing.assert_allclose(model.weight.numpy().T, ridge, atol=1e-6)


def test_the_jacobian_is_never_held_whole():
    x, model = np.random.default_rng(1).normal(size=(30_000, 3)), nn.MLP([3, 20, 1], "tanh", 0)
    fit(model, x=x[:9], y=x[:9, :1], epochs=1)
    tracemalloc.start()
    fit(model, x=x, y=np.sin(x[:, :1]), epochs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) * flat(model).nbytes / 3


@both
def test_residuals_with_no_target_may_hold_derivatives(kind):
    net, t = nn.MLP([1, 6, 1], "tanh", 0), np.linspace(0, 1, 20)[:, None]

    def u(t):
        return 1 + t * net(t)

    def residual(t):  # of u' = -u
        return tb.grad(lambda t: u(t).sum())(t) + u(t)

    tb.fit(residual, t, loss=lambda r: (r**2).mean(), optimizer=kind(net.parameters()))
    np.testing.assert_allclose(u(t).numpy(), np.exp(-t), atol=1e-3)


@both
def test_validation_metrics_patience_and_progress(kind, capsys):
    model = network()
    options = {"validation": (X, Y), "metrics": {"l1": nn.l1_loss}, "progress": True}
    history = fit(model, kind, y=NOISY, epochs=500, patience=5, **options)
    assert history.best_epoch == np.argmin(history.validation_loss) == len(history.loss) - 6
    assert nn.mse_loss(model(X), Y).item() == pytest.approx(min(history.validation_loss))
    for series, y in (history.metrics, NOISY), (history.validation_metrics, Y):
        assert series["l1"][history.best_epoch] == pytest.approx(nn.l1_loss(model(X), y).item())
    printed = capsys.readouterr()
    assert not printed.out and f"{len(history.loss)}/500" in printed.err


@both
def test_epochs_count_steps_and_frozen_weights_stay(kind):
    model = network()
    model[0].requires_grad_(False)
    assert fit(model, kind, epochs=0).loss == []
    assert len(fit(model, kind, epochs=3, decay=0.1).loss) == 3
    assert np.array_equal(model[0].weight.numpy(), network()[0].weight.numpy())


@both
def test_ctrl_c_keeps_the_steps_so_far(kind, request):
    # A shell starts a background job with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    calls = []

    def interrupting(output, y):
        calls.append(len(calls) == 2 and signal.raise_signal(signal.SIGINT))
        return 0.0

    model, reference = network(), network()
    with pytest.raises(KeyboardInterrupt):
        fit(model, kind, metrics={"hook": interrupting}, backend="eager")
    fit(reference, kind, epochs=3)
    np.testing.assert_allclose(flat(model), flat(reference), atol=1e-9)


@both
def test_a_trial_outside_the_domain_is_turned_down(kind):
    w = nn.Parameter([0.5])
    with np.errstate(invalid="ignore"):
        optimizer, x = kind([w]), np.ones(4)
        tb.fit(lambda x: x * np.log(w), x, -5 * x, loss=nn.mse_loss, optimizer=optimizer)
    assert w.item() == pytest.approx(np.exp(-5))


NOT_SQUARES = {
    "l1": nn.l1_loss,
    "huber": lambda output, y: nn.huber_loss(output, y, delta=50),
    "cross-entropy": lambda output, y: nn.cross_entropy(output, abs(y)),
    "root": lambda output, y: np.sqrt(nn.mse_loss(output, y)),
    "fourth power": lambda output, y: ((output - y) ** 4).mean(),
    "square of a sum": lambda output, y: (output - y).sum() ** 2,
    "negated": lambda output, y: -nn.mse_loss(output, y),
    "log": lambda output, y: -(y * np.log(output)).mean(),
}


@pytest.mark.parametrize("loss", NOT_SQUARES.values(), ids=NOT_SQUARES)
def test_other_losses_are_refused(loss):
    with pytest.raises(ValueError, match="squared errors"):
        fit(network(), loss=loss)


def test_unfit_problems_are_refused():
    model = network()
    with pytest.raises(ValueError, match="weight_decay="):
        fit(model, loss=lambda output, y: nn.mse_loss(output, y) + abs(model[0].weight).sum())
    with pytest.raises(ValueError, match="up to 4,000 weights, and this model has 6,002"):
        fit(nn.MLP([3, 1000, 2], seed=0))
    for layer in nn.BatchNorm1d(2), nn.Dropout(0.5, seed=0), lambda h: h - h.mean(0):
        with pytest.raises(ValueError, match="that row alone"):
            fit(nn.Sequential(model, layer))
    with pytest.raises(ValueError, match="Dropout"):
        fit(nn.Sequential(model, nn.Dropout(0.5, seed=0)), optim.LBFGS)
    with pytest.raises(ValueError, match="leave out batch_size"):
        fit(model, batch_size=8)
    with pytest.raises(TypeError, match=r"tb\.fit"):
        LM(model.parameters()).step()
    assert np.array_equal(flat(model), flat(network()))


@both
@pytest.mark.parametrize("name", ["x", "y"])
def test_a_gap_in_the_data_is_named(kind, name):
    data = {"x": X.copy(), "y": Y.copy()}
    data[name][21, 1] = np.nan
    with pytest.raises(ValueError, match=rf"nan in epoch 1.*{name}\[21\]"):
        fit(network(), kind, **data)
