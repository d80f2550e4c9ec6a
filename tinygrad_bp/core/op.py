"""What a primitive operation is: a NumPy function, and the rules that go with it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

# A NumPy array, a Python number or a Tensor. Rules are written so that they take any of them.
Array = Any
Shape = tuple[int, ...]
Rule = Callable[..., Any]
# An elementwise op works on each position alone, and a matrix op on each matrix of a stack. A
# structural op only moves or adds up the elements of its first argument. A product is linear in
# each of two stacks.
Kind = Literal["elementwise", "matrix", "structural", "product", "other"]


class Recordable:
    """An argument that takes over any Op applied to it. Tensor is the only one."""

    __slots__ = ()

    @staticmethod
    def record(op: "Op", args: tuple, params: dict) -> Any:
        raise NotImplementedError


class Op:
    """A primitive. Call it with arrays by position and static options by keyword.

    On plain arrays it is just `forward`. With a Tensor among the arguments, the call is recorded.
    Every rule also gets the options, and the op's kind supplies those that are left out.

    rules    rule(grad, out, *args) gives one argument's gradient. An argument whose rule is None
             has none, and an op with no rules is a constant.
    tangent  tangent(tangents, out, *args) gives the result's tangent. None stands for zeros.
             Without it, forward mode transposes the gradient rules.
    batch    batch(mapped, *args) gives a stack of results. `mapped` says which arguments are
             stacks, along their first axis. Without it, the op is looped over.
    infer    infer(*args) gives the result's shape and dtype, from the arguments' alone. Without
             it, only running the op tells.
    checked  the arguments whose values can make the op raise.
    source   a template of the NumPy code, if that is not a call of `forward` by its NumPy name.
             A function makes one from the arguments' shapes.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: Rule | None,
        kind: Kind = "other",
        tangent: Rule | None = None,
        batch: Rule | None = None,
        infer: Rule | None = None,
        checked: slice = slice(0),
        source: str | Rule | None = None,
    ) -> None:
        self.name, self.forward, self.rules, self.kind = name, forward, rules, kind
        self.tangent, self.batch, self.infer = tangent, batch, infer
        self.checked, self.source = checked, source
        if kind == "elementwise":
            self.tangent = self._elementwise_tangent
            self.infer = infer or self._broadcast_form
        if kind in ("elementwise", "matrix", "product"):
            self.batch = batch or self._broadcast_batch
        if kind == "product":
            self.tangent = self._product_tangent
        if kind == "structural":
            self.tangent = tangent or self._linear_tangent
            self.infer = infer or self._form_on_zeros

    def __call__(self, *args: Array, **params: Any) -> Array:
        for arg in args:
            if isinstance(arg, Recordable):
                return arg.record(self, args, params)
        return self.forward(*args, **params)

    def rule(self, position: int) -> Rule:
        rule = self.rules[position] if position < len(self.rules) else None
        if rule is None:
            raise TypeError(f"{self.name} has no gradient rule for argument {position + 1}")
        return rule

    def __repr__(self) -> str:
        return self.name

    def _elementwise_tangent(self, tangents: Sequence, *arrays: Array, **params: Any) -> Array:
        """The Jacobian is diagonal, so the gradient rules serve as they are."""
        parts = [
            self.rule(position)(tangent, *arrays, **params)
            for position, tangent in enumerate(tangents)
            if tangent is not None
        ]
        return sum(parts[1:], parts[0])

    def _linear_tangent(self, tangents: Sequence, out: Array, *args: Array, **params: Any) -> Array:
        return self(tangents[0], *args[1:], **params)

    def _product_tangent(
        self, tangents: Sequence, out: Array, a: Array, b: Array, **params: Any
    ) -> Array:
        da, db = tangents
        if da is None or db is None:
            return self(a, db, **params) if da is None else self(da, b, **params)
        return self(da, b, **params) + self(a, db, **params)

    def _broadcast_batch(self, mapped: Sequence[bool], *args: Array, **params: Any) -> Array:
        return self(*aligned(mapped, args), **params)

    def _broadcast_form(self, *args: Any, **params: Any) -> tuple[Shape, np.dtype]:
        shape = broadcast_shapes(*[getattr(arg, "shape", ()) for arg in args])
        return shape, _result_dtype(self, *[getattr(arg, "dtype", arg) for arg in args], **params)

    def _form_on_zeros(self, *args: Any, **params: Any) -> tuple[Shape, np.dtype]:
        out = self.forward(*(hollow(arg.shape, arg.dtype) for arg in args), **params)
        return out.shape, out.dtype


def aligned(mapped: Sequence[bool], args: Sequence[Array], rank: int = 0) -> list[Array]:
    """Give stacks axes of length 1 after their first, so that it leads when they broadcast."""
    pairs = list(zip(args, mapped, strict=True))
    rank = max(rank, *(getattr(arg, "ndim", 0) - is_stack for arg, is_stack in pairs))
    return [
        arg.reshape(len(arg), *[1] * (rank + 1 - arg.ndim), *arg.shape[1:])
        if is_stack and arg.ndim <= rank
        else arg
        for arg, is_stack in pairs
    ]


broadcast_shapes = functools.lru_cache(1024)(np.broadcast_shapes)


def hollow(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Zeros of any shape, which all share eight bytes."""
    return np.ndarray(shape, dtype, bytes(8), strides=(0,) * len(shape))


@functools.lru_cache(1024, typed=True)
@np.errstate(all="ignore")
def _result_dtype(op: Op, *args: Any, **params: Any) -> np.dtype:
    """Ask NumPy itself. Arguments are dtypes and Python numbers."""
    samples = [np.zeros(1, arg) if isinstance(arg, np.dtype) else arg for arg in args]
    return op.forward(*samples, **params).dtype
