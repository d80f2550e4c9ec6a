"""Python's operators and NumPy's dispatch, which all lead to the primitives."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import primitives as ops
from .callers import public_name
from .dispatch import NUMPY, implementation_of, on_arrays, unsupported
from .evaluator import EVALUATOR
from .modes import GRAD
from .op import Op, Shape, hollow
from .operands import require_supported
from .pytorch_names import PyTorchNames, refuse_pytorch_call, refuse_pytorch_transpose
from .sharing import update, view_of

Method = Callable[..., Any]
_NO_PARAMS: dict = {}


def _operator(op: Op) -> Method:
    return lambda self, other: self.record(op, (self, other), _NO_PARAMS)


def _unary(op: Op) -> Method:
    return lambda self: self.record(op, (self,), _NO_PARAMS)


def _arithmetic(op: Op) -> tuple[Method, Method, Method]:
    """The plain, reflected and in-place forms of an operator."""
    return (
        _operator(op),
        lambda self, other: self.record(op, (other, self), _NO_PARAMS),
        _in_place(op),
    )


def _in_place(function: Method) -> Method:
    def method(self: Any, other: Any) -> Any:
        if self._is_number:
            return function(self, other)
        update(self, lambda old: function(old, other))
        return self

    return method


def _equality(op: Op) -> Method:
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else op(self, other)
    )


def _method(function: Any) -> Method:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        try:
            return implementation_of(function)(self, *args, **options)
        except (TypeError, np.exceptions.AxisError):
            refuse_pytorch_call(function.__name__, args, options)
            raise

    return method


def _composed(function: Any) -> tuple[Method, Method, Method]:
    """The three forms of an operator that is more than one primitive."""

    def plain(x: Any, y: Any) -> Any:
        return NUMPY[function](x, y)

    return plain, lambda self, other: plain(other, self), _in_place(plain)


def _write_to_array(name: str, function: Method, args: tuple, options: dict) -> Any:
    """Call a function that writes to a NumPy array, which can take only the bare values."""
    advice = "Make the array a Tensor, or write `a = a + t` in place of `a += t`."
    if GRAD.get() and any(isinstance(arg, Operators) and arg._has_graph for arg in args):
        raise TypeError(
            f"writing the result of {name} into an array would cut a Tensor off from its "
            f"gradient. {advice} For the bare value, use t.numpy()."
        )
    EVALUATOR.get().note_unrepeatable("writes a Tensor into a NumPy array", advice)
    return on_arrays(function)(*args, **options)


def _written(target: Any, result: Any) -> Any:
    """Finish a call with a Tensor as its `out=`."""
    if result.dtype.kind == "f" != target.dtype.kind:
        raise TypeError(f"a result of {result.dtype} cannot go into a Tensor of {target.dtype}")
    target[...] = result
    return target


class Operators(PyTorchNames):
    """The part of Tensor that makes it look like a NumPy array."""

    __slots__ = ()
    shape: Any
    dtype: Any
    item: Any
    numpy: Any
    _has_graph: Any
    device = "cpu"  # as in NumPy, which SciPy asks
    __pandas_priority__ = 5000  # above a DataFrame's, so that `frame * t` comes here

    def __array_function__(self, function: Any, types: Any, args: tuple, options: dict) -> Any:
        if function is np.copyto and isinstance(args[0], np.ndarray):
            return _write_to_array(public_name(function), function, args, options)
        if isinstance(target := options.get("out"), Operators):
            del options["out"]
            return _written(target, implementation_of(function)(*args, **options))
        return implementation_of(function)(*args, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            return implementation_of(ufunc)(*args)
        name = public_name(ufunc) if method == "__call__" else f"{public_name(ufunc)}.{method}"
        target, *_ = args if method == "at" else options.get("out", [None])
        if isinstance(target, np.ndarray):
            return _write_to_array(name, getattr(ufunc, method), args, options)
        if method == "at":
            return (NUMPY.get(ufunc.at) or unsupported(ufunc.at, name))(*args)
        if method == "__call__" and options.keys() == {"out"} and target is not None:
            return _written(target, implementation_of(ufunc)(*args))
        if method == "__call__":
            name += f" with {', '.join(options)}="
        return unsupported(getattr(ufunc, method), name)(*args, **options)

    __add__, __radd__, __iadd__ = _arithmetic(ops.add)
    __sub__, __rsub__, __isub__ = _arithmetic(ops.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(ops.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(ops.divide)
    __pow__, __rpow__, __ipow__ = _arithmetic(ops.power)
    __and__, __rand__, __iand__ = _arithmetic(ops.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(ops.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(ops.bitwise_xor)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(ops.right_shift)
    __matmul__, __rmatmul__, __imatmul__ = _composed(np.matmul)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(ops.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(ops.remainder)
    __lt__, __le__ = _operator(ops.less), _operator(ops.less_equal)
    __gt__, __ge__ = _operator(ops.greater), _operator(ops.greater_equal)
    __eq__, __ne__ = _equality(ops.equal), _equality(ops.not_equal)
    __hash__ = object.__hash__
    __neg__, __abs__, __invert__ = _unary(ops.negative), _unary(ops.absolute), _unary(ops.invert)

    exp, log, sqrt, abs = _unary(ops.exp), _unary(ops.log), _unary(ops.sqrt), __abs__
    sigmoid, tanh, relu = _unary(ops.sigmoid), _unary(ops.tanh), _unary(ops.relu)
    sin, cos = _unary(ops.sin), _unary(ops.cos)

    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    all, any, round = _method(np.all), _method(np.any), _method(np.round)
    cumsum, cumprod, clip = _method(np.cumsum), _method(np.cumprod), _method(np.clip)
    dot, trace, diagonal = _method(np.dot), _method(np.trace), _method(np.diagonal)
    squeeze, swapaxes = _method(np.squeeze), _method(np.swapaxes)
    take, repeat = _method(np.take), _method(np.repeat)
    ravel = _method(np.ravel)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        """A separate Tensor, even with `copy=False`, which only allows NumPy to skip the copy."""
        dtype = np.dtype(dtype)
        require_supported(dtype)
        return ops.astype(self, dtype=dtype)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return NUMPY[np.reshape](self, shape[0] if len(shape) == 1 else shape, order)

    def flatten(self, *args: Any, **options: Any) -> Any:
        if options.keys() & {"start_dim", "end_dim"} or (args and isinstance(args[0], int)):
            raise TypeError(
                "Tensor.flatten() joins all the axes, as in NumPy. In place of PyTorch's "
                "x.flatten(1), use x.reshape(len(x), -1)."
            )
        return self.ravel(*args, **options).copy()

    def transpose(self, *axes: Any) -> Any:
        if len(axes) == 2:
            refuse_pytorch_transpose(self.ndim, *axes)
        return NUMPY[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self: Any) -> Any:
        return view_of(self, ops.transpose(self, axes=tuple(range(self.ndim))[::-1]))

    @property
    def mT(self: Any) -> Any:
        last = self.ndim - 1
        return view_of(self, ops.transpose(self, axes=(*range(last - 1), last, last - 1)))

    @property
    def ndim(self: Any) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def flags(self) -> Any:
        """Those of a read-only array. SciPy 1.14's FFTs ask before they convert their input."""
        return hollow(self.shape, self.dtype).flags

    def __len__(self) -> int:
        shape: Shape = self.shape
        if not shape:
            raise TypeError("a scalar Tensor has no length")
        return shape[0]

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec) if spec else str(self)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getitem__(self, key: Any) -> Any:
        return NUMPY[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        NUMPY[operator.setitem](self, key, value)
