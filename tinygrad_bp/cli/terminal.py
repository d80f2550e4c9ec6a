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
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [
            cell + pad if column < text_columns else pad + cell
            for column, (pad, cell) in enumerate(zip(pads, row, strict=True))
        ]
        say("  ".join(cells).rstrip())


def say_run(run: "Run", folder: Path, as_json: bool, more: dict[str, Any]) -> None:
    """Print a saved run's scores and files. `more` joins them in the JSON."""
    from ..tables.model.file_format import MODEL
    from ..tables.report.run_folder import REPORT

    if as_json:
        files = {"model": str(folder / MODEL), "report": str(folder / REPORT)}
        click.echo(json.dumps(run.summary() | files | more))
        return
    say(f"backend: {run.trained.history.backend}")
    for rows in [run.score_table(), *run.class_tables()]:
        say()
        say_table(rows)
    say(f"\nSaved {folder / MODEL} and {folder / REPORT}")
