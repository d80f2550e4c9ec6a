"""From the tape's primitives to the steps that the user wrote, under the names they gave."""

import bisect
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..core import Shape
from ..core import primitives as ops
from ..core.modes import Scope, scopes_of
from ..core.tape import Node, ancestors
from ..graph.blocks import loop
from ..nn import Linear, Module, Parameter, Sequential
from ..nn.tape_names import TapeNames
from .numbers import is_freed
from .step_graph import Calls, Kind, Operand, Step, is_repeat, shared
from .step_text import title_of


class _Place(NamedTuple):
    """Where a primitive ran."""

    within: Calls  # the Module calls round it
    part_of: Scope | None  # the function or layer that is drawn in its stead
    iterations: Calls  # the iterations of scans round that
    hidden_iterations: int  # how many a scan inside it takes


class TapeSteps:
    """The graph behind some nodes. A function made of primitives is one step."""

    def __init__(self, roots: Sequence[Node], model: Module | None = None) -> None:
        nodes = ancestors(*roots)
        scopes = dict.fromkeys(node.scope for node in nodes)
        self._places = {scope: _place(scopes_of(scope)) for scope in scopes}
        self.names = TapeNames(nodes, model)
        self.is_freed = any(map(is_freed, nodes))

        self._copied: dict[Node | None, Node] = {}
        for node in filter(self._is_copy, nodes):
            self._copied[node] = self.original(node.parents[0])
        self._leaf_values: dict[Node, Any] = {}
        self._updated: set[Node] = set()  # leaves that had several values, and so show none
        self._parameters: dict[int, list[Node]] = {}
        self._step_by_node: dict[Node, Step] = {}
        self.steps: list[Step] = []  # sources first
        calls: dict[Scope | Node, list[Node]] = {}
        for node in nodes:
            self._note_leaf_values(node)
            if node.op is not None and self.original(node) is node:
                calls.setdefault(self._places[node.scope].part_of or node, []).append(node)
        for call, members in calls.items():
            self._add_op(call, members)
        for root in roots:
            self._step_of(self.original(root))
        self._move_leaves_into_modules()

    def name_of(self, results: list[Node]) -> str | None:
        """Such as `h`, or `_, c` for two results of which only the second has a name."""
        names = list(map(self.names.of, results))
        return ", ".join(name or "_" for name in names) if any(names) else None

    def module_name(self, calls: Calls) -> str:
        """The name that the last of these Modules has in the one round it."""
        modules = [call.owner for call in calls if not is_repeat(call)]
        *outer, name = (self.names.modules[id(module)] for module in modules[-2:])
        return name.removeprefix(f"{outer[0]}.") if outer else name

    def original(self, node: Any) -> Any:
        """A plain copy is not drawn, so what it was made from takes its place."""
        return self._copied.get(node, node)

    def value(self, node: Node) -> np.ndarray | None:
        """What the forward pass saw or, once backward has freed that, what the Tensor holds."""
        if node in self._updated:
            return None
        seen = node.arrays[0] if node.arrays and node.has_values else self._leaf_values.get(node)
        if seen is not None:
            return np.asarray(seen)
        tensor = node.tensor()
        return tensor.numpy() if tensor is not None and tensor.node is node else None

    def _note_leaf_values(self, node: Node) -> None:
        for parent, array in zip(node.parents, (node.arrays or ())[1:], strict=False):
            if parent is not None and parent.op is None and node.has_values:
                first = self._leaf_values.setdefault(parent, array)
                if first is not array and not np.array_equal(first, array, equal_nan=True):
                    self._updated.add(parent)

    def _is_copy(self, node: Node) -> bool:
        if node.op is not ops.astype or node.name or self._places[node.scope].part_of:
            return False
        return all(parent and parent.dtype == node.dtype for parent in node.parents)

    def _add_op(self, call: Scope | Node, members: list[Node]) -> None:
        if isinstance(call, Node):
            op, operands = call.op, self._arguments(call)
            title = title_of(op, operands)
        else:
            op, title, operands = None, op_name(call), [*self._operands(call, members)]
            if title == "matmul":
                self._skip_unrecorded_reshapes(members, operands)
        sources = [self._step_of(operand) for operand in operands if isinstance(operand, Node)]
        last = members[-1]
        within, _, iterations, hidden_iterations = self._places[last.scope]
        if within and within[-1] is call and not self._parameters_of(within[-1].owner):
            within = within[:-1]  # a frame named Sigmoid round a lone sigmoid would say nothing
        if op is None:
            hidden_iterations = max(map(self._hidden_iterations, members))
        step = Step("op", title, [last], sources, within, self.names.of(last), op=op)
        step.nodes, step.operands = members, operands
        step.iterations, step.hidden_iterations = iterations, hidden_iterations
        self._step_by_node.update(dict.fromkeys(members, step))
        self.steps.append(step)

    def _hidden_iterations(self, node: Node) -> int:
        length = node.params["length"] if node.op is loop else None
        return max(self._places[node.scope].hidden_iterations, length or 0)

    def _skip_unrecorded_reshapes(self, members: list[Node], operands: list) -> None:
        """A product reshapes its operands first, which goes unrecorded for one with no gradient."""
        if {node.op for node in members} == {ops.matmul, ops.reshape} and len(operands) == 2:
            product = next(node for node in members if node.op is ops.matmul)
            for parent, operand in zip(product.parents, operands, strict=True):
                is_same_size = parent and math.prod(parent.shape) == math.prod(operand.shape)
                if is_same_size and parent in self._leaf_values and not operand.requires_grad:
                    self._copied[parent] = operand
                    self._leaf_values[operand] = self._leaf_values[parent].reshape(operand.shape)

    def _arguments(self, node: Node) -> list[Operand]:
        """Those of a primitive. A single number stays as it is, and gets no arrow."""
        operands: list[Operand] = []
        for position, parent in enumerate(node.parents):
            array: Any = None if node.arrays is None else node.arrays[position + 1]
            if parent is None and np.ndim(array):
                parent = _array_leaf(np.shape(array))
                self._leaf_values[parent] = array
            operands.append(array if parent is None else self.original(parent))
        return operands

    def _operands(self, call: Scope, members: list[Node]) -> list[Node]:
        """What went into a function, without the constants that it made for itself."""
        given = [item if isinstance(item, Node) else _array_leaf(item) for item in call.operands]
        given = [
            node for node in map(self.original, given) if not node.op or node in self._step_by_node
        ]
        if isinstance(call.owner, Module):
            given += self._parameters_of(call.owner)
        seen = {*members, *given}
        # A scope does not note the arrays inside a list, so the constants that it joins were given.
        takes_list = not call.operands and members[-1].op is ops.concatenate
        for node in members:
            for parent in map(self.original, node.parents):
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    if takes_list or parent.requires_grad or self.names.of(parent) is not None:
                        given.append(parent)
        return given

    def _step_of(self, node: Node) -> Step:
        step = self._step_by_node.get(node)
        if step is None:
            # Beside a model's Parameters, another Tensor that requires grad is an input.
            trained = node.requires_grad and not self.names.tensors
            kind: Kind = "parameter" if trained or isinstance(node.tensor(), Parameter) else "input"
            step = Step(kind, kind, [node], [], name=self.names.of(node))
            self._step_by_node[node] = step
            self.steps.append(step)
        elif node not in step.results:  # a function with several results
            bisect.insort(step.results, node, key=lambda result: result.time)
            step.name = self.name_of(step.results)
        return step

    def _parameters_of(self, module: Module) -> list[Node]:
        if id(module) not in self._parameters:  # a cell may be called many thousand times
            self._parameters[id(module)] = [parameter.node for parameter in module.parameters()]
        return self._parameters[id(module)]

    def _move_leaves_into_modules(self) -> None:
        """Put each parameter, buffer and constant in the innermost Module that holds its uses."""
        uses: dict[Step, set[Calls]] = {}
        for step in self.steps:
            for source in step.sources:
                if source.is_leaf:
                    uses.setdefault(source, set()).add(step.within)
        inputs = [leaf for leaf in uses if leaf.kind == "input"]
        for leaf, places in uses.items():
            node = leaf.results[0]
            if leaf.kind == "parameter" or node in self.names.tensors:
                leaf.within = shared(places)
            elif leaf is not inputs[0] and leaf.name is None and node.tensor() is None:
                leaf.within = shared(places)
                if leaf.within and _is_layer(leaf.within[-1].owner):  # then it was an argument
                    leaf.within = leaf.within[:-1]
                leaf.title = "array" if leaf.within else "input"


