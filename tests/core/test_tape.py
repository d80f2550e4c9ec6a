"""The tape, and what happens when values change under it."""

import copy
import gc
import pickle
import sys
import threading
import weakref

import numpy as np
import pandas as pd
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn


def leaf(value, dtype=None):
    return tb.Tensor(value, requires_grad=True, dtype=dtype)


def test_a_long_chain_needs_no_recursion():
    limit, x = sys.getrecursionlimit(), leaf(1.0)
    y = x
    for _ in range(100_000):
        y = y + x
    y.backward()
    del y
    assert x.grad.item() == 100_001
    assert sys.getrecursionlimit() == limit


def test_shared_values_are_walked_once():
    y = x = leaf(1.0)
    for _ in range(40):
        y = y + y
    y.backward()
    assert x.grad.item() == 2**40


def test_a_second_backward_needs_retain_graph():
    x = leaf(2.0)
    y = x * x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 24
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()
    assert x.grad.item() == 24


def test_gradients_accumulate():
    x = leaf(1.0)
    (3 * x).backward()
    (4 * x).backward()
    assert x.grad.item() == 7


def test_a_vector_needs_a_seed_of_its_shape():
    with pytest.raises(ValueError, match="needs a seed"):
        (leaf([1.0, 2.0]) * 2).backward()
    with pytest.raises(ValueError, match=r"seed has shape \(3,\)"):
        (leaf([1.0, 2.0]) * 2).backward(np.ones(3))


def test_integer_arrays_have_no_gradient():
    with pytest.raises(TypeError, match="only floats"):
        leaf(np.arange(3))
    assert leaf([1, 2]).dtype == np.float64


def test_no_grad_is_restored_after_an_error():
    with pytest.raises(KeyError), tb.no_grad():
        raise KeyError
    assert (leaf(1.0) * 2).requires_grad


def test_no_grad_leaves_other_threads_alone():
    entered, done, tracked = threading.Event(), threading.Event(), []

    def idle():
        with tb.no_grad():
            tracked.append((leaf(1.0) * 2).requires_grad)
            entered.set()
            done.wait()

    thread = threading.Thread(target=idle)
    thread.start()
    entered.wait()
    tracked.append((leaf(1.0) * 2).requires_grad)
    done.set()
    thread.join()
    assert tracked == [False, True]


def test_assign_leaves_the_graph_its_old_value():
    x = leaf(2.0)
    y = x * x
    x.assign(7)
    y.backward()
    assert (x.item(), x.grad.item()) == (7, 4)


def test_the_callers_arrays_are_copied():
    w, batch, index = leaf([1.0, 2.0, 3.0]), np.array([4.0, 5.0]), np.array([0, 2])
    y = (w[index] * batch).sum()
    batch[:], index[:] = 0, 1
    w.numpy()[:] = 0
    y.backward()
    assert w.grad.tolist() == [4, 0, 5]
    assert w.tolist() == [1, 2, 3]


def test_writing_to_a_tracked_leaf_is_refused():
    x = leaf([1.0, 2.0])
    for line in "x -= 1", "x[0] = 5", "x[:1] *= 2", "x[x > 1] = 0", "np.add.at(x, [0], 1)":
        with pytest.raises(RuntimeError, match="no_grad"):
            exec(line, {"np": np, "x": x})
    assert x.tolist() == [1, 2]


def test_each_way_of_updating_a_parameter_works():
    p = same = leaf([8.0])
    with tb.no_grad():
        p -= 1
    p.data -= 1
    data = p.data
    data -= 1
    assert p is same
    assert p.tolist() == [5] and p.requires_grad


def test_a_running_total_stays_in_the_graph():
    x, total = leaf(3.0), tb.Tensor(0.0)
    total += x
    total *= x
    total.backward()
    assert x.grad.item() == 6


def test_leaves_do_not_share_a_gradient():
    a, b = leaf([1.0]), leaf([1.0])
    (a + b).sum().backward()
    a.grad *= 5
    assert b.grad.tolist() == [1]


