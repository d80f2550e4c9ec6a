"""Each primitive's value, dtype and gradient, in eager, interpreted and native form."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.op_cases import CASES
from tinygrad_bp.core.primitives import PRIMITIVES

each_case = pytest.mark.parametrize("case", CASES, ids=str)
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def is_float(arg):
    return isinstance(arg, np.ndarray) and arg.dtype.kind == "f"


def arguments(case, dtype):
    return [arg.astype(dtype) if is_float(arg) else arg for arg in case.args]


def finite_difference(case, position, seed):
    args, slopes = arguments(case, np.float64), np.zeros(case.args[position].shape)
    for index in np.ndindex(slopes.shape):
        for step in (1e-6, -1e-6):
            args[position][index] = case.args[position][index] + step
            slopes[index] += np.sum(case.reference(*args, **case.params) * seed) / (2 * step)
        args[position][index] = case.args[position][index]
    return slopes


def test_every_primitive_has_a_case():
    assert {case.op for case in CASES} == PRIMITIVES


@each_case
@each_dtype
@pytest.mark.parametrize("backend", ["eager", "numpy", "native"])
def test_value_dtype_and_gradient(case, dtype, backend):
    args = arguments(case, dtype)
    expected = case.reference(*args, **case.params)
    seed = np.random.default_rng(1).uniform(0.5, 2, expected.shape)

    def run(*tensors):
        out = case.op(*tensors, **case.params)
        if out.requires_grad:
            out.backward(seed)
        return out

    tensors = [tb.Tensor(a, is_float(a)) if isinstance(a, np.ndarray) else a for a in args]
    step = tb.jit(run, backend=backend)
    out = step(*tensors)
    tolerance = 1e-13 if dtype is np.float64 else 1e-5
    assert step.backend == backend
    np.testing.assert_allclose(out.numpy(), expected, tolerance, tolerance, strict=True)
    assert out.requires_grad == (
        bool(case.op.rules) and is_float(np.asarray(expected)) and any(map(is_float, args))
    )
    for position, arg in enumerate(args):
        if out.requires_grad and is_float(arg):
            slopes = finite_difference(case, position, seed).astype(dtype)
            tolerance = 1e-6 if dtype is np.float64 else 1e-5
            np.testing.assert_allclose(
                tensors[position].grad.numpy(), slopes, tolerance, tolerance, strict=True
            )


@each_case
def test_rules_keep_float32_without_the_engine(case):
    args = arguments(case, np.float32)
    out = case.op(*args, **case.params)
    assert all(np.array_equal(a, b) for a, b in zip(args, arguments(case, np.float32), strict=True))
    for position, arg in enumerate(args):
        if is_float(arg) and case.op.rules and out.dtype == np.float32:
            gradient = case.op.rule(position)(np.ones_like(out), out, *args, **case.params)
            assert gradient.dtype == np.float32


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if c.op.rules and all(map(is_float, c.args[:1])) and c.op.name != "astype"],
    ids=str,
)
def test_second_derivative(case):
    def squared(x):
        return case.op(x, *case.args[1:], **case.params) ** 2

    assert tb.gradcheck(squared, case.args[0], order=2).ok
