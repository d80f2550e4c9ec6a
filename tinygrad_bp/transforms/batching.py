"""Running a recorded backward pass again, on a whole stack of seeds at once."""

from collections.abc import Sequence

from ..core import primitives as ops
from ..core.op import Array
from ..core.tape import Node
from ..core.tensor import Tensor, lift, wrap
from ..functions.basics import concatenate, matmul


def replay(nodes: Sequence[Node], seeds: Tensor, keep_graph: bool) -> dict[Node, Tensor]:
    """Recompute nodes, in order, with `seeds` in place of the first. Results get a leading axis."""
    stacks = {nodes[0]: seeds}
    for node in nodes[1:]:
        assert node.arrays is not None
        args = []
        for parent, array in zip(node.parents, node.arrays[1:], strict=True):
            if parent in stacks:
                args.append(stacks[parent])
            elif parent is not None:
                args.append(lift(array, parent) if keep_graph else wrap(array))
            else:
                args.append(array)
        stacks[node] = _stacked(node, args, [p in stacks for p in node.parents], len(seeds))
    return stacks


def _stacked(node: Node, args: list[Array], is_stack: list[bool], count: int) -> Tensor:
    """One op of a backward pass. Those are linear in the seed, so few kinds can occur."""
    op, params, x, shape = node.op, node.params, args[0], (count, *node.shape)
    assert op is not None
    if op is ops.reshape:
        return x.reshape(shape)
    if op is ops.transpose:
        return x.transpose(0, *(axis + 1 for axis in params["axes"]))
    if op is ops.reduce_sum:
        return x.sum([axis + 1 for axis in params["axis"]], keepdims=params["keepdims"])
    if op is ops.slice_:
        return op(x, key=(slice(None), *params["key"]))
    if op is ops.unslice:
        return op(x, key=(slice(None), *params["key"]), shape=shape)
    if op in (ops.gather, ops.scatter_add):  # these index leading axes, so the stack's goes last
        options = {"shape": (*node.shape, count)} if params else {}
        moved = op(x.transpose(*range(1, x.ndim), 0), *args[1:], **options)
        return moved.transpose(-1, *range(moved.ndim - 1))
    if op is ops.concatenate:
        parts = [
            ops.broadcast_to(part, shape=(count, *part.shape[stacked:]))
            for part, stacked in zip(args, is_stack, strict=True)
        ]
        return concatenate(parts, params["axis"] + 1)

    # The rest broadcast, so the stack's axis must stand before all of the result's.
    args = [
        arg.reshape(count, *[1] * (len(shape) - arg.ndim), *arg.shape[1:]) if stacked else arg
        for arg, stacked in zip(args, is_stack, strict=True)
    ]
    if op is ops.broadcast_to:
        return op(*args, shape=shape)
    if op is ops.matmul:  # with the stack on the left, one product may serve all of it
        return matmul(*args) if is_stack[0] else matmul(args[1].mT, args[0].mT).mT
    return op(*args, **params)
