"""What fit takes as data, and how it goes through it."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as reference

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

rng = np.random.default_rng(0)
X = rng.normal(size=(45, 3))
Y = np.tanh(X @ rng.normal(size=(3, 2)))
each_backend = pytest.mark.parametrize("backend", ["native", "eager"])


def network(outputs=2):
    return nn.MLP([3, 5, outputs], "tanh", 0)


def fit(net, x=X, y=Y, model=None, **options):
    options = {"loss": nn.mse_loss, "epochs": 4} | options
    return tb.fit(model or net, x, y, optimizer=optim.SGD(net.parameters(), 0.1), **options)


@pytest.fixture
def in_batches(monkeypatch):
    monkeypatch.setattr("tinygrad_bp.training.fit._SPARE_MEMORY", 0)


@each_backend
@pytest.mark.parametrize("batch_size", [None, 8])
def test_several_inputs_and_targets(backend, batch_size):
    net, options = network(), {"batch_size": batch_size, "backend": backend}
    found = fit(
        net,
        {"a": X[:, :1], "b": (X[:, 1], tb.Tensor(X[:, 2]))},
        (Y[:, 0], Y[:, 1]),
        lambda x: net(np.column_stack([x["a"], *x["b"]])),
        loss=lambda output, y: nn.mse_loss(output, np.stack(y, 1)),
        validation=({"b": (X[:9, 1], X[:9, 2]), "a": X[:9, :1]}, (Y[:9, 0], Y[:9, 1])),
        **options,
    )
    expected = fit(network(), validation=(X[:9], Y[:9]), **options)
    assert_allclose(found.loss + found.validation_loss, expected.loss + expected.validation_loss)
    assert found.backend == backend


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("batch_size", [None, 7])
def test_a_share_of_the_rows_is_held_out(shuffle, batch_size):
    net, seen = network(), {True: set(), False: set()}

    def model(pair):
        seen[net.training].update(pair[1].tolist())
        return net(pair[0])

    for _ in range(2):
        options = {"shuffle": shuffle, "batch_size": batch_size, "backend": "eager"}
        history = fit(net, (X, np.arange(45)), model=model, validation=0.2, **options)
    held = sorted(seen[False])
    assert len(held) == 9 and sorted(seen[True] | seen[False]) == list(range(45))
    assert seen[True].isdisjoint(held) and (held == list(range(36, 45))) != shuffle
    assert history.validation_loss[-1] == pytest.approx(nn.mse_loss(net(X[held]), Y[held]).item())


LOSSES = {
    "mean": (nn.mse_loss, Y),
    "sum": (lambda o, t: nn.l1_loss(o, t, "sum"), Y),
    "by hand": (lambda o, t: ((o - t) ** 2).mean(), Y),
    "summed by hand": (lambda o, t: 0.01 * ((o - t) ** 2).sum(), Y),
    "classes": (lambda o, t: nn.cross_entropy(o, t, weight=[1, 3], ignore_index=7), Y.argmax(1)),
}


@each_backend
@pytest.mark.parametrize(("loss", "y"), LOSSES.values(), ids=LOSSES)
def test_a_whole_weight_is_a_repeated_row(loss, y, backend):
    counts = np.arange(45) % 4
    repeated = np.repeat(X, counts, 0), np.repeat(y, counts, 0)
    options = {"loss": loss, "backend": backend}
    found = fit(network(), X, y, sample_weight=counts, validation=(X, y, counts), **options)
    expected = fit(network(), *repeated, validation=repeated, **options)
    assert_allclose(found.loss + found.validation_loss, expected.loss + expected.validation_loss)


def root_mean_square(output, y, sample_weight=None):
    return np.sqrt(np.average(((output - y) ** 2).mean(1), weights=sample_weight))


CLASS_METRICS = ["accuracy", "precision", "recall"]
MEASURED = {
    "numbers": (nn.mse_loss, Y, ["band_accuracy", nn.l1_loss, root_mean_square]),
    "by hand": (nn.mse_loss, Y, [lambda o, t: abs(o - t).mean()]),
    "labels": (nn.mse_loss, (Y > 0) * 1.0, CLASS_METRICS),
    "classes": (lambda o, t: nn.cross_entropy(o, t, ignore_index=2), X.argmax(1), CLASS_METRICS),
}


@pytest.mark.parametrize("backend", ["numpy", "eager"])
@pytest.mark.parametrize(("loss", "y", "metrics"), MEASURED.values(), ids=MEASURED)
def test_metrics_count_a_whole_weight_as_a_repeated_row(loss, y, metrics, backend):
    def scores(x, y, weights=None):
        options = {
            "loss": loss,
            "metrics": metrics,
            "validation": (x, y) if weights is None else (x, y, weights),
        }
        history = fit(network(), x, y, sample_weight=weights, backend=backend, **options)
        return [*history.metrics.values(), *history.validation_metrics.values()]

    counts = np.arange(45) % 4
    assert_allclose(scores(X, y, counts), scores(np.repeat(X, counts, 0), np.repeat(y, counts, 0)))


@pytest.mark.filterwarnings("ignore:.*eagerly", "ignore:.*not well-defined")
@pytest.mark.parametrize(
    "metric",
    [lambda o, t: abs(o - t).max(), lambda o, t: reference.r2_score(t.numpy(), o.numpy())],
)
def test_a_metric_that_cannot_be_weighed_is_refused(metric):
    with pytest.raises(ValueError, match=r"the metric mine .* parameter named sample_weight"):
        fit(network(), sample_weight=X[:, 0] ** 2, metrics={"mine": metric})


@pytest.mark.parametrize("kind", [optim.LevenbergMarquardt, optim.LBFGS])
def test_second_order_optimisers_take_weights_and_several_inputs(kind):
    layer, unused = nn.Linear(3, 2, False, seed=0), nn.Linear(1, 1, seed=0)
    weights, before = np.random.default_rng(1).uniform(0, 2, 45), unused.state_dict()
    optimizer = kind([*layer.parameters(), *unused.parameters()], weight_decay=1e-12)
    with pytest.warns(match="no gradient reaches"):
        options = {"loss": nn.mse_loss, "optimizer": optimizer, "sample_weight": weights}
        tb.fit(lambda x: layer(np.hstack(x)), (X[:, :1], X[:, 1:]), Y, **options)
    roots = np.sqrt(weights)[:, None]
    assert_allclose(layer.weight.numpy().T, np.linalg.lstsq(roots * X, roots * Y)[0], atol=1e-5)
    np.testing.assert_equal(unused.state_dict(), before)


def test_a_loss_may_declare_its_residuals():
    def loss(output, y):
        return (loss.residuals(output, y) ** 2).sum()

    loss.residuals = lambda output, y: np.tanh(output) - y
    layer = nn.Linear(3, 2, seed=0)
    history = tb.fit(layer, X, Y, loss=loss, optimizer=optim.LevenbergMarquardt(layer.parameters()))
    assert history.loss[-1] < 1e-12


def test_light_rows_count_for_little_even_alone_in_a_batch():
    w = nn.Parameter(0.0)
    options = {"loss": nn.mse_loss, "batch_size": 1, "sample_weight": [3, 1], "epochs": 3000}
    history = tb.fit(lambda x: w * x, [1.0, 1.0], [0.0, 4.0], optimizer=optim.SGD([w]), **options)
    assert (w.item(), history.loss[-1]) == pytest.approx((1, 3), 0.01)


@each_backend
@pytest.mark.parametrize("weights", [(), (np.arange(45.0),)])
@pytest.mark.parametrize(("loss", "y"), LOSSES.values(), ids=LOSSES)
def test_evaluation_in_batches_gives_the_same_history(loss, y, weights, backend, request):
    def run():
        metrics = ["accuracy", "precision", "recall"] if y.ndim == 1 else [nn.huber_loss]
        metrics.append(lambda output, y, sample_weight=1: (output.T * sample_weight).max())
        options = {"validation": (X, y, *weights), "patience": 2, "metrics": metrics}
        history = fit(network(), y=y, loss=loss, batch_size=8, backend=backend, **options)
        assert history.backend == backend
        scores = [*history.metrics.values(), *history.validation_metrics.values()]
        return [history.loss, history.validation_loss, *scores]

    expected = run()
    request.getfixturevalue("in_batches")
    assert_allclose(run(), expected, 1e-10)


class Keeping(nn.Linear):
    def forward(self, x):
        self.size = (x * x).mean()
        return super().forward(x)


class Largest(nn.Module):
    def forward(self, output, y):
        return abs(output - y).max()


def awkward_runs(net):
    """Models and losses whose score is no plain mean over batches, or needs more than outputs."""
    mse, spread, kept = nn.mse_loss, tb.Tensor([0.0, 0.3]), {}

    def keeping(x):
        kept["size"] = abs(x).mean()
        return net(x)

    return {
        "kept": (net, lambda o, t: mse(o, t) + net.size),
        "kept in a dict": (keeping, lambda o, t: mse(o, t) + kept["size"]),
        "no rows": (lambda x: (net(x), spread), lambda o, t: mse(o[0] * o[1], t) + o[1].sum()),
        "summed": (lambda x: (net(x), (x * x).sum()), lambda o, t: mse(o[0], t) + o[1] / len(t)),
        "a Module": (net, Largest()),
        "rescaled": (net, lambda o, t: mse(o / t.std(), t / t.std())),
        "rows second": (lambda x: np.stack([net(x), x[:, :2]]), lambda o, t: mse(o.mean(0), t)),
        "in no way": (net, lambda o, t: np.sqrt(mse(o, t) + net.size)),
    }


@pytest.mark.parametrize("name", awkward_runs(None))
def test_batches_never_change_a_score(name, in_batches):
    net = Keeping(3, 2, seed=0)
    model, loss = awkward_runs(net)[name]
    history = fit(net, model=model, loss=loss, validation=(X, Y), batch_size=9, backend="native")
    expected = loss(model(tb.Tensor(X)), tb.Tensor(Y)).item()
    assert history.validation_loss[-1] == pytest.approx(expected, 1e-12)


def assert_scores_are_scikit_learns(history, actual, predicted, average):
    for name in CLASS_METRICS:
        options = {} if name == "accuracy" else {"average": average, "zero_division": 0}
        expected = getattr(reference, f"{name}_score")(actual, predicted, **options)
        assert history.metrics[name][-1] == pytest.approx(expected), name


def test_metrics_leave_out_the_labels_that_the_loss_ignores():
    net, labels = network(3), np.where(X[:, 0] > 0, X.argmax(1), -100)
    history = fit(
        net,
        y=labels,
        loss=lambda o, t: nn.cross_entropy(o, t, ignore_index=-100),
        metrics=CLASS_METRICS,
    )
    pair = labels[labels >= 0], net(X[labels >= 0]).numpy().argmax(1)
    assert_scores_are_scikit_learns(history, *pair, "macro")


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_loss_by_hand_is_weighed_as_a_built_in_one(reduction):
    def by_hand(output, y):
        return getattr((output - y) ** 2, reduction)() / 9

    def for_each_row(output, y):
        return ((output - y) ** 2).mean(1) / 9

    options = {"sample_weight": 1 + X[:, 0] ** 2, "batch_size": 4, "validation": (X, Y)}
    expected = fit(network(), loss=lambda o, t: nn.mse_loss(o / 3, t / 3, reduction), **options)
    for loss in [by_hand, *[for_each_row] * (reduction == "mean")]:
        assert_allclose(
            fit(network(), loss=loss, **options).validation_loss, expected.validation_loss
        )


def test_a_file_ten_times_larger_takes_no_more_memory(tmp_path):
    def peak(rows):
        table = np.lib.format.open_memmap(tmp_path / f"{rows}.npy", "w+", float, (rows, 21))
        table[:] = np.random.default_rng(0).random((1000, 21))[np.arange(rows) % 1000].round()
        net = nn.Linear(20, 1, seed=0)
        options = {"batch_size": 64, "epochs": 2, "validation": 0.2, "metrics": "accuracy"}
        tracemalloc.start()
        history = fit(
            net, table[:, :-1], table[:, -1:], loss=nn.binary_cross_entropy_with_logits, **options
        )
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        expected = ((net(table[:, :-1]).numpy() > 0) == table[:, -1:]).mean()
        scores = (
            0.8 * history.metrics["accuracy"][-1] + 0.2 * history.validation_metrics["accuracy"][-1]
        )
        assert scores == pytest.approx(expected) and history.backend == "native"
        return size

    # So many rows that the megabyte or so of garbage, which comes and goes, cannot decide it.
    peak(30_000)
    assert peak(300_000) - peak(30_000) < 270_000 * 3 * 8


def test_an_epochs_loss_weighs_its_batches_by_their_rows():
    w, x = nn.Parameter(1.0), np.r_[np.ones(32), 10.0]
    with pytest.warns(match="rate is 0"):
        options = {"loss": nn.mse_loss, "optimizer": optim.SGD([w], 0), "batch_size": 32}
        history = tb.fit(lambda x: w * x, x, 0 * x, epochs=1, **options)
    assert history.loss == pytest.approx([4])


def test_validation_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abc"))
    expected = fit(network(), frame, validation=(frame, Y)).validation_loss
    assert fit(network(), frame, validation=(frame[list("cab")], Y)).validation_loss == expected
    with pytest.raises(ValueError, match=r"has the columns \['a', 'b', 'c'\]"):
        fit(network(), frame, validation=(frame.rename(columns={"a": "z"}), Y))


def test_validation_without_targets_may_be_in_a_tuple():
    histories = [
        fit(network(), y=None, loss=lambda out: (out.mean(0) ** 2).sum(), validation=validation)
        for validation in (X, (X,))
    ]
    assert histories[0].validation_loss == histories[1].validation_loss


def test_a_gap_in_the_validation_rows_is_named():
    gappy, net = X.copy(), network()
    gappy[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"validation x\[7\] holds a NaN"):
        fit(net, validation=(gappy, Y), patience=2)
    np.testing.assert_equal(net.state_dict(), network().state_dict())
    with pytest.warns(match=r"validation x\[7\] holds a NaN"):
        fit(net, validation=(gappy, Y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "mse"}, "nn.mse_loss"),
        ({"y": ["a"] * 45}, "return_inverse"),
        ({"y": pd.Series(["a"] * 45)}, "return_inverse"),
        ({"x": (X, X[:9])}, r"x\[0\] has 45 rows, but its x\[1\] has 9"),
        ({"x": (X, X), "validation": (X, Y)}, "validation one is one array"),
        ({"validation": 20}, "share between 0 and 1"),
        ({"validation": X}, "validation must be"),
        ({"sample_weight": -np.ones(45)}, "at least 0"),
        ({"sample_weight": np.zeros(45)}, "are 0"),
        ({"sample_weight": X[:, 0] ** 2, "loss": lambda o, t: abs(o - t).max()}, "mean or the sum"),
        ({"callback": "print"}, "callback must be"),
        ({"scheduler": optim.lr_scheduler.StepLR(optim.SGD([nn.Parameter(1.0)]), 1)}, "another"),
    ],
)
def test_bad_input_says_what_to_pass(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(network(), **options)


def test_a_schedule_that_wants_the_loss_to_rise_is_refused():
    net = network()
    optimizer = optim.SGD(net.parameters())
    scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max")
    with pytest.raises(ValueError, match='mode="min"'):
        tb.fit(net, X, Y, loss=nn.mse_loss, optimizer=optimizer, scheduler=scheduler)


def test_an_optimisers_name_is_refused():
    with pytest.raises(TypeError, match=r"optim\.Adam\(model\.parameters"):
        tb.fit(network(), X, Y, loss=nn.mse_loss, optimizer="adam")


LABELS = (X[:, :1] + 2 * rng.normal(size=(45, 1)) > 0) * 1.0
BCE = nn.binary_cross_entropy_with_logits


def says_logits(z, y):
    return abs(z.sigmoid() - y).mean() + (z * z).mean() / 9


says_logits.takes_logits = True


@pytest.mark.parametrize(
    ("loss", "y", "cut"),
    [
        (nn.mse_loss, LABELS, 0.5),
        (nn.mse_loss, LABELS == 1, 0.5),
        (nn.mse_loss, 2 * LABELS - 1, 0),
        (lambda p, y: nn.binary_cross_entropy(p.clip(0.01, 0.99), y), LABELS, 0.5),
        (BCE, LABELS, 0),
        (lambda z, y: 2 * BCE(z[:, 0], y, weight=np.ones(45)), LABELS[:, 0], 0),
        (lambda z, y: (nn.softplus(z) - y * z).mean(), LABELS, 0),
        (says_logits, LABELS, 0),
        (lambda z, y: nn.binary_cross_entropy(z.sigmoid(), y), LABELS, 0),
        (BCE, (X > 0) * 1.0, 0),
        (nn.mse_loss, (X > 0) * 1.0, 0.5),
    ],
)
def test_outputs_are_cut_where_the_loss_and_targets_imply(loss, y, cut):
    net = network(y.size // 45)
    history = fit(net, y=y, loss=loss, metrics=CLASS_METRICS, epochs=9, backend="native")
    average = "macro" if y.size > 45 else "binary"
    assert_scores_are_scikit_learns(history, y > 0, net(X).numpy() > cut, average)
