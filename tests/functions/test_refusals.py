"""What is not supported, or not valid, raises and says why."""

import numpy as np
import pytest

import tinygrad_bp as tb


def run(expression):
    return eval(expression, {"np": np, "x": tb.Tensor(np.arange(6.0).reshape(2, 3), True)})


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("np.fft.fft(x)", "numpy.fft.fft"),
        ("np.linalg.svd(x)", "numpy.linalg.svd"),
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
