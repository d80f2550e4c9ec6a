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
