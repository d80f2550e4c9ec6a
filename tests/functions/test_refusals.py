"""What is not supported, or not valid, raises and says why."""

import re

import numpy as np
import pytest
import scipy

import tinygrad_bp as tb


def run(expression):
    x, a = tb.Tensor(np.arange(6.0).reshape(2, 3), True), tb.Tensor(np.eye(2), True)
    return eval(expression, {"np": np, "scipy": scipy, "x": x, "a": a})


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("np.fft.fft(x)", "numpy.fft.fft"),
        ("np.linalg.eig(x)", "numpy.linalg.eig"),
        ("np.unique(x)", "numpy.unique"),
        ("np.spacing(x)", "numpy.spacing"),
        ("np.add.accumulate(x)", "numpy.add.accumulate"),
        ("np.exp(x, where=x > 0)", "numpy.exp with where"),
        ("np.exp(x, out=np.empty((2, 3)))", "numpy.exp"),
        ("np.sum(x, out=np.empty(()))", r"sum\(\).*'out'"),
        ("np.sum(x, 0, None, np.empty(3))", r"sum\(\)"),
        ("np.std(x, where=x > 0)", "'where'"),
        ("np.prod(x, initial=2)", r"prod\(\).*'initial'"),
        ("np.einsum('ij', x, dtype=int)", r"einsum\(\).*'dtype'"),
        ("np.pad(x, 1, 'median')", "numpy.pad with mode='median'"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", r"pad\(\).*'reflect_type'"),
    ],
)
def test_unsupported_calls_and_arguments_are_named(expression, named):
    with pytest.raises(TypeError, match=named):
        run(expression)


@pytest.mark.parametrize(
    "expression",
    [
        "np.squeeze(x, 0)",
        "np.prod(x, (0, -2))",
        "np.cumsum(x, 2)",
        "np.moveaxis(x, (0, 1), 0)",
        "np.split(x, 2, 1)",
        "np.array_split(x, 0)",
        "np.tile(x, -1)",
        "np.repeat(x, -1)",
        "np.pad(x, -1)",
        "np.pad(x, 1, 'edge', constant_values=2)",
        "np.diff(x, -1)",
        "np.var(x, ddof=1, correction=1)",
        "np.average(x, 0, [1, 2, 3])",
        "np.where(x > 0, x)",
        "np.clip(x, 0, 1, max=2)",
        "np.take(x, 0, mode='nearest')",
        "np.take_along_axis(x, np.array([0]), 0)",
        "np.sort(x, kind='bubble')",
        "np.argmax(x[:0])",
        "np.diag(x[None])",
        "np.dot(x, x)",
        "np.tensordot(x, x.T)",
        "np.einsum('ii', x)",
        "np.einsum('ij,jk', x, x)",
        "np.einsum('ij->k', x)",
        "np.einsum('i', x)",
        "np.linalg.norm(x, 3)",
        "np.linalg.norm(x[0], 'fro')",
        "np.linalg.norm(x[None], 2)",
        "np.linalg.det(x)",
        "np.linalg.inv(np.outer(x, x))",
        "np.linalg.cholesky(-x[:, :2])",
    ],
)
def test_invalid_arguments_raise_as_in_numpy(expression):
    with pytest.raises(ValueError):
        eval(expression, {"np": np, "x": np.arange(6.0).reshape(2, 3)})
    with pytest.raises(ValueError):
        run(expression)


