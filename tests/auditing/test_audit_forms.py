"""The audit on the odder ways to keep weights and to step, and on what it cannot judge."""

import copy
import random
from dataclasses import dataclass
from math import exp
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import scipy.special

import tinygrad_bp as tb
from models import hand_derived

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 3)), RNG.random((6, 2))
NET = {"W1": RNG.normal(size=(3, 4)), "W2": RNG.normal(size=(4, 4)), "W3": RNG.normal(size=(4, 2))}


def loss(net):
    return hand_derived.loss(net, X, Y)


def gradients(net):
    return hand_derived.gradients(net, X, Y)


def step(net, lr):
    hand_derived.exact_step(net, X, Y, lr)


def verdicts(*args, **options):
    return tb.audit(*args, **options).verdicts


def squash(z):
    return 1.0 / (1.0 + exp(-z))


class Loops:
    """One row at a time, in lists that the forward pass fills, with a constant 1 as the bias."""

    def __init__(self, fault):
        self.fault = fault
        self.inputs, self.hidden, self.outputs = [1.0] * 4, [1.0] * 3, [1.0] * 2
        self.w1 = [[random.Random(i).random()] * 3 for i in range(4)]
        self.w2 = [[0.5, -0.5] for _ in range(3)]

    def error(self):
        self.inputs[:3] = X[0].tolist()
        for below, w, above in (
            (self.inputs, self.w1, self.hidden),
            (self.hidden, self.w2, self.outputs),
        ):
            for j in range(len(above)):
                above[j] = squash(sum(below[i] * w[i][j] for i in range(len(below))))
        return sum(0.5 * (y - p) ** 2 for p, y in zip(self.outputs, Y[0], strict=True))

    def learn(self, lr):
        self.error()
        print("learning")
        deltas = [(y - p) * p * (1 - p) for p, y in zip(self.outputs, Y[0], strict=True)]
        for j, h in enumerate(self.hidden):
            total = 0.0
            for k, delta in enumerate(deltas):
                old = self.w2[j][k]
                self.w2[j][k] += lr * delta * h
                total += delta * (self.w2[j][k] if self.fault == "update-order" else old)
            total *= {"zero": 0, "missing-derivative": 1}.get(self.fault, h * (1 - h))
            for i, x in enumerate(self.inputs):
                self.w1[i][j] += lr * total * x


@pytest.mark.parametrize("fault", ["ok", "zero", "update-order", "missing-derivative"])
def test_loops_over_lists(fault, capsys):
    assert verdicts(Loops(fault), Loops.error, Loops.learn) == {"w1": fault, "w2": "ok"}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("matrix", [np.array, np.asmatrix])
@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_columns_and_an_error_passed_back_without_its_slope(matrix):
    net = SimpleNamespace(wih=matrix(NET["W1"].T), who=matrix(NET["W3"].T))
    net.f = lambda z: scipy.special.expit(z)

    def forward(net):
        hidden = net.f(net.wih @ X.T)
        return hidden, net.f(net.who @ hidden)

    def train(net, lr):
        hidden, output = map(np.asarray, forward(net))
        error = Y.T - output
        back = np.asarray(net.who.T @ error)
        net.who += lr * (error * output * (1 - output)) @ hidden.T
        net.wih += lr * (back * hidden * (1 - hidden)) @ X

    found = verdicts(net, lambda net: np.power(forward(net)[1] - Y.T, 2).mean(), train)
    assert found == {"who": "ok", "wih": "missing-derivative"}


@pytest.mark.parametrize("sign", [1, -1])
def test_lone_numbers_are_weights_only_if_the_step_moves_them(sign):
    @dataclass(slots=True)
    class Line:
        w: np.ndarray
        b: float = 0
        penalty: float = 0.1
        steps: int = 0

    def descend(net, lr):
        error = X @ net.w + net.b - Y[:, 0]
        net.w = net.w - lr * 2 * (X.T @ error + net.penalty * net.w)
        net.b -= sign * lr * 2 * error.sum()
        net.steps += 1

    def cost(net):
        return ((X @ net.w + net.b - Y[:, 0]) ** 2).sum() + net.penalty * (net.w**2).sum()

    assert verdicts(Line(np.zeros(3)), cost, descend) == {
        "w": "ok",
        "b": "ok" if sign > 0 else "sign",
    }


