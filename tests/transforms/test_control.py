"""scan, cond and while_loop against plain Python, eagerly and in native code."""

import tracemalloc

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.transforms.helpers import assert_same, each_way, native

XS = np.random.default_rng(0).normal(size=(6, 3))
ONE = np.array(1.0)


def power(x):
    """x ** 5"""
    return tb.scan(lambda product, _: (product * x, None), 1.0, length=5)[0]


def root(x):
    return tb.while_loop(lambda r: abs(r * r - x) > 1e-14 * x, lambda r: (r + x / r) / 2, x)


@each_way
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_its_gradients_equal_a_python_loop(reverse, wrap):
    def step(w, carry, x):
        state = np.tanh(w @ carry["state"] + x)
        return {"count": carry["count"] + 1, "state": state}, (state * carry["count"], None)

    def scanned(w, start, xs):
        init = {"state": start, "count": 0}
        last, (ys, gap) = tb.scan(lambda c, x: step(w, c, x), init, xs, reverse=reverse)
        assert gap is None
        return last["state"].sum() + (ys * XS).sum(), (last["count"], ys)

    def looped(w, start, xs):
        carry, ys = {"state": start, "count": 0}, [None] * len(xs)
        for i in range(len(xs))[:: -1 if reverse else 1]:
            carry, (ys[i], _) = step(w, carry, xs[i])
        return carry["state"].sum() + (np.stack(ys) * XS).sum(), (carry["count"], np.stack(ys))

    found, expected = (tb.value_and_grad(f, (0, 1, 2), has_aux=True) for f in (scanned, looped))
    assert_same(wrap(found)(XS[:3], XS[4], XS), expected(XS[:3], XS[4], XS))


@each_way
@pytest.mark.parametrize("modes", ["rr", "rf", "fr", "ff", "rrr", "rfr", "fff"])
@pytest.mark.parametrize(
    "f", [power, lambda x: tb.cond(x > 0, power, np.sin, x)], ids=["scan", "cond"]
)
def test_second_and_third_derivatives(f, modes, wrap):
    for mode in modes:
        f = tb.grad(f) if mode == "r" else tb.jacfwd(f)
    assert_same(wrap(f)(np.array(1.5)), 20 * 1.5**3 if len(modes) == 2 else 60 * 1.5**2)


@each_way
def test_backward_through_scan_and_cond(wrap):
    x = tb.nn.Parameter(1.5)

    def gradient(f):
        x.grad = None
        f(x).backward()
        return x.grad

    assert_same(wrap(gradient)(power), 5 * 1.5**4)
    assert_same(wrap(gradient)(lambda x: tb.cond(x > 0, power, np.sin, x)), 5 * 1.5**4)


@each_way
def test_a_scan_of_no_steps(wrap):
    def f(start, xs):
        last, ys = tb.scan(lambda c, x: (c * x, np.outer(c, x)), start, xs)
        return last.sum(), ys

    found = wrap(tb.value_and_grad(f, (0, 1), has_aux=True))(XS[0], XS[:0])
    assert_same(found, [XS[0].sum(), np.zeros((0, 3, 3)), np.ones(3), XS[:0]])


@each_way
def test_a_python_number_in_the_carry_takes_the_bodys_dtype(wrap):
    xs = np.arange(4, dtype=np.float32)
    found = wrap(lambda xs: tb.scan(lambda total, x: (total + x, total), 0, xs))(xs)
    assert_same(found, (np.float32(6), np.float32([0, 0, 1, 3])))


