"""The one hook through which Tensors compute, and reach their values and gradients."""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from .op import Array, Op

if TYPE_CHECKING:
    from .tape import Node
    from .tensor import Tensor

T = TypeVar("T")


class Spoiled:
    """What a Tensor holds once its value is in doubt: see sharing.py."""

    def __init__(self, earlier: Array) -> None:
        self.earlier = earlier

    @staticmethod
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise RuntimeError(
            "this Tensor and another were made from one array by a reshape, a transpose or the "
            "like, and the other has been updated in place. NumPy may have changed both. Take a "
            ".copy() before the update, or write `h = h + b` in place of `h += b`. The earlier "
            "value is in .data."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()

    __array__ = __array_ufunc__ = __getitem__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = refuse  # as optimisers do


class Evaluator:
    """This one computes at once, on NumPy. A subclass may look on, or put the work off."""

    has_arrays = True  # or else values are stand-ins, which only Tensors can compute with
    read: Any = staticmethod(operator.attrgetter("value"))  # what ops get of a Tensor

    def apply(self, op: Op, arrays: list, params: dict) -> Array:
        return op.forward(*arrays, **params)

    def go_back(self, walk: Callable[[], T]) -> T:
        """Run a backward pass whose own work is recorded."""
        return walk()

    def reveal(self, tensor: "Tensor") -> Array:
        """A Tensor's numbers, for Python code to look at."""
        return tensor.value

    def write(self, tensor: "Tensor", value: Array) -> None:
        """Give a Tensor a value, through which no gradient passes."""
        tensor.value = value

    def bind(self, tensor: "Tensor", value: Array, node: "Node") -> None:
        """Make a Tensor stand for a node of the tape."""
        tensor.value, tensor.node = value, node

    def spoil(self, tensor: "Tensor") -> None:
        """Leave a Tensor with no value that can be used."""
        tensor.value = Spoiled(tensor.value)

    def read_grad(self, node: "Node") -> "Tensor | None":
        return node.grad

    def write_grad(self, node: "Node", grad: "Tensor | None") -> None:
        node.grad = grad

    def note_result(self, op: Op, result: "Tensor", arrays: list) -> None:
        """Called after each op."""

    def note_update(self, tensor: "Tensor") -> None:
        """Called before a Tensor, or a view of it, is updated in place."""

    def note_gradient(self, node: "Node", gradient: Array) -> None:
        """Called with each gradient that a node passes back."""

    def note_unrepeatable(self, action: str, advice: str) -> None:
        """Called before a step that only Python can take."""


EAGER = Evaluator()
EVALUATOR: ContextVar[Evaluator] = ContextVar("evaluator", default=EAGER)
