"""The picture of a computation graph: a box for each step, inside a frame for each Module."""

import math
import re
from collections import Counter, defaultdict

import numpy as np

from ..core import primitives as ops
from ..core.modes import Scope
from ..core.tape import Node
from .chain_rule import ChainRule
from .diagram import BLUE, GREEN, GREY, INK, WHITE, Diagram, cell, label, table, text
from .from_tape import TapeSteps, called
from .layout_hints import LayoutHints
from .numbers import Gradients, StoredGradients
from .shrink.rolling import span
from .step_graph import Calls, Kind, Step, is_repeat
from .step_text import Term, formula, number, terms_for

Attributes = dict[str, str]

# Outline as well as colour tells the kinds apart, since other pictures use colour for more.
_STYLES: dict[Kind, Attributes] = {
    "input": {"shape": "note", "fillcolor": "#fdf3d0", "color": "#9a7400"},
    "parameter": {"fillcolor": "#dcedf9", "color": BLUE},
    "op": {"style": "filled,rounded", "fillcolor": WHITE, "color": INK},
    "module": {"shape": "box3d", "margin": "0.14,0.09", "fillcolor": "#dcedf9", "color": INK},
    "fold": {"style": "filled,rounded,dashed", "fillcolor": "#eef1f4", "color": GREY},
}
# Where the order of two arguments matters and their shapes do not tell it.
_ORDERED = (ops.subtract, ops.divide, ops.power)
_FRAME = {"style": "filled,rounded", "labeljust": "l", "labelloc": "t", "margin": "10"}
_LOOP = {"color": GREEN, "penwidth": "1.6", "class": "loop"}
_MOST_NUMBERS, _LONGEST_SIDE = 8, 4
_LONGEST_WORD = 20
# A longer chain runs down the page instead. Formulas on its arrows make a row wider.
_LONGEST_ROW, _LONGEST_ROW_WITH_FORMULAS = 11, 8


