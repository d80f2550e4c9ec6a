"""Step: one box of a picture. A graph is a list of Steps, in which each follows its sources."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..core import Op
from ..core.modes import Scope
from ..core.tape import Node

Kind = Literal["input", "parameter", "op", "module", "fold"]
Calls = tuple[Scope, ...]
Operand = Node | float | None  # None is a constant that is not known


@dataclass(eq=False, repr=False, slots=True)
class Step:
    kind: Kind
    title: str
    results: list[Node]
    sources: "list[Step]"  # one for each arrow into it
    within: Calls = ()  # the Module calls and the rolled repeats round it, outermost first
    name: str | None = None  # of the Tensor

    # Of an op
    op: Op | None = None  # if it is one primitive; the title may be any name of the user's
    nodes: Sequence[Node] = ()  # its primitives
    operands: Sequence[Operand] = ()

    # Of a step that has replaced several
    parts: "tuple[Step, ...]" = ()
    call: Scope | None = None  # if it is a closed Module
    module_name: str = ""  # and that Module's name within the model

    # Of a step in a loop
    iterations: Calls = ()  # those of the scans round it that have not been rolled up
    hidden_iterations: int = 0  # of a scan that is drawn no further than this one box
    copies: "Sequence[Step]" = ()  # once it is rolled up, what it stands for in every iteration
    carried: "Sequence[Step]" = ()  # and its sources in earlier iterations
    lags: dict[Node, int] = field(default_factory=dict)  # how much earlier each such argument is

    @property
    def is_leaf(self) -> bool:
        return self.kind == "input" or self.kind == "parameter"

    @property
    def originals(self) -> "Sequence[Step]":
        return self.copies or [self]

    def insides(self) -> "list[Step]":
        """The ops and leaves that it stands for, in one iteration of any repeat."""
        return [inner for part in self.parts for inner in part.insides()] or [self]

    def primitives(self) -> list[Node]:
        return [node for part in self.insides() for node in part.nodes]


def is_repeat(scope: Scope) -> bool:
    """Whether this is an iteration of a scan, or the frame round steps that have been rolled up."""
    return isinstance(scope.owner, range)


def shared(chains: Iterable[Calls]) -> Calls:
    """The calls that enclose all of these."""
    first, *others = set(chains)
    for other in others:
        while other[: len(first)] != first:
            first = first[:-1]
    return first


def substitute(steps: list[Step], merged: list[Step]) -> list[Step]:
    """A copy of the graph, with each merged step in place of its parts."""
    replacement = {part: whole for whole in merged for part in whole.parts}
    used = {source for step in steps for source in step.carried}
    used.update(source for step in steps if step not in replacement for source in step.sources)
    for whole in merged:
        inside = set(whole.parts)
        whole.sources = [s for part in whole.parts for s in part.sources if s not in inside]
        whole.carried = [source for part in whole.parts for source in part.carried]
        used.update(whole.sources)
    for whole in merged:
        outputs = [node for part in whole.parts if part in used for node in part.results]
        whole.results = outputs or whole.parts[-1].results
    return rewired(steps, replacement, merged)


def rewired(steps: list[Step], replacement: dict[Step, Step], merged: list[Step]) -> list[Step]:
    """A copy of the graph in which each step that has a replacement gives way to it."""
    copies = {step: replace(step) for step in steps if step not in replacement}
    moved = replacement | copies
    for step in [*copies.values(), *merged]:
        # Arrows that have come together become one, but `x * x` keeps its two.
        origins: dict[Step, Step] = {}
        kept = [s for s in step.sources if origins.setdefault(moved[s], s) is s]
        step.sources = [moved[source] for source in kept]
        step.carried = list(dict.fromkeys(moved[source] for source in step.carried))
    for whole in merged:
        if whole.parts:
            whole.sources = list(dict.fromkeys(whole.sources))
    # Each stands where its last part stood, which is after its sources once the leaves lead.
    order = list(dict.fromkeys(moved[step] for step in reversed(steps)))[::-1]
    return sorted(order, key=lambda step: not (step.parts or [step])[-1].is_leaf)