@pytest.mark.parametrize("fault", ["ok", "missing-derivative"])
def test_float32_throughout(fault):
    rule = hand_derived.exact_step if fault == "ok" else hand_derived.published_score_step
    x, y = X.astype("f4"), Y.astype("f4")

    def single(net):
        return {name: w.astype(np.float32) for name, w in net.items()}

    def descend(net, lr):
        net.update(single(net))
        rule(net, x, y, lr)

    found = verdicts(single(NET), lambda net: hand_derived.loss(single(net), x, y), descend)
    assert found == {"W1": "ok", "W2": "ok", "W3": fault}


@pytest.mark.parametrize(("rows", "targets"), [("x", "y"), ("seen", "hoped"), ("A", "B")])
def test_stored_rows_and_targets_are_not_weights(rows, targets):
    net = {**NET, rows: X, targets: Y, "idle": np.ones(3)}
    code = {
        "loss": lambda net: hand_derived.loss(weights_of(net), net[rows], net[targets]),
        "step": lambda net, lr: hand_derived.exact_step(net, net[rows], net[targets], lr),
    }
    for listed in (None, list(NET), list(NET.values())):
        assert verdicts(net, **code, weights=listed) == dict.fromkeys(NET, "ok")


def weights_of(net):
    return {name: net[name] for name in NET}


def test_what_may_be_data_or_a_weight_is_not_passed():
    net = {**NET, "k": RNG.random(4)}

    def cost(net):
        return np.sum((np.tanh(X @ net["W1"]) * net["k"] @ net["W3"] - Y) ** 2) / 2

    def found(net):
        h = np.tanh(X @ net["W1"])
        e = h * net["k"] @ net["W3"] - Y
        return {"W3": (h * net["k"]).T @ e, "W1": X.T @ (e @ net["W3"].T * net["k"] * (1 - h * h))}

    report = tb.audit(net, cost, gradients=found)
    assert report.verdicts["k"] == "inconclusive" and not report.ok and "weights=" in str(report)
    assert tb.audit(net, cost, gradients=found, weights=["W1", "W3"]).ok


@pytest.mark.parametrize(
    ("name", "start"), [("bias", 0.3), ("b", 0), ("q", 0.0), ("q", np.ones(2))]
)
def test_a_bias_that_never_trains_is_a_fault(name, start):
    def error(net):
        return X @ net["w"] + net[name] - Y

    def descend(net, lr):
        net["w"] -= lr * X.T @ error(net)

    net = {"w": np.ones((3, 2)), name: start}
    assert verdicts(net, lambda net: np.sum(error(net) ** 2), descend) == {"w": "ok", name: "zero"}


def test_a_weight_that_is_updated_and_never_used_is_a_fault():
    def found(net):
        return gradients(weights_of(net)) | {"b": net["W3"].sum(0)}

    def descend(net, lr):
        for name, gradient in found(net).items():
            net[name] -= lr * gradient

    for code in ({"step": descend}, {"gradients": found}):
        report = tb.audit(NET | {"b": np.zeros(2)}, lambda net: loss(weights_of(net)), **code)
        assert report.verdicts == dict.fromkeys(NET, "ok") | {"b": "unused"}


@pytest.mark.parametrize(
    "pack",
    [
        lambda g: [g["W1"], g["W2"], g["W3"]],
        lambda g: (0.25, (g["W3"], g["W2"], g["W1"])),
        lambda g: (g[name] for name in NET),
        lambda g: np.concatenate([g[name].ravel() for name in NET]),
        lambda g: tuple(number for name in NET for number in g[name].flat),
        lambda g: {f"dJd{name}": value for name, value in g.items()},
        lambda g: {"loss": 0.25, "grads": {f"{name}_grad": value for name, value in g.items()}},
        lambda g: SimpleNamespace(**{f"grad_{name}": value for name, value in g.items()}),
        lambda g: {"last": g["W3"], "first": g["W1"], "middle": g["W2"]},
    ],
)
def test_gradients_in_any_container(pack):
    assert verdicts(NET, loss, gradients=lambda net: pack(gradients(net))) == dict.fromkeys(
        NET, "ok"
    )


