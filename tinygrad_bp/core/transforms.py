"""Functions that turn a function into its derivative, as in JAX. They nest to any depth."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .modes import DIFFERENTIATING, GRAD, enable_grad, setting
from .tape import Node, ancestors
from .tensor import Tensor, as_tensor, gradients
from .trees import leaves, rebuild, tree_map

Function = Callable[..., Any]
Argnums = int | Sequence[int]


class _Recording:
    """One run of `function(primal)`, which can be differentiated with respect to the primal."""

    def __init__(self, function: Function, primal: Any, has_aux: bool = False) -> None:
        self.primal = tree_map(_fresh_input, primal)
        self.inputs: list[Tensor] = leaves(self.primal)
        self.nodes = [x.node for x in self.inputs]
        with enable_grad(), setting(DIFFERENTIATING, True):
            result = function(rebuild(self.primal, self.inputs))
        result, aux = result if has_aux else (result, None)
        result = tree_map(as_tensor, result)
        self.outputs: list[Tensor] = leaves(result)

        tensors = [t for t in leaves([result, aux]) if isinstance(t, Tensor)]
        self.between: set[Node] = set(self.nodes)
        # Results keep their graph only if an enclosing derivative may pass through them.
        self.nested = False
        for node in ancestors(*(t.node for t in tensors)):
            if any(parent in self.between for parent in node.parents):
                self.between.add(node)
            elif node.requires_grad and node.op is None and node not in self.between:
                self.nested = GRAD.get()
        self.result, self.aux = tree_map(self._release, (result, aux))

    def _release(self, value: Any) -> Any:
        return value.detach() if isinstance(value, Tensor) and not self.nested else value

    def pull_back(self, seeds: Sequence[Any]) -> list[Tensor]:
        """The inputs' gradients, given one seed or None for each output."""
        tracked_seed = any(isinstance(seed, Tensor) and seed.requires_grad for seed in seeds)
        create_graph = GRAD.get() and (self.nested or tracked_seed)
        totals: dict[Node, Tensor] = {}
        for output, seed in zip(self.outputs, seeds, strict=True):
            if seed is not None and output.node in self.between:
                found = gradients(
                    output, seed, create_graph, within=self.between, wanted=set(self.nodes)
                )
                for node, part in found.items():
                    totals[node] = totals[node] + part if node in totals else part
        return [
            totals[node] if node in totals else Tensor(np.zeros(node.shape, node.dtype))
            for node in self.nodes
        ]


def _fresh_input(value: Any) -> Tensor:
    """Give an argument a node of its own, so that nested derivatives cannot confuse it."""
    if not isinstance(value, Tensor):
        return Tensor(value, requires_grad=True)
    return value.copy() if value.requires_grad and GRAD.get() else value.detach().requires_grad_()


def _record(f: Function, argnums: Argnums, args: tuple, options: dict, aux: bool) -> _Recording:
    positions = leaves(argnums)
    if not all(-len(args) <= i < len(args) for i in positions):
        raise TypeError(f"argnums={argnums} is out of range for {len(args)} positional arguments")
    if len({i % len(args) for i in positions}) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice")

    def with_chosen(chosen: Any) -> Any:
        full = list(args)
        for i, value in zip(
            positions, [chosen] if isinstance(argnums, int) else chosen, strict=True
        ):
            full[i] = value
        return f(*full, **options)

    return _Recording(with_chosen, tree_map(lambda i: args[i], argnums), aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the scalar f(...) and its gradient in the chosen arguments.

    An argument may be a number, an array, a Tensor, or lists, tuples and dicts of them. With
    `has_aux`, f returns (scalar, anything), and the result is ((scalar, anything), gradient).
    """

    @functools.wraps(f)
    def both(*args: Any, **options: Any) -> Any:
        run = _record(f, argnums, args, options, has_aux)
        if not isinstance(run.result, Tensor) or run.result.size != 1:
            shape = tree_map(np.shape, run.result)
            raise TypeError(
                f"grad needs a scalar result, not shape {shape}; sum it, or use jacobian"
            )
        gradient = rebuild(run.primal, run.pull_back([np.ones(run.result.shape)]))
        return ((run.result, run.aux) if has_aux else run.result), gradient

    return both


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the gradient function of a scalar f. With `has_aux` it gives (gradient, anything)."""
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f)
    def gradient(*args: Any, **options: Any) -> Any:
        value, result = both(*args, **options)
        return (result, value[1]) if has_aux else result

    return gradient


def _matching(tree: Any, model: Any) -> list:
    """The leaves of `tree` in the order of `model`'s, whatever the order of its dict keys."""
    if not isinstance(model, dict | list | tuple):
        return [tree]
    if len(tree) != len(model):
        raise ValueError(f"expected {len(model)} seeds or tangents here, but got {len(tree)}")
    keys = model if isinstance(model, dict) else range(len(model))
    return [leaf for key in keys for leaf in _matching(tree[key], model[key])]


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """Return f(*primals), and a function from a seed of that form to each primal's gradient."""
    run = _Recording(lambda args: f(*args), primals)
    return run.result, lambda seed: rebuild(run.primal, run.pull_back(_matching(seed, run.result)))


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Return f(*primals), and its derivative in the direction of the tangents."""
    run = _Recording(lambda args: f(*args), tuple(primals))
    nested = run.nested
    # The pullback is linear in its seed, so its own pullback is the forward derivative.
    run.nested = True
    ones = [np.ones(y.shape, y.dtype if y.dtype.kind == "f" else float) for y in run.outputs]
    directions = _matching(tangents, run.primal)
    slopes = _Recording(run.pull_back, ones).pull_back(directions)
    if not nested and not any(isinstance(v, Tensor) and v.requires_grad for v in directions):
        slopes = [slope.detach() for slope in slopes]
    return run.result, rebuild(run.result, slopes)


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """Return a function that gives d f / d argument, of shape f's shape + the argument's."""

    def blocks(run: _Recording, y: Tensor) -> Any:
        rows = []
        for element in range(y.size):
            seed = np.zeros(y.shape)
            seed.flat[element] = 1
            first = [output is y for output in run.outputs].index(True)
            seeds = [seed if i == first else None for i in range(len(run.outputs))]
            rows.append(run.pull_back(seeds))
        stacks = [
            np.stack([row[i] for row in rows]) if rows else Tensor(np.zeros(0, x.dtype))
            for i, x in enumerate(run.inputs)
        ]
        pairs = zip(stacks, run.inputs, strict=True)
        return rebuild(run.primal, [stack.reshape(y.shape + x.shape) for stack, x in pairs])

    @functools.wraps(f)
    def derivative(*args: Any, **options: Any) -> Any:
        run = _record(f, argnums, args, options, False)
        return rebuild(run.result, [blocks(run, y) for y in run.outputs])

    return derivative


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """Return a function that gives all the second derivatives of f."""
    return jacobian(jacobian(f, argnums), argnums)
