"""`tinygrad-bp train`: from a table to scores, a saved model and a report."""

import functools
from pathlib import Path
from typing import Any

import click

from .options import (
    FILE,
    POSITIVE,
    CommaList,
    column_options,
    command_line,
    reading_options,
    run_options,
)
from .terminal import say, say_run


@click.command()
@click.argument("table", type=FILE)
@column_options
@click.option(
    "--bands",
    default="",
    metavar="CUTS",
    help="Cuts that grade a numeric target, such as 0.2,0.4,0.6,0.7.",
)
@click.option("--lags", type=POSITIVE, metavar="N", help="Forecast each row from the N before it.")
@click.option(
    "--known",
    multiple=True,
    metavar="COLS",
    help="With --lags, inputs that are known ahead, such as holidays.",
)
@click.option("--hidden", type=CommaList(int, "10,6"), metavar="SIZES", help="Such as 10,6.")
@click.option("--activation", metavar="NAME", help="Such as tanh, relu or sigmoid.")
@click.option("--model", type=FILE, help="A Python file that defines build(inputs, outputs).")
@click.option("--trainer", default="auto", metavar="NAME", help="auto, adam, sgd, lm or lbfgs.")
@click.option("--lr", type=click.FloatRange(0, min_open=True), help="The learning rate.")
@click.option("--weight-decay", type=click.FloatRange(0), help="The pull of weights towards 0.")
@click.option("--cv", type=int, metavar="K", help="Also cross-validate on K folds.")
@run_options(out="runs/TABLE")
@reading_options
def train(table: Path, out: Path | None, force: bool, as_json: bool, **options: Any) -> None:
    """Train a network on TABLE, a workbook or a text table.

    Writes model.safetensors, report.html, its figures and held-out.csv. Settings that are not given
    are chosen from the data.
    """
    from ..tables.model.run import train_table
    from ..tables.report.run_folder import choose_folder, fingerprint, write_run

    identity = fingerprint(options, [table, options["test"], options["model"]])
    choose_folder(out, table, identity, force)
    run = train_table(table, tell=functools.partial(say, err=as_json), progress=None, **options)
    # Again, since another run may have finished there in the meantime.
    folder = choose_folder(out, table, identity, force)
    write_run(run, folder, command_line(), identity)
    say_run(run, folder, as_json, {})