@pytest.mark.parametrize("order", [1, -1])
def test_unnamed_gradients_of_one_shape_find_their_weights(order):
    net = {"W1": np.ones((3, 2)), "W2": np.ones((2, 2)), "W3": np.ones((2, 2))}
    assert tb.audit(net, loss, gradients=lambda net: [gradients(net)[n] for n in NET][::order]).ok


def test_a_bare_array_as_the_network():
    cost, slope = lambda w: np.sum((X @ w - Y) ** 2), lambda w: X.T @ (X @ w - Y)
    assert verdicts(np.ones((3, 2)), cost, gradients=slope) == {"weights": "ok"}


SCRIPT = """
import numpy as np
W, b, history = np.ones((3, 2)), 0.5, []
def cost():
    global error
    error = X @ W + b - Y
    return np.sum(error**2) / 2
def train(lr):
    global W, b
    history.append(lr)
    W -= lr * X.T @ error
    b = b + lr * error.sum()
"""


@pytest.mark.parametrize("holder", [lambda module: module, vars])
def test_a_module_or_its_globals_as_the_network(holder):
    module = ModuleType("script")
    module.X, module.Y = X, Y
    exec(SCRIPT, vars(module))
    before = dict(vars(module))
    found = verdicts(holder(module), lambda _: module.cost(), lambda _, lr: module.train(lr))
    assert found == {"W": "ok", "b": "sign"}
    assert before.keys() == vars(module).keys() and np.all(module.W == 1) and module.history == []
    assert all(value is before[name] for name, value in vars(module).items())


def test_a_long_list_that_trains_is_judged_and_left_as_it_was():
    script = """
units = [(np.ones(3), "linear") for _ in range(33)]
scale = np.ones(2)
def error(): return np.outer(X @ units[0][0], scale) - Y
def train(lr):
    global scale
    e, (w, _) = error(), units[0]
    scale, w[:] = scale - lr * (X @ w) @ e, w + lr * X.T @ e @ scale
"""
    space = {"np": np, "X": X, "Y": Y}
    exec(script, space)
    found = verdicts(
        space, lambda _: np.sum(space["error"]() ** 2), lambda _, lr: space["train"](lr)
    )
    assert found == {"scale": "ok", "units[0][0]": "sign"} and np.all(space["units"][0][0] == 1)


def test_a_dict_of_some_globals_is_still_that_dict():
    space = {"X": X, "Y": Y}
    exec(SCRIPT + "def on_globals(net): return cost()", space)
    net = {"W": space["W"]}

    def through_the_dict(net, lr):
        for name in net:
            net[name] = net[name] - lr * X.T @ space["error"]

    assert tb.audit(net, space["on_globals"], through_the_dict).verdicts == {"W": "ok"}
    assert net["W"] is space["W"] and np.all(net["W"] == 1)


def test_aliases_and_views_stay_tied():
    flat = np.concatenate([w.ravel() for w in NET.values()])
    net = {"flat": flat, "again": [flat], "W1": flat[:12].reshape(3, 4)}
    net |= {"W2": flat[12:28].reshape(4, 4).T, "W3": flat[28:].reshape(4, 2)}
    report = tb.audit(net, loss, step)
    assert report.verdicts == {"flat": "ok"} and report.method == "autograd"


@pytest.mark.parametrize("prefix", ["", "d", "params."])
def test_the_gradients_form(prefix):
    net = SimpleNamespace(params=NET, velocity=copy.deepcopy(NET), xp=np)

    def spoiled(net):
        found = gradients(net.params)
        return {f"{prefix}W3": found["W3"], f"{prefix}W2": found["W2"].T}

    report = tb.audit(net, lambda net: loss(net.params), gradients=spoiled)
    assert report.verdicts == {
        "params['W3']": "ok",
        "params['W2']": "wrong",
        "params['W1']": "zero",
    }
    assert "transposed" in report.reasons["params['W2']"]


def test_a_gradient_of_the_wrong_shape():
    report = tb.audit(NET, loss, gradients=lambda net: {n: g.T for n, g in gradients(net).items()})
    assert set(report.verdicts.values()) == {"wrong"} and "transposed" in report.reasons["W1"]


def updating(change):
    def descend(net, lr):
        for name, gradient in gradients(net).items():
            net[name] -= change(net[name], gradient, lr)

    return descend


