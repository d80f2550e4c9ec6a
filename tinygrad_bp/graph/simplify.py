"""A graph in its simplest form: constants folded, repeats shared, no-ops dropped.

The result has the same values, but no longer the same gradients, so this comes last.
"""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..core import Array, Op, Shape
from ..core import primitives as ops
from ..core.bundles import pick
from ..core.correlation import correlate
from ..core.custom import CustomOp
from ..core.op import broadcast_shapes
from .blocks import loop, when
from .graph import Graph
from .hoisting import simplified_loop, simplified_when
from .liveness import live_values
from .var import Var, assigned, constant, stop_gradient

COMPARISONS = (ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal)
CHOICES = (ops.where, ops.select, ops.keep)
_BOOL, _INT64, _UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)
_SMALL_MATRIX = 1 << 16  # elements, which stay in a core's own cache


@np.errstate(all="ignore")
def simplified(graph: Graph) -> list[Var]:
    """The outputs, from the same inputs. The operands of a primitive get one common dtype."""
    return _Simplifier().outputs(graph, graph.inputs, range(len(graph.outputs)))


def _keeps_dtype(op: Op, position: int) -> bool:
    """Conditions and indices keep their own dtypes, and so does what astype converts."""
    if position == 0:
        return op in CHOICES or op is ops.astype
    return op is ops.gather or op is ops.scatter_add or (op is ops.scatter and position > 1)


