"""Reverse mode: grad and vjp, on the tape of one run of a function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import primitives as ops
from ..core.modes import GRAD, enable_grad, no_grad
from ..core.tape import CLOCK, Node, ancestors, descendants
from ..core.tensor import Tensor, as_constant, as_tensor, gradients, passed_by_value
from ..core.trees import leaves, matching_leaves, tree_map
from .bodies import map_present, present, refill

Function = Callable[..., Any]
Argnums = int | Sequence[int]


class Linearization:
    """One run of `function(primal)`, which can be differentiated with respect to the primal."""

    def __init__(self, function: Function, primal: Any, has_aux: bool = False) -> None:
        self.began = next(CLOCK)
        self.primal = map_present(_fresh_input, primal)
        self.inputs = present(self.primal)
        with enable_grad():
            copies = list(map(_stand_in, present(primal), self.inputs))
            result = function(refill(self.primal, copies))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("with has_aux=True, the function must return a pair: (result, aux)")
        result, aux = result if has_aux else (result, None)
        result = map_present(as_tensor, result)
        self.outputs = present(result)
        for x in self.inputs:
            x.node.is_spent = x.node.op is None
        self._survey([t.node for t in leaves([result, aux]) if isinstance(t, Tensor)])
        self.result, self.aux = tree_map(self._release, (result, aux))

    def _survey(self, roots: list[Node]) -> None:
        """Find the nodes that depend on the inputs, and whether an outer derivative needs them."""
        seen = ancestors(*roots, since=self.began)  # older history cannot hold an input
        self.between = descendants([x.node for x in self.inputs], seen)
        # Results keep their graph only if an enclosing derivative may pass through them.
        self.nested = GRAD.get() and any(
            node.requires_grad and (node.time < self.began or node.op is None) and not node.is_spent
            for node in seen
        )

    def _release(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if self.nested:
            return value.copy()
        with no_grad():  # or the result would remember how it was computed
            return value.detach()

    def discard(self, index: int, live: Any) -> None:
        """Let only the live elements of an output pass gradients back."""
        if self.outputs[index].node in self.between:
            with enable_grad():
                self.outputs[index] = ops.where(live, self.outputs[index], 0)
            self.between.add(self.outputs[index].node)

    def pull_back(self, seeds: Sequence[Any], masks: dict | None = None) -> list[Tensor]:
        """The inputs' gradients, given one seed or None for each output."""
        pairs = [(y, g) for y, g in zip(self.outputs, seeds, strict=True) if g is not None]
        for y, seed in pairs:
            if np.shape(seed) != y.shape:
                raise ValueError(f"a seed or tangent has shape {np.shape(seed)}, not {y.shape}")
        pairs = [(y, seed) for y, seed in pairs if y.node in self.between]
        found: dict[Node, Tensor] = {}
        if pairs:
            create_graph = GRAD.get() and (self.nested or any(map(is_tracked, seeds)))
            root, seed, joints = _joined(pairs)
            wanted = {x.node for x in self.inputs}
            walk = {"within": self.between | joints, "wanted": wanted, "masks": masks}
            found = gradients(root, seed, create_graph, **walk)
        return [
            found[x.node] if x.node in found else as_constant(np.zeros, x.shape, x.dtype)
            for x in self.inputs
        ]


def _joined(pairs: list[tuple[Tensor, Any]]) -> tuple[Tensor, Any, set[Node]]:
    """One output and seed that stand for several, so that one walk serves; and the new nodes."""
    if len(pairs) == 1:
        return *pairs[0], set()
    with enable_grad():
        parts = [ops.reshape(y, shape=(y.size,)) for y, _ in pairs]
        root: Any = np.concatenate(parts)
    seed = np.concatenate([as_tensor(seed).ravel() for _, seed in pairs])
    return root, seed, {part.node for part in parts}


def is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _fresh_input(value: Any) -> Tensor:
    """Give an argument a node of its own, so that nested derivatives cannot confuse it."""
    if is_tracked(value) and GRAD.get():
        return value.copy()
    if not isinstance(value, int | float) and not hasattr(value, "__array__"):
        raise TypeError(
            "derivatives are taken with respect to numbers, arrays and Tensors, alone or in "
            f"lists, tuples and dicts, not a {type(value).__name__}"
        )
    return value.detach().requires_grad_() if isinstance(value, Tensor) else Tensor(value, True)


def _stand_in(given: Any, fresh: Tensor) -> Tensor:
    """A copy, which unlike a leaf may be updated in place. A number stays a number."""
    is_number = given._is_number if isinstance(given, Tensor) else np.isscalar(given)
    return passed_by_value(fresh) if is_number else fresh.copy()


def linearize(
    f: Function, argnums: Argnums, args: tuple, options: dict, aux: bool
) -> Linearization:
    positions = leaves(argnums)
    if not all(-len(args) <= i < len(args) for i in positions):
        raise TypeError(f"argnums={argnums} is out of range for {len(args)} positional arguments")
    if len({i % len(args) for i in positions}) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice")

    def with_chosen(chosen: Any) -> Any:
        full = list(args)
        values = [chosen] if isinstance(argnums, int) else chosen
        for i, value in zip(positions, values, strict=True):
            full[i] = value
        return f(*full, **options)

    return Linearization(with_chosen, tree_map(lambda i: args[i], argnums), aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the scalar f(...) and its gradient in the chosen arguments.

    An argument may be a number, an array, a Tensor, or lists, tuples and dicts of them. With
    `has_aux`, f returns (scalar, anything), and the result is ((scalar, anything), gradient).
    """

    @functools.wraps(f)
    def both(*args: Any, **options: Any) -> Any:
        run = linearize(f, argnums, args, options, has_aux)
        if not isinstance(run.result, Tensor) or run.result.size != 1:
            shape = tree_map(np.shape, run.result)
            raise TypeError(
                f"grad needs a scalar result, not shape {shape}; sum it, or use jacobian"
            )
        gradient = refill(run.primal, run.pull_back([as_constant(np.ones, run.result.shape)]))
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


def along(tree: Any, model: Any) -> list:
    """The seed or tangent for each array of `model`."""
    pairs = zip(matching_leaves(tree, model, "the seeds or tangents"), leaves(model), strict=True)
    return [given for given, leaf in pairs if leaf is not None]


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple:
    """Return f(*primals), and a function from a seed of that form to each primal's gradient."""
    run = Linearization(lambda args: f(*args), primals, has_aux)
    if not run.nested:  # the pullback outlives this call, and may be differentiated in its seed
        for node in run.between:
            node.is_spent = True

    def pull_back(seed: Any) -> tuple:
        return refill(run.primal, run.pull_back(along(seed, run.result)))

    return (run.result, pull_back, run.aux) if has_aux else (run.result, pull_back)