def row_by_row(net, lr):
    for row in range(len(X)):
        hand_derived.exact_step(net, X[[row]], Y[[row]], lr)


@pytest.mark.parametrize(
    "descend",
    [
        row_by_row,
        updating(lambda w, g, lr: lr * g / (abs(g) + 1e-8)),
        updating(lambda w, g, lr: lr * (g + 0.01 * w)),
        updating(lambda w, g, lr: lr * (1 + lr) * g),
    ],
)
def test_a_step_that_is_not_plain_descent_is_not_accused(descend):
    report = tb.audit(NET, loss, descend)
    assert set(report.verdicts.values()) == {"inconclusive"}, report
    assert not report.ok and report.first_fault is None


@pytest.mark.parametrize(
    ("change", "remark"),
    [
        (lambda g, lr: 0.1 * g, "no learning rate"),
        (lambda g, lr: lr * np.clip(g, -0.02, 0.02), "clipped"),
        (lambda g, lr: lr * g * min(1, 0.01 / np.linalg.norm(g)), "clipped"),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_fixed_rate_and_clipping_are_recognised(change, remark, sign):
    report = tb.audit(NET, loss, updating(lambda w, g, lr: sign * change(g, lr)))
    assert report.verdicts == dict.fromkeys(NET, "ok" if sign > 0 else "sign"), report
    assert remark in str(report)


@pytest.mark.parametrize("slope", [lambda h: 1 - h * h, lambda h: 1])
def test_a_clip_of_each_delta_is_recognised(slope):
    def forward(net):
        h = np.tanh(X @ net["W1"])
        return h, h @ net["W3"] - Y

    def clipped(net):
        h, error = forward(net)
        delta = np.clip(error @ net["W3"].T * slope(h), -0.1, 0.1)
        return X.T @ delta, h.T @ error

    clip = np.clip
    found = verdicts(NET, lambda net: np.sum(forward(net)[1] ** 2) / 2, gradients=clipped)
    assert found == {"W3": "ok", "W1": "ok" if slope(1) == 0 else "missing-derivative"}
    assert np.clip is clip


@pytest.mark.parametrize(
    ("slope", "verdict"), [(lambda h: 1 - h * h, "inconclusive"), (lambda h: 1 - h, "wrong")]
)
def test_another_clip_of_each_delta_is_not_accused(slope, verdict):
    def clipped(net):
        h = np.tanh(X @ net["W1"])
        error = h @ net["W3"] - Y
        return X.T @ (error @ net["W3"].T * slope(h)).clip(-0.1, 0.1), h.T @ error

    def cost(net):
        return np.sum((np.tanh(X @ net["W1"]) @ net["W3"] - Y) ** 2) / 2

    assert verdicts(NET, cost, gradients=clipped) == {"W3": "ok", "W1": verdict}


@pytest.mark.parametrize("limit", [0.03, 0.1])
@pytest.mark.parametrize("rows", [1, 6])
@pytest.mark.parametrize(
    ("delta", "verdict"),
    [
        (lambda error, p, limit: error.clip(-limit, limit) * p * (1 - p), "inconclusive"),
        (lambda error, p, limit: (error * p * (1 - p)).clip(-limit / 4, limit / 4), "inconclusive"),
        (lambda error, p, limit: error.clip(-limit, limit) * p * (2 - p * p), "wrong"),
    ],
)
def test_a_clip_of_the_outputs_error_is_not_accused(delta, verdict, rows, limit):
    x, y = X[:rows], Y[:rows]

    def forward(net):
        h = np.tanh(x @ net["W1"])
        return h, 1 / (1 + np.exp(-h @ net["W3"]))

    def clipped(net):
        h, p = forward(net)
        last = delta(p - y, p, limit)
        return x.T @ (last @ net["W3"].T * (1 - h * h)), h.T @ last

    found = verdicts(NET, lambda net: np.mean((forward(net)[1] - y) ** 2), gradients=clipped)
    assert found == {"W3": verdict, "W1": verdict}


def with_memory(kept):
    def descend(net, lr):
        for name, gradient in gradients(weights_of(net)).items():
            net["v"][name] = kept * net["v"][name] + gradient
            net[name] -= lr * net["v"][name]

    net = copy.deepcopy(NET) | {"v": {name: 0 * w for name, w in NET.items()}}
    descend(net, 0.1)
    return tb.audit(net, lambda net: loss(weights_of(net)), descend)


def test_momentum_that_has_run_is_recognised():
    report = with_memory(0.9)
    assert report.verdicts == dict.fromkeys(NET, "ok") and "momentum" in str(report)


def test_a_loss_that_adds_to_the_gradients_does_not_double_them():
    def cost(net):
        net["dw"] += X.T @ (X @ net["w"] - Y)
        return np.sum((X @ net["w"] - Y) ** 2) / 2

    def descend(net, lr):
        cost(net)
        net["w"] -= lr * net["dw"]
        net["dw"][:] = 0

    report = tb.audit({"w": np.ones((3, 2)), "dw": np.zeros((3, 2))}, cost, descend)
    assert report.ok and report.remarks == []


def test_a_forgotten_penalty():
    report = tb.audit(NET, lambda net: loss(net) + 0.1 * (net["W2"] ** 2).sum(), step)
    assert report.faults == ["W2"] and "penalty" in str(report)


def test_gradients_that_are_never_cleared_are_a_fault():
    report = with_memory(1)
    assert report.verdicts == dict.fromkeys(NET, "wrong") and "never cleared" in str(report)


@pytest.mark.parametrize("source", ["global", "own", "outside"])
def test_dropout(source):
    def dropped(net):
        rng = {"global": np.random, "own": net["rng"], "outside": RNG}[source]
        return X * (rng.random(X.shape) < 0.5)

    found = verdicts(
        NET | {"rng": np.random.default_rng(1)},
        lambda net: hand_derived.loss(net, dropped(net), Y),
        lambda net, lr: hand_derived.exact_step(net, dropped(net), Y, lr),
    )
    assert found == dict.fromkeys(NET, "inconclusive" if source == "outside" else "ok")


def test_a_graph_that_is_cut_is_not_trusted():
    def cut(net):
        total = loss(net)
        return total / 2 + total.item() / 2

    report = tb.audit(NET, cut, step)
    assert report.ok and report.method == "finite differences" and "convention" not in str(report)


@pytest.mark.parametrize("digits", [3, 4, 6, 9])
def test_a_rounded_loss_leads_to_no_accusation(digits):
    report = tb.audit(NET, lambda net: round(loss(net), digits), step)
    assert report.first_fault is None and report.verdicts.keys() == NET.keys(), report


def test_a_step_on_the_original_is_refused_and_undone():
    net = copy.deepcopy(NET)
    with pytest.raises(ValueError, match="original network"):
        tb.audit(net, loss, lambda _, lr: step(net, lr))
    assert all(np.array_equal(net[name], NET[name]) for name in NET)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"loss": loss}, TypeError, "either step"),
        ({"loss": lambda _: loss(NET), "step": step}, ValueError, "depends on no"),
        ({"loss": lambda net: net["W1"], "step": step}, TypeError, "one number"),
        ({"loss": loss, "step": step, "weights": ["W9"]}, ValueError, "W9"),
        ({"loss": loss, "gradients": lambda net: {"first": X}}, ValueError, "name no weight"),
        ({"loss": loss, "gradients": lambda net: None}, TypeError, "arrays"),
        ({"loss": loss, "step": lambda net, lr: net["typo"]}, KeyError, "typo"),
    ],
)
def test_misuse_is_named(options, error, words):
    with pytest.raises(error, match=words):
        tb.audit(NET, **options)


