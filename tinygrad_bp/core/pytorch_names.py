"""Errors that lead from PyTorch's methods and keywords to NumPy's, which Tensors use."""

from collections.abc import Mapping
from typing import Any, NoReturn

_METHODS = {
    "view": "x.reshape(shape)",
    "view_as": "x.reshape(other.shape)",
    "reshape_as": "x.reshape(other.shape)",
    "unsqueeze": "np.expand_dims(x, axis) or x[:, None]",
    "permute": "x.transpose(axes)",
    "movedim": "np.moveaxis(x, source, destination)",
    "t": "x.T",
    "expand": "np.broadcast_to(x, shape)",
    "expand_as": "np.broadcast_to(x, other.shape)",
    "repeat_interleave": "np.repeat(x, repeats, axis)",
    "split": "np.split(x, count, axis), which takes the number of parts and not their size",
    "chunk": "np.array_split(x, count, axis)",
    "unbind": "np.unstack(x, axis=axis)",
    "gather": "np.take_along_axis(x, indices, axis)",
    "index_select": "np.take(x, indices, axis)",
    "masked_fill": "np.where(mask, value, x)",
    "masked_fill_": "x[mask] = value",
    "where": "np.where(condition, x, y)",
    "nonzero": "np.stack(np.nonzero(x), axis=1)",
    "scatter_": "x[indices] = values",
    "index_add_": "np.add.at(x, indices, values)",
    "topk": "np.sort or np.argsort, and a slice",
    "numel": "x.size",
    "nelement": "x.size",
    "dim": "x.ndim",
    "clone": "x.copy()",
    **dict.fromkeys(["contiguous", "cpu", "cuda"], "x as it is"),
    **dict.fromkeys(["to", "type"], "x.astype(dtype)"),
    "type_as": "x.astype(other.dtype)",
    "float": "x.astype(np.float32)",
    "double": "x.astype(np.float64)",
    "int": "x.astype(np.int32)",
    "long": "x.astype(np.int64)",
    "bool": "x.astype(bool)",
    "clamp": "x.clip(low, high)",
    "clamp_min": "np.maximum(x, low)",
    "clamp_max": "np.minimum(x, high)",
    **dict.fromkeys(["mm", "bmm", "mv", "matmul"], "x @ y"),
    "add": "x + y",
    "sub": "x - y",
    "mul": "x * y",
    "div": "x / y",
    "pow": "x**y",
    "neg": "-x",
    "eq": "x == y",
    "rsqrt": "x**-0.5",
    "add_": "x += y",
    "sub_": "x -= y",
    "mul_": "x *= y",
    "div_": "x /= y",
    "clamp_": "x.assign(x.clip(low, high))",
    **dict.fromkeys(["copy_", "fill_"], "x.assign(value)"),
    "normal_": "nn.init.normal_(x, mean, std)",
    "uniform_": "nn.init.uniform_(x, low, high)",
    "new_zeros": "np.zeros(shape, x.dtype, like=x)",
    "new_ones": "np.ones(shape, x.dtype, like=x)",
    "norm": "np.linalg.norm(x, axis=axis)",
    "inverse": "np.linalg.inv(x)",
    "det": "np.linalg.det(x)",
    "erf": "scipy.special.erf(x)",
    "lgamma": "scipy.special.gammaln(x)",
    **{name: f"nn.{name}(x, axis)" for name in ["softmax", "log_softmax", "logsumexp"]},
    **{name: f"np.{name}" for name in ["square", "sign", "floor", "ceil", "log1p", "expm1"]},
    **{name: f"np.{name}" for name in ["sort", "flip", "roll", "tile"]},
    **{name: f"np.{name}" for name in ["diag", "tril", "triu", "isnan", "isfinite"]},
}
_KEYWORDS = {
    "dim": "axis=",
    "keepdim": "keepdims=",
    "unbiased": "ddof=1 or ddof=0",
    "descending": "np.argsort(-x)",
}
# What else differs, which a user who only renamed the keywords would not notice.
_OTHER_DIFFERENCES = {
    **dict.fromkeys(["std", "var"], "PyTorch's divides by n - 1, which is ddof=1."),
    "max": "It gives the values alone, and argmax gives the indices.",
    "min": "It gives the values alone, and argmin gives the indices.",
}
_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "argmax", "argmin", "all", "any")


class _Absent:
    """An attribute that is not there. Unlike `__getattr__`, it slows no other attribute's load."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, instance: Any, owner: type | None = None) -> NoReturn:
        raise AttributeError(self.message)


class ExplainsAbsent:
    """A base class for those that are given to `explain_absent`."""

    __slots__ = ()

    def __dir__(self) -> list[str]:
        absent = {
            name
            for base in type(self).__mro__
            for name, value in vars(base).items()
            if isinstance(value, _Absent) and not hasattr(self, name)
        }
        return [name for name in super().__dir__() if name not in absent]


def explain_absent(base: type, noun: str, replacements: Mapping[str, str]) -> None:
    """Make each of these methods of PyTorch's say what to write, unless a subclass defines it."""
    for name, replacement in replacements.items():
        message = f"a {noun} has no attribute {name!r}. In place of PyTorch's {name}(), use"
        setattr(base, name, _Absent(f"{message} {replacement}."))


class PyTorchNames(ExplainsAbsent):
    """The methods that PyTorch's tensors have and ours do not."""

    __slots__ = ()


explain_absent(PyTorchNames, "Tensor", _METHODS)


def refuse_pytorch_call(method: str, args: tuple, options: dict) -> None:
    """Explain a call that has failed, if it has the form of PyTorch's method of that name."""
    if given := [name for name in options if name in _KEYWORDS]:
        theirs = " and ".join(f"{name}=" for name in given)
        ours = " and ".join(_KEYWORDS[name] for name in given)
        advice = f"does not take PyTorch's {theirs}; use {ours}"
    elif method in _REDUCTIONS and len(args) == 2 and isinstance(args[1], bool):
        advice = f"does not take PyTorch's keepdim by position; use keepdims={args[1]}"
    elif method == "repeat" and len(args) > 1 and all(isinstance(arg, int) for arg in args):
        advice = f"takes a count and an axis. In place of PyTorch's, use np.tile(x, {args})"
    else:
        return
    message = f"Tensor.{method}() {advice}. {_OTHER_DIFFERENCES.get(method, '')}"
    raise TypeError(message.rstrip()) from None


def refuse_pytorch_transpose(ndim: int, first: int, second: int) -> None:
    """As an order of the axes, these two would be too few, or would change nothing."""
    if ndim > 2:
        meaning = f"needs all {ndim} axes"
    elif ndim == 2 and (first, second) in ((0, 1), (-2, -1), (0, -1), (-2, 1)):
        meaning = "takes the new order of the axes, which here is the old one"
    else:
        return
    raise ValueError(
        f"Tensor.transpose() {meaning}, as in NumPy. To exchange two, as PyTorch's does, use "
        f"x.swapaxes({first}, {second}). An order that is computed can be passed as one tuple."
    )
