"""Comparisons with PyTorch in float64. Tests that import this are skipped without PyTorch."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.closeness import assert_allclose

torch = pytest.importorskip("torch")
torch.set_num_threads(1)  # on arrays this small, its other threads only spin


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def assert_close(ours, theirs):
    ours, theirs = np.asarray(ours.detach() if isinstance(ours, tb.Tensor) else ours), bare(theirs)
    assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def bare(tensor):
    return tensor.detach().numpy()


def for_torch(value):
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def leaves_of(result):
    if isinstance(result, tuple):
        return [leaf for part in result for leaf in leaves_of(part)]
    return [] if result is None else [result]


def compare(ours, theirs, *arrays, **options):
    """Check the results, and the gradient of each float array under a random seed."""
    mine = [tb.Tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    other = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    got = ours(*mine, **options)
    expected = theirs(*other, **{name: for_torch(value) for name, value in options.items()})
    if isinstance(expected, tuple):
        got, expected = leaves_of(got), leaves_of(expected)
        assert [part.shape for part in got] == [part.shape for part in expected]
        got = np.concatenate([part.ravel() for part in got])
        expected = torch.cat([part.ravel() for part in expected])
    assert_close(got, expected)
    seed = normal(*got.shape, seed=1)
    got.backward(seed)
    expected.backward(torch.tensor(seed))
    for a, b in zip(mine, other, strict=True):
        if b.requires_grad:
            assert_close(a.grad, b.grad)


def twins(name, *args, **options):
    """The layer of this name from each library, with the same random parameters."""
    ours = getattr(tb.nn, name)(*args, **options)
    theirs = getattr(torch.nn, name)(*args, **options).double()
    for i, parameter in enumerate(ours.parameters()):
        parameter.assign(normal(*parameter.shape, seed=i + 2) / 2)
    theirs.load_state_dict({name: torch.tensor(a) for name, a in ours.state_dict().items()})
    return ours, theirs


def compare_state(ours, theirs):
    """Check the keys and their order, the values, and the parameters' gradients."""
    state, expected = ours.state_dict(), theirs.state_dict()
    assert list(state) == list(expected)
    for name in state:
        assert_close(state[name], expected[name])
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(a.grad, b.grad)
