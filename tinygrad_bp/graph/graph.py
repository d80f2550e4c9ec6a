"""Graph: a pure function of arrays, as a list of primitive calls."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_tensor
from ..core.operands import NUMBERS
from ..core.tensor import wrap
from ..core.trees import leaves, matching_leaves, named_leaves, structure, tree_map
from ..purity import TraceError
from ..purity.places import is_same
from ..purity.trust import is_plain
from .printing import as_numpy_code
from .var import Var, needed


class Graph:
    """Call it as you would the function that was traced, on arrays or Tensors of the same shapes.

    `arguments` and `results` are trees. Their Vars are the inputs and outputs, and any other leaf
    is fixed. Graphs that compute alike are equal.
    """

    def __init__(self, arguments: Any, results: Any, name: str = "graph") -> None:
        self.arguments, self.results, self.name = arguments, results, name
        self.inputs = [leaf for leaf in leaves(arguments) if isinstance(leaf, Var)]
        self.outputs = [leaf for leaf in leaves(results) if isinstance(leaf, Var)]
        everything = needed(self.outputs, known=set(self.inputs))
        self.constants = [var for var in everything if var.op is None]
        self.nodes = [var for var in everything if var.op is not None]

    def __call__(self, *args: Any) -> Any:
        given = matching_leaves(args, self.arguments, f"the arguments of {self.name}")
        expected = named_leaves(self.arguments, "argument")
        pairs = [(leaf, value, path) for (path, leaf), value in zip(expected, given, strict=True)]
        tensors = [_fitted(*pair) for pair in pairs if isinstance(pair[0], Var)]
        for leaf, value, path in pairs:
            if not isinstance(leaf, Var) and not is_same(value, leaf):
                raise ValueError(f"{path} was fixed at {leaf!r} by the trace, and is now {value!r}")
        outputs = iter(self.apply(tensors))
        return tree_map(lambda x: next(outputs) if isinstance(x, Var) else x, self.results)

    def apply(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, as Tensors that have been recorded as any others are."""
        outputs = self.evaluate(tensors, _recorded, as_constant=as_operand)
        # Each is a Tensor of its own, so that updating it updates nothing else.
        seen = set(self.inputs)
        for i, var in enumerate(self.outputs):
            if var in seen:
                outputs[i] = outputs[i].copy()
            seen.add(var)
        return outputs

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """The outputs, as bare arrays."""
        return self.evaluate(arrays, computed)

    def evaluate(
        self,
        inputs: Sequence[Any],
        step: Callable[[Var, list], Any],
        as_constant: Callable[[Var], Any] = lambda var: var.value,
    ) -> list:
        """Work through the graph with `step(var, args)`, keeping values only while they are due."""
        values = dict(zip(self.inputs, inputs, strict=True))
        values.update((var, as_constant(var)) for var in self.constants)
        for var, last_used in zip(self.nodes, self._last_uses, strict=True):
            values[var] = step(var, [values[arg] for arg in var.args])
            for arg in last_used:
                del values[arg]
        return [values[var] for var in self.outputs]

    @functools.cached_property
    def _last_uses(self) -> list[set[Var]]:
        later, last_uses = set(self.outputs), []
        for var in reversed(self.nodes):
            last_uses.append(set(var.args) - later)
            later.update(var.args)
        return last_uses[::-1]

    @functools.cached_property
    def _form(self) -> Hashable:
        number = {var: i for i, var in enumerate([*self.inputs, *self.constants, *self.nodes])}

        def describe(leaf: Any) -> Hashable:
            return number[leaf] if isinstance(leaf, Var) else frozen(leaf)

        return (
            structure((self.arguments, self.results), describe),
            *((var.shape, var.dtype) for var in self.inputs),
            *(frozen(var.value) for var in self.constants),
            *((var.op, frozen(var.params), *map(number.get, var.args)) for var in self.nodes),
        )

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._form)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._form == other._form

    def __str__(self) -> str:
        return as_numpy_code(self.name, self.arguments, self.results)

    def __repr__(self) -> str:
        return f"<Graph {self.name}: {self.inputs} -> {self.outputs}, {len(self.nodes)} ops>"


def computed(var: Var, args: list[Array]) -> Array:
    assert var.op is not None
    value = var.op.forward(*args, **var.params)
    if var.op.infer is None and (value.shape, value.dtype) != (var.shape, var.dtype):
        raise TraceError(f"the shape or dtype of {var.op}'s result depends on its input's values")
    return value


def _recorded(var: Var, args: list[Any]) -> Tensor:
    assert var.op is not None
    return Tensor.record(var.op, tuple(args), var.params)


def as_operand(var: Var) -> Any:
    if var.is_number:
        return var.value
    tensor = wrap(var.value)
    tensor.name = var.name
    return tensor


def _fitted(var: Var, value: Any, path: str) -> Tensor:
    is_number = type(value) in NUMBERS and var.dtype.kind == "f"
    tensor = Tensor(value, dtype=var.dtype) if is_number else as_tensor(value)
    if (tensor.shape, tensor.dtype) != (var.shape, var.dtype):
        raise ValueError(
            f"{path} was traced with shape {var.shape} and dtype {var.dtype}, but has shape "
            f"{tensor.shape} and dtype {tensor.dtype}; trace the function again for those"
        )
    return tensor


def copied(var: Var, args: list[Var]) -> Var:
    return Var(var.shape, var.dtype, var.op, tuple(args), var.params, name=var.name)


def substituted(graph: Graph, replacements: Mapping[Var, Var]) -> list[Var]:
    """The graph's outputs, computed from other values in place of some inputs or constants."""
    inputs = [replacements.get(var, var) for var in graph.inputs]
    return graph.evaluate(inputs, copied, as_constant=lambda var: replacements.get(var, var))


def frozen(value: Any) -> Hashable:
    """A constant or an op's options, in a form that can be hashed and compared."""
    if isinstance(value, dict | list | tuple):
        return structure(value, frozen) if value else ()
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if is_plain(value) or isinstance(value, slice | np.dtype):
        return repr(value)
    return value if isinstance(value, Graph) else id(value)
