"""fit_many against as many calls of fit."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.optim import lr_scheduler
from tinygrad_bp.training.diagnosis import TrainingWarning

rng = np.random.default_rng(0)
X = rng.normal(size=(37, 4))
Y = np.tanh(X @ rng.normal(size=(4, 3))) + rng.normal(size=(37, 3)) / 3


class Net(nn.Module):
    def __init__(self, seed, width=6, activation=np.tanh):
        self.seed, self.projection = seed, np.random.default_rng(seed).normal(size=(4, 4))
        layers = nn.Linear(4, width, False, seed=seed), nn.BatchNorm1d(width), activation
        self.body = nn.Sequential(*layers, nn.Dropout(0.2, seed=seed), nn.Linear(width, 3, seed=0))

    def forward(self, x):
        return self.body(x @ self.projection)


def mlp(seed):
    return nn.MLP([4, 6, 3], "tanh", seed)


OPTIMIZERS = {
    "sgd": lambda p, i: optim.SGD(p, 0.02 * (i + 1), 0.2 + i / 9, weight_decay=0.01 * i),
    "adam": lambda p, i: optim.Adam(p, 0.02 * (i + 1), weight_decay=0.01 * (i % 2)),
    "adamw": lambda p, i: optim.AdamW(p, 0.05, weight_decay=0.1 * i),
}


def assert_as_separate_fits(build, make, schedule=None, count=5, backend="auto", **options):
    def members():
        models = [build(i) for i in range(count)]
        optimizers = [make(model.parameters(), i) for i, model in enumerate(models)]
        return models, optimizers, [schedule and schedule(o) for o in optimizers]

    options = {"loss": nn.mse_loss, "epochs": 25, "backend": backend} | options
    models, optimizers, schedulers = members()
    histories = tb.fit_many(models, X, Y, optimizers=optimizers, schedulers=schedulers, **options)
    for i, (model, optimizer, scheduler) in enumerate(zip(*members(), strict=True)):
        alone = options | {"optimizer": optimizer, "scheduler": scheduler, "backend": "eager"}
        history = tb.fit(model, X, Y, **alone)  # which spares a compilation for each
        pairs = [
            *zip(models[i].state_dict().values(), model.state_dict().values(), strict=True),
            *zip(optimizers[i].state[0], optimizer.state[0], strict=True),
            (optimizers[i].lr, optimizer.lr),
            (histories[i].loss, history.loss),
            (histories[i].validation_loss, history.validation_loss),
            (list(histories[i].metrics.values()), list(history.metrics.values())),
        ]
        for actual, expected in pairs:
            np.testing.assert_allclose(np.array(actual), np.array(expected), 0, 1e-8, strict=True)
        assert histories[i].best_epoch == history.best_epoch
    return histories


@pytest.mark.filterwarnings("error:training")
@pytest.mark.parametrize("build", [mlp, Net])
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_each_model_ends_as_its_own_fit_would(build, make):
    histories = assert_as_separate_fits(build, make, batch_size=10)
    assert {history.backend for history in histories} == {"native"}


@pytest.mark.parametrize("backend", ["native", "numpy", "eager"])
@pytest.mark.parametrize(
    "schedule", [lambda o: lr_scheduler.CosineAnnealingLR(o, 50), lr_scheduler.ReduceLROnPlateau]
)
def test_each_stops_early_by_itself(backend, schedule):
    options = {"validation": (X[:9], np.tanh(Y[:9])), "metrics": nn.l1_loss, "patience": 3}
    histories = assert_as_separate_fits(
        mlp, OPTIMIZERS["adam"], schedule, backend=backend, epochs=50, **options
    )
    assert len({len(history.loss) for history in histories}) > 1


def test_second_order_optimisers_take_turns():
    assert_as_separate_fits(mlp, lambda p, i: optim.LBFGS(p), count=2, epochs=5)


def test_what_cannot_be_stacked_is_trained_one_by_one():
    def build(i):
        return nn.Sequential(mlp(i), nn.Dropout(0.1 * (i + 1), seed=i))

    with pytest.warns(UserWarning, match="one by one"):
        assert_as_separate_fits(build, OPTIMIZERS["sgd"], count=2)


def test_models_may_be_functions():
    nets, twins = [mlp(i) for i in range(2)], [mlp(i) for i in range(2)]
    models = [lambda x, net=net: net(x) * 2 for net in nets]
    optimizers = [optim.SGD(net.parameters(), 0.1) for net in nets]
    histories = tb.fit_many(models, X, Y, loss=nn.mse_loss, optimizers=optimizers, backend="native")
    for history, twin in zip(histories, twins, strict=True):
        assert history.loss[0] == pytest.approx(nn.mse_loss(twin(X) * 2, Y).item())


def test_one_that_diverges_spoils_no_other():
    models, alone = [mlp(i) for i in range(3)], mlp(2)
    optimizers = [
        optim.SGD(m.parameters(), lr) for m, lr in zip(models, [0.1, 1e9, 0.1], strict=True)
    ]
    with pytest.warns(TrainingWarning, match="model 1: the loss became (inf|nan) in epoch"):
        histories = tb.fit_many(models, X, Y, loss=nn.mse_loss, optimizers=optimizers)
    tb.fit(alone, X, Y, loss=nn.mse_loss, optimizer=optim.SGD(alone.parameters(), 0.1))
    np.testing.assert_equal(models[1].state_dict(), mlp(1).state_dict())
    np.testing.assert_allclose(models[2](X).numpy(), alone(X).numpy(), atol=1e-12)
    assert [len(history.loss) == 100 for history in histories] == [True, False, True]


class Repeated(nn.Module):
    def __init__(self, times):
        self.times, self.layer = times, nn.Linear(4, 4)

    def forward(self, x):
        for _ in range(self.times):
            x = self.layer(x)
        return x[:, :3]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (
            [Net(0), Net(0, width=7)],
            r"shape of model.body.layers\[0\].weight is \(6, 4\).*\(7, 4\)",
        ),
        ([mlp(0), nn.MLP([4, 6, 3], "relu", 0)], r"type of model.layers\[1\] is Tanh.*ReLU"),
        ([Net(0), Net(0, activation=np.sin)], r"model.body.layers\[2\]"),
        ([mlp(0), nn.MLP([4, 6, 6, 3], "tanh", 0)], "length of model"),
        ([Repeated(1), Repeated(2)], "value of model.times is 1 in the first and 2 in number 1"),
        ([mlp(0)] * 2, "of its own"),
    ],
)
def test_models_that_do_not_match_are_refused(models, message):
    optimizers = [optim.SGD(model.parameters()) for model in models]
    with pytest.raises(ValueError, match=message):
        tb.fit_many(models, X, Y, loss=nn.mse_loss, optimizers=optimizers)


def test_recurrent_models_train_in_lanes():
    def build(seed):
        layer = nn.GRU(2, 3, batch_first=True, seed=seed)
        return nn.Sequential(lambda x: x.reshape(-1, 2, 2), layer, lambda result: result[0][:, -1])

    assert_as_separate_fits(build, OPTIMIZERS["adam"], count=3, backend="native", epochs=5)


def test_an_option_may_be_whole_in_one_optimiser_and_fractional_in_another():
    def started(decay):
        model = nn.Linear(2, 1, seed=0)
        return model, optim.SGD(model.parameters(), 0.1, weight_decay=decay)

    x, decays = np.eye(2), (1, 0.3)
    models, optimizers = zip(*map(started, decays), strict=True)
    tb.fit_many(models, x, x[:, :1], loss=nn.mse_loss, optimizers=optimizers, epochs=3)
    for stacked, (model, optimizer) in zip(models, map(started, decays), strict=True):
        tb.fit(model, x, x[:, :1], loss=nn.mse_loss, optimizer=optimizer, epochs=3, backend="eager")
        np.testing.assert_allclose(stacked.weight.numpy(), model.weight.numpy(), 1e-12)
