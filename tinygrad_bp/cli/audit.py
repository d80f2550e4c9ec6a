"""`tinygrad-bp audit`: judge the backprop in a script, a notebook, or each file of a folder."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..derivation.symbols import for_stdout
from ..files import suffix_of
from ..tables.text import as_text
from .options import FILE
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
@click.option("--derive", is_flag=True, help="Also print the true backprop, as formulas.")
@click.option(
    "--draw",
    "picture",
    type=FILE,
    help="Draw the network with its verdicts, into an .svg, .png, .pdf or .dot file.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_context
def audit(
    context: click.Context,
    path: Path,
    loss: str | None,
    answers: tuple[str, ...],
    timeout: float,
    derive: bool,
    picture: Path | None,
    as_json: bool,
) -> None:
    """Check backprop written by hand in a .py or .ipynb FILE, or in each one under FOLDER.

    The program is RUN, with your rights, but with its training cut short. It gets a process of its
    own and no plot windows, but no sandbox: audit only code that you would run yourself.

    Exit code: 0 right, 1 a fault, 2 bad input, 3 could not be judged.
    """
    from ..program_audit.launch import audit_program, programs_in, require_expression
    from ..program_audit.outcome import Request
    from ..program_audit.source import SUFFIXES

    request = Request(loss, derive, draws=picture is not None)
    if loss is not None:
        require_expression(loss)
    if path.is_dir():
        if derive or picture:
            raise ValueError("--derive and --draw are for one file, not for a folder")
        files = programs_in(path)
        if not files:
            raise ValueError(f"{path} holds no .py or .ipynb file")
        outcomes = {file: audit_program(file, request, timeout, answers) for file in files}
        context.exit(_say_folder(path, outcomes, as_json))
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} is not a .py or .ipynb file, or a folder")
    if picture:
        from ..viz import diagram

        suffix_of(picture, diagram.SUFFIXES)
    outcome = audit_program(path, request, timeout, answers)
    _say_file(path, outcome, as_json)
    if picture and outcome.diagram:
        diagram.Diagram(**outcome.diagram).write(picture)
        say(f"Saved {picture}", err=True)
    elif picture:
        say(f"There are no verdicts to draw, so {picture} was not written", err=True)
    context.exit(_EXIT_CODES.get(outcome.status, _NOT_JUDGED))


def _summary(path: Path, outcome: "Outcome") -> dict[str, Any]:
    fields = dataclasses.asdict(outcome)
    del fields["diagram"]
    return {"program": str(path), "ok": outcome.status == "right"} | fields


def _result(outcome: "Outcome") -> str:
    """The status, which must claim no more than was checked."""
    if outcome.status == "right" and outcome.unchecked:
        return f"right (not checked: {', '.join(outcome.unchecked)})"
    return outcome.status


def _say_file(path: Path, outcome: "Outcome", as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(_summary(path, outcome)))
    elif outcome.status == "bad input":
        raise ValueError(f"{path}: {outcome.message}")
    else:
        parts = [f"{as_text(path)}: {_result(outcome)}", outcome.message, outcome.derivation]
        say(for_stdout("\n\n".join(filter(None, parts))))


def _say_folder(folder: Path, outcomes: "dict[Path, Outcome]", as_json: bool) -> int:
    """Print every outcome, and return the exit code."""
    if as_json:
        click.echo(json.dumps([_summary(path, outcome) for path, outcome in outcomes.items()]))
    else:
        rows = [["file", "result", "first fault", "verdict", "line"]]
        for path, outcome in outcomes.items():
            fault = outcome.first_fault or ""
            verdict = outcome.verdicts.get(fault, "")
            row = [path.relative_to(folder), _result(outcome), fault, verdict, _line(path, outcome)]
            rows.append([as_text(cell) for cell in row])
        say_table(rows, text_columns=len(rows[0]))
    statuses = {outcome.status for outcome in outcomes.values()}
    if "fault" in statuses:
        return _EXIT_CODES["fault"]
    return _EXIT_CODES["right"] if statuses == {"right"} else _NOT_JUDGED


def _line(path: Path, outcome: "Outcome") -> str:
    if outcome.status == "right" or not outcome.line:
        return ""
    if outcome.file != str(path):
        return f"{Path(outcome.file).name}:{outcome.line}"
    return f"{outcome.line} of cell {outcome.cell}" if outcome.cell else str(outcome.line)
