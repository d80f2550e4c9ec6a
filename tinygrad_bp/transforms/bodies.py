"""Tracing the body of a vmap, a loop or a branch, which must be pure."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Shape, Tensor, as_tensor
from ..core.evaluator import EVALUATOR
from ..core.modes import GRAD
from ..core.tensor import passed_by_value
from ..core.trees import leaves, tree_map
from ..graph import Graph, Var
from ..graph.tracer import Source, Symbol, Tracer, example_of
from ..purity import Refusal, TraceError
from ..purity.effects import Effects


class Example(NamedTuple):
    """One argument of a body. Only a custom op needs its value, to tell what it returns."""

    shape: Shape
    dtype: np.dtype
    value: Callable[[], Array]
    is_tracked: bool


def like(tensor: Tensor, is_tracked: bool = True) -> Example:
    value = EVALUATOR.get().read(tensor)
    is_tracked = is_tracked and tensor.dtype.kind == "f" and GRAD.get()
    return Example(tensor.shape, tensor.dtype, lambda: example_of(value), is_tracked)


def like_row(stack: Tensor, is_tracked: bool = True) -> Example:
    whole = like(stack, is_tracked)
    shape = stack.shape[1:]

    def first() -> Array:
        return whole.value()[0] if whole.shape[0] else np.ones(shape, whole.dtype)

    return whole._replace(shape=shape, value=first)


class Body(NamedTuple):
    arguments: list[Var]
    captured: dict[Tensor, Var]  # the outside Tensors that it uses
    result: Any  # a tree of Vars and None
    updates: dict[Tensor, Var]  # the new values that it assigns to some of those Tensors
    checks: list[Var]
    has_python_effects: bool  # harmless ones, such as filling a cache or keeping an activation

    @property
    def results(self) -> list[Var]:
        return present(self.result)

    def graph(self, outputs: Sequence[Var]) -> Graph:
        """From the captured Tensors and then the arguments."""
        return Graph([*self.captured.values(), *self.arguments], list(outputs))


class _BodyTracer(Tracer):
    def escaped_value(self, symbol: Symbol) -> Array:
        raise TraceError(
            "this Tensor was made inside vmap, scan, cond or while_loop and kept outside, so it "
            "has no one value. Return it instead."
        )

    def hand_over_escapes(self) -> None:
        """Compute what the function has kept, such as a cached table, where that has one value."""
        kept = [t for t in self.symbolic_tensors() if t.value.source is not Source.ARGUMENTS]
        # Backward's own stand-ins for outside Tensors linger only in cycles.
        kept = [tensor for tensor in kept if tensor.node.time > self.began]
        inputs = [symbol.var for symbol in self.captured.values()]
        values = Graph(inputs, [t.value.var for t in kept]).apply(list(self.captured))
        for tensor, value in zip(kept, values, strict=True):
            if tensor.node.op is None:  # a leaf stays one
                self.outer.write(tensor, self.outer.read(value))
            else:
                self.outer.bind(tensor, self.outer.read(value), value.node)


def trace_body(
    f: Callable[..., Any], examples: Sequence[Example], caller: str | None = None
) -> Body:
    """Trace f(*tensors). `caller` names the transform that a user gave it to, if one did."""
    has_python_effects = False
    for is_last_try in False, True:
        tracer = _BodyTracer()
        arguments = [Var(example.shape, example.dtype) for example in examples]
        tensors = [
            tracer.argument(var, example.value, example.is_tracked)
            for var, example in zip(arguments, examples, strict=True)
        ]

        def call(tracer: Tracer = tracer, tensors: list[Tensor] = tensors) -> Any:
            # Copies, which unlike leaves may be updated with `+=`.
            result = f(*(passed_by_value(x) if x.requires_grad else x for x in tensors))
            return map_present(lambda leaf: tracer.read(as_tensor(leaf)).var, result)

        result = tracer.run(call, None if caller is None else {"": f})
        if caller is None:
            break
        effects = Effects(tracer.watch, tracer.has_made, tracer.has_used)
        has_python_effects = is_last_try or bool(effects.stores)
        tracer.hand_over_escapes()
        if effects.is_steady or is_last_try:  # the first try may have filled a cache
            _require_pure(tracer, effects, caller)
            break
    updates = {tensor: tracer.read(tensor).var for tensor in tracer.written}
    captured = {tensor: symbol.var for tensor, symbol in tracer.captured.items()}
    return Body(arguments, captured, result, updates, tracer.checks, has_python_effects)


def _require_pure(tracer: Tracer, effects: Effects, caller: str) -> None:
    refusal = tracer.refusal
    if any(grad is not tracer.outer.read_grad(node) for node, grad in tracer.written_grads.items()):
        advice = "Use tb.grad, or end with zero_grad()."
        refusal = Refusal("changes the .grad of a Tensor", advice, tracer.watch.first_line())
    if refusal is not None or not effects.is_steady:
        reason = refusal or effects.refusal()
        raise TraceError(f"{caller} needs a pure function, but this one {reason}")


def map_present(function: Callable[[Any], Any], tree: Any) -> Any:
    """As in JAX, None is a gap in a tree, such as a missing bias, and stays None."""
    return tree_map(lambda leaf: None if leaf is None else function(leaf), tree)


def present(tree: Any) -> list:
    return [leaf for leaf in leaves(tree) if leaf is not None]


def refill(tree: Any, new_leaves: Sequence) -> Any:
    """A tree of the same structure and gaps, with other leaves."""
    supply = iter(new_leaves)
    return map_present(lambda _: next(supply), tree)
