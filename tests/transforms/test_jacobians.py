"""A Jacobian from stacked seeds equals one from a backward pass for each row."""

import math

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.op_cases import CASES
from tinygrad_bp.transforms import jacobians

FLOAT_CASES = [
    (case, position)
    for case in CASES
    for position, arg in enumerate(case.args)
    if case.op.rules and np.ndim(arg) and arg.dtype.kind == "f" and 0 < arg.size < 60
]


@pytest.mark.parametrize(("case", "position"), FLOAT_CASES, ids=str)
def test_stacked_rows_equal_single_ones(case, position, monkeypatch):
    def f(x):
        return case.op(*case.args[:position], x, *case.args[position + 1 :], **case.params) * 1.0

    def slope_of_jacobian(x):
        return np.sin(tb.jacobian(f)(x)).sum()

    def derivatives():
        x = case.args[position]
        hessian = tb.hessian(lambda x: np.sin(f(x)).sum())
        return [d(x).numpy() for d in (tb.jacobian(f), hessian, tb.grad(slope_of_jacobian))]

    monkeypatch.setattr(jacobians, "_FEWEST_STACKED", 1)
    monkeypatch.setattr(jacobians, "_STACKED_ELEMENTS", 300)
    stacked = derivatives()
    monkeypatch.setattr(jacobians, "_FEWEST_STACKED", math.inf)
    for actual, expected in zip(stacked, derivatives(), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-10, 1e-10, strict=True)


def test_unused_inputs_masks_and_no_grad():
    def f(x, unused):
        return np.where(x > 0, np.sqrt(x), 0)

    with tb.no_grad(), np.errstate(invalid="ignore"):
        used, unused = tb.jacobian(f, (0, 1))(np.array([-1.0, 1, 4, 16]), np.ones(2))
    assert used.tolist() == np.diag([0, 0.5, 0.25, 0.125]).tolist()
    assert unused.tolist() == [[0, 0]] * 4 and not used.requires_grad
