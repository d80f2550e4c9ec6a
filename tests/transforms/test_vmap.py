"""vmap against a loop over the examples."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.transforms.helpers import array, assert_same, each_function, each_way
from tinygrad_bp import nn
from tinygrad_bp.core.trees import leaves

X = np.random.default_rng(0).normal(size=(3, 4, 5))


def looped(function, args, axes):
    """The leaves of the results, stacked."""
    count = next(len(arg) for arg, axis in zip(args, axes, strict=True) if axis == 0)
    results = []
    for i in range(count):
        example = [arg if axis is None else arg[i] for arg, axis in zip(args, axes, strict=True)]
        results.append(leaves(function(*map(tb.Tensor, example))))
    return [np.stack(list(map(array, column))) for column in zip(*results, strict=True)]


def examples_like(x):
    """Three that differ, and that stay within the domain which x is in."""
    if x.dtype.kind == "f":
        return np.stack([x, x * 0.95, x * 1.05])
    return np.stack([x, np.roll(x, 1), np.flip(x)])


@each_function
def test_every_function_with_each_argument_mapped_and_with_all(function, arrays):
    positions = range(len(arrays))
    for chosen in {tuple(positions), *((i,) for i in positions)}:
        axes = [0 if i in chosen else None for i in positions]
        args = [examples_like(x) if i in chosen else x for i, x in enumerate(arrays)]
        assert_same(tb.vmap(function, axes)(*args), looped(function, args, axes))


@each_way
@pytest.mark.parametrize("axes", [(0, 0), (None, 0), (0, None)])
@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i[0]],
        lambda x, i: x[i, i[::-1]],
        lambda x, i: np.take_along_axis(x, i[None], 1),
    ],
)
def test_mapped_indices_and_their_gradients(pick, axes, wrap):
    both = tb.value_and_grad(lambda x, i: np.sin(pick(x, i)).sum())
    stacks = X, np.array([[0, 0], [3, -1], [2, 1]])
    args = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]
    assert_same(wrap(tb.vmap(both, axes))(*args), looped(both, args, axes))


@each_way
def test_a_bad_index_does_not_reach_into_the_next_example(wrap):
    with pytest.raises(IndexError):
        wrap(tb.vmap(lambda x, i: x[i]))(X, np.array([4, 0, 0]))


def test_a_custom_op_sees_one_example_at_a_time():
    centre = tb.primitive(lambda x: x - x.mean(), lambda g, out, x: g - g.mean())
    both = tb.value_and_grad(lambda x: (centre(x) ** 3).sum())
    values, gradients = looped(both, [X], [0])
    assert_same(tb.vmap(both)(X), [values, gradients])
    assert_same(tb.grad(lambda x: (tb.vmap(centre)(x) ** 3).sum())(X), gradients)


@each_way
def test_axes_on_trees(wrap):
    def f(tree, shift):
        return {"sum": tree["a"] + tree["b"][0] * tree["b"][1], "rest": (shift * 2, None)}

    mapped = tb.vmap(f, ({"b": (-1, None), "a": 0}, None), {"rest": None, "sum": 1})
    found = wrap(mapped)({"a": X[0], "b": (X[1].T, X[2, 0])}, X[2])
    assert_same(found, {"sum": (X[0] + X[1] * X[2, 0]).T, "rest": (X[2] * 2, None)})


@each_way
def test_nested_maps_keywords_and_constant_results(wrap):
    outer = tb.vmap(tb.vmap(np.dot, (None, 0)), (0, None))
    assert_same(wrap(outer)(X[0], X[1]), X[0] @ X[1].T)
    scaled = tb.vmap(lambda x, *, by: (x * by, 1.5))
    found = wrap(lambda x, by: scaled(x, by=by))(X[0], X[1, :, 0])
    assert_same(found, (X[0] * X[1, :, :1], np.full(4, 1.5)))


def test_no_examples():
    assert tb.vmap(lambda x: x @ x.T)(X[:0]).shape == (0, 4, 4)


@pytest.mark.parametrize(
    ("in_axes", "out_axes", "args", "words"),
    [
        (0, 0, (X, X[0]), r"args\[0\] has 3, args\[1\] has 4"),
        ((0,), 0, (X, X), "1 entries for 2 arguments"),
        (None, 0, (X, X), "at least one argument"),
        (0, 0, (X, 1.0), r"axis 0 of args\[1\]"),
        (3, 0, (X, X), r"axis 3 of args\[0\]"),
        ((0, {"a": 0}), 0, (X, {"b": X}), "in_axes has the entries"),
        (0, (0, 0), (X, X), "out_axes has the entries"),
        (0, None, (X, X), "differs between the examples"),
        (0, 3, (X, X), "out_axes"),
    ],
)
def test_mistakes_are_named(in_axes, out_axes, args, words):
    with pytest.raises(ValueError, match=words):
        tb.vmap(lambda x, y: x, in_axes, out_axes)(*args)


def test_batch_normalisation_is_refused_only_while_it_trains():
    layer = nn.BatchNorm1d(5)
    with pytest.raises(tb.TraceError, match="eval"):
        tb.vmap(layer)(X)
    assert layer.num_batches_tracked.item() == 0
    assert_same(tb.vmap(layer.eval())(X), looped(layer, [X], [0]))
