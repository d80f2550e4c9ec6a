"""The numbers that a picture shows: values that backward has freed, and gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ..core import Tensor
from ..core.backward import backpropagate
from ..core.tape import Node, ancestors

Gradients = dict[Node, np.ndarray]


class StoredGradients(Gradients):
    """Those in `.grad`, which need not come from the result that is drawn."""


@contextmanager
def recomputed(results: Sequence[Tensor]) -> Iterator[None]:
    """Give a small graph its values back for a while, from the inputs that backward left it."""
    freed = [node for node in ancestors(*(t.node for t in results)) if is_freed(node)]
    try:
        for result in results:
            if result.node.inputs and result.node.parents:
                _compute_again(result)
        yield
    finally:
        for node in freed:
            node.arrays = None


@np.errstate(all="ignore")
def _compute_again(result: Tensor) -> None:
    nodes = [node for node in ancestors(result.node) if node.op is not None]
    inputs = iter(result.node.inputs or ())
    given = {
        node: [next(inputs) if p is None or p.op is None else None for p in node.parents]
        for node in reversed(nodes)
    }
    arrays: dict[Node | None, list] = {}
    for node in nodes:
        assert node.op is not None
        pairs = zip(node.parents, given[node], strict=True)
        args = [arrays[parent][0] if parent in arrays else array for parent, array in pairs]
        arrays[node] = [node.op.forward(*args, **node.params), *args]
    # A custom op may give something else this time, and then none of these numbers is true.
    if np.array_equal(arrays[result.node][0], result.data.numpy(), equal_nan=True):
        for node in nodes:
            node.arrays = arrays[node]


def is_freed(node: Node) -> bool:
    return node.op is not None and node.arrays is None


def fresh_gradients(results: Sequence[Tensor]) -> Gradients:
    """Those of the results' sum at every node, or none if the values are gone. `.grad` is left."""
    total: Gradients = {}
    nodes = set(ancestors(*(result.node for result in results)))
    if not any(map(is_freed, nodes)):
        for result in filter(lambda result: result.requires_grad, results):
            found = backpropagate(result.node, np.ones(result.shape, result.dtype), wanted=nodes)
            for node, gradient in found.items():
                total[node] = np.asarray(total[node] + gradient if node in total else gradient)
    return total


def _stored_gradients(result: Tensor) -> Gradients:
    nodes = (node for node in ancestors(result.node) if node.grad is not None)
    return StoredGradients({node: np.asarray(node.grad_value) for node in nodes})


def gradients_of_loss(loss: Tensor) -> Gradients:
    """Those of a new backward pass or, if the graph has been freed, those that are left."""
    if not loss.requires_grad:
        raise ValueError("there is no backward pass to draw: this Tensor does not require grad")
    own = fresh_gradients([loss])
    if own and loss.size != 1:
        raise ValueError(
            f"the backward pass starts from one number, not from shape {loss.shape}; draw the loss"
        )
    if found := own or _stored_gradients(loss):
        return found
    raise ValueError(
        "backward has freed this graph, and none of its gradients is left to show; "
        "draw it before calling backward"
    )


def gradients_after_backward(result: Tensor) -> Gradients:
    """Those that are left, and every other too if they all came from this one number."""
    left = _stored_gradients(result)
    if not left or result.size != 1:
        return left
    own = fresh_gradients([result])
    leaves = [node for node in own if node.op is None]
    agree = (n in left and np.array_equal(own[n], left[n], equal_nan=True) for n in leaves)
    return own | left if own and all(agree) else left
