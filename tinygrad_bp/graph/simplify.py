"""Building a graph in its simplest form: constants folded, repeats shared, no-ops dropped."""

from typing import Any

import numpy as np

from ..core import Array, Op, Shape
from ..core import primitives as ops
from .graph import Var

COMPARISONS = (ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal)
CHOICES = (ops.where, ops.select, ops.keep)
_OWN_FIRST, _OWN_REST = {*CHOICES, ops.astype}, {ops.gather, ops.scatter_add}


class Simplifier:
    def __init__(self) -> None:
        self._known: dict[tuple, Var] = {}

    def constant(self, value: Array) -> Var:
        array = np.asarray(value)
        var = Var(array.shape, array.dtype, value=value)
        if array.size > 1:
            return var
        return self._known.setdefault((type(value), array.shape, array.dtype, array.tobytes()), var)

    def call(self, op: Op, args: list[Any], params: dict, shape: Shape, dtype: np.dtype) -> Var:
        """Add a call on Vars and Python numbers. A primitive's operands get one common dtype."""
        if op not in ops.PRIMITIVES:
            operands = tuple(arg if isinstance(arg, Var) else self.constant(arg) for arg in args)
            return Var(shape, dtype, op, operands, params)
        common = dtype
        if op in COMPARISONS:
            common = np.result_type(*(getattr(arg, "dtype", arg) for arg in args))
            common = np.promote_types(common, np.int64) if common.kind in "iu" else common
        # Conditions and indices keep their own dtypes, and so does what astype converts.
        cast = []
        for i, arg in enumerate(args):
            keeps = op in _OWN_FIRST if i == 0 else op in _OWN_REST
            dtype_wanted = np.result_type(getattr(arg, "dtype", arg)) if keeps else common
            cast.append(self._cast(arg, dtype_wanted))
        return self._make(op, cast, shape, dtype, params)

    def _cast(self, arg: Any, dtype: np.dtype) -> Var:
        if isinstance(arg, Var):
            same = arg.dtype == dtype
            return (
                arg if same else self._make(ops.astype, [arg], arg.shape, dtype, {"dtype": dtype})
            )
        if (key := (repr(arg), dtype)) not in self._known:
            self._known[key] = self.constant(np.array(arg).astype(dtype))
        return self._known[key]

    def _make(self, op: Op, args: list[Var], shape: Shape, dtype: np.dtype, params: dict) -> Var:
        key = (op, *args, repr(params))
        if key not in self._known:
            var = Var(shape, dtype, op, tuple(args), params)
            self._known[key] = self._fold(var) or self._rewrite(var) or var
        return self._known[key]

    def _fold(self, var: Var) -> Var | None:
        if 0 in var.shape or (var.op in (ops.reduce_sum, ops.matmul) and var.args[0].size == 0):
            return self.constant(np.zeros(var.shape, var.dtype))
        first = var.args[0]
        if var.op in (None, ops.broadcast_to) or (first.value is None and _uniform(first) is None):
            return None
        assert var.op is not None
        if all(arg.value is not None for arg in var.args):
            values = [arg.value for arg in var.args]
            return self.constant(np.asarray(var.op.forward(*values, **var.params)))
        uniform = [_uniform(arg) for arg in var.args]
        if var.op.kind == "elementwise" and all(number is not None for number in uniform):
            value = np.asarray(var.op.forward(*uniform, **var.params))
            return self._spread(self.constant(value), var.shape)
        if var.op in (ops.reshape, ops.transpose, ops.slice_) and uniform[0] is not None:
            return self._spread(self.constant(np.asarray(uniform[0])), var.shape)
        if var.op is ops.reduce_sum and uniform[0] == 1:
            return self._spread(self._cast(var.args[0].size // var.size, var.dtype), var.shape)
        return None

    def _rewrite(self, var: Var) -> Var | None:
        """A cheaper way to the same value, if there is one."""
        op, x, y = var.op, var.args[0], var.args[-1]
        if op in (ops.astype, ops.reshape, ops.broadcast_to):
            return x if (x.shape, x.dtype) == (var.shape, var.dtype) else None
        if op is ops.transpose:
            return self._rewrite_transpose(x, var.params["axes"])
        if op in (ops.reduce_sum, ops.reduce_max) and x.size == var.size:
            return self._make(ops.reshape, [x], var.shape, var.dtype, {"shape": var.shape})
        if op is ops.matmul and x.shape[-1] == 1:
            return self._binary(ops.multiply, x, y)
        if op in (ops.multiply, ops.divide, ops.bitwise_and) and _uniform(y) == 1:
            return (
                self._spread(x, var.shape) if op is not ops.bitwise_and or x.dtype == bool else None
            )
        if op is ops.multiply and _uniform(x) == 1:
            return self._spread(y, var.shape)
        # The two branches of a `where` meet, and their masks need go no further.
        if op is ops.bitwise_or and any(
            a.op is ops.invert and a.args[0] is b for a, b in ((x, y), (y, x))
        ):
            return self._spread(self._cast(-1, var.dtype), var.shape)
        if op in CHOICES and _uniform(x):
            return self._spread(var.args[1], var.shape)
        if op is ops.power and (exponent := _uniform(y)) is not None:
            power = self._power(x, float(exponent))
            return power and self._spread(power, var.shape)
        return None

    def _rewrite_transpose(self, x: Var, axes: Shape) -> Var | None:
        if axes == tuple(sorted(axes)):
            return x
        if x.op is ops.transpose:
            return self._transpose(x.args[0], tuple(x.params["axes"][axis] for axis in axes))
        # The product is then made in the layout of its user, which is often a weight's update.
        if x.op is ops.matmul and len(axes) == 2:
            a, b = (self._transpose(arg, axes) for arg in x.args)
            return self._make(ops.matmul, [b, a], x.shape[::-1], x.dtype, {})
        if x.op is ops.multiply and all(len(arg.shape) == 2 and 1 in arg.shape for arg in x.args):
            return self._binary(ops.multiply, *(self._transpose(arg, axes) for arg in x.args))
        return None

    def _power(self, x: Var, exponent: float) -> Var | None:
        one = self._cast(1, x.dtype)
        if exponent == 0.5:
            return self._make(ops.sqrt, [x], x.shape, x.dtype, {})
        if exponent == -0.5:  # unlike sqrt, pow takes no notice of the signs of 0 and infinity
            x = self._binary(ops.add, x, self._cast(0, x.dtype))
            test = [x, self._cast(-np.inf, x.dtype)]
            choice = [
                self._make(ops.equal, test, x.shape, np.dtype(bool), {}),
                self._cast(np.inf, x.dtype),
                x,
            ]
            x = self._make(ops.select, choice, x.shape, x.dtype, {})
        if exponent in (-1, -0.5):
            root = self._power(x, -exponent)
            return root and self._binary(ops.divide, one, root)
        if exponent not in range(9):
            return None
        product = one
        for _ in range(int(exponent)):
            product = self._binary(ops.multiply, product, x)
        return product

    def _binary(self, op: Op, x: Var, y: Var) -> Var:
        return self._make(op, [x, y], np.broadcast_shapes(x.shape, y.shape), x.dtype, {})

    def _transpose(self, x: Var, axes: Shape) -> Var:
        shape = tuple(x.shape[axis] for axis in axes)
        return self._make(ops.transpose, [x], shape, x.dtype, {"axes": axes})

    def _spread(self, x: Var, shape: Shape) -> Var:
        return self._make(ops.broadcast_to, [x], shape, x.dtype, {"shape": shape})


def _uniform(var: Var) -> Any:
    """The one number that fills a constant, or None."""
    while var.op is ops.broadcast_to:
        var = var.args[0]
    return var.value.flat[0] if var.value is not None and var.value.size == 1 else None
