"""What the audit of one program came to, as plain data that can pass between processes."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..auditing.report import AuditReport
from ..derivation.derive import derive
from .loss_search import Judged
from .source import Location
from .training_loop import TrainingLoop

Status = Literal[
    "right", "fault", "inconclusive", "no training loop", "failed", "timed out", "bad input"
]
THE_REST = "the rest of the program"


class Request(NamedTuple):
    """What the user asked for, besides the verdicts."""

    loss: str | None = None
    derives: bool = False
    draws: bool = False


@dataclass
class Outcome:
    status: Status
    message: str  # the printed report, or why there is none
    file: str = ""  # the one that `line` is in, which may be a module that the program imports
    line: int | None = None  # of the first fault's update, or else of the training loop
    cell: int | None = None  # in a notebook, the code cell that `line` is counted in
    loss: str | None = None
    rate: str | None = None
    first_fault: str | None = None
    verdicts: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what a `right` does not vouch for
    derivation: str | None = None
    diagram: dict[str, Any] | None = None  # the arguments of a Diagram

    def outweighs(self, right: "Outcome | None") -> bool:
        """Whether it stands for a program in which another loop, perhaps a baseline, is right."""
        return self.status == "fault" or len(self.verdicts) > len(right.verdicts if right else ())

    def remark(self, words: str) -> None:
        if words not in self.remarks:
            self.remarks.append(words)
            self.message += f"\n{words}"

    def leave_unchecked(self, part: str, why: str) -> None:
        if self.status == "right" and part not in self.unchecked:
            self.unchecked.append(part)
            self.remark(why)

    def doubted(self, why: str) -> "Outcome":
        """A copy that says this too, and is not `right`."""
        status: Status = "inconclusive" if self.status == "right" else self.status
        doubted = dataclasses.replace(self, status=status, remarks=list(self.remarks))
        doubted.remark(why)
        return doubted

    def at(self, location: Location) -> "Outcome":
        self.file, self.line, self.cell = location
        return self


def outcome_of(loop: TrainingLoop, judged: Judged | None, request: Request) -> Outcome:
    where = f"the loop at {loop.location}"
    if judged is None and request.loss:
        words = f"--loss gives no number that depends on the weights, anywhere in {where}."
        return Outcome("bad input", words).at(loop.location)
    if judged is None:
        words = (
            f"In {where}, no loss is computed, and no target is subtracted from an output "
            "that depends smoothly on the weights. Give the loss with --loss."
        )
        return Outcome("inconclusive", words).at(loop.location)
    loss, report = judged
    if not (judged.is_explained or loss.is_certain):
        reason = "Its update is the gradient of no loss that was tried. Give it with --loss."
        frozen = [name for name, verdict in report.verdicts.items() if verdict == "zero"]
        doubted = [name for name in report.verdicts if loss.is_computed or name not in frozen]
        verdicts = report.verdicts | dict.fromkeys(doubted, "inconclusive")
        reasons = report.reasons | dict.fromkeys(doubted, reason)
        report = dataclasses.replace(report, verdicts=verdicts, reasons=reasons)
    status: Status = "right" if report.ok else "fault" if report.faults else "inconclusive"
    rate = loop.replay.words_for(loop.rate)
    location = loop.location_of(report.first_fault)
    lines = [f"Step: the body of {where}", f"Rate: {rate or 'none found'}"]
    lines += [f"Loss: {loss.words}", "", str(report)]
    if report.first_fault in loop.updates:
        lines += ["", f"{report.first_fault} is updated at {location}."]
    return Outcome(
        status,
        "\n".join(lines),
        loss=loss.words,
        rate=rate,
        first_fault=report.first_fault,
        verdicts=report.verdicts,
        reasons=report.reasons,
        remarks=report.remarks,
        unchecked=report.unchecked,
        derivation=_derivation(report) if request.derives else None,
        diagram=_diagram(report) if request.draws else None,
    ).at(location)


def _derivation(report: AuditReport) -> str:
    if report.loss is None:
        return "There are no formulas: they need a forward pass that is all NumPy, with no `math`."
    try:
        return str(derive(report.loss))
    except (NotImplementedError, ValueError) as error:
        return f"There are no formulas: {error}"


def _diagram(report: AuditReport) -> dict[str, Any]:
    from ..viz.draw import draw  # which loads Graphviz

    diagram = draw(report)
    return {key: getattr(diagram, key) for key in ("graph_attr", "node_attr", "edge_attr", "body")}
