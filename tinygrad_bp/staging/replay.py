"""All that it takes to do a recorded call again, without its Python."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ..core import Op, Tensor
from ..core.sharing import unlink
from ..core.tape import Node
from ..core.tensor import grad_of, wrap
from ..core.trees import BRANCHES, children, with_children
from ..graph import Graph, Var
from ..graph.tracer import SPOILS
from ..native.runtime import Cell
from ..purity.guard import Guard
from ..purity.places import Variable
from ..purity.trust import is_bare_branch, is_plain
from .backends import Box, Computation, GradCell
from .recording import Recording

# Marks a result whose graph a backward pass inside the function has freed.
_RESULT = Op("jitted function's result", NotImplemented)

# Builds a result from one call's Tensors: first its arguments, and then the outputs.
Maker = Callable[[list], Any]


def cut_from_tape(tensor: Tensor) -> Tensor:
    node = tensor.node
    node.op, node.params, node.requires_grad = _RESULT, {}, True
    node.parents, node.frozen, node.arrays, node.scope = (), (), None, None
    return tensor


class Output(NamedTuple):
    """A Tensor that each call makes anew, and returns or keeps."""

    cell: Cell
    requires_grad: bool
    is_computed: bool
    is_array: bool
    name: str | None
    grad: Cell | None

    def make(self) -> Tensor:
        tensor = wrap(self.cell.value)
        if self.is_computed:
            cut_from_tape(tensor)
        node = tensor.node
        node.requires_grad, node.is_array, node.name = self.requires_grad, self.is_array, self.name
        if self.grad is not None:
            node.grad = self.grad.value
        return tensor

    def take(self) -> Tensor:
        """The value is then the caller's alone, to keep or to free."""
        tensor, self.cell.value = self.make(), None
        return tensor


class Store(NamedTuple):
    variable: Variable
    make: Maker


class _Unrepeatable(Exception):
    pass


def replay_of(recording: Recording, in_place: bool = False) -> "Replay | None":
    """None if the call cannot be repeated."""
    if not recording.can_repeat:
        return None
    try:
        return Replay(recording, in_place)
    except _Unrepeatable as problem:
        recording.refuse(*problem.args)
        return None


def _own_positions(recording: Recording, tensors: set[Tensor]) -> list[int]:
    """Where these are among the arguments, if the caller has them too."""
    kept = tensors - recording.converted
    return [i for i, x in enumerate(recording.arguments) if x in kept]


