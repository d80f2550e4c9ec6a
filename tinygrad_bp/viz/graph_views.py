"""Choosing how to show a graph: which kind of picture, how far shrunk, and with what numbers."""

import functools
import math
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from ..auditing.report import AuditReport
from ..core import Tensor
from ..core.modes import Scope
from ..graph import Graph
from ..nn import Module
from .audit_picture import AuditPicture, weights_faults_first
from .backward_picture import BackwardPicture
from .from_tape import TapeSteps
from .from_trace import as_nodes
from .graph_picture import GraphPicture, fits_in_box
from .numbers import Gradients, gradients_after_backward, gradients_of_loss
from .shrink.closing import close_modules
from .shrink.folding import fold, is_within
from .shrink.joining import join_trees
from .shrink.rolling import roll_up
from .shrink.scalar_layers import as_layers
from .step_graph import Step

# The most steps in a graph that is worked out in full, and in one whose backward pass is.
_SMALL, _SMALL_BACKWARD = 30, 50
_ON_A_SLIDE = 12  # steps
_LONG_LOOP = 4  # iterations; a shorter one is often a detail, and no reason to close Modules
_DEEPEST = 6  # the first depth to try when the whole graph is too large
_FEWEST_CALLS = 3  # fewer closed Modules say less than a deeper picture with its middle folded


class Options(NamedTuple):
    depth: int | None
    backward: bool
    values: bool
    roll: bool | None
    direction: str | None
    max_nodes: int


class GraphViews:
    """The pictures of one graph, which differ in the Modules that they show open."""

    def __init__(
        self, subject: object, results: list[Tensor], model: Module | None, options: Options
    ) -> None:
        self.results, self.options = results, options
        self._report = subject if isinstance(subject, AuditReport) else None
        self._values = options.values and not isinstance(subject, AuditReport | Graph)
        self.roots = as_nodes(subject) if isinstance(subject, Graph) else [t.node for t in results]
        self.tape = TapeSteps(self.roots, model)
        self._kept = [] if self._report is None else weights_faults_first(self._report, self.tape)

    def with_open(self, opened: Container[Scope]) -> GraphPicture:
        """The picture in which just these Module calls are open."""
        steps = close_modules(self.tape, lambda call, level: call in opened)
        return self._picture(self._layers(steps) or self._rolled(steps, self._rolls(steps)))

    def best(self) -> GraphPicture:
        """The picture at the depth that was asked for, or else at the greatest that fits."""
        depth, most = self.options.depth, self.options.max_nodes
        steps = self._open_to(math.inf if depth is None else depth)
        if layers := self._layers(steps):
            return self._picture(layers)
        rolls = self._rolls(steps)
        steps = self._rolled(steps, rolls)
        calls_at = _calls_by_level(self.tape.steps) if depth is None else {}
        if rolls and _has_long_loop(steps):
            steps = self._joined(steps)
            for level in calls_at:
                if len(steps) <= _ON_A_SLIDE:
                    break
                if _has_long_loop(fewer := self._rolled(self._open_to(level), rolls)):
                    steps = min(steps, self._joined(fewer), key=len)
        levels = [level for level, count in calls_at.items() if count >= _FEWEST_CALLS]
        for level in levels:
            if not is_within(steps, most) and (calls_at[level] <= most or level == levels[-1]):
                steps = self._rolled(self._open_to(level), rolls)
        return self._picture(steps)

    def _open_to(self, depth: float) -> list[Step]:
        return close_modules(self.tape, lambda call, level: level < depth)

    def _layers(self, steps: list[Step]) -> list[Step] | None:
        return None if self._report is None else as_layers(steps)

    def _rolled(self, steps: list[Step], rolls: bool) -> list[Step]:
        return roll_up(steps, set(self._kept)) if rolls else steps

    def _joined(self, steps: list[Step]) -> list[Step]:
        """Steps that are to be folded are not joined, since a fold counts them."""
        is_long = len(steps) > _ON_A_SLIDE and is_within(steps, self.options.max_nodes)
        return join_trees(steps) if is_long else steps

    def _rolls(self, steps: list[Step]) -> bool:
        return not self._is_small(steps) if self.options.roll is None else self.options.roll

    def _is_small(self, steps: list[Step]) -> bool:
        if self.options.backward:
            return len(steps) <= _SMALL_BACKWARD
        results = (node for step in steps if step.sources for node in step.results)
        return self._values and len(steps) <= _SMALL and all(map(fits_in_box, results))

    def _picture(self, steps: list[Step]) -> GraphPicture:
        if not is_within(steps, self.options.max_nodes):
            steps = fold(steps, self.options.max_nodes, self._kept)
        if self._report is not None:
            return AuditPicture(self._report, self.tape, steps)
        is_whole = not any(step.copies for step in steps)
        derivatives = self._values and is_whole and self._is_small(steps)
        kind = BackwardPicture if self.options.backward else GraphPicture
        return kind(self.tape, steps, self._values, self._gradients, derivatives)

    @functools.cached_property
    def _gradients(self) -> Gradients:
        if self.options.backward:
            return gradients_of_loss(self.results[0])
        return gradients_after_backward(self.results[0]) if self._values else {}


def _calls_by_level(steps: list[Step]) -> dict[int, int]:
    """How many Module calls there are at each level, from the innermost out."""
    places = {step.within[: _DEEPEST + 1] for step in steps}
    levels = {call: level for calls in places for level, call in enumerate(calls)}
    return dict(sorted(Counter(levels.values()).items(), reverse=True))


def _has_long_loop(steps: list[Step]) -> bool:
    iterations = (len(step.copies) if step.carried else step.hidden_iterations for step in steps)
    return max(iterations) >= _LONG_LOOP
