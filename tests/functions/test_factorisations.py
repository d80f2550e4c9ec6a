"""At repeated values and deficient rank, a derivative is right or NaN, and never anything else."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.linalg import eigh, eigvalsh, lstsq, norm, pinv, qr, svd, svdvals
from numpy.testing import assert_allclose

import tinygrad_bp as tb


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def with_eigenvalues(*values):
    q = qr(random(len(values), len(values))).Q
    return q * values @ q.T


def with_singular_values(shape, *values):
    u, _, vh = svd(random(*shape), full_matrices=False)
    return u * values @ vh


def mixed(y):
    return np.sum(y * random(*y.shape, seed=1))


def by_reverse(f, direction):
    return lambda a: np.sum(tb.grad(f)(a) * direction)


def by_forward(f, direction):
    return lambda a: tb.jvp(f, (a,), (direction,))[1]


def derivatives(f, a, order):
    """A directional derivative of this order, by each mixture of the two modes."""
    found = []
    for modes in itertools.product([by_reverse, by_forward], repeat=order):
        derivative = f
        for seed, mode in enumerate(modes, 2):
            derivative = mode(derivative, random(*a.shape, seed=seed))
        found.append(derivative(tb.Tensor(a)).item())
    return found


def assert_right_to_third_order(f, a):
    """Each order against finite differences of the one before."""
    step = 1e-5
    for order in (1, 2, 3):
        direction = random(*a.shape, seed=order + 1)
        above, below = (derivatives(f, a + h * direction, order - 1)[0] for h in (step, -step))
        found = derivatives(f, a, order)
        if order == 3:  # where mixing the modes can lose track of which values are unused
            found = [found[0], found[-1], *filter(np.isfinite, found)]
        assert_allclose(found, (above - below) / (2 * step), 1e-6, 1e-8, equal_nan=False)


def projector(v):
    return mixed(np.outer(v, v))


def matrix_log(a):
    w, v = eigh(a)
    return v * np.log(w) @ v.T


@pytest.mark.parametrize("a", [np.diag([1.0, 1, 3]), with_eigenvalues(0, 0, 0, 2)])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: eigvalsh(a)[-1] ** 2,
        lambda a: eigh(a).eigenvalues[-1] ** 2,
        lambda a: projector(eigh(a).eigenvectors[:, -1]),
        lambda a: projector(eigh(a, "U").eigenvectors.T[-1]),
        lambda a: projector(eigh(a).eigenvectors[:, ::-1][:, [0]]),
        lambda a: svdvals(a)[0] ** 2,
        lambda a: projector(svd(a).Vh[0]),
        lambda a: norm(a, 2) ** 2,
    ],
)
def test_a_distinct_pair_is_right_while_others_repeat(f, a):
    assert_right_to_third_order(f, a)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
@pytest.mark.parametrize("values", [(3, 2, 1), (3, 1, 1), (3, 0, 0)])
def test_the_leading_singular_triple_of_an_oblong_matrix(shape, values):
    def f(a):
        u, s, vh = svd(a)
        return mixed(s[0] * np.outer(u[:, 0], vh[0]))

    assert_right_to_third_order(f, with_singular_values(shape, *values))


@pytest.mark.parametrize("a", [np.eye(3), with_eigenvalues(1, 1, 2)])
@pytest.mark.parametrize("values", [eigvalsh, svdvals, lambda a: eigh(a)[0], lambda a: svd(a)[1]])
def test_symmetric_functions_of_repeated_values(values, a):
    def log_det(a):
        return np.sum(np.log(values((a + a.T) / 2)))

    expected = derivatives(lambda a: np.linalg.slogdet((a + a.T) / 2)[1], a, 1)
    assert_allclose(derivatives(log_det, a, 1), expected, 1e-12)
    assert np.isnan(derivatives(log_det, a, 2)).all()
    # Here the first derivative is zero, which must not pass for the values being unused.
    assert np.isnan(derivatives(lambda a: np.sum((values(a) - 1) ** 2), a, 2)).all()


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: matrix_log(a)[1, 0], np.eye(3)),
        (lambda a: matrix_log(a)[1, 0] + matrix_log(a)[2, 2], np.diag([1.0, 1, 2])),
        (lambda a: mixed(matrix_log(a)), with_eigenvalues(2, 2, 3)),
        (lambda a: projector(eigh(a).eigenvectors[:, 0]), with_eigenvalues(2, 2, 3)),
        (lambda a: mixed(svd(a).U * svd(a).S @ svd(a).Vh), np.zeros((2, 2))),
        (lambda a: mixed(svd(a, False).U), with_singular_values((4, 2), 1, 0)),
        (lambda a: mixed(svd(a).U), random(4, 2)),
        (lambda a: mixed(svd(a).Vh[-1]), random(2, 4)),
        (lambda a: mixed(qr(a, "complete").Q), random(4, 2)),
        (lambda a: mixed(qr(a).Q), with_singular_values((4, 2), 1, 0)),
        (lambda a: mixed(qr(a, "r")), np.zeros((2, 3))),
        (lambda a: mixed(pinv(a, 0.1)), with_singular_values((4, 2), 1, 0.05)),
        (lambda a: mixed(lstsq(a, random(4), 0.1)[0]), with_singular_values((4, 2), 1, 0.05)),
    ],
)
def test_what_depends_on_an_arbitrary_choice_is_nan(f, a):
    assert np.isnan(derivatives(f, a, 1)).all()
    compiled = tb.jit(tb.grad(f), backend="native")
    for gradient in compiled(a), compiled(a), tb.grad(lambda a: tb.vmap(f)(a).sum())(a[None]):
        assert np.isnan(gradient).any()


def test_unused_vectors_stay_out_when_traced():
    def f(a):
        return projector(eigh(a).eigenvectors[:, -1])

    a = with_eigenvalues(1, 1, 2)
    compiled = tb.jit(tb.grad(f), backend="native")
    for gradient in compiled(a), compiled(a), tb.grad(lambda a: tb.vmap(f)(a).sum())(a[None])[0]:
        assert_allclose(gradient, tb.grad(f)(a), 1e-12, equal_nan=False)


@pytest.mark.parametrize("f", [lambda a: eigh(a).eigenvectors[0, -1] ** 2, lambda a: norm(a, 2)])
def test_hessians_while_other_values_repeat(f):
    a, direction = with_eigenvalues(1, 1, 2), random(3, 3)
    expected = tb.grad(by_reverse(f, direction))(a)
    assert_allclose(np.tensordot(tb.hessian(f)(a), direction), expected, 0, 1e-12, equal_nan=False)


def test_factors_can_leave_jit_and_be_pickled():
    a = tb.Tensor(with_eigenvalues(1, 2, 3), requires_grad=True)
    compiled = tb.jit(lambda a: eigh(a), backend="native")
    for factorise in compiled, compiled, eigh:
        values = factorise(a).eigenvalues
        values.sum().backward()
        assert_allclose(pickle.loads(pickle.dumps(values)).numpy(), [1, 2, 3], 1e-12)
    assert_allclose(a.grad, 3 * np.eye(3), 0, 1e-12)


def test_one_matrix_does_not_spoil_its_stack():
    stack = np.stack([np.eye(3), with_eigenvalues(1, 2, 3)])
    gradient = tb.grad(lambda a: mixed(eigh(a).eigenvectors))(stack).numpy()
    assert np.isnan(gradient[0]).any()
    assert np.isfinite(gradient[1]).all()


def test_the_leading_columns_of_a_complete_q():
    assert_right_to_third_order(lambda a: mixed(qr(a, "complete").Q[:, :2]), random(4, 2))


def test_eigh_reads_one_triangle():
    a = np.where(np.tri(3), random(3, 3), np.nan)
    gradient = tb.grad(lambda a: mixed(matrix_log(a + 9 * np.eye(3))))(a).numpy()
    assert np.isfinite(gradient).all()
    assert not np.triu(gradient, 1).any()


@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (3, 5)])
@pytest.mark.parametrize(
    "solve", [lambda a: pinv(a, 1e-10), lambda a: lstsq(a, random(len(a), 2), 1e-10)[0]]
)
class TestLeastSquares:
    def test_repeated_singular_values(self, solve, shape):
        assert tb.gradcheck(solve, with_singular_values(shape, 2, 2, 2), order=2).ok

    def test_constant_deficient_rank(self, solve, shape):
        left, right = random(shape[0], 2), random(2, shape[1], seed=1)
        assert tb.gradcheck(lambda x, y: solve(x @ y), left, right, order=2).ok


def test_lstsq_at_deficient_rank_still_gives_residuals():
    a, b = with_singular_values((5, 3), 2, 1, 0), random(5)
    x, residuals, rank, _ = lstsq(tb.Tensor(a), b)
    assert_allclose(x, lstsq(a, b)[0], 1e-12)
    assert_allclose(residuals, [np.sum((a @ x - b) ** 2)], 1e-12)
    assert rank == 2


def test_lstsq_fits_closely_when_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 50), 12)
    b = a @ random(12)
    assert_allclose(a @ lstsq(tb.Tensor(a), b)[0], b, 0, 1e-13)


def test_results_have_numpys_names_and_print_as_tensors():
    a = random(3, 3)
    for factorise in eigh, svd, qr:
        found = factorise(tb.Tensor(a, requires_grad=True))
        assert found._fields == factorise(a)._fields
        assert all(repr(factor).startswith("Tensor(") for factor in found)


@pytest.mark.parametrize("shape", [(5, 2), (2, 2, 5), (3, 0), (0, 3)])
def test_full_factors_are_numpys(shape):
    a = random(*shape)
    for factorise in svd, lambda a: qr(a, "complete"):
        for found, expected in zip(factorise(tb.Tensor(a)), factorise(a), strict=True):
            assert_allclose(found.numpy(), expected, 0, 1e-12, strict=True)
