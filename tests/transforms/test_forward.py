"""Forward mode against reverse mode, and the Jacobians that are built on them."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.transforms.helpers import assert_same, each_function, each_way
from tinygrad_bp.core.trees import leaves

X = np.array([0.3, -1.2, 0.8, 2.0, -0.4])
each_mode = pytest.mark.parametrize("jacobian", [tb.jacfwd, tb.jacrev, tb.jacobian])


@each_function
def test_every_function_has_one_jacobian_in_both_modes(function, arrays):
    floats = tuple(i for i, x in enumerate(arrays) if x.dtype.kind == "f")
    rng = np.random.default_rng(0)

    def of_floats(*chosen):
        given = dict(zip(floats, chosen, strict=True))
        results = leaves(function(*(given.get(i, tb.Tensor(x)) for i, x in enumerate(arrays))))
        return [y for y in results if isinstance(y, tb.Tensor) and y.dtype.kind == "f"]

    primals = [arrays[i] for i in floats]
    tangents = [rng.normal(size=x.shape) for x in primals]
    values, slopes = tb.jvp(of_floats, primals, tangents)
    assert [(y.shape, y.dtype) for y in slopes] == [(y.shape, y.dtype) for y in values]
    seeds = [rng.normal(size=y.shape) for y in values]
    gradients = tb.vjp(of_floats, *primals)[1](seeds)
    forward = sum((a * b).sum().item() for a, b in zip(slopes, seeds, strict=True))
    reverse = sum((a * b).sum().item() for a, b in zip(gradients, tangents, strict=True))
    assert forward == pytest.approx(reverse, rel=1e-10, abs=1e-12)
    # Stacked basis vectors take another route, with masks and batching rules.
    argnums = tuple(range(len(primals)))
    assert_same(tb.jacfwd(of_floats, argnums)(*primals), tb.jacrev(of_floats, argnums)(*primals))


@each_way
@each_mode
def test_jacobians_of_trees(jacobian, wrap):
    def f(p):
        return {"wave": np.sin(p["x"]) * p["s"], "total": p["x"] @ p["x"]}, p["s"] + 1

    found, aux = wrap(jacobian(f, has_aux=True))({"x": X, "s": np.array(2.0)})
    assert_same(found["wave"], {"x": np.diag(2 * np.cos(X)), "s": np.sin(X)})
    assert_same(found["total"], {"x": 2 * X, "s": 0.0})
    assert aux.item() == 3


@each_way
@pytest.mark.parametrize("outer", [tb.jacfwd, tb.jacrev])
@pytest.mark.parametrize("inner", [tb.jacfwd, tb.jacrev])
def test_every_nesting_gives_the_hessian(outer, inner, wrap):
    shares = np.exp(X) / np.exp(X).sum()
    expected = np.diag(shares) - np.outer(shares, shares)
    assert_same(wrap(outer(inner(tb.nn.logsumexp)))(X), expected)
    assert_same(tb.hessian(tb.nn.logsumexp)(X), expected)


@each_mode
def test_a_discarded_branch_adds_no_nan(jacobian):
    with np.errstate(invalid="ignore"):
        found = jacobian(lambda x: np.where(x > 0, np.sqrt(x), 0))(X)
    assert_same(found, np.diag((X > 0) / (2 * np.sqrt(abs(X)))))


@each_mode
def test_a_custom_op(jacobian):
    cube = tb.primitive(lambda x: x**3, lambda g, out, x: 3 * g * x**2)
    assert_same(jacobian(cube)(X), np.diag(3 * X**2))


def test_a_tall_jacobian_takes_forward_mode():
    t = np.linspace(0, 1, 200_000)  # in reverse, 200,000 passes
    found = tb.jacobian(lambda p: p[0] * np.exp(p[1] * t))(np.array([2.0, -1.0]))
    assert_same(found, np.stack([np.exp(-t), 2 * t * np.exp(-t)], 1))


@each_mode
def test_a_jacobian_too_large_for_memory_is_refused(jacobian):
    with pytest.raises(MemoryError, match=r"2,000,000 by 2,000,000.*jvp or vjp"):
        jacobian(np.negative)(np.zeros(2_000_000))
