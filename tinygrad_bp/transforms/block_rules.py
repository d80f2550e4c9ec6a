"""What the rules of ops that hold a graph share: passing gradients and tangents through it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor
from ..core import primitives as ops
from ..core.bundles import Seed
from ..core.tape import Node
from ..core.tensor import wrap
from ..graph import Graph, Var
from .batching import Batched
from .block_calls import Tensors
from .bodies import map_present
from .forward import push_forward
from .reverse import Linearization


def float_positions(variables: Sequence[Any]) -> list[int]:
    return [i for i, var in enumerate(variables) if var.dtype.kind == "f"]


def _linearized(graph: Graph, inputs: Tensors, chosen: Sequence[int]) -> Linearization:
    def of_chosen(values: Tensors) -> Tensors:
        replaced = dict(zip(chosen, values, strict=True))
        return graph.apply([replaced.get(i, tensor) for i, tensor in enumerate(inputs)])

    return Linearization(of_chosen, [inputs[i] for i in chosen])


def pull_through(
    graph: Graph, inputs: Tensors, chosen: Sequence[int], seeds: Mapping[int, Seed]
) -> list[Seed]:
    """The gradients of the chosen inputs, with their masks, given seeds for some outputs."""
    run = _linearized(graph, inputs, chosen)
    for index, seed in seeds.items():
        if seed.live is not None:
            run.discard(index, seed.live)
    masks: dict[Node, Any] = {}
    given = [seeds[i].gradient if i in seeds else None for i in range(len(run.outputs))]
    gradients = run.pull_back(given, masks)
    lives = [masks[x.node] if x.node in masks else filled_like(x, False) for x in run.inputs]
    return [
        Seed(g, live if live is None else as_tensor(live))
        for g, live in zip(gradients, lives, strict=True)
    ]


def push_through(graph: Graph, inputs: Tensors, tangents: Sequence[Any]) -> tuple[Tensors, Tensors]:
    """The outputs and their tangents, given a tangent or None for each input."""
    chosen = [i for i, tangent in enumerate(tangents) if tangent is not None]
    run = _linearized(graph, inputs, chosen)
    return run.result, push_forward(run, [tangents[i] for i in chosen])


def on_tensors(rule: Callable[..., Sequence]) -> Callable[..., Sequence]:
    """Let a rule that is written for Tensors serve a backward or forward pass on bare arrays."""

    def either(given: Any, out: Any, *args: Array, **params: Any) -> Sequence:
        if isinstance(out, Tensor):
            return rule(given, out, *args, **params)
        results = rule(map_present(wrap, given), out, *map(wrap, args), **params)
        return map_present(lambda result: result.value, results)

    return either


def wanted_positions(out: Any, args: Sequence[Tensor]) -> list[int]:
    """The arguments that may need gradients. Bare arrays do not tell."""
    is_known = isinstance(out, Tensor)
    return [i for i in float_positions(args) if args[i].requires_grad or not is_known]


def zeros_like(like: Tensor | Var) -> Tensor:
    return ops.broadcast_to(Tensor(np.zeros((), like.dtype)), shape=like.shape)


def filled_like(like: Tensor | Var, truth: bool) -> Tensor:
    return ops.broadcast_to(Tensor(truth), shape=like.shape)


def mask_of(seed: Seed) -> Tensor:
    return filled_like(seed.gradient, True) if seed.live is None else seed.live


def scattered(values: Sequence[Any], positions: Sequence[int], count: int) -> list:
    """A list with the values at these positions, and None elsewhere."""
    placed = dict(zip(positions, values, strict=True))
    return [placed.get(i) for i in range(count)]


def from_active_examples(inputs: Sequence[Batched], is_active: Tensor) -> list[Batched]:
    """Idle examples borrow an active one's inputs, and so cause no NaN or error of their own."""
    rows = ops.select(is_active, np.arange(len(is_active)), is_active.argmax())
    return [Batched(ops.gather(x.value, rows), True) if x.is_mapped else x for x in inputs]


def per_example(condition: Tensor, stack: Tensor) -> Tensor:
    """One truth value for each example, shaped to broadcast against a stack."""
    return condition.reshape(len(condition), *[1] * (stack.ndim - 1))
