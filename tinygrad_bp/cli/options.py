"""The options that several commands share, and the command line that they add up to."""

import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

FILE = click.Path(dir_okay=False, path_type=Path)
PATH = click.Path(path_type=Path)  # a file or a folder
POSITIVE = click.IntRange(1)


def command_line() -> str:
    """The command that is running, as it could be typed again, without --force and --json."""
    context = click.get_current_context()
    words = ["tinygrad-bp", str(context.info_name)]
    for param in context.command.params:
        name = str(param.name)
        is_default = context.get_parameter_source(name) == ParameterSource.DEFAULT
        if is_default or name in ("force", "as_json"):
            continue
        value = context.params[name]
        if isinstance(value, dict):
            value = [f"{column}={gap}" for column, gaps in value.items() for gap in gaps]
        for item in value if param.multiple else [value]:
            if isinstance(param, click.Option):
                words.append(param.opts[0])
            if isinstance(item, tuple):
                words.append(",".join(map(str, item)))
            elif item is not True:  # a flag takes no value
                words.append(str(item))
    return shlex.join(words)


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


_COLUMNS: dict[str, dict[str, Any]] = {
    "target": {"metavar": "COL", "help": "What to predict. May be repeated. [default: the last]"},
    "features": {"metavar": "A,B", "help": "Use exactly these columns as inputs."},
    "ignore": {"metavar": "COL", "help": "Leave a column out. May be repeated."},
}


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --target, --features, --ignore and --task, which are the arguments of `prepare`."""
    tasks = click.Choice(["classification", "regression"])
    click.option("--task", type=tasks, help="[default: judged from the target]")(command)
    for name, settings in reversed(_COLUMNS.items()):
        click.option(f"--{name}", multiple=True, **settings)(command)
    return command


def run_options(out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the options of every command that trains. `out` describes its default folder."""
    option = click.option
    options = [
        option("--epochs", type=POSITIVE, help="The most passes over the training rows."),
        option("--batch-size", type=POSITIVE, help="Rows for each update."),
        option("--test", type=FILE, help="Score on this table, and train on all of TABLE."),
        option("--test-size", default=0.2, show_default=True, help="The share of rows held out."),
        option("--in-order", is_flag=True, help="Hold out the last rows, not random ones."),
        option(
            "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes all randomness."
        ),
        option("--out", type=PATH, metavar="DIR", help=f"[default: {out}]"),
        option("--force", is_flag=True, help="Overwrite a different run's output."),
        option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else."),
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for add in reversed(options):
            command = add(command)
        return command

    return decorate


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --sheet and the like. The command gets them as `reading`, for `open_table`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        reading = {name: options.pop(name) for name in _READING}
        command(reading=reading, **options)

    for name, settings in reversed(_READING.items()):
        click.option(f"--{name}", **settings)(gathered)
    return gathered
