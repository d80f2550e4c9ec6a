"""Item assignment, in-place operators and views give NumPy's answer, or raise."""

import gc
import operator
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb
from scripts.fuzz.updates import check_updates
from tinygrad_bp.core import primitives as ops

X = np.arange(1.0, 25).reshape(2, 3, 4) / 7
KEYS = """0 | -1, 1:, ::-2 | ..., 1 | None, 1 | : | 1, 2, 3 | [1, 0, 1] | :, [2, 2], [0, 0] | True
| [[0], [1]], :, [3, 0, 3] | 0, :, [1, 1] | X > 1 | :, X[0] > 1 | ..., X[0, 0] > 0.3 | [] | 5:"""
each_backend = pytest.mark.parametrize("backend", ["eager", "numpy", "native"])


@pytest.mark.parametrize("sign", ["=", "+=", "*="])
@pytest.mark.parametrize("key", [key.strip() for key in KEYS.split("|")])
def test_every_form_of_key(key, sign):
    def assigned(x, scale):
        y = x * x
        exec(
            f"y[{key}] {sign} np.sin(x[{key}]) * scale; y[{key}] {sign} scale", globals(), locals()
        )
        return y

    assert_allclose(assigned(tb.Tensor(X), tb.Tensor(0.5)), assigned(X, 0.5), 1e-14)
    assert tb.gradcheck(assigned, X, 0.5, order=2).ok
    scales = np.array([0.5, 2.0])
    mapped = tb.vmap(assigned, (None, 0))(tb.Tensor(X), scales)
    assert_allclose(mapped, [assigned(X, scale) for scale in scales], 1e-14)


def test_random_programs_give_numpys_values_or_raise():
    assert sum(check_updates(np.random.default_rng(seed)) for seed in range(60)) > 40


def test_a_value_that_does_not_fit_changes_nothing():
    t, counts = tb.Tensor([1.0, 2.0]), tb.Tensor([1, 2])
    with pytest.raises(ValueError, match=r"shape \(3,\) in a part of shape \(2,\)"):
        t[:] = np.ones(3)
    with pytest.raises(ValueError, match="cannot put"):
        t[[0]] = np.ones((2, 1))
    t[[]] = np.ones((2, 0))  # which NumPy lets pass
    with pytest.raises(IndexError):
        t[[0, 2]] = 0
    with pytest.raises(TypeError, match="gradient"):
        counts[0] = tb.Tensor(1.5, requires_grad=True)
    with pytest.raises(TypeError, match="float64"):
        counts[:1] += 0.5
    assert (t.tolist(), counts.tolist()) == ([1, 2], [1, 2])


def test_the_graph_keeps_what_the_forward_pass_saw():
    x = tb.Tensor([1.0, 2.0], requires_grad=True)
    h = x * 1
    loss = np.sum(h * h)
    h[0] = 9
    (loss + h.sum()).backward()
    assert x.grad.tolist() == [2, 5]


@each_backend
def test_what_a_mask_overwrites_contributes_nothing(backend):
    def f(x):
        with np.errstate(divide="ignore"):
            y = 1 / x
        y[x == 0] = 0
        return y.sum()

    slope = tb.jit(tb.grad(f), backend=backend)
    slope(np.array([2.0, 0.0]))
    assert slope(np.array([0.0, 2.0])).tolist() == [0, -0.25]


@pytest.mark.parametrize(
    "name", ["iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul"]
)
def test_every_operator_updates_a_parameter_only_outside_the_graph(name):
    update, start, other = getattr(operator, name), X[0, :, :3], X[1, :, :3]
    p = tb.nn.Parameter(start)
    with pytest.raises(RuntimeError, match="no_grad"):
        update(p, other)
    with tb.no_grad():
        assert update(p, other) is p
    assert_allclose(p.numpy(), update(start.copy(), other))