class GraphPicture:
    """The plain picture. Subclasses override `box`, `arrow` and `caption` to say more."""

    colours_by_gradient = False

    def __init__(
        self,
        tape: TapeSteps,
        steps: list[Step],
        values: bool = False,
        gradients: Gradients | None = None,
        derivatives: bool = False,
    ) -> None:
        self.tape, self.steps, self.values = tape, steps, values
        self.gradients = gradients or {}
        self._chain_rule = ChainRule(tape, steps if derivatives else [])
        self.symbols = self._chain_rule.symbols  # for steps that formulas mention
        self.ids = {step: f"n{i}" for i, step in enumerate(steps)}
        work = sorted(steps, key=lambda step: len(step.copies))  # a shared weight has one iteration
        members = {step.within[: at + 1]: step for step in work for at in range(len(step.within))}
        self.frame_ids = {calls: f"cluster{i}" for i, calls in enumerate(members)}
        # For the frame of a Module, the way to each of the calls that it stands for.
        self.paths = {
            calls: _paths_to(step, calls)
            for calls, step in members.items()
            if not is_repeat(calls[-1])
        }

    def diagram(self, direction: str | None) -> Diagram:
        hints = LayoutHints(self.steps)
        longest = _LONGEST_ROW_WITH_FORMULAS if self._chain_rule.arrows else _LONGEST_ROW
        across = direction == "right" if direction else hints.length <= longest
        diagram = Diagram.blank(rankdir="LR" if across else "TB", ranksep="0.28", nodesep="0.3")
        diagram.node_attr.update(shape="box", style="filled", margin="0.1,0.04", height="0.3")
        diagram.edge_attr.update(color=GREY, arrowsize="0.65")
        self._fill(diagram, self.steps, 0)
        for step in self.steps:
            self._add_arrows(diagram, step, hints)
        # Last, since frames would inherit it.
        notes = [self.caption(), *self._key(), *self._origins()]
        diagram.attr(label=label(*filter(None, notes)) if any(notes) else "")
        return diagram

    def box(self, step: Step) -> tuple[list[str], Attributes]:
        """The lines of a step's label, and its node's attributes."""
        attributes = _STYLES[step.kind]
        if len(step.title) > _LONGEST_WORD:  # a viewer's font may run a little wider
            attributes = attributes | {"margin": "0.2,0.04"}
        return self.lines(step), attributes

    def arrow(self, source: Step, step: Step) -> Attributes:
        return {}

    def caption(self) -> str:
        return ""

    def shows_numbers(self, step: Step) -> bool:
        is_one_array = len(step.results) == 1 and not step.copies
        return self.values and is_one_array and fits_in_box(step.results[0])

    def lines(self, step: Step, faint: str = GREY) -> list[str]:
        if step.kind == "fold":
            first, *rest = _summary(step) + _weight_count(step)
            return [text(first, bold=True), *(text(line, 10, faint) for line in rest)]
        name = self.symbols.get(step) or step.name
        lines = [text(name, 13, bold=True)] if name else []
        if not (name and step.is_leaf):
            lines.append(_heading(step.module_name, step.title, 12, INK))
        is_ordered = step.op in _ORDERED and len(step.sources) == 2 and not step.copies
        if is_ordered and any(source.name for source in step.sources):
            names = {source: self.symbols.get(source) or source.name for source in step.sources}
            terms = terms_for({source: name for source, name in names.items() if name})
            lines.append(text(formula(step, defaultdict(lambda: Term("·"), terms)).text, 10))
        lines += [text(fact, 10, faint) for fact in _facts(step)]
        if self.shows_numbers(step):
            (node,) = step.results
            arrays = {"value": self.tape.value(node), "grad": self.gradients.get(node)}
            if rows := [_numbers(tag, a, faint) for tag, a in arrays.items() if a is not None]:
                lines.append(table(*rows, padding=3 if len(node.shape) == 2 else 1))
        return lines

    def _add_arrows(self, diagram: Diagram, step: Step, hints: LayoutHints) -> None:
        def join(source: Step, attributes: Attributes, is_reversed: bool) -> None:
            """A reversed arrow is laid out from its head to its tail, and drawn as usual."""
            attributes = self.arrow(source, step) | _arrowhead(source, step) | attributes
            tail, head = self.ids[source], self.ids[step]
            if is_reversed:
                tail, head = head, tail
                attributes["dir"] = "forward" if attributes.get("dir") == "back" else "back"
            diagram.edge(tail, head, **attributes)

        for place, source in enumerate(step.sources):
            attributes = hints.for_arrow(source, step) | self._derivative(step, place)
            attributes["class"] = f"to-{self.ids[step]}"
            join(source, attributes, is_reversed=source in hints.opposite)
        for source in step.carried:
            join(source, _LOOP, is_reversed=True)  # Graphviz routes forward arrows with more care
        if step.hidden_iterations > 1:
            count = label(_times(step.hidden_iterations))
            diagram.edge(self.ids[step], self.ids[step], count, **_LOOP)

    def _derivative(self, step: Step, place: int) -> Attributes:
        if (step, place) not in self._chain_rule.arrows:
            return {}
        rule, slope = self._chain_rule.arrows[step, place]
        lines = [text(rule, 10, BLUE)]
        if slope is not None and fits_in_box(slope) and not re.fullmatch(r"× −?[\d.]+", rule):
            digits = 4 if slope.size == 1 else 3
            rows = ("  ".join(number(x, digits) for x in row) for row in np.atleast_2d(slope))
            lines += [text(row, 10) for row in rows]
        # Graphviz may run an arrow that stands level through its own label.
        backed = cell(table(*map(cell, lines), padding=0), bgcolor=WHITE)
        return {"label": f"<{table(backed, padding=2)}>"}

    def _key(self) -> list[str]:
        rules = [rule for rule, _ in self._chain_rule.arrows.values()]
        key = ["Going back, each arrow multiplies the gradient by its local derivative."]
        if not all(rule.startswith("×") for rule in rules):
            key.append("A formula in g says what becomes of the gradient g.")
        return [text(line, 10, BLUE) for line in key if rules]

    def _origins(self) -> list[str]:
        """What the numbers are, if they may not be those of this one pass."""
        notes, shown = [], [step.results[0] for step in self.steps if self.shows_numbers(step)]
        if self.tape.is_freed and any(node.op is None for node in shown):
            notes.append("backward() has freed this graph, so leaves show their present values.")
        has_gradients = self.colours_by_gradient or not self.gradients.keys().isdisjoint(shown)
        if has_gradients and isinstance(self.gradients, StoredGradients):
            notes.append("Gradients are the present .grad, whichever losses it came from.")
        return [text(note, 10, GREY) for note in notes]

    def _fill(self, frame: Diagram, steps: list[Step], level: int) -> None:
        """Add the boxes and the frames that lie directly within so many frames."""
        inner: dict[Scope | Step, list[Step]] = {}
        for step in steps:
            owner = step.within[level] if len(step.within) > level else step
            inner.setdefault(owner, []).append(step)
        for owner, members in inner.items():
            if isinstance(owner, Step):
                lines, attributes = self.box(owner)
                attributes = attributes | {"class": f"{owner.kind} {self.ids[owner]}"}
                frame.node(self.ids[owner], label(*lines), **attributes)
            else:
                calls = members[0].within[: level + 1]
                with frame.subgraph(name=self.frame_ids[calls]) as subframe:
                    subframe.attr(**_FRAME, **self._frame(calls))
                    self._fill(subframe, members, level + 1)

    def _frame(self, calls: Calls) -> Attributes:
        if is_repeat(calls[-1]):
            title = _times(len(calls[-1].owner))
            return {"label": label(title), "color": GREEN, "fillcolor": "#f1faf6"}
        name = span(map(self.tape.module_name, self.paths[calls]))
        title = _heading(name, called(calls[-1]), 11, GREY)
        fill = "#f6f8fa" if len(calls) % 2 else WHITE
        return {"label": label(title), "color": "#c4ccd4", "fillcolor": fill}


