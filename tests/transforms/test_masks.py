"""What `where` or `cond` discards contributes nothing, across loops, branches and jit too."""

import numpy as np
import pytest

import tinygrad_bp as tb


def guard(u):
    return np.where(u > 0, u, 0).sum()


def rooted(v):
    return tb.scan(lambda c, _: (np.sqrt(c), None), v, length=1)[0]


compiled_guard = tb.jit(guard)
FUNCTIONS = {
    "out of a carry": lambda v: np.where(v > 0, rooted(v), 0).sum(),
    "into xs": lambda v: tb.scan(lambda c, u: (c + guard(u), None), 0.0, np.sqrt(v))[0],
    "into a carry": lambda v: tb.scan(lambda c, _: (c, guard(c)), np.sqrt(v), length=1)[1].sum(),
    "into a closure": lambda v: (
        lambda r: tb.scan(lambda c, _: (c + guard(r), None), 0.0, length=1)
    )(np.sqrt(v))[0],
    "into a branch": lambda v: tb.cond(v[1] > 0, guard, np.sum, np.sqrt(v)),
    "for the other branch": lambda v: tb.cond(
        v[1] > 0, lambda a, b: a, lambda a, b: b, np.sqrt(v[1]), np.sqrt(v[0])
    ),
    "into jit": lambda v: compiled_guard(np.sqrt(v)),
}


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_infinite_slope_that_is_discarded_stays_out(name, backend):
    slope, x = tb.grad(FUNCTIONS[name]), np.array([0.0, 4.0])
    assert slope(x).tolist() == [0, 0.25]
    assert tb.jit(slope, backend=backend)(x).tolist() == [0, 0.25]


@pytest.mark.parametrize("backend", ["eager", "native"])
@pytest.mark.parametrize("layer", [tb.nn.Conv1d, tb.nn.ConvTranspose1d])
def test_a_convolution_learns_nothing_from_gaps_that_are_discarded(layer, backend):
    convolve = layer(2, 3, 3, stride=2, seed=0)
    clean = np.random.default_rng(0).normal(size=(2, 2, 11))
    gappy = clean.copy()
    gappy[0, :, 5] = np.nan
    is_known = np.isfinite(convolve(gappy).numpy())

    def loss(weight, x):
        out = tb.nn.functional_call(convolve, {"weight": weight}, x)
        return np.where(is_known, out**2, 0).sum()

    slopes = tb.jit(tb.grad(loss, (0, 1)), backend=backend)
    found, expected = (slopes(convolve.weight.numpy(), x) for x in (gappy, clean))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one.numpy(), other.numpy())
