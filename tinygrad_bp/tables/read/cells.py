"""From a file's bytes to a grid of its cells, with no meaning given to them yet."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import python_calamine as calamine

from ..text import key, listed, printable, quoted
from .values import read_number

MAX_BYTES = 2 * 10**9
MAX_COLUMNS = 20_000
MAX_CELLS = 200_000_000

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
# With more candidates than these, most small cp1252 files are misread.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be gb18030 cp1252"
_MARKUP = re.compile(r'(?i)\s*(?:<(?:\?xml|!doctype|html|head|meta|table)\b|\[?\s*\{\s*")')
_STRINGS = np.dtypes.StringDType()  # 16 bytes for a short cell, where an object takes 64
_UNSAVED_FORMULA = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


@dataclass
class Grid:
    cells: np.ndarray  # (rows, columns) of strings, or a workbook's objects; an empty cell is ""
    rows: np.ndarray  # each row's number in the file, from 1
    lengths: np.ndarray | None  # the fields on each line of a text file
    form: str  # how the file was read, in words
    separator: str | None = None


def read_grid(path: Path, sheet: str | None, encoding: str | None, separator: str | None) -> Grid:
    try:
        size = path.stat().st_size
        _check_limit(size, MAX_BYTES, "bytes")
        data = path.read_bytes()
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}") from error
    if not data:
        raise ValueError("the file is empty")
    # By content, because many programs export plain text under the name .xls.
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        try:
            grid = _read_workbook(data, sheet)
        except (ValueError, MemoryError):
            raise
        except Exception as error:  # zipfile, zlib, calamine and openpyxl each have their own
            raise ValueError(f"the workbook is damaged, locked or not one: {error}") from error
    elif sheet is not None:
        raise ValueError("a text file has no sheets; leave out --sheet")
    else:
        grid = _read_text(data, encoding, separator)
    return _unpacked(grid) if grid.cells.shape[1] == 1 and separator is None else grid


def _unpacked(grid: Grid) -> Grid:
    """Split whole lines that were saved as one column, as by a spreadsheet of another country."""
    lines = [" ".join(str(cell).splitlines()) for cell in grid.cells[:, 0]]
    top = [line for line in lines[:20] if line.strip()]
    if top and all(re.search("[,;\t]", line) for line in top) and not read_number(top[0]):
        return _split(lines, None, f"{grid.form}; its one column is")
    return grid


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"it has {count:,} {what} or more, and the limit is {limit:,}")


def _check_shape(rows: int, columns: int) -> None:
    _check_limit(columns, MAX_COLUMNS, "columns")
    _check_limit(rows * columns, MAX_CELLS, "cells")


def _read_text(data: bytes, encoding: str | None, separator: str | None) -> Grid:
    if encoding is None:
        guess = chardet.detect(data, include_encodings=_ENCODINGS.split(), max_bytes=len(data))
        encoding = guess["encoding"]
        if encoding is None:
            raise ValueError("it is neither text nor a workbook")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise ValueError(f"there is no encoding called {quoted(encoding)}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {encoding} text; give its --encoding") from None
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    if _MARKUP.match(text):
        raise ValueError("it is HTML, XML or JSON; save the table as xlsx or CSV")
    if re.match("[^\n]*，", text) and not re.search("[,;|\t]", text):
        text = text.replace("，", ",")  # as typed with a Chinese keyboard
    lines = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    del text
    return _split(lines, separator, f"{encoding.lower()},")


def _split(lines: list[str], separator: str | None, form: str) -> Grid:
    if separator is not None and separator not in SEPARATORS:
        raise ValueError(f"the separator must be one of {listed(SEPARATORS)}")
    separator = separator or _sniff(lines)

    blocks, numbers, lengths = [], [], []
    records = _records(lines, SEPARATORS[separator])
    # In blocks, so that the garbage collector never has a million lists to walk.
    while batch := list(itertools.islice(records, 500)):
        numbers += [number for number, _ in batch]
        lengths += [len(fields) for _, fields in batch]
        width = max(lengths[-len(batch) :])
        _check_shape(len(lines), width)
        blocks.append(np.array([f + [""] * (width - len(f)) for _, f in batch], _STRINGS))
    cells = np.zeros((len(numbers), max(lengths)), _STRINGS, order="F")
    for start in reversed(range(0, len(numbers), 500)):
        block = blocks.pop()
        cells[start : start + 500, : block.shape[1]] = block
    form = f"{form} {separator}-separated"
    return Grid(cells, np.array(numbers), np.array(lengths), form, separator)


def _sniff(lines: list[str]) -> str:
    """The separator, from a sample without the marks that are plainly inside cells."""
    top = "\n".join(lines[:100])[:1_000_000]
    top = re.sub(r'(?<![^\s,;|])"(?:[^"]|"")*+"', "x", printable(top).replace("\u3000", " "))
    sample = []
    for line in filter(re.compile(r"\w").search, top.split("\n")):
        line = re.sub(" ?([,;|\t]) ?", r"\1", re.sub(" +", " ", line.strip(" ")))
        pointed, count = re.subn(r"(?<![^\s;])(-?\d+),(\d+)(?![^\s;])", r"\1.\2", line)
        sample.append(pointed if count > 1 else line)
    text = "\n".join(line[:400] for line in sample)
    dialect = clevercsv.Detector().detect(text, delimiters=list(SEPARATORS.values()))
    if dialect is None and sample:
        raise ValueError("cannot tell what separates its columns; give the --separator")
    names = {mark: name for name, mark in SEPARATORS.items()}
    name = names.get(dialect.delimiter or ",", "comma") if dialect else "comma"
    return "space" if name == "tab" and _only_aligned(sample) else name


def _only_aligned(lines: list[str]) -> bool:
    """Whether tabs merely line columns up: their count varies, or spaces part numbers too."""
    ragged = len({line.count("\t") for line in lines}) > 1
    spaced = any(re.search(r"(?<!\S)-?\d+\.\d* -?[\d.]+(?!\S)", line) for line in lines)
    return (ragged or spaced) and len({len(line.split()) for line in lines}) == 1


def _records(lines: list[str], mark: str) -> Iterator[tuple[int, list[str]]]:
    """The fields of each record, with the line on which it starts."""
    if mark == " ":
        # np.savetxt puts a # before the header.
        tidy = (" ".join(line.removeprefix("# ").split()) + "\n" for line in lines)
    else:
        padding = re.compile(f'(?<=[^"{mark}]") +(?=[{mark}]|$)')
        tidy = ((padding.sub("", line) if '" ' in line else line) + "\n" for line in lines)
    reader = csv.reader(tidy, delimiter=mark, skipinitialspace=True, strict=True)
    start = 1
    try:
        for fields in reader:
            yield start, fields
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"row {start} has a stray or unclosed quote mark ({error})") from None


def _read_workbook(data: bytes, wanted: str | None) -> Grid:
    unsaved = _inspect_archive(data) if data.startswith(b"PK") else set()
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    # The library cannot list the merged cells of an ods file, which names its type up front.
    merges = b"opendocument" not in data[:200]
    sheet = book.get_sheet_by_name(_choose_sheet(book, wanted), load_merged_cells=merges)
    cells = np.array(sheet.to_python(skip_empty_area=False) or [[]], dtype=object)
    if unsaved:
        _refuse_unsaved_formulas(data, sheet.name, cells)
    merged_ranges = sheet.merged_cell_ranges if merges else None
    for (top, left), (bottom, _) in merged_ranges or []:
        if top < len(cells) and left < cells.shape[1]:
            cells[top : bottom + 1, left] = cells[top, left]
    others = [name for name in book.sheet_names if name != sheet.name]
    form = f"sheet {quoted(sheet.name)}" + (f", not {listed(others, 3)}" if others else "")
    return Grid(cells, np.arange(1, len(cells) + 1), None, form)


def _choose_sheet(book: calamine.CalamineWorkbook, wanted: str | None) -> str:
    """The sheet asked for, by name or number; else the first, or fullest, of numbers."""
    names = book.sheet_names
    if wanted is not None:
        choices = {str(number): name for number, name in enumerate(names, 1)}
        choices |= {key(name): name for name in names}
        if key(wanted) not in choices:
            raise ValueError(f"there is no sheet {quoted(wanted)}; it has {listed(names)}")
        return choices[key(wanted)]
    sizes = {}
    for about in book.sheets_metadata:
        visible = about.visible == calamine.SheetVisibleEnum.Visible
        if visible and about.typ == calamine.SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            top = sheet.to_python(nrows=100)
            rows = sum(any(type(cell) in (int, float) for cell in row) for row in top)
            if rows >= 10:
                return about.name
            # Few rows of numbers may be a cover sheet's, beside a table of text.
            sizes[about.name] = (rows + 1) * sheet.height * sheet.width
    if not sizes:
        raise ValueError("the workbook has no visible sheet")
    return max(sizes, key=lambda name: sizes[name])


def _inspect_archive(data: bytes) -> set[bytes]:
    """Refuse a workbook too large to unpack. Return its formula cells that have no value."""
    from openpyxl.utils import column_index_from_string

    unsaved = set()
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_limit(sum(part.file_size for part in archive.filelist), MAX_BYTES, "bytes unpacked")
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                if b"</f>" in xml:
                    unsaved.update(_UNSAVED_FORMULA.findall(xml))
                # One cell far to the right and down makes the reader allocate all between.
                columns = set(re.findall(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>', xml))
                rows = re.findall(rb'<(?:row r="|c r="[A-Z]+(?=\d{7}))(\d+)"[^>/]*>', xml)
                width = max((column_index_from_string(c.decode()) for c in columns), default=26)
                _check_shape(max(map(int, rows), default=1), width)
    return unsaved


def _refuse_unsaved_formulas(data: bytes, sheet: str, cells: np.ndarray) -> None:
    """Such a formula reads as an empty cell. Only the slower openpyxl can see it."""
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True)
    for cell in itertools.chain.from_iterable(book[sheet].iter_rows()):
        if cell.data_type == "f":
            # Slices, since a cell past the last filled one is not in the array at all.
            value = cells[cell.row - 1 : cell.row, cell.column - 1 : cell.column]
            if (value == "").all():
                raise ValueError(
                    f"row {cell.row}, column {cell.column_letter} is a formula with no saved "
                    "value; open the workbook in a spreadsheet program and save it again"
                )
