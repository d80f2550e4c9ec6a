"""Every form of indexing picks what NumPy picks, and sends the gradient back there."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, basic_indices
from numpy.testing import assert_array_equal

import tinygrad_bp as tb

seeded = settings(max_examples=150, derandomize=True, deadline=None)


def check(shape, key, tensor_key=None):
    places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    x = tb.Tensor(places, requires_grad=True, dtype=float)
    try:
        expected = places[key]
    except IndexError:
        with pytest.raises(IndexError):
            x[key]
        return
    picked = x[key if tensor_key is None else tensor_key]
    assert_array_equal(picked.numpy(), expected.astype(float), strict=True)
    seed = np.random.default_rng(0).integers(1, 99, expected.shape)
    picked.backward(seed)
    assert_array_equal(x.grad, np.bincount(expected.ravel(), seed.ravel(), x.size).reshape(shape))


@seeded
@given(st.data(), array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
def test_integers_slices_and_new_axes(data, shape):
    check(shape, data.draw(basic_indices(shape, allow_newaxis=True)))


ITEMS = st.one_of(
    st.sampled_from([None, ..., True, False, slice(None), slice(None, None, -2), slice(1, None)]),
    st.integers(-3, 2),
    arrays(int, st.sampled_from([(), (1,), (2,), (2, 1), (0,)]), elements=st.integers(-3, 2)),
    arrays(bool, st.sampled_from([(3,), (3, 3)])),
)


@settings(seeded, max_examples=400)
@given(st.lists(ITEMS, max_size=4).map(tuple), st.booleans())
def test_arrays_and_masks_mixed_with_the_rest(key, as_tensors):
    tensors = tuple(tb.Tensor(item) if isinstance(item, np.ndarray) else item for item in key)
    check((3, 3, 4, 3), key, tensors if as_tensors else None)


@pytest.mark.parametrize(
    "key",
    [
        [],
        [[0, 0], [2, 0]],
        [True, False, True],
        (range(3), [1, 1, 0]),
        ((0, 1), np.int8(1)),
        np.ix_([0, 2], [1, 1]),
        np.array([2, 2], np.uint8),
        (0, 0, 0),
        3,
        [3],
        [0.0],
        1.0,
        [True, False],
        ([0, 1], [0, 1, 2]),
    ],
    ids=repr,
)
def test_other_spellings_and_mistakes(key):
    check((3, 2), key)


def test_refilling_an_index_does_not_change_the_gradient():
    x, index = tb.Tensor([1.0, 2.0], requires_grad=True), np.array([0, 0])
    total = x[index].sum()
    index[:] = 1
    total.backward()
    assert x.grad.tolist() == [2, 0]
