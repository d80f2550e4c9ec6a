"""From the tape's primitives to the steps that the user wrote, under the names they gave."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import nn
from ..core import Op, Shape
from ..core import primitives as ops
from ..core.modes import Scope
from ..core.tape import Node, ancestors
from ..nn import Linear, Module, Parameter, Sequential

Kind = Literal["input", "parameter", "op", "module", "fold"]
Calls = tuple[Scope, ...]


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """One box in the picture."""

    kind: Kind
    title: str
    results: list[Node]
    sources: "list[Step]"  # one for each arrow into it
    within: Calls = ()  # the Module calls round it, outermost first
    name: str | None = None  # of the Tensor
    module_name: str = ""  # of a closed Module, within the model
    parts: "tuple[Step, ...]" = ()  # what a collapsed Module or a fold stands for
    op: Op | None = None  # if it is one primitive; the title may be any name of the user's

    @property
    def is_leaf(self) -> bool:
        return self.kind == "input" or self.kind == "parameter"


class _Place(NamedTuple):
    """Where a primitive ran."""

    within: Calls  # the Module calls round it
    part_of: Scope | None  # the function or layer that is drawn in its stead


class Outline:
    """The graph behind some nodes. A function made of primitives is one step."""

    def __init__(self, roots: Sequence[Node], model: Module | None = None) -> None:
        nodes = ancestors(*roots)
        chains = {scope: scopes_of(scope) for scope in dict.fromkeys(n.scope for n in nodes)}
        self._places = {scope: _place(calls) for scope, calls in chains.items()}
        self._module_names: dict[int, str] = {}
        self._tensor_names: dict[Node, str] = {}
        # Outer Modules come first, so that each part gets its full name.
        owners = [call.owner for calls in chains.values() for call in calls]
        for module in [model, *owners]:
            if isinstance(module, Module) and id(module) not in self._module_names:
                for name, part in module.named_modules():
                    self._module_names.setdefault(id(part), name)
                for name, tensor in module.named_tensors().items():
                    self._tensor_names.setdefault(tensor.node, name)

        self._leaf_values: dict[Node, Any] = {}
        self._parameters: dict[int, list[Node]] = {}
        self._home: dict[Node, Step] = {}
        self.steps: list[Step] = []  # sources first
        calls: dict[Scope | Node, list[Node]] = {}
        for node in nodes:
            if node.op is not None:
                calls.setdefault(self._places[node.scope].part_of or node, []).append(node)
        for call, members in calls.items():
            self._add_op(call, members)
        for root in roots:
            self._step_of(root)
        self._move_leaves_into_modules()

    def module_name(self, calls: Calls) -> str:
        """The name that the last of these Modules has in the one round it."""
        *outer, name = (self._module_names[id(call.owner)] for call in calls[-2:])
        return name.removeprefix(f"{outer[0]}.") if outer else name

    def value(self, node: Node) -> np.ndarray | None:
        """What the forward pass saw or, once backward has freed that, what the Tensor holds."""
        if node.arrays is not None and node.has_values:
            return np.asarray(node.arrays[0])
        if node in self._leaf_values:
            return np.asarray(self._leaf_values[node])
        tensor = node.tensor()
        return tensor.numpy() if tensor is not None and tensor.node is node else None

    def _add_op(self, call: Scope | Node, members: list[Node]) -> None:
        for node in members:
            for parent, array in zip(node.parents, (node.arrays or ())[1:], strict=False):
                if parent is not None and parent.op is None and node.has_values:
                    self._leaf_values.setdefault(parent, array)
        if isinstance(call, Node):
            title, operands = self._primitive(call)
        else:
            title, operands = op_name(call), self._operands(call, members)
        sources = [self._step_of(operand) for operand in operands]
        last = members[-1]
        within = self._places[last.scope].within
        if within and within[-1] is call and not self._parameters_of(within[-1].owner):
            within = within[:-1]  # a frame named Sigmoid round a lone sigmoid would say nothing
        op = call.op if isinstance(call, Node) else None
        step = Step("op", title, [last], sources, within, self._name(last), op=op)
        self._home.update(dict.fromkeys(members, step))
        self.steps.append(step)

    def _primitive(self, node: Node) -> tuple[str, list[Node]]:
        """A title such as `power(·, 2)`, and the arguments that get arrows."""
        operands, words = [], []
        for position, parent in enumerate(node.parents):
            array: Any = None if node.arrays is None else node.arrays[position + 1]
            if parent is None and np.ndim(array):
                parent = _stand_in(np.shape(array))
                self._leaf_values[parent] = array
            if parent is None:
                words.append("const" if array is None else number(array))
            else:
                words.append("·")
                operands.append(parent)
        has_constants = len(words) > len(operands)
        title = f"{node.op}({', '.join(words)})" if has_constants else str(node.op)
        return title, operands

    def _operands(self, call: Scope, members: list[Node]) -> list[Node]:
        """What went into a function, without the constants that it made for itself."""
        given = [item if isinstance(item, Node) else _stand_in(item) for item in call.operands]
        given = [node for node in given if node.op is None or node in self._home]
        if isinstance(call.owner, Module):
            given += self._parameters_of(call.owner)
        seen = {*members, *given}
        # A scope does not note the arrays inside a list, so the constants that it joins were given.
        takes_list = not call.operands and members[-1].op is ops.concatenate
        for node in members:
            for parent in node.parents:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    if takes_list or parent.requires_grad or self._name(parent) is not None:
                        given.append(parent)
        return given

    def _step_of(self, node: Node) -> Step:
        step = self._home.get(node)
        if step is None:
            # Beside a model's Parameters, another Tensor that requires grad is an input.
            trained = node.requires_grad and not self._tensor_names
            kind: Kind = "parameter" if trained or isinstance(node.tensor(), Parameter) else "input"
            step = Step(kind, kind, [node], [], name=self._name(node))
            self._home[node] = step
            self.steps.append(step)
        elif node not in step.results:  # a function with several results
            step.results.insert(-1, node)
            step.name = ", ".join(filter(None, map(self._name, step.results)))
        return step

    def _parameters_of(self, module: Module) -> list[Node]:
        if id(module) not in self._parameters:  # a cell may be called many thousand times
            self._parameters[id(module)] = [parameter.node for parameter in module.parameters()]
        return self._parameters[id(module)]

    def _name(self, node: Node) -> str | None:
        return self._tensor_names.get(node) if node.name is None else str(node.name)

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
            if leaf.kind == "parameter" or node in self._tensor_names:
                leaf.within = shared(places)
            elif leaf is not inputs[0] and leaf.name is None and node.tensor() is None:
                leaf.within = shared(places)
                if leaf.within and _is_sealed(leaf.within[-1].owner):  # then it was an argument
                    leaf.within = leaf.within[:-1]
                leaf.title = "array" if leaf.within else "input"


def scopes_of(scope: Scope | None) -> Calls:
    """A call and those round it, outermost first."""
    chain = []
    while scope is not None:
        chain.append(scope)
        scope = scope.parent
    return tuple(reversed(chain))


def called(scope: Scope) -> str:
    return scope.owner if isinstance(scope.owner, str) else type(scope.owner).__name__


def op_name(scope: Scope) -> str:
    if not isinstance(scope.owner, str):
        return called(scope).lower()
    return "index" if scope.owner == "getitem" else scope.owner


def shared(chains: Iterable[Calls]) -> Calls:
    """The calls that enclose all of these."""
    first, *others = set(chains)
    for other in others:
        while other[: len(first)] != first:
            first = first[:-1]
    return first


def number(value: Any, digits: int = 4) -> str:
    value = np.asarray(value).item()
    # Adding 0.0 turns -0.0 into 0.0.
    return f"{value + 0.0:.{digits}g}" if isinstance(value, float) else str(value)


def _place(calls: Calls) -> _Place:
    for level, call in enumerate(calls):
        if isinstance(call.owner, str):
            return _Place(calls[:level], call)
        if _is_sealed(call.owner):
            return _Place(calls[: level + 1], call)
    return _Place(calls, None)


def _is_sealed(module: Module) -> bool:
    """Whether this is a layer of ours whose insides would only distract, as a convolution's do."""
    if isinstance(module, Linear) and module.weight.requires_grad:
        return False  # a product and a sum, as in any textbook
    is_ours = getattr(module.forward, "__module__", "").startswith(nn.__name__)
    return is_ours and not isinstance(module, Sequential)


def _stand_in(shape: Shape) -> Node:
    """A leaf for an argument that was a plain array."""
    node = Node(SimpleNamespace(shape=shape, dtype=None), requires_grad=False)
    node.tensor = lambda: None
    return node
