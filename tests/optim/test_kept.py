"""Outside Tensors as part of an optimiser's state."""

import pickle

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn, optim


def stream(*numbers):
    return tb.Tensor(numbers, dtype=np.uint64)


def sgd():
    return optim.SGD([nn.Parameter(1.0)])


def test_a_new_tensor_takes_the_place_of_an_earlier_one():
    optimizer, new = sgd(), stream(3, 4)
    assert optimizer.kept("stream") is None
    optimizer.keep("stream", stream(1, 2))
    optimizer.keep("stream", new)
    assert optimizer.kept("stream") is new
    assert new.tolist() == [3, 4]


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_pickling(protocol):
    optimizer, tensor = sgd(), stream(2**64 - 1, 2)
    optimizer.keep("stream", tensor)
    optimizer, tensor = pickle.loads(pickle.dumps((optimizer, tensor), protocol))
    assert optimizer.kept("stream") is tensor
    assert tensor.tolist() == [2**64 - 1, 2]


def test_optimisers_that_keep_different_things_stack():
    models = [nn.Linear(1, 1, seed=seed) for seed in range(3)]
    optimizers = [optim.Adam(model.parameters()) for model in models]
    optimizers[0].keep("a", stream(1))
    optimizers[1].keep("b", stream(1, 2))
    x = np.ones((2, 1))
    tb.fit_many(models, x, x, loss=nn.mse_loss, optimizers=optimizers, epochs=2, backend="native")
    assert optimizers[1].kept("b").tolist() == [1, 2]
