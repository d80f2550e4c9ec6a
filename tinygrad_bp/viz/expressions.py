"""Joining a run of one-argument steps into a formula, such as a sigmoid that was written out."""

from collections import Counter
from dataclasses import replace

from .collapse import substitute
from .graph_picture import ORDERED
from .outline import Step

_SYMBOLS = {"add": "+", "multiply": "×", **ORDERED}
_LONGEST = 28  # characters


def join_formulas(steps: list[Step]) -> list[Step]:
    uses = Counter(source for step in steps for source in step.sources)
    runs: dict[Step, tuple[str, tuple[Step, ...]]] = {}  # by the last step of each
    for step in steps:
        if step.kind != "op" or len(step.sources) != 1:
            continue
        (source,) = step.sources
        runs[step] = _apply(step.title, "z", bracket=False), (step,)
        if (
            source in runs
            and uses[source] == 1
            and source.within == step.within
            and not source.name
        ):
            formula = _apply(step.title, runs[source][0], bracket=_is_operator(source.title))
            if len(formula) <= _LONGEST:
                runs[step] = formula, (*runs.pop(source)[1], step)
    joined = [
        replace(last, title=formula, parts=parts)
        for last, (formula, parts) in runs.items()
        if len(parts) > 1
    ]
    return substitute(steps, joined)


def _is_operator(title: str) -> bool:
    return title.partition("(")[0] in (*_SYMBOLS, "negative")


def _apply(title: str, inner: str, bracket: bool) -> str:
    """Put a formula in place of the dot in a title such as `divide(1, ·)`."""
    name, _, arguments = title.removesuffix(")").partition("(")
    operand = f"({inner})" if bracket else inner
    if name == "negative":
        return f"−{operand}"
    if name in _SYMBOLS and arguments:
        return arguments.replace(", ", f" {_SYMBOLS[name]} ").replace("·", operand)
    return f"{name}({(arguments or '·').replace('·', inner)})"
