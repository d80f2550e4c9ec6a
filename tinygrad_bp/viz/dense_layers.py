"""Finding a Module's dense layers on the tape of one row.

The tape tells what the attributes cannot: the order of the layers, which way round each matrix
lies, and whether anything skips a layer.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..core import Tensor
from ..core import primitives as ops
from ..core.modes import Scope, scopes_of
from ..core.tape import Node, ancestors
from .example import Example
from .from_tape import op_name
from .step_graph import is_repeat


@dataclass
class Layer:
    product: Node  # whose gradient is the layer's delta
    inputs: np.ndarray  # the row that it was given
    weight: np.ndarray  # (inputs, outputs)
    bias: np.ndarray | None = None
    total: Node | None = None  # the product with the bias added
    then: list[str] = field(default_factory=list)  # the activation, and whatever else follows
    first: list[str] = field(default_factory=list)  # what is done to the network's input


def dense_layers(example: Example) -> list[Layer]:
    """The layers from the input to the output, or none if they are not one plain, dense chain."""
    x, (output, *other_outputs) = example.x, example.outputs
    if other_outputs:
        return []
    stage = {x.node: 0}  # for each node that depends on x, the number of layers before it
    layers: list[Layer] = []
    sums: set[Node] = set()  # nodes that hold a layer's product, with nothing applied to it yet
    others: list[Node] = []
    ones: dict[Node | None, int] = {}  # where a node has had a column of ones added

    uses = _uses_before(output)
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
            layer = Layer(node, np.ravel(node.arrays[1]), fixed[0])
            if (row := ones.get(sources[0])) is not None:
                weight = np.delete(fixed[0], row, 0)
                layer = Layer(node, np.delete(layer.inputs, row), weight, fixed[0][row])
            layers.append(layer)
            sums.add(node)
        elif node.op is ops.concatenate and [np.ravel(a).tolist() for a in fixed] == [[1]]:
            if len(sources) > 1:
                return []
            ones[node] = -1 if fed[0] else 0
        elif node.op is ops.reshape or node.op is ops.astype:
            if sources[0] in sums:
                sums.add(node)
        elif fixed and sources[0] in sums and _adds_bias(node, x) and layers[-1].bias is None:
            layers[-1].bias = np.ravel(np.broadcast_to(fixed[0], node.shape))
            layers[-1].total = node
        elif node.op.kind == "elementwise" or node.op in (ops.reduce_sum, ops.reduce_max):
            others.append(node)
        else:
            return []  # it may move values from one neuron to another
        stage[node] = len(layers)
        if uses[node] > 1:
            sums.discard(node)  # what is added to it in just one use is no bias

    widths = [x.size] + [layer.weight.shape[1] for layer in layers]
    if not layers or [layer.weight.shape[0] for layer in layers] + [output.size] != widths:
        return []
    for name, node in _calls_of(others, layers):
        (layers[stage[node] - 1].then if stage[node] else layers[0].first).append(name)
    return layers


def _adds_bias(node: Node, x: Tensor) -> bool:
    """A Tensor with no gradient that is newer than the input may have been detached from it."""
    return node.op is ops.add and all(parent.time <= x.node.time for parent in node.frozen)


def _calls_of(nodes: list[Node], layers: list[Layer]) -> Iterator[tuple[str, Node]]:
    """The name and first node of each function, Module or lone op that these nodes make up."""
    enclosing = {scope for layer in layers for scope in scopes_of(layer.product.scope)}
    calls: set[Scope | Node] = set()
    for node in nodes:
        scopes = (scope for scope in scopes_of(node.scope) if not is_repeat(scope))
        call = next((scope for scope in scopes if scope not in enclosing), node)
        if call not in calls:
            calls.add(call)
            yield str(call.op) if isinstance(call, Node) else op_name(call), node


def _uses_before(result: Tensor) -> Counter[Node | None]:
    return Counter(parent for node in ancestors(result.node) for parent in node.parents)


def reuse_weights(layers: list[Layer], loss: Tensor) -> bool:
    """Whether a weight has a second use, as in a tied autoencoder or in a penalty."""
    uses = _uses_before(loss)
    matrices = filter(None, (layer.product.parents[1] for layer in layers))
    return any(uses[node] > 1 for node in ancestors(*matrices))


def name_neurons(layers: list[Layer], output: Node) -> None:
    """Call each layer's sums z and its activations a, as the picture of its neurons does."""
    activations = [*(layer.product.parents[0] for layer in layers[1:]), output]
    for i, (layer, a) in enumerate(zip(layers, activations, strict=True), 1):
        for letter, node in ("z", layer.total or layer.product), ("a", a):
            if node is not None and node.name is None:
                node.name = f"{letter}{i}"
