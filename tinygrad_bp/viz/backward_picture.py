"""The backward pass: the graph with its arrows reversed, coloured by gradient size."""

import math

import numpy as np

from ..core import Tensor
from ..core.tape import Node, ancestors, backpropagate
from .diagram import GREY, INK, WHITE, cell, mix, table, text
from .graph_picture import GraphPicture, Look, parameters_in
from .outline import Outline, Step

# From small to large. Lightness falls all the way, so the order survives any colour blindness.
_SCALE = ("#fffff2", "#fff2b0", "#fed878", "#fdb04f", "#f58a3c")
_FEWEST_DECADES = 4  # so that a healthy network does not look as if it spanned the scale
_DEAD, _BROKEN, _IDLE = "#c3c9d0", "#c9a0e8", "#9aa3ad"


class BackwardPicture(GraphPicture):
    def __init__(self, root: Tensor, outline: Outline, steps: list[Step], values: bool) -> None:
        super().__init__(outline, steps, values)
        measured = {step: _measured(step) for step in steps}
        wanted = {node for step in steps for node in (*step.results, *measured[step])}
        self._found = _gradients(root, wanted)
        self._flat = {}
        for step, nodes in measured.items():
            if parts := [np.ravel(self._found[node]) for node in nodes if node in self._found]:
                self._flat[step] = np.abs(np.concatenate(parts), dtype=np.float64)
        self._sizes = {step: float(flat.max()) for step, flat in self._flat.items() if flat.size}
        decades = [math.log10(size) for size in self._sizes.values() if 0 < size < math.inf]
        self._high = math.ceil(max(decades, default=0))
        self._low = min(math.floor(min(decades, default=0)), self._high - _FEWEST_DECADES)

    def gradient(self, step: Step) -> np.ndarray | None:
        return self._found.get(step.results[0])

    def box(self, step: Step) -> tuple[list[str], Look]:
        lines, look = super().box(step)
        size = self._sizes.get(step)
        if size is None:
            return lines, look | {"fillcolor": WHITE, "color": _IDLE}
        lines = self.lines(step, faint=INK)
        # A closed Module is judged by its weights, which needs saying beside its own gradient.
        shows_numbers = step.kind != "fold" and self.shows_numbers(step)
        whose = "weight " if shows_numbers and _measured(step) != step.results else ""
        if size == 0 or not math.isfinite(size):
            lines.append(text(f"{whose}grad is {size or 'zero'}", 10, bold=True))
            fill = _DEAD if size == 0 else _BROKEN
            return lines, look | {"fillcolor": fill, "color": INK, "penwidth": "2.5"}
        if whose or not shows_numbers:
            lines.append(text(f"max |{whose}grad| {size:.2g}", 10, bold=True))
            if (zeros := np.mean(self._flat[step] == 0)) >= 0.25:
                lines.append(text(f"{math.floor(100 * zeros)}% zero", 10))
        return lines, look | {"fillcolor": _colour(self._share(size)), "color": INK}

    def arrow(self, source: Step, step: Step) -> Look:
        if not any(node.requires_grad for node in source.results):
            return {"color": _IDLE}
        if any(self._is_dead(end) for end in (source, step)):
            return {"dir": "back", "style": "dashed", "color": GREY}
        return {"dir": "back", "color": INK, "penwidth": "1.3"}

    def caption(self) -> str:
        swatches = "".join(cell(bgcolor=_colour(i / 15), width=8) for i in range(16))
        row = [
            cell(text(f"max |grad|   {_power_of_ten(self._low)} ", 10, GREY)),
            swatches,
            cell(text(f" {_power_of_ten(self._high)}", 10, GREY)),
        ]
        return f"<{table(cell(height=10), ''.join(row), padding=0)}>"

    def _is_dead(self, step: Step) -> bool:
        return all(node in self._found and not self._found[node].any() for node in step.results)

    def _share(self, size: float) -> float:
        return (math.log10(size) - self._low) / (self._high - self._low)


def _measured(step: Step) -> list[Node]:
    """The nodes whose gradients colour a step. For a closed Module, those that it learns from."""
    trained = [node for leaf in parameters_in(step) for node in leaf.results if node.requires_grad]
    return trained or step.results


def _gradients(root: Tensor, wanted: set[Node]) -> dict[Node, np.ndarray]:
    """Gradients from a backward pass of our own, or else those that the user's pass left."""
    if not root.requires_grad:
        raise ValueError("there is no backward pass to draw: this Tensor does not require grad")
    if any(node.op is not None and node.arrays is None for node in ancestors(root.node)):
        if left := {node: np.asarray(node.grad_value) for node in wanted if node.grad is not None}:
            return left
        raise ValueError(
            "backward has freed this graph, and none of its gradients is left to show; "
            "draw it before calling backward"
        )
    if root.size != 1:
        raise ValueError(
            f"the backward pass starts from one number, not from shape {root.shape}; draw the loss"
        )
    found = backpropagate(root.node, np.ones(root.shape, root.dtype), wanted=wanted)
    return {node: np.asarray(gradient) for node, gradient in found.items()}


def _power_of_ten(exponent: int) -> str:
    return f"1e{exponent}" if abs(exponent) > 3 else f"{10**exponent:g}"


def _colour(share: float) -> str:
    place = share * (len(_SCALE) - 1)
    stop = min(int(place), len(_SCALE) - 2)
    return mix(_SCALE[stop], _SCALE[stop + 1], place - stop)