@pytest.mark.parametrize(
    ("expression", "nearest"),
    [
        ("scipy.special.logsumexp(x)", "nn.logsumexp"),
        ("scipy.special.softmax(x)", "nn.softmax"),
        ("scipy.special.log_softmax(x)", "nn.log_softmax"),
        ("scipy.special.entr(x)", "xlogy"),
        ("scipy.special.j0(x)", "tb.primitive"),
        ("scipy.linalg.solve(a, x)", "np.linalg.solve"),
        ("scipy.linalg.solve_triangular(a, x)", "np.triu"),
        ("scipy.linalg.cholesky(a)", "upper=True"),
        ("scipy.linalg.cho_solve((np.eye(2), True), x)", "np.linalg.solve"),
        ("scipy.linalg.inv(a)", "np.linalg.inv"),
        ("scipy.linalg.det(a)", "np.linalg.det"),
        ("scipy.linalg.eigh(a)", "np.linalg.eigh"),
        ("scipy.stats.norm.logpdf(0, x)", "-z**2 / 2"),
        ("scipy.stats.norm.cdf(x)", "scipy.special.ndtr"),
        ("scipy.stats.gamma.logpdf(x, 2)", "formula"),
        ("scipy.stats.multivariate_normal.logpdf(a, [0, 0])", "slogdet"),
        ("scipy.integrate.quad(lambda t: t * x.sum(), 0, 1)", "t.detach()"),
        ("scipy.fft.fft(x)", "no FFTs"),
    ],
)
def test_scipy_calls_are_named_with_the_nearest_that_works(expression, nearest):
    called = expression.partition("(")[0]
    with pytest.raises(TypeError, match=f"^{called} .*{re.escape(nearest)}"):
        run(expression)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("scipy.stats.norm(0, 2).logpdf(x)", "^scipy.stats.norm.logpdf "),
        ("scipy.optimize.newton(lambda t: np.unique(t * x), 1.0)", "^numpy.unique "),
        ("np.add.reduce(x)", "np.sum"),
        ("np.fft.rfft(x)", "no FFTs"),
        ("x * 1j", "no complex numbers"),
        ("x.astype(complex)", "no complex numbers"),
        ("np.conj(x)", "no complex numbers"),
        ("scipy.sparse.eye_array(2) @ x", "sparse.*toarray"),
        ("a @ scipy.sparse.eye_array(2)", "sparse.*toarray"),
        ("x.sum(dim=0)", r"sum\(\).*dim=; use axis="),
        ("x.max(1, keepdim=True)", r"max\(\).*keepdim=; use keepdims="),
        ("x.std(unbiased=True)", "ddof"),
        ("x.std(dim=1)", "use axis=.*ddof=1"),
        ("x.max(dim=1)", "use axis=.*argmax"),
        ("x.mean(1, True)", "keepdims=True"),
        ("x[0].repeat(2, 1)", r"np.tile\(x, \(2, 1\)\)"),
        ("x.repeat(2, 1, 1)", r"np.tile\(x, \(2, 1, 1\)\)"),
        ("x.flatten(1)", "reshape"),
        ("x.flatten(start_dim=1)", "reshape"),
    ],
)
def test_other_refusals_say_what_to_do(expression, message):
    with pytest.raises(TypeError, match=message):
        run(expression)


@pytest.mark.parametrize(
    "function",
    [np.linalg.cond, np.linalg.eigvals, np.corrcoef, np.cbrt, np.add.reduce, scipy.special.j0],
)
def test_any_call_takes_a_tensor_that_needs_no_gradient(function):
    point = np.array([1.0, 2.0])
    hessian = tb.hessian(lambda p: p[0] ** 3 * p[1] ** 2)
    expected = function(np.array([[24.0, 12.0], [12.0, 2.0]]))
    np.testing.assert_array_equal(function(hessian(point)), expected, strict=True)
    with pytest.raises(TypeError, match="not supported"):
        tb.grad(lambda p: function(hessian(p)).sum())(point)


def test_scipys_ffts_take_such_a_tensor_too():
    assert scipy.fft.rfft(tb.Tensor([1.0, 2.0])).tolist() == [3, -1]


def test_such_a_call_is_never_frozen_into_compiled_code():
    root = tb.jit(lambda x: x + np.cbrt(x))
    with pytest.warns(UserWarning, match="eagerly.*numpy.cbrt"):
        assert [root(np.float64(x)).item() for x in (1, 8, 27)] == [2, 10, 30]
    with pytest.raises(tb.TraceError, match=r"numpy\.cbrt"):
        tb.vmap(np.cbrt)(np.ones(2))


def test_such_a_call_neither_writes_to_a_tensor_nor_makes_one():
    x = tb.Tensor([1.0, 2.0])
    with pytest.raises(ValueError, match="read-only"):
        np.put(x, 0, 5.0)
    with pytest.raises(TypeError, match="at is not supported"):
        np.maximum.at(x, [0], 5.0)
    with pytest.raises(TypeError, match="identity is not supported"):
        np.identity(2, like=x)


def test_a_scipy_call_that_stops_a_trace_is_named():
    with pytest.raises(tb.TraceError, match=r"scipy.special.softmax.*nn.softmax"):
        tb.vmap(lambda x: scipy.special.softmax(x))(np.eye(2))


@pytest.mark.parametrize(("x", "axes"), [("x[None]", (-2, -1)), ("a", (-2, -1)), ("a", (0, 1))])
def test_a_transpose_of_two_axes_points_to_swapaxes(x, axes):
    with pytest.raises(ValueError, match=re.escape(f"swapaxes{axes}")):
        run(f"{x}.transpose{axes}")


def test_an_order_of_axes_keeps_numpys_meaning():
    assert run("x.transpose((0, 1))").shape == (2, 3)
    assert run("x.transpose(1, 0)").shape == run("x.transpose(-1, -2)").shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("view", "reshape"),
        ("unsqueeze", "np.expand_dims"),
        ("permute", "transpose"),
        ("numel", "x.size"),
        ("clone", "copy"),
        ("split", "not their size"),
        ("normal_", "nn.init.normal_"),
        ("clamp", "clip"),
        ("t", "x.T"),
        ("mm", "@"),
        ("float", "astype"),
    ],
)
def test_pytorchs_methods_are_absent_and_point_to_numpys(name, nearest):
    x = tb.Tensor([1.0])
    assert not hasattr(x, name)
    assert not hasattr(tb.Tensor, name)
    assert name not in dir(x)
    with pytest.raises(AttributeError, match=f"'{name}'.*{nearest}"):
        getattr(x, name)