@each_way
@pytest.mark.parametrize(
    "loop",
    [
        lambda body, init: tb.scan(lambda c, _: (body(c), None), init, length=2),
        lambda body, init: tb.while_loop(lambda c: c["h"].sum() < 9, body, init),
    ],
    ids=["scan", "while_loop"],
)
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda c: {"h": np.tile(c["h"], 2)}, r"carry\['h'\].*\(2,\).*\(4,\)"),
        (lambda c: {"h": c["h"] + 0.5}, r"carry\['h'\].*int64.*float64"),
        (lambda c: {"g": c["h"]}, "structure"),
        (lambda c: {"h": None}, "structure"),
    ],
)
def test_a_carry_may_not_change(body, words, loop, wrap):
    with pytest.raises(TypeError, match=words):
        wrap(lambda h: loop(body, {"h": h}))(np.arange(2))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: tb.scan(lambda c, x: (c, x), 0.0), ValueError, "xs or a length"),
        (lambda: tb.scan(lambda c, x: (c, x), 0.0, XS, 5), ValueError, r"\[5, 6\]"),
        (lambda: tb.scan(lambda c, x: (c, x), 0.0, 1.0), ValueError, "a scalar has none"),
        (lambda: tb.scan(lambda c, x: c, 0.0, XS), TypeError, "a pair"),
        (lambda: tb.cond(XS > 0, np.sin, np.cos, XS), TypeError, "one truth value"),
        (lambda: native(tb.cond)(ONE, np.sin, np.sum, XS), TypeError, "same shapes"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


@each_way
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("derivative", [tb.grad, tb.jacfwd])
def test_an_untaken_branch_adds_no_nan(derivative, wrap):
    def f(x, w):
        return tb.cond(x > 0, lambda: np.sqrt(x * w), lambda: x * w)

    xs = np.array([-4.0, 0.0, 4.0])
    assert_same(wrap(derivative(f, (0, 1)))(np.array(-4.0), ONE), (1.0, -4.0))
    mapped = tb.vmap(derivative(f, (0, 1)), (0, None))
    assert_same(wrap(mapped)(xs, ONE), (np.array([1, 1, 0.25]), np.array([-4.0, 0, 1])))
    total = derivative(lambda xs, w: tb.vmap(f, (0, None))(xs, w).sum(), (0, 1))
    assert_same(wrap(total)(xs, ONE), (np.array([1, 1, 0.25]), -3.0))


@each_way
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_ys_that_where_discards_add_no_nan(wrap):
    def f(xs):
        return np.where(xs > 0, tb.scan(lambda _, x: (None, np.sqrt(x)), None, xs)[1], 0).sum()

    assert_same(wrap(tb.grad(f))(np.array([-1.0, 0, 4])), np.array([0, 0, 0.25]))


@each_way
def test_a_bad_index_raises_only_in_the_branch_that_is_taken(wrap):
    def lookup(table, i):
        return tb.cond(i < 3, lambda: table[i], lambda: -1.0)

    table, mapped = tb.Tensor([5.0, 6.0, 7.0]), tb.vmap(lookup, (None, 0))
    assert_same(wrap(lookup)(table, np.array(9)), -1.0)
    assert_same(wrap(mapped)(table, np.array([9, 1, 3])), np.array([-1.0, 6, -1]))
    assert_same(wrap(mapped)(table, np.array([9, 8])), np.array([-1.0, -1]))
    with pytest.raises(IndexError):
        wrap(mapped)(table, np.array([9, -8]))


@each_way
def test_while_loop_in_forward_mode_and_with_examples_that_end_apart(wrap):
    xs = np.array([1.0, 4.0, 1e6])
    assert_same(wrap(tb.vmap(root))(xs), np.sqrt(xs))
    assert_same(wrap(tb.vmap(tb.jacfwd(root)))(xs[1:]), 0.5 / np.sqrt(xs[1:]))
    assert_same(wrap(tb.jacobian(root))(np.array(4.0)), 0.25)


def test_while_loop_in_reverse_is_right_or_refused():
    assert_same(tb.grad(root)(4.0), 0.25)
    for transform in native, tb.vmap:
        with pytest.raises((TypeError, tb.TraceError), match="Use scan, or forward mode"):
            transform(tb.grad(root))(np.array([4.0]) if transform is tb.vmap else np.array(4.0))


def appending():
    log = []
    return lambda x: log.append(1) or x


def drawing():
    rng = np.random.default_rng(0)
    return lambda x: x + rng.normal()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (appending, "adds or removes items of log"),
        (drawing, r"tb\.random"),
        (lambda: lambda x: print("step") or x, "prints"),
        (lambda: lambda x: x if x > 0 else -x, "reads a Tensor's value"),
    ],
)
@pytest.mark.parametrize(
    "run",
    [
        lambda f: tb.vmap(f)(XS[0]),
        lambda f: native(lambda x: tb.scan(lambda c, _: (f(c), None), x, length=2))(ONE),
        lambda f: native(lambda x: tb.cond(x > 0, f, f, x))(ONE),
        lambda f: native(lambda x: tb.while_loop(lambda c: c < 2, lambda c: f(c) + 1, x))(ONE),
    ],
    ids=["vmap", "scan", "cond", "while_loop"],
)
def test_an_impure_body_is_refused(run, make, words):
    with pytest.raises(tb.TraceError, match=words):
        run(make())


def filled(table):
    def fill(table, i):
        table[i] = np.tanh(table[i - 1] * table[0] + table[i])
        return table, None

    return (tb.scan(fill, table, np.arange(1, len(table)))[0] ** 2).sum()


@pytest.mark.parametrize("derivative", [tb.grad, tb.jacfwd, tb.hessian])
def test_a_scan_that_fills_an_array_has_its_derivatives(derivative):
    table = np.random.default_rng(0).normal(size=(9, 2))
    assert_same(native(derivative(filled))(table), derivative(filled)(table))


def test_a_scan_that_fills_an_array_does_not_keep_it_at_every_step():
    table, slope = np.ones((4000, 2)), native(tb.grad(filled))
    slope(table[:9])  # which loads the compiler
    tracemalloc.start()
    slope(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * table.nbytes


@pytest.mark.parametrize("outer", [tb.grad, tb.jacfwd])
def test_products_that_a_scan_keeps_have_second_derivatives(outer):
    weight = np.random.default_rng(0).normal(size=(64, 64)) / 8

    def loss(scales):
        def step(state, x):
            return np.tanh(state @ (weight * scales[0]) + x * scales[1]), None

        return (tb.scan(step, weight[:2], weight[2:6])[0] ** 2).sum()

    curvature = outer(lambda scales: (tb.grad(loss)(scales) ** 2).sum())
    assert_same(native(curvature)(np.array([0.9, 1.2])), curvature(np.array([0.9, 1.2])))
