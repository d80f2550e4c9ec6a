"""Running a function once, to record the graph of all that it does to Tensors."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..core import Array, Op, Tensor, TraceError
from ..core.modes import TRACE, setting
from ..core.primitives import PRIMITIVES
from ..core.tape import CLOCK, Node
from ..core.tensor import wrap
from ..core.trees import tree_map
from ..graph.graph import Cell, Graph, Holder, Var, evaluate, needed
from ..graph.shapes import infer
from ..graph.simplify import Simplifier
from .guards import Guard, is_plain


class Symbol:
    """What a Tensor holds during a trace, in place of an array."""

    __slots__ = ("dtype", "shape", "trace", "var")

    def __init__(self, trace: "Trace | None", var: Var) -> None:
        self.trace, self.var = trace, var
        self.shape, self.dtype = var.shape, var.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.var.value is not None:
            return np.array(self.var.value, dtype)
        if self.trace is None or TRACE.get() is not self.trace:
            _escaped()
        raise TraceError(
            "a compiled function cannot read a Tensor's value, as `if t > 0`, t.item(), t.numpy() "
            "and indexing by a boolean mask do. Use np.where, or return the Tensor and read it "
            "outside. To index a NumPy array by a Tensor, make that array a Tensor too."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        _escaped()

    def __reduce__(self) -> tuple:
        return Symbol, (None, Var(self.shape, self.dtype))  # a model that kept one can be copied

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


def _escaped() -> NoReturn:
    raise TraceError(
        "this Tensor was made inside a compiled function and kept outside it, so it has no value. "
        "Return it instead, or keep state in an existing Tensor with state.assign(new_value)."
    )


@dataclass(unsafe_hash=True)
class GradSlot:
    """The holder of a leaf's gradient."""

    node: Node

    @property
    def value(self) -> Array:
        return getattr(self.node.grad, "value", self.node.grad)

    @value.setter
    def value(self, array: Array) -> None:
        self.node.grad = array


class Trace:
    """The graph so far. It stands between the function and outside Tensors, which never change."""

    def __init__(self) -> None:
        self.began = next(CLOCK)
        self.simplifier = Simplifier()
        self.reads: dict[Holder, Var] = {}
        self.values: dict[Holder, Symbol] = {}
        self.known: dict[Var, Array] = {}
        self.grads: dict[Node, Tensor | None] = {}
        self.had_grad: dict[Node, bool] = {}
        self.inspected: set[Node] = set()  # whose gradient is read by more than backward itself
        self.literals: list[Tensor] = []  # made from plain data during the trace

    def __call__(self, op: Op, arrays: list, params: dict) -> Symbol:
        constant = self.simplifier.constant
        args = [constant(a) if type(a) is np.ndarray else getattr(a, "var", a) for a in arrays]
        if op in PRIMITIVES:
            shape, dtype = infer(op, args, params)
        else:  # only running a custom op tells what it returns
            evaluate(needed([a for a in args if isinstance(a, Var)], self.known), self.known)
            out = op.forward(*(self.known.get(arg, arg) for arg in args), **params)
            shape, dtype = out.shape, out.dtype
        return Symbol(self, self.simplifier.call(op, args, params, shape, dtype))

    def constant(self, array: np.ndarray) -> Symbol:
        return Symbol(self, self.simplifier.constant(array))

    def is_outside(self, tensor: Tensor) -> bool:
        return not isinstance(tensor.value, Symbol)

    def read(self, holder: Holder) -> Symbol:
        value = holder.value
        if isinstance(value, Symbol):
            return value if value.trace is self else _escaped()
        if holder not in self.values:
            self.reads[holder] = var = Var(value.shape, value.dtype)
            self.values[holder], self.known[var] = Symbol(self, var), value
        return self.values[holder]

    def write(self, tensor: Tensor, symbol: Symbol) -> None:
        self.read(tensor)
        if self.is_outside(tensor):
            self.values[tensor] = symbol
        else:
            tensor.value = symbol

    def read_grad(self, node: Node, only_to_add: bool = False) -> Tensor | None:
        if node.time > self.began:
            return node.grad
        if not only_to_add:
            self.inspected.add(node)
        if node not in self.grads:
            self.had_grad[node] = node.grad is not None
            self.grads[node] = wrap(self.read(GradSlot(node))) if self.had_grad[node] else None
        return self.grads[node]

    def write_grad(self, node: Node, grad: Tensor | None) -> None:
        if node.time > self.began:
            node.grad = grad
        else:
            self.grads[node] = grad

    def check_differentiable(self, node: Node) -> None:
        if node.time < self.began:
            raise TraceError(
                "backward reached a Tensor that was computed outside the compiled function; "
                "compute it inside, or detach() it"
            )


