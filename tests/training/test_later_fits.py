"""A later fit with the same optimiser uses the traces of the last, unless anything has changed."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.staging import loop

X = np.random.default_rng(0).normal(size=(20, 3))
Y = np.sin(X[:, :1])


class Net(nn.Module):
    def __init__(self):
        self.layers = nn.MLP([3, 5, 1], "tanh", seed=0)
        self.scale, self.mask = 1.0, np.ones(3)

    def forward(self, x):
        self.output = self.scale * self.layers(x * self.mask)
        return self.output


def start():
    model = Net()
    options = {"x": X, "y": Y, "loss": nn.mse_loss, "optimizer": optim.Adam(model.parameters())}
    return model, options | {"epochs": 3}


@pytest.fixture
def traces(monkeypatch):
    made, recording = [], loop.Recording
    monkeypatch.setattr(loop, "Recording", lambda *args: made.append(1) or recording(*args))
    return made


@pytest.mark.parametrize("batch_size", [None, 8])
def test_new_rows_of_the_same_shape_are_not_traced(traces, batch_size):
    model, options = start()
    tb.fit(model, **options, batch_size=batch_size)
    assert traces
    traces.clear()
    history = tb.fit(model, **options | {"x": -X}, batch_size=batch_size)
    assert not traces and history.backend == "native"


CHANGES = {
    "rows": lambda model, options: options.update(x=X[::-1] * 2, y=-Y),
    "fewer rows": lambda model, options: options.update(x=X[:11], y=Y[:11]),
    "dtype": lambda model, options: options.update(x=X.astype(np.float32)),
    "loss": lambda model, options: options.update(loss=nn.l1_loss),
    "weights": lambda model, options: options.update(sample_weight=np.arange(20.0) ** 2),
    "batch size": lambda model, options: options.update(batch_size=5),
    "validation": lambda model, options: options.update(validation=0.25, patience=1),
    "number": lambda model, options: setattr(model, "scale", 2.0),
    "array": lambda model, options: model.mask.fill(0.5),
    "layer": lambda model, options: model.layers.layers.append(nn.tanh),
    "frozen": lambda model, options: model.layers[0].weight.requires_grad_(False),
    "assigned": lambda model, options: model.layers[0].bias.assign(0.5),
    "rate": lambda model, options: setattr(options["optimizer"], "lr", 0.1),
    "decay": lambda model, options: setattr(options["optimizer"], "weight_decay", 0.1),
}


@pytest.mark.parametrize("first", [{}, {"batch_size": 8, "sample_weight": np.arange(20.0)}])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_two_fits_counts(change, first):
    def trained(backend):
        model, options = start()
        options |= first | {"backend": backend}
        tb.fit(model, **options)
        CHANGES[change](model, options)
        if "sample_weight" in options:
            options["sample_weight"] = options["sample_weight"][: len(options["x"])]
        tb.fit(model, **options)
        return np.concatenate([p.numpy().ravel() for p in model.parameters()])

    np.testing.assert_allclose(trained("native"), trained("eager"), rtol=1e-9)


@pytest.mark.parametrize("between", ["epochs", "fits"])
def test_an_activation_that_was_taken_keeps_its_value(between):
    def taken(backend):
        (model, options), kept = start(), []
        if between == "epochs":
            options |= {"epochs": 5, "callback": lambda _: kept.append(model.output)}
        for _ in range(3):
            tb.fit(model, **options, backend=backend)
            kept.append(model.output)
        return [tensor.numpy() for tensor in kept]

    np.testing.assert_allclose(taken("native"), taken("eager"), rtol=1e-9)


@pytest.mark.parametrize("batch_size", [None, 8])
def test_the_optimiser_holds_none_of_the_data(batch_size):
    model, options = start()
    x = X.copy()
    reference = weakref.ref(x)
    tb.fit(model, **options | {"x": x}, batch_size=batch_size)
    del x
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_itself(twin_of):
    model, options = nn.MLP([3, 5, 1], "tanh", seed=0), start()[1]
    options["optimizer"] = optim.Adam(model.parameters())
    tb.fit(model, **options)
    twin, optimizer = twin_of((model, options["optimizer"]))
    tb.fit(twin, **options | {"optimizer": optimizer})
    tb.fit(model, **options)
    np.testing.assert_equal(twin.state_dict(), model.state_dict())
