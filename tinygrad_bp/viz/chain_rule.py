"""The local derivative on each arrow of a small graph."""

import re
from collections.abc import Mapping

import numpy as np

from ..core.tape import Node
from .outline import Outline, Step
from .step_text import PRODUCT, Term, is_elementwise, passed_back, symbols_for, terms_for

_LONGEST = 36  # characters


class ChainRule:
    def __init__(self, outline: Outline, steps: list[Step]) -> None:
        symbols = symbols_for(steps)
        terms = terms_for(symbols)
        # For an arrow, by its step and its place among the sources: a formula, and any numbers.
        self.arrows: dict[tuple[Step, int], tuple[str, np.ndarray | None]] = {}
        for step in steps:
            if step.sources and len(step.results) == 1 and step.kind != "fold":
                self._add(outline, step, terms)
        formulas = " ".join(formula for formula, _ in self.arrows.values())
        words = set(re.findall("[a-z][a-z0-9]*", formulas))
        self.symbols = {step: symbol for step, symbol in symbols.items() if symbol in words}
        self.mentions_g = any(not formula.startswith("×") for formula, _ in self.arrows.values())

    def _add(self, outline: Outline, step: Step, terms: Mapping[Node, Term]) -> None:
        (result,) = step.results
        ones = np.ones(result.shape, result.dtype)
        slopes, rules = (passed_back(outline, step, terms, ones, seed) for seed in ("1", "g"))
        waiting: list[Step | None] = list(step.sources)
        for slope, rule in zip(slopes[1], rules[1], strict=True) if slopes and rules else ():
            source = next((s for s in waiting if s and s.results == [slope.node]), None)
            if source is not None:
                place = waiting.index(source)
                waiting[place] = None
                partial = f"∂{terms[result].text}/∂{terms[slope.node].text}"
                if is_elementwise(step, slope.node):
                    factor = _short(slope.term.at_least(PRODUCT), partial)
                    self.arrows[step, place] = f"× {factor}", slope.value
                else:
                    self.arrows[step, place] = _short(rule.term.text, f"g · {partial}"), None


def _short(formula: str, otherwise: str) -> str:
    return formula if len(formula) <= _LONGEST else otherwise
