"""What a primitive operation is: a NumPy function, and one gradient rule per argument."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

# A NumPy array, a Python number or a Tensor. Rules are written so that they take any of them.
Array = Any
Shape = tuple[int, ...]
# rule(grad, out, *args, **params) gives the gradient of one argument.
Rule = Callable[..., Array]
# An elementwise op works on each position alone. A structural op only moves or adds up elements.
Kind = Literal["elementwise", "structural", "other"]


class Recordable:
    """An argument that takes over any Op applied to it. Tensor is the only one."""

    __slots__ = ()

    @staticmethod
    def record(op: "Op", args: tuple, params: dict) -> Any:
        raise NotImplementedError


class Op:
    """A primitive. Call it with arrays by position and static options by keyword.

    On plain arrays it is just `forward`. With a Tensor among the arguments, the call is recorded.
    An argument whose rule is None has no gradient, and an op with no rules is a constant.
    """

    def __init__(
        self, name: str, forward: Callable[..., Any], *rules: Rule | None, kind: Kind = "other"
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules = rules
        self.kind = kind

    def __call__(self, *args: Array, **params: Any) -> Array:
        for arg in args:
            if isinstance(arg, Recordable):
                return arg.record(self, args, params)
        return self.forward(*args, **params)

    def rule(self, position: int) -> Rule | None:
        return self.rules[position] if position < len(self.rules) else None

    def __repr__(self) -> str:
        return self.name


def _on_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function may write to its arguments, as `g *= 2` does, and the graph shares them."""
    return lambda *args, **params: function(
        *(arg.copy() if hasattr(arg, "copy") else arg for arg in args), **params
    )


def primitive(
    forward: Callable[..., Any], *rules: Rule, name: str | None = None, elementwise: bool = False
) -> Op:
    """Make a custom op from a NumPy function and one rule per argument.

        softplus = tb.primitive(lambda x: np.logaddexp(x, 0), lambda g, out, x: g * -np.expm1(-out))

    A rule gets the output's gradient, the output and the arguments. Write it with operators and
    NumPy calls, and it serves higher derivatives too. The engine undoes any broadcasting.
    """
    if not rules:
        raise TypeError("primitive needs one gradient rule for each argument of its function")
    return Op(
        name or getattr(forward, "__name__", "custom"),
        # A copy, since the function may return a buffer that it goes on to reuse.
        lambda *args, **params: np.array(_on_copies(forward)(*args, **params)),
        *map(_on_copies, rules),
        kind="elementwise" if elementwise else "other",
    )
