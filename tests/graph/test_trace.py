"""A traced graph is a pure value: it can be called, differentiated, compared, printed and drawn."""

import numpy as np
import pytest

import tinygrad_bp as tb
from scripts.fuzz.nests import Nests
from tests.op_cases import CASES
from tinygrad_bp import nn
from tinygrad_bp.core import primitives as ops

rng = np.random.default_rng(0)
X, OTHER, W = rng.normal(size=(4, 3)), rng.normal(size=(4, 3)), rng.normal(size=(3, 2))


def loss(params, x, power=2):
    hidden = np.tanh(x @ params["w"]) + params["b"]
    straight_through = hidden + (np.sign(hidden) - hidden).detach()
    with tb.no_grad():
        scale = abs(hidden).max()
    return (nn.softmax(straight_through * hidden / scale, 1) ** power).sum()


def as_function(graph):
    scope = {}
    exec(str(graph), scope)
    return scope[str(graph).partition("\ndef ")[2].partition("(")[0]]


def test_it_computes_and_differentiates_as_the_function_does():
    graph = tb.trace(loss, {"w": W, "b": 0.5}, X, 2)
    point = {"b": -0.25, "w": W[::-1]}
    assert graph(point, OTHER, 2).item() == loss(point, tb.Tensor(OTHER)).item()
    for transform in tb.grad, tb.hessian, lambda f, argnums: tb.jit(tb.grad(f, argnums)):
        actual, expected = (transform(f, 1)(point, OTHER, 2).numpy() for f in (graph, loss))
        np.testing.assert_allclose(actual, expected, atol=1e-14)


def test_a_graph_of_a_gradient_has_a_gradient():
    assert tb.grad(tb.trace(tb.grad(lambda x: x**3), 1.0))(2.0).item() == 12


def test_it_is_pure():
    model, calls = nn.MLP([3, 2], seed=0), []

    def f(x):
        calls.append(x * 2)
        return model(x)

    graph, expected = tb.trace(f, X), model(OTHER).tolist()
    model[0].weight.zero_()
    assert graph(OTHER).tolist() == expected and not graph(OTHER).requires_grad
    assert [call.tolist() for call in calls] == [(X * 2).tolist()]


def test_graphs_that_compute_alike_are_equal():
    first, second = tb.trace(lambda x: x * 2, X), tb.trace(lambda y: y * 2, OTHER)
    assert first == second and hash(first) == hash(second)
    others = (
        tb.trace(lambda x: x * 3, X),
        tb.trace(lambda x: x + 2, X),
        tb.trace(lambda x: x * 2, W),
    )
    assert first not in others


@pytest.mark.parametrize(
    ("args", "message"),
    [((W, 2), r"shape \(4, 3\).*\(3, 2\)"), ((X, 3), "fixed at 2"), ((X,), "entries")],
)
def test_other_arguments_are_refused(args, message):
    with pytest.raises(ValueError, match=message):
        tb.trace(lambda x, n: x**n, X, 2)(*args)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "reads a Tensor's value"),
        (lambda x: x + rng.normal(), "random"),
        (nn.Dropout(seed=0), "updates Tensors"),
    ],
)
def test_what_has_no_graph_is_refused(f, message):
    with pytest.raises(tb.TraceError, match=message):
        tb.trace(f, X)


@pytest.mark.parametrize("case", [c for c in CASES if c.op is not ops.threefry], ids=str)
def test_its_text_is_numpy_code(case):
    graph = tb.trace(lambda *args: case.op(*args, **case.params), *case.args)
    expected = case.reference(*case.args, **case.params)
    np.testing.assert_allclose(as_function(graph)(*case.args), expected, 1e-13, strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_so_is_that_of_loops_and_branches(seed):
    nests = Nests(np.random.default_rng(seed))
    nest = nests.draw(2)
    point = rng.uniform(-1, 1, nests.shape), rng.uniform(-1, 1, (nests.shape[1],) * 2)
    with np.errstate(all="ignore"):
        graph = tb.trace(nest.transformed, *point)
        expected = nest.plain(*map(tb.Tensor, point)).numpy()
        for actual in as_function(graph)(*point), graph(*point).numpy():
            np.testing.assert_allclose(actual, expected, atol=1e-10)
    assert "result" in tb.draw(graph).source


def test_names_stay_text():
    x = tb.Tensor(X, name="np\nimport os # <b>")
    graph = tb.trace(lambda x, options: {"a'": x * options["it's"], "b": None}, x, {"it's": np.inf})
    assert as_function(graph)(X, {"it's": 2})["a'"].tolist() == (X * 2).tolist()
    assert "# &lt;b&gt;" in tb.draw(graph).source


def test_it_is_drawn_with_the_models_names():
    source = tb.draw(tb.trace(nn.MLP([3, 2, 1], seed=0), X)).source
    assert all(word in source for word in ("0.weight", "2.bias", "matmul", "sigmoid"))


def test_the_gradients_that_jit_leaves_can_be_drawn():
    w = tb.Tensor([1.0, 2.0], requires_grad=True)
    step = tb.jit(lambda: (w * w).sum().backward())
    for _ in range(3):
        step()
    assert "grad" in tb.draw(w.sum()).source


@pytest.mark.parametrize("compare", [ops.equal, ops.less, ops.greater_equal])
def test_integers_of_any_size_compare_exactly(compare):
    big, signed = np.array([2**64 - 1, 2**63, 0], np.uint64), np.array([-1, 2**63 - 1, 0])

    def f(big, signed):
        pairs = (big, big - 1), (big, signed), (signed, big), (big, -1), (signed, 2**70)
        return [
            compare(*pair) for pair in [*pairs, (2**64 - 2, big), (signed.astype(np.int8), 300)]
        ]

    actual = tb.jit(f, backend="native")(big, signed)
    assert [a.tolist() for a in actual] == [a.tolist() for a in f(big, signed)]


def test_another_byte_order_is_refused():
    with pytest.raises(TypeError, match="byte order"):
        tb.Tensor(X).astype(X.dtype.newbyteorder())
