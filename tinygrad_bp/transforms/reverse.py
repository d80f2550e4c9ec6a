"""Functions that turn a function into its derivative, as in JAX. They nest to any depth."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.modes import DIFFERENTIATING, GRAD, enable_grad, setting
from ..core.primitives import PRIMITIVES
from ..core.tape import CLOCK, Node, ancestors
from ..core.tensor import Tensor, as_tensor, gradients
from ..core.trees import leaves, tree_map
from .batching import replay

Function = Callable[..., Any]
Argnums = int | Sequence[int]

# Nodes that require grad only for the sake of a recording that has ended.
_SPENT: weakref.WeakSet[Node] = weakref.WeakSet()


_FEWEST_STACKED = 4  # for fewer rows of a Jacobian, a backward pass for each is quicker
_STACKED_ELEMENTS = 1 << 20  # in any one array of a stacked backward pass


class _Recording:
    """One run of `function(primal)`, which can be differentiated with respect to the primal."""

    def __init__(self, function: Function, primal: Any, has_aux: bool = False) -> None:
        self.began = next(CLOCK)
        self.primal = _map_arrays(_fresh_input, primal)
        self.inputs = _arrays(self.primal)
        with enable_grad(), setting(DIFFERENTIATING, True):
            # Copies, which unlike leaves may be updated with `+=`.
            result = function(_map_arrays(Tensor.copy, self.primal))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux=True, the function must return a pair: (result, aux)")
        result, aux = result if has_aux else (result, None)
        result = _map_arrays(as_tensor, result)
        self.outputs = _arrays(result)
        _SPENT.update(x.node for x in self.inputs if x.node.op is None)
        self._survey([t.node for t in leaves([result, aux]) if isinstance(t, Tensor)])
        self.result, self.aux = tree_map(self._release, (result, aux))

    def _survey(self, roots: list[Node]) -> None:
        """Find the nodes that depend on the inputs, and whether an outer derivative needs them."""
        seen = ancestors(*roots, since=self.began)  # older history cannot hold an input
        self.between = {x.node for x in self.inputs}
        for node in seen:
            if not self.between.isdisjoint(node.parents):
                self.between.add(node)
        # Results keep their graph only if an enclosing derivative may pass through them.
        self.nested = GRAD.get() and any(
            node.requires_grad
            and (node.time < self.began or node.op is None)
            and node not in _SPENT
            for node in seen
        )

    def _release(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.copy() if self.nested else value.detach()

    def pull_back(self, seeds: Sequence[Any]) -> list[Tensor]:
        """The inputs' gradients, given one seed or None for each output."""
        pairs = [(y, g) for y, g in zip(self.outputs, seeds, strict=True) if g is not None]
        for y, seed in pairs:
            if np.shape(seed) != y.shape:
                raise ValueError(f"a seed or tangent has shape {np.shape(seed)}, not {y.shape}")
        pairs = [(y, seed) for y, seed in pairs if y.node in self.between]
        found: dict[Node, Tensor] = {}
        if pairs:
            create_graph = GRAD.get() and (self.nested or any(map(_is_tracked, seeds)))
            root, seed, joints = _joined(pairs)
            wanted = {x.node for x in self.inputs}
            found = gradients(root, seed, create_graph, within=self.between | joints, wanted=wanted)
        return [
            found[x.node] if x.node in found else Tensor(np.zeros(x.shape, x.dtype))
            for x in self.inputs
        ]


def _joined(pairs: list[tuple[Tensor, Any]]) -> tuple[Tensor, Any, set[Node]]:
    """One output and seed that stand for several, so that one walk serves; and the new nodes."""
    if len(pairs) == 1:
        return *pairs[0], set()
    with enable_grad():
        parts = [y.ravel() for y, _ in pairs]
        root: Any = np.concatenate(parts)
    seed = np.concatenate([as_tensor(seed).ravel() for _, seed in pairs])
    return root, seed, {part.node for part in parts}


def _map_arrays(function: Function, tree: Any) -> Any:
    """As in JAX, None is a gap in a tree, such as a missing bias, and stays None."""
    return tree_map(lambda leaf: None if leaf is None else function(leaf), tree)


def _arrays(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if leaf is not None]


