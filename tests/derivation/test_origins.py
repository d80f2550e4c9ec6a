"""What every eager user pays for `derive`: little memory, and work that no history adds to."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn

LARGE = 20_000


def bytes_kept(step, count=50):
    """For each call of `step`, if its results are kept in a list."""
    step()
    tracemalloc.start()
    try:
        results = [step() for _ in range(count)]
        gc.collect()
        return tracemalloc.get_traced_memory()[0] / len(results)
    finally:
        tracemalloc.stop()


def weight(size=3):
    return tb.Tensor(np.ones(size), requires_grad=True)


def after_backward(loss):
    loss.backward()
    return loss


@pytest.mark.parametrize(
    "step",
    [
        lambda: (tb.Tensor(np.zeros((2, LARGE))) - np.ones(LARGE)).sum(),
        lambda: tb.Tensor(np.ones((LARGE, 3)))[0].sum() * 2,
        lambda: tb.Tensor(np.ones((LARGE, 2)))[np.arange(LARGE)[::-1]].sum(),
        lambda: after_backward((weight(()) * np.ones((2, LARGE)) - np.ones(LARGE)).sum()),
        lambda: after_backward((weight() * tb.Tensor(np.ones((LARGE, 3)))[0]).sum()),
        lambda: np.tanh(weight(LARGE)).argmax(),
    ],
)
def test_a_small_result_keeps_no_large_array(step):
    assert bytes_kept(step) < LARGE  # an eighth of such an array


def test_a_detached_loss_keeps_no_history():
    model, x = nn.MLP([4, 8, 8, 8, 1], "relu", seed=0), np.ones((8, 4))
    assert bytes_kept(lambda: (model(x) ** 2).mean().detach(), 200) < 1500


def test_a_running_total_forgets():
    w, total = weight(), [tb.Tensor(0.0)]

    def step():
        total[0] = total[0] + (w**2).sum().detach()

    assert bytes_kept(step, 1000) < 100


def test_a_mask_keeps_no_tape_even_without_the_cycle_collector():
    hidden = np.tanh(weight() * 2)
    references = [weakref.ref(hidden.value), weakref.ref(hidden.node.parents[0])]
    mask = hidden > 0
    mask &= hidden.detach() < 1
    del hidden
    assert [reference() for reference in references] == [None, None] and mask.all()


@pytest.mark.parametrize("look", [lambda z: z > 0, tb.Tensor.detach])
def test_the_work_does_not_grow_with_the_tape(look):
    def calls(depth):
        z, events = weight(), []
        for _ in range(depth):
            z = np.tanh(z)
        sys.setprofile(lambda *event: events.append(None))
        try:
            look(z)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(100) == calls(5)
