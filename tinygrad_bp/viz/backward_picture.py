"""The backward pass: the graph with its arrows reversed, coloured by gradient size."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.tape import Node
from .diagram import GREY, INK, WHITE, cell, mix, table, text
from .from_tape import TapeSteps
from .graph_picture import Attributes, GraphPicture, parameters_in
from .numbers import Gradients
from .step_graph import Step

# From small to large. Lightness falls all the way, so the order survives any colour blindness.
_SCALE = ("#fffff2", "#fff2b0", "#fed878", "#fdb04f", "#f58a3c")
_FEWEST_DECADES = 4  # so that a healthy network does not look as if it spanned the scale
_DEAD, _BROKEN, _IDLE = "#c3c9d0", "#c9a0e8", "#9aa3ad"


class BackwardPicture(GraphPicture):
    def __init__(
        self,
        tape: TapeSteps,
        steps: list[Step],
        values: bool,
        gradients: Gradients,
        derivatives: bool,
    ) -> None:
        super().__init__(tape, steps, values, gradients, derivatives)
        self._flat = {step: self._magnitudes(step.originals) for step in steps}
        self._sizes = {step: float(flat.max()) for step, flat in self._flat.items() if flat.size}
        decades = [math.log10(size) for size in self._sizes.values() if 0 < size < math.inf]
        self._high = math.ceil(max(decades, default=0))
        self._low = min(math.floor(min(decades, default=0)), self._high - _FEWEST_DECADES)

    def box(self, step: Step) -> tuple[list[str], Attributes]:
        lines, attributes = super().box(step)
        size = self._sizes.get(step)
        if size is None:
            return lines, attributes | {"fillcolor": WHITE, "color": _IDLE}
        lines = self.lines(step, faint=INK)
        # A closed Module is judged by its weights, which needs saying beside its own gradient.
        shows_numbers = step.kind != "fold" and self.shows_numbers(step)
        whose = "weight " if shows_numbers and _measured(step) != step.results else ""
        if size == 0 or not math.isfinite(size):
            lines.append(text(f"{whose}grad is {size or 'zero'}", 10, bold=True))
            fill = _DEAD if size == 0 else _BROKEN
            return lines, attributes | {"fillcolor": fill, "color": INK, "penwidth": "2.5"}
        if whose or not shows_numbers:
            lines.append(text(f"max |{whose}grad| {size:.2g}", 10, bold=True))
            if (zeros := np.mean(self._flat[step] == 0)) >= 0.25:
                lines.append(text(f"{math.floor(100 * zeros)}% zero", 10))
        if len(ends := self._ends(step)) == 2:
            lines.append(text(f"first {ends[0]:.2g}, last {ends[1]:.2g}", 10))
        return lines, attributes | {"fillcolor": _colour(self._place_on_scale(size)), "color": INK}

    def arrow(self, source: Step, step: Step) -> Attributes:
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
        return table(cell(height=10), "".join(row), padding=0)

    def _is_dead(self, step: Step) -> bool:
        nodes = (node for original in step.originals for node in original.results)
        return all(node in self.gradients and not self.gradients[node].any() for node in nodes)

    def _magnitudes(self, steps: Sequence[Step]) -> np.ndarray:
        nodes = dict.fromkeys(node for step in steps for node in _measured(step))
        parts = [np.ravel(self.gradients[node]) for node in nodes if node in self.gradients]
        return np.abs(np.concatenate([[], *parts]))

    def _ends(self, step: Step) -> list[float]:
        """The size in a repeat's first and last iterations, which shows a vanishing gradient."""
        ends = [
            self._magnitudes([iteration]) for iteration in (*step.copies[:1], *step.copies[-1:])
        ]
        return [flat.max() for flat in ends if flat.size]

    def _place_on_scale(self, size: float) -> float:
        return (math.log10(size) - self._low) / (self._high - self._low)


def _measured(step: Step) -> list[Node]:
    """The nodes whose gradients colour a step. For a closed Module, those that it learns from."""
    trained = [node for leaf in parameters_in(step) for node in leaf.results if node.requires_grad]
    return trained or step.results


def _power_of_ten(exponent: int) -> str:
    return f"1e{exponent}" if abs(exponent) > 3 else f"{10**exponent:g}"


def _colour(share: float) -> str:
    place = share * (len(_SCALE) - 1)
    stop = min(int(place), len(_SCALE) - 2)
    return mix(_SCALE[stop], _SCALE[stop + 1], place - stop)
