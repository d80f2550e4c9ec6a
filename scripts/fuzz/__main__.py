"""Check a range of seeds, and name those that fail."""

import click

from .compare import check


@click.command()
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", default=20_000, help="How many programs to check.")
def main(first: int, count: int) -> None:
    judged = failed = 0
    for seed in range(first, first + count):
        try:
            judged += check(seed)
        except Exception as error:
            failed += 1
            click.echo(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
    click.echo(f"{count} programs, {judged} also against finite differences, {failed} failed")
    raise SystemExit(failed > 0)


main()
