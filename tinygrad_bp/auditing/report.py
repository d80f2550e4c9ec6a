"""What an audit found, and how that is printed."""

import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core import Tensor
from ..core.tape import ancestors
from ..derivation.derive import derive
from ..derivation.symbols import for_stdout

_MOST_STEPS, _MOST_LINES = 1000, 24  # of a loss and of its formulas, which are then worth reading


class Finding(NamedTuple):
    verdict: str
    reason: str = ""
    is_named: bool = True  # whether the reason accounts for the user's numbers


OK = Finding("ok")


def cannot_tell(reason: str) -> Finding:
    return Finding("inconclusive", reason, is_named=False)


class Comparison(NamedTuple):
    """One element of a weight's gradient, at a point that the audit drew."""

    place: tuple[int, ...]
    yours: float
    true: float


@dataclass(frozen=True, repr=False, eq=False)
class AuditReport:
    """Weights are listed in backward order, from the output to the input."""

    verdicts: dict[str, str]
    reasons: dict[str, str]  # what went wrong and what to do; empty where the verdict is "ok"
    remarks: list[str]
    method: str  # "autograd" or "finite differences"
    loss: Tensor | None  # its graph has a named leaf for each weight; None without autograd
    weights: dict[str, Tensor] = field(default_factory=dict)  # those leaves
    numbers: dict[str, list[Comparison]] = field(default_factory=dict)  # for each fault
    unexplained: list[str] = field(default_factory=list)  # neither ok nor a named mistake
    descends: str | None = None  # the usual loss whose gradient the update is, if not this one's
    unchecked: list[str] = field(default_factory=list)  # arrays that only their size marks as data

    @property
    def ok(self) -> bool:
        return bool(self.verdicts) and all(verdict == "ok" for verdict in self.verdicts.values())

    @property
    def faults(self) -> list[str]:
        return [name for name, v in self.verdicts.items() if v not in ("ok", "inconclusive")]

    @property
    def first_fault(self) -> str | None:
        return next(iter(self.faults), None)

    @property
    def formulas(self) -> list[str]:
        """The right lines for the first fault, with those that define their symbols if few."""
        name = self.first_fault
        if self.loss is None or name is None or len(ancestors(self.loss.node)) > _MOST_STEPS:
            return []
        try:
            derivation = derive(self.loss)
            choices = derivation.explain(name, whole=True), derivation.explain(name)
        except (NotImplementedError, ValueError, KeyError):  # it cannot be written, or is unused
            return []
        return next((lines for lines in choices if len(lines) <= _MOST_LINES), [])

    def weights_by_reason(self) -> dict[str, list[str]]:
        """The weights that are not ok, under the reason that they share. Faults come first."""
        groups: dict[str, list[str]] = {}
        for name in dict.fromkeys([*self.faults, *self.verdicts]):
            if self.reasons[name]:
                groups.setdefault(self.reasons[name], []).append(name)
        return groups

    @property
    def approval(self) -> str:
        """What to say if every weight is ok."""
        if self.unchecked:
            return (
                f"Every gradient is the true one. Too large to judge: {', '.join(self.unchecked)}."
            )
        return "Every weight follows the true gradient."

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        labels = {name: _escaped(name) for name in self.verdicts}
        width = max(map(len, ["weight", *labels.values()]))
        table = [f"{'weight':{width}}  verdict"]
        for name, verdict in self.verdicts.items():
            mark = "  <- first fault" if name == self.first_fault else ""
            table.append(f"{labels[name]:{width}}  {verdict}{mark}")

        notes = [f"{', '.join(names)}: {why}" for why, names in self.weights_by_reason().items()]
        lines = [*table, "", *map(_wrapped, notes or [self.approval]), *self._numbers()]
        if formulas := self.formulas:
            lines += [] if lines[-1] == "" else [""]
            lines += ["The true gradient:", *(f"  {_escaped(line)}" for line in formulas), ""]
        lines += map(_wrapped, self.remarks)
        return for_stdout("\n".join(lines).rstrip())

    def _numbers(self) -> list[str]:
        name = self.first_fault
        if name is None or not self.numbers.get(name):
            return []
        rows = [("gradient at random weights", "yours", "true")]
        for place, yours, true in self.numbers[name]:
            label = _escaped(name) + (str(list(place)) if place else "")
            rows.append((label, f"{yours:.6g}", f"{true:.6g}"))
        width = max(len(row[0]) for row in rows)
        lines = [f"{label:{width}}  {yours:>12}  {true:>12}" for label, yours, true in rows]
        return ["", *lines, ""]


def _wrapped(note: str) -> str:
    return textwrap.fill(_escaped(note), 100, break_on_hyphens=False)


def _escaped(text: str) -> str:
    """Text with each control character as Python writes it inside quotes."""
    return "".join(c if c.isprintable() else repr(c).strip("'") for c in text)
