"""The local derivative on each arrow of a small graph."""

import math
import re

import numpy as np

from ..core.tape import Node
from .from_tape import TapeSteps
from .rerun import rerun
from .step_graph import Step
from .step_text import PRODUCT, Terms, quoted, symbols_for, terms_for

_LONGEST = 36  # characters
_PROBE = -(2.0**20)  # a gradient that shows up a rule which clips, or treats a sign differently


class ChainRule:
    def __init__(self, tape: TapeSteps, steps: list[Step]) -> None:
        symbols = symbols_for(steps)
        terms = terms_for(symbols)
        # For an arrow, by its step and its place among the sources: a formula, and any numbers.
        self.arrows: dict[tuple[Step, int], tuple[str, np.ndarray | None]] = {}
        for step in steps:
            if step.kind != "fold" and all(node.arrays is not None for node in step.primitives()):
                for place, source in enumerate(step.sources):
                    if any(node.requires_grad for node in source.results):
                        rule = f"g · ∂{quoted(symbols[step])}/∂{quoted(symbols[source])}"
                        self.arrows[step, place] = rule, None
                self._add_formulas(tape, step, terms)
        formulas = " ".join(formula for formula, _ in self.arrows.values())
        self.symbols = {
            step: symbol
            for step, symbol in symbols.items()
            if re.search(f"(?<![a-z]){re.escape(symbol)}(?![a-z0-9])", formulas)
        }

    @np.errstate(all="ignore")
    def _add_formulas(self, tape: TapeSteps, step: Step, terms: Terms) -> None:
        """Say more than that there is a derivative, where that is known and short."""
        result = step.results[0]
        ones = np.ones(result.shape, result.dtype)
        slopes = rerun(tape, step, terms, ones, "1")
        rules = rerun(tape, step, terms, ones * _PROBE, "g")
        if slopes is None or rules is None:
            return
        waiting = dict(enumerate(step.sources))
        for slope, rule in zip(slopes.contributions, rules.contributions, strict=True):
            places = [place for place, source in waiting.items() if slope.node in source.results]
            if not places:
                continue  # a weight inside a closed Module
            del waiting[places[0]]
            if step.op is None:  # its share is that of every use at once
                for place in places[1:]:
                    self.arrows.pop((step, place), None)
            is_linear = np.allclose(rule.value, slope.value * _PROBE, atol=0, equal_nan=True)
            if is_linear and _is_elementwise(step, slope.node):
                factor = slope.term.at_least(PRODUCT)
                if len(factor) > _LONGEST:
                    factor = f"∂{terms[result].text}/∂{terms[slope.node].text}"
                self.arrows[step, places[0]] = f"× {factor}", slope.value
            elif len(rule.term.text) <= _LONGEST:
                self.arrows[step, places[0]] = rule.term.text, None


def _is_elementwise(step: Step, source: Node) -> bool:
    """Whether the step just multiplies its gradient by a local derivative, for this source."""
    shape = step.results[0].shape
    kinds = {node.op.kind for node in step.primitives() if node.op}
    return math.prod(shape) == 1 or (kinds == {"elementwise"} and source.shape == shape)