def test_a_step_that_changes_nothing():
    report = tb.audit(NET, loss, lambda net, lr: step(copy.deepcopy(net), lr))
    assert report.verdicts == dict.fromkeys(NET, "zero") and "in place" in str(report)


def test_a_factor_on_the_loss_is_a_setting():
    report = tb.audit(NET | {"gain": 2.0, "rate": 0.1}, lambda net: net["gain"] * loss(net), step)
    assert report.ok and "settings: gain." in str(report)


def test_an_update_that_descends_another_loss():
    report = tb.audit(NET, lambda net: loss(net) ** 0.5, step)
    assert report.descends == "squared error" and not report.ok
    assert "exact gradient of squared error" in report.reasons["W3"]


@pytest.mark.parametrize("finish", [lambda total: total, lambda total: total.item()])
def test_an_unknown_mistake_gets_the_numbers_and_no_guess(finish):
    seen = []

    def spoiled(net):
        seen.append((found := gradients(net))["W3"][1, 0])
        found["W3"][1, 0] += 5
        return found

    report = tb.audit(NET, lambda net: finish(loss(net)), gradients=spoiled)
    assert report.unexplained == ["W3"] and report.reasons["W3"].endswith("known mistake.")
    ((_, yours, true),) = (row for row in report.numbers["W3"] if row.place == (1, 0))
    assert yours - true == pytest.approx(5) and np.isclose(seen, true).any()
    assert f"{yours:.6g}" in str(report) and f"{true:.6g}" in str(report)


