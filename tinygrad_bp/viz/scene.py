"""Choosing the picture of a graph: its kind, its steps, and how many numbers it shows."""

import functools
from collections.abc import Container
from typing import NamedTuple

from ..auditing.report import AuditReport
from ..core import Tensor
from ..core.modes import Scope
from ..graph import Graph
from ..nn import Module
from .audit_picture import VerdictPicture, weights_faults_first
from .backward_picture import BackwardPicture
from .collapse import close_modules, collapse, within_limit
from .diagram import Diagram
from .elements import as_layers
from .graph_picture import GraphPicture, fits
from .numbers import Gradients, fresh_gradients, gradients_after_backward, stored_gradients
from .outline import Outline, Step
from .repeats import roll_up
from .traced import as_nodes

# The most steps in a graph that is worked out in full, and in one whose backward pass is.
_SMALL, _SMALL_BACKWARD = 30, 50


class Options(NamedTuple):
    depth: int | None
    backward: bool
    values: bool
    roll: bool | None
    direction: str | None
    max_nodes: int


class Scene:
    def __init__(
        self, subject: object, results: list[Tensor], model: Module | None, options: Options
    ) -> None:
        self.results, self.options = results, options
        self._report = subject if isinstance(subject, AuditReport) else None
        self._values = options.values and not isinstance(subject, AuditReport | Graph)
        self.roots = as_nodes(subject) if isinstance(subject, Graph) else [t.node for t in results]
        self.outline = Outline(self.roots, model)
        self._kept = (
            [] if self._report is None else weights_faults_first(self._report, self.outline)
        )

    def diagram(self) -> Diagram:
        depth, most = self.options.depth, self.options.max_nodes
        unrolled = close_modules(self.outline, lambda call, at: depth is None or at < depth)
        steps = self._layers(unrolled)
        if not steps:
            steps = collapse(self.outline, depth, most, self._rolls(unrolled), self._kept)
        return self._picture(steps).diagram(self.options.direction)

    def view(self, opened: Container[Scope]) -> GraphPicture:
        """The picture in which just these Module calls are open."""
        steps = close_modules(self.outline, lambda call, at: call in opened)
        return self._picture(self._layers(steps) or self._limited(steps, self._rolls(steps)))

    def _layers(self, steps: list[Step]) -> list[Step] | None:
        layers = None if self._report is None else as_layers(steps)
        return layers and self._limited(layers, rolls=False)

    def _limited(self, steps: list[Step], rolls: bool) -> list[Step]:
        steps = roll_up(steps, set(self._kept)) if rolls else steps
        return within_limit(steps, self.options.max_nodes, self._kept)

    def _rolls(self, steps: list[Step]) -> bool:
        return not self._is_small(steps) if self.options.roll is None else self.options.roll

    def _is_small(self, steps: list[Step]) -> bool:
        if self.options.backward:
            return len(steps) <= _SMALL_BACKWARD
        results = (node for step in steps if step.sources for node in step.results)
        return self._values and len(steps) <= _SMALL and all(map(fits, results))

    def _picture(self, steps: list[Step]) -> GraphPicture:
        if self._report is not None:
            return VerdictPicture(self._report, self.outline, steps)
        is_whole = not any(step.copies for step in steps)
        derivatives = self._values and is_whole and self._is_small(steps)
        kind = BackwardPicture if self.options.backward else GraphPicture
        return kind(self.outline, steps, self._values, self._gradients, derivatives)

    @functools.cached_property
    def _gradients(self) -> Gradients:
        if not self.options.backward:
            return gradients_after_backward(self.results[0]) if self._values else {}
        (root,) = self.results
        if not root.requires_grad:
            raise ValueError("there is no backward pass to draw: this Tensor does not require grad")
        own = fresh_gradients([root])
        if own and root.size != 1:
            raise ValueError(
                f"the backward pass starts from one number, not from shape {root.shape}; "
                "draw the loss"
            )
        if found := own or stored_gradients([root.node]):
            return found
        raise ValueError(
            "backward has freed this graph, and none of its gradients is left to show; "
            "draw it before calling backward"
        )
