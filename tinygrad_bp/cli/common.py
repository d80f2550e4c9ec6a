"""What the commands share: printing, and the options for reading a table."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..tables.text import printable

FILE = click.Path(dir_okay=False, path_type=Path)


def say(text: str = "", err: bool = False) -> None:
    """Print text that may hold a user's own, which must not steer the terminal."""
    click.echo(printable(text), err=err)


class CommaList(click.ParamType):
    """An option such as 10,6, as a tuple."""

    name = "list"

    def __init__(self, item: Callable[[str], Any], example: str) -> None:
        self.item, self.example = item, example

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[Any, ...]:
        try:
            return value if isinstance(value, tuple) else tuple(map(self.item, value.split(",")))
        except ValueError:
            self.fail(f"{value!r} is not a list such as {self.example}", param, ctx)


def _missing(_context: Any, _option: Any, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    missing: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.rpartition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} should be COLUMN=VALUE")
        missing.setdefault(name, []).append(value)
    return missing


_READING: dict[str, dict[str, Any]] = {
    "sheet": {"metavar": "NAME", "help": "The workbook's sheet, by name or by number from 1."},
    "encoding": {"metavar": "NAME", "help": "The text file's encoding, such as gbk or cp1251."},
    "separator": {
        "type": click.Choice(["comma", "semicolon", "tab", "bar", "space"]),
        "help": "What separates the columns.",
    },
    "decimal": {
        "type": click.Choice(["point", "comma"]),
        "help": "The decimal mark, where numbers such as 1,234 leave it in doubt.",
    },
    "header": {
        "type": click.IntRange(0),
        "metavar": "ROW",
        "help": "The header's row number, or 0 for none.",
    },
    "missing": {
        "multiple": True,
        "metavar": "COL=VALUE",
        "callback": _missing,
        "help": "A value that marks a gap in a column. May be repeated.",
    },
}


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --sheet and the like. The command gets them as `reading`, for `open_table`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        reading = {name: options.pop(name) for name in _READING}
        command(reading=reading, **options)

    for name, settings in reversed(_READING.items()):
        click.option(f"--{name}", **settings)(gathered)
    return gathered