def test_parts_of_a_parameter_and_of_its_gradient_are_updated():
    p = tb.nn.Parameter(np.ones((2, 2)))
    first = p[0]
    with tb.no_grad():
        p[0, 0] = 4
        for row in p:
            row /= 2
    p.data[1] += 1
    (first * first).sum().backward()
    p.grad[0, 1] = 0
    assert (p.tolist(), p.grad.tolist()) == ([[2, 0.5], [1.5, 1.5]], [[4, 0], [0, 0]])
    assert p.node.op is None


def euler(rate):
    y, ys = rate * 0 + 1, []
    for _ in range(3):
        y += 0.5 * rate * y
        ys.append(y)
    return sum(ys)


def doubling(x):
    start = x
    x += x
    return x * start


@each_backend
@pytest.mark.parametrize(("f", "expected"), [(euler, [7.125, 5.375]), (doubling, [2, 4])])
def test_a_number_is_replaced_and_not_changed(f, expected, backend):
    both = tb.jit(tb.value_and_grad(f), backend=backend)
    for point in 1.0, np.float64(1), np.float64(1):
        assert [t.item() for t in both(point)] == expected


def test_an_array_with_no_axes_is_changed():
    count = alias = tb.Tensor(0)
    count += 1
    assert alias.item() == 1
    assert tb.value_and_grad(doubling)(np.array(1.0))[0].item() == doubling(np.array(1.0)) == 4


def reshaped(x, b):
    h = x.reshape(2, -1)
    h += b
    return (h * h).sum()


@each_backend
@pytest.mark.parametrize("convert", [np.array, tb.Tensor, tb.nn.Parameter])
def test_a_reshape_may_be_updated_until_its_source_is_used(convert, backend):
    f, b = tb.jit(reshaped, backend=backend), tb.nn.Parameter(np.ones(12))
    for _ in range(2):
        x = convert(X)
        assert f(x, b).item() == pytest.approx(np.sum((X + 1) ** 2))
        if convert is not np.array:
            with pytest.raises(RuntimeError, match=r"`h = h \+ b`"):
                x + 1
            assert_array_equal(x.data, X)


@each_backend
def test_a_compiled_update_reaches_arguments_and_their_views(backend):
    @tb.jit(backend=backend)
    def step(u):
        u[1:] += u[0]

    for u in np.ones((2, 2)), tb.Tensor(np.ones((2, 2))):
        step(u)
        step(u)
        row = u[1]
        step(u)
        step(u[:, 0] if isinstance(u, np.ndarray) else u)
        assert row.tolist()[0] == 5


def test_an_argument_that_is_a_slice_runs_eagerly():
    def step(u):
        u += 1

    table, compiled = tb.Tensor(np.zeros((2, 2))), tb.jit(step)
    with pytest.warns(match="has a slice, or is one"):
        compiled(table[0])
    compiled(table[1])
    compiled(table[1])
    assert table.tolist() == [[1, 1], [2, 2]]


@each_backend
def test_a_loops_body_updates_only_its_own_copies(backend):
    def run(start, xs):
        def body(carry, x):
            x *= 2
            carry[0] += x[0]
            return carry, carry

        return tb.scan(body, start, xs)[1]

    start, xs = tb.Tensor([0.0, 7.0]), tb.Tensor([[1.0], [2.0]])
    assert tb.jit(run, backend=backend)(start, xs).tolist() == [[2, 7], [6, 7]]
    assert (start.tolist(), xs.tolist()) == ([0, 7], [[1], [2]])


def test_a_base_does_not_keep_its_views_alive():
    base = tb.Tensor(X)
    gc.disable()
    try:
        view = weakref.ref(base[0].T)
        assert view() is None and not base.links.views
    finally:
        gc.enable()


