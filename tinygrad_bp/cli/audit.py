"""`tinygrad-bp audit`: judge the backprop in a script, a notebook, or each file of a folder."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..tables.text import as_text
from .terminal import say, say_table

if TYPE_CHECKING:
    from ..program_audit.outcome import Outcome

_EXIT_CODES = {"right": 0, "fault": 1, "bad input": 2}
_NOT_JUDGED = 3


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path), metavar="FILE|FOLDER")
@click.option(
    "--loss",
    metavar="EXPRESSION",
    help="The loss, in the training loop's own variables. [default: the one that the code "
    "computes, or else the usual one that it descends]",
)
@click.option(
    "--input",
    "answers",
    multiple=True,
    metavar="TEXT",
    help="A line for the program to read; give one for each prompt. [default: just Enter]",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="The time limit for each program.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def audit(
    context: click.Context,
    path: Path,
    loss: str | None,
    answers: tuple[str, ...],
    timeout: float,
    as_json: bool,
) -> None:
    """Check backprop written by hand in a .py or .ipynb FILE, or in each one under FOLDER.

    The program is RUN, with your rights, but with its training cut short. It gets a process of its
    own and no plot windows, but no sandbox: audit only code that you would run yourself.

    Exit code: 0 right, 1 a fault, 2 bad input, 3 could not be judged.
    """
    from ..program_audit.launch import audit_program, programs_in, require_expression
    from ..program_audit.source import SUFFIXES

    if loss is not None:
        require_expression(loss)
    if path.is_dir():
        outcomes = {file: audit_program(file, loss, timeout, answers) for file in programs_in(path)}
        if not outcomes:
            raise ValueError(f"{path} holds no .py or .ipynb file")
        context.exit(_say_folder(path, outcomes, as_json))
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} is not a .py or .ipynb file, or a folder")
    outcome = audit_program(path, loss, timeout, answers)
    if as_json:
        click.echo(json.dumps(_summary(path, outcome)))
    elif outcome.status == "bad input":
        raise ValueError(f"{path}: {outcome.message}")
    else:
        say(f"{as_text(path)}: {outcome.status}\n\n{outcome.message}")
    context.exit(_EXIT_CODES.get(outcome.status, _NOT_JUDGED))


def _summary(path: Path, outcome: "Outcome") -> dict[str, Any]:
    return {"program": str(path), "ok": outcome.status == "right"} | dataclasses.asdict(outcome)


def _say_folder(folder: Path, outcomes: "dict[Path, Outcome]", as_json: bool) -> int:
    """Print every outcome, and return the exit code."""
    if as_json:
        click.echo(json.dumps([_summary(path, outcome) for path, outcome in outcomes.items()]))
    else:
        rows = [["file", "result", "first fault", "verdict", "line"]]
        for path, outcome in outcomes.items():
            fault = outcome.first_fault or ""
            line = str(outcome.line or "") if outcome.status != "right" else ""
            if line and outcome.file != str(path):
                line = f"{Path(outcome.file).name}:{line}"
            line = f"{line} of cell {outcome.cell}" if line and outcome.cell else line
            row = [path.relative_to(folder), outcome.status, fault, outcome.verdicts.get(fault, "")]
            rows.append([as_text(cell) for cell in [*row, line]])
        say_table(rows, text_columns=len(rows[0]))
    statuses = {outcome.status for outcome in outcomes.values()}
    return 1 if "fault" in statuses else 0 if statuses == {"right"} else _NOT_JUDGED
