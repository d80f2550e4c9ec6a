"""Each transform, NumPy call and layer on a small input and on ten times that, to find what lags.

All data is synthetic. Each time is that of a gradient, unless the feature is itself a derivative.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np
import scipy.special

import tinygrad_bp as tb
from tinygrad_bp import nn

from .markdown import header, row
from .worker import best

Function = Callable[[Any], Any]
_WEIGHTS = np.random.default_rng(0).normal(size=(8, 8)) / 3
_NOISE = tb.random.default_rng(0)


def _slope(function: Function) -> Function:
    return tb.grad(lambda x: (function(x) ** 2).sum())


def _cell(x: Any) -> Any:
    return np.tanh(x @ _WEIGHTS)


def _assigned(x: Any) -> Any:
    x[1:-1] += x[2:] - x[:-2]
    x[x < 0] = 0
    return x


def _added_at(x: Any) -> Any:
    np.add.at(x, np.arange(len(x)) // 3, x * x)
    return x


def _filled_in_a_scan(x: Any) -> Any:
    def fill(table: Any, i: Any) -> tuple:
        table[i] = _cell(table[i - 1])
        return table, None

    return tb.scan(fill, x, np.arange(1, len(x)))[0]


def _halved_until_small(x: Any) -> Any:
    return tb.while_loop(lambda x: abs(x).max() > 1e-3, lambda x: x / 2, x)


def _gram(x: Any) -> Any:
    """A stack of 8 by 8 matrices that are positive definite."""
    return x[:, :, None] * x[:, None] + np.diag(np.arange(1.0, 9))


def _layer(module: nn.Module, *shape: int) -> Function:
    """The layer on an input of this shape for each row of x."""
    pattern = np.random.default_rng(0).normal(size=shape)

    def call(x: Any) -> Any:
        result = module(x[:, 0].reshape(-1, *[1] * len(shape)) * pattern)
        return result[0] if isinstance(result, tuple) else result

    return _slope(call)


def _attending(layer: nn.MultiheadAttention) -> Function:
    return _slope(lambda x: layer(x[None], x[None], x[None])[0])


# Each takes an array of shape (rows, 8).
FEATURES: dict[str, Function] = {
    "for row in x": _slope(lambda x: sum(map(_cell, x))),
    "np.stack of rows": _slope(lambda x: np.stack([x[i] * i for i in range(len(x))])),
    "vmap of grad": tb.vmap(_slope(_cell)),
    "jvp": lambda x: tb.jvp(_cell, (x,), (x,))[1],
    "jacfwd": lambda x: tb.jacfwd(lambda w: _cell(x * w))(x[0]),
    "jacrev": lambda x: tb.jacrev(lambda x: _cell(x).sum(0))(x),
    "scan": _slope(lambda x: tb.scan(lambda h, r: (_cell(h + r), h), x[0], x)[1]),
    "scan that fills an array": _slope(_filled_in_a_scan),
    "cond in vmap": _slope(tb.vmap(lambda r: tb.cond(r[0] > 0, _cell, np.sin, r))),
    "while_loop, by jvp": lambda x: tb.jvp(_halved_until_small, (x,), (x,))[1],
    "random.normal": _slope(lambda x: _NOISE.normal(x, 1.0, x.shape)),
    "item assignment": _slope(_assigned),
    "np.add.at": _slope(_added_at),
    "erf": _slope(scipy.special.erf),
    "gammaln": _slope(lambda x: scipy.special.gammaln(abs(x))),
    "solve": _slope(lambda x: np.linalg.solve(_gram(x), x[..., None])),
    "eigh": _slope(lambda x: np.linalg.eigh(_gram(x))[0]),
    "svd": _slope(lambda x: np.linalg.svd(x, compute_uv=False)),
    "qr": _slope(lambda x: np.linalg.qr(x)[1]),
    "lstsq": _slope(lambda x: np.linalg.lstsq(x[:, 1:], x[:, 0])[0]),
    "interp": _slope(lambda x: np.interp(x[:, 0], np.linspace(-3, 3, len(x)), x[:, 1])),
    "convolve": _slope(lambda x: np.convolve(x.ravel(), x[0])),
    "gradient": _slope(lambda x: np.gradient(x, axis=0)),
    "quantile": _slope(lambda x: np.quantile(x, 0.3, axis=0)),
    "sinc": _slope(np.sinc),
    "GRU": _layer(nn.GRU(4, 16, batch_first=True), 10, 4),
    "LSTM, both ways": _layer(nn.LSTM(4, 16, batch_first=True, bidirectional=True), 10, 4),
    "Conv1d": _layer(nn.Conv1d(4, 8, 5), 4, 32),
    "ConvTranspose2d": _layer(nn.ConvTranspose2d(4, 8, 4, stride=2), 4, 6, 6),
    "AvgPool2d": _layer(nn.AvgPool2d(2), 4, 8, 8),
    "AdaptiveAvgPool2d": _layer(nn.AdaptiveAvgPool2d(3), 4, 8, 8),
    "GroupNorm": _layer(nn.GroupNorm(2, 4), 4, 32),
    "RMSNorm": _layer(nn.RMSNorm(32), 4, 32),
    "MultiheadAttention": _attending(nn.MultiheadAttention(8, 2, batch_first=True)),
    "TransformerEncoderLayer": _layer(
        nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True), 10, 16
    ),
}


def microseconds(function: Function, rows: int) -> float:
    call = functools.partial(function, tb.Tensor(np.random.default_rng(1).normal(size=(rows, 8))))
    with tb.no_grad():  # which spares the layers' weights a graph
        call()  # it may only settle Python's state, and leave the compiling to the next
        return best(call)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(FEATURES)))
@click.option("--rows", default=100, type=click.IntRange(min=10), help="Of the small input.")
def main(names: Sequence[str], rows: int) -> None:
    """Time the named features, or all of them."""
    header("Feature", "Eager, µs", "Growth", "Compiled, µs", "Growth")
    for name in names or FEATURES:
        cells = []
        for function in FEATURES[name], tb.jit(FEATURES[name], backend="native"):
            small, large = (microseconds(function, n) for n in (rows, 10 * rows))
            cells += [f"{small:,.0f}", f"{large / small:.1f}"]
        row(name, *cells)


if __name__ == "__main__":
    main()
