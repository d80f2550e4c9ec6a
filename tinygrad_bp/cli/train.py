"""`tinygrad-bp train`: from a table to scores, a saved model and a report."""

import functools
import json
from pathlib import Path
from typing import Any

import click

from .common import FILE, CommaList, column_options, command_line, reading_options, say, say_table

_POSITIVE = click.IntRange(1)


@click.command()
@click.argument("table", type=FILE)
@column_options
@click.option(
    "--bands",
    default="",
    metavar="CUTS",
    help="Cuts that grade a numeric target, such as 0.2,0.4,0.6,0.7.",
)
@click.option("--hidden", type=CommaList(int, "10,6"), metavar="SIZES", help="Such as 10,6.")
@click.option("--activation", metavar="NAME", help="Such as tanh, relu or sigmoid.")
@click.option("--model", type=FILE, help="A Python file that defines build(inputs, outputs).")
@click.option("--trainer", default="auto", metavar="NAME", help="auto, adam, sgd, lm or lbfgs.")
@click.option("--epochs", type=_POSITIVE, help="The most passes over the training rows.")
@click.option("--lr", type=click.FloatRange(0, min_open=True), help="The learning rate.")
@click.option("--batch-size", type=_POSITIVE, help="Rows for each update.")
@click.option("--weight-decay", type=click.FloatRange(0), help="The pull of weights towards 0.")
@click.option("--test", type=FILE, help="Score on this table, and train on all of TABLE.")
@click.option("--test-size", default=0.2, show_default=True, help="The share of rows held out.")
@click.option("--in-order", is_flag=True, help="Hold out the last rows, not random ones.")
@click.option("--cv", type=int, metavar="K", help="Also cross-validate on K shuffled folds.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes all randomness.")
@reading_options
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: runs/TABLE]")
@click.option("--force", is_flag=True, help="Overwrite a different run's output.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else.")
def train(table: Path, out: Path | None, force: bool, as_json: bool, **options: Any) -> None:
    """Train a network on TABLE, a workbook or a text table.

    Writes model.safetensors and report.html. Settings that are not given are chosen from the data.
    """
    from ..tables.output import MODEL, REPORT, choose_folder, fingerprint, write_run
    from ..tables.run import train_table

    identity = fingerprint(options, [table, options["test"], options["model"]])
    choose_folder(out, table, identity, force)
    run = train_table(table, tell=functools.partial(say, err=as_json), progress=None, **options)
    # Again, since another run may have finished there in the meantime.
    folder = choose_folder(out, table, identity, force)
    write_run(run, folder, command_line(without=("force", "as_json")), identity)
    if as_json:
        files = {"model": str(folder / MODEL), "report": str(folder / REPORT)}
        click.echo(json.dumps(run.summary() | files))
        return
    say(f"backend: {run.trained.history.backend}")
    for rows in [run.score_table(), *run.class_tables()]:
        say()
        say_table(rows)
    say(f"\nSaved {folder / MODEL} and {folder / REPORT}")
