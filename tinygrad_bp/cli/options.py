"""The options that several commands share, and the command line that they add up to."""

import functools
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

FILE = click.Path(dir_okay=False, path_type=Path)
PATH = click.Path(path_type=Path)  # a file or a folder
POSITIVE = click.IntRange(1)
_BARE = re.compile(r"--[a-z-]+|[\w/][\w./:+-]*")
_LIVE_IN_QUOTES = re.compile(r'[$`"!\\\u201c-\u201e]|%.*%')


def command_line() -> dict[str, str]:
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
            value = [f"{c}={v}" if c else v for c, values in value.items() for v in values]
        for item in value if param.multiple else [value]:
            if isinstance(param, click.Option):
                words.append(param.opts[0])
            if isinstance(item, tuple):
                words.append(",".join(map(str, item)))
            elif item is not True:  # a flag takes no value
                words.append(item.as_posix() if isinstance(item, Path) else str(item))
    return for_shells(words)


def for_shells(words: list[str]) -> dict[str, str]:
    """One line for bash, cmd.exe and PowerShell, or one for each if they cannot share it."""

    def line(quote: Callable[[str], str]) -> str:
        return " ".join(word if _BARE.fullmatch(word) else quote(word) for word in words)

    if not any(map(_LIVE_IN_QUOTES.search, words)):
        return {"bash, cmd.exe or PowerShell": line('"{}"'.format)}  # cmd.exe keeps single quotes
    shells = {"bash": shlex.quote, "cmd.exe": _cmd_quote, "PowerShell": _powershell_quote}
    return {shell: line(quote) for shell, quote in shells.items()}


def _cmd_quote(word: str) -> str:
    """Backslashes double before a quote, and % can be escaped only outside quotes."""
    parts = (re.sub(r'(\\+)(?="|$)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' if part else "" for part in parts)


def _powershell_quote(word: str) -> str:
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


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


def _by_column(_context: Any, _option: Any, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    """COL=VALUE, or a bare VALUE for every column, which goes under ""."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        name, _, value = pair.rpartition("=")
        values.setdefault(name, []).append(value)
    return values


_VALUES = {"multiple": True, "metavar": "[COL=]VALUE", "callback": _by_column}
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
    "transpose": {"is_flag": True, "help": "Each column is a sample, and each row a quantity."},
    "missing": _VALUES | {"help": "A value that marks a gap. May be repeated."},
    "keep": _VALUES | {"help": "A value that is data, though it looks like a gap, such as -99."},
}


_COLUMNS: dict[str, dict[str, Any]] = {
    "target": {"help": "What to predict, such as y or a,b. [default: the last column]"},
    "features": {"help": "Use exactly these inputs: names, numbers or ranges, such as a,3,5-8."},
    "ignore": {"help": "Leave these columns out."},
}


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that are the arguments of `prepare`."""
    subjects = "The column of subjects, whose rows no split parts. [default: recognised]"
    click.option("--group", metavar="COL|none", help=subjects)(command)
    tasks = click.Choice(["classification", "regression"])
    click.option("--task", type=tasks, help="[default: judged from the target]")(command)
    for name, settings in reversed(_COLUMNS.items()):
        click.option(f"--{name}", multiple=True, metavar="COLS", **settings)(command)
    return command


def run_options(out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the options of every command that trains. `out` describes its default folder."""
    option = click.option
    options = [
        option("--epochs", type=POSITIVE, help="The most passes over the training rows."),
        option("--batch-size", type=POSITIVE, help="Rows for each update."),
        option("--test", type=FILE, help="Score on this table, and train on all of TABLE."),
        option("--test-sheet", metavar="NAME", help="Score on this sheet of TABLE, or of --test."),
        option(
            "--test-size",
            default=0.2,
            show_default=True,
            help="The share of rows held out. With 0, the scores come from cross-validation.",
        ),
        option("--in-order", is_flag=True, help="Hold out the latest rows, not random ones."),
        option("--balance", is_flag=True, help="Weigh all classes equally, to find rare ones."),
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
