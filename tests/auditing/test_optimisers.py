"""An optimiser's formula: gross mistakes are faults, and a pass claims no more than it checked."""

import numpy as np
import pytest

import tinygrad_bp as tb

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(9, 4)), rng.normal(size=(9, 2))


def adam(m, v, g, t, root=np.sqrt, decay=0.9):
    m, v = decay * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return m, v, m / (1 - 0.9**t) / (root(v / (1 - 0.999**t)) + 1e-8)


def adadelta(m, v, g, t):
    v = 0.9 * v + 0.1 * g * g
    move = np.sqrt((m + 1e-6) / (v + 1e-6)) * g
    return 0.9 * m + 0.1 * move**2, v, move


# Each gives the two new states, and the move that the rate multiplies.
RIGHT = {
    "momentum": lambda m, v, g, t: (0.9 * m + g, v, 0.9 * m + g),
    "Nesterov": lambda m, v, g, t: (0.9 * m + g, v, g + 0.9 * (0.9 * m + g)),
    "the last gradient": lambda m, v, g, t: (g, v, g + 0.5 * m),
    "Adagrad": lambda m, v, g, t: (m, v + g * g, g / np.sqrt(v + g * g + 1e-8)),
    "Adam": adam,
    "Adadelta": adadelta,
}
WRONG = {
    "by -0.9": lambda m, v, g, t: (g - 0.9 * m, v, g - 0.9 * m),
    "by 1.111": lambda m, v, g, t: (m / 0.9 + g, v, m / 0.9 + g),
    "by 9,": lambda *state: adam(*state, decay=9),
    "square root": lambda *state: adam(*state, root=np.positive),
}


def audit(rule):
    def step(net, lr):
        net["t"] += 1
        gradient = X.T @ (X @ net["w"] - Y)
        net["m"], net["v"], move = rule(net["m"], net["v"], gradient, net["t"])
        net["w"] -= lr * move

    net = {"w": np.ones((4, 2)), "m": np.zeros((4, 2)), "v": np.zeros((4, 2)), "t": 0}
    return tb.audit(net, lambda net: np.sum((X @ net["w"] - Y) ** 2) / 2, step)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_optimiser_passes_but_is_not_vouched_for(name):
    report = audit(RIGHT[name])
    assert report.verdicts == {"w": "ok"}, report
    assert "Not checked: the optimiser's formula" in str(report)


@pytest.mark.parametrize("reason", WRONG)
def test_a_gross_mistake_is_named(reason):
    report = audit(WRONG[reason])
    assert report.verdicts == {"w": "wrong"} and reason in report.reasons["w"], report
    assert report.numbers["w"] == []  # which would show two equal columns


def test_plain_descent_leaves_nothing_unchecked():
    report = audit(lambda m, v, g, t: (m, v, g))
    assert report.ok and report.unchecked == []
