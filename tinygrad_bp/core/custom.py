"""Primitives that users define, from a NumPy function and its gradient rules."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .modes import GRAD
from .op import Array, Op, Rule


class CustomOp(Op):
    """The user's code may do anything, so it is run on arrays, one example at a time."""

    def __init__(
        self, name: str, function: Callable[..., Any], *rules: Rule, elementwise: bool = False
    ) -> None:
        def forward(*args: Array, **params: Any) -> np.ndarray:
            # A copy, since the function may return a buffer that it goes on to reuse.
            out = np.asarray(function(*_copies(args), **params))
            return out.astype(out.dtype.newbyteorder("="))

        kind: Any = "elementwise" if elementwise else "other"
        super().__init__(name, forward, *rules, kind=kind, checked=slice(None))
        self.batch = self.infer = None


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
    label = name or getattr(forward, "__name__", "custom")
    return CustomOp(
        label, forward, *(_custom_rule(label, rule) for rule in rules), elementwise=elementwise
    )


def _custom_rule(name: str, rule: Rule) -> Rule:
    on_arrays = CustomOp(f"{name}_gradient", rule)

    def gradient(*args: Array, **params: Any) -> Array:
        # Only a derivative that may be differentiated again needs the rule to work on Tensors.
        return rule(*_copies(args), **params) if GRAD.get() else on_arrays(*args, **params)

    return gradient


def _copies(args: tuple) -> list:
    """A user's function may write to its arguments, as `g *= 2` does, and the graph shares them."""
    return [arg.copy() if hasattr(arg, "copy") else arg for arg in args]
