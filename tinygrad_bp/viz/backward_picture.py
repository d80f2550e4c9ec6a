"""The backward pass: the graph with its arrows reversed, coloured by gradient size."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..core.tape import Node
from .diagram import GREY, INK, WHITE, cell, mix, table, text
from .graph_picture import Attributes, GraphPicture, parameters_in
from .step_graph import Step

# From small to large. Lightness falls all the way, so the order survives any colour blindness.
_SCALE = ("#fffff2", "#fff2b0", "#fed878", "#fdb04f", "#f58a3c")
_FEWEST_DECADES = 4  # so that a healthy network does not look as if it spanned the scale
_DEAD, _BROKEN, _IDLE = "#c3c9d0", "#c9a0e8", "#9aa3ad"


class BackwardPicture(GraphPicture):
    colours_by_gradient = True

    @functools.cached_property
    def _sizes(self) -> dict[Step, float]:
        magnitudes = {step: self._magnitudes(step.originals) for step in self.steps}
        return {step: float(flat.max()) for step, flat in magnitudes.items() if flat.size}

    @functools.cached_property
    def _decades(self) -> tuple[int, int]:
        """The exponents at the two ends of the scale."""
        logs = [math.log10(size) for size in self._sizes.values() if 0 < size < math.inf]
        high = math.ceil(max(logs, default=0))
        return min(math.floor(min(logs, default=0)), high - _FEWEST_DECADES), high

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
            if (zeros := np.mean(self._magnitudes(step.originals) == 0)) >= 0.25:
                lines.append(text(f"{math.floor(100 * zeros)}% zero", 10))
        # A repeat's two ends show a vanishing gradient.
        first, last = self._magnitudes(step.copies[:1]), self._magnitudes(step.copies[-1:])
        if first.size and last.size:
            lines.append(text(f"first {first.max():.2g}, last {last.max():.2g}", 10))
        low, high = self._decades
        fill = _colour((math.log10(size) - low) / (high - low))
        return lines, attributes | {"fillcolor": fill, "color": INK}

    def arrow(self, source: Step, step: Step) -> Attributes:
        if not any(node.requires_grad for node in source.results):
            return {"color": _IDLE}
        if any(self._is_dead(end) for end in (source, step)):
            return {"dir": "back", "style": "dashed", "color": GREY}
        return {"dir": "back", "color": INK, "penwidth": "1.3"}

    def caption(self) -> str:
        swatches = "".join(cell(bgcolor=_colour(i / 15), width=8) for i in range(16))
        low, high = map(_power_of_ten, self._decades)
        row = cell(text(f"max |grad|   {low} ", 10, GREY)) + swatches
        return table(cell(height=10), row + cell(text(f" {high}", 10, GREY)), padding=0)

    def _is_dead(self, step: Step) -> bool:
        nodes = (node for original in step.originals for node in original.results)
        return all(node in self.gradients and not self.gradients[node].any() for node in nodes)

    def _magnitudes(self, steps: Sequence[Step]) -> np.ndarray:
        nodes = dict.fromkeys(node for step in steps for node in _measured(step))
        parts = [np.ravel(self.gradients[node]) for node in nodes if node in self.gradients]
        return np.abs(np.concatenate([[], *parts]))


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
