"""An expression for each supported call of NumPy and SciPy, and a strategy for the names in them.

Arrays: `x` has any shape, `z` has the same, `y` broadcasts with it, and `s` is a scalar. `m` has
two axes or more, `v` and `w` are vectors, and `t` has three axes. `a` holds well-conditioned
square matrices, `b` right-hand sides for them, and `c` one right-hand vector.
Options: `axis` and `axes` suit `x`, `i` and `j` are two axes of `m`, `k` and `n` are small.
"""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from scipy import special

UNARY = """negative positive absolute fabs square reciprocal exp exp2 expm1 sin cos tan sinh cosh
tanh arctan arcsinh deg2rad radians rad2deg degrees sign floor ceil trunc rint round around isnan
isinf isfinite isposinf isneginf signbit logical_not nan_to_num copy ravel transpose squeeze flip
flipud shape ndim size zeros_like ones_like atleast_1d atleast_2d atleast_3d cumsum cumprod diff
average linalg.norm sinc trapezoid"""
BINARY = """add subtract multiply divide maximum minimum logaddexp hypot arctan2 equal not_equal
less less_equal greater greater_equal logical_and logical_or logical_xor isclose broadcast_arrays
append kron outer fmax fmin"""
REDUCTIONS = "sum mean prod max amax min amin ptp var std all any count_nonzero average"

