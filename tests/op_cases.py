"""One table of cases for the primitives. Every check of a primitive reads it."""

import functools
from typing import NamedTuple

import numpy as np

from tinygrad_bp.core import Op
from tinygrad_bp.core import primitives as ops
from tinygrad_bp.core.correlation import correlate, spread


class Case(NamedTuple):
    op: Op
    args: tuple  # a float array is cast to the dtype under test
    params: dict
    reference: object  # NumPy's way to the same value

    def __str__(self):
        return f"{self.op}{[np.shape(arg) for arg in self.args]}"


rng = np.random.default_rng(0)


def real(*shape, low=-2.0, high=2.0):
    return rng.uniform(low, high, shape)


def positive(*shape):
    return real(*shape, low=0.5)


def whole(*shape, low=-9, high=9):
    return rng.integers(low, high, shape)


def mask(*shape):
    return rng.random(shape) < 0.5


def case(op, *args, reference=None, **params):
    return Case(op, args, params, reference or getattr(np, op.name))


def placed(shape, key, part):
    out = np.zeros(shape, part.dtype)
    out[key] = part
    return out


def replaced(x, part, key):
    out = x.copy()
    out[key] = part
    return out


def summed_by_row(parts, rows):
    return np.stack([parts[rows % 4 == row].sum(0) for row in range(4)])


def slid(a, b, size, stride, dilation, spreads=False):
    """One matrix product for each tap at each place."""
    rank = len(size)
    a, b = (np.moveaxis(x, range(-rank - 1, -1), range(rank)) for x in (a, b))
    first = (0,) * rank
    out = np.zeros((*size, *(a[first] @ b[first]).shape), a.dtype)
    for tap in np.ndindex(a.shape[:rank]):
        for place in np.ndindex(b.shape[:rank] if spreads else size):
            far = tuple(np.multiply(place, stride) + np.multiply(tap, dilation))
            out[far if spreads else place] += a[tap] @ b[place if spreads else far]
    return np.moveaxis(out, range(rank), range(-rank - 1, -1))


def sliding(op, a, b, size, stride, dilation):
    reference = functools.partial(slid, spreads=op is spread)
    return case(op, a, b, size=size, stride=stride, dilation=dilation, reference=reference)


ARITHMETIC = [ops.add, ops.subtract, ops.multiply, ops.divide, ops.maximum, ops.minimum]
COMPARISONS = [ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal]
ANYWHERE = [ops.negative, ops.absolute, ops.exp, ops.expm1, ops.tanh, ops.sin, ops.cos, ops.sinh]
ANYWHERE += [ops.cosh, ops.arctan, ops.arcsinh, ops.sign, ops.floor]
BITWISE = [ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor]
# The known answers that its authors publish: a key, a counter and the result, low halves first.
WORDS = np.array(
    [
        [0, 0, 0, 0, 0x6B200159, 0x99BA4EFE],
        [*[0xFFFFFFFF] * 4, 0x1CB996FC, 0xBB002BE7],
        [0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3, 0xC4923A9C, 0x483DF7A0],
    ],
    "<u4",
).view("<u8")
KEY = (slice(None, None, -2), None, 1, slice(1, 4))

