"""The picture of a computation graph: a box for each step, inside a frame for each Module."""

import math
from collections import Counter

import numpy as np

from ..core import Op
from ..core import primitives as ops
from ..core.modes import Scope
from .arrange import Arrangement
from .diagram import BLUE, GREY, INK, WHITE, Diagram, cell, label, table, text
from .outline import Kind, Outline, Step, called, number

Look = dict[str, str]

# Outline as well as colour tells the kinds apart, since other pictures use colour for more.
_LOOKS: dict[Kind, Look] = {
    "input": {"shape": "note", "fillcolor": "#fdf3d0", "color": "#9a7400"},
    "parameter": {"fillcolor": "#dcedf9", "color": BLUE},
    "op": {"style": "filled,rounded", "fillcolor": WHITE, "color": INK},
    "module": {"shape": "box3d", "margin": "0.14,0.09", "fillcolor": "#dcedf9", "color": INK},
    "fold": {"style": "filled,rounded,dashed", "fillcolor": "#eef1f4", "color": GREY},
}
# Where the order of two arguments matters and their shapes do not tell it.
ORDERED: dict[Op | None, str] = {ops.subtract: "−", ops.divide: "/", ops.power: "**"}
_MOST_NUMBERS, _LONGEST_SIDE = 8, 4
_LONGEST_ROW = 11  # a longer chain runs down the page instead


class GraphPicture:
    """The plain picture. Subclasses override `box`, `arrow` and `caption` to say more."""

    def __init__(self, outline: Outline, steps: list[Step], values: bool) -> None:
        self.outline, self.steps, self.values = outline, steps, values
        self._ids = {step: f"n{i}" for i, step in enumerate(steps)}

    def diagram(self, direction: str | None) -> Diagram:
        arrangement = Arrangement(self.steps)
        across = direction == "right" if direction else arrangement.length <= _LONGEST_ROW
        diagram = Diagram.blank(rankdir="LR" if across else "TB", ranksep="0.28", nodesep="0.3")
        diagram.node_attr.update(shape="box", style="filled", margin="0.1,0.04", height="0.3")
        diagram.edge_attr.update(color=GREY, arrowsize="0.65")
        self._fill(diagram, self.steps, 0)
        for step in self.steps:
            for source in step.sources:
                look = arrangement.hints(source, step) | self.arrow(source, step)
                if _is_ordered(step) and source is not step.sources[0]:
                    look |= {"arrowhead": "empty", "arrowtail": "empty"}
                tail, head = self._ids[source], self._ids[step]
                if source in arrangement.opposite:
                    tail, head = head, tail
                    look["dir"] = "forward" if look.get("dir") == "back" else "back"
                diagram.edge(tail, head, **look)
        # Last, since frames would inherit it.
        diagram.attr(label=self.caption())
        return diagram

    def box(self, step: Step) -> tuple[list[str], Look]:
        """The lines of a step's label, and its node's attributes."""
        return self.lines(step), _LOOKS[step.kind]

    def arrow(self, source: Step, step: Step) -> Look:
        return {}

    def caption(self) -> str:
        return ""

    def gradient(self, step: Step) -> np.ndarray | None:
        grad = step.results[0].grad_value
        return None if grad is None else np.asarray(grad)

    def shows_numbers(self, step: Step) -> bool:
        shape = step.results[0].shape
        is_small = 0 < math.prod(shape) <= _MOST_NUMBERS and max(shape, default=1) <= _LONGEST_SIDE
        return self.values and len(step.results) == 1 and len(shape) <= 2 and is_small

    def lines(self, step: Step, faint: str = GREY) -> list[str]:
        count = sum(math.prod(leaf.results[0].shape) for leaf in parameters_in(step))
        weights = [_counted(count, "weight")] if count else []
        if step.kind == "fold":
            first, *rest = _summary(step) + weights
            return [text(first, bold=True), *(text(line, 10, faint) for line in rest)]
        lines = [text(step.name, 13, bold=True)] if step.name else []
        if not (step.name and step.is_leaf):
            lines.append(_heading(step.module_name, step.title, 12, INK))
        if _is_ordered(step) and any(source.name for source in step.sources):
            words = (source.name or "·" for source in step.sources)
            lines.append(text(f" {ORDERED[step.op]} ".join(words), 10))

        shapes = [str(node.shape) for node in step.results]
        facts = [", ".join(shapes if len(shapes) <= 3 else [*shapes[:2], "…"])]
        if step.kind == "parameter" and not step.results[0].requires_grad:
            facts.append("frozen")
        lines += [text(fact, 10, faint) for fact in facts + weights if fact != "()"]
        if self.shows_numbers(step):
            arrays = {"value": self.outline.value(step.results[0]), "grad": self.gradient(step)}
            if rows := [_numbers(tag, a, faint) for tag, a in arrays.items() if a is not None]:
                is_matrix = len(step.results[0].shape) == 2
                lines.append(table(*rows, padding=3 if is_matrix else 1))
        return lines

    def _fill(self, frame: Diagram, steps: list[Step], level: int) -> None:
        inner: dict[Scope | Step, list[Step]] = {}
        for step in steps:
            owner = step.within[level] if len(step.within) > level else step
            inner.setdefault(owner, []).append(step)
        for call, members in inner.items():
            if isinstance(call, Step):
                lines, look = self.box(call)
                frame.node(self._ids[call], label(*lines), **look, **{"class": call.kind})
                continue
            name = self.outline.module_name(members[0].within[: level + 1])
            title = _heading(name, called(call), 11, GREY)
            with frame.subgraph(name=f"cluster_{self._ids[members[0]]}_{level}") as box:
                box.attr(label=label(title), labeljust="l", labelloc="t", margin="10")
                box.attr(style="filled,rounded", color="#c4ccd4")
                box.attr(fillcolor=WHITE if level % 2 else "#f6f8fa")
                self._fill(box, members, level + 1)


def parameters_in(step: Step) -> list[Step]:
    """The parameters that a closed Module or a fold hides, each once."""
    found: dict[Step, None] = {}
    for part in step.parts:
        if part.kind == "parameter":
            found[part] = None
        elif part.parts:
            found.update(dict.fromkeys(parameters_in(part)))
    return list(found)


def _is_ordered(step: Step) -> bool:
    return step.op in ORDERED and len(step.sources) == 2


def _heading(name: str, kind: str, size: int, colour: str) -> str:
    lead = text(name, size, bold=True) + text(" ", size) if name else ""
    return lead + text(kind, size, colour)


def _summary(fold: Step) -> list[str]:
    counts = Counter(part.title.partition("(")[0] for part in fold.parts)
    if fold.parts[0].is_leaf:
        return [", ".join(_counted(count, title) for title, count in counts.items())]
    commonest = [f"{count:,} × {title}" for title, count in counts.most_common(4)]
    if len(counts) > len(commonest):
        commonest.append("…")
    return [_counted(len(fold.parts), "step"), *commonest]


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