COMPOSED = [
    *(f"np.{name}(x)" for name in UNARY.split()),
    *(f"np.{name}(x, y)" for name in BINARY.split()),
    *(f"np.{name}(x, axes, keepdims=keep)" for name in REDUCTIONS.split()),
    *(f"np.{name}(abs(x))" for name in ["sqrt", "log", "log1p", "log2", "log10"]),
    *(f"np.{name}(x / 4)" for name in ["arcsin", "arccos", "arctanh"]),
    *(f"np.bitwise_{name}(x > 0, y > 0)" for name in ["and", "or", "xor"]),
    "np.arccosh(1 + abs(x))",
    "np.invert(x > 0), np.right_shift((9 * x).astype(int), n)",
    "np.power(abs(x), y / 2), x**n, 2.0**x",
    "np.logaddexp(x, 1), np.hypot(2, x), np.arctan2(x, -1.5), np.maximum(0, x)",
    "np.clip(x, -1, 1), x.clip(None, 0.7), np.clip(x, min=y), np.clip(y, x, z)",
    "np.round(x * 10.0**-k, k)",
    "np.where(x > 0, y, s), np.where(x, 1.5, z)",
    "np.select([x > 1, y > 0], [z, y], s)",
    "np.full_like(x, s), np.zeros_like(x, int, shape=n), np.astype(x, float)",
    # Reductions and running totals
    "np.sum(x, axes, where=z > 0), np.mean(x, where=x != z), x.sum(axes, float)",
    "x.max(axes, initial=1), x.min(axes, initial=-1, keepdims=keep)",
    "np.var(x, axes, ddof=0.5), np.std(m, correction=-1)",
    "np.average(x, axes, abs(z), True, keepdims=keep)",
    "np.average(x, axis, np.arange(x.shape[axis]) + 1.0)",
    "np.average(m, (i, j), np.exp(s * np.ones((m.shape[i], m.shape[j]), m.dtype)))",
    "np.argmax(x, axis, keepdims=keep), np.argmin(x, keepdims=keep), x.argmin(axis)",
    "x.cumsum(axis), x.cumprod(axis)",
    "np.diff(x, n, axis), np.diff(x > 0), np.diff(x, 1, axis, prepend=s, append=z)",
    # Products
    "np.matmul(a, b), c @ b, a @ c, c @ c",
    "np.dot(a, b), np.dot(c, b), np.dot(a, c), np.dot(s, x), np.inner(x, s)",
    "np.inner(a, c), np.inner(a, a), np.vdot(x, z)",
    "np.tensordot(m, m, ([i, j], [i, j])), np.tensordot(a, c, 1), np.tensordot(v, w, 0)",
    "np.cross(np.stack([x, z, x * z], -1), np.stack([y, y * y, -y], -1))",
    "np.einsum('...ij,...jk->...ki', a, b), np.einsum('...ii->...i', a), np.einsum('...ii', a)",
    "np.einsum('...,...', x, y), np.einsum('cbA', t), np.einsum(',ijk->j', s, t)",
    "np.einsum('ijk, ljk, l, m -> mi', t, t, t[:, 0, 0], v, optimize=True)",
    "np.einsum('ijk,ijk->i', t, t[:1, :, :1]), np.einsum(t, [30, 1, 2], t, [0, 1, 2])",
    "np.einsum(a, [..., 0, 0], c, [0], [0, ...])",
    # Shapes
    "np.reshape(x, -1), x.reshape(x.shape[::-1], order='F'), x.flatten()",
    "np.transpose(t, (1, -1, 0)), np.swapaxes(m, i, j), np.matrix_transpose(m)",
    "np.moveaxis(m, i, j), np.moveaxis(m, (i, j), (-1, 0))",
    "np.expand_dims(x, axis), np.expand_dims(x, (0, -1)).squeeze(-1)",
    "np.broadcast_to(x, (n, *x.shape)), np.atleast_2d(s, v)",
    "np.meshgrid(v, w), np.meshgrid(v, w, s, indexing='ij', sparse=keep)",
    "np.concatenate([x, z, x], axis), np.concatenate([x, v], None), np.stack([x, z], axis)",
    "np.hstack([x, z]), np.vstack([x, z]), np.dstack([x, z]), np.column_stack([x, z])",
    "np.split(x, [1, k], axis), np.array_split(x, n + 1, axis), np.unstack(x, axis=axis)",
    "np.split(np.tile(v, 3), 3), np.hsplit(x, [1]), np.vsplit(m, [n])",
    "np.flip(x, axes), np.fliplr(m)",
    "np.roll(x, k, axes), np.roll(m, (k, n), (i, j))",
    "np.tile(x, n), np.tile(x, (2, 1, n))",
    "np.repeat(x, n, axis), x.repeat(2), np.repeat(v, np.arange(len(v)))",
    "np.pad(x, (n, 1)), np.pad(m, 1, constant_values=(2, -1)), np.pad(a, [[1]] * a.ndim)",
    *(
        f"np.pad(v[:, None], ((n, 4), (1, 0)), '{mode}'), np.pad(x, (0, 1), '{mode}')"
        for mode in ["edge", "reflect", "symmetric", "wrap"]
    ),
    # Selection
    "np.take(x, [[0, -1], [0, 0]], axis), x.take(-1), np.take(x, [k, 9], axis, mode='clip')",
    "np.take_along_axis(x, np.argmax(z, axis, keepdims=True), axis)",
    "np.delete(x, 0, axis), np.delete(x, slice(None, None, 2))",
    "np.diagonal(m, k, i, j), np.trace(m, k, i, j), np.diag(v, k), np.diag(np.outer(v, w), k)",
    "np.tril(m, k), np.triu(m, k), np.tril(v)",
    # Norms
    *(f"np.linalg.norm(x, {p}, axis, keep)" for p in [2, 1, 0, 3, 4, 0.5, -2]),
    *(f"np.linalg.norm(m, {p}, (i, j), keep)" for p in ["'fro'", 1, -1, "np.inf", "-np.inf"]),
    "np.linalg.norm(x, np.inf, axis, keep), np.linalg.norm(x, -np.inf, axis, keep)",
    "np.linalg.matrix_power(a, n)",
    "np.floor_divide(x, y), np.remainder(x, y), 7 % x, x // 2",
    "np.take(x, [k, 9], axis, mode='wrap')",
    # Samples
    "np.polyval(v, x), np.polyval([s, 2 * s, -s], s), np.sinc(x / 4)",
    "np.gradient(np.pad(x, (1, 0))), np.gradient(np.pad(x, 1), s, axis=axes)",
    "np.gradient(np.append(v, s), np.arange(len(v) + 1))",
    "np.gradient(np.tile(m, 3), 0.5, axis=-1, edge_order=2)",
    "np.gradient(np.outer(np.append(v, w), w), np.exp(np.append(v, w)), axis=0)",
    "np.gradient(np.append(v, [1, 2]), np.append([-4, -3], np.exp(v)), edge_order=2)",
    "np.trapezoid(x, z, axis=axis), np.trapezoid(x, dx=s)",
    "np.trapezoid(np.outer(v, w), v * v, axis=0)",
    "np.linspace(x, y, n, keep, axis=-1), np.linspace(s, 3, 4, keep, True), np.linspace(0, v, 2)",
    "np.bincount(np.arange(len(v)) // 2 * 3, v, n)",
    "np.rot90(m, k, (i, j)), np.rot90(m)",
    # Constructors
    "np.array([[s, 2 * s], (1, s)], like=s), np.array([x, z], float, ndmin=4, like=x)",
    "np.asarray([v, np.ones(len(v))], like=v), np.asarray(x, like=x), np.array([1, 2], like=x)",
    "np.zeros((n, 2), like=x), np.ones(n, int, like=x), np.full((2, len(v)), v, like=v)",
    "np.eye(n, 2, k, like=x), np.arange(n, like=x), np.arange(1, 2, 0.25, like=x)",
    "np.empty((0, n), like=x), np.empty_like(x, shape=(n, 0))",
]
# These hold an op that is no primitive.
CALLING_OUT = [
    "np.sort(x, axis), np.sort(x, None), np.argsort(x, axis, stable=True)",
    "np.linalg.solve(a, b), np.linalg.solve(a, c)",
    "np.linalg.inv(a), np.linalg.matrix_power(a, -2)",
    "np.linalg.det(a)",
    "np.linalg.slogdet(a - 9 * keep * np.eye(a.shape[-1], dtype=a.dtype))",
    "np.linalg.cholesky(a, upper=keep)",
    *(f"np.linalg.norm(m, {p}, (i, j), keep)" for p in ["'nuc'", 2, -2]),
    "np.linalg.eigh(a), np.linalg.eigh(a, 'U')",
    "np.linalg.eigvalsh(a), np.linalg.eigvalsh(a, UPLO='U')",
    "np.linalg.svd(m, full_matrices=False), np.linalg.svd(a)",
    "np.linalg.svdvals(m), np.linalg.svd(m, compute_uv=False)",
    "np.linalg.svd(m).U[..., : min(m.shape[-2:])], np.linalg.svd(m).Vh[..., :1, :]",
    "np.linalg.qr(m), np.linalg.qr(m.mT, 'r'), np.linalg.qr(m, 'complete').R",
    "np.linalg.pinv(m), np.linalg.pinv(m.mT, 1e-6), np.linalg.pinv(a / 2, rtol=None)",
    "np.linalg.lstsq(np.vstack([np.diag(1 + v * v), v]), np.append(v, s))",
    "np.linalg.lstsq(np.hstack([np.diag(1 + v * v), np.outer(v, w)]), np.outer(v, c), -1)",
    *(
        f"np.convolve(v, w, '{mode}'), np.correlate(v, w, '{mode}'), np.correlate(w, v, '{mode}')"
        for mode in ["full", "same", "valid"]
    ),
    "np.interp(x, np.sort(v), v * v), np.interp(s, [-2, 0, 3], [1, 4, 2])",
    "np.interp(x, np.sort(v), v * v, s, -1), np.interp(x, v, v * v, period=2.7)",
    "np.searchsorted(np.sort(v), x), np.searchsorted(v, w, 'right', np.argsort(v))",
    "np.median(x, axes, keepdims=keep), np.median(m)",
    "np.quantile(x, 0.3, axes, keepdims=keep), np.quantile(x, [[0, 0.6, 1]], axis)",
    "np.quantile(m, abs(v) / 3, i), np.percentile(x, 35), np.percentile(x, [10, 50], axes)",
    "np.quantile(x, 1), np.quantile(x, 0.4, axis, method='nearest')",
]
SPECIAL = [
    "special.expit(x), special.log_expit(x)",
    "special.logit(x / 6 + 0.5)",
    "special.xlogy(x, abs(y)), special.xlogy(2, abs(x)), special.xlogy(x, 0.5)",
    "special.xlog1py(x, abs(y)), special.xlog1py(n, x / 4)",
    "special.erf(x), special.erfc(x), special.erfinv(x / 4)",
    "special.ndtr(x), special.log_ndtr(x), special.log_ndtr(x - 10)",
    "special.gamma(abs(x)), special.gammaln(abs(x)), special.digamma(abs(x))",
    "special.gamma(x / 9 - 1.5), special.gammaln(x / 9 - 2.5), special.digamma(x / 9 - 0.5)",
    "special.betaln(abs(x), abs(y)), special.betaln(abs(x), 2), special.betaln(100 + x, abs(y))",
]
# Each writes to a copy, and gives that.
IN_PLACE = [
    "np.outer(v, v)[np.diag_indices_from(np.outer(v, v))]",
    "np.outer(v, w)[np.tril_indices_from(np.outer(v, w), k)]",
    "np.outer(v, w)[np.triu_indices_from(np.outer(v, w), k)]",
    "written(np.add.at, v, [0, -1, 0], s), written(np.subtract.at, m, (0, [0, 0]), s)",
    "written(np.copyto, x, z), written(np.copyto, x, s, where=z > 0)",
    "written(np.fill_diagonal, np.outer(v, w), s), written(np.fill_diagonal, np.outer(v, v), w)",
]
# These read values, so they cannot be traced.
EAGER = [
    "np.allclose(x, y), np.array_equal(x, z), np.nonzero(v > 0), np.where(v > 0), x[x > 0]",
    "np.bincount((v > 0) * 2), np.bincount((v > 0) * 2, v, minlength=n)",
    "np.arange(s, 9.0, 1 + abs(s), like=s)",
]
TRACEABLE = COMPOSED + CALLING_OUT + SPECIAL + IN_PLACE
CALLS = TRACEABLE + EAGER