CASES = [
    *(case(op, real(3, 1, 5), positive(2, 5)) for op in ARITHMETIC),
    *(case(op, real(19), 1.5) for op in ARITHMETIC),
    *(case(op, whole(3, 5) / 2, whole(5) / 2) for op in COMPARISONS),
    *(case(op, real(3, 11)) for op in ANYWHERE),
    *(case(op, positive(3, 11)) for op in (ops.sqrt, ops.log, ops.log1p)),
    *(case(op, real(7) / 2.5) for op in (ops.tan, ops.arcsin, ops.arccos, ops.arctanh)),
    *(case(op, whole(3, 5), whole(5)) for op in BITWISE),
    *(case(op, mask(3, 5), mask(5)) for op in BITWISE),
    *(
        case(op, *args)
        for op in (ops.floor_divide, ops.remainder)
        for args in [(3 * real(3, 5), real(5)), (whole(3, 4) * 10**17, np.array([-7, -1, 1, 3]))]
    ),
    case(ops.arccosh, positive(7) + 1),
    case(ops.power, positive(3, 5), real(5)),
    case(ops.power, 1.5, real(5)),
    *(case(ops.power, positive(5), y) for y in (0, 1, 2, 3, 0.5, -0.5, -1, 1.7)),
    case(ops.sigmoid, real(3, 11), reference=lambda x: 1 / (1 + np.exp(-x))),
    case(ops.relu, real(3, 11), reference=lambda x: x * (x > 0)),
    case(ops.invert, whole(5)),
    case(ops.invert, mask(5)),
    case(ops.right_shift, whole(9) * 1000, np.array([0, 1, 2, 3, 9, 63, 64, 65, 200])),
    case(ops.check_index, whole(11), low=-9, high=9, what="index", reference=lambda x, **_: x),
    case(ops.threefry, WORDS[:, 0], WORDS[:, 1], reference=lambda key, counter: WORDS[:, 2]),
    case(ops.where, mask(3, 1), real(3, 5), real(5)),
    case(ops.select, mask(3, 5), real(3, 5), 0.5, reference=np.where),
    case(ops.keep, mask(3, 5), real(5), reference=lambda mask, x: mask * x),
    *(
        case(ops.astype, x, dtype=np.dtype(dtype), reference=lambda x, dtype: x.astype(dtype))
        for x in (positive(7), whole(7), mask(7))
        for dtype in (np.float64, np.int32, np.uint8, bool)
    ),
    *(
        case(op, real(2, 17, 3), axis=axis, keepdims=keepdims)
        for op in (ops.reduce_sum, ops.reduce_max)
        for axis, keepdims in [((0, 1, 2), False), ((1,), False), ((2,), True), ((0, 2), False)]
    ),
    case(ops.matmul, real(7, 3), real(3, 19)),
    case(ops.matmul, real(5, 1), real(1, 3)),
    case(ops.matmul, real(1, 21), real(21, 1)),
    case(ops.matmul, real(2, 1, 3, 5), real(3, 5, 2)),
    sliding(correlate, real(3, 2, 2), real(2, 9, 5), (3,), (2,), (3,)),
    sliding(correlate, real(2, 2, 3, 2, 2), real(1, 2, 4, 5, 1), (2, 2), (1, 2), (1, 2)),
    sliding(spread, real(3, 3, 2), real(2, 4, 5), (10,), (2,), (1,)),
    sliding(spread, real(2, 2, 3, 1), real(2, 1, 3, 2, 2), (5, 6), (1, 3), (2, 1)),
    case(ops.reshape, real(3, 10), shape=(5, 2, 3)),
    case(ops.transpose, real(2, 3, 5), axes=(1, 2, 0)),
    case(ops.broadcast_to, real(3, 1), shape=(2, 3, 5)),
    case(ops.slice_, real(5, 2, 7), key=KEY, reference=lambda x, key: x[key]),
    case(
        ops.unslice,
        real(3, 1, 3),
        key=KEY,
        shape=(5, 2, 7),
        reference=lambda part, key, shape: placed(shape, key, part),
    ),
    case(ops.set_slice, real(5, 2, 7), real(3, 1, 3), key=KEY, reference=replaced),
    case(ops.scatter, real(4, 5), real(9, 5), whole(9, low=-4, high=4), reference=replaced),
    case(
        ops.scatter,
        real(4, 5),
        real(2, 7),
        whole(7, low=0, high=4),
        whole(2, 1, low=-5, high=5),
        reference=lambda x, parts, i, j: replaced(x, parts, (i, j)),
    ),
    case(ops.gather, real(4, 5), whole(2, 3, low=-4, high=4), reference=lambda x, i: x[i]),
    case(
        ops.gather,
        real(4, 5),
        whole(7, low=0, high=4),
        whole(2, 1, low=-5, high=5),
        reference=lambda x, i, j: x[i, j],
    ),
    case(
        ops.scatter_add,
        real(9, 5),
        whole(9, low=-4, high=4),
        shape=(4, 5),
        reference=lambda parts, rows, shape: summed_by_row(parts, rows),
    ),
    case(
        ops.concatenate,
        real(3, 2),
        real(3, 0),
        real(3, 9),
        axis=1,
        edges=(0, 2, 2, 11),
        reference=lambda *parts, axis, edges: np.concatenate(parts, axis),
    ),
]
