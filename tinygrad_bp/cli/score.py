"""`tinygrad-bp score`: weigh a table's indicators, and give each row a score and a grade."""

from pathlib import Path
from typing import Any

import click

from .options import FILE, reading_options
from .terminal import say, say_table


@click.command()
@click.argument("table", type=FILE)
@click.option("--features", multiple=True, metavar="A,B", help="[default: the numeric columns]")
@click.option("--ignore", multiple=True, metavar="COL", help="Leave a column out.")
@click.option("--cost", multiple=True, metavar="A,B", help="Columns in which less is better.")
@click.option(
    "--method",
    type=click.Choice(["mean", "product", "entropy", "deviation"]),
    default="mean",
    help="Entropy or maximising-deviation weights, or a blend of the two. [default: mean]",
)
@click.option("--raw", is_flag=True, help="Do not scale each indicator to run from 0 to 1.")
@click.option("--bands", metavar="CUTS", help="Cuts between grades. [default: 0.2,0.4,0.6,0.7]")
@click.option("--out", type=FILE, help="A .xlsx, .csv or .tsv file. [default: ./NAME-scored.xlsx]")
@reading_options
def score(
    table: Path,
    features: tuple[str, ...],
    ignore: tuple[str, ...],
    cost: tuple[str, ...],
    method: str,
    raw: bool,
    bands: str | None,
    out: Path | None,
    reading: dict[str, Any],
) -> None:
    """Combine the indicators in TABLE into a score and a grade for each row."""
    import numpy as np
    import pandas as pd

    from ..tables.prepare.indicators import read_indicators
    from ..tables.prepare.weighting import composite_scores
    from ..tables.read.saved import open_table
    from ..tables.read.table import load_table
    from ..tables.report.write import (
        beside,
        check_output,
        is_workbook,
        write_csv,
        write_workbook,
    )
    from ..tables.text import listed
    from ..training.metrics import CUTS, parse_cuts

    cuts = parse_cuts(bands or CUTS)
    if out is None:
        out = Path(f"{table.stem}-scored.xlsx")
        if out.exists():
            raise ValueError(f"{out} exists already; name it in --out to replace it")
    check_output(out, table)
    saved = open_table(table, **reading)
    rows = load_table(saved)
    indicators = read_indicators(rows, features, ignore)
    names, costs = list(indicators.columns), rows.find_all(cost)
    if strays := [name for name in costs if name not in names]:
        raise ValueError(f"--cost names {listed(strays)}, but the indicators are {listed(names)}")
    result = composite_scores(indicators, map(names.index, costs), method, raw, cuts)

    added = pd.DataFrame({"score": result.scores, "grade": result.grades})
    if raw and not bands:
        added = added[["score"]]
        rows.notes.append("Gave no grades, as raw scores need not lie from 0 to 1; give --bands.")
    weights = pd.DataFrame(
        {
            "indicator": names,
            "better": ["less" if name in costs else "more" for name in names],
            "entropy": result.entropy,
            "deviation": result.deviation,
            "weight": result.weights,
        }
    )
    if is_workbook(out):
        write_workbook({"scores": pd.concat(beside(saved, added, rows)), "weights": weights}, out)
    else:
        write_csv(beside(saved, added), out)

    for note in rows.notes:
        say(note, err=True)
    lines = [[name, better, *(f"{w:.4f}" for w in ws)] for name, better, *ws in weights.to_numpy()]
    say_table([list(weights.columns), *lines])
    if "grade" in added:
        counts = np.bincount(result.grades, minlength=len(cuts) + 2)[1:]
        say("Rows by grade: " + ", ".join(f"{n} in {i}" for i, n in enumerate(counts, start=1)))
    say(f"Saved {out}", err=True)
