"""LBFGS.step, in what needs no PyTorch to check."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim


def step(optimizer, function):
    def closure():
        optimizer.zero_grad()
        loss = function()
        loss.backward()
        return loss

    return optimizer.step(closure)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_it_finds_the_penalised_minimum(search, dtype):
    w, unused = nn.Parameter(np.zeros(3, dtype)), nn.Parameter(1.0)
    curvature = np.array([1, 3, 9], dtype)
    optimizer = optim.LBFGS([w, unused], line_search_fn=search, weight_decay=1.0)
    with tb.no_grad():
        assert step(optimizer, lambda: (curvature * (w - 1) ** 2).sum() / 2).item() == 6.5
    np.testing.assert_allclose(w.numpy(), curvature / (curvature + 1), atol=1e-3)
    assert (w.dtype, unused.item()) == (dtype, 1)


def test_the_line_search_backs_away_from_nan():
    w = nn.Parameter(3.0)
    with np.errstate(invalid="ignore"):
        step(
            optim.LBFGS([w], lr=50, line_search_fn="strong_wolfe", max_eval=99),
            lambda: w - np.sqrt(w),
        )
    assert w.item() == pytest.approx(0.25, abs=1e-3)


def test_an_error_in_the_closure_undoes_the_call():
    w, scales = nn.Parameter(3.0), [1, 1]
    optimizer = optim.LBFGS([w])
    before = optimizer.state_dict()
    with pytest.raises(IndexError):
        step(optimizer, lambda: scales.pop() * w**4)
    assert w.item() == 3
    assert optimizer.state_dict() == before


def test_fit_many_takes_optimisers_with_different_pasts():
    models, x = [nn.Linear(1, 1, seed=seed) for seed in range(2)], np.array([[1.0], [2.0]])
    optimizers = [optim.LBFGS(model.parameters()) for model in models]
    step(optimizers[0], lambda: nn.mse_loss(models[0](x), -x))
    histories = tb.fit_many(models, x, x, loss=nn.mse_loss, optimizers=optimizers)
    assert max(history.loss[-1] for history in histories) < 1e-9
    assert optimizers[0].state_dict()["memory"]["last"] is None


def test_a_compiled_closure():
    w = nn.Parameter(np.zeros(2))
    optimizer = optim.LBFGS([w], line_search_fn="strong_wolfe")

    @tb.jit
    def closure():
        optimizer.zero_grad()
        loss = (np.exp(w) - np.array([2.0, 3.0]) * w).sum()
        loss.backward()
        return loss

    assert optimizer.step(closure).item() == 2
    assert closure.backend == "native"
    np.testing.assert_allclose(w.numpy(), np.log([2, 3]), atol=1e-4)
