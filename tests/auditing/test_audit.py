"""The audit names each planted mistake in each coding style, and accuses no correct network."""

import functools
import pickle

import numpy as np
import pytest

import tinygrad_bp as tb
from models import bp_networks, hand_derived
from tests.auditing.styles import STYLES, Plan, dict_of_arrays, python_lists
from tinygrad_bp.core.tape import ancestors

SHAPES = [
    {"sizes": (3, 4, 4, 2)},
    {"sizes": (2, 3, 3, 3), "hidden": "tanh", "output": "softmax", "rows": 3, "factor": 0.25},
    {"sizes": (3, 4, 4, 3, 1), "hidden": "relu", "output": "linear", "factor": 2},
]
# The planted mistake: its verdict, whom it reaches, and words that the report must have.
BUGS = {
    "zero": ("zero", "matrix", "never changes"),
    "sign": ("sign", "matrix", "wrong sign"),
    "scale": ("scale", "matrix", "3 times"),
    "missing-derivative": ("missing-derivative", "layer and below", "layer 2"),
    "update-order": ("update-order", "below", "after the update"),
    "slope of z": ("wrong", "layer and below", "wrong value"),
    "slope of a": ("wrong", "layer and below", "wrong value"),
    "transposed": ("wrong", "matrix", "transposed"),
    "no transpose": ("wrong", "below", "without the transpose"),
    "bias axis": ("wrong", "bias", "wrong axis"),
    "one element": ("wrong", "matrix", "no single known mistake"),
}


def planted():
    for b, bug in enumerate(BUGS):
        shapes = SHAPES[:2] if bug.startswith(("slope", "one")) else SHAPES
        for s, style in enumerate(STYLES):
            yield bug, style, shapes[(b + s) % len(shapes)]


@pytest.mark.parametrize(("bug", "style", "shape"), list(planted()))
def test_a_planted_mistake_is_named(bug, style, shape):
    net, loss, step, names = style(Plan(bug=bug, **shape))
    verdict, reach, words = BUGS[bug]
    struck = {
        "matrix": names[1][:1],
        "bias": names[1][1:],
        "below": names[0],
        "layer and below": names[1] + names[0],
    }[reach]
    report = tb.audit(net, loss=loss, step=step)
    expected = {name: verdict if name in struck else "ok" for layer in names for name in layer}
    assert report.verdicts == expected, report
    assert report.first_fault == struck[0] and not report.ok
    assert words in " ".join(str(report).split())


@pytest.mark.parametrize("seed", range(60))
def test_a_correct_network_is_not_accused(seed):
    rng = np.random.default_rng(seed)
    plan = Plan(
        sizes=tuple(rng.integers(2, 6, rng.integers(2, 5))),
        hidden=rng.choice(["sigmoid", "tanh", "relu"]),
        output=rng.choice(["sigmoid", "linear", "softmax"]),
        rows=rng.integers(1, 6),
        factor=rng.choice([1, 2, 0.125]),
        input_scale=rng.choice([0.01, 1, 1, 100]),
        seed=seed,
    )
    plan.w = [w * rng.choice([0, 1, 1, 50]) for w in plan.w]  # blank or saturated, at times
    net, loss, step, names = STYLES[seed % len(STYLES)](plan)
    report = tb.audit(net, loss=loss, step=step)
    assert report.verdicts == {name: "ok" for layer in names for name in layer}, report
    assert report.ok and report.first_fault is None
    assert ("convention" in str(report)) == (plan.factor != 1)


def audit_rule(network, rule, rows, **options):
    rng = np.random.default_rng(0)
    x, y = rng.random((rows, network.sizes[0])), rng.random((rows, network.sizes[-1]))
    if network is bp_networks.GradeNetwork:
        y, options = np.eye(5)[y.argmax(1)], {"one_hot": True}
    return tb.audit(
        network().state_dict(),
        loss=lambda net: hand_derived.loss(net, x, y, **options),
        step=lambda net, lr: rule(net, x, y, lr, **options),
    )


SUM_RESTORED = functools.partial(hand_derived.published_iris_step, sum_restored=True)


@pytest.mark.parametrize(
    ("name", "rule", "rows", "verdicts", "first"),
    [
        ("Score", hand_derived.published_score_step, 12, "ok ok missing-derivative", "W3"),
        ("Xor", hand_derived.published_score_step, 4, "ok ok missing-derivative", "W3"),
        ("Iris", hand_derived.published_iris_step, 1, "zero zero ok", "W2"),
        ("Iris", SUM_RESTORED, 1, "update-order update-order ok", "W2"),
        *[
            (n, hand_derived.exact_step, 5, "ok ok ok", None)
            for n in ("Score", "Grade", "Xor", "Iris")
        ],
    ],
)
def test_the_reference_rules(name, rule, rows, verdicts, first):
    report = audit_rule(getattr(bp_networks, f"{name}Network"), rule, rows)
    assert report.verdicts == dict(zip(["W1", "W2", "W3"], verdicts.split(), strict=True))
    assert report.first_fault == first and report.method == "autograd"
    assert {node.name for node in ancestors(report.loss.node)} >= {"W1", "W2", "W3"}


@pytest.mark.parametrize("style", [dict_of_arrays, python_lists])
def test_nothing_of_the_users_is_changed(style):
    net, loss, step, _ = style(Plan(bug="update-order"))

    def state():
        module = {name: id(value) for name, value in loss.__globals__.items()}
        return pickle.dumps((net, np.random.get_state())), module

    before = state()
    report = tb.audit(net, loss=loss, step=step)
    assert state() == before
    assert ("finite differences" in str(report)) == (style is python_lists) == (report.loss is None)


@pytest.mark.parametrize("sizes", [(3, 4, 4, 2), (2, 3, 3, 3, 3, 3, 3, 2), (1, 1, 1, 1)])
@pytest.mark.parametrize("target", [1, 1e6])
def test_early_updates_in_every_layer_at_any_size_of_gradient(sizes, target):
    plan = Plan(sizes=sizes, hidden="relu", output="linear", input_scale=target**0.5)
    plan.y, plan.has = plan.y * target, lambda bug, layer: bug == "update-order"
    net, loss, step, names = dict_of_arrays(plan)
    report = tb.audit(net, loss=loss, step=step)
    assert [name for name, verdict in report.verdicts.items() if verdict == "ok"] == [*names[-1]]
    assert set(report.verdicts.values()) == {"ok", "update-order"}
    assert report.first_fault == names[-2][0]


def test_a_penalty_is_not_taken_for_an_activation():
    net, loss, step, _ = dict_of_arrays(Plan(bug="missing-derivative", at=0))

    def decaying(net, lr):
        before = net["W1"].copy()
        step(net, lr)
        net["W1"] -= lr * 0.2 * before

    report = tb.audit(net, lambda net: loss(net) + 0.1 * np.sum(net["W1"] ** 2), decaying)
    assert report.faults == ["W1", "b1"] and report.verdicts["W1"] == "missing-derivative"


@pytest.mark.parametrize(
    ("functions", "advice"),
    [
        ({"loss": lambda: 0.0, "step": lambda net, lr: None}, "loss=lambda net:"),
        ({"loss": lambda net: 0.0, "step": lambda net: None}, "step=lambda net, lr:"),
        ({"loss": lambda net: 0.0, "gradients": lambda x, y: {}}, "gradients=lambda net:"),
    ],
)
def test_a_function_with_other_arguments_is_named(functions, advice):
    with pytest.raises(TypeError, match=advice):
        tb.audit({"w": np.ones(2)}, **functions)
