"""What the audit of one program came to, as plain data that can pass between processes."""

from dataclasses import dataclass, field
from typing import Literal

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
