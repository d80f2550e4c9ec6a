"""The Python source of a script or a notebook, and where each of its lines came from."""

import ast
import importlib.util
import json
import re
from pathlib import Path
from typing import NamedTuple

SUFFIXES = (".py", ".ipynb")
_TIMING = re.compile(r"^(\s*)%%?(?:time|capture)\b[ \t]*")
_MAGIC = re.compile(r"^(\s*)(?:(?:\w+ *= *)?[%!?].*|[\w.]+\?\??|pip install .*)$")


class Location(NamedTuple):
    file: str
    line: int
    cell: int | None = None

    def __str__(self) -> str:
        name = Path(self.file).name
        name = name if name.isprintable() else repr(name)
        return f"{name}, cell {self.cell}, line {self.line}" if self.cell else f"{name}:{self.line}"


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._locations: list[Location] = []
        if path.suffix.lower() != ".ipynb":
            self.text = importlib.util.decode_source(path.read_bytes())
            return
        lines = []
        for cell, text in enumerate(_code_cells(path), 1):
            for number, line in enumerate(_as_python(text), 1):
                lines.append(line)
                self._locations.append(Location(str(path), number, cell))
        self.text = "\n".join(lines)

    def locate(self, line: int) -> Location:
        if not self._locations:
            return Location(str(self.path), line)
        return self._locations[min(line, len(self._locations)) - 1]


def _code_cells(path: Path) -> list[str]:
    try:
        cells = json.loads(path.read_bytes())["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"it is not a Jupyter notebook of version 4 ({error!r})") from None


def _as_python(cell: str) -> list[str]:
    """A cell's lines, without IPython's own commands."""
    lines = cell.splitlines()
    if cell.lstrip().startswith("%%") and not _TIMING.match(cell):  # another language
        return []
    # Only where Python stumbles, since the rest of an expression may start with % too.
    for _ in lines:
        try:
            ast.parse("\n".join(lines))
            break
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            lines[at] = _MAGIC.sub(r"\1pass", _TIMING.sub(r"\1", lines[at]))
    return lines
