"""Errors that lead from PyTorch's methods and keywords to NumPy's, which Tensors use."""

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
    "chunk": "np.array_split(x, count, axis)",
    "unbind": "np.unstack(x, axis=axis)",
    "gather": "np.take_along_axis(x, indices, axis)",
    "index_select": "np.take(x, indices, axis)",
    "masked_fill": "np.where(mask, value, x)",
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
    "norm": "np.linalg.norm(x)",
    "inverse": "np.linalg.inv(x)",
    "det": "np.linalg.det(x)",
    "erf": "scipy.special.erf(x)",
    "lgamma": "scipy.special.gammaln(x)",
    **{name: f"nn.{name}(x, axis)" for name in ["softmax", "log_softmax", "logsumexp"]},
    **{name: f"np.{name}" for name in ["square", "sign", "floor", "ceil", "log1p", "expm1"]},
    **{name: f"np.{name}" for name in ["sort", "flip", "roll", "tile", "split", "nonzero"]},
    **{name: f"np.{name}" for name in ["diag", "tril", "triu", "isnan", "isfinite", "where"]},
}
_KEYWORDS = {
    "dim": "axis=",
    "keepdim": "keepdims=",
    "unbiased": "ddof=1 or ddof=0",
    "descending": "np.argsort(-x)",
}


class _Absent:
    """An attribute that is not there. Unlike `__getattr__`, it slows no other attribute's load."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> NoReturn:
        raise AttributeError(
            f"a Tensor has no attribute {self.name!r}. In place of PyTorch's x.{self.name}(), "
            f"use {_METHODS[self.name]}."
        )


class PyTorchNames:
    """A base class that explains each of PyTorch's methods that its subclass does not define."""

    __slots__ = ()

    def __dir__(self) -> list[str]:
        names = super().__dir__()
        return [name for name in names if name not in _METHODS or hasattr(self, name)]


for _name in _METHODS:
    setattr(PyTorchNames, _name, _Absent(_name))


def refuse_pytorch_keywords(method: str, options: dict) -> None:
    if given := [name for name in options if name in _KEYWORDS]:
        theirs = " and ".join(f"{name}=" for name in given)
        ours = " and ".join(_KEYWORDS[name] for name in given)
        raise TypeError(f"Tensor.{method}() does not take PyTorch's {theirs}; use {ours}") from None
