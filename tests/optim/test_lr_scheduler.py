"""A scheduler's step gives the same rates in native code as it does eagerly."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.optim.schedules import SCHEDULES
from tinygrad_bp import nn, optim
from tinygrad_bp.optim import lr_scheduler


def assert_compiles(build, arguments):
    eager, scheduler = (build(lr_scheduler, optim.SGD([nn.Parameter(1.0)], 0.5)) for _ in range(2))
    step, rates = tb.jit(scheduler.step), set()
    for args in arguments:
        step(*args)
        eager.step(*args)
        assert scheduler.get_last_lr() == pytest.approx(eager.get_last_lr(), rel=1e-12)
        rates.add(scheduler.optimizer.lr)
    assert step.backend == "native"
    assert len(rates) > 2


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name):
    assert_compiles(SCHEDULES[name], [()] * 20)


def test_plateau():
    metrics = np.random.default_rng(0).uniform(size=(20, 1))
    assert_compiles(lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=1), metrics)


@pytest.mark.parametrize(("validated", "rate"), [(False, 0.1), (True, 0.1 / 8)])
def test_fit_shows_a_plateau_scheduler_the_loss(validated, rate):
    model, x = nn.Linear(1, 1, seed=0), np.ones((2, 1))
    optimizer = optim.SGD(model.parameters(), 0.1)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    validation = (x, -9 * x) if validated else None  # gets worse as the training loss falls
    options = {"optimizer": optimizer, "scheduler": scheduler, "validation": validation}
    assert tb.fit(model, x, 9 * x, loss=nn.mse_loss, epochs=4, **options).backend == "native"
    assert optimizer.lr == rate
