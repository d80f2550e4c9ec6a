"""Joining a run of one-argument steps into a formula, such as a sigmoid that was written out."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ..core import Op
from ..core import primitives as ops
from .collapse import substitute
from .graph_picture import ORDERED
from .outline import Step

_SYMBOLS: dict[Op | None, str] = {ops.add: "+", ops.multiply: "×", **ORDERED}
_LONGEST = 28  # characters


class _Chain(NamedTuple):
    formula: str
    steps: tuple[Step, ...]


def join_formulas(steps: list[Step]) -> list[Step]:
    uses = Counter(source for step in steps for source in step.sources)
    chains: dict[Step, _Chain] = {}  # by the last step of each
    for step in steps:
        if step.kind != "op" or len(step.sources) != 1:
            continue
        (source,) = step.sources
        chains[step] = _Chain(_apply(step, "z", bracket=False), (step,))
        is_private = uses[source] == 1 and source.within == step.within and not source.name
        if source in chains and is_private:
            formula = _apply(step, chains[source].formula, bracket=_is_operator(source))
            if len(formula) <= _LONGEST:
                earlier = chains.pop(source)
                chains[step] = _Chain(formula, (*earlier.steps, step))
    joined = [
        replace(last, title=chain.formula, parts=chain.steps, op=None)
        for last, chain in chains.items()
        if len(chain.steps) > 1
    ]
    return substitute(steps, joined)


def _is_operator(step: Step) -> bool:
    return step.op in _SYMBOLS or step.op is ops.negative


def _apply(step: Step, inner: str, bracket: bool) -> str:
    """Put a formula in place of the dot in a step's title, such as `divide(1, ·)`."""
    name, _, arguments = step.title.removesuffix(")").partition("(")
    operand = f"({inner})" if bracket else inner
    if step.op is ops.negative:
        return f"−{operand}"
    if step.op in _SYMBOLS and arguments:
        return arguments.replace(", ", f" {_SYMBOLS[step.op]} ").replace("·", operand)
    return f"{name}({(arguments or '·').replace('·', inner)})"
