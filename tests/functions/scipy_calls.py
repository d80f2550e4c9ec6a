"""An expression for each supported ufunc of SciPy's. `special` is scipy.special.

The other names are those of calls.py.
"""

COMPOSED = [
    "special.expit(x), special.log_expit(x)",
    "special.logit(x / 6 + 0.5)",
    "special.xlogy(x, abs(y)), special.xlogy(2, abs(x)), special.xlogy(x, 0.5)",
    "special.xlog1py(x, abs(y)), special.xlog1py(n, x / 4)",
]
# These hold an op that calls SciPy.
CALLING_SCIPY = [
    "special.erf(x), special.erfc(x), special.erfinv(x / 4)",
    "special.ndtr(x), special.log_ndtr(x), special.log_ndtr(x - 10)",
    "special.gamma(abs(x)), special.gammaln(abs(x)), special.digamma(abs(x))",
    "special.gamma(x / 9 - 1.5), special.gammaln(x / 9 - 2.5), special.digamma(x / 9 - 0.5)",
    "special.betaln(abs(x), abs(y)), special.betaln(abs(x), 2), special.betaln(100 + x, abs(y))",
]
CALLS = COMPOSED + CALLING_SCIPY
