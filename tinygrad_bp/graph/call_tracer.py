"""Tracing a real call: all that it does to Tensors comes about, only a little later."""

from collections.abc import Callable

from ..core import Array, Op, Tensor
from ..core.evaluator import Spoiled
from ..core.op import hollow
from ..core.tape import Node
from ..purity import Refusal
from ..purity.profiling import unwatched
from ..purity.refusal import callers_line
from .tracer import Symbol, Tracer
from .var import Var


class CallTracer(Tracer):
    """`settle` computes what has been put off. From then on the call goes on eagerly.

    `before_reading` is told of each outside Tensor just before its numbers are needed, and of None
    before any is changed.
    """

    def __init__(self, before_reading: Callable[[Tensor | None], None] = lambda _: None) -> None:
        super().__init__()
        self._before_reading = before_reading
        self.caught_error: Refusal | None = None  # the path that was taken depended on values
        self.spoiled: set[Tensor] = set()  # outside Tensors

    def refuse(self, refusal: Refusal) -> None:
        super().refuse(refusal)
        self.settle()

    def settle(self) -> None:
        """Give every Tensor that is still alive its value, and the outside ones their new ones."""
        if self.has_arrays:
            return
        with unwatched():
            self._before_reading(None)
        updates = {tensor: tensor.value for tensor in self.symbolic_tensors()} | self.written
        nodes = [node for reference in self._nodes if (node := reference()) and node.arrays]
        symbols = [value for node in nodes for value in node.arrays or () if self._is_own(value)]
        self.values_of(symbol.var for symbol in [*updates.values(), *symbols])
        # An op that is under way may still hold a symbol for an old value.
        self.values_of(symbol.var for symbol in self.captured.values())
        self.has_arrays = True
        for tensor, symbol in updates.items():
            tensor.value = self.known[symbol.var]
        for tensor in self.spoiled:
            tensor.value = Spoiled(tensor.value)
        for node in nodes:
            node.arrays = [self._resolved(value) for value in node.arrays or ()]
        for node, grad in self.written_grads.items():
            node.grad = grad

    def forget(self) -> None:
        """Free the values now. The tracer itself is in a cycle, and so lives on for a while."""
        self.known.clear()

    def _resolved(self, value: Array) -> Array:
        if type(value) is not Symbol:
            return value
        return self.known[value.var] if value.var in self.known else self.escaped_value(value)

    def _load(self, tensor: Tensor) -> Array:
        self._before_reading(tensor)
        return self.outer.reveal(tensor)

    def check(self, var: Var, is_fixed: bool) -> None:
        """Raise now if the op does, so that the function meets the error where it belongs."""
        if not is_fixed:
            super().check(var, is_fixed)
        assert var.op is not None
        checked = dict(zip(var.checked_args, self.values_of(var.checked_args), strict=True))
        args = [
            checked[arg] if arg in checked else hollow(arg.shape, arg.dtype) for arg in var.args
        ]
        value = self._forward(var.op, args, var.params)
        if len(checked) == len(set(var.args)):
            self.known[var] = value

    def _forward(self, op: Op, args: list[Array], params: dict) -> Array:
        try:
            return super()._forward(op, args, params)
        except Exception as error:
            with unwatched():
                action = f"catches a {type(error).__name__} that depends on a Tensor's value"
                advice = "Test the values with np.where instead."
                self.caught_error = Refusal(action, advice, callers_line())
            raise

    # The evaluator's hook, which after `settle` is eager

    def read(self, tensor: Tensor) -> Array:
        if self.has_arrays:
            return tensor.value
        if tensor in self.spoiled:
            Spoiled.refuse()
        return super().read(tensor)

    def apply(self, op: Op, arrays: list, params: dict) -> Array:
        if not self.has_arrays:
            return super().apply(op, arrays, params)
        arrays[:] = map(self._resolved, arrays)
        return op.forward(*arrays, **params)

    def reveal(self, tensor: Tensor) -> Array:
        return tensor.value if self.has_arrays else super().reveal(tensor)

    def write(self, tensor: Tensor, value: Array) -> None:
        if self.has_arrays:
            tensor.value = self._resolved(value)
        else:
            self.spoiled.discard(tensor)
            super().write(tensor, value)

    def bind(self, tensor: Tensor, value: Array, node: Node) -> None:
        is_from_outside = node.time < self.began and not self._is_own(value)
        if not self.has_arrays and is_from_outside and node.op is not None:
            self.note_unrepeatable(
                "calls backward through a Tensor that was computed outside",
                "Compute it inside, or detach() it.",
            )
        if self.has_arrays:
            tensor.value, tensor.node = self._resolved(value), node
        else:
            super().bind(tensor, value, node)

    def spoil(self, tensor: Tensor) -> None:
        if not self.has_arrays and self.is_outside(tensor):
            self.spoiled.add(tensor)
        else:
            tensor.value = Spoiled(tensor.value)

    def note_update(self, tensor: Tensor) -> None:
        if not self.has_arrays:
            super().note_update(tensor)

    def read_grad(self, node: Node) -> Tensor | None:
        return node.grad if self.has_arrays else super().read_grad(node)

    def write_grad(self, node: Node, grad: Tensor | None) -> None:
        if self.has_arrays:
            node.grad = grad
        else:
            super().write_grad(node, grad)

    def note_result(self, op: Op, result: Tensor, arrays: list) -> None:
        if not self.has_arrays:
            super().note_result(op, result, arrays)
