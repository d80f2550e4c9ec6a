"""The functions that formulas are written in, besides the primitives. None has a gradient rule."""

import numpy as np

from ..core import Op, Shape
from ..graph.var import Var


def _written(name: str, source: str) -> Op:
    return Op(name, NotImplemented, source=source)


total, mean, largest = Op("sum", np.sum), Op("mean", np.mean), Op("max", np.max)
outer, copy = Op("outer", np.outer), Op("copy", np.array)
stack = _written("stack", "np.stack([{all}], {axis})")
same = _written("same", "{0}")
masked = _written("masked", "np.where({0}, {1}, 0)")
# Of a matrix, and of each matrix in a stack.
TRANSPOSES = _written("transposed", "{0}.T"), _written("transposed", "{0}.mT")
one_hot = _written("onehot", "np.equal(np.expand_dims({0}, {axis}), {1})")
softplus = _written("softplus", "np.logaddexp(0, {0})")
logsumexp = _written("logsumexp", "np.logaddexp.reduce({0}, axis={axis}, keepdims={keepdims})")
softmax = _written(
    "softmax",
    "np.exp({0} - np.max({0}, axis={axis}, keepdims=True))\n"
    "{out} /= np.sum({out}, axis={axis}, keepdims=True)",
)
checked = _written(
    "checked",
    "{0}\nif np.any(({out} < {low}) | ({out} >= {high})):\n    raise ValueError({message})",
)


def line_for(value: Var) -> Var:
    return Var(value.shape, value.dtype, same, (value,))


def reduction_options(axes: Shape, rank: int, keepdims: bool) -> dict:
    """As one would write them for NumPy, with the defaults left out."""
    options: dict = {} if len(axes) == rank else {"axis": axes[0] if len(axes) == 1 else axes}
    return options | {"keepdims": True} if keepdims else options


def reduced_axes(var: Var) -> Shape:
    axis = var.params.get("axis")
    if axis is None:
        return tuple(range(len(var.args[0].shape)))
    return axis if isinstance(axis, tuple) else (axis,)
