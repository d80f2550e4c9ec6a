"""Each gallery model learns its task in native code, and holds no derivative of its own."""

import inspect
import re

import numpy as np
import pytest

from models import (
    attention,
    autoencoder,
    clipped_gradients,
    cnn,
    gaussian_process,
    ode,
    physics_informed,
    recurrent,
    residual_mlp,
    vae,
)

GOALS = {
    residual_mlp: lambda scores: scores["test accuracy"] > 0.98,
    autoencoder: lambda scores: scores["test error"] < 0.8 * scores["PCA's error"],
    cnn: lambda scores: scores["test accuracy"] > 0.97,
    recurrent: lambda scores: scores["test R²"] > 0.99,
    attention: lambda scores: scores["test accuracy"] > 0.98,
    physics_informed: lambda scores: scores["largest error"] < 0.01,
    vae: lambda scores: scores["test bound"] < 0.7 * scores["independent pixels' loss"],
    gaussian_process: lambda scores: scores["test accuracy"] > 0.9,
    ode: lambda scores: scores["largest relative error"] < 0.05,
    clipped_gradients: lambda scores: scores["test error"] < 0.2 * scores["error without clipping"],
}
each_model = pytest.mark.parametrize("model", GOALS, ids=lambda model: model.__name__)


@each_model
def test_it_learns_natively(model):
    scores = model.train()
    assert scores["backend"] == "native"
    assert GOALS[model](scores), scores


@each_model
def test_it_supplies_no_gradient(model):
    # These are the ways to hand the engine a derivative, or to update a weight without it.
    by_hand = r"primitive|\bOp\b|(?<!tb)\.grad\b|backward\([^)]|\.assign|\.data *[-+]?="
    # Clipping must pass the optimiser what it has made of tb.grad's result.
    source = inspect.getsource(model).replace("weights[name].grad = gradient.detach()", "")
    assert not re.search(by_hand, source)


def test_build_fits_any_table():
    assert residual_mlp.build(7, 3)(np.ones((5, 7))).shape == (5, 3)
