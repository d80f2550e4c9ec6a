"""fit finds every Module and Tensor, however the model is wrapped."""

import functools
import types

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

rng = np.random.default_rng(0)
X, FAR = rng.normal(size=(32, 2)), rng.normal(size=(16, 2)) + 100
REGISTRY = {}


def network():
    return nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.3, seed=0), nn.Linear(2, 1, seed=0))


def registered(x):
    return REGISTRY["net"](x)


class Holder:
    def __init__(self, net):
        self.net = net

    def __call__(self, x):
        return self.predict(x)

    def predict(self, x):
        return self.net(x)


def in_class_attribute(net):
    class Pipeline:
        inner = net

        def run(self, x):
            return self.inner(x)

    return Pipeline().run


WRAPPERS = {
    "lambda": lambda net: lambda x: net(x),
    "forward": lambda net: net.forward,
    "jit": tb.jit,
    "partial": lambda net: functools.partial(lambda model, x: model(x), net),
    "object": Holder,
    "class attribute": in_class_attribute,
    "global": lambda net: REGISTRY.update(net=net) or (lambda x: registered(x)),
    "namespace": lambda net: lambda x, parts=types.SimpleNamespace(net=net): parts.net(x),  # noqa: B008
    "set": lambda net: lambda x, nets=frozenset([net]): sum(net(x) for net in nets),
    "function in a Module": lambda net: nn.Sequential(lambda x: net(x)),
}
each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def fit(model, net, x=X, **options):
    optimizer = optim.Adam(net.parameters(), 0.05)
    return tb.fit(model, x, X[:, :1], loss=nn.mse_loss, optimizer=optimizer, **options)


@each_wrapper
@pytest.mark.parametrize("backend", ["native", "eager"])
def test_a_wrapped_model_trains_as_the_module_does(wrap, backend):
    plain, wrapped = network(), network().eval()
    options = {"validation": (FAR, FAR[:, :1]), "patience": 3, "epochs": 20, "backend": backend}
    expected, found = fit(plain, plain, **options), fit(wrap(wrapped), wrapped, **options)
    np.testing.assert_allclose(found.validation_loss, expected.validation_loss, 1e-9)
    for name, value in plain.state_dict().items():
        np.testing.assert_allclose(wrapped.state_dict()[name], value, 1e-9, 1e-9)
    assert abs(wrapped[0].running_mean).max() < 1 and not wrapped[1].training


@each_wrapper
def test_a_failure_is_undone_everywhere(wrap):
    net, gappy = network(), X.copy()
    gappy[5, 0] = np.nan
    with pytest.raises(FloatingPointError, match=r"x\[5\]"):
        fit(wrap(net), net, gappy)
    np.testing.assert_equal(net.state_dict(), network().state_dict())
    np.testing.assert_equal(net(X).numpy(), network()(X).numpy())


def test_a_loose_tensor_ends_as_it_was_at_the_best_epoch():
    net, calls = nn.Linear(2, 1, seed=0), tb.Tensor(0)

    def model(x):
        calls.assign(calls + net.training)
        return net(x)

    history = fit(model, net, validation=(X, -X[:, :1]), patience=4)
    assert calls.item() == history.best_epoch + 1 < len(history.loss)


def test_a_teacher_stays_in_its_mode():
    teacher, student = network().eval(), nn.Linear(2, 1, seed=1)
    fit(lambda x: student(x) + teacher(x), student, epochs=3)
    np.testing.assert_equal(teacher.state_dict(), network().state_dict())


def test_a_buffer_that_is_bound_anew_is_among_the_best_weights():
    class Drifting(nn.Linear):
        def __init__(self):
            super().__init__(2, 1, seed=0)
            self.shift = tb.Tensor(np.zeros(1))

        def forward(self, x):
            if self.training:
                self.shift = self.shift + 0.5
            return super().forward(x) + self.shift

    net = Drifting()
    history = fit(net, net, validation=(X, X[:, :1]), patience=3, backend="eager")
    assert nn.mse_loss(net.eval()(X), X[:, :1]).item() == min(history.validation_loss)


def test_many_models_may_reach_one_another():
    nets, alone = [network() for _ in range(2)], network()
    options = {"validation": (X, -X[:, :1]), "patience": 2}
    optimizers = [optim.Adam(net.parameters(), 0.05) for net in nets]
    models = [lambda x, i=i: nets[i](x) for i in range(2)]
    tb.fit_many(models, X, X[:, :1], loss=nn.mse_loss, optimizers=optimizers, **options)
    fit(alone, alone, **options)
    for net in nets:
        np.testing.assert_equal(net.state_dict(), alone.state_dict())
