"""Runs that stop and go on: between two epochs, two calls or two processes."""

import inspect
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim


def build(seed):
    nn.manual_seed(seed)
    layers = nn.Linear(3, 9), nn.BatchNorm1d(9), nn.Dropout(0.2), lambda h: nn.dropout(h, 0.1, True)
    model = nn.Sequential(*layers, nn.Linear(9, 1))
    optimizer = optim.Adam(model.parameters(), 0.01)
    return model, optimizer, optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)


def train(model, optimizer, scheduler, epochs, **options):
    x = np.random.default_rng(0).normal(size=(44, 3))
    options |= {"optimizer": optimizer, "scheduler": scheduler, "batch_size": 8}
    return tb.fit(model, x, x[:, :1] ** 2, loss=nn.mse_loss, epochs=epochs, **options)


def after(*lengths, **options):
    run = build(0)
    for epochs in lengths:
        train(*run, epochs, **options)
    return run[0].state_dict()


@pytest.mark.parametrize("options", [{}, {"backend": "eager"}, {"validation": 0.3}])
def test_several_runs_equal_one(options):
    np.testing.assert_equal(after(5, 1, 1, 3, **options), after(10, **options))


def test_another_seed_starts_another_order():
    first, second = build(0), build(0)
    for run, seed in (first, 0), (second, 1):
        nn.manual_seed(0)
        train(*run, 2)
        train(*run, 2, seed=seed)
    assert not np.allclose(first[0][0].weight.numpy(), second[0][0].weight.numpy(), 0, 1e-4)


def test_a_saved_run_goes_on_in_a_new_process(tmp_path):
    run = build(0)
    train(*run, 4)
    for i, part in enumerate(run):
        nn.save(part.state_dict(), tmp_path / str(i))
    code = f"""
import numpy as np, tinygrad_bp as tb
from tinygrad_bp import nn, optim
{inspect.getsource(build)}
{inspect.getsource(train)}
run = build(99)
for i, part in enumerate(run):
    part.load_state_dict(nn.load({str(tmp_path)!r} + f"/{{i}}"))
train(*run, 6)
nn.save(run[0].state_dict(), {str(tmp_path / "end")!r})
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(tb.__file__).parents[1], check=True)
    np.testing.assert_equal(nn.load(tmp_path / "end"), after(10))


def test_many_models_go_on_as_each_would():
    def weights(*lengths):
        x = np.random.default_rng(0).normal(size=(20, 2))
        models = [nn.MLP([2, 3, 2], "tanh", seed) for seed in range(3)]
        optimizers = [optim.Adam(model.parameters(), 0.1) for model in models]
        for epochs in lengths:
            tb.fit_many(
                models, x, x, loss=nn.mse_loss, optimizers=optimizers, epochs=epochs, batch_size=4
            )
        return [model.state_dict() for model in models]

    np.testing.assert_equal(weights(3, 3), weights(6))


def test_a_callback_sees_each_epoch_and_may_stop_the_run():
    run, seen = build(0), []

    def callback(history):
        seen.append((len(history.loss), run[0].training, run[0].state_dict()))
        return len(history.loss) == 4

    history = train(*run, 10, callback=callback)
    assert [(epoch, mode) for epoch, mode, _ in seen] == [(i, False) for i in (1, 2, 3, 4)]
    assert history.backend == "native"
    for epoch, _, state in seen[::3]:
        np.testing.assert_equal(state, after(epoch))


def test_what_a_callback_changes_takes_effect():
    def losses(backend):
        net, settings = nn.MLP([3, 4, 1], "tanh", 0), types.SimpleNamespace(scale=1.0)
        optimizer = optim.SGD(net.parameters(), 0.1)

        def callback(history):
            settings.scale *= 0.9
            optimizer.lr = 0.1 / len(history.loss)
            net[0].requires_grad_(len(history.loss) < 3)
            net[2].bias.assign(0.5)

        options = {"callback": callback, "backend": backend}
        return train(lambda x: net(x) * settings.scale, optimizer, None, 14, **options).loss

    np.testing.assert_allclose(losses("native"), losses("eager"), 1e-10)


def test_a_second_order_run_calls_back():
    net, x = nn.MLP([1, 4, 1], "tanh", 0), np.linspace(-1, 1, 20)[:, None]
    options = {"optimizer": optim.LBFGS(net.parameters()), "callback": lambda h: len(h.loss) == 3}
    assert len(tb.fit(net, x, x**2, loss=nn.mse_loss, **options).loss) == 3


def test_a_callback_may_hand_the_optimiser_more_parameters():
    net = nn.MLP([3, 4, 1], "tanh", 0)
    optimizer = optim.SGD(net[0].parameters(), 0.02)

    def thaw(history):
        if len(history.loss) == 40:
            optimizer.add_param_group({"params": net[2].parameters()})

    losses = train(net, optimizer, None, 42, callback=thaw, backend="eager").loss
    assert losses[-1] < losses[-2] < losses[-3]