def test_the_tape_does_not_keep_every_version_of_an_array():
    def fill(x):
        u = np.zeros((300, len(x)), like=x)
        u[0] = x
        for t in range(1, len(u)):
            u[t] = np.sin(u[t - 1])
        return u[-1].sum()

    tracemalloc.start()
    try:
        tb.grad(fill)(np.ones(100))
        assert tracemalloc.get_traced_memory()[1] < 30 * 300 * 100 * 8
    finally:
        tracemalloc.stop()


def test_the_gradients_of_many_rows_share_one_array(monkeypatch):
    x, made, unslice = tb.Tensor(X[0], requires_grad=True), [], ops.unslice.forward
    monkeypatch.setattr(ops.unslice, "forward", lambda *a, **k: made.append(1) or unslice(*a, **k))
    sum((row**2).sum() for row in x).backward()
    assert_allclose(x.grad, 2 * X[0])
    assert len(made) == 1


def test_updates_through_transposes_follow_one_another():
    def with_edges(u):
        u = u.copy()
        for _ in range(2):
            u[:, [0, -1]] = 0
            u[1:-1] += 1
            row = np.argmax(u[:, 1])
            u[[0, row]] = u[[row, 0]]
        return u

    assert_array_equal(tb.jit(with_edges, backend="native")(X[0]), with_edges(X[0]))


@each_backend
def test_overlapping_numpy_arguments_are_refused(backend):
    @tb.jit(backend=backend)
    def add(a, b):
        a += b

    u = np.ones(3)
    for _ in range(2):
        with pytest.raises(ValueError, match="overlaps"):
            add(u[1:], u[:-1])
        add(np.ones(2), np.ones(2))
    assert u.tolist() == [1, 1, 1]


def test_a_numpy_argument_is_updated_at_every_kind_of_call():
    @tb.jit
    def bump(a, m=None):
        a += 1
        return None if m is None else np.linalg.cholesky(m)

    def nested(x):
        bump(u := np.zeros(2))
        return x + u

    assert tb.jit(nested)(np.ones(2)).tolist() == [2, 2]
    z = np.array(0.0)
    for argument in np.float64(1), z, np.float64(1), z:
        bump(argument)
    with pytest.raises(np.linalg.LinAlgError):
        bump(z, -np.eye(2))
    assert z == 3


@pytest.mark.parametrize(
    "run",
    [
        lambda x: tb.while_loop(lambda a: a[0] < 0, lambda a: a + 1, x),
        lambda x: tb.cond(True, lambda: x[:1], lambda: x[1:]),
        lambda x: tb.scan(lambda carry, _: (x, None), x, length=1)[0],
    ],
)
def test_eager_control_flow_gives_separate_tensors(run):
    x = tb.Tensor([1.0, 1.0])
    result = run(x)
    result += 1
    assert x.tolist() == [1, 1]


def test_other_ways_to_write():
    t, w = tb.Tensor([5.0, 5.0, 5.0]), tb.nn.Parameter(np.ones(3))
    np.subtract.at(t, [0, 1], np.uint8([1, 2]))
    np.clip(t, 0, 4.5, out=t)
    np.add(t[0], 2, out=t[:1])
    assert t.tolist() == [6, 3, 4.5]
    tail = w[1:]
    tail.data[0] = 0
    w.data[2] = 7
    w.sum().backward()
    w.grad[1:].zero_()
    assert (w.tolist(), tail.tolist(), w.grad.tolist()) == ([1, 0, 7], [0, 7], [1, 0, 0])
    with pytest.raises(OverflowError):
        tb.Tensor(np.uint8([0]))[0] = 300
    with pytest.raises(ValueError, match="read-only"):
        np.atleast_1d(t)[0] = 1
    assert tb.gradcheck(lambda u: (u.fill(2 * u[0]), u * u)[1], X[0, 0]).ok


def test_a_mask_with_no_axes_compiles():
    def capped(x):
        x[x > 1] = 1
        return x

    compiled = tb.jit(capped, backend="native")
    assert [compiled(np.array(x)).item() for x in (0.5, 3.0)] == [0.5, 1]
