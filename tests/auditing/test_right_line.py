"""A failed audit prints the right formula for its first fault."""

import numpy as np
import pytest

import tinygrad_bp as tb

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))


def audited(has_slope, tanh=np.tanh):
    def loss(net):
        return 0.5 * np.sum((tanh(X @ net["W"]) @ net["V"] - Y) ** 2)

    def gradients(net):
        hidden = np.tanh(X @ net["W"])
        error = hidden @ net["V"] - Y
        delta = error @ net["V"].T * (1 - has_slope * hidden**2)
        return {"W": X.T @ delta, "V": hidden.T @ error}

    net = {"W": rng.normal(size=(3, 4)), "V": rng.normal(size=(4, 2))}
    return tb.audit(net, loss, gradients=gradients)


def test_every_symbol_is_defined():
    report = audited(has_slope=False)
    assert report.formulas == [
        "z1 = x W",
        "a1 = tanh(z1)",
        "z2 = a1 V",
        "δ2 = z2 − y",
        "δ1 = (δ2 Vᵀ) ⊙ (1 − a1²)",
        "∂L/∂W = xᵀ δ1",
    ]
    assert all(f"\n  {line}" in str(report) for line in report.formulas)


@pytest.mark.parametrize(
    ("has_slope", "tanh"), [(True, np.tanh), (False, lambda z: np.tanh(z.tobytes() and z))]
)
def test_there_is_none_without_a_fault_or_a_tape(has_slope, tanh):
    report = audited(has_slope, tanh)
    assert report.ok == has_slope
    assert report.formulas == []
    assert "The true gradient:" not in str(report)
