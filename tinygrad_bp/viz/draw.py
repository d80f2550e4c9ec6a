"""`draw`: one call for each kind of diagram."""

import gc
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from ..auditing.report import AuditReport
from ..core import Array, Shape, Tensor
from ..files import suffix_of
from ..graph import Graph
from ..nn import Module
from .audit_picture import loss_of
from .dense_layers import dense_layers, name_neurons
from .diagram import SUFFIXES, Diagram
from .example import run_on_made_up, run_on_row
from .graph_views import GraphViews, Options
from .network_picture import NetworkPicture
from .numbers import recomputed
from .walkthrough import write_page

_MOST_LAYERS = 16  # a deeper network reads better as a graph
_NODE_LIMITS = range(8, 1001)  # a larger layout can take minutes, and cannot be interrupted


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Drawing makes few cycles, and searching a large tape for them would double its time."""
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
    roll: bool | None = None,
    direction: Literal["right", "down"] | None = None,
    max_nodes: int = 200,
    model: Module | None = None,
    inputs: Sequence[object] | None = None,
    outputs: Sequence[object] | None = None,
    input_shape: Shape | None = None,
    row: Array = None,
    target: Array = None,
    loss: Callable[..., Any] | None = None,
) -> Diagram:
    """Draw a Tensor's graph or a traced one, a network's neurons, or an audit's verdicts.

        tb.draw(loss, "graph.svg", depth=1, backward=True)
        tb.draw(model, "network.png", inputs=["height", "weight"], outputs=["age"])
        tb.draw(model, "step.html", row=[0.05, 0.1], target=[0.99])

    The suffix of `path` picks SVG, PNG, PDF, DOT, or a page to step through. The result is a
    `graphviz.Digraph`, which shows itself in Jupyter. docs/diagrams.md describes each option.
    """
    suffix = None if path is None else suffix_of(path, (*SUFFIXES, ".html"))
    _check_options(depth, direction, max_nodes)
    _check_subject(subject, model, [inputs, outputs, input_shape, row, target, loss])
    if (row is None and target is not None) or (target is None and loss is not None):
        raise TypeError("a worked step needs a row and its target: tb.draw(model, row=x, target=y)")
    if row is not None and input_shape is not None:
        raise TypeError("give either row or input_shape, not both")
    if backward and not isinstance(subject, Tensor) and target is None:
        raise TypeError("backward=True needs a loss: tb.draw(loss, backward=True)")

    network, note = None, ""
    results = [subject] if isinstance(subject, Tensor) else []
    if isinstance(subject, AuditReport):
        results = [loss_of(subject)]
    elif isinstance(subject, Module):
        model = subject
        if row is None:
            example = run_on_made_up(model, input_shape, None if inputs is None else len(inputs))
            values, note = False, f"The input is made up: every number is {example.x.max().item()}."
        else:
            example = run_on_row(model, row, target, loss)
        results = example.outputs if example.loss is None else [example.loss]
        layers = dense_layers(example) if depth is None else []
        if 0 < len(layers) <= _MOST_LAYERS:
            name_neurons(layers, example.outputs[0].node)
            network = NetworkPicture(layers, inputs, outputs, example if values else None)

    with recomputed(results):
        options = Options(depth, backward or target is not None, values, roll, direction, max_nodes)
        views = GraphViews(subject, results, model, options)
        diagram = views.best().diagram(direction) if network is None else network.diagram()
        if path is not None and suffix == ".html":
            write_page(path, views, network, note)
        elif path is not None:
            diagram.write(path)
    return diagram


def _check_subject(subject: object, model: object, module_options: list) -> None:
    if not isinstance(subject, Tensor | Graph | Module | AuditReport):
        raise TypeError(
            "draw takes a Tensor, a traced graph, a Module or an audit report, "
            f"not a {type(subject).__name__}"
        )
    if not isinstance(model, Module | None):
        raise TypeError(f"model must be a Module, not a {type(model).__name__}")
    if not isinstance(subject, Module) and any(option is not None for option in module_options):
        raise TypeError(
            "inputs, outputs, input_shape, row, target and loss are for a Module; "
            "give a Tensor a name"
        )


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
