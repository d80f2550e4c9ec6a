"""trace: the graph of a function, for arguments of some shapes."""

import inspect
from collections.abc import Callable
from typing import Any

from ..core import Tensor, as_tensor, enable_grad
from ..core.tensor import passed_by_value
from ..core.trees import leaves, named_leaves, tree_map
from ..purity import Refusal, TraceError
from ..purity.trust import is_plain, is_table
from .call_tracer import CallTracer
from .graph import Graph, substituted
from .var import Var, constant


class _SnapshotTracer(CallTracer):
    def on_impurity(self, refusal: Refusal) -> None:
        """A graph is of this one call, so all that Python reads may be fixed, but not noise."""
        if refusal.is_random:
            self.refuse(refusal)


def trace(f: Callable[..., Any], *args: Any) -> Graph:
    """Call f once, and return what it computed as a pure function of arguments of these shapes.

        graph = tb.trace(lambda x, w: np.tanh(x @ w).sum(), x, w)
        graph(other_x, other_w), tb.grad(graph, 1)(x, w), print(graph), tb.draw(graph)

    Arrays, Tensors and floats are inputs. All else is fixed as it is now, weights included.
    """
    tracer = _SnapshotTracer()
    tensors: dict[Var, Tensor] = {}

    def as_input(leaf: Any) -> Any:
        if not (isinstance(leaf, Tensor | float) or is_table(leaf) or hasattr(leaf, "dtype")):
            return leaf
        given = as_tensor(leaf)
        var = Var(given.shape, given.dtype, name=given.name)
        # Tracked, so that derivatives within f stay differentiable.
        tensors[var] = tracer.argument(var, given.detach().numpy, given.dtype.kind == "f")
        return var

    def as_output(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) or is_table(leaf):
            return tracer.read(as_tensor(leaf)).var
        if not is_plain(leaf):
            raise TypeError(
                "a traced function returns Tensors, numbers and text, alone or in lists, tuples "
                f"and dicts, not a {type(leaf).__name__}"
            )
        return leaf

    def call() -> Any:
        # Copies, which unlike leaves may be updated with `+=`.
        copies = {var: passed_by_value(tensor) for var, tensor in tensors.items()}
        return f(*tree_map(lambda x: copies.pop(x) if isinstance(x, Var) else x, arguments))

    arguments = tree_map(as_input, args)
    _name_inputs(f, arguments)
    try:
        with enable_grad():
            result = tracer.run(call, {"": (f, *(x for x in leaves(args) if not is_table(x)))})
        refusal = tracer.refusal or tracer.caught_error
        if refusal is not None:
            raise TraceError(f"there is no graph of a function that {refusal}")
        if tracer.written or tracer.written_grads:
            raise TraceError(
                "there is no graph of a function that updates Tensors or gradients outside it, as "
                "Dropout, BatchNorm and backward() do. Call eval() first, and use tb.grad."
            )
        results = tree_map(as_output, result)
        del result  # or its value would be computed
        tensors.clear()
        captured = [symbol.var for symbol in tracer.captured.values()]
        values = zip(captured, tracer.values_of(captured), strict=True)
        names = {tensor: name for name, tensor in getattr(f, "named_tensors", dict)().items()}
        fixed = {
            var: constant(value, var.name or names.get(tensor))
            for tensor, (var, value) in zip(tracer.captured, values, strict=True)
        }
    finally:
        tracer.settle()
    outputs = iter(substituted(Graph((arguments, captured), results), fixed))
    results = tree_map(lambda leaf: next(outputs) if isinstance(leaf, Var) else leaf, results)
    return Graph(arguments, results, getattr(f, "__name__", type(f).__name__))


def _name_inputs(f: Callable[..., Any], arguments: tuple) -> None:
    """Call the inputs as the function does."""
    try:
        named = inspect.signature(getattr(f, "forward", f)).bind(*arguments).arguments
    except (TypeError, ValueError):  # a builtin may have no signature
        return
    for name, tree in named.items():
        for path, leaf in named_leaves(tree, name):
            if isinstance(leaf, Var):
                leaf.name = leaf.name or path
