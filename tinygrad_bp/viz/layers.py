"""Finding a Module's dense layers, by running it on one row and reading the tape.

The tape tells what the attributes cannot: the order of the layers, which way round each matrix
lies, and whether anything skips a layer.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np

from ..core import Shape, Tensor, enable_grad
from ..core import primitives as ops
from ..core.modes import Scope
from ..core.tape import Node, ancestors
from ..nn import Module
from .outline import op_name, scopes_of


@dataclass
class Layer:
    weight: np.ndarray  # (inputs, outputs)
    bias: np.ndarray | None = None
    then: list[str] = field(default_factory=list)  # the activation, and whatever else follows


def run_on_example(
    module: Module, shape: Shape | None = None, width: int | None = None
) -> tuple[Tensor, Tensor]:
    """An input, and what the module makes of it in eval mode, which changes none of its state.

    Without a shape, the input is one row: of `width` if that works, or as a parameter suggests.
    """
    sides = [n for p in module.parameters() if p.ndim <= 2 for n in p.shape[::-1]]
    # One narrower serves a network that adds a column of ones.
    widths = dict.fromkeys([width, *sides, *(n - 1 for n in sides)])
    shapes = [(1, n) for n in widths if n] if shape is None else [shape]
    modes = [(part, part.training) for part in module.modules()]
    failure = None
    try:
        module.eval()
        # A tracked input leaves every op on the tape, but a model that copies it refuses one.
        for tracked, guess in itertools.product((True, False), shapes):
            x = Tensor(np.full(guess, 0.5), requires_grad=tracked, name="x")
            try:
                with enable_grad(), np.errstate(all="ignore"):
                    output = module(x)
            except Exception as error:  # the user's code may refuse a wrong guess in any way
                failure = failure or error
            else:
                if isinstance(output, Tensor):
                    return x, output
    finally:
        for part, training in modes:
            part.training = training
    if shape is not None and failure is not None:
        raise ValueError(f"the model fails on an input of shape {shape}: {failure}") from failure
    raise ValueError(
        f"found no input from which this {type(module).__name__} makes one Tensor; "
        + ("pass input_shape=, or " if shape is None else "")
        + "run it yourself and draw one result, as in tb.draw(model(x))"
    ) from failure


def dense_layers(x: Tensor, output: Tensor) -> list[Layer]:
    """The layers between two Tensors, or none if they are not one plain chain of dense layers."""
    stage = {x.node: 0}  # for each node that depends on x, the number of layers before it
    layers: list[Layer] = []
    products: list[Node] = []
    sums: set[Node] = set()  # nodes that hold a layer's product, with nothing applied to it yet
    others: list[Node] = []
    ones: dict[Node | None, int] = {}  # where a node has had a column of ones added

    for node in ancestors(output.node):
        fed = [parent in stage for parent in node.parents]
        if not any(fed) or node.op is None:
            continue
        sources = [parent for parent in node.parents if parent in stage]
        if node.arrays is None or any(stage[source] != len(layers) for source in sources):
            return []
        fixed = [array for array, is_fed in zip(node.arrays[1:], fed, strict=True) if not is_fed]
        if node.op is ops.matmul:
            if fed != [True, False] or fixed[0].ndim != 2 or np.prod(node.shape[:-1]) != 1:
                return []
            layer = Layer(fixed[0])
            if (row := ones.get(sources[0])) is not None:
                layer = Layer(np.delete(fixed[0], row, 0), fixed[0][row])
            layers.append(layer)
            products.append(node)
            sums.add(node)
        elif node.op is ops.concatenate and [np.ravel(a).tolist() for a in fixed] == [[1]]:
            if len(sources) > 1:
                return []
            ones[node] = -1 if fed[0] else 0
        elif node.op is ops.reshape or node.op is ops.astype:
            if sources[0] in sums:
                sums.add(node)
        elif node.op is ops.add and fixed and sources[0] in sums and layers[-1].bias is None:
            layers[-1].bias = np.ravel(np.broadcast_to(fixed[0], node.shape))
        elif node.op.kind == "elementwise" or node.op in (ops.reduce_sum, ops.reduce_max):
            others.append(node)
        else:
            return []  # it may move values from one neuron to another
        stage[node] = len(layers)

    widths = [x.size] + [layer.weight.shape[1] for layer in layers]
    if [layer.weight.shape[0] for layer in layers] + [output.size] != widths:
        return []
    holders = {scope for node in products for scope in scopes_of(node.scope)}
    calls: set[Scope | Node] = set()
    for node in others:
        call = next((scope for scope in scopes_of(node.scope) if scope not in holders), node)
        if stage[node] and call not in calls:
            calls.add(call)
            name = str(call.op) if isinstance(call, Node) else op_name(call)
            layers[stage[node] - 1].then.append(name)
    return layers
