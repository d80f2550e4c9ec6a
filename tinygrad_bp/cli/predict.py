"""`tinygrad-bp predict`: a table's rows, with a saved model's answers beside them."""

import sys
from pathlib import Path
from typing import Any

import click

from .options import FILE, PATH, POSITIVE, reading_options
from .terminal import say


@click.command()
@click.argument("saved", type=PATH, metavar="MODEL")
@click.argument("table", type=FILE)
@click.option("--out", type=FILE, help="A .csv, .tsv or .xlsx file. [default: CSV on stdout]")
@click.option(
    "--steps",
    type=POSITIVE,
    metavar="K",
    help="With a model that has --lags, forecast the K rows after TABLE's last target.",
)
@click.option("--model", type=FILE, help="The Python file of a custom architecture.")
@reading_options
def predict(
    saved: Path,
    table: Path,
    out: Path | None,
    steps: int | None,
    model: Path | None,
    reading: dict[str, Any],
) -> None:
    """Predict each row of TABLE with MODEL, a model.safetensors file or its folder."""
    import pandas as pd

    from ..tables.model.file_format import load_predictor
    from ..tables.read.saved import open_table
    from ..tables.read.table import load_table
    from ..tables.report.write import (
        beside,
        check_output,
        csv_texts,
        is_workbook,
        write_csv,
        write_workbook,
    )
    from ..tables.text import counted, printable

    if out:
        check_output(out, table)
    workbook = out is not None and is_workbook(out)
    predictor = load_predictor(saved, model)
    rows = open_table(table, **reading)
    answers = predictor.predict(rows, steps)
    if steps is None:
        blocks = beside(rows, answers, load_table(rows) if workbook else None)
    else:
        blocks = iter([answers])
    for note in dict.fromkeys(rows.notes):
        say(note, err=True)
    if flagged := int((answers["warning"] != "").sum()):
        say(f"Flagged {counted(flagged, 'row')} in the last column, the warnings.", err=True)
    if out is None:
        for text in csv_texts(blocks):
            click.echo(printable(text) if sys.stdout.isatty() else text.encode(), nl=False)
        return
    if workbook:
        write_workbook({"predictions": pd.concat(blocks)}, out)
    else:
        write_csv(blocks, out)
    say(f"Saved {out}", err=True)
