"""Tensor: an array that remembers how it was computed."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import primitives as ops
from .alternatives import advice_for
from .backward import backpropagate
from .callers import running_scipy_call
from .evaluator import EAGER, EVALUATOR, Spoiled
from .modes import GRAD, SCOPE, setting
from .op import Array, Op, Recordable, Shape
from .operands import NUMBERS, copy_in, match_scalars
from .operators import Operators
from .origins import UNKNOWN, computed, fixed_arguments, given, remade
from .sharing import Links, base_of, root_of, unlink, update
from .tape import Node


class Tensor(Operators, Recordable):
    """An array for which operators and NumPy functions record what they do.

        x = Tensor([1.0, 2.0], requires_grad=True)
        np.sum(x * x).backward()
        x.grad  # Tensor([2., 4.])

    The array inside is never written to. `assign` binds a new one, and the graph keeps the old.
    """

    __slots__ = ("__weakref__", "links", "node", "value")
    value: Any  # a NumPy array or scalar, or the evaluator's stand-in for one
    node: Node
    links: Links | None

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, name: str | None = None
    ) -> None:
        if dtype is None and requires_grad and not hasattr(data, "dtype"):
            dtype = np.float64
        if isinstance(data, Tensor):
            data._refuse_if_tracked("Tensor(t)")
            _fill_from(self, data if dtype is None else data.detach().astype(dtype))
        else:
            _fill(self, copy_in(data, dtype), False)
            self.node.origin = given(self.value)
        self.node.name, self.node.is_array = name, True
        self.requires_grad = requires_grad

    @staticmethod
    def record(op: Op, args: tuple, params: dict) -> "Tensor":
        """Run a primitive, and note it on the tape if a gradient may have to pass through it."""
        evaluator = EVALUATOR.get()
        is_eager = evaluator is EAGER  # whose hooks do nothing, and so are not called
        arrays: list = []
        parents: list[Node | None] = []
        frozen: tuple[Node, ...] = ()  # the parents that do not require grad
        numbers: tuple = ()  # the arguments that are Python's own
        is_tracked = has_scalar = has_bare_array = False
        for arg in args:
            if isinstance(arg, Tensor):
                node = arg.node
                arrays.append(arg.value if is_eager else evaluator.read(arg))
                if node.requires_grad:
                    is_tracked = True
                else:
                    frozen += (node,)
                parents.append(node)
                has_scalar = has_scalar or not node.shape
            else:
                if type(arg) in NUMBERS:
                    numbers += (arg,)
                else:
                    arg, has_bare_array = copy_in(arg), True
                    has_scalar = has_scalar or not arg.shape
                arrays.append(arg)
                parents.append(None)
        if has_scalar and op.kind == "elementwise" and (matched := match_scalars(args, arrays)):
            return Tensor.record(op, matched, params)

        try:
            out = op.forward(*arrays, **params) if is_eager else evaluator.apply(op, arrays, params)
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            shapes = " and ".join(str(getattr(array, "shape", ())) for array in arrays)
            raise ValueError(f"{op.name} failed on shapes {shapes}: {error}") from error

        result = _new(Tensor)  # as _fill would make it, which is too slow for every op
        result.value, result.links = out, None
        result.node = node = Node(out, False)
        node.tensor = weakref.ref(result)
        # It goes on the tape, or else notes its origin. `fixed` and `origin` serve only `derive`.
        if not GRAD.get():
            node.origin = UNKNOWN
        elif is_tracked and op.rules and node.dtype.kind == "f":
            node.requires_grad = True
            node.op, node.params, node.parents, node.frozen = op, params, parents, frozen
            node.arrays, node.scope = [out, *arrays], SCOPE.get()
            if not (frozen or has_bare_array):
                node.fixed = numbers
            elif evaluator.has_arrays:
                node.fixed = fixed_arguments(args, arrays)
        elif evaluator.has_arrays:
            node.origin = computed(out, op, params, args, arrays)
        else:
            node.origin = UNKNOWN
        if not is_eager:
            evaluator.note_result(op, result, arrays)
        return result

    # What it is

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    @property
    def name(self) -> str | None:
        return self.node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self.node.name = name

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self.node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self.dtype.kind != "f":
            raise TypeError(f"only floats have gradients, not {self.dtype}; pass dtype=float")
        if not wanted and self.node.op is not None:
            raise RuntimeError("a computed Tensor cannot stop requiring grad; use detach()")
        if wanted and not self.node.requires_grad:
            unlink(self)  # a leaf's value comes from nothing else
        self.node.requires_grad = bool(wanted)

    def requires_grad_(self, wanted: bool = True) -> "Tensor":
        self.requires_grad = wanted
        return self

    @property
    def grad(self) -> Any:
        """The gradient that backward has accumulated, as a Tensor, or None."""
        grad = grad_of(self.node)
        if grad is not None:
            grad.node.is_array = True
        return grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None:
            grad = self._conform(grad, "gradient")
        EVALUATOR.get().write_grad(self.node, grad)

    def retain_grad(self) -> None:
        """Make backward keep the gradient of this computed Tensor, as it does for leaves."""
        if not self.requires_grad:
            raise RuntimeError("retain_grad needs a Tensor that requires grad")
        if self.node.has_hidden_uses:
            raise RuntimeError(
                "this Tensor is also used inside the function that returned it; call retain_grad() "
                "there"
            )
        self.node.retains_grad = True

    def backward(
        self, gradient: Any = None, retain_graph: bool = False, create_graph: bool = False
    ) -> None:
        """Add the gradient of this Tensor to `.grad` of each leaf that it depends on.

        `gradient` is the seed, which a scalar does not need. With `create_graph`, the gradients
        can be differentiated in their turn.
        """
        if not self.requires_grad:
            raise RuntimeError(
                "backward needs a result that depends on a Tensor with requires_grad=True, "
                "computed outside no_grad"
            )
        if gradient is None and self.size != 1:
            raise ValueError(
                f"backward on shape {self.shape} needs a seed: sum the Tensor, or pass gradient="
            )
        free = not (retain_graph or create_graph)
        for node, grad in gradients(self, gradient, create_graph, free=free).items():
            if (earlier := grad_of(node)) is not None:
                with setting(GRAD, create_graph):
                    grad = earlier + grad
            EVALUATOR.get().write_grad(node, grad)

    # Changing the value

    def assign(self, value: Any) -> "Tensor":
        """Take on a new value of the same shape. No gradient passes through an assignment."""
        if self.node.op is None and base_of(self) is not None and root_of(self)._is_parameter:
            raise TypeError(
                "assign() on a part of a parameter would not reach the parameter; write "
                "`p[key] = value` under tb.no_grad()"
            )
        self._store(value)
        unlink(self)
        return self

    def _store(self, value: Any) -> None:
        if self.node.op is not None:
            raise RuntimeError("a computed Tensor cannot be assigned to; make a new one instead")
        store([self], [self._conform(value, "value")])

    def zero_(self) -> "Tensor":
        if base_of(self) is None:
            return self.assign(np.zeros(self.shape, self.dtype))
        self.fill(0)
        return self

    def detach(self) -> "Tensor":
        """The same value, cut off from the graph."""
        return self._of_like_kind(_fill_from(_new(Tensor), self))

    def copy(self) -> "Tensor":
        """A separate Tensor with the same value, through which gradients pass."""
        return self._of_like_kind(ops.astype(self, dtype=self.dtype))

    __pos__ = copy

    def _of_like_kind(self, other: "Tensor") -> "Tensor":
        if not self.node.shape:
            other.node.is_array = not self._is_number
        return other

    @property
    def data(self) -> "Tensor":
        """The detached value. Updating it updates this Tensor, and is not recorded."""
        is_spoiled = type(self.value) is Spoiled
        data = _fill_from(_new(Data), wrap(self.value.earlier) if is_spoiled else self)
        data.owner = self
        return data

    @data.setter
    def data(self, value: Any) -> None:
        store([self], [self._conform(value, "value")])

    @property
    def _is_number(self) -> bool:
        """Whether NumPy would hold a number here, which `+=` replaces, and not an array."""
        node = self.node
        return not (node.shape or node.is_array or self._is_parameter)

    @property
    def _is_parameter(self) -> bool:
        return self.node.requires_grad and self.node.op is None

    def _take_result(self, result: "Tensor") -> None:
        """Finish an in-place update."""
        if not (result.requires_grad or (self.requires_grad and GRAD.get())):
            self._store(result)
            _note_copy(self, result)
        elif self._is_parameter:
            raise RuntimeError(
                "a leaf that requires grad cannot be updated in place while gradients are "
                "recorded; do it under tb.no_grad(), or through .data"
            )
        else:
            self._stand_for(self._conform(result, "value"))

    def _stand_for(self, result: "Tensor") -> None:
        """Take the place on the tape of a Tensor that is not used again."""
        old, new = self.node, result.node
        if not (old.requires_grad or new.requires_grad):
            store([self], [result])
            return _note_copy(self, result)
        new.retains_grad, new.name, new.is_array = old.retains_grad, old.name, True
        EVALUATOR.get().bind(self, result.value, new)
        new.tensor = weakref.ref(self)

    def _conform(self, value: Any, what: str) -> "Tensor":
        tensor = as_tensor(value)
        if not tensor.shape and self.shape:
            tensor = ops.broadcast_to(tensor, shape=self.shape)
        if tensor.shape != self.shape:
            raise ValueError(f"a Tensor of shape {self.shape} got a {what} of shape {tensor.shape}")
        if tensor.dtype.kind == "f" != self.dtype.kind:
            raise TypeError(f"a Tensor of {self.dtype} got a {what} of {tensor.dtype}")
        return tensor if tensor.dtype == self.dtype else tensor.astype(self.dtype)

    # Reading the value

    def numpy(self) -> np.ndarray:
        """A copy of the value."""
        return np.array(self._numbers(), order="C")

    def item(self) -> Any:
        return np.asarray(self._numbers()).item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def _numbers(self) -> Array:
        return EVALUATOR.get().reveal(self)

    @property
    def _has_graph(self) -> bool:
        node = self.node
        return node.requires_grad and (node.op is None or node.arrays is not None)

    def _refuse_if_tracked(self, action: str) -> None:
        if self._has_graph and GRAD.get():
            if call := running_scipy_call():
                raise TypeError(
                    f"{call} would cut a Tensor off from its gradient. {advice_for(call)}"
                )
            raise TypeError(
                f"{action} would cut a Tensor off from its gradient. To keep it, use NumPy's "
                "functions: np.sin(t), np.dot(array, t), np.stack([t, t]). For the bare value, "
                "use t.item(), t.numpy() or t.detach()."
            )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._refuse_if_tracked("converting to an array")
        evaluator = EVALUATOR.get()
        if not evaluator.has_arrays and (call := running_scipy_call()):
            action = f"calls {call}, which reads a Tensor's value"
            evaluator.note_unrepeatable(action, advice_for(call))
        return np.array(self._numbers(), dtype)

    def __float__(self) -> float:
        self._refuse_if_tracked("converting to a float")
        return float(self.item())

    def __repr__(self) -> str:
        label = "Tensor" if isinstance(self, Data) else type(self).__name__
        parts = [np.array2string(np.asarray(self._numbers()), separator=", ", prefix=f"{label}(")]
        if self.dtype == np.float32:
            parts.append("dtype=float32")
        if self.requires_grad:
            parts.append("requires_grad=True")
        if self.name:
            parts.append(f"name={self.name!r}")
        return f"{label}({', '.join(parts)})"

    def __reduce__(self) -> tuple:
        if self.node.op is not None:
            self._refuse_if_tracked("copying")
        return type(self), (np.array(self._numbers()), self.requires_grad, None, self.name)


class Data(Tensor):
    """What `.data` returns: it passes updates on to its owner."""

    __slots__ = ("owner",)
    owner: Tensor
    _is_parameter = True  # as far as updates go

    def _take_result(self, result: Tensor) -> None:
        read = EVALUATOR.get().read
        if read(self) is not read(self.owner.detach()):
            raise RuntimeError("the Tensor has changed since this .data was taken; take it again")
        if root_of(self.owner).node.op is None:
            with setting(GRAD, False):
                update(self.owner, lambda _: result.detach())
            super()._store(result)
        else:
            self._store(result)

    def _store(self, value: Any) -> None:
        self.owner.data = value
        super()._store(self.owner)

    def __reduce__(self) -> tuple:
        return self.detach().__reduce__()


_new: Callable[[type], Any] = object.__new__
_NO_PARAMS: dict = {}


def _fill(tensor: Any, value: Array, requires_grad: bool) -> Any:
    tensor.value, tensor.links = value, None
    tensor.node = node = Node(value, requires_grad)
    node.tensor = weakref.ref(tensor)
    return tensor


def _fill_from(tensor: Any, source: Tensor) -> Any:
    """Give a new Tensor the value of another, without its graph."""
    evaluator = EVALUATOR.get()
    value = evaluator.read(source)
    evaluator.write(_fill(tensor, value, False), value)
    _note_copy(tensor, source)
    return tensor


def _note_copy(tensor: Tensor, source: Tensor) -> None:
    if GRAD.get() and EVALUATOR.get().has_arrays:
        tensor.node.origin = computed(tensor.value, None, _NO_PARAMS, (source,), (source.value,))
    else:
        tensor.node.origin = UNKNOWN


def grad_of(node: Node) -> Tensor | None:
    if not (node.grad is None or isinstance(node.grad, Tensor)):
        node.grad = wrap(node.grad)
    return EVALUATOR.get().read_grad(node)


def lift(value: Array, node: Node) -> Tensor:
    """A second Tensor for a node, so that more can be recorded from it."""
    tensor = _new(Tensor)
    tensor.links = None
    EVALUATOR.get().bind(tensor, value, node)
    return tensor


def wrap(value: Array) -> Tensor:
    """A Tensor round an array that nobody else will write to, without a copy."""
    return _fill(_new(Tensor), value, False)


def as_tensor(data: Any) -> Tensor:
    if isinstance(data, Tensor):
        return data
    tensor = wrap(copy_in(data))
    tensor.node.origin = given(tensor.value)
    return tensor


def as_constant(make: Callable[..., Array], *options: Any) -> Tensor:
    """`make(*options)`, which follows from shapes alone, as a zero state does. It is no input."""
    tensor = wrap(make(*options))
    tensor.node.is_array = True
    tensor.node.origin = remade(tensor.value, functools.partial(make, *options))
    return tensor


def passed_by_value(tensor: Tensor) -> Tensor:
    """A copy. If it has no axes, `+=` replaces it as it would a number, and leaves it as it is."""
    return ops.astype(tensor, dtype=tensor.dtype)


def retype(leaf: Tensor, dtype: Any) -> None:
    """Give a leaf and its gradient another dtype. It is the same Tensor to whatever holds it."""
    if leaf.dtype != dtype:
        old, grad = leaf.node, leaf.grad
        unlink(leaf)
        _fill(leaf, leaf.value.astype(dtype), old.requires_grad)
        leaf.node.name, leaf.node.is_array = old.name, old.is_array
        leaf.grad = None if grad is None else grad.detach()


def load(tensors: Sequence[Tensor]) -> list[Array]:
    """Values for arithmetic with no gradient: bare arrays for speed, where there are any."""
    if EVALUATOR.get().has_arrays:
        return [tensor.value for tensor in tensors]
    return [tensor.detach() for tensor in tensors]


def store(tensors: Sequence[Tensor], values: Sequence[Array]) -> None:
    """Rebind Tensors to results computed from `load`, with no copies."""
    evaluator = EVALUATOR.get()
    for tensor, value in zip(tensors, values, strict=True):
        if evaluator.has_arrays:
            tensor.value = getattr(value, "value", value)
        else:
            evaluator.write(tensor, evaluator.read(tensor._conform(value, "value")))


def gradients(output: Tensor, seed: Any, create_graph: bool, **walk: Any) -> dict[Node, Tensor]:
    """Backpropagate from a Tensor. One number needs no seed; `walk` goes to `backpropagate`."""
    if seed is None:
        seed = np.array(1, output.dtype, ndmin=output.ndim)
    elif np.shape(seed) != output.shape:
        raise ValueError(f"the seed has shape {np.shape(seed)}, but the result has {output.shape}")
    else:
        seed = output._conform(seed, "seed")
    if not create_graph and EVALUATOR.get().has_arrays:
        found = backpropagate(output.node, getattr(seed, "value", seed), **walk)
        return {node: wrap(grad) for node, grad in found.items()}

    def back() -> dict[Node, Tensor]:
        found = backpropagate(output.node, as_tensor(seed), lift=lift, **walk)
        # Rules may hand one Tensor to several leaves, which must not share later updates.
        return {node: grad.copy() for node, grad in found.items()}

    with setting(GRAD, create_graph):
        return EVALUATOR.get().go_back(back)
