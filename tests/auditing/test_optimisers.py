"""An optimiser's formula: a usual one passes, a gross mistake is named, and no other passes."""

import numpy as np
import pytest

import tinygrad_bp as tb

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(9, 4)), rng.normal(size=(9, 2))


def adam(m, v, g, t, root=np.sqrt, decay=0.9, square=np.square, correction=lambda b, t: 1 - b**t):
    m, v = decay * m + 0.1 * g, 0.999 * v + 0.001 * square(g)
    return m, v, m / correction(0.9, t) / (root(v / correction(0.999, t)) + 1e-8)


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
    "Adam without its correction": lambda *state: adam(*state, correction=lambda b, t: 1),
    "Adam with a slow schedule": lambda m, v, g, t: (
        *adam(m, v, g, t)[:2],
        adam(m, v, g, t)[2] / (1 + t / 1000),
    ),
    "Adadelta": adadelta,
    "plain descent": lambda m, v, g, t: (m, v, g),
}
WRONG = {
    "by -0.9": lambda m, v, g, t: (g - 0.9 * m, v, g - 0.9 * m),
    "by 1.111": lambda m, v, g, t: (m / 0.9 + g, v, m / 0.9 + g),
    "by 9,": lambda *state: adam(*state, decay=9),
    "square root": lambda *state: adam(*state, root=np.positive),
    "undoes the last step": lambda m, v, g, t: (g, v, g - 0.9 * m),
    "never cleared": lambda m, v, g, t: (m + g, v, m + g),
    "by 1.9,": lambda m, v, g, t: (m, 1.9 * v + g * g, g / np.sqrt(1.9 * v + g * g + 1e-8)),
}
UNKNOWN = [
    ("momentum", lambda m, v, g, t: (0.9 * m[::-1] + g, v, 0.9 * m[::-1] + g)),
    ("running sum", lambda *state: adam(*state, square=np.abs)),
    ("running sum", lambda m, v, g, t: adam(m, v, g, t, square=lambda g: (9 * m + g) ** 2)),
    ("running sum", lambda m, v, g, t: (m, 0.9 * v + g * g, g / np.sqrt(v + 1))),
    ("bias correction", lambda *state: adam(*state, correction=lambda b, t: (1 - b) ** t)),
    ("bias correction", lambda *state: adam(*state, correction=lambda b, t: 1 - 0.9**t)),
    ("bias correction", lambda *state: adam(*state, correction=lambda b, t: 1 - (1.899 - b) ** t)),
]
STARTS = {
    "arrays": {"m": np.zeros((4, 2)), "v": np.zeros((4, 2))},
    "numbers": {"m": 0, "v": 0},
    "nothing": {},
}


def loss(net):
    return np.sum((X @ net["w"] - Y) ** 2) / 2


def slope(net):
    return X.T @ (X @ net["w"] - Y)


def audit(rule, start="arrays"):
    def step(net, lr):
        net["t"] += 1
        m, v = (net.get(name, 0) + np.zeros((4, 2)) for name in "mv")
        net["m"], net["v"], move = rule(m, v, slope(net), net["t"])
        net["w"] -= lr * move

    return tb.audit({"w": np.ones((4, 2)), "t": 0} | STARTS[start], loss, step)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_optimiser_passes(name, start):
    report = audit(RIGHT[name], start)
    assert report.verdicts == {"w": "ok"} and report.unchecked == [], report


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("reason", WRONG)
def test_a_gross_mistake_is_named(reason, start):
    report = audit(WRONG[reason], start)
    assert report.verdicts == {"w": "wrong"} and reason in report.reasons["w"], report
    assert report.numbers["w"] == []  # which would show two equal columns


@pytest.mark.parametrize(("part", "rule"), UNKNOWN)
def test_another_formula_does_not_pass(part, rule):
    report = audit(rule)
    assert report.verdicts == {"w": "inconclusive"} and part in report.reasons["w"], report


def test_an_optimiser_outside_the_network_is_not_accused():
    outside = {"m": 0}

    def step(net, lr):
        outside["m"] = 0.9 * outside["m"] + slope(net)
        net["w"] -= lr * outside["m"]

    report = tb.audit({"w": np.ones((4, 2))}, loss, step)
    assert report.verdicts == {"w": "inconclusive"} and "into the network" in report.reasons["w"]


def test_a_sum_of_squares_under_its_weights_name_is_no_unused_weight():
    def step(net, lr):
        net["cache"]["w"] += slope(net) ** 2
        net["w"] -= 0.1 * slope(net) / np.sqrt(net["cache"]["w"] + 1e-8)

    net = {"w": np.ones((4, 2)), "cache": {"w": np.zeros((4, 2))}}
    assert tb.audit(net, loss, step).verdicts == {"w": "ok"}
