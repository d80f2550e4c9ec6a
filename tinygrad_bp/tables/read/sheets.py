"""The rows of a workbook's sheet."""

import io
import itertools
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from ..text import key, listed, quoted
from .cells import MAX_BYTES, Rows, check_limit

_EMPTY_FORMULAS = (b"</f></c>", b"</f><v/>", b"</f><v />", b"</f><v></v>")
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_sheet(data: bytes, wanted: str | None) -> Rows:
    try:
        return _read(data, wanted)
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib, calamine and openpyxl each have their own
        raise ValueError(f"the workbook is damaged, locked or too large: {error}") from error


def _read(data: bytes, wanted: str | None) -> Rows:
    parts = _sheet_parts(data)
    is_ods = "content.xml" in parts
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheet = book.get_sheet_by_name(_choose_sheet(book, wanted), load_merged_cells=not is_ods)
    if any(mark in xml for xml in parts.values() for mark in _EMPTY_FORMULAS):
        _refuse_unsaved_formulas(data, sheet.name)
    merged = _ods_merges(parts["content.xml"], sheet.name) if is_ods else sheet.merged_cell_ranges
    rows: list[list[Any]] = [
        ["" if isinstance(cell, str) and cell.isspace() else cell for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in merged or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    others = [name for name in book.sheet_names if name != sheet.name]
    form = f"sheet {quoted(sheet.name)}" + (f", not {listed(others, 3)}" if others else "")
    return Rows(enumerate(rows, 1), form)


def _sheet_parts(data: bytes) -> dict[str, bytes]:
    """The XML of the sheets, for what calamine does not tell."""
    if not data.startswith(b"PK"):
        return {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_limit(sum(part.file_size for part in archive.filelist), MAX_BYTES, "bytes unpacked")
        names = [n for n in archive.namelist() if n.startswith(("xl/worksheets/", "content.xml"))]
        return {name: archive.read(name) for name in names}


def _choose_sheet(book: calamine.CalamineWorkbook, wanted: str | None) -> str:
    """The sheet asked for, by name or number; else the first table of numbers, or the fullest."""
    names = book.sheet_names
    if wanted is not None:
        choices = {str(number): name for number, name in enumerate(names, 1)}
        choices |= {key(name): name for name in names}
        if key(wanted) not in choices:
            raise ValueError(f"there is no sheet {quoted(wanted)}; it has {listed(names)}")
        return choices[key(wanted)]
    tables, others = {}, {}
    for about in book.sheets_metadata:
        visible = about.visible == calamine.SheetVisibleEnum.Visible
        if visible and about.typ == calamine.SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            top = sheet.to_python(nrows=100)
            rows = sum(any(type(cell) in (int, float) for cell in row) for row in top)
            size = sheet.height * sheet.width
            if rows < 10:  # a cover sheet, or a table of text
                others[about.name] = (rows + 1) * size
                continue
            tables[about.name] = size
            # Numbers with no name may be a table, or else scratch work before a larger one.
            if any(map(_is_row_of_names, top)):
                break
    sizes = tables or others
    if not sizes:
        raise ValueError("the workbook has no visible sheet")
    return max(sizes, key=lambda name: sizes[name])


def _is_row_of_names(row: list[Any]) -> bool:
    filled = [cell for cell in row if cell != ""]
    return len(filled) > 1 and not any(type(cell) in (int, float) for cell in filled)


def _refuse_unsaved_formulas(data: bytes, sheet: str) -> None:
    """Such a formula reads as an empty cell. Only the slower openpyxl can see it."""
    import openpyxl

    def cells(data_only: bool) -> Iterator[Any]:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
        return itertools.chain.from_iterable(book[sheet].iter_rows())

    for cell, saved in zip(cells(False), cells(True), strict=True):
        # A formula that gave "" has no value either, but it has the type of text.
        if cell.data_type == "f" and saved.value is None and saved.data_type == "n":
            raise ValueError(
                f"row {cell.row}, column {cell.column_letter} is a formula with no saved "
                "value; open the workbook in a spreadsheet program and save it again"
            )


def _ods_merges(xml: bytes, sheet: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The top and bottom of each range that is merged downwards, which calamine cannot list."""
    if b"number-rows-spanned" not in xml:
        return
    tables = ElementTree.fromstring(xml).iter(f"{_ODS}table")
    table = next(table for table in tables if table.get(f"{_ODS}name") == sheet)
    top = 0
    for row in table.iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                yield (top, left), (top + span - 1, left)
            left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS}number-rows-repeated", 1))