class _Simplifier:
    def __init__(self) -> None:
        self._known: dict[tuple, Var] = {}

    def outputs(self, graph: Graph, inputs: Sequence[Any], wanted: Collection[int]) -> list[Var]:
        """Some of a graph's outputs. An input that they do not need may be None."""
        live = live_values(graph, wanted)
        values: dict[Var, Any] = dict(zip(graph.inputs, inputs, strict=True))
        for var in graph.constants:
            values[var] = var if var.is_number else self.constant(var.value)
        for var in graph.nodes:
            if var not in live:
                continue
            args = [values.get(arg) for arg in var.args]
            if var.op is pick:
                values[var] = args[0][var.params["index"]]  # type: ignore[index]
            elif var.op is loop:
                values[var] = simplified_loop(self.outputs, args, sorted(live[var]), **var.params)
            elif var.op is when:
                values[var] = simplified_when(self.outputs, args, sorted(live[var]), **var.params)
            else:
                values[var] = self.call(var, args)  # type: ignore[arg-type]
        return [values[graph.outputs[index]] for index in wanted]

    def constant(self, value: Array) -> Var:
        array = np.asarray(value)
        if array.size > 1:
            return constant(value)
        key = type(value), array.shape, array.dtype, array.tobytes()
        return self._known.setdefault(key, constant(value))

    def call(self, var: Var, args: list[Var]) -> Var:
        op = var.op
        assert op is not None
        if op is stop_gradient or op is assigned:
            return args[0]
        if op not in ops.PRIMITIVES:
            return self._opaque(op, args, var)
        if op in COMPARISONS:
            return self._compare(op, *args, shape=var.shape)
        cast = [
            self._cast(arg, arg.dtype if _keeps_dtype(op, position) else var.dtype)
            for position, arg in enumerate(args)
        ]
        return self._make(op, cast, var.shape, var.dtype, var.params)

    def _opaque(self, op: Op, args: list[Var], var: Var) -> Var:
        """A call that only its own `forward` can compute."""
        key = (op, *args, repr(var.params))
        numbers = tuple((i, repr(a.value), a.value) for i, a in enumerate(args) if a.is_number)
        if numbers:
            op, args = _with_numbers(op, numbers), [arg for arg in args if not arg.is_number]
        call = Var(var.shape, var.dtype, op, tuple(args), var.params)
        return call if isinstance(var.op, CustomOp) else self._known.setdefault(key, call)

    def _compare(self, op: Op, x: Var, y: Var, *, shape: Shape) -> Var:
        """NumPy compares integers exactly, even where no dtype holds them both."""

        def compared(dtype: np.dtype) -> Var:
            return self._make(op, [self._cast(x, dtype), self._cast(y, dtype)], shape, _BOOL, {})

        array = y if x.is_number else x
        if any(isinstance(arg.value, float) or arg.dtype.kind == "f" for arg in (x, y)):
            return compared(np.result_type(*(a.value if a.is_number else a.dtype for a in (x, y))))
        widest = _UINT64 if _UINT64 in (a.dtype for a in (x, y) if not a.is_number) else _INT64
        for arg in x, y:
            if arg.is_number and not np.iinfo(widest).min <= arg.value <= np.iinfo(widest).max:
                answer = op.forward(
                    *(a.value if a.is_number else array.dtype.type() for a in (x, y))
                )
                return self._broadcast(self.constant(answer), shape)
            if widest == _UINT64 and arg.dtype.kind == "i" and not arg.is_number:
                is_negative = self._compare(ops.less, arg, constant(0), shape=arg.shape)
                answer = op.forward(*(-1 if a is arg else 0 for a in (x, y)))
                return self._select(is_negative, self.constant(answer), compared(widest))
        return compared(_BOOL if x.dtype == y.dtype == _BOOL else widest)

    def _cast(self, arg: Var, dtype: np.dtype) -> Var:
        if arg.is_number:
            return self._number(arg.value, dtype)
        if arg.dtype == dtype:
            return arg
        return self._make(ops.astype, [arg], arg.shape, dtype, {"dtype": dtype})

    def _number(self, number: float, dtype: np.dtype) -> Var:
        key = repr(number), dtype
        if key not in self._known:
            self._known[key] = self.constant(np.array(number).astype(dtype))
        return self._known[key]

    def _make(self, op: Op, args: list[Var], shape: Shape, dtype: np.dtype, params: dict) -> Var:
        key = (op, *args, repr(params))
        if key not in self._known:
            var = Var(shape, dtype, op, tuple(args), params)
            self._known[key] = self._fold(var) or self._rewrite(var) or var
        return self._known[key]

    def _fold(self, var: Var) -> Var | None:
        first = var.args[0]
        assert var.op is not None
        is_empty_sum = (var.is_product or var.op is ops.reduce_sum) and first.size == 0
        if 0 in var.shape or is_empty_sum:
            return self.constant(np.zeros(var.shape, var.dtype))
        if var.op is ops.broadcast_to or (first.value is None and _uniform(first) is None):
            return None
        if all(arg.value is not None for arg in var.args):
            values = [arg.value for arg in var.args]
            return self.constant(np.asarray(var.op.forward(*values, **var.params)))
        uniform = [_uniform(arg) for arg in var.args]
        if var.op.kind == "elementwise" and all(number is not None for number in uniform):
            value = np.asarray(var.op.forward(*uniform, **var.params))
            return self._broadcast(self.constant(value), var.shape)
        if var.op in (ops.reshape, ops.transpose, ops.slice_) and uniform[0] is not None:
            return self._broadcast(self.constant(np.asarray(uniform[0])), var.shape)
        if var.op is ops.reduce_sum and uniform[0] == 1:
            return self._broadcast(self._number(var.args[0].size // var.size, var.dtype), var.shape)
        return None

    def _rewrite(self, var: Var) -> Var | None:
        """A cheaper way to the same value, if there is one."""
        op, x, y = var.op, var.args[0], var.args[-1]
        if op is ops.reshape and _is_flattened_product(x, var.shape):
            rows, matrix = x.args
            return self._make(ops.matmul, [rows.args[0], matrix], var.shape, var.dtype, {})
        if op in (ops.astype, ops.reshape, ops.broadcast_to):
            return x if (x.shape, x.dtype) == (var.shape, var.dtype) else None
        # `x[key] += v` ends by putting the slice back where it is.
        if op is ops.set_slice and y.op is ops.slice_ and (y.args[0], y.params) == (x, var.params):
            return x
        if op is ops.subtract and y.op is ops.multiply and x.shape == y.shape:
            return self._sparse_step(x, *y.args)
        if op is ops.transpose:
            return self._rewrite_transpose(x, var.params["axes"])
        if op in (ops.reduce_sum, ops.reduce_max) and x.size == var.size:
            return self._reshape(x, var.shape)
        if op is ops.matmul and x.shape[-1] == 1:
            return self._binary(ops.multiply, x, y)
        if op is ops.matmul and x.op is ops.transpose and var.size <= _SMALL_MATRIX:
            stack, other = _unflattened(x.args[0]), _unflattened(y)
            if stack and other and stack.shape[:-1] == other.shape[:-1]:
                return self._summed_products(stack, other)
        is_logical_and = op is ops.bitwise_and and x.dtype == bool
        if (op in (ops.multiply, ops.divide) or is_logical_and) and _uniform(y) == 1:
            return self._broadcast(x, var.shape)
        if op is ops.multiply and _uniform(x) == 1:
            return self._broadcast(y, var.shape)
        # The two branches of a `where` meet, and their masks need go no further.
        if op is ops.bitwise_or and (_is_inverse(x, y) or _is_inverse(y, x)):
            return self._broadcast(self._number(-1, var.dtype), var.shape)
        if op in CHOICES and _uniform(x):
            return self._broadcast(var.args[1], var.shape)
        if op is ops.power and (exponent := _uniform(y)) is not None:
            power = self._power(x, float(exponent))
            return power and self._broadcast(power, var.shape)
        return None

    def _summed_products(self, a: Var, b: Var) -> Var:
        """The sum of a.mT @ b over two stacks: a window that covers them, at its one place."""
        *stack, rows, columns = range(len(a.shape))
        factors = [self._transpose(a, (columns, *stack, rows))]
        factors.append(self._transpose(b, (rows, *stack, columns)))
        ones, shape = (1,) * len(stack), (a.shape[-1], b.shape[-1])
        params = {"size": ones, "stride": ones, "dilation": ones}
        total = self._make(correlate, factors, (shape[0], *ones, shape[1]), a.dtype, params)
        return self._reshape(total, shape)

    def _sparse_step(self, table: Var, rate: Var, gradient: Var) -> Var | None:
        """`table - rate * gradient`, on only the few rows that a gradient has been scattered to."""
        if gradient.op is not ops.scatter_add or rate.shape or table.dtype.kind != "f":
            return None
        parts, *indices = gradient.args
        if 4 * parts.size > table.size or not (rate.value is None or np.isfinite(rate.value)):
            return None
        # Any other rate would make NaN of all the rows, and so is left to eager code.
        is_finite = self._equals(self._binary(ops.subtract, rate, rate), 0)
        bounds = {"low": 1, "high": 2, "what": "the rate is not finite"}
        one = self._cast(self._make(ops.check_index, [is_finite], (), _BOOL, bounds), rate.dtype)
        factor = self._unary(ops.negative, self._binary(ops.multiply, rate, one))
        steps = [self._binary(ops.multiply, factor, parts), *indices]
        sparse = self._make(ops.scatter_add, steps, table.shape, table.dtype, gradient.params)
        return self._binary(ops.add, table, sparse)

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
        one = self._number(1, x.dtype)
        if exponent == 0.5:
            return self._unary(ops.sqrt, x)
        if exponent == -0.5:  # unlike sqrt, pow takes no notice of the signs of 0 and infinity
            x = self._binary(ops.add, x, self._number(0, x.dtype))
            x = self._select(self._equals(x, -np.inf), self._number(np.inf, x.dtype), x)
            return self._binary(ops.divide, one, self._unary(ops.sqrt, x))
        if exponent == -1:
            return self._binary(ops.divide, one, x)
        if exponent not in range(9):
            return None
        product = one
        for _ in range(int(exponent)):
            product = self._binary(ops.multiply, product, x)
        return product

    def _unary(self, op: Op, x: Var) -> Var:
        return self._make(op, [x], x.shape, x.dtype, {})

    def _equals(self, x: Var, number: float) -> Var:
        return self._make(ops.equal, [x, self._number(number, x.dtype)], x.shape, _BOOL, {})

    def _select(self, condition: Var, x: Var, y: Var) -> Var:
        return self._make(ops.select, [condition, x, y], y.shape, y.dtype, {})

    def _reshape(self, x: Var, shape: Shape) -> Var:
        return self._make(ops.reshape, [x], shape, x.dtype, {"shape": shape})

    def _binary(self, op: Op, x: Var, y: Var) -> Var:
        return self._make(op, [x, y], broadcast_shapes(x.shape, y.shape), x.dtype, {})

    def _transpose(self, x: Var, axes: Shape) -> Var:
        shape = tuple(x.shape[axis] for axis in axes)
        return self._make(ops.transpose, [x], shape, x.dtype, {"axes": axes})

    def _broadcast(self, x: Var, shape: Shape) -> Var:
        return self._make(ops.broadcast_to, [x], shape, x.dtype, {"shape": shape})


@functools.lru_cache(256)
def _with_numbers(op: Op, numbers: tuple[tuple[int, str, float], ...]) -> Op:
    """The op with its Python numbers built in, since as arrays they would change its dtype."""

    def forward(*arrays: Array, **params: Any) -> Array:
        args = list(arrays)
        for position, _, number in numbers:
            args.insert(position, number)
        return op.forward(*args, **params)

    return Op(op.name, forward, checked=slice(0) if op.checked == slice(0) else slice(None))


def _is_flattened_product(x: Var, shape: Shape) -> bool:
    """Whether a stack was made one matrix, which takes a copy, just to meet a small matrix."""
    if x.op is not ops.matmul or len(x.shape) != 2 or len(shape) < 3:
        return False
    stack, matrix = _unflattened(x.args[0]), x.args[1]
    return bool(stack and stack.shape[:-1] == shape[:-1]) and matrix.size <= _SMALL_MATRIX


def _unflattened(x: Var) -> Var | None:
    """The stack whose rows a matrix holds, if it was made so."""
    stack = x.args[0] if x.op is ops.reshape and len(x.shape) == 2 else None
    return stack if stack and len(stack.shape) > 2 and stack.shape[-1] == x.shape[-1] else None


def _is_inverse(x: Var, y: Var) -> bool:
    return x.op is ops.invert and x.args[0] is y


def _uniform(var: Var) -> Any:
    """The one number that fills a constant, or None."""
    while var.op is ops.broadcast_to:
        var = var.args[0]
    return var.value.flat[0] if var.value is not None and var.value.size == 1 else None
