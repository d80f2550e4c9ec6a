"""`tinygrad-bp predict`: a table's rows, with a saved model's answers beside them."""

import itertools
import sys
from pathlib import Path
from typing import Any

import click

from .options import FILE, PATH, reading_options
from .terminal import say


@click.command()
@click.argument("saved", type=PATH, metavar="MODEL")
@click.argument("table", type=FILE)
@click.option("--out", type=FILE, help="A .csv, .tsv or .xlsx file. [default: CSV on stdout]")
@click.option("--model", type=FILE, help="The Python file of a custom architecture.")
@reading_options
def predict(
    saved: Path, table: Path, out: Path | None, model: Path | None, reading: dict[str, Any]
) -> None:
    """Predict each row of TABLE with MODEL, a model.safetensors file or its folder."""
    from ..tables.model.file_format import load_predictor
    from ..tables.read.table import open_table
    from ..tables.report.write import (
        check_table_path,
        csv_texts,
        refuse_overwrite,
        write_csv,
        write_workbook,
    )
    from ..tables.text import counted, printable

    workbook = out is not None and check_table_path(out) == ".xlsx"
    refuse_overwrite(out, table)
    predictor = load_predictor(saved, model)
    rows = open_table(table, **reading)
    answers = predictor.predict(rows)
    # In blocks, so that a large table is never held as Python strings all at once.
    size = len(rows) if workbook else 5000
    parts = (slice(start, start + size) for start in range(0, len(rows), size))
    blocks = (rows.part(part).beside(answers[part], typed=workbook) for part in parts)
    first = next(blocks)
    for note in rows.notes:
        say(note, err=True)
    if flagged := int((answers["warning"] != "").sum()):
        say(f"Flagged {counted(flagged, 'row')} in the column '{first.columns[-1]}'.", err=True)
    every = itertools.chain([first], blocks)
    if out is None:
        for text in csv_texts(every):
            click.echo(printable(text) if sys.stdout.isatty() else text.encode(), nl=False)
        return
    if workbook:
        write_workbook({"predictions": first}, out)
    else:
        write_csv(every, out)
    say(f"Saved {out}", err=True)
