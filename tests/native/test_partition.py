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
