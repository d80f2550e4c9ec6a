"""Finding a Module's dense layers, by running it on one row and reading the tape.

The tape tells what the attributes cannot: the order of the layers, which way round each matrix
lies, and whether anything skips a layer.
"""

from dataclasses import dataclass, field

import numpy as np

from ..core import Shape, Tensor, enable_grad
from ..core import primitives as ops
from ..core.modes import Scope
from ..core.tape import Node, ancestors
from ..nn import Module


@dataclass
class Layer:
    weight: np.ndarray  # (inputs, outputs)
    bias: np.ndarray | None = None
    then: list[str] = field(default_factory=list)  # the activation, and whatever else follows


def run_on_example(module: Module, shape: Shape | None = None) -> tuple[Tensor, Tensor]:
    """An input, and what the module makes of it in eval mode, which changes none of its state.

    Without a shape, the input is one row, as wide as a weight matrix suggests.
    """
    sides = [n for p in module.parameters() if p.ndim == 2 for n in p.shape]
    # One narrower serves a network that adds a column of ones.
    guesses = [(1, width) for n in sides for width in (n, n - 1) if width]
    modes = [(part, part.training) for part in module.modules()]
    failure = None
    try:
        module.eval()
        for guess in dict.fromkeys(guesses) if shape is None else [shape]:
            x = Tensor(np.full(guess, 0.5), requires_grad=True, name="x")
            try:
                with enable_grad(), np.errstate(all="ignore"):
                    output = module(x)
            except (ValueError, TypeError, IndexError) as error:
                if shape is not None:
                    raise ValueError(f"the model fails on shape {shape}: {error}") from error
                failure = failure or error
            else:
                if isinstance(output, Tensor):
                    return x, output
    finally:
        for part, training in modes:
            part.training = training
    raise ValueError(
        f"found no input from which this {type(module).__name__} makes one Tensor; "
        "run it yourself and draw the result, as in tb.draw(model(x))"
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
            name = str(call.op) if isinstance(call, Node) else called(call)
            layers[stage[node] - 1].then.append(name)
    return layers


def scopes_of(scope: Scope | None) -> list[Scope]:
    """A call and those round it, outermost first."""
    chain = []
    while scope is not None:
        chain.append(scope)
        scope = scope.parent
    return chain[::-1]


def called(scope: Scope) -> str:
    return scope.owner if isinstance(scope.owner, str) else type(scope.owner).__name__