def called(scope: Scope) -> str:
    return scope.owner if isinstance(scope.owner, str) else type(scope.owner).__name__


def op_name(scope: Scope) -> str:
    if not isinstance(scope.owner, str):
        return called(scope).lower()
    return "index" if scope.owner == "getitem" else scope.owner


def _place(calls: Calls) -> _Place:
    within: Calls = ()
    iterations: Calls = ()
    for level, call in enumerate(calls):
        if is_repeat(call):
            iterations += (call,)
            continue
        is_function = isinstance(call.owner, str)
        if not is_function:
            within += (call,)
        if is_function or _is_opaque(call.owner):
            lengths = (len(inner.owner) for inner in calls[level:] if is_repeat(inner))
            return _Place(within, call, iterations, next(lengths, 0))
    return _Place(within, None, iterations, 0)


def _is_opaque(module: Module) -> bool:
    """Whether this is a layer of ours whose insides would only distract, as a convolution's do."""
    if isinstance(module, Linear) and module.weight.requires_grad:
        return False  # a product and a sum, as in any textbook
    return _is_layer(module)


def _is_layer(module: Module) -> bool:
    is_ours = getattr(module.forward, "__module__", "").startswith(nn.__name__)
    return is_ours and not isinstance(module, Sequential)


def _array_leaf(shape: Shape) -> Node:
    """A leaf for an argument that was a plain array."""
    node = Node(SimpleNamespace(shape=shape, dtype=None), requires_grad=False)
    node.tensor = lambda: None
    return node
