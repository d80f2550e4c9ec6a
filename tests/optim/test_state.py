"""A run that is saved, loaded and resumed ends on the same bits as one that never stopped."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors

import tinygrad_bp as tb
from tests.optim.schedules import GROUP_SCHEDULES
from tinygrad_bp import nn, optim
from tinygrad_bp.optim import lr_scheduler

X = np.random.default_rng(0).normal(size=(16, 2))
Y = np.sin(X[:, :1])
OPTIMISERS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "nesterov": True},
    "Adam": {"lr": 0.1, "betas": (0.8, 0.9)},
    "AdamW": {"weight_decay": 0.3},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "LBFGS": {"max_iter": 3, "history_size": 4, "line_search_fn": "strong_wolfe"},
    "LevenbergMarquardt": {"weight_decay": 0.01},
}


def network(seed=0, width=3):
    return nn.MLP([2, width, 1], "tanh", seed)


def grouped(model, lr):
    first, *rest = model.parameters()
    return optim.Adam([{"params": first, "lr": lr / 3}, {"params": rest}], lr)


def train(model, optimizer, scheduler=None, backend="eager"):
    def closure():
        optimizer.zero_grad()
        loss = nn.mse_loss(model(X), Y)
        loss.backward()
        return loss

    if isinstance(optimizer, optim.LBFGS):
        for _ in range(3):
            optimizer.step(closure)
    else:
        options = {"optimizer": optimizer, "scheduler": scheduler, "backend": backend}
        tb.fit(model, X, Y, loss=nn.mse_loss, epochs=7, **options)


def states(objects):
    return {str(i): item.state_dict() for i, item in enumerate(objects)}


def through_a_file(state, folder):
    nn.save(state, folder / "state")
    return nn.load(folder / "state")


@pytest.mark.parametrize("name", OPTIMISERS)
def test_optimiser_resumes_with_its_options(name, tmp_path):
    model, fresh = network(), network(seed=1)
    old = model, getattr(optim, name)(model.parameters(), **OPTIMISERS[name])
    new = fresh, getattr(optim, name)(fresh.parameters())
    train(*old)
    saved = states(old)
    train(*old)
    for item, state in zip(new, through_a_file(saved, tmp_path).values(), strict=True):
        item.load_state_dict(state)
    train(*new)
    np.testing.assert_equal(states(new), states(old))


@pytest.mark.parametrize(
    "order", ["built, loaded, scheduler", "built, scheduler, loaded", "loaded, built, scheduler"]
)
@pytest.mark.parametrize("name", GROUP_SCHEDULES)
def test_scheduler_resumes_in_any_order(name, order, tmp_path):
    model, fresh = network(), network(seed=1)
    optimizer, other = grouped(model, 0.3), grouped(fresh, 0.7)
    old = model, optimizer, GROUP_SCHEDULES[name](lr_scheduler, optimizer)
    train(*old)
    weights, moments, counts = through_a_file(states(old), tmp_path).values()
    train(*old)
    fresh.load_state_dict(weights)
    for action in order.split(", "):
        if action == "built":
            scheduler = GROUP_SCHEDULES[name](lr_scheduler, other)
        elif action == "loaded":
            other.load_state_dict(moments)
        else:
            scheduler.load_state_dict(counts)
    train(fresh, other, scheduler)
    np.testing.assert_equal(states([fresh, other, scheduler]), states(old))


def warm_up(optimizer, milestone=4, gamma=0.9, second=lr_scheduler.ExponentialLR):
    stages = [lr_scheduler.LinearLR(optimizer), second(optimizer, gamma)]
    return lr_scheduler.SequentialLR(optimizer, stages, [milestone])


def resume(path):
    model = network(seed=1)
    optimizer = grouped(model, 0.7)
    run = model, optimizer, warm_up(optimizer, milestone=9, gamma=0.1)
    for item, state in zip(run, nn.load(path).values(), strict=True):
        item.load_state_dict(state)
    train(*run, backend="native")
    nn.save(states(run), path)


def test_a_new_process_resumes_with_the_nested_settings(tmp_path):
    model, path = network(), tmp_path / "run"
    optimizer = grouped(model, 0.1)
    run = model, optimizer, warm_up(optimizer)
    train(*run, backend="native")
    nn.save(states(run), path)
    train(*run, backend="native")
    code = f"from tests.optim.test_state import resume; resume({str(path)!r})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
    np.testing.assert_equal(nn.load(path), states(run))


def with_bad_option():
    state = grouped(network(), 0.5).state_dict()
    state["param_groups"][1]["eps"] = -1
    return state


def with_other_kept_shape():
    return {**grouped(network(), 0.5).state_dict(), "kept": {"count": np.zeros(2, int)}}


OPTIMISER_MISFITS = {
    "Adam cannot load a state of AdamW": lambda: optim.AdamW(network().parameters()).state_dict(),
    "groups is 2 here, but 1": lambda: optim.Adam(network().parameters()).state_dict(),
    "shape of parameter 0 of group 0": lambda: grouped(network(width=4), 0.5).state_dict(),
    "no state of Adam": lambda: network().state_dict(),
    "eps must be": with_bad_option,
    "kept Tensor 'count'": with_other_kept_shape,
}
SCHEDULER_MISFITS = {
    "SequentialLR cannot load a state of Adam": lambda o: o,
    "ExponentialLR cannot load a state of StepLR": lambda o: warm_up(o, 2, 3, lr_scheduler.StepLR),
    "stages is 2 here": lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.LinearLR(o)], []),
    "groups is 2 here, but 1": lambda o: warm_up(optim.SGD(o.params)),
}


def assert_refused(index, state, message):
    model = network()
    optimizer = grouped(model, 0.1)
    optimizer.keep("count", tb.Tensor(3))
    run = model, optimizer, warm_up(optimizer)
    train(*run)
    before = states(run)
    with pytest.raises(ValueError, match=message):
        run[index].load_state_dict(state)
    np.testing.assert_equal(states(run), before)


@pytest.mark.parametrize("message", OPTIMISER_MISFITS)
def test_an_optimiser_refuses_a_misfit(message):
    assert_refused(1, OPTIMISER_MISFITS[message](), message)


@pytest.mark.parametrize("message", SCHEDULER_MISFITS)
def test_a_scheduler_refuses_a_misfit(message):
    assert_refused(2, SCHEDULER_MISFITS[message](grouped(network(), 0.5)).state_dict(), message)


def test_a_checkpoint_keeps_its_nesting_and_types(tmp_path):
    checkpoint = {
        "a": {"b": np.arange(3.0)},
        "a.b": np.array([2**64 - 1], np.uint64),
        "epoch": 3,
        "rest": {
            0: (None, True, "é"),
            (1, 2): [0.1, -np.inf, np.nan, 2**100],
            "dict": [{}, (), []],
        },
    }
    assert repr(through_a_file(checkpoint, tmp_path)) == repr(checkpoint)


def test_a_flat_file_is_plain(tmp_path):
    nn.save(state := network().state_dict(), tmp_path / "state")
    with safetensors.safe_open(tmp_path / "state", "np") as file:
        assert (file.metadata(), set(file.keys())) == (None, set(state))


def test_what_cannot_be_saved_is_named(tmp_path):
    with pytest.raises(TypeError, match=r"run\.model, which is a MLP; pass its state_dict"):
        nn.save({"run": {"model": network()}}, tmp_path / "state")