def _refill(tree: Any, arrays: list) -> Any:
    supply = iter(arrays)
    return _map_arrays(lambda _: next(supply), tree)


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _fresh_input(value: Any) -> Tensor:
    """Give an argument a node of its own, so that nested derivatives cannot confuse it."""
    if _is_tracked(value) and GRAD.get():
        return value.copy()
    if not isinstance(value, int | float) and not hasattr(value, "__array__"):
        raise TypeError(
            "derivatives are taken with respect to numbers, arrays and Tensors, alone or in "
            f"lists, tuples and dicts, not a {type(value).__name__}"
        )
    return value.detach().requires_grad_() if isinstance(value, Tensor) else Tensor(value, True)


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
        gradient = _refill(run.primal, run.pull_back([np.ones(run.result.shape)]))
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
        return [] if model is None else [tree]
    keys = _keys(model)
    if not isinstance(tree, dict | list | tuple) or set(_keys(tree)) != set(keys):
        raise ValueError(f"the seeds or tangents need a {type(model).__name__} with entries {keys}")
    return [leaf for key in keys for leaf in _matching(tree[key], model[key])]


def _keys(branch: dict | list | tuple) -> list:
    return list(branch if isinstance(branch, dict) else range(len(branch)))


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple:
    """Return f(*primals), and a function from a seed of that form to each primal's gradient."""
    run = _Recording(lambda args: f(*args), primals, has_aux)
    if not run.nested:  # the pullback outlives this call, and may be differentiated in its seed
        _SPENT.update(run.between)

    def pull_back(seed: Any) -> tuple:
        return _refill(run.primal, run.pull_back(_matching(seed, run.result)))

    return (run.result, pull_back, run.aux) if has_aux else (run.result, pull_back)


def jvp(f: Function, primals: Sequence, tangents: Sequence, has_aux: bool = False) -> tuple:
    """Return f(*primals), and its derivative in the direction of the tangents."""
    if not isinstance(primals, tuple | list):
        raise TypeError("jvp takes a tuple of primals and one of tangents: jvp(f, (x,), (v,))")
    run = _Recording(lambda args: f(*args), primals, has_aux)
    directions = _matching(tangents, run.primal)
    keep_graph = run.nested or any(map(_is_tracked, directions))
    # The pullback is linear in its seed, so its own pullback is the forward derivative.
    ones = [np.ones(y.shape, y.dtype if y.dtype.kind == "f" else float) for y in run.outputs]
    transposed = _Recording(run.pull_back, ones)
    transposed.nested = keep_graph
    slopes = _refill(run.result, transposed.pull_back(directions))
    return (run.result, slopes, run.aux) if has_aux else (run.result, slopes)


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives d f / d argument, of shape f's shape + the argument's."""

    def blocks(run: _Recording, position: int) -> Any:
        y, rows = run.outputs[position], _rows(run, position)
        stacks = [
            np.concatenate([row[i] for row in rows]) if rows else Tensor(np.zeros(0, x.dtype))
            for i, x in enumerate(run.inputs)
        ]
        pairs = zip(stacks, run.inputs, strict=True)
        return _refill(run.primal, [stack.reshape(y.shape + x.shape) for stack, x in pairs])

    @functools.wraps(f)
    def derivative(*args: Any, **options: Any) -> Any:
        run = _record(f, argnums, args, options, has_aux)
        result = _refill(run.result, [blocks(run, i) for i in range(len(run.outputs))])
        return (result, run.aux) if has_aux else result

    return derivative


def _rows(run: _Recording, position: int) -> list[list[Tensor]]:
    """The gradients of each element of one output, in blocks that have a stack for each input."""
    y = run.outputs[position]

    def pull_back(seed: Any) -> list[Tensor]:
        return run.pull_back([seed if i == position else None for i in range(len(run.outputs))])

    def seeds(first: int, count: int) -> np.ndarray:
        count = min(count, y.size - first)
        return np.eye(count, y.size, first, y.dtype).reshape(count, *y.shape)

    # A custom rule may do anything with its seed, so it gets them one by one.
    custom = any(node.op not in PRIMITIVES for node in run.between if node.op is not None)
    if custom or y.size < _FEWEST_STACKED or y.node not in run.between:
        return [[g[None] for g in pull_back(seeds(i, 1)[0])] for i in range(y.size)]

    seed = Tensor(np.zeros(y.shape, y.dtype), requires_grad=True)
    with enable_grad():
        results = pull_back(seed)
    nodes = {seed.node: None}
    for node in ancestors(*(g.node for g in results), since=seed.node.time):
        if not nodes.keys().isdisjoint(node.parents):
            nodes[node] = None
    count = max(1, _STACKED_ELEMENTS // max(math.prod(node.shape) for node in nodes))
    blocks: list[list] = []
    for first in range(0, y.size, count):
        stacks = replay(list(nodes), block := Tensor(seeds(first, count)), run.nested)
        # An input that this output does not depend on has one gradient, zero, for every seed.
        blocks.append(
            [
                stacks[g.node] if g.node in stacks else np.broadcast_to(g, (len(block), *g.shape))
                for g in results
            ]
        )
    return blocks


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives all the second derivatives of f."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
