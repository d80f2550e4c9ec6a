"""Random programs of primitives, made so that any two right evaluations agree closely.

Inputs are small whole numbers, on which sums and products are exact in any order. Steps and poles
are applied only to such exact values, and rounded values meet only gentle functions.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_bp.core import Op
from tinygrad_bp.core import primitives as ops
from tinygrad_bp.core.correlation import correlate, spread

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65]
_LARGEST_VALUE, _MOST_ELEMENTS = 300, 6000

_EXACT_UNARY = [ops.negative, ops.absolute, ops.relu, ops.sign, ops.floor]
_EXACT_BINARY = [ops.maximum, ops.minimum, ops.floor_divide, ops.remainder, ops.equal, ops.less]
_EXACT_BINARY += [ops.not_equal, ops.less_equal, ops.greater, ops.greater_equal]
_BITS = [ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor, ops.right_shift]
_GENTLE = [ops.tanh, ops.sigmoid, ops.sin, ops.cos, ops.arctan, ops.arcsinh]
_STEEP = [ops.exp, ops.expm1, ops.log, ops.log1p, ops.sqrt, ops.tan, ops.sinh, ops.cosh]
_STEEP += [ops.arcsin, ops.arccos, ops.arccosh, ops.arctanh]


@dataclass
class Item:
    """A value of the program: an input, or an op on earlier items and Python numbers."""

    value: np.ndarray
    exact: bool = True
    op: Op | None = None
    args: tuple = ()
    params: Any = None


class Program:
    def __init__(self, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.floats: Any = [[np.float64], [np.float32], [np.float64, np.float32]][
            rng.choice(3, p=[0.5, 0.4, 0.1])
        ]
        self.sizes = [*rng.choice(SIZES, 3).tolist(), *[0] * (rng.random() < 0.05)]
        self.has_specials = rng.random() < 0.2
        self.items: list[Item] = []
        self.calls: list[Item] = []
        self.input(self.shape())
        moves = [self.pointwise] * 4 + [self.product] * 2 + [self.slide]
        moves += [self.choice, self.reduce, self.rearrange, self.cut, self.index, self.join]
        with np.errstate(all="ignore"):
            for _ in range(rng.integers(3, 16)):
                self.pick(moves)(self.pick(self.items[-3:] if rng.random() < 0.7 else self.items))
        self.inputs = [item for item in self.items if item.op is None]
        last = self.items[-1]
        self.outputs = [item for item in self.items if item is last or rng.random() < 0.3]
        # Inputs that take on another item's value, as weights do.
        self.updates = [
            (x, self.pick(alike))
            for x in self.inputs
            if (alike := [i for i in self.items if _form(i.value) == _form(x.value) and i.exact])
        ]

    def run(self, inputs: list) -> dict[int, Any]:
        """Every item's value, by id, for these arrays or Tensors."""
        values = dict(zip(map(id, self.inputs), inputs, strict=True))
        for item in self.calls:
            if item.op is not None:
                args = [values.get(id(arg), arg) for arg in item.args]
                values[id(item)] = item.op(*args, **item.params)
        return values

    def pick(self, options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def shape(self) -> tuple:
        shape = [self.pick(self.sizes) for _ in range(self.pick([0, 1, 2, 2, 2, 3, 3]))]
        is_image = len(shape) == 3 and math.prod(shape) < 1000 and self.rng.random() < 0.5
        return (shape[0], self.pick([3, 4, 6]), *shape[1:]) if is_image else tuple(shape)

    def input(self, shape: tuple, dtype: Any = None, low: int = -3, high: int = 4) -> Item:
        value = np.array(self.rng.integers(low, high, shape), dtype or self.pick(self.floats))
        if self.has_specials and value.dtype.kind == "f" and value.size and self.rng.random() < 0.5:
            value.flat[self.rng.integers(value.size)] = self.pick([np.nan, np.inf, -np.inf])
        self.items.append(Item(value))
        return self.items[-1]

    def partner(self, shape: tuple, dtype: Any = None) -> Item:
        """An item that broadcasts with this shape, and is often one that exists already."""
        shape = tuple(n if self.rng.random() < 0.8 else 1 for n in shape)
        shape = shape[self.pick([0, 0, 0, 1, 2]) :]
        known = [i for i in self.items if i.value.shape == shape and dtype in (None, i.value.dtype)]
        return self.pick(known) if known and self.rng.random() < 0.7 else self.input(shape, dtype)

    def add(
        self, op: Op, *args: Any, rounds: bool = False, is_hidden: bool = False, **params: Any
    ) -> Item | None:
        """Add an op, unless NumPy refuses it or its result is too large to compare well."""
        try:
            value = np.asarray(op(*(getattr(arg, "value", arg) for arg in args), **params))
        except (TypeError, ValueError, OverflowError):
            return None
        finite = np.abs(value[np.isfinite(value)].astype(float))
        if (
            value.dtype == np.float16
            or value.size > _MOST_ELEMENTS
            or ((finite > _LARGEST_VALUE).any() and not is_hidden)
        ):
            return None
        exact = not rounds and all(getattr(arg, "exact", True) for arg in args)
        item = Item(value, exact, op, args, params)
        if not is_hidden:  # which only the next op may use
            self.items.append(item)
        self.calls.append(item)
        return item

    def pointwise(self, x: Item) -> None:
        kind, y = self.rng.integers(9), self.partner(x.value.shape)
        if kind == 0:
            self.add(self.pick(_GENTLE), x, rounds=True)
        elif kind < 4 or not (x.exact and y.exact):
            self.add(
                self.pick([ops.add, ops.subtract, ops.multiply]), x, self.pick([x, y, y, 2, 1])
            )
        elif kind == 4:
            self.add(self.pick(_EXACT_UNARY), x)
            self.add(self.pick(_EXACT_BINARY), x, y)
        elif kind == 5:
            self.add(self.pick(_STEEP), x, rounds=True)
        elif kind == 6 and x.value.dtype.kind == "f":
            exponent = self.pick([y, 0, 1, 2, 3, 0.5, -1, 1.5])
            op, other = self.pick([(ops.divide, y), (ops.power, exponent)])
            self.add(op, x, other, rounds=True)
        elif x.value.dtype.kind != "f":
            self.add(self.pick(_BITS), x, self.partner(x.value.shape, x.value.dtype))
            self.add(ops.invert, x)
            self.draw(x)
        elif np.isfinite(x.value).all():
            dtype = self.pick([*self.floats, np.int64, np.int32, np.int16, bool])
            self.add(ops.astype, x, dtype=np.dtype(dtype))

    def draw(self, x: Item) -> None:
        """Random bits, of which the last few are kept so that they compare well."""
        if x.exact and (counter := self.add(ops.astype, x, dtype=np.dtype(np.uint64))):
            bits = self.add(ops.threefry, self.input((), np.uint64, low=0), counter, is_hidden=True)
            self.add(ops.right_shift, bits, 59)

    def choice(self, x: Item) -> None:
        condition, y = self.partner(x.value.shape, np.dtype(bool)), self.partner(x.value.shape)
        op, *args = self.pick([(ops.where, x, y), (ops.select, 2, x), (ops.keep, x)])
        self.add(op, condition, *args)

    def product(self, x: Item) -> None:
        if x.value.ndim >= 2:
            *batch, rows, columns = x.value.shape
            batch, n = batch[self.rng.integers(2) :], self.pick(self.sizes)
            if self.rng.random() < 0.5:
                self.add(ops.matmul, x, self.input((*batch, columns, n), low=-1, high=2))
            elif y := self.add(ops.transpose, self.partner((rows, n)), axes=(1, 0)):
                self.add(ops.matmul, y, x)

    def slide(self, x: Item) -> None:
        """A convolution or its transpose, with x as the image."""
        if x.value.ndim < 3:
            return
        rank = self.pick(range(1, min(4, x.value.ndim - 1)))
        *stack, channels = x.value.shape[: -rank - 1]
        space = np.array(x.value.shape[-rank - 1 : -1])
        taps, stride, dilation = self.rng.integers(1, 4, (3, rank))
        span = (taps - 1) * dilation + 1
        op, size = self.pick(
            [(correlate, (space - span) // stride + 1), (spread, (space - 1) * stride + span + 1)]
        )
        if min(*size, *space) > 0:
            window = self.input((*stack, self.pick(self.sizes), *taps, channels), low=-1, high=2)
            size, stride, dilation = (tuple(n.tolist()) for n in (size, stride, dilation))
            self.add(op, window, x, size=size, stride=stride, dilation=dilation)

    def reduce(self, x: Item) -> None:
        axis = tuple(i for i in range(x.value.ndim) if self.rng.random() < 0.6)
        op = ops.reduce_max if x.exact and self.rng.random() < 0.4 else ops.reduce_sum
        self.add(op, x, axis=axis, keepdims=bool(self.rng.integers(2)))

    def rearrange(self, x: Item) -> None:
        shape = x.value.shape
        cut = self.rng.integers(len(shape) + 1)
        merged = (math.prod(shape[:cut]), math.prod(shape[cut:]))
        kind = self.rng.integers(4)
        if kind < 2:
            self.add(ops.transpose, x, axes=tuple(self.rng.permutation(len(shape)).tolist()))
        elif kind == 2:
            self.add(
                ops.reshape, x, shape=self.pick([merged, shape[::-1], (-1,), (2, -1), (-1, 1, 3)])
            )
        else:
            self.add(ops.broadcast_to, x, shape=(self.pick(self.sizes), *shape))

    def key(self, shape: tuple) -> tuple:
        def entry(n: int) -> Any:
            start, stop = (self.pick([None, int(self.rng.integers(-n, n + 1))]) for _ in range(2))
            part = slice(start, stop, self.pick([1, 1, 2, -1, -3]))
            return self.pick([slice(None), part, int(self.rng.integers(-n, n)) if n else part])

        return (*[None] * (self.rng.random() < 0.1), *map(entry, shape))

    def cut(self, x: Item) -> None:
        key = self.key(x.value.shape)
        if (part := self.add(ops.slice_, x, key=key)) and self.rng.random() < 0.3:
            self.add(ops.unslice, part, key=key, shape=x.value.shape)
        if part and self.rng.random() < 0.4:
            self.replace(ops.set_slice, x, part, key=key)
        while self.rng.random() < 0.5:  # several slices of one array share their gradient's buffer
            self.add(ops.slice_, x, key=self.key(x.value.shape))

    def index(self, x: Item) -> None:
        lengths, shape = x.value.shape[: self.pick([1, 1, 2])], self.shape()[:2]
        if lengths and 0 not in lengths:
            dtype = self.pick([np.int64, np.int32])
            indices = [self.input(shape[self.rng.integers(2) :], dtype, -n, n) for n in lengths]
            self.add(ops.check_index, indices[0], low=-lengths[0], high=lengths[0], what="index")
            if (rows := self.add(ops.gather, x, *indices)) and self.rng.random() < 0.3:
                self.add(ops.scatter_add, rows, *indices, shape=x.value.shape)
            if rows and self.rng.random() < 0.4:
                self.replace(ops.scatter, x, rows, *indices)

    def replace(self, op: Op, x: Item, part: Item, *indices: Item, **params: Any) -> None:
        """Put something in the place of a part, which may be a view of the same array."""
        alike = [item for item in self.items if _form(item.value) == _form(part.value)]
        new = self.pick([*alike, self.input(part.value.shape, part.value.dtype)])
        self.add(op, x, new, *indices, **params)

    def join(self, x: Item) -> None:
        if shape := x.value.shape:
            axis, n = int(self.rng.integers(len(shape))), self.pick(self.sizes)
            y, m = self.input((*shape[:axis], n, *shape[axis + 1 :])), shape[axis]
            self.add(ops.concatenate, x, y, x, axis=axis, edges=(0, m, m + n, 2 * m + n))


def _form(array: np.ndarray) -> tuple:
    return array.shape, array.dtype