def written(function, target, *args, **options):
    target = target.copy()
    function(target, *args, **options)
    return target


class Call:
    """An expression with its options chosen, as a function of its arrays."""

    def __init__(self, expression, names):
        self.code = compile(expression, expression, "eval")
        used = {name: names[name] for name in self.code.co_names if name in names}
        self.arrays = {name: x for name, x in used.items() if isinstance(x, np.ndarray)}
        self.options = {name: x for name, x in used.items() if name not in self.arrays}

    def __call__(self, *arrays):
        given = dict(zip(self.arrays, arrays, strict=True))
        return eval(
            self.code, {"np": np, "special": special, "written": written, **self.options, **given}
        )

    def __repr__(self):
        return f"{self.code.co_filename} with {self.options} and {self.arrays}"


@st.composite
def names(draw, min_side=1, max_side=3):
    sides = {"min_side": min_side, "max_side": max_side}
    x, m, (v, w, side), t, batch = (
        draw(shapes.array_shapes(min_dims=low, max_dims=high, **sides))
        for low, high in [(1, 3), (2, 3), (3, 3), (3, 3), (0, 1)]
    )
    y = draw(shapes.broadcastable_shapes(x, max_dims=3, **sides))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    wanted = {"x": x, "y": y, "z": x, "s": (), "m": m, "v": v, "w": w, "t": t, "c": side}
    wanted |= {"a": (*batch, side, side), "b": (*batch, side, w)}
    # Away from 0, where many functions have a kink or a pole.
    found = {
        name: np.array(rng.uniform(0.3, 2.8, shape) * rng.choice([-1, 1], shape))
        for name, shape in wanted.items()
    }
    found["a"] = found["a"] / (2 * max(side, 1)) + 3 * np.eye(side)
    axis = st.integers(-len(x), len(x) - 1)
    i, j, *_ = draw(st.permutations(range(len(m))))
    return found | {
        "axis": draw(axis),
        "axes": draw(st.none() | axis | shapes.valid_tuple_axes(len(x))),
        "i": i,
        "j": j - len(m),
        "k": draw(st.integers(-3, 3)),
        "n": draw(st.integers(0, 3)),
        "keep": draw(st.booleans()),
    }
