"""What the audit of one program came to, as plain data that can pass between processes."""

import dataclasses
from dataclasses import dataclass, field
from typing import Literal

from .loss_search import Judged
from .source import Location
from .training_loop import TrainingLoop

Status = Literal[
    "right", "fault", "inconclusive", "no training loop", "failed", "timed out", "bad input"
]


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

    def outweighs(self, right: "Outcome | None") -> bool:
        """Whether it stands for a program in which another loop, perhaps a baseline, is right."""
        return self.status == "fault" or len(self.verdicts) > len(right.verdicts if right else ())

    def remark(self, words: str) -> None:
        if words not in self.remarks:
            self.remarks.append(words)
            self.message += f"\n{words}"

    def at(self, location: Location) -> "Outcome":
        self.file, self.line, self.cell = location
        return self


def outcome_of(loop: TrainingLoop, judged: Judged | None, stated: bool) -> Outcome:
    where = f"the loop at {loop.location}"
    if judged is None and stated:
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
    outcome = Outcome(status, "\n".join(lines), loss=loss.words, rate=rate)
    outcome.first_fault, outcome.remarks = report.first_fault, report.remarks
    outcome.verdicts, outcome.reasons = report.verdicts, report.reasons
    return outcome.at(location)
