"""Step: the compiled form of a jitted function, for one signature and one state of the world."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import Tensor
from ..core.evaluator import EAGER
from ..core.sharing import is_shared
from ..core.tensor import wrap
from ..graph import Graph
from ..graph.var import needed
from ..native.runtime import Arena
from .arguments import identities, require_alignment, require_separate
from .backends import GradCell, native_program
from .derivatives import Derivatives
from .recording import Recording
from .replay import Replay, cut_from_tape


class Fault(Exception):
    """Only Python can make this call, as when an index is bad. Nothing has changed."""


class _Saved(NamedTuple):
    cell: Any
    argument: int | None
    is_tracked: bool


class Owner(NamedTuple):
    """What a step needs of its jitted function."""

    name: str
    backend: str
    arena: Arena
    jit: Callable[..., Any]


class Step:
    def __init__(self, recording: Recording, replay: Replay, given: tuple, owner: Owner) -> None:
        """`given` has the recorded call's arguments, as its caller passed them."""
        self.replay = replay
        self._snapshot = snapshot = recording.snapshot
        self._identities = identities(given, snapshot.has) if snapshot.tests_identity else None
        self._computation = replay.computation.optimised
        self._program = native_program([self._computation], owner.backend, owner.arena)
        self.backend = "numpy" if self._program is None else "native"
        self._updates_in_place = bool(replay.updated or replay.updated_arguments)
        targets = set(replay.computation.targets)
        arguments = zip(recording.arguments, replay.stand_ins, recording.required_grad, strict=True)
        # Each argument that the function changes, and whether it then requires grad.
        self._changed = [
            (i, x.requires_grad)
            for i, (x, stand_in, flag) in enumerate(arguments)
            if x not in recording.converted
            and (stand_in in targets or stand_in.node in replay.has_grad or x.requires_grad != flag)
        ]
        self._changed_arrays = [
            i
            for i, x in enumerate(recording.arguments)
            if x in recording.converted and replay.stand_ins[i] in targets
        ]

        # Derivatives computes the function again, and a custom op must run only once.
        self._needs_tape = bool(replay.live) and recording.tracer.has_custom_ops
        self._derivatives = None
        if self._needs_tape:
            self.backend = "eager"
        elif replay.live:
            self._derivatives = self._differentiate(owner)

    def _differentiate(self, owner: Owner) -> Derivatives:
        traced = self.replay.computation
        outputs = [self.replay.output_vars[i] for i in self.replay.live]
        used = set(needed(outputs))
        chosen = [i for i, var in enumerate(traced.graph.inputs) if var in used]
        arguments = {stand_in: i for i, stand_in in enumerate(self.replay.stand_ins)}
        is_tracked = [i in self.replay.tracked_sources for i in chosen]
        cells: list = [traced.sources[i] for i in chosen]
        self._saved = list(map(_Saved, cells, map(arguments.get, cells), is_tracked))
        graph = Graph([traced.graph.inputs[i] for i in chosen], outputs)
        tracked = [i for i, flag in enumerate(is_tracked) if flag]
        backend = "numpy" if self._program is None else owner.backend
        return Derivatives(
            owner.name, graph, tracked, functools.partial(owner.jit, backend=backend)
        )

    def _save(self, inputs: list) -> tuple[list, list]:
        """The values that backward will need, and the nodes that it will go on to."""
        values, parents = [], []
        for cell, argument, is_tracked in self._saved:
            source = cell if argument is None else inputs[argument]
            # The caller may refill an array.
            values.append(cell.value.copy() if type(source) is np.ndarray else cell.value)
            parents.append(source.node if is_tracked and isinstance(source, Tensor) else None)
        return values, parents

    def finish(self, recording: Recording) -> None:
        """Give the recorded call the very numbers and the same tape that later calls will get."""
        replay, traced = self.replay, self.replay.computation
        if self._needs_tape:
            replay.made.clear()
            return
        self._take(recording.arguments)
        saved = None if self._derivatives is None else self._save(recording.arguments)
        # A custom op has run already, and must not run twice.
        program = None if recording.tracer.has_custom_ops else self._program
        values = None if program is None else program.results()
        if values is not None:
            by_cell = dict(zip(self._computation.targets, values, strict=True))
            pairs = zip(traced.targets, traced.graph.outputs, strict=False)
            recording.supply({var: by_cell[cell] for cell, var in pairs if cell in by_cell})
        elif program is not None and recording.effects.is_steady:
            raise Fault  # within a loop or a branch, where tracing does not look
        replay.cut_results()
        try:
            recording.finish()
        except Exception as error:
            if recording.effects.is_steady:
                raise Fault from error
            raise
        if self._derivatives is not None and saved is not None:
            self._derivatives.record(*saved, [replay.made[i] for i in replay.live])
        replay.made.clear()

    def accepts(self, inputs: list, given: tuple) -> bool:
        if self._identities and identities(given, self._snapshot.has) != self._identities:
            return False
        for variable, _ in self.replay.stores:  # the function may test `x is self.previous`
            if not self.replay.pinned and any(x is variable.get() for x in inputs):
                return False
        return self._take(inputs) and self.replay.holds()

    def _take(self, inputs: list) -> bool:
        replay = self.replay
        for i, pinned in replay.pinned.items():
            if inputs[i] is not pinned:
                return False
        for stand_in, x in zip(replay.stand_ins, inputs):  # noqa: B905, as any keyword slows zip
            if isinstance(x, Tensor):
                if id(x) in replay.reached and x is not stand_in:
                    return False
                stand_in.value, stand_in.node.grad = x.value, x.node.grad
            elif type(x) is np.ndarray and self._program is not None:
                stand_in.value = x[...]  # native code reads it once, right away
            else:  # a copy, since the interpreter may return views of it
                stand_in.value = Tensor(x).value
                require_alignment([x], self._snapshot.tables)
        return True

    def run(self, inputs: list) -> object:
        replay, derivatives = self.replay, self._derivatives
        if self._needs_tape:
            raise Fault
        if self._updates_in_place:
            updated = [*replay.updated, *(inputs[i] for i in replay.updated_arguments)]
            if any(map(is_shared, updated)):
                raise Fault
        for i in self._changed_arrays:
            require_separate(inputs[i], [*inputs[:i], *inputs[i + 1 :], *self._snapshot.tables])
        if derivatives is not None:
            saved = self._save(inputs)
        if self._program is None:
            try:
                self._computation.interpret()
            except Exception as error:
                raise Fault from error
        elif not self._program.call():
            raise Fault
        for node in replay.cleared:
            node.grad = None
        for node in replay.tracked_grads:
            node.grad = cut_from_tape(wrap(GradCell(node).value))
        for i, requires_grad in self._changed:
            x, stand_in = inputs[i], replay.stand_ins[i]
            x.value, x.node.grad = stand_in.value, stand_in.node.grad
            x.node.requires_grad = requires_grad
        for i in self._changed_arrays:
            inputs[i][...] = replay.stand_ins[i].value
        for i in replay.spoiled_arguments:
            EAGER.spoil(inputs[i])
        for output in replay.outputs:
            inputs.append(output.take())
        if derivatives is not None:
            derivatives.record(*saved, [inputs[len(replay.stand_ins) + i] for i in replay.live])
        for variable, make in replay.stores:
            variable.put(make(inputs))
        return replay.make_result(inputs)
