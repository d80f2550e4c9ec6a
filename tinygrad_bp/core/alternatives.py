"""What to write in place of a NumPy or SciPy call that Tensors do not support."""

NO_COMPLEX = "Tensors hold no complex numbers; keep the real and imaginary parts in two Tensors."
NO_SPARSE = "Tensors do not work with sparse matrices; make the matrix dense with toarray()."
_NO_FFT = (
    "There are no FFTs, since Tensors hold no complex numbers. Multiply by matrices of cosines "
    "and sines, or apply it to t.numpy() if it needs no gradient."
)
_NO_SOLVERS = (
    "No gradient passes through SciPy's solvers, so give them Tensors that do not require grad: "
    "the results of tb.grad and its kin over fixed data, or t.detach()."
)
_IN_GENERAL = (
    "Compose it from supported calls, define it with tb.primitive, or apply it to t.numpy() if it "
    "needs no gradient."
)

_NORMAL = ", where z = (x - loc) / scale"
_REPLACEMENTS = {
    "scipy.special.logsumexp": "nn.logsumexp(x, axis=axis)",
    "scipy.special.softmax": "nn.softmax(x, axis=axis)",
    "scipy.special.log_softmax": "nn.log_softmax(x, axis=axis)",
    "scipy.special.expm1": "np.expm1(x)",
    "scipy.special.log1p": "np.log1p(x)",
    "scipy.special.exp2": "np.exp2(x)",
    "scipy.special.exp10": "10.0**x",
    "scipy.special.loggamma": "scipy.special.gammaln(x)",
    "scipy.special.beta": "np.exp(scipy.special.betaln(a, b))",
    "scipy.special.factorial": "scipy.special.gamma(n + 1)",
    "scipy.special.entr": "-scipy.special.xlogy(x, x)",
    "scipy.special.rel_entr": "scipy.special.xlogy(x, x) - scipy.special.xlogy(x, y)",
    "scipy.special.ndtri": "np.sqrt(2) * scipy.special.erfinv(2 * p - 1)",
    "scipy.linalg.solve": "np.linalg.solve(a, b)",
    "scipy.linalg.solve_triangular": "np.linalg.solve(np.triu(a), b), or np.tril(a) if it is lower",
    "scipy.linalg.cholesky": "np.linalg.cholesky(a), with upper=True for SciPy's default factor",
    "scipy.linalg.cho_factor": "np.linalg.cholesky(a), which gives the lower factor",
    "scipy.linalg.cho_solve": "np.linalg.solve(c.T, np.linalg.solve(c, b)) for a lower factor c",
    "scipy.linalg.lu_factor": "np.linalg.solve(a, b)",
    "scipy.linalg.lu_solve": "np.linalg.solve(a, b)",
    **{
        f"scipy.linalg.{name}": f"np.linalg.{name}"
        for name in ["inv", "det", "norm", "eigh", "eigvalsh", "svd", "qr", "pinv", "lstsq"]
    },
    "scipy.integrate.trapezoid": "np.trapezoid",
    "scipy.signal.convolve": "np.convolve",
    "scipy.signal.correlate": "np.correlate",
    "scipy.interpolate.interp1d": "np.interp",
    "scipy.spatial.distance.cdist": "np.linalg.norm(a[:, None] - b, axis=-1)",
    "scipy.stats.norm.logpdf": f"-z**2 / 2 - np.log(scale * np.sqrt(2 * np.pi)){_NORMAL}",
    "scipy.stats.norm.pdf": f"np.exp(-z**2 / 2) / (scale * np.sqrt(2 * np.pi)){_NORMAL}",
    "scipy.stats.norm.cdf": f"scipy.special.ndtr(z){_NORMAL}",
    "scipy.stats.norm.sf": f"scipy.special.ndtr(-z){_NORMAL}",
    "scipy.stats.norm.logcdf": f"scipy.special.log_ndtr(z){_NORMAL}",
    "scipy.stats.norm.logsf": f"scipy.special.log_ndtr(-z){_NORMAL}",
    "scipy.stats.norm.ppf": "loc + scale * np.sqrt(2) * scipy.special.erfinv(2 * q - 1)",
    "scipy.stats.poisson.logpmf": "scipy.special.xlogy(k, mu) - mu - scipy.special.gammaln(k + 1)",
    "scipy.stats.multivariate_normal.logpdf": (
        "-(d @ np.linalg.solve(cov, d) + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2, "
        "where d = x - mean"
    ),
    "numpy.add.reduce": "np.sum",
    "numpy.add.accumulate": "np.cumsum",
    "numpy.multiply.reduce": "np.prod",
    "numpy.multiply.accumulate": "np.cumprod",
    "numpy.multiply.outer": "np.outer",
    "numpy.maximum.reduce": "np.max",
    "numpy.minimum.reduce": "np.min",
    "numpy.logaddexp.reduce": "nn.logsumexp(x, axis=axis)",
}
# By how a name begins.
_FAMILIES = {
    ("numpy.fft.", "scipy.fft.", "scipy.fftpack.", "scipy.signal.fftconvolve"): _NO_FFT,
    ("numpy.real", "numpy.imag", "numpy.conj", "numpy.angle"): NO_COMPLEX,
    ("scipy.sparse.",): NO_SPARSE,
    ("scipy.optimize.", "scipy.integrate."): _NO_SOLVERS,
    ("scipy.stats.",): "Write its formula with NumPy and the ufuncs of scipy.special.",
}


def advice_for(name: str) -> str:
    if name in _REPLACEMENTS:
        return f"Use {_REPLACEMENTS[name]}."
    for beginnings, advice in _FAMILIES.items():
        if name.startswith(beginnings):
            return advice
    return _IN_GENERAL
