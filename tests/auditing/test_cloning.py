"""Mistakes are named in code that cannot carry Tensors, and that code is never touched."""

import abc
import enum
import functools
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special

import tinygrad_bp as tb
from tinygrad_bp.auditing.cloning import Cloner

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(4, 3)), np.eye(2)[[0, 1, 1, 0]]


def squared_error(output):
    return np.sum((output - Y) ** 2) / 2


def audit_without_slope(activation=np.tanh, cost=squared_error, delta=lambda out: out - Y):
    def step(net, lr):
        hidden = activation(X @ net.w1)
        error = delta(hidden @ net.w2)
        net.w1 -= lr * X.T @ error @ net.w2.T
        net.w2 -= lr * hidden.T @ error

    net = SimpleNamespace(w1=np.ones((3, 4)), w2=np.ones((4, 2)))
    report = tb.audit(net, lambda net: cost(activation(X @ net.w1) @ net.w2), step)
    assert report.verdicts == {"w2": "ok", "w1": "missing-derivative"}, report


def test_the_module_is_as_the_user_left_it_during_every_call():
    module, seen = sys.modules[__name__], set()
    look = functools.cache(lambda _: seen.add((id(module.math), hasattr(module, "float"))))

    def activation(z):
        look(object())  # a library's wrapper is not copied, so this sees what another thread would
        return np.array([[math.tanh(float(v)) for v in row] for row in z])

    audit_without_slope(activation)
    assert seen == {(id(math), False)}


class Kind(enum.Enum):
    TANH = 1


class Base(abc.ABC):
    __slots__ = ("kind",)

    @abc.abstractmethod
    def __call__(self, z):
        return self.function(z) if self.kind is Kind.TANH else None

    @property
    def function(self):
        return np.vectorize(Derived.one)


class Derived(Base):
    def __init__(self):
        self.kind = Kind.TANH

    def __call__(self, z):
        print("forward", file=sys.stdout)
        return super().__call__(z)

    @staticmethod
    def one(z, *, tanh=math.tanh):
        return tanh(z)


def with_local_import(z):
    from math import tanh

    return np.array([list(map(tanh, row)) for row in z])


@pytest.mark.parametrize(
    "activation", [Derived(), with_local_import, lambda z: z * scipy.special.expit(z)]
)
def test_ways_to_write_an_activation(activation):
    audit_without_slope(activation)


def checked_and_printed(output):
    cost = float(np.squeeze(squared_error(output)))
    assert isinstance(cost, float) and not np.isnan(output).any()
    print(f"{cost:.4f}", round(cost, 2), np.round(output))
    return cost


@pytest.mark.parametrize("activation", [np.tanh, with_local_import])
@pytest.mark.parametrize(
    "cost", [checked_and_printed, lambda output: np.linalg.norm(output - Y) ** 2 / 2]
)
def test_ways_to_finish_a_loss(activation, cost):
    audit_without_slope(activation, cost)


@pytest.mark.parametrize("activation", [np.tanh, with_local_import])
@pytest.mark.parametrize(
    "log_softmax",
    [
        lambda z: np.log(scipy.special.softmax(z, axis=1)),
        lambda z: scipy.special.log_softmax(z, 1),
        lambda z: z - scipy.special.logsumexp(z, axis=1, keepdims=True),
    ],
)
def test_scipys_softmax(activation, log_softmax):
    audit_without_slope(
        activation, lambda z: -np.sum(Y * log_softmax(z)), lambda z: np.exp(log_softmax(z)) - Y
    )


def test_a_twin_keeps_cycles_and_closes_nothing():
    closed = bytearray()

    class Holder:
        def __del__(self):
            closed.append(1)

    argument = Holder()
    argument.parts = {"self": argument, "pi": [math.pi]}
    clone = Cloner(lambda value: 3 if value is math.pi else value)(argument)
    assert clone.parts == {"self": clone, "pi": [3]} and argument.parts["pi"] == [math.pi]
    assert not hasattr(clone, "__del__") and not closed


def test_a_built_in_is_not_taken_for_the_op_of_the_same_name():
    remember = set().add

    def activation(z):
        remember(z.shape)
        return with_local_import(z)

    audit_without_slope(activation)


@pytest.mark.parametrize("name", ["relu", "subtract", "exp"])
def test_a_primitive_is_not_taken_for_the_op_of_the_same_name(name):
    audit_without_slope(
        tb.primitive(np.tanh, lambda g, a, z: g * (1 - a * a), name=name, elementwise=True)
    )
