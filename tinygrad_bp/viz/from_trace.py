"""A traced graph as nodes of a tape, which is what the pictures are made from."""

from ..core import primitives as ops
from ..core.bundles import Compound, pick
from ..core.modes import Scope
from ..core.tape import Node
from ..core.trees import named_leaves
from ..graph import Graph, Var
from ..graph.var import assigned, stop_gradient


def as_nodes(graph: Graph) -> list[Node]:
    """The node of each output. They hold shapes and names, but no values."""
    outputs = graph.evaluate([_leaf(var, False) for var in graph.inputs], _call, _constant)
    names = [name for name, leaf in named_leaves(graph.results, "result") if isinstance(leaf, Var)]
    nodes = [node or _leaf(var, True) for node, var in zip(outputs, graph.outputs, strict=True)]
    for node, name in zip(nodes, names, strict=True):
        node.name = node.name or name
    return nodes


def _leaf(var: Var, is_fixed: bool) -> Node:
    node = Node(var, requires_grad=is_fixed)  # which is what gives it the look of a weight
    node.name, node.tensor = var.name, lambda: None
    return node


def _constant(var: Var) -> Node | None:
    """A single number goes into the title of the op that takes it."""
    if not var.shape and var.name is None:
        return None
    node = _leaf(var, is_fixed=True)
    node.name = var.name or "constant"
    return node


def _call(var: Var, parents: list) -> Node | None:
    is_copy = var.op is ops.astype and var.dtype == var.args[0].dtype
    if is_copy or var.op is stop_gradient or var.op is assigned:
        return parents[0]
    node = _leaf(var, is_fixed=False)
    node.op, node.params, node.parents = var.op, var.params, parents
    node.arrays = [None, *(arg.value for arg in var.args)]
    # A loop or a branch is one box, together with its results.
    if isinstance(var.op, Compound):
        node.scope = Scope(var.op.name, None, [parent for parent in parents if parent is not None])
    elif var.op is pick:
        node.scope = parents[0].scope
    return node
