"""Steps that are large enough to share between cores."""

import numpy as np
import pytest

import tinygrad_bp as tb
from scripts.fuzz.rig import targets, watched
from tinygrad_bp import nn, optim
from tinygrad_bp.native import thread_pool

rng = np.random.default_rng(0)
X, LABELS = rng.normal(size=(250, 45)), rng.integers(0, 7, 250)


def trained(backend="native", labels=LABELS):
    model = nn.MLP([45, 70, 33, 7], "tanh", 0)
    optimizer = optim.Adam(model.parameters())
    options = {"epochs": 8, "batch_size": 60, "backend": backend}
    tb.fit(model, X, labels, loss=nn.cross_entropy, optimizer=optimizer, **options)
    return np.concatenate([p.numpy().ravel() for p in model.parameters()])


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("parts", [2, 5])
def test_helpers_change_no_bit(target, parts, monkeypatch):
    monkeypatch.setattr(thread_pool, "_WORTH_STARTING", 0)
    results = []
    with watched(targets()[target], parts):
        for threads in 1, 3:
            monkeypatch.setattr(thread_pool, "_allowed_threads", lambda threads=threads: threads)
            results.append(trained())
        with pytest.raises(ValueError, match="label 7"):
            trained(labels=np.where(np.arange(250) == 59, 7, LABELS))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], trained("eager"), atol=1e-10)


def branching_scan(weight, x):
    def step(state, row):
        inner = tb.scan(lambda h, _: (np.tanh(h @ weight) + h @ weight, None), state, length=2)[0]
        state = tb.cond(row.sum() > 0, lambda h: h @ weight.T, np.sin, inner) + row + weight[0]
        return state / 4, state.sum(0)

    return tb.scan(step, x[0], x)[1]


def through(layer):
    name = next(iter(layer.state_dict()))

    def call(weight, x):
        result = nn.functional_call(layer, {name: weight}, x)
        return result[0] if isinstance(result, tuple) else result

    return call, layer.state_dict()[name].shape


SHARED = {
    "loops and branches": (branching_scan, (11, 11), (5, 23, 11)),
    "lstm": (*through(nn.LSTM(3, 10, bidirectional=True, seed=0)), (4, 21, 3)),
    "convolution": (*through(nn.Conv2d(4, 10, 3, 2, 1, groups=2, seed=0)), (21, 4, 7, 9)),
    "transposed": (*through(nn.ConvTranspose1d(11, 10, 3, 2, dilation=2, seed=0)), (3, 11, 19)),
    "stack of rows": (lambda weight, x: np.tanh(x @ weight), (11, 19), (10, 3, 12, 11)),
}


@pytest.mark.parametrize(("parts", "backwards"), [(1, False), (2, False), (2, True), (5, True)])
@pytest.mark.parametrize("name", SHARED)
def test_gradients_are_the_same_however_the_work_is_shared(name, parts, backwards):
    function, *shapes = SHARED[name]
    args = [np.random.default_rng(1).normal(size=shape) / 3 for shape in shapes]
    slopes = tb.grad(lambda *args: (function(*args) ** 2).sum(), (0, 1))
    with watched(targets()["host"], parts, backwards):
        found = tb.jit(slopes, backend="native")(*args)
    for actual, expected in zip(found, slopes(*args), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-10, atol=1e-10)
