"""The `tinygrad-bp` command. Each subcommand has a file, and imports heavy packages as it runs."""

import codecs
import io
import sys
import unicodedata
import warnings
from typing import Any

import click

from .. import __version__
from .audit import audit
from .export import export
from .graph import graph
from .predict import predict
from .score import score
from .search import search
from .terminal import say
from .train import train


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"Warning: {message}", err=True)


def _plainer(error: Any) -> tuple[str, int]:
    """What stands in for characters that a console lacks: 2 for ², or else an escape."""
    plain = unicodedata.normalize("NFKC", error.object[error.start : error.end]).replace("±", "+-")
    return plain.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error("plainer", _plainer)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """Run a command. Bad input ends it with one plain message and exit code 2."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="plainer")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(context)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough
        except (ValueError, TypeError, OSError, FloatingPointError) as error:
            say(f"Error: {error}", err=True)
        except MemoryError:
            say("Error: there is not enough memory for this table and network", err=True)
        context.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tinygrad-bp")
def main() -> None:
    """Train small neural networks on tables and use them, or audit backprop written by hand."""


# One line for each command.
main.add_command(train)
main.add_command(predict)
main.add_command(graph)
main.add_command(score)
main.add_command(search)
main.add_command(export)
main.add_command(audit)
