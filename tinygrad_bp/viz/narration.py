"""What the page says at each step of the forward and backward passes: formulas and numbers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.tape import Node
from .graph_picture import GraphPicture
from .graph_views import GraphViews
from .numbers import fresh_gradients
from .rerun import Contribution, Rerun, rerun
from .step_graph import Step
from .step_text import Term, Terms, call, formula, number, quoted, seen_by, symbols_for, terms_for

Line = tuple[str, str]  # a formula, and its numbers

_LONGEST = 120  # characters of a formula
_MOST_LINES = 16  # about one step's arguments
_MOST_ARGUMENTS = 5  # in the call of a Module


class Moment(NamedTuple):
    direction: str
    box: str
    start: int  # when the step's first op ran, and its last
    end: int
    iterations: int
    lines: list[Line]


class Narrator:
    def __init__(self, views: GraphViews) -> None:
        self._views = views
        self._gradients = fresh_gradients(views.results)
        self._uses = _uses_by(views.tape.steps)

    def note(self) -> str:
        roots = self._views.roots
        if not self._views.results:
            return "A traced graph has no numbers. Draw a Tensor to see its backward pass."
        if not self._gradients and any(root.requires_grad for root in roots):
            return "backward() has freed this large graph. Draw it first to see its backward pass."
        return "" if [root.shape for root in roots] == [()] else "L is the sum of the outputs."

    def moments(self, picture: GraphPicture) -> list[Moment]:
        """It gives each box of the picture the symbol that the formulas use."""
        picture.symbols = symbols_for(picture.steps)
        terms = terms_for(picture.symbols)
        forward, backward = [], []
        for step in picture.steps:
            if times := [node.time for node in step.primitives()]:
                place = picture.ids[step], min(times), max(times), len(step.copies)
                forward_lines, backward_lines = self._lines(step, terms, picture.symbols)
                forward.append(Moment("Forward", *place, forward_lines))
                backward += [Moment("Backward", *place, backward_lines)] if backward_lines else []
        return forward + backward[::-1]

    def _lines(
        self, step: Step, terms: Terms, symbols: Mapping[Step, str]
    ) -> tuple[list[Line], list[Line]]:
        """Those of the forward pass, and those of the backward pass."""
        tape, name = self._views.tape, quoted(symbols[step])
        seen = seen_by(step, terms)
        arguments = _arguments(step, seen, symbols)
        given = dict(list(arguments.items())[:_MOST_LINES])
        gradient = self._gradients.get(step.results[0])
        worked = None
        if gradient is not None:
            worked = rerun(tape, step, terms, gradient, f"∂L/∂{name}")

        right = _right_side(step, terms, list(arguments), worked)
        forward_lines = [(f"{name} = {right.text}", _numbers(step.results, tape.value))]
        forward_lines += [(symbol, _numbers(nodes, tape.value)) for symbol, nodes in given.items()]
        if gradient is None:
            return forward_lines, []
        if worked is None:
            backward_lines = self._totals(step, name, given)
        else:
            backward_lines = self._contributions(step, name, worked.contributions, seen)
        backward_lines.append((f"∂L/∂{name}", _numbers(step.results, self._gradients.get)))
        return forward_lines, backward_lines

    def _contributions(
        self, step: Step, name: str, contributions: list[Contribution], terms: Terms
    ) -> list[Line]:
        """What each argument gets from this step."""
        elsewhere = self._used_elsewhere(step)
        counts = Counter(contribution.node for contribution in contributions)
        lines = []
        for node, term, value in contributions:
            symbol = terms[node].text
            sign = "+=" if node in elsewhere or counts[node] > 1 else "="
            rule = term.text if _is_plain(term) else _chained(name, symbol)
            lines.append((f"∂L/∂{symbol} {sign} {rule}", _written(value)))
        return lines

    def _totals(self, step: Step, name: str, given: dict[str, list[Node]]) -> list[Line]:
        """Each argument's whole gradient, where this step's part of it is not known."""
        elsewhere = self._used_elsewhere(step)
        lines = []
        for symbol, nodes in given.items():
            if nodes[0] in self._gradients:
                rest = "" if elsewhere.isdisjoint(nodes) else " + other uses"
                total = _numbers(nodes, self._gradients.get)
                lines.append((f"∂L/∂{symbol} = {_chained(name, symbol)}{rest}", total))
        return lines

    def _used_elsewhere(self, step: Step) -> set[Node]:
        here = _uses_by(step.insides())
        return {node for node, count in here.items() if count < self._uses[node]}


def _chained(result: str, argument: str) -> str:
    return f"∂L/∂{result} · ∂{result}/∂{argument}"


def _right_side(step: Step, terms: Terms, arguments: list[str], worked: Rerun | None) -> Term:
    """The step's formula if that is easy to read, or else a call."""
    if not step.parts and not _is_long(own := formula(step, terms)):
        return own
    if step.parts and worked and _is_plain(worked.forward) and "const" not in worked.forward.text:
        return worked.forward
    if len(arguments) > _MOST_ARGUMENTS:
        arguments = [*arguments[:2], "…"]
    return call(step.title or "steps", list(map(Term, arguments)))


def _arguments(step: Step, terms: Terms, symbols: Mapping[Step, str]) -> dict[str, list[Node]]:
    """What goes into a step, by symbol. The numbers of a layer or a fold go by that of its box."""
    if step.parts and step.call is None:
        return {quoted(symbols[source]): source.results for source in step.sources}
    parts = step.insides()
    inside = {node for part in parts for node in part.nodes}
    found: dict[str, dict[Node, None]] = {}
    for operand in (operand for part in parts for operand in part.operands):
        if isinstance(operand, Node) and operand not in inside:
            found.setdefault(terms[operand].text, {})[operand] = None
    return {symbol: list(nodes) for symbol, nodes in found.items()}


def _uses_by(steps: Sequence[Step]) -> Counter[Node]:
    return Counter(x for step in steps for x in step.operands if isinstance(x, Node))


def _is_long(term: Term) -> bool:
    return len(term.text) > _LONGEST


def _is_plain(term: Term) -> bool:
    """Whether a reader could check it. A convolution's or a softmax's insides say too little."""
    unsaid = term.text.count("const") + term.text.count("transpose(")
    return not _is_long(term) and unsaid <= 1


def _numbers(nodes: Sequence[Node], array_of: Callable[[Node], np.ndarray | None]) -> str:
    arrays = [array for array in map(array_of, nodes) if array is not None]
    if len(arrays) < len(nodes):
        return "\n".join(f"shape {node.shape}" for node in nodes[:3])
    if len(arrays) > 1 and len({array.shape for array in arrays}) == 1:
        return _written(np.stack(arrays))
    return "\n".join(map(_written, arrays[:3]))


def _written(array: np.ndarray) -> str:
    if not array.ndim:
        return number(array)
    numbers = np.array2string(
        array,
        max_line_width=100,
        threshold=40,
        edgeitems={1: 3, 2: 2}.get(array.ndim, 1),
        formatter={"float_kind": lambda x: f"{number(x):>9}"},
    )
    return "\n".join([f"shape {array.shape}", *filter(None, numbers.splitlines())])
