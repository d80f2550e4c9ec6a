"""The native form of each elementwise op that has one."""

import operator
from collections.abc import Callable
from typing import Any

from ..core import Op
from ..core import primitives as ops
from ..core.threefry import threefry
from ..functions import special
from . import error_function, vector_math
from .llvm_ir import Value


def maximum(x: Value, y: Value) -> Value:
    return ((x > y) | (x != x)).select(x, y)


def _absolute(x: Value) -> Value:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _right_shift(x: Value, by: Value) -> Value:
    # LLVM leaves long shifts undefined. NumPy shifts everything out.
    last = 8 * x.dtype.itemsize - 1
    return ((by < 0) | (by > last)).select(x >> last >> 1, x >> by)


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """NumPy's quotient and remainder. floor(x / y) would make 1.0 // 0.1 ten, not nine."""
    if x.dtype.kind == "f":
        rest = vector_math.from_libm("fmod")(x, y)
        whole = (y == 0).select(x / y, ((x - rest) / y).intrinsic("rint"))
    else:
        # Dividing by 0, or the lowest integer by -1, would trap.
        negated = (y == -1) if x.dtype.kind == "i" else (y != y)
        divisor = ((y == 0) | negated).select(1, y)
        whole = x / divisor
        rest = x - whole * divisor
        whole = (y == 0).select(0, negated.select(-x, whole))
    overshot = ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))
    return overshot.select(whole - 1, whole), overshot.select(rest + y, rest)


_LIBM = {
    **{op: op.name for op in (ops.tan, ops.sinh, ops.cosh)},
    **{op: op.name.replace("arc", "a") for op in (ops.arcsin, ops.arccos, ops.arctan)},
    **{op: op.name.replace("arc", "a") for op in (ops.arcsinh, ops.arccosh, ops.arctanh)},
}

# Each is one long chain of instructions that wait for one another.
LONG_FORMS = {
    ops.exp: vector_math.exp,
    ops.expm1: vector_math.expm1,
    ops.log: vector_math.log,
    ops.log1p: vector_math.log1p,
    ops.tanh: vector_math.tanh,
    ops.sigmoid: vector_math.sigmoid,
    special.erf: error_function.erf,
    special.erfc: error_function.erfc,
    special.ndtr: error_function.ndtr,
}

# These leave rare values to the C library, and so have a branch.
BRANCHING_FORMS: dict[Op, Callable[..., Value]] = {
    ops.sin: vector_math.sin,
    ops.cos: vector_math.cos,
    ops.power: vector_math.power,
}

FORMS: dict[Op, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.floor_divide: lambda x, y: _divmod(x, y)[0],
    ops.remainder: lambda x, y: _divmod(x, y)[1],
    ops.negative: operator.neg,
    ops.absolute: _absolute,
    ops.maximum: maximum,
    ops.minimum: lambda x, y: ((x < y) | (x != x)).select(x, y),
    ops.sqrt: lambda x: x.intrinsic("sqrt"),
    **LONG_FORMS,
    **BRANCHING_FORMS,
    ops.relu: lambda x: (x < 0).select(0, x),
    ops.sign: lambda x: (x > 0).select(1, (x < 0).select(-1, (x == 0).select(0, x))),
    ops.floor: lambda x: x.intrinsic("floor") if x.dtype.kind == "f" else x,
    ops.equal: operator.eq,
    ops.not_equal: operator.ne,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.greater: operator.gt,
    ops.greater_equal: operator.ge,
    ops.bitwise_and: operator.and_,
    ops.bitwise_or: operator.or_,
    ops.bitwise_xor: operator.xor,
    ops.invert: operator.invert,
    ops.right_shift: _right_shift,
    ops.threefry: threefry,
    ops.where: Value.select,
    ops.select: Value.select,
    ops.keep: lambda mask, x: mask.select(x, 0),
    ops.astype: Value.astype,
    **{op: vector_math.from_libm(name) for op, name in _LIBM.items()},
}
# Roughly how many instructions the longer forms take, for choosing layouts.
COSTS = {
    **dict.fromkeys([ops.divide, ops.sqrt], 8),
    **dict.fromkeys(LONG_FORMS, 30),
    **dict.fromkeys([ops.sin, ops.cos], 30),
    ops.power: 200,
    ops.threefry: 100,
    **dict.fromkeys(_LIBM, 300),
}
