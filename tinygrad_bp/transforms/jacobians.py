"""Whole Jacobians, from many basis vectors at a time."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ..core import Tensor, as_constant
from ..core.custom import CustomOp
from ..functions.shapes import moveaxis
from .batching import Batched, apply_batched
from .bodies import Example, refill, trace_body
from .forward import push_forward
from .reverse import Argnums, Function, Linearization, linearize

_FEWEST_STACKED = 4  # for fewer basis vectors, a pass for each is quicker
_STACKED_ELEMENTS = 1 << 20  # in any one array of a stacked pass

Mode = Literal["forward", "reverse", "cheaper"]


def jacfwd(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """`jacobian`, at the cost of a pass for each element of the arguments."""
    return _jacobian(f, argnums, has_aux, "forward")


def jacrev(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """`jacobian`, at the cost of a pass for each element of the result."""
    return _jacobian(f, argnums, has_aux, "reverse")


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives d f / d argument, of shape f's shape + the argument's."""
    return _jacobian(f, argnums, has_aux, "cheaper")


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives all the second derivatives of f."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def _jacobian(f: Function, argnums: Argnums, has_aux: bool, mode: Mode) -> Function:
    @functools.wraps(f)
    def derivative(*args: Any, **options: Any) -> Any:
        run = linearize(f, argnums, args, options, has_aux)
        _require_memory(run)
        is_forward = mode == "forward" or (mode == "cheaper" and _forward_is_better(run))
        blocks = _by_columns(run) if is_forward else _by_rows(run)
        result = refill(run.result, [refill(run.primal, row) for row in blocks])
        return (result, run.aux) if has_aux else result

    return derivative


def _size(tensors: list[Tensor]) -> int:
    return sum(tensor.size for tensor in tensors)


def _forward_is_better(run: Linearization) -> bool:
    nodes = [node for node in run.between if node.op is not None]
    if any(node.params.get("length", 0) is None for node in nodes):  # a while_loop has no other
        return True
    # A custom rule need not work on Tensors, and forward mode may have to transpose it.
    has_custom_op = any(isinstance(node.op, CustomOp) for node in nodes)
    return _size(run.inputs) < _size(run.outputs) and not has_custom_op


def _require_memory(run: Linearization) -> None:
    size = _size(run.outputs) * sum(x.size * x.dtype.itemsize for x in run.inputs)
    needed = 2 * size  # its blocks, and the whole
    if needed < 1 << 28:
        return
    try:
        np.empty(needed, np.uint8)  # untouched, and so free
        if needed > _physical_memory():
            raise MemoryError
    except (MemoryError, ValueError):
        raise MemoryError(
            f"a Jacobian of {_size(run.outputs):,} by {_size(run.inputs):,} needs "
            f"{needed / 2**30:,.1f} GiB of memory; take its products with jvp or vjp instead"
        ) from None


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):  # on Windows, which refuses to allocate more by itself
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def _by_rows(run: Linearization) -> list[list[Tensor]]:
    """A block for each output and each input."""
    blocks = []
    for y in run.outputs:

        def pull(seed: Any, y: Tensor = y) -> list[Tensor]:
            return run.pull_back(_only(seed, y, run.outputs))

        pairs = zip(_on_basis(run, y, pull), run.inputs, strict=True)
        blocks.append([stack.reshape(y.shape + x.shape) for stack, x in pairs])
    return blocks


def _by_columns(run: Linearization) -> list[list[Tensor]]:
    blocks: list[list[Tensor]] = [[] for _ in run.outputs]
    for x in run.inputs:

        def push(tangent: Any, x: Tensor = x) -> list[Tensor]:
            return push_forward(run, _only(tangent, x, run.inputs), is_basis=True)

        for row, stack, y in zip(blocks, _on_basis(run, x, push), run.outputs, strict=True):
            row.append(moveaxis(stack, 0, -1).reshape(y.shape + x.shape).astype(x.dtype))
    return blocks


def _only(vector: Any, chosen: Tensor, tensors: list[Tensor]) -> list:
    """The vector in the place of one Tensor. One that is there twice gets it once."""
    place = next(i for i, tensor in enumerate(tensors) if tensor is chosen)
    return [vector if i == place else None for i in range(len(tensors))]


def _basis(shape: tuple, dtype: np.dtype, first: int, count: int) -> np.ndarray:
    return np.eye(count, math.prod(shape), first, dtype).reshape(count, *shape)


def _on_basis(run: Linearization, space: Tensor, linear: Callable[[Any], list]) -> list[Any]:
    """A linear map's results for each basis vector of a Tensor's shape, stacked."""

    def basis(first: int, count: int) -> Tensor:
        return as_constant(_basis, space.shape, space.dtype, first, min(count, space.size - first))

    if not space.size:
        return [y[None][:0] for y in linear(np.zeros(space.shape, space.dtype))]
    # A custom rule may do anything with its seed, so it gets them one by one.
    if space.size < _FEWEST_STACKED or any(isinstance(n.op, CustomOp) for n in run.between):
        results = [linear(basis(i, 1).reshape(space.shape)) for i in range(space.size)]
        return [np.stack(column) for column in zip(*results, strict=True)]

    form = space.shape, space.dtype
    body = trace_body(linear, [Example(*form, lambda: _basis(*form, 0, 1)[0], False)])
    graph = body.graph(body.results)
    stacked = set(body.arguments)
    for var in graph.nodes:
        if not stacked.isdisjoint(var.args):
            stacked.add(var)
    largest = max(math.prod(var.shape) for var in stacked)
    count = max(1, _STACKED_ELEMENTS // largest)
    captured = [Batched(tensor, False) for tensor in body.captured]
    blocks = []
    for first in range(0, space.size, count):
        vectors = basis(first, count)
        outputs = apply_batched(graph, [*captured, Batched(vectors, True)])
        blocks.append([output.stack(len(vectors)) for output in outputs])
    return [np.concatenate(column) for column in zip(*blocks, strict=True)]
