"""`tinygrad-bp predict`: a table's rows, with a saved model's answers beside them."""

import sys
from pathlib import Path
from typing import Any

import click

from .common import FILE, reading_options, say


@click.command()
@click.argument("saved", type=click.Path(path_type=Path), metavar="MODEL")
@click.argument("table", type=FILE)
@click.option("--out", type=FILE, help="A .csv, .tsv or .xlsx file. [default: CSV on stdout]")
@click.option("--model", type=FILE, help="The Python file of a custom architecture.")
@reading_options
def predict(
    saved: Path, table: Path, out: Path | None, model: Path | None, reading: dict[str, Any]
) -> None:
    """Predict each row of TABLE with MODEL, a model.safetensors file or its folder."""
    from ..tables.read import open_table
    from ..tables.saving import load_predictor
    from ..tables.text import counted
    from ..tables.write import check_table_path, csv_text, write_table

    workbook = out is not None and check_table_path(out) == ".xlsx"
    if out and out.exists() and table.exists() and out.samefile(table):
        raise ValueError(f"--out would overwrite the table {table}; choose another name")
    predictor = load_predictor(saved, model)
    rows = open_table(table, **reading)
    answers = predictor.predict(rows)
    result = rows.beside(answers, typed=workbook)
    for note in rows.notes:
        say(note, err=True)
    if flagged := int((answers["warning"] != "").sum()):
        say(f"Flagged {counted(flagged, 'row')} in the column '{result.columns[-1]}'.", err=True)
    if out:
        write_table(result, out, sheet="predictions")
        say(f"Saved {out}", err=True)
    elif sys.stdout.isatty():
        say(csv_text(result).removesuffix("\n"))
    else:
        click.echo(csv_text(result).encode(), nl=False)