class Replay:
    """A recording as a computation on cells, with the Python effects that go with it.

    `in_place` makes the recorded call's own Tensors the cells of its outputs and arguments.
    """

    def __init__(self, recording: Recording, in_place: bool) -> None:
        tracer, snapshot, arguments = recording.tracer, recording.snapshot, recording.arguments
        self._recording, self._in_place = recording, in_place
        self._writes: dict[Cell, Var] = {}
        self._grad_nodes = {g: node for node, g in tracer.found_grads.items() if g is not None}
        if any(
            id(grad) in snapshot.tensors or grad in recording.passed for grad in self._grad_nodes
        ):
            raise _Unrepeatable("gets a gradient by two routes", "Use only `p.grad`.")

        if not tracer.spoiled <= recording.passed:
            raise _Unrepeatable(*SPOILS)
        # Eager code would pass these updates on to any views, so there must be none.
        self.updated = [t for t in tracer.updated if t not in recording.passed]
        self.updated_arguments = _own_positions(recording, tracer.updated)
        self.spoiled_arguments = _own_positions(recording, tracer.spoiled)

        # An argument that the function also reaches by itself cannot be exchanged for another.
        self.pinned = {i: x for i, x in enumerate(arguments) if id(x) in snapshot.tensors}
        self.stand_ins = [
            x if in_place or i in self.pinned else wrap(x.value) for i, x in enumerate(arguments)
        ]
        self._cells = dict(zip(arguments, self.stand_ins, strict=True))
        self._nodes = {x.node: stand_in.node for x, stand_in in self._cells.items()}
        self._positions = {x: i for i, x in enumerate(arguments) if x not in recording.converted}

        final_grads = {} if in_place else tracer.found_grads | tracer.written_grads
        self._final_grads = {grad: node for node, grad in final_grads.items() if grad is not None}
        self.outputs: list[Output] = []
        self.made: list[Tensor] = []  # the recorded call's own, one for each output
        self.output_vars: list[Var] = []
        self.make_result = self._maker(recording.result)
        self.stores = [Store(v, self._maker(v.get())) for v in recording.effects.stores]
        for tensor, symbol in tracer.written.items():
            if tensor not in self._grad_nodes:
                self._writes[self._cells.get(tensor, tensor)] = symbol.var
        self.had_grad = {self._node(n): g is not None for n, g in tracer.found_grads.items()}
        self.has_grad: dict[Node, bool] = {}
        self.tracked_grads: list[Node] = []
        self._note_gradients()

        sources = [self._source(tensor) for tensor in tracer.captured]
        inputs = [symbol.var for symbol in tracer.captured.values()]
        graph = Graph(inputs, [*self._writes.values(), *tracer.checks])
        self.computation = Computation(graph, sources, list(self._writes))
        self._note_tape(recording)
        self.cleared = [node for node, has_grad in self.has_grad.items() if not has_grad]

        known = len(snapshot.places)
        for tensor in tracer.captured:  # one may have been reached by our own code alone
            if tensor not in self._cells and tensor not in self._grad_nodes:
                snapshot.add(tensor)
        self.reached = snapshot.tensors
        self.guard = Guard([*recording.effects.places, *snapshot.places[known:]])
        self.first_line = tracer.watch.first_line()
        grads = [grad for grad in tracer.written_grads.values() if grad is not None]
        self._with_tape = [
            t for t in [*self.made, *grads] if t.node.time > tracer.began and t.node.op
        ]
        del self._recording, self._cells, self._nodes, self._positions, self._grad_nodes
        del self._final_grads

    def cut_results(self) -> None:
        """Leave the recorded call's Tensors with no graph behind them, as later calls will."""
        while self._with_tape:
            cut_from_tape(self._with_tape.pop())

    def holds(self) -> bool:
        """Whether the function would do now what it did then."""
        for node, had_grad in self.had_grad.items():
            if (node.grad is not None) != had_grad:
                return False
        return self.guard.holds()

    def _note_tape(self, recording: Recording) -> None:
        """Find the outputs that a backward pass from outside could still go through."""
        self.live = [i for i, tensor in enumerate(self.made) if tensor.node.arrays is not None]
        tracked = recording.tracer.differentiated
        self.tracked_sources = [i for i, t in enumerate(recording.tracer.captured) if t in tracked]
        nodes = [tensor.node for tensor in self.made]
        awaits_gradient = any(n.retains_grad or (n.requires_grad and n.op is None) for n in nodes)
        if self.live and awaits_gradient and not self._in_place:
            raise _Unrepeatable(
                "hands out a Tensor whose .grad is to be filled by a backward pass outside it",
                "Call backward() inside, or make that Tensor outside.",
            )

    def _node(self, node: Node) -> Node:
        return self._nodes.get(node, node)

    def _source(self, tensor: Tensor) -> Cell:
        if tensor in self._grad_nodes:
            return GradCell(self._node(self._grad_nodes[tensor]))
        return self._cells.get(tensor, tensor)

    def _note_gradients(self) -> None:
        tracer = self._recording.tracer
        updated = {node: g for node, g in tracer.found_grads.items() if g in tracer.written}
        for original, grad in (updated | tracer.written_grads).items():
            node = self._node(original)
            self.has_grad[node] = grad is not None
            if grad is not None:
                self._writes[GradCell(node)] = tracer.read(grad).var
                if grad.requires_grad:
                    self.tracked_grads.append(node)

    def _maker(self, item: Any) -> Maker:
        recording = self._recording
        if isinstance(item, Tensor) and item in self._final_grads:
            node = self._node(self._final_grads[item])
            return lambda _: grad_of(node)
        if isinstance(item, Tensor):
            is_made_anew = recording.is_fresh(item) or item in self._grad_nodes
            if is_made_anew and item not in self._positions:
                self._positions[item] = len(self.stand_ins) + len(self.outputs)
                self._add_output(item)
            if item in self._positions:
                return operator.itemgetter(self._positions[item])
            if item.node.time < recording.tracer.began:
                return lambda _: item
        elif is_plain(item) or recording.snapshot.has(item):
            return lambda _: item
        elif isinstance(item, BRANCHES) and is_bare_branch(item):
            makers = [self._maker(child) for _, child in children(item)]
            branch = with_children(item, [None] * len(makers))
            return lambda tensors: with_children(branch, [make(tensors) for make in makers])
        raise _Unrepeatable(
            f"returns a new {type(item).__name__}",
            "Return Tensors, numbers and text, alone or in lists, tuples and dicts.",
        )

    def _add_output(self, tensor: Tensor) -> None:
        tracer, node = self._recording.tracer, tensor.node
        cell: Cell = tensor if self._in_place else Box()
        self._writes[cell] = tracer.read(tensor).var
        grad_cell = None
        if (grad := tracer.read_grad(node) if node.time > tracer.began else None) is not None:
            grad_cell = grad if self._in_place else Box()
            self._writes[grad_cell] = tracer.read(grad).var
        unlink(tensor)  # later calls give separate Tensors
        flags = node.requires_grad, node.op is not None, node.is_array
        self.outputs.append(Output(cell, *flags, node.name, grad_cell))
        self.made.append(tensor)
        self.output_vars.append(self._writes[cell])
