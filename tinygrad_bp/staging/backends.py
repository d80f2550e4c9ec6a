"""Graphs bound to the cells that they read and write, and made ready to run on a back end."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import Array
from ..core.tape import Node
from ..graph import Graph
from ..graph.simplify import simplified
from ..graph.var import needed
from ..native.executable import Feed, Routine
from ..native.kernels import NoNativeForm
from ..native.runtime import Arena, Cell, Program
from ..purity.refusal import warn_caller

BACKENDS = ("auto", "native", "numpy", "eager")


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")


@dataclass(eq=False)
class Box:
    """A cell for a value that belongs to no Tensor."""

    value: Array = None


@dataclass(unsafe_hash=True)
class GradCell:
    node: Node

    @property
    def value(self) -> Array:
        return self.node.grad_value

    @value.setter
    def value(self, array: Array) -> None:
        self.node.grad = array


@dataclass(eq=False)
class Computation:
    """It reads the sources, and only then writes the targets. Any further outputs are checks."""

    graph: Graph
    sources: list[Cell]
    targets: list[Cell]

    @np.errstate(all="ignore")
    def interpret(self) -> None:
        """Run it with NumPy. If it raises, no cell has changed."""
        outputs = self.graph.run([cell.value for cell in self.sources])
        for cell, value in zip(self.targets, outputs, strict=False):
            cell.value = value

    @functools.cached_property
    def can_raise(self) -> bool:
        return any(var.can_raise for var in self.graph.nodes)

    def is_like(self, other: "Computation") -> bool:
        def cells(computation: Computation) -> list:
            both = [*computation.sources, *computation.targets]
            return [cell if isinstance(cell, GradCell) else id(cell) for cell in both]

        return cells(self) == cells(other) and self.graph == other.graph

    @functools.cached_property
    def optimised(self) -> "Computation":
        """The same, simplified, and with its constants in cells so that its code serves others."""
        outputs = simplified(self.graph)
        cells = dict(zip(self.graph.inputs, self.sources, strict=True))
        pairs = zip(self.targets, outputs, strict=False)
        writes = {cell: var for cell, var in pairs if cells.get(var) is not cell}
        everything = needed(writes.values())
        for check in outputs[len(self.targets) :]:
            if check.op is not None and (due := needed([check], set(everything))):
                writes[Box()] = check
                everything += due
        inputs = [var for var in everything if var.op is None]
        for var in inputs:
            if var not in cells:
                cells[var], var.value = _Constant(var.value), None
        return Computation(Graph(inputs, [*writes.values()]), [cells[v] for v in inputs], [*writes])


class _Constant(Box):
    pass


class Ports(NamedTuple):
    """The cells through which a loop passes rows to a computation, and gets its report."""

    rows: int
    batch: Sequence[Cell]
    goes_on: Cell
    measurements: Cell


def native_program(
    computations: Sequence[Computation], backend: str, arena: Arena, ports: Sequence[Ports] = ()
) -> Program | None:
    """Machine code for optimised computations, or None if they are to be interpreted."""
    if backend == "numpy":
        return None
    slots: dict[Any, int] = {}

    def numbered(cells: Sequence[Cell]) -> tuple[int, ...]:
        return tuple(slots.setdefault(cell, len(slots)) for cell in cells)

    routines = [Routine(c.graph, numbered(c.sources), numbered(c.targets)) for c in computations]
    for i, (rows, batch, goes_on, measurements) in enumerate(ports):
        feed = Feed(rows, tuple(map(slots.get, batch)), slots[goes_on], slots[measurements])
        routines[i] = routines[i]._replace(feed=feed)
    fixed = {slot for cell, slot in slots.items() if isinstance(cell, _Constant)}
    try:
        return Program(routines, list(slots), fixed, arena)
    except NoNativeForm as reason:
        if backend == "native":
            raise
        warn_caller(f"{reason}, so this step runs on NumPy, which is slower")
        return None
