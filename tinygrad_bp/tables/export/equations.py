"""A predictor as Markdown: a table of its symbols, then equations that also run as Python."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..model.predictor import Predictor
from ..prepare.encoding import Categorical, Numeric
from ..select.ensemble import Ensemble
from ..text import as_text, counted
from .formulas import Call, Dense, Pick, Reduce, Step, check_size, number, spell
from .schema import outputs_by_target, training_range

_WIDTH = 84


def render(predictor: Predictor, steps: Sequence[Step]) -> bytes:
    check_size(steps, "Markdown")
    equations = [f"{_element(s, k)} = {_formula(s, k)}" for s in steps[1:] for k in range(s.width)]
    if any("sigmoid(" in line for line in equations):
        equations.insert(0, "def sigmoid(z): return (1 + tanh(z / 2)) / 2  # 1 / (1 + exp(-z))")
    parts = [
        f"# Equations for {', '.join(_literal(target.name) for target in predictor.targets)}",
        f"{_outline(predictor, steps)} It takes "
        f"{counted(len(predictor.inputs), 'column')}. Every number is given in full, and the "
        "blocks run in order as Python, after `from math import *`.",
        "## Inputs",
        *_inputs(predictor),
        "## Network",
        _block(equations),
        "## Prediction",
        *_answers(predictor, steps[-1]),
    ]
    return "\n\n".join(parts).encode(errors="replace") + b"\n"


def _outline(predictor: Predictor, steps: Sequence[Step]) -> str:
    if isinstance(predictor.network, Ensemble) and len(predictor.network.members) > 1:
        sizes = Counter("-".join(map(str, member.sizes)) for member in predictor.network.members)
        members = ", ".join(f"{count} of size {size}" for size, count in sizes.items())
        return f"The model is a weighted mean of networks: {members}."
    widths = [step.width for step in steps if isinstance(step.formula, Dense | None)]
    return f"The network's layers have {', '.join(map(str, widths))} units."


def _inputs(predictor: Predictor) -> Iterator[str]:
    units = [(column, k) for column in predictor.inputs for k in range(len(column.units))]
    numbers, labels, scaling = [], [], []
    for place, (column, k) in enumerate(units, start=1):
        if isinstance(column, Categorical):
            labels.append([f"`x_{place}`", _literal(column.name), _literal(column.labels[k])])
            continue
        name = _literal(column.name)
        if column.date:
            name += ", in days since 1970-01-01"
        marks = "".join(f", also in place of {number(m)}" for m in predictor.gap_numbers(column))
        numbers.append([f"`u_{place}`", name, training_range(column), number(column.fill) + marks])
        shift = _signed(-column.mean)
        scaling.append(f"x_{place} = (u_{place} {shift}) / {number(column.scale)}")
    yield "A row with a gap in every column has no prediction."
    if labels:
        yield (
            "Each of these is 1 if its column holds its label, in any letter case, and otherwise "
            "0. So a gap or a new label leaves all of that column's at 0."
        )
        yield _table(["Symbol", "Column", "Label"], labels)
    if numbers:
        yield "These are in the table's own units. Outside its range, a prediction is a guess."
        yield _table(["Symbol", "Column", "Training range", "Value for a gap"], numbers)
        yield _block(scaling)


def _answers(predictor: Predictor, last: Step) -> Iterator[str]:
    rows, lines = [], []
    for k, (target, places) in enumerate(outputs_by_target(predictor), start=1):
        name, outputs = _literal(target.name), [_element(last, place) for place in places]
        if isinstance(target, Numeric):
            rows.append([f"`y_{k}`", name])
            lines.append(f"y_{k} = {number(target.scale)} * {outputs[0]} {_signed(target.mean)}")
            if predictor.bands:
                rows.append([f"`grade_{k}`", f"the grade of {name}"])
                passed = (f"(y_{k} >= {number(cut)})" for cut in predictor.bands)
                lines.append(f"grade_{k} = 1 + {' + '.join(passed)}")
            continue
        odds = [f"exp({output} - top_{k})" for output in outputs]
        lines.append(f"top_{k} = max({_listed(outputs)})")
        lines.append(f"total_{k} = {_sum([f'+ {term}' for term in odds])}")
        for place, label, term in zip(places, target.labels, odds, strict=True):
            rows.append([f"`p_{place + 1}`", f"the probability that {name} is {_literal(label)}"])
            lines.append(f"p_{place + 1} = {term} / total_{k}")
    yield _block(lines)
    yield _table(["Symbol", "Meaning"], rows)
    if predictor.task == "classification":
        yield "The predicted class is the most probable one."


def _element(step: Step, place: int) -> str:
    return f"{step.name}_{place + 1}"


def _formula(step: Step, place: int) -> str:
    match step.formula:
        case Dense(source, weight, bias):
            row = enumerate(weight[place])
            products = [f"{_signed(w)} * {_element(source, k)}" for k, w in row if w]
            return _sum([_signed(bias[place]), *products])
        case Pick(elements):
            return _element(*elements[place])
        case Reduce(name, source):
            return f"{name}([{_listed(_element(source, k) for k in range(source.width))}])"
    assert isinstance(step.formula, Call)
    return spell(step.formula, place, "text", _element)


def _signed(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {number(abs(value))}"


def _sum(terms: list[str]) -> str:
    """Terms that each start with their sign, in brackets if they take several lines."""
    # Python's compiler recurses once for each term, so a long sum goes in groups.
    if len(terms) > 500:
        terms = [f"+ ({_sum(terms[k : k + 500])})" for k in range(0, len(terms), 500)]
    first, *rest = terms
    first = "-" + first.removeprefix("- ") if first.startswith("- ") else first.removeprefix("+ ")
    text = _folded([first, *rest])
    return f"({text})" if "\n" in text else text


def _listed(symbols: Iterable[str]) -> str:
    return _folded(f"{symbol}," for symbol in symbols).removesuffix(",")


def _folded(words: Iterable[str]) -> str:
    lines = [""]
    for word in words:
        if lines[-1] and len(lines[-1]) + len(word) > _WIDTH:
            lines.append("   ")
        lines[-1] += f" {word}"
    return "\n".join(lines).lstrip()


def _block(lines: Iterable[str]) -> str:
    return "\n".join(["```python", *lines, "```"])


def _table(header: list[str], rows: list[list[str]]) -> str:
    # A table's row is split at bars even within code, unless they are escaped.
    cells = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])


def _literal(text: str) -> str:
    """A user's text as a code span, where nothing is markup, a link or mathematics."""
    text = as_text(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if "`" in text or not text else ""
    return f"{fence}{pad}{text}{pad}{fence}"