def test_the_report_has_the_loss_and_the_weights_as_tensors():
    report = tb.audit(NET, lambda net: float(loss(net)), step)
    report.loss.backward()
    expected = gradients({name: w.numpy() for name, w in report.weights.items()})
    for name, weight in report.weights.items():
        assert weight.name == name and np.allclose(weight.grad.numpy(), expected[name])


def test_a_normalisation_is_not_counted_as_a_layer():
    def forward(net):
        z = X @ net["W1"]
        z = z - z.mean(0)
        h = np.maximum(0, net["gain"] * z / np.sqrt((z**2).mean(0)))
        return z / np.sqrt((z**2).mean(0)), h @ net["W3"] - Y

    def without_mask(net):
        u, e = forward(net)
        return {"gain": (e @ net["W3"].T * u).sum(0)}

    net = NET | {"gain": np.ones(4)}
    report = tb.audit(net, lambda net: np.sum(forward(net)[1] ** 2) / 2, gradients=without_mask)
    assert "in layer 1 " in report.reasons["gain"]


@pytest.mark.parametrize(("reach", "words"), [(1, "is missing"), (3, "only 3 steps"), (5, "")])
def test_backprop_through_time(reach, words):
    inputs, targets = RNG.normal(size=(2, 5, 4))

    def states(w):
        found = [np.zeros(4)]
        for x in inputs:
            found.append(np.tanh(x + found[-1] @ w))
        return found

    def cost(w):
        return sum(np.sum((h - y) ** 2) for h, y in zip(states(w)[1:], targets, strict=True)) / 2

    def cut(w):
        hs, total = states(w), 0
        for t, target in enumerate(targets):
            error = hs[t + 1] - target
            for s in range(t, max(t - reach, -1), -1):
                delta = error * (1 - hs[s + 1] ** 2)
                total, error = total + np.outer(hs[s], delta), delta @ w.T
        return total

    report = tb.audit(NET["W2"], cost, gradients=cut)
    assert report.ok == (reach == 5) and words in report.reasons["weights"]


@pytest.mark.parametrize("cost", ["squares", "cross-entropy"])
@pytest.mark.parametrize("layers", [["W1"], ["W1", "W2"]])
def test_a_sigmoid_whose_minus_sign_comes_before_the_product(layers, cost):
    y = np.eye(6, 4)

    def forward(net):
        outputs = [X]
        for name in layers:
            outputs.append(1 / (1 + np.exp(-outputs[-1] @ net[name])))
        return outputs

    def measure(net):
        a = forward(net)[-1]
        return np.sum((a - y) ** 2 / 2 if cost == "squares" else -np.log(np.where(y, a, 1 - a)))

    def without_slopes(net):
        *inputs, a = forward(net)
        error, found = (a - y) / (1 if cost == "squares" else a * (1 - a)), {}
        for name, x in zip(layers[::-1], inputs[::-1], strict=True):
            found[name], error = x.T @ error, error @ net[name].T
        return found

    report = tb.audit(NET, measure, gradients=without_slopes)
    assert report.verdicts == dict.fromkeys(layers, "missing-derivative")
    assert "sign" not in str(report)


def test_one_neuron_with_one_weight():
    def descend(net, lr):
        net["w"] -= lr * (squash(1.5 * net["w"]) - 1) * 1.5

    found = verdicts({"w": 0.3}, lambda net: (squash(1.5 * net["w"]) - 1) ** 2 / 2, descend)
    assert found == {"w": "missing-derivative"}
