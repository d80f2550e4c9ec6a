"""An audit report on its graph: each weight's verdict, and where the backward pass first fails."""

import textwrap
from collections import Counter

import numpy as np

from ..auditing.report import AuditReport
from ..core import Tensor, as_tensor, composite, enable_grad
from ..core.tape import Node
from .diagram import GREY, VERMILION, WHITE, cell, table, text
from .from_tape import TapeSteps
from .graph_picture import Attributes, GraphPicture
from .shrink.joining import join_chains
from .step_graph import Step

_MOST_REASONS = 4
_UNJUDGED = {"fillcolor": "#eef1f4", "color": GREY, "style": "filled,dashed"}


def loss_of(report: AuditReport) -> Tensor:
    """The loss with its graph or, if its code could not carry Tensors, as one opaque step."""
    if report.loss is not None:
        return report.loss
    weights = [Tensor(0.0, requires_grad=True, name=name) for name in reversed(report.verdicts)]
    with enable_grad():
        return composite(lambda *given: as_tensor(np.stack(given)).sum(), "loss")(*weights)


def weights_faults_first(report: AuditReport, tape: TapeSteps) -> list[Node]:
    """The first fault, the other faults, then the rest."""
    nodes = (step.results[0] for step in tape.steps if step.kind == "parameter")
    by_name = {node.name: node for node in nodes}
    names = dict.fromkeys([*report.faults, *report.verdicts])
    return [by_name[name] for name in names if name in by_name]


class AuditPicture(GraphPicture):
    def __init__(self, report: AuditReport, tape: TapeSteps, steps: list[Step]) -> None:
        # Backprop by hand comes with activations by hand, whose steps would bury the weights.
        steps = join_chains(steps)
        if not steps[-1].name and steps[-1].title != "loss":
            steps[-1].name = "loss"
        super().__init__(tape, steps)
        self._report, self._faults = report, set(report.faults)
        names = {step: step.name for step in steps if step.kind == "parameter"}
        self._names = {step: name for step, name in names.items() if name in report.verdicts}

    def box(self, step: Step) -> tuple[list[str], Attributes]:
        lines, attributes = super().box(step)
        name = self._names.get(step)
        if name is None:
            return lines, attributes | {"fillcolor": WHITE, "color": GREY}
        verdict = self._report.verdicts[name]
        lines.append(text(verdict, bold=name in self._faults))
        if name == self._report.first_fault:
            lines.insert(0, text("FIRST FAULT", 9, VERMILION, bold=True))
            attributes = attributes | {"penwidth": "3"}
        if name in self._faults:
            attributes = attributes | {"fillcolor": "#fde3cf", "color": VERMILION}
        elif verdict != "ok":
            attributes = attributes | _UNJUDGED
        return lines, attributes

    def arrow(self, source: Step, step: Step) -> Attributes:
        name = self._names.get(source)
        if name not in self._faults:
            return {}
        return {"color": VERMILION, "penwidth": "2.5" if name == self._report.first_fault else "1"}

    def caption(self) -> str:
        report = self._report
        notes = [(", ".join(names), reason) for reason, names in report.weights_by_reason().items()]
        del notes[_MOST_REASONS:]
        drawn = set(self._names.values())
        if hidden := Counter(v for name, v in report.verdicts.items() if name not in drawn):
            notes.append(("Not drawn", ", ".join(f"{n} {word}" for word, n in hidden.items())))
        if report.ok:
            notes.append(("", report.approval))
        if report.loss is None:
            notes.append(("", "The loss could not carry Tensors, so its steps are not known."))
        rows = [cell(height=8)]
        for names, sentence in notes:
            for i, line in enumerate(textwrap.wrap(sentence, 78)):
                lead = text(names, 11, bold=True) if i == 0 else ""
                left, right = cell(lead, align="right"), cell(text(line, 11), align="left")
                rows.append(left + cell(width=6) + right)
        return table(*rows)
