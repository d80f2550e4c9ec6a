"""Every optimiser and scheduler against PyTorch, step by step."""

import numpy as np
import pytest

from tests.nn.oracle import assert_close, compare_state, normal, torch, twins
from tests.optim.schedules import GROUP_SCHEDULES, SCHEDULES
from tinygrad_bp import nn, optim

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step", "error::RuntimeWarning")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "momentum": 0.9}),
        ("SGD", {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.1, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("Adam", {"betas": (0.0, 0.0)}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.05, "weight_decay": 0.3}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "eps": 1e-3, "momentum": 0.8}),
        ("RMSprop", {"centered": True, "weight_decay": 0.1}),
        ("RMSprop", {"centered": True, "momentum": 0.5}),
    ],
)
def test_optimiser(name, options):
    ours, theirs = twins("Linear", 4, 3)
    mine = getattr(optim, name)(ours.parameters(), **options)
    other = getattr(torch.optim, name)(theirs.parameters(), **options)
    for step in range(30):
        if step == 20:
            mine.lr = other.param_groups[0]["lr"] = 0.02
        x = normal(5, 4, seed=step)
        for model, optimizer, batch in ((ours, mine, x), (theirs, other, torch.tensor(x))):
            model.bias.requires_grad_(step % 4 != 0)  # a parameter that misses some steps
            optimizer.zero_grad()
            (model(batch).tanh() ** 2).mean().backward()
            optimizer.step()
        if step % 4:
            compare_state(ours, theirs)


def optimisers():
    return (
        optim.SGD([nn.Parameter(1.0)], lr=0.5),
        torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.5),
    )


@pytest.mark.parametrize("set_by_hand", [False, True])
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name, set_by_hand):
    mine, other = optimisers()
    ours = SCHEDULES[name](optim.lr_scheduler, mine)
    theirs = SCHEDULES[name](torch.optim.lr_scheduler, other)
    for step in range(30):
        np.testing.assert_allclose(ours.get_last_lr(), theirs.get_last_lr(), 1e-9, 1e-15)
        assert ours.last_epoch == theirs.last_epoch
        if set_by_hand and step == 2:
            mine.lr = other.param_groups[0]["lr"] = 0.2
        ours.step()
        theirs.step()


def test_two_schedules_on_one_optimiser():
    rates = []
    for library, optimizer in zip((optim, torch.optim), optimisers(), strict=True):
        pair = [SCHEDULES[name](library.lr_scheduler, optimizer) for name in ("linear", "cosine")]
        rates.append([s.step() or s.get_last_lr() for _ in range(20) for s in pair])
    np.testing.assert_allclose(*rates, rtol=1e-9)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
@pytest.mark.parametrize("more", [{}, {"cooldown": 2, "min_lr": 0.01}, {"eps": 0.02}])
def test_plateau(mode, threshold_mode, more):
    mine, other = optimisers()
    settings = (mode, 0.5, 1, 0.1, threshold_mode)
    ours = optim.lr_scheduler.ReduceLROnPlateau(mine, *settings, **more)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(other, *settings, **more)
    for metric in 3 + normal(60) / 4 + np.linspace(0, 2 if mode == "max" else -2, 60):
        ours.step(metric)
        theirs.step(metric)
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr(), rel=1e-9)
    assert mine.lr < 0.1


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"betas": (0.5, 0.9)}),
        ("AdamW", {"eps": 0.01}),
        ("RMSprop", {"centered": True, "momentum": 0.5}),
    ],
)
def test_groups(name, own):
    models = twins("Linear", 4, 3)
    for library, model, convert in zip(
        (optim, torch.optim), models, (np.array, torch.tensor), strict=True
    ):
        optimizer = getattr(library, name)(
            [{"params": model.weight, **own}], 0.02, weight_decay=0.1
        )
        scheduler = library.lr_scheduler.StepLR(optimizer, 4, 0.8)
        for step in range(30):
            if step == 5:
                optimizer.add_param_group({"params": [model.bias], "lr": 0.05, "weight_decay": 0})
            if step == 15:
                for group in optimizer.param_groups:
                    group["lr"] *= 0.5
                    group["weight_decay"] = 0.2
            optimizer.zero_grad()
            (model(convert(normal(5, 4, seed=step))).tanh() ** 2).mean().backward()
            optimizer.step()
            scheduler.step()
    compare_state(*models)


@pytest.mark.parametrize("name", GROUP_SCHEDULES)
def test_schedule_of_groups(name):
    rates = []
    for library, leaf in (optim, nn.Parameter), (torch.optim, torch.tensor):
        optimizer = library.SGD([{"params": [leaf(1.0)], "lr": lr} for lr in (0.5, 0.03)])
        scheduler = GROUP_SCHEDULES[name](library.lr_scheduler, optimizer)
        arguments = [1.0] if name == "plateau" else []
        rates.append([scheduler.step(*arguments) or scheduler.get_last_lr() for _ in range(30)])
    np.testing.assert_allclose(*rates, 1e-9, 1e-15)


def rosenbrock(w):
    return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def ripples(w):
    return (w * w / 20 + (3 * w).tanh() ** 2 + (w - 1).tanh()).sum()


@pytest.mark.parametrize("function", [rosenbrock, ripples])
@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_iter": 4},
        {"max_iter": 1, "max_eval": 10, "lr": 0.5},
        {"max_iter": 4, "lr": 0.1, "history_size": 2},
        {"max_iter": 3, "lr": 0.001, "max_eval": 20},
        {"max_eval": 3},
        {"max_iter": 4, "tolerance_grad": 0.5},
        {"max_iter": 4, "tolerance_change": 0.01},
    ],
)
def test_lbfgs(function, search, options):
    def trajectory(library, w):
        optimizer = library.LBFGS([w], line_search_fn=search, **options)
        calls = []

        def closure():
            optimizer.zero_grad()
            calls.append(loss := function(w))
            loss.backward()
            return loss

        # Nearer the minimum, rounding alone decides which lengths the line search tries.
        for _ in range(3):
            yield optimizer.step(closure), w, len(calls)

    start = normal(5) / 2
    ours = trajectory(optim, nn.Parameter(start))
    theirs = trajectory(torch.optim, torch.tensor(start, requires_grad=True))
    for (loss, w, calls), expected in zip(ours, theirs, strict=True):
        assert_close(loss, expected[0])
        assert_close(w, expected[1])
        assert calls == expected[2]
