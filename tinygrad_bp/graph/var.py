"""Var: one value in a graph, which knows how it is computed."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

import numpy as np

from ..core import Array, Op, Shape
from ..core import primitives as ops
from ..core.bundles import Compound
from ..core.operands import NUMBERS

# A graph notes where the tape would have stopped, so that it has the function's own gradients.
stop_gradient = Op("stop_gradient", lambda x: x, kind="elementwise")
# A leaf that has been assigned to has a new value, but its gradient goes where it did.
assigned = Op(
    "assigned", lambda new, old: new, None, lambda g, out, new, old: g, kind="elementwise"
)


@dataclass(eq=False, slots=True, repr=False)
class Var:
    """One value in a graph. With no op it is an input, or a constant if it has a `value`."""

    shape: Shape
    dtype: np.dtype
    op: Op | None = None
    args: tuple["Var", ...] = ()
    params: dict = field(default_factory=dict)
    value: Array = None  # a Python number here takes its partner's dtype, as in NumPy
    name: str | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_number(self) -> bool:
        return type(self.value) in NUMBERS

    @property
    def is_product(self) -> bool:
        return self.op is not None and self.op.kind == "product"

    @property
    def checked_args(self) -> tuple["Var", ...]:
        """The arguments whose values can make the op raise."""
        if self.op is ops.power and self.dtype.kind == "i":  # a negative exponent does
            return self.args[1:]
        return () if self.op is None else self.args[self.op.checked]

    @property
    def can_raise(self) -> bool:
        body = self.params.get("body") if isinstance(self.op, Compound) else None
        return any(var.can_raise for var in body.nodes) if body else bool(self.checked_args)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def constant(value: Array, name: str | None = None) -> Var:
    array = np.asarray(value)
    return Var(array.shape, array.dtype, value=value, name=name)


def needed(results: Iterable[Var], known: Container[Var] = ()) -> list[Var]:
    """All that the results depend on and is not known, each value after its arguments."""
    done: dict[Var, None] = {}
    stack = [var for var in results if var not in known][::-1]
    while stack:
        missing = [arg for arg in stack[-1].args if arg not in done and arg not in known]
        if missing:
            stack += missing[::-1]
        else:
            done.setdefault(stack.pop())
    return list(done)
