"""Kernel: a nest of loops over one shape, and the kinds of work that it can do there."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..core import Op, Shape
from ..graph import Graph, Var
from .views import Buffer, View


class NoNativeForm(RuntimeError):
    """A step cannot become machine code here."""


class Instruction(NamedTuple):
    op: Op
    operands: tuple[int, ...]  # which count the kernel's inputs, and then its instructions
    params: tuple = ()


@dataclass(frozen=True)
class Map:
    """A fused chain of elementwise ops."""

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]  # the operand that each output takes


@dataclass(frozen=True)
class Reduce:
    """Combines the product of its inputs along the axes on which the output is broadcast."""

    combine: Literal["sum", "max"]
    adds: bool = False  # to its output, whose elements may then overlap
    accumulates: bool = False  # nothing reads its output until the loop round it has ended


@dataclass(frozen=True)
class Copy:
    """Moves its input, or zeros if it has none."""


@dataclass(frozen=True)
class IndexedCopy:
    """A gather or a scatter. Its first axes are not looped over, but picked by index inputs."""

    picked: int
    adds: bool


@dataclass(frozen=True)
class Fetch:
    """Copies the numbered rows of an array that lies outside the arena, at a given address."""

    row_bytes: int


@dataclass(frozen=True)
class Forward:
    """Runs one op on whole arrays in C order. Its outputs are the result and a workspace."""

    call: Graph  # of that op alone

    @property
    def var(self) -> Var:
        return self.call.outputs[0]


@dataclass(frozen=True)
class ForEach:
    """Begins a loop. Its outputs are the counter, and the stacks that the steps fill."""

    length: int
    reverse: bool
    stacks: int


@dataclass(frozen=True)
class While:
    """Begins a loop that goes on for as long as its input is true."""

    size: int  # roughly, the elements that each step works on


@dataclass(frozen=True)
class If:
    """Begins a branch that is taken if its input is true."""


@dataclass(frozen=True)
class End:
    """Ends a loop or a branch. Its inputs are the buffers that must last until then."""


@dataclass(frozen=True)
class Barrier:
    """Waits for the other cores. So does the beginning or the end of a loop or a branch."""


Begin = ForEach | While | If
Boundary = Begin | End | Barrier
Work = Map | Reduce | Copy | IndexedCopy | Fetch | Forward | Boundary


@dataclass
class Kernel:
    """All the views have the kernel's shape, less its axes of length 1. The outputs come first."""

    work: Work
    views: list[View]
    repeats: int = 1  # how often the loops round it run it, as far as that is known
    shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        full = self.views[0].shape if self.views else ()
        axes = [axis for axis, n in enumerate(full) if n != 1 or axis < self.picked]
        self.shape = tuple(full[axis] for axis in axes)
        if self.shape != full:
            self.views = [view.arranged(axes, self.shape) for view in self.views]

    @property
    def picked(self) -> int:
        return self.work.picked if isinstance(self.work, IndexedCopy) else 0

    @property
    def outputs(self) -> list[View]:
        return self.views[: output_count(self.work)]

    @property
    def inputs(self) -> list[View]:
        return self.views[output_count(self.work) :]

    @property
    def is_marker(self) -> bool:
        """Whether its views only say which buffers it uses."""
        return isinstance(self.work, Forward | Boundary)

    @property
    def computes(self) -> bool:
        """Whether its vectors must run along one axis in every operand."""
        return isinstance(self.work, Map | Reduce)


def output_count(work: Work) -> int:
    match work:
        case Map():
            return len(work.results)
        case Forward():
            return 2
        case ForEach():
            return 1 + work.stacks
        case While() | If() | End() | Barrier():
            return 0
    return 1


def marker(work: Forward | Boundary, buffers: Iterable[Buffer] = ()) -> Kernel:
    """It has no loops of its own, and so sees only the first element of each buffer."""
    return Kernel(work, [View(buffer, (), (), (0,) * len(buffer.shape)) for buffer in buffers])
