"""What an audit found, and how that is printed."""

import textwrap
from dataclasses import dataclass

from ..core import Tensor


@dataclass(frozen=True, repr=False, eq=False)
class AuditReport:
    """Weights are listed in backward order, from the output to the input."""

    verdicts: dict[str, str]
    reasons: dict[str, str]  # what went wrong and what to do; empty where the verdict is "ok"
    remarks: list[str]
    method: str  # "autograd" or "finite differences"
    loss: Tensor | None  # its graph has a named leaf for each weight; None without autograd

    @property
    def ok(self) -> bool:
        return all(verdict == "ok" for verdict in self.verdicts.values())

    @property
    def faults(self) -> list[str]:
        return [name for name, v in self.verdicts.items() if v not in ("ok", "inconclusive")]

    @property
    def first_fault(self) -> str | None:
        return next(iter(self.faults), None)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        labels = {name: name if name.isprintable() else repr(name) for name in self.verdicts}
        width = max(map(len, ["weight", *labels.values()]))
        table = [f"{'weight':{width}}  verdict"]
        for name, verdict in self.verdicts.items():
            mark = "  <- first fault" if name == self.first_fault else ""
            table.append(f"{labels[name]:{width}}  {verdict}{mark}")

        groups: dict[str, list[str]] = {}
        for name in dict.fromkeys([*self.faults, *self.verdicts]):
            groups.setdefault(self.reasons[name], []).append(labels[name])
        notes = [f"{', '.join(names)}: {reason}" for reason, names in groups.items() if reason]
        notes = (notes or ["Every weight follows the true gradient."]) + self.remarks
        wrapped = (textwrap.fill(_escaped(note), 100, break_on_hyphens=False) for note in notes)
        return "\n".join([*table, "", *wrapped])


def _escaped(text: str) -> str:
    """Text with each control character as Python writes it inside quotes."""
    return "".join(c if c.isprintable() else repr(c).strip("'") for c in text)
