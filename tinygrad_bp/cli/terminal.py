"""Printing messages, tables and a run's scores, with users' text made safe for a terminal."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..tables.text import printable

if TYPE_CHECKING:
    from ..tables.model.run import Run


def say(text: str = "", err: bool = False) -> None:
    """Print text that may hold a user's own, which must not steer the terminal."""
    click.echo(printable(text), err=err)


def say_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    """Print a header and rows in columns, the first few flush left and the rest flush right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=False)
    for column in range(len(rows[0])):
        table.add_column(justify="left" if column < text_columns else "right")
    for row in rows:
        table.add_row(*map(Text, row))  # as Text, or rich would take [kg] for markup
    for line in Console(width=10_000).render_lines(table, pad=False):
        say("".join(part.text for part in line).rstrip())


def say_run(run: "Run", folder: Path, as_json: bool, more: dict[str, Any]) -> None:
    """Print a saved run's scores and files. `more` joins them in the JSON."""
    from ..tables.model.file_format import MODEL
    from ..tables.report.page import FIGURES, HELD_OUT, REPORT

    if as_json:
        files = {"model": str(folder / MODEL), "report": str(folder / REPORT)}
        click.echo(json.dumps(run.summary() | files | more))
        return
    say(f"backend: {run.trained.history.backend}")
    for rows in [run.score_table(), *run.class_tables()]:
        say()
        say_table(rows)
    say(f"\nSaved {folder / MODEL} and {folder / REPORT}, with {HELD_OUT} and {FIGURES}/")