def test_backward_frees_intermediates():
    x, losses, watched = leaf(np.ones(9)), [], []
    gc.disable()
    try:
        for _ in range(3):
            hidden = np.exp(x)
            watched.append(weakref.ref(hidden.value))
            losses.append((hidden * hidden).sum())
            losses[-1].backward()
            del hidden
        assert [array() for array in watched] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.max(x) * 0.5,
        lambda x: (x * np.log(2)).sum(),
        lambda x: (x / (x > 1).sum()).sum(),
        lambda x: np.mean(x) / np.float64(3),
        lambda x: np.where(x > 1, x, np.float64(0)).sum(),
    ],
)
def test_scalars_keep_float32(f):
    x = leaf([1.0, 2.0], np.float32)
    y = f(x)
    y.backward()
    assert y.dtype == x.grad.dtype == np.float32


def test_retain_grad_and_create_graph():
    x = leaf(3.0)
    h = x * x
    h.retain_grad()
    (h * h).backward(create_graph=True)
    assert h.grad.item() == 18
    slope, x.grad = x.grad, None
    slope.backward()
    assert x.grad.item() == 108


@pytest.mark.parametrize(
    "discard",
    [
        lambda x: np.where(x > 0, np.sqrt(x) * 2, 0),
        lambda x: np.where(x.T > 0, np.sqrt(x).T * 2, 0),
        lambda x: np.where(x[:, 0] > 0, np.sqrt(x).sum(1) * 2, 0),
        lambda x: np.where(x[:, 0] > 0, np.sqrt(x).max(1) * 2, 0),
        lambda x: np.where(x > 0, np.sqrt(x) @ np.full((1, 1), 2.0), 0),
    ],
)
@pytest.mark.parametrize("backend", ["eager", "native"])
def test_a_discarded_branch_contributes_nothing(discard, backend):
    slope = tb.jit(tb.grad(lambda x: discard(x).sum()), backend=backend)
    with np.errstate(invalid="ignore"):
        assert slope(np.array([[-4.0], [16.0]])).tolist() == [[0], [0.25]]


def test_mismatched_shapes_are_named():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(4, 5\)"):
        leaf(np.ones((2, 3))) @ np.ones((4, 5))
    with pytest.raises(ValueError, match=r"add failed on shapes \(2,\) and \(3,\)"):
        leaf(np.ones(2)) + np.ones(3)
    with pytest.raises(ValueError, match=r"\(4, 1\) but the target has \(4,\)"):
        nn.mse_loss(np.ones((4, 1)), np.ones(4))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_copies_are_independent(clone):
    p = nn.Parameter([1.0], name="p")
    q = clone(p)
    (q * 2).sum().backward()
    assert (type(q), q.name, q.grad.tolist(), p.grad) == (nn.Parameter, "p", [2], None)


def test_an_update_that_could_not_reach_a_parameter_is_refused():
    w = leaf(np.ones((2, 2)))
    with pytest.raises(TypeError, match="would not reach the parameter"):
        w.data[0].assign(0)
    with pytest.raises(TypeError, match="cannot be updated in place"):
        w.data.T[0] = 0
    with pytest.raises(TypeError, match="cannot be updated in place"), tb.no_grad():
        w.ravel()[0] = 0
    stale = w.data
    w.data -= 1
    with pytest.raises(RuntimeError, match="take it again"):
        stale *= 3
    assert not w.numpy().any()


def test_a_tensor_that_was_frozen_in_the_forward_pass_gets_no_gradient():
    w, frozen = leaf(2.0), tb.Tensor(3.0)
    loss = w * frozen + frozen * frozen
    frozen.requires_grad = True
    loss.backward()
    assert (w.grad.item(), frozen.grad) == (3, None)


def test_a_straight_through_estimator():
    x = leaf(1.4)
    h = x * 2
    h.data = np.floor(h.data)
    (h * h).backward()
    assert x.grad.item() == 8


def test_pandas_operands_keep_the_graph():
    w, frame = leaf([1.0, 1.0]), pd.DataFrame({"a": [1.0, 2.0], "b": [True, False]})
    (frame["a"] - (frame * w).sum(1)).sum().backward()
    assert w.grad.tolist() == [-3, -1]