class Recording:
    """One trace of a function: its graph, and what the graph takes for granted."""

    def __init__(self, function: Callable[[], Any]) -> None:
        trace = Trace()
        self.tracked: dict[Cell, bool] = {}
        results: dict[Holder, Var] = {}

        def capture(value: Any) -> Any:
            if isinstance(value, Tensor):
                cell = Cell()
                results[cell], self.tracked[cell] = trace.read(value).var, value.requires_grad
                return cell
            if not is_plain(value):
                raise TraceError(
                    "a compiled function returns Tensors, numbers and text, alone or in lists, "
                    f"tuples and dicts, not a {type(value).__name__}"
                )
            return value

        try:
            with setting(TRACE, trace), np.errstate(all="ignore"):
                self.result = tree_map(capture, function())
            grads = {
                GradSlot(node): trace.read(g) for node, g in trace.grads.items() if g is not None
            }
        finally:
            for tensor in trace.literals:  # a cache may keep one, and go on to use it
                if (constant := tensor.value.var.value) is not None:
                    tensor.value = constant
        writes = {holder: symbol.var for holder, symbol in (trace.values | grads).items()}
        self.cleared = [node for node, grad in trace.grads.items() if grad is None]
        for node in self.cleared:
            writes.pop(GradSlot(node), None)
        self.tracked_grads = [
            n for n, g in trace.grads.items() if g is not None and g.requires_grad
        ]
        self.graph = Graph(trace.reads, results | writes)
        self.tensors = [holder for holder in trace.reads if isinstance(holder, Tensor)]
        self.had_grad, self.inspected = trace.had_grad, trace.inspected

    def summary(self) -> tuple:
        result = tree_map(lambda leaf: Cell if isinstance(leaf, Cell) else repr(leaf), self.result)
        return self.graph.fingerprint(_identity), self.cleared, result


def _identity(holder: Holder) -> Hashable:
    if isinstance(holder, Var):
        return np.asarray(holder.value).tobytes()
    return None if isinstance(holder, Cell) else id(getattr(holder, "node", holder))


def record(
    functions: Sequence[Callable[[], Any]], roots: Any, keep_effects: bool
) -> tuple[list[Recording], Guard]:
    """Trace functions in turn, and refuse them unless a second round comes out the same.

    The guard watches the Python values that `roots` reach. What the functions do to them
    happens once with `keep_effects`, and otherwise, or if tracing fails, not at all.
    """
    before = Guard(roots)
    try:
        before.refuse_iterators()
        first = list(map(Recording, functions))
        before.refuse_hidden_changes()
        after = before if before.holds() else Guard(roots)
        if after is before and not before.reach.has_user_code:
            return first, before  # our own layers and optimisers do the same each time
        with after.hiding_changes_since(before):
            second = list(map(Recording, functions))
            after.refuse_hidden_changes()
        if [r.summary() for r in first] != [r.summary() for r in second]:
            raise TraceError(
                "the function does something different each time it runs, as a random draw or a "
                "counter would. Pass what changes as an argument, or keep it in a Tensor. If it "
                "only sets things up on its first call, make that call before compiling it."
            )
    except BaseException:
        before.restore()
        raise
    if not keep_effects:
        before.restore()
    return first, after
