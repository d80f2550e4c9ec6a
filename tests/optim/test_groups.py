"""Parameter groups, eagerly and compiled."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.optim.schedules import GROUP_SCHEDULES
from tinygrad_bp import nn, optim
from tinygrad_bp.graph.call_tracer import CallTracer
from tinygrad_bp.optim import lr_scheduler

X = np.random.default_rng(0).normal(size=(8, 2))
Y = np.sin(X[:, :1])


def build(kind, i=0):
    model = nn.Linear(2, 1, seed=i)
    groups = [
        {"params": [model.weight], "weight_decay": 0.1 * i, "name": f"weight {i}"},
        {"params": [model.bias], "lr": 0.03 + 0.01 * i},
    ]
    return model, kind(groups, lr=0.05)


def assert_alike(model, other):
    for a, b in zip(model.parameters(), other.parameters(), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-9)


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW, optim.RMSprop])
def test_a_compiled_step_follows_the_groups(kind):
    def train(backend):
        model = nn.Linear(2, 1, seed=0)
        optimizer = kind([model.weight], lr=0.05)

        def step():
            optimizer.zero_grad()
            nn.mse_loss(model(X), Y).backward()
            optimizer.step()

        step = tb.jit(step, backend=backend)
        for i in range(40):
            if i == 5:
                model.bias.grad = None
                optimizer.add_param_group({"params": model.bias, "lr": 0.01})
            if i == 10:
                optimizer.param_groups[1]["weight_decay"] = 0.5
            for group in optimizer.param_groups:
                group["lr"] *= 0.9
            step()
        return model

    assert_alike(train("native"), train("eager"))


def test_a_new_rate_needs_no_new_trace(monkeypatch):
    model, optimizer = build(optim.SGD)
    nn.mse_loss(model(X), Y).backward()
    step = tb.jit(optimizer.step, backend="native")
    for _ in range(3):
        step()
    monkeypatch.setattr(CallTracer, "__init__", None)
    for group in optimizer.param_groups:
        group["lr"] = 0.0
    before = model.state_dict()
    step()
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize("name", GROUP_SCHEDULES)
def test_fit_and_fit_many(name):
    def runs():
        pairs = [build(optim.RMSprop, i) for i in range(2)]
        return [(m, o, GROUP_SCHEDULES[name](lr_scheduler, o)) for m, o in pairs]

    options = {"loss": nn.mse_loss, "epochs": 14}
    models, optimizers, schedulers = zip(*runs(), strict=True)
    tb.fit_many(
        models, X, Y, optimizers=optimizers, schedulers=schedulers, backend="native", **options
    )
    for i, (model, optimizer, scheduler) in enumerate(runs()):
        backend = ["native", "eager"][i]
        tb.fit(model, X, Y, optimizer=optimizer, scheduler=scheduler, backend=backend, **options)
        assert_alike(model, models[i])
        assert scheduler.get_last_lr() == pytest.approx(schedulers[i].get_last_lr(), rel=1e-9)


def test_a_failed_fit_restores_each_rate():
    model, optimizer = build(optim.SGD)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 1e30)
    with pytest.raises(FloatingPointError):
        tb.fit(model, X, Y, loss=nn.mse_loss, optimizer=optimizer, scheduler=scheduler)
    assert scheduler.get_last_lr() == [0.05, 0.03]


def test_a_group_reads_as_a_dict():
    model, optimizer = build(optim.SGD)
    assert dict(optimizer.param_groups[0], params=None) == {
        "params": None,
        "lr": 0.05,
        "momentum": 0,
        "weight_decay": 0,
        "nesterov": False,
        "name": "weight 0",
    }
    assert list(map(id, optimizer.params)) == list(map(id, model.parameters()))
    assert optimizer.lr == 0.05


def test_a_subclass_with_its_own_update():
    class Sign(optim.Optimizer):
        def update(self, value, grad, lr):
            return (value - lr * np.sign(grad),)

    weight = nn.Parameter(1.0)
    (3 * weight).backward()
    Sign([weight], 0.25).step()
    assert weight.item() == 0.75


MISTAKES = {
    "both group 1 and group 2": lambda o: o.add_param_group({"params": o.params[1:]}),
    'entry "params"': lambda o: o.add_param_group({"lr": 0.1}),
    "'maximize' is not": lambda o: o.add_param_group({"params": [], "maximize": True}),
    "momentum must be": lambda o: o.add_param_group({"params": [], "momentum": -1}),
    "a set's order": lambda o: o.add_param_group({"params": {nn.Parameter(1.0)}}),
    "lr must be": lambda o: o.param_groups[0].update(lr=-1),
    "parameters are fixed": lambda o: o.param_groups[0].update(params=[]),
    "its own lr": lambda o: setattr(o, "lr", 0.1),
    "in one group": lambda o: optim.LBFGS([{"params": p} for p in o.params]),
    "lr_lambda has 1 entries": lambda o: lr_scheduler.LambdaLR(o, [abs]),
    "min_lr has 1 entries": lambda o: lr_scheduler.ReduceLROnPlateau(o, min_lr=[0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    _, optimizer = build(optim.SGD)
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message](optimizer)
    assert [group["lr"] for group in optimizer.param_groups] == [0.05, 0.03]
    assert len(optimizer.params) == len(optimizer.state) == 2
