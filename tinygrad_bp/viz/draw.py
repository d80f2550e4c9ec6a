"""`draw`: one call for each kind of diagram."""

import gc
import operator
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from ..auditing.report import AuditReport
from ..core import Shape, Tensor
from ..graph import Graph
from ..nn import Module
from .audit_picture import VerdictPicture, loss_of, weights_by_urgency
from .backward_picture import BackwardPicture
from .collapse import collapse
from .diagram import Diagram
from .graph_picture import GraphPicture
from .layers import dense_layers, run_on_example
from .network_picture import draw_network
from .outline import Outline
from .traced import as_nodes

_MOST_LAYERS = 16  # a deeper network reads better as a graph
_NODE_LIMITS = range(8, 1001)  # a larger layout can take minutes, and cannot be interrupted


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Drawing makes no cycles, and searching a large tape for them would double its time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@_collector_paused()
def draw(
    subject: Tensor | Graph | Module | AuditReport,
    path: str | os.PathLike[str] | None = None,
    *,
    depth: int | None = None,
    backward: bool = False,
    values: bool = True,
    direction: Literal["right", "down"] | None = None,
    max_nodes: int = 200,
    model: Module | None = None,
    inputs: Sequence[object] | None = None,
    outputs: Sequence[object] | None = None,
    input_shape: Shape | None = None,
) -> Diagram:
    """Draw a Tensor's graph or a traced one, a network's neurons, or an audit's verdicts.

        tb.draw(loss, "graph.svg", depth=1, backward=True)
        tb.draw(model, "network.png", inputs=["height", "weight"], outputs=["age"])

    The suffix of `path` picks SVG, PNG, PDF or DOT. The result is a `graphviz.Digraph`, which
    shows itself in Jupyter. docs/diagrams.md describes each option.
    """
    _check_options(depth, direction, max_nodes)
    if not isinstance(subject, Tensor | Graph | Module | AuditReport):
        raise TypeError(
            "draw takes a Tensor, a traced graph, a Module or an audit report, "
            f"not a {type(subject).__name__}"
        )
    if not isinstance(model, Module | None):
        raise TypeError(f"model must be a Module, not a {type(model).__name__}")
    if backward and not isinstance(subject, Tensor):
        raise TypeError("backward=True needs a loss: tb.draw(loss, backward=True)")
    has_module_options = any(option is not None for option in (inputs, outputs, input_shape))
    if has_module_options and not isinstance(subject, Module):
        raise TypeError("inputs, outputs and input_shape are for a Module; give a Tensor a name")

    layers = []
    if isinstance(subject, Module):
        # The example's numbers are made up, so they are not shown.
        model, values = subject, False
        x, subject = run_on_example(model, input_shape, None if inputs is None else len(inputs))
        layers = dense_layers(x, subject) if depth is None else []

    if 0 < len(layers) <= _MOST_LAYERS:
        diagram = draw_network(layers, inputs, outputs)
    elif isinstance(subject, AuditReport):
        outline = Outline([loss_of(subject).node], model)
        steps = collapse(outline, depth, max_nodes, weights_by_urgency(subject, outline))
        diagram = VerdictPicture(subject, outline, steps).diagram(direction)
    elif isinstance(subject, Graph):
        outline = Outline(as_nodes(subject))
        steps = collapse(outline, depth, max_nodes)
        diagram = GraphPicture(outline, steps, values=False).diagram(direction)
    else:
        outline = Outline([subject.node], model)
        steps = collapse(outline, depth, max_nodes)
        if backward:
            diagram = BackwardPicture(subject, outline, steps, values).diagram(direction)
        else:
            diagram = GraphPicture(outline, steps, values).diagram(direction)
    if path is not None:
        diagram.write(path)
    return diagram


def _check_options(depth: int | None, direction: str | None, max_nodes: int) -> None:
    if depth is not None and operator.index(depth) < 0:
        raise ValueError(
            f"depth counts the levels of Modules to open from 0, so it cannot be {depth}"
        )
    if direction not in (None, "right", "down"):
        raise ValueError(f"direction must be 'right' or 'down', not {direction!r}")
    if max_nodes not in _NODE_LIMITS:
        raise ValueError(
            f"max_nodes must be from {_NODE_LIMITS[0]} to {_NODE_LIMITS[-1]}, not {max_nodes}"
        )