def fits_in_box(array: Node | np.ndarray) -> bool:
    is_short = len(array.shape) <= 2 and max(array.shape, default=1) <= _LONGEST_SIDE
    return is_short and 0 < math.prod(array.shape) <= _MOST_NUMBERS


def parameters_in(step: Step) -> list[Step]:
    """The parameters that a closed Module or a fold hides, each once."""
    hidden = (part for part in step.insides() if part.kind == "parameter" and part is not step)
    return list(dict.fromkeys(hidden))


def _paths_to(step: Step, frame: Calls) -> list[Calls]:
    """The Module calls down to one of a step's frames, in each of its iterations."""
    depth = sum(not is_repeat(call) for call in frame)
    return list(dict.fromkeys(original.within[:depth] for original in step.originals))


def _times(count: int) -> str:
    return text(f"×{count:,}", 14, GREEN, bold=True)


def _facts(step: Step) -> list[str]:
    """The small print in a box."""
    facts = [] if (shapes := _shapes(step.results)) == "()" else [shapes]
    if step.kind == "parameter" and not step.results[0].requires_grad:
        facts.append("frozen")
    if step.is_leaf and any(map(is_repeat, step.within)):
        facts.append("one per iteration" if step.copies else "shared")
    return facts + _weight_count(step)


def _shapes(results: list[Node]) -> str:
    shapes = [str(node.shape) for node in results]
    if len(shapes) <= 3:
        return ", ".join(shapes)
    if set(shapes) == {"()"}:
        return _counted(len(shapes), "number")
    return ", ".join([*shapes[:2], "…"])


def _weight_count(step: Step) -> list[str]:
    count = sum(math.prod(leaf.results[0].shape) for leaf in parameters_in(step))
    is_shared = parameters_in(step.originals[0]) == parameters_in(step)
    return [_counted(count, "weight") + ("" if is_shared else " each")] if count else []


def _arrowhead(source: Step, step: Step) -> Attributes:
    """Hollow for what is only ever the second of two arguments whose order matters."""
    if step.op not in _ORDERED or len({*step.sources, *step.carried}) < 2:
        return {}
    given = {node for iteration in source.originals for node in iteration.results}
    firsts = (iteration.operands[0] for iteration in step.originals)
    is_first = any(isinstance(operand, Node) and operand in given for operand in firsts)
    return {} if is_first else {"arrowhead": "empty", "arrowtail": "empty"}


def _heading(name: str, kind: str, size: int, colour: str) -> str:
    lead = text(name, size, bold=True) + text(" ", size) if name else ""
    return lead + text(kind, size, colour)


def _summary(fold: Step) -> list[str]:
    parts = [original for part in fold.parts for original in part.originals]
    counts = Counter(part.title.partition("(")[0] for part in parts)
    if fold.parts[0].is_leaf:
        return [", ".join(_counted(count, title) for title, count in counts.items())]
    commonest = [f"{count:,} × {title}" for title, count in counts.most_common(4)]
    if len(counts) > len(commonest):
        commonest.append("…")
    return [_counted(len(parts), "step"), *commonest]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _numbers(tag: str, array: np.ndarray, faint: str) -> str:
    """A table row that shows a small array."""
    digits = 4 if array.size == 1 else 3
    rows = [
        "".join(cell(width=6) + cell(text(number(x, digits), 10), align="right") for x in row)
        for row in np.atleast_2d(array)
    ]
    heading = cell(text(tag, 9, faint), align="left", valign="top")
    return heading + cell(table(*rows, padding=0), align="right")
