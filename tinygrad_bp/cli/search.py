"""`tinygrad-bp search`: rank settings by cross-validation, and save the best."""

import functools
import sys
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
from .terminal import say, say_run, say_table

_RANKING, _TRIALS = "ranking.csv", "trials"
_SHOWN = 30  # lines of the ranking


def _values(name: str, item: type, example: str) -> Any:
    """An option whose values come with commas between them, or by repeating it."""
    return click.option(
        name,
        type=CommaList(item, example),
        multiple=True,
        callback=lambda _context, _option, lists: [v for values in lists for v in values],
        help=f"Values to try, such as {example}.",
    )


@click.command()
@click.argument("table", type=FILE)
@column_options
@click.option(
    "--hidden",
    type=CommaList(int, "10,6"),
    multiple=True,
    metavar="SIZES",
    help="One network's layers, such as 10,6. Repeat it for each network to try.",
)
@_values("--activation", str, "tanh,relu")
@_values("--trainer", str, "adam,lm")
@_values("--lr", float, "0.003,0.02")
@_values("--weight-decay", float, "0,0.001")
@click.option(
    "--seeds", type=POSITIVE, default=2, show_default=True, help="Seeds for each setting."
)
@click.option("--cv", default=5, show_default=True, metavar="K", help="The number of folds.")
@click.option("--jobs", type=POSITIVE, help="Local processes. [default: one for each core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the trials on this Dask cluster.")
@run_options(out="runs/TABLE-search")
@reading_options
def search(
    table: Path,
    out: Path | None,
    force: bool,
    as_json: bool,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Search for the best network for TABLE, and score it on rows that the search never saw.

    Writes model.safetensors, report.html and ranking.csv. If it is interrupted, run it again to
    resume.
    """
    from dataclasses import fields

    from rich import console, progress

    from ..tables.model.file_format import MODEL
    from ..tables.report.run_folder import choose_folder, fingerprint, write_run
    from ..tables.report.write import write_csv
    from ..tables.search import Grid, search_table

    identity = fingerprint(options, [table, options["test"]])
    named = table.with_stem(f"{table.stem}-search")
    folder = choose_folder(out, named, identity, force)
    journal = folder / _TRIALS
    if (folder / _RANKING).exists() and not (force or (folder / MODEL).exists()):
        raise FileExistsError(f"{folder / _RANKING} is in the way; choose another --out")
    grid = Grid(**{field.name: options.pop(field.name) for field in fields(Grid)})
    columns = [*progress.Progress.get_default_columns(), progress.MofNCompleteColumn()]
    bar = progress.Progress(
        *columns, console=console.Console(stderr=True), redirect_stdout=sys.stdout.isatty()
    )
    task = bar.add_task("trials")

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if done == total:
            bar.stop()
        else:
            bar.start()

    try:
        found = search_table(
            table,
            grid=grid,
            journal=journal,
            jobs=jobs,
            scheduler=scheduler,
            tell=functools.partial(say, err=as_json),
            progress=advance,
            **options,
        )
    except BaseException:
        bar.stop()
        done, total = bar.tasks[task].completed, bar.tasks[task].total or 0
        if 0 < done < total:
            say(f"{done:,} finished trials are in {journal}; run again to resume.", err=True)
        raise

    # Again, since another run may have finished there in the meantime.
    folder = choose_folder(out, named, identity, force)
    write_run(found.run, folder, command_line(), identity)
    write_csv([found.frame()], folder / _RANKING)
    if not as_json:
        say()
        say_table(found.table()[: 1 + _SHOWN])
        say(f"The whole ranking is in {folder / _RANKING}\n")
    more = {"ranking": found.records(), "trials": found.trials, "reused": found.reused}
    say_run(found.run, folder, as_json, more)
