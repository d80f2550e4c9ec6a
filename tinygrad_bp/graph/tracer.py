"""The evaluator that records ops in place of computing them."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NoReturn, TypeVar

import numpy as np

from ..core import Array, Op, Tensor
from ..core.bundles import pick
from ..core.evaluator import EAGER, EVALUATOR, Evaluator, Spoiled
from ..core.modes import GRAD, enable_grad, setting
from ..core.operands import NUMBERS
from ..core.sharing import views_of
from ..core.tape import CLOCK, Node
from ..core.tensor import wrap
from ..purity import Refusal, TraceError
from ..purity.profiling import at_full_speed, unwatched
from ..purity.refusal import callers_line
from ..purity.watch import Watch
from .graph import Graph
from .var import Var, assigned, constant, needed, stop_gradient

T = TypeVar("T")

_READS = (
    "reads a Tensor's value, as `if t > 0`, t.item(), print(t), np.array([t, t]) and x[mask] do"
)
_READ_ADVICE = (
    "A graph cannot read values, so use np.where and np.stack, or return the Tensor and read it "
    "outside. To index a NumPy array by a Tensor, make that array a Tensor too."
)
SPOILS = (
    "updates in place a reshape or transpose of a Tensor from outside",
    "Write `h = h + b` in place of `h += b`.",
)


class Source(IntEnum):
    """What a value depends on, at most."""

    CONSTANTS = 0
    CAPTURED = 1  # Tensors from outside the function
    ARGUMENTS = 2


class Symbol:
    """What a Tensor holds during a trace, in place of an array."""

    __slots__ = ("cut", "dtype", "shape", "source", "tracer", "var")

    def __init__(self, tracer: "Tracer", var: Var, source: Source, is_tracked: bool) -> None:
        self.tracer, self.var, self.source = tracer, var, source
        self.shape, self.dtype = var.shape, var.dtype
        # The same value with no gradient, once that is needed. True if it has none anyway.
        self.cut: Symbol | bool = not is_tracked

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tracer.escaped_value(self), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __reduce__(self) -> NoReturn:
        raise TraceError("a Tensor cannot be pickled while it is traced")


class Tracer(Evaluator):
    """Tensors from outside the function stay as they are. The tracer has their new values."""

    has_arrays = False

    def __init__(self) -> None:
        self.outer = EVALUATOR.get()
        self.began = next(CLOCK)
        self.watch = Watch(self.on_impurity)
        self.refusal: Refusal | None = None
        self.captured: dict[Tensor, Symbol] = {}  # each outside Tensor, as it came in
        self.written: dict[Tensor, Symbol] = {}  # and as it is to be left
        self.updated: set[Tensor] = set()  # in place, which would reach any views of them
        self.differentiated: set[Tensor] = set()  # those that have been read while requiring grad
        self.found_grads: dict[Node, Tensor | None] = {}  # likewise, outside leaves' gradients
        self.written_grads: dict[Node, Tensor | None] = {}
        self.checks: list[Var] = []  # ops that can raise, and so must run even if unused
        self.has_custom_ops = False
        self.known: dict[Var, Array] = {}
        self._loaders: dict[Var, Callable[[], Array]] = {}  # for the inputs' values
        # A gradient that was left as a bare array gets a Tensor, a young one, when it is asked for.
        self._outside_grads: set[Tensor | None] = set()
        self._constants: dict[Any, Symbol] = {}
        self._tensors: list[weakref.ref[Tensor]] = []  # that have been given a symbol
        self._nodes: list[weakref.ref[Node]] = []

    def run(self, function: Callable[[], Any], roots: Mapping[str, Any] | None) -> Any:
        """Call a function, which reaches the world through the roots. With none, it is our own."""
        try:
            EVALUATOR.set(self)
            return function() if roots is None else self.watch.run(function, roots)
        finally:
            EVALUATOR.set(self.outer)

    def argument(self, var: Var, example: Callable[[], Array], is_tracked: bool) -> Tensor:
        """A Tensor that stands for an input of the graph."""
        self._loaders[var] = example
        tensor = wrap(Symbol(self, var, Source.ARGUMENTS, is_tracked)).requires_grad_(is_tracked)
        self._tensors.append(weakref.ref(tensor))
        return tensor

    def refuse(self, refusal: Refusal) -> None:
        self.refusal = self.refusal or refusal
        self.watch.stop()

    def on_impurity(self, refusal: Refusal) -> None:
        """The watch has seen the Python code do something that a graph cannot."""
        self.refuse(refusal)

    # The evaluator's hook

    def read(self, tensor: Tensor) -> Any:
        if self._is_own(tensor.value):
            return tensor.value
        if not self.is_outside(tensor):
            return self._constant(tensor.value)
        if tensor not in self.captured:
            node = tensor.node
            var = Var(node.shape, node.dtype, name=node.name)
            self.captured[tensor] = Symbol(self, var, Source.CAPTURED, node.requires_grad)
            self._loaders[var] = lambda: self._load(tensor)
        symbol = self.written.get(tensor) or self.captured[tensor]
        if not tensor.node.requires_grad:
            return self._without_gradient(symbol)
        self.differentiated.add(tensor)
        if symbol.cut is not True:
            return symbol
        old = self.captured[tensor]
        var = old.var
        if symbol is not old:
            var = Var(var.shape, var.dtype, assigned, (symbol.var, old.var))
        tracked = Symbol(self, var, max(symbol.source, old.source), True)
        if symbol is not old:
            tracked.cut = symbol
        else:  # it has only now come to require grad
            self.captured[tensor] = tracked
        return tracked

    def apply(self, op: Op, arrays: list, params: dict) -> Array:
        return at_full_speed(self._record, op, arrays, params)

    def go_back(self, walk: Callable[[], T]) -> T:
        # Only a custom op has rules that are the user's code.
        return walk() if self.has_custom_ops else at_full_speed(walk)

    def _record(self, op: Op, arrays: list, params: dict) -> Symbol:
        symbols = [array if type(array) is Symbol else self._constant(array) for array in arrays]
        is_tracked = bool(op.rules) and any(symbol.cut is not True for symbol in symbols)
        if is_tracked and not GRAD.get():
            if op is pick:  # which must take straight from its bundle
                with enable_grad():
                    return self._without_gradient(self._record(op, arrays, params))
            symbols, is_tracked = list(map(self._without_gradient, symbols)), False
        args = tuple([symbol.var for symbol in symbols])
        source = max([symbol.source for symbol in symbols])
        if op.infer is None:  # only running it tells what it returns, and next time that may differ
            out = self._forward(op, self.values_of(args), params)
            var = Var(out.shape, out.dtype, op, args, params)
            self.known[var], source = out, max(source, Source.CAPTURED)
            self.checks.append(var)
            self._note_custom_op()
        else:
            operands = [arg.value if type(arg.value) in NUMBERS else arg for arg in args]
            shape, dtype = op.infer(*operands, **params)
            var = Var(shape, dtype, op, args, params)
            if checked := var.checked_args:
                sources = (symbol.source for symbol in symbols if symbol.var in checked)
                self.check(var, max(sources) is Source.CONSTANTS)
        return Symbol(self, var, source, is_tracked and var.dtype.kind == "f")

    def _note_custom_op(self) -> None:
        self.has_custom_ops = True
        if isinstance(self.outer, Tracer):
            self.outer._note_custom_op()

    def check(self, var: Var, is_fixed: bool) -> None:
        """Called with each op that can raise. If it `is_fixed`, it always or never does."""
        self.checks.append(var)

    def reveal(self, tensor: Tensor) -> Array:
        symbol = self.read(tensor)
        if symbol.source is not Source.CONSTANTS:
            self.note_unrepeatable(_READS, _READ_ADVICE)
        return tensor.value if self.has_arrays else self.values_of([symbol.var])[0]

    def write(self, tensor: Tensor, value: Array) -> None:
        symbol = self._without_gradient(value)
        if self.is_outside(tensor):
            if tensor not in self.captured:
                self.read(tensor)
            self.written[tensor] = symbol
        else:
            self.bind(tensor, symbol, tensor.node)

    def bind(self, tensor: Tensor, value: Array, node: Node) -> None:
        if hasattr(tensor, "node") and self.is_outside(tensor):
            self.note_unrepeatable(
                "updates a Tensor from outside in place, with a result that has a gradient",
                "Write `x = x + y` in place of `x += y`, or, to keep state, x.assign(x + y).",
            )
        if self._is_own(value) and self.has_arrays:  # that has ended the trace
            value = self.known[value.var]
        if self._is_own(value):
            tensor.value, tensor.node = value, node
            self._tensors.append(weakref.ref(tensor))
        else:
            self.outer.bind(tensor, value, node)

    def spoil(self, tensor: Tensor) -> None:
        if self.is_outside(tensor):
            self.note_unrepeatable(*SPOILS)
        else:
            tensor.value = Spoiled(tensor.value)

    def read_grad(self, node: Node) -> Tensor | None:
        if node.time > self.began:
            return node.grad
        if node in self.written_grads:
            return self.written_grads[node]
        grad = self.found_grads[node] = self.outer.read_grad(node)
        self._outside_grads.add(grad)
        return grad

    def write_grad(self, node: Node, grad: Tensor | None) -> None:
        if node.time > self.began:
            node.grad = grad
        else:
            self.written_grads[node] = grad

    def note_result(self, op: Op, result: Tensor, arrays: list) -> None:
        self._tensors.append(weakref.ref(result))
        if result.node.arrays is not None:
            self._nodes.append(weakref.ref(result.node))

    def note_update(self, tensor: Tensor) -> None:
        if not self.is_outside(tensor):
            return
        if any(map(self.is_outside, views_of(tensor))):
            self.note_unrepeatable(
                "updates in place a Tensor that has a slice, or is one, outside the function",
                "Make that slice a .copy().",
            )
        self.updated.add(tensor)
        self.outer.note_update(tensor)

    def note_unrepeatable(self, action: str, advice: str) -> None:
        with unwatched():
            self.refuse(Refusal(action, advice, callers_line()))

    # What has been recorded

    def is_outside(self, tensor: Tensor) -> bool:
        if self._is_own(tensor.value):
            return False
        if tensor.node.time < self.began:
            return True
        return tensor in self._outside_grads

    def has_made(self, tensor: Tensor) -> bool:
        is_bare = type(tensor).__module__ == Tensor.__module__  # and so no Parameter
        return is_bare and tensor.node.time > self.began

    def has_used(self, tensor: Tensor) -> bool:
        """Whether the function has learnt anything of an outside Tensor."""
        return (
            tensor in self.captured
            or id(tensor) in self.watch.inspected
            or tensor.node in self.found_grads
            or tensor.node in self.written_grads
        )

    def symbolic_tensors(self) -> list[Tensor]:
        """Those that are still alive and have no value."""
        tensors = dict.fromkeys(reference() for reference in self._tensors)
        return [tensor for tensor in tensors if tensor is not None and self._is_own(tensor.value)]

    def values_of(self, variables: Iterable[Var]) -> list[Array]:
        """Compute values with NumPy, exactly as eager code would have."""
        variables = list(variables)
        due = needed(variables, self.known)
        with _computing(), np.errstate(all="ignore"):
            for var in due:
                if var in self._loaders:
                    self.known[var] = self._loaders[var]()
            given = dict.fromkeys([*variables, *(arg for var in due for arg in var.args)])
            graph = Graph([var for var in given if var in self.known], variables)
            values = graph.run([self.known[var] for var in graph.inputs])
        self.known.update(zip(variables, values, strict=True))
        return values

    def escaped_value(self, symbol: Symbol) -> Array:
        """The value of a Tensor that is used where the tracer is not."""
        return self.values_of([symbol.var])[0]

    def _forward(self, op: Op, args: list[Array], params: dict) -> Array:
        with _computing(), np.errstate(all="ignore"):
            return op.forward(*args, **params)

    def _load(self, tensor: Tensor) -> Array:
        return example_of(self.outer.read(tensor))

    def _is_own(self, value: Any) -> bool:
        return type(value) is Symbol and value.tracer is self

    def _constant(self, value: Array) -> Symbol:
        # The Var keeps an array alive, and so its id stays its own.
        key = repr(value) if type(value) in NUMBERS else id(value)
        if key not in self._constants:
            self._constants[key] = Symbol(self, constant(value), Source.CONSTANTS, False)
        return self._constants[key]

    def _without_gradient(self, symbol: Symbol) -> Symbol:
        if symbol.cut is False:
            var = Var(symbol.shape, symbol.dtype, stop_gradient, (symbol.var,))
            symbol.cut = Symbol(self, var, symbol.source, False)
        return symbol if symbol.cut is True else symbol.cut


@contextmanager
def _computing() -> Iterator[None]:
    """A custom op runs again at every call, so it may do as it likes."""
    with unwatched(), setting(EVALUATOR, EAGER):
        yield


def example_of(value: Array) -> Array:
    """An array as it is, or one value that a symbol of an enclosing trace can take."""
    return value.tracer.values_of([value.var])[0] if type(value) is Symbol else value
