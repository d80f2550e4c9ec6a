"""Eager, interpreted and native runs agree on random programs, and the comparison can fail."""

import numpy as np
import pytest

import tinygrad_bp as tb
from scripts.fuzz.compare import check
from scripts.fuzz.nests import Nests
from scripts.fuzz.programs import Program
from tinygrad_bp.core import primitives as ops
from tinygrad_bp.core.primitives import PRIMITIVES
from tinygrad_bp.native import cursor, kernels, llvm_ir, lowering, shards


@pytest.mark.parametrize("first", range(0, 100, 50))
def test_backends_agree(first):
    judged_by_finite_differences = [check(seed) for seed in range(first, first + 50)]
    assert sum(judged_by_finite_differences) >= 8


@pytest.mark.parametrize("terms", [1024, 1025, 1537, 1540])
@pytest.mark.parametrize("transposed", [False, True])
def test_long_products_go_in_blocks(terms, transposed):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 5, terms)).astype(float)
    product = tb.jit(lambda a, b: a @ (b.T if transposed else b), backend="native")
    assert product(a, b if transposed else b.T).tolist() == (a @ b.T).tolist()


def test_nests_use_every_transform():
    nests = Nests(np.random.default_rng(0))
    for _ in range(20):
        nests.draw(2)
    assert nests.used == {"vmap", "jvp", "grad", "scan", "cond", "while_loop"}


def test_programs_use_every_primitive():
    assert {item.op for seed in range(1500) for item in Program(seed).calls} == PRIMITIVES


def store_whole_vectors(self, operand, value, count):
    self.code.store(self.code.offset(*self.addresses[operand]), value)


def overrun(self, operand, value, count):
    pointer, offset = self.addresses[operand]
    store_whole_vectors(self, operand, value, count)
    self.code.store(self.code.offset(pointer, offset + 8), value.lane(0))


def never_meet(work, cores):
    return work


def sum_of_first_example(mapped, x, **params):
    return np.stack([ops.reduce_sum(x[0], **params)] * len(x))


def forwards_only(length, reverse, stacks):
    return kernels.ForEach(length, False, stacks)


def mask_nothing(self, limit, width):
    return self.constant(True, llvm_ir.BOOL, width)


@pytest.mark.parametrize(
    "fault",
    [
        (cursor.Cursor, "store", overrun),
        (llvm_ir.Function, "lanes_below", mask_nothing),
        (shards, "_with_barriers", never_meet),
        (ops.subtract, "rules", (ops.subtract.rules[0],) * 2),
        (ops.reduce_sum, "batch", sum_of_first_example),
        (ops.matmul, "tangent", lambda tangents, out, a, b: out),
        (lowering, "ForEach", forwards_only),
    ],
    ids=lambda fault: fault[1],
)
def test_a_planted_fault_is_found(fault, monkeypatch):
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError):
        for seed in range(300):
            check(seed)


@pytest.mark.parametrize("exponent", [-1, -0.5, 0, 0.5, 2, 3])
@np.errstate(all="ignore")
def test_rewritten_powers_at_special_points(exponent):
    x = np.array([-np.inf, -4, -0.0, 0, 4, np.inf, np.nan])
    np.testing.assert_array_equal(tb.jit(lambda x: x**exponent)(x).numpy(), np.power(x, exponent))


@pytest.mark.parametrize("backend", ["eager", "native"])
def test_a_mask_goes_on_after_both_branches_meet(backend):
    def f(x, condition):
        part = np.sqrt(x)[1:]
        return np.where(condition, part, part * 2).sum()

    slope = tb.jit(tb.grad(f), backend=backend)
    assert slope(np.array([0.0, 4.0]), np.array([True])).tolist() == [0, 0.25]
