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


def loaded_with(**tensors):
    source, optimizer = sgd(), sgd()
    for name, tensor in tensors.items():
        source.keep(name, tensor)
    optimizer.load_state_dict(source.state_dict())
    return optimizer


def test_a_loaded_value_waits_and_is_claimed_once():
    optimizer = pickle.loads(pickle.dumps(loaded_with(a=stream(2**64 - 1), b=stream(7))))
    assert optimizer.kept("a").tolist() == [2**64 - 1]
    optimizer.keep("a", first := stream(0))
    optimizer.keep("a", second := stream(1))
    assert (first.tolist(), second.tolist()) == ([2**64 - 1], [1])
    second.assign(stream(5))
    assert optimizer.state_dict()["kept"] == {"a": [5], "b": [7]}


def test_loading_reaches_what_is_kept_already_and_forgets_the_rest():
    optimizer = sgd()
    optimizer.keep("a", earlier := stream(0))
    optimizer.keep("b", stream(0))
    optimizer.load_state_dict(loaded_with(a=stream(9)).state_dict())
    optimizer.keep("a", later := stream(0))
    assert earlier.tolist() == later.tolist() == [9]
    assert optimizer.kept("b") is None


def test_a_value_of_another_shape_is_refused():
    with pytest.raises(ValueError, match="kept Tensor 'a'"):
        loaded_with(a=stream(1)).keep("a", stream(1, 2))
