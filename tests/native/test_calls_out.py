"""LAPACK, SciPy and custom ops within native code, and arrays that it updates where they lie."""

import re

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy._lib._util import check_random_state

import tinygrad_bp as tb
from scripts.fuzz.rig import targets, watched
from tinygrad_bp import nn, optim
from tinygrad_bp.core.trees import leaves
from tinygrad_bp.native import callback, lowering
from tinygrad_bp.native.kernels import Copy

rng = np.random.default_rng(0)


def later_call(function, first, second):
    compiled = tb.jit(function, backend="native")
    compiled(*first)
    return compiled(*second)


def matrix_ops(a, b):
    slope = tb.grad(lambda a: np.linalg.det(a).sum())(a)
    factor = np.linalg.cholesky(a @ a.mT + np.triu(a, 1))
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.slogdet(a), slope, factor


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((1, 1), (1, 3)),
        ((2, 2), (3, 2, 2)),
        ((4, 3, 3), (3, 1)),
        ((2, 5, 5), (2, 5, 9)),
        ((17, 17), (17, 6)),
    ],
)
def test_small_matrices_need_no_lapack(a_shape, b_shape, dtype, target, monkeypatch):
    n = a_shape[-1]
    a = rng.normal(size=a_shape) / n
    a = (a + 2 * np.eye(n)[rng.permutation(n)]).astype(dtype)
    b = rng.normal(size=b_shape).astype(dtype)
    monkeypatch.setattr(callback, "computed", None)
    with watched(targets()[target]):
        compiled = tb.jit(matrix_ops, backend="native")
        found = compiled(a, b)
    assert compiled.backend == "native"
    tolerance = 100 * np.finfo(dtype).eps
    for x, y in zip(leaves(found), leaves(matrix_ops(tb.Tensor(a), tb.Tensor(b))), strict=True):
        assert_allclose(x.numpy(), y.numpy(), 0, tolerance * abs(y).max().item(), strict=True)


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.det, np.linalg.slogdet])
@pytest.mark.parametrize(
    "matrix",
    [
        np.arange(1.0, 10).reshape(3, 3),
        np.diag([1, np.nan, 1]),
        np.diag([np.inf, 1, 1]),
        np.zeros((3, 3)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_doubtful_matrix_gets_lapacks_answer(function, matrix):
    try:
        expected = function(matrix)
    except np.linalg.LinAlgError:
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            later_call(function, [np.eye(3)], [matrix])
    else:
        np.testing.assert_array_equal(later_call(function, [np.eye(3)], [matrix]), expected)


@pytest.mark.parametrize("size", [2, 70])
def test_an_error_in_a_loop_is_eagers_and_changes_nothing(size):
    count = tb.Tensor(0)

    def factors(scales):
        count.assign(count + 1)
        return tb.scan(lambda _, s: (None, np.linalg.cholesky(s * np.eye(size))), None, scales)[1]

    compiled = tb.jit(factors, backend="native")
    compiled(np.ones(3))
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        compiled(np.array([1.0, -1.0, 1.0]))
    assert compiled(np.full(3, 4.0))[2, 0, 0] == 2 and compiled.backend == "native"
    assert count.item() == 3  # as after three eager calls


def test_a_custom_op_runs_once_for_each_call_with_its_own_numbers():
    seen = []

    def forward(x, power):
        seen.append(type(power))
        if x[0] < 0:
            raise KeyboardInterrupt
        return x**power

    op = tb.primitive(forward, lambda g, out, x, power: g * power * out / x)
    compiled = tb.jit(lambda x: op(x * 2, 2) + 1, backend="native")
    results = [compiled(np.float32([x])) for x in (1, 2, 3)]
    assert [y.item() for y in results] == [5, 17, 37] and results[-1].dtype == np.float32
    with pytest.raises(KeyboardInterrupt):
        compiled(np.float32([-1]))
    assert seen == [int] * 4


def test_a_custom_op_may_call_the_function_that_holds_it():
    def forward(x):
        return compiled(x - 1).numpy() if x > 0 else x + 1

    previous = tb.primitive(forward, lambda g, out, x: g)
    compiled = tb.jit(lambda x: previous(x) * (x + 1))
    assert [compiled(np.array(float(n))).item() for n in (0, 4, 3)] == [1, 120, 24]


def test_integer_powers_compile_and_raise():
    assert later_call(np.power, [np.array([2])] * 2, [np.array([3])] * 2).item() == 27
    with pytest.raises(ValueError, match="negative integer powers"):
        later_call(np.power, [np.array([2])] * 2, [np.array([-3])] * 2)


def test_fit_trains_natively_through_a_sort():
    x = rng.normal(size=(40, 3))
    weights = []
    for backend in "eager", "native":
        model = nn.MLP([3, 4, 2], "tanh", 0)
        history = tb.fit(
            model,
            x,
            loss=lambda y: np.median(y**2) + np.linalg.eigvalsh(y.T @ y)[0],
            optimizer=optim.SGD(model.parameters(), 0.01),
            epochs=5,
            batch_size=16,
            backend=backend,
        )
        assert history.backend == backend
        weights.append(model[0].weight.numpy())
    assert_allclose(*weights, 1e-9)


POINTS, TRACK = rng.normal(size=(12, 2)), rng.normal(size=(6, 2))


def gaussian_process(logs):
    k = np.exp(logs[0] - scipy.spatial.distance.cdist(POINTS, POINTS) / np.exp(logs[1]))
    np.fill_diagonal(k, np.diag(k) + scipy.special.expit(logs[1]))
    y = POINTS[:, 0] - scipy.special.logsumexp(POINTS)
    return y @ np.linalg.solve(k, y) + np.linalg.slogdet(k)[1] + scipy.special.gammaln(k[0, 0])


def kalman_filter(logs):
    move, see = scipy.linalg.expm(np.eye(4, k=2) / 10), np.eye(2, 4)
    mean, spread, total = np.zeros(4), np.eye(4), 0.0
    for y in TRACK:
        mean, spread = move @ mean, move @ spread @ move.T + np.exp(logs[0]) * np.eye(4)
        doubt = see @ spread @ see.T + np.exp(logs[1]) * np.eye(2)
        gain, surprise = spread @ see.T @ np.linalg.inv(doubt), y - see @ mean
        total += surprise @ np.linalg.solve(doubt, surprise) + np.log(np.linalg.det(doubt))
        mean = mean + gain @ surprise
        spread -= gain @ see @ spread
    return total


def heat_equation(logs):
    u = np.zeros((6, 7), like=logs)
    u[0] = logs[1]
    for _ in range(5):
        u[1:-1, 1:-1] += logs[0] * (np.diff(u, 2, 0)[:, 1:-1] + np.diff(u, 2, 1)[1:-1])
        u[:, -1] = u[:, -2]
    return np.sum(u**2)


@pytest.mark.parametrize("program", [gaussian_process, kalman_filter, heat_equation])
def test_scientific_programs_compile(program):
    compiled, point = tb.jit(tb.value_and_grad(program), backend="native"), np.array([0.2, -0.7])
    re.purge()  # as in a process where SciPy has yet to check NumPy's version
    for _ in range(3):
        compiled(-point)
    value, slope = compiled(point)
    assert compiled.backend == "native"
    assert value.item() == pytest.approx(program(point), 1e-12)
    differences = [(program(point + h) - program(point - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(slope, differences, 1e-6)


@pytest.mark.parametrize(
    "draw", [lambda: scipy.sparse.random(1, 1, 1.0).sum(), lambda: check_random_state(None).rand()]
)
def test_scipys_random_draws_are_never_frozen(draw):
    compiled = tb.jit(lambda x: x + draw())
    with pytest.warns(match="runs eagerly"):
        assert len({compiled(np.ones(1)).item() for _ in range(5)}) == 5


def filled_in_python(u):
    u = u * 1
    for t in range(1, len(u)):
        u[t, 1:] = np.sin(u[t - 1, :-1])
    return u.sum()


def filled_by_scan(u):
    def step(u, t):
        u[1:, t] = np.sin(u[:-1, t - 1])
        return u, None

    return tb.scan(step, u, np.arange(1, 30))[0].sum()


@pytest.mark.parametrize("function", [filled_in_python, tb.grad(filled_in_python), filled_by_scan])
def test_an_array_whose_old_value_is_dead_is_not_copied(function, monkeypatch):
    kernels, u = [], rng.normal(size=(30, 30))
    write = lowering._Lowering.write
    monkeypatch.setattr(
        lowering._Lowering,
        "write",
        lambda self, *a: (write(self, *a), kernels.append(self.kernels)),
    )
    with watched(targets()["host"]):
        found = tb.jit(function, backend="native")(u)
    assert_allclose(found, function(tb.Tensor(u)), 1e-12)
    copies = [k for k in kernels[-1] if isinstance(k.work, Copy) and np.prod(k.shape) > u.size / 2]
    assert sum(kernel.repeats for kernel in copies) <= 2


def test_a_custom_ops_error_in_a_loop_reaches_the_except_at_the_first_call():
    positive = tb.primitive(lambda x: {True: x}[bool(x > 0)], lambda g, out, x: g)

    def total(xs):
        try:
            return tb.scan(lambda c, x: (c + positive(x), None), 0.0, xs)[0]
        except KeyError:
            return xs.sum() * 0

    assert tb.jit(total)(np.array([1.0, -1.0])).item() == 0


@pytest.mark.parametrize("rate", [0.5, np.inf])
@np.errstate(all="ignore")
def test_a_step_on_a_few_rows_of_a_table_is_eagers(rate):
    def step(table, rows, rate):
        return table - rate * tb.grad(lambda t: (t[rows] ** 2).sum())(table)

    table, rows = tb.Tensor(rng.normal(size=(50, 3))), tb.Tensor([7, 2, 7])
    found = later_call(step, [table, rows, np.float64(1)], [table, rows, np.float64(rate)])
    assert_allclose(found, step(table, rows, rate), 1e-14)
