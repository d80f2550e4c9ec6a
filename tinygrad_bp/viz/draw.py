"""`draw`: one call for each kind of diagram."""

import os
from collections.abc import Sequence

from ..nn import Module
from .diagram import Diagram
from .layers import dense_layers, run_on_example
from .network import draw_network


def draw(
    subject: Module,
    path: str | os.PathLike[str] | None = None,
    *,
    inputs: Sequence[object] | None = None,
    outputs: Sequence[object] | None = None,
) -> Diagram:
    """Draw a dense network as neurons and connections. The suffix of `path` picks the format."""
    layers = dense_layers(*run_on_example(subject))
    if not layers:
        raise ValueError("this Module is not one chain of dense layers")
    diagram = draw_network(layers, inputs, outputs)
    if path is not None:
        diagram.write(path)
    return diagram
