"""Synthetic predictors with random weights, and rows to try them on."""

import functools

import numpy as np
import pandas as pd

from models import residual_mlp
from tinygrad_bp import nn
from tinygrad_bp.nn.activations import ACTIVATIONS
from tinygrad_bp.tables.model.predictor import Predictor
from tinygrad_bp.tables.prepare.encoding import Categorical, Numeric, units
from tinygrad_bp.tables.select.ensemble import Encoder, Ensemble, Features

AWKWARD = [
    "=1+1",
    "#N/A!",
    'a|b `c` "d"',
    "<b>*x*</b> [y](z) $w$",
    "007",
    "好瓜",
    "a*",
    "Ab",
    "\\|",
]
INPUTS = [
    Numeric("=weight [kg]", 2970.4, 846.8, 2803.5, 1613, 5140),
    Categorical("kind | `sort`", AWKWARD),
    Numeric("day", 19000.5, 100.25, 19010, 18800, 19200, date=True),
    Categorical("size", ["large", "small"]),
    Numeric("tiny", -3e-7, 2e-8, -3.1e-7, -4e-7, -2e-7),
]
ROWS = pd.DataFrame(
    [
        [3000.25, "=1+1", "2022-01-05", "large", -3e-7],
        [None, None, None, None, -3e-7],
        [-999, "ab", "2021-12-31", "SMALL", -2.5e-7],
        [4e6, "unheard of", "2022-03-01", "small", -3.5e-7],  # which saturates every unit
        [-4e6, "a*", "2022-03-01", "unknown", -3.5e-7],
        *(
            [2000 + 99 * k, label, "2022-02-02", "small", -3.3e-7]
            for k, label in enumerate(AWKWARD[1:])
        ),
        [None, "none", None, None, None],  # among text, an unknown label and no gap
        [-999, "N/A", None, "Unknown", None],  # all gaps
    ],
    columns=[column.name for column in INPUTS],
)
PRICE = Numeric("price", 180_921.2, 79_415.3, 0, 0, 1)
SPECIES = Categorical("=species", ["=cmd|' /c'!A0", "b*c", "Gentoo"])


class Handmade(nn.Module):
    """With a bias of ones, slices, weights on the left, and a product that is used twice."""

    def __init__(self, inputs, outputs):
        rng = np.random.default_rng(0)
        self.first = nn.Parameter(rng.normal(size=(inputs + 1, 6)))
        self.last = nn.Parameter(rng.normal(size=(outputs, 3)))

    def forward(self, x):
        z = np.concatenate([x, np.ones((len(x), 1))], axis=1) @ self.first
        h = nn.softmax(z + 0.5, 1) - np.clip(z, -1, 1) ** 3 + np.cos(z) * abs(z.tanh()) ** 2.5
        gated = h[:, :3] * -h[:, :2:-1].sigmoid() + np.where((z > 0) & (z <= 2), 1.0, -1.0)[:, 3:]
        return (self.last @ gated.T).T + z[:, 0].tanh()[:, None]


def normalised(inputs, outputs):
    layers = nn.Linear(inputs, 5), nn.BatchNorm1d(5), nn.ELU(0.7), nn.Dropout(0.5)
    network = nn.Sequential(*layers, nn.Linear(5, 1, bias=False), nn.Linear(1, outputs))
    network(np.random.default_rng(0).normal(size=(20, inputs)))  # moves the running averages
    return network


def mlp(*hidden, activation="tanh", **options):
    return lambda inputs, outputs: nn.MLP([inputs, *hidden, outputs], activation, 0, **options)


def ensemble(*classes, count=3):
    def build(inputs, outputs):
        logarithms = Features("asinh", [0, inputs - 1], [-1.5, 0.3], [0.01, 2])
        ramps = Features("ramp", [0, 0, inputs - 1], [-1, -0.5, -2], [0.5, 1, 4])
        encoders = {
            "binned": Encoder([logarithms, Features("linear", [3, 1], [0, 0], [1, 1]), ramps]),
            "plain": Encoder([Features("linear", range(inputs), [0] * inputs, [1] * inputs)]),
        }
        members = [nn.MLP([7, 4, 3, outputs], "relu", seed) for seed in range(2)]
        members.append(nn.MLP([inputs, 2, outputs], "tanh", 2))
        shares = [0.5, 0.2, 0.3] if count == 3 else [1.0]
        return Ensemble(
            encoders, members[:count], ["binned", "binned", "plain"][:count], shares, classes
        )

    return build


def predictor_of(build, targets=(PRICE,), inputs=INPUTS, bands=()):
    nn.manual_seed(0)
    network = build(len(units(inputs)), len(units(targets)))
    rng = np.random.default_rng(1)
    for parameter in network.parameters():  # or biases and scales would be too plain
        parameter.assign(parameter + rng.normal(0, 0.1, parameter.shape).astype(parameter.dtype))
    missing = {"=weight [kg]": ["-999", "lost"], "day": ["2021-12-31"], "size": ["unknown"]}
    return Predictor(network, list(inputs), list(targets), list(ROWS), missing, list(bands))


CASES = {
    **{name: (mlp(4, 3, activation=name),) for name in ACTIVATIONS},
    "linear": (mlp(),),
    "float32": (mlp(4, dtype=np.float32),),
    "bands": (mlp(4), [PRICE], INPUTS, [150_000.0, 200_000.0, 250_000.0]),
    "two amounts": (mlp(4), [PRICE, Numeric("loss", -2.5, 0.1, 0, 0, 1)]),
    "classes": (mlp(4, activation="relu"), [SPECIES]),
    "two classes": (mlp(4), [Categorical("stars", ["1", "2", "10"], numeric=True), SPECIES]),
    "numbers only": (mlp(4), [PRICE], INPUTS[::4]),
    "text only": (mlp(4), [Categorical("dose", ["0.5", "2"], numeric=True)], INPUTS[1:2]),
    "residual": (functools.partial(residual_mlp.build, width=4), [SPECIES]),
    "normalised": (normalised, [SPECIES]),
    "handmade": (Handmade, [SPECIES]),
    "one member": (ensemble(count=1),),
    "ensemble": (ensemble(),),
    "ensemble of classes": (ensemble(3, 2), [SPECIES, Categorical("ripe", ["no", "yes"])]),
}


def case(name):
    return predictor_of(*CASES[name])


def days(column):
    return (pd.to_datetime(column) - pd.Timestamp(0)).dt.days.to_numpy(float)


def assert_same(actual, expected):
    """Within 1e-6, in the target's own units however large they are. Blanks must be in both."""
    actual, expected = pd.Series(np.ravel(actual)), pd.Series(np.ravel(expected))
    assert actual.isna().tolist() == expected.isna().tolist()
    actual, expected = (np.array(values.dropna().tolist()) for values in (actual, expected))
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=1e-6)
    else:
        assert actual.tolist() == expected.tolist()
