"""The rows and cells of the tables that the benchmarks print."""

import click
import numpy as np
from numpy.typing import ArrayLike


def row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def header(*cells: str, title: str = "") -> None:
    click.echo(f"\n{title}\n" if title else "")
    row(*cells)
    row(*["---"] * len(cells))


def ratio(theirs: ArrayLike, ours: ArrayLike) -> str:
    """The median over the rounds, and then the range."""
    ratios = np.divide(theirs, ours)
    return f"{np.median(ratios):.2f} ({ratios.min():.1f}–{ratios.max():.1f})"
