"""A predictor as a workbook of live formulas: type a row's inputs, and read the prediction.

Predict is the form. Its values pass through Encoding, Network and Decoding, and back to it.
A user's text goes only into cells of its own, never into a formula.
"""

import io
from collections.abc import Sequence
from typing import Any

import openpyxl
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from rich.cells import cell_len

from ..model.predictor import Predictor
from ..prepare.encoding import Categorical, Column, Numeric
from ..read.values import GAPS, NUMBER_GAPS
from ..report.write import sheet_cell
from ..text import key
from .formulas import Call, Dense, Pick, Reduce, Step, check_size, spell
from .schema import as_typed, outputs_by_target, training_range

_MOST_INPUTS = 2**14 - 3  # a unit's weights lie in one row, after three other cells
_BOLD = Font("Calibri", 11, b=True)
_GREY, _RED = (Font("Calibri", 11, color=c) for c in ("666666", "B00020"))
_HEADING, _TYPED, _ANSWER = (
    PatternFill("solid", fgColor=c) for c in ("D9E1F2", "FFF9DB", "E2F0D9")
)
_BOX = Border(*[Side("thin", color="BFBFBF")] * 4)


class _Formula(str):
    """Any other string is written as text."""


def render(predictor: Predictor, steps: Sequence[Step]) -> bytes:
    check_size(steps, "a workbook")
    if (widest := max(step.width for step in steps)) > _MOST_INPUTS:
        raise ValueError(
            f"this network has a layer of {widest:,} units, and a sheet's row has room for "
            f"{_MOST_INPUTS:,}; export to .onnx"
        )
    book = _with_headings(predictor.task)
    form, encoding, network, decoding, gaps = book.worksheets
    first, unbounded = 2, predictor.trending_inputs
    for row, column in enumerate(predictor.inputs, start=2):
        _put(form, row, [column.name])
        _style(form.cell(row, 2), _TYPED)
        form.cell(row, 3).font, form.cell(row, 4).font = _GREY, _RED
        is_gap = _gap_test(gaps, row, column, predictor)
        if isinstance(column, Numeric):
            _number_input(form, row, encoding, first, column, is_gap, column.name not in unbounded)
        else:
            _text_input(form, row, encoding, first, column, is_gap)
        first += len(column.units)
    _answers(form, decoding, predictor, _network(network, steps))
    _lay_out(form, predictor)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _with_headings(task: str) -> openpyxl.Workbook:
    book = openpyxl.Workbook()
    book.remove(book.active)
    names = ["Predict", "Encoding", "Network", "Decoding", "Gaps"]
    form, encoding, network, decoding, gaps = map(book.create_sheet, names)
    _heading(form, ["Input", "Type its value", "In training", "Warning"], [14, 22, 24, 26])
    _heading(form, ["Output", "Prediction"], [14, 22], column=6)
    form.column_dimensions["E"].width = 3
    titles = ["Network input", "Encoded", "Read as", "Label", "Also spelled", "Mean", "Scale"]
    _heading(encoding, [*titles, "For a gap", "Lowest", "Highest"], [30] + [14] * 9)
    _heading(network, ["Unit", "Value", "Bias", "Weights"], [12, 14, 14, 14])
    if task == "classification":
        _heading(decoding, ["Class", "Probability", "Odds"], [30, 14, 14])
    else:
        _heading(decoding, ["Target", "Prediction", "Mean", "Scale", "Cuts"], [30] + [14] * 4)
    _heading(gaps, ["Gaps in", "What marks one"], [24, 16])
    _put(gaps, 2, ["any numbers", *sorted(NUMBER_GAPS - {""})])
    _put(gaps, 3, ["any text", *sorted(GAPS - {""})])
    return book


def _put(sheet: Any, row: int, values: Sequence[Any], column: int = 1) -> None:
    for place, value in enumerate(values, start=column):
        cell = sheet.cell(row, place)
        if isinstance(value, _Formula):
            cell.value = f"={value}"
            continue
        value = sheet_cell(sheet, value)
        if isinstance(value, openpyxl.cell.Cell):
            cell.value, cell.data_type, cell.quotePrefix = value.value, "s", True
        else:
            cell.value = value


def _heading(sheet: Any, titles: list[str], widths: list[int], column: int = 1) -> None:
    _put(sheet, 1, titles, column)
    for place, width in enumerate(widths, start=column):
        sheet.cell(1, place).font, sheet.cell(1, place).fill = _BOLD, _HEADING
        sheet.column_dimensions[get_column_letter(place)].width = width
    sheet.freeze_panes = "A2"


def _lay_out(form: Any, predictor: Predictor) -> None:
    texts = {letter: [str(cell.value or "") for cell in form[letter]] for letter in "ACF"}
    for letter, columns in ("B", predictor.inputs), ("G", predictor.targets):
        texts[letter] = [text for c in columns if isinstance(c, Categorical) for text in c.labels]
    for letter, column in texts.items():
        form.column_dimensions[letter].width = min(max([13, *map(cell_len, column)]) + 3, 55)
    for (cell,) in form.iter_rows(min_col=3, max_col=3):
        cell.alignment = Alignment("left", indent=1)
    form.sheet_view.showGridLines = False
    selection = form.sheet_view.selection[0]
    selection.activeCell = "B2"
    selection.sqref = "B2"
    form.sheet_properties.pageSetUpPr.fitToPage = True
    form.page_setup.fitToHeight = 0


def _style(cell: Any, fill: PatternFill) -> None:
    cell.fill, cell.border, cell.alignment = fill, _BOX, Alignment("right")


def _tidied(row: int) -> str:
    """What was typed on a row of the form, without its letter case and padding."""
    return f"LOWER(TRIM(Predict!B{row}))"


def _gap_test(gaps: Any, row: int, column: Column, predictor: Predictor) -> str:
    """A formula for whether a row of the form holds a gap. The column's own marks go on `gaps`."""
    marks: list = [key(mark) for mark in predictor.missing.get(column.name, [])]
    if isinstance(column, Numeric):
        numbers = predictor.gap_numbers(column)
        marks += [_Formula(f"DATE(1970,1,1)+{n}") for n in numbers] if column.date else numbers
        lists = [f"Gaps!B2:{get_column_letter(len(NUMBER_GAPS))}2"]
    else:
        lists = [f"Gaps!B3:{get_column_letter(len(GAPS))}3"]
    if marks:
        place = gaps.max_row + 1
        _put(gaps, place, [column.name, *marks])
        lists.append(f"Gaps!B{place}:{get_column_letter(len(marks) + 1)}{place}")
    # EXACT, since = and MATCH may take * and ? for wildcards.
    found = (f"SUMPRODUCT(--EXACT({_tidied(row)},LOWER({cells})))>0" for cells in lists)
    return f'OR({_tidied(row)}="",{",".join(found)})'


def _number_input(
    form: Any, row: int, encoding: Any, r: int, column: Numeric, is_gap: str, is_bounded: bool
) -> None:
    typed = f"Predict!B{row}"
    value = f"{typed}-DATE(1970,1,1)" if column.date else typed
    read = _Formula(f"IF({is_gap},H{r},IF(ISNUMBER({typed}),{value},NA()))")
    numbers = [column.mean, column.scale, column.fill, column.low, column.high]
    _put(encoding, r, [column.name, _Formula(f"(C{r}-F{r})/G{r}"), read, None, None, *numbers])
    outside = f"OR(Encoding!C{r}<Encoding!I{r},Encoding!C{r}>Encoding!J{r})"
    outside = outside if is_bounded else "FALSE"
    warning = (
        f'IF({is_gap},"missing",IF(ISNUMBER(B{row}),IF({outside},"outside the training range",""),'
        f'"not a {"date" if column.date else "number"}"))'
    )
    _put(form, row, [as_typed(column, column.fill), training_range(column), _Formula(warning)], 2)
    if column.date:
        form.cell(row, 2).number_format = "yyyy-mm-dd"


def _text_input(
    form: Any, row: int, encoding: Any, first: int, column: Categorical, is_gap: str
) -> None:
    for r, (unit, label) in enumerate(zip(column.units, column.labels, strict=True), start=first):
        spellings = f'EXACT(C{r},LOWER(D{r})),EXACT(C{r},E{r}),EXACT(C{r},E{r}&".")'
        hot, read = _Formula(f"IF(OR({spellings}),1,0)"), _Formula(_tidied(row))
        _put(encoding, r, [unit, hot, read, label, key(label)])
    last = first + len(column.labels) - 1
    warning = f'IF(SUM(Encoding!B{first}:B{last})>0,"",IF({is_gap},"missing","unseen category"))'
    known = f"one of {len(column.labels):,} labels"
    _put(form, row, [column.labels[0], known, _Formula(warning)], 2)
    form.cell(row, 2).number_format = "@"  # so that 007 and 1/2 stay as they are typed
    choices = DataValidation("list", formula1=f"Encoding!$D${first}:$D${last}", allow_blank=True)
    choices.add(form.cell(row, 2))
    form.add_data_validation(choices)


def _network(sheet: Any, steps: Sequence[Step]) -> int:
    """Write a row for each unit of each step, and return the row of the first output."""
    starts: dict[Step, int] = {}

    def element(step: Step, place: int) -> str:
        return f"B{starts[step] + place}"

    def whole(step: Step) -> str:
        return f"$B${starts[step]}:$B${starts[step] + step.width - 1}"

    start = 2
    for step in steps:
        starts[step] = start
        for place, row in enumerate(range(start, start + step.width)):
            numbers = []
            match step.formula:
                case None:
                    formula = f"Encoding!B{row}"
                case Dense(source, weight, bias):
                    # SUMPRODUCT lets MMULT work in a plain cell, without an array formula.
                    weights = f"D{row}:{get_column_letter(3 + source.width)}{row}"
                    formula = f"C{row}+SUMPRODUCT(MMULT({weights},{whole(source)}))"
                    numbers = [float(bias[place]), *weight[place].tolist()]
                case Pick(elements):
                    formula = element(*elements[place])
                case Reduce(name, source):
                    formula = f"{name.upper()}({whole(source)})"
                case Call() as call:
                    formula = spell(call, place, "sheet", element)
            _put(sheet, row, [f"{step.name}_{place + 1}", _Formula(formula), *numbers])
        start += step.width + 1
    return starts[steps[-1]]


def _answers(form: Any, sheet: Any, predictor: Predictor, start: int) -> None:
    """Show the outputs, which begin at row `start` of Network, in the table's own terms."""
    row, count = 2, len(predictor.inputs)
    is_blank = f'COUNTIF($D$2:$D${count + 1},"missing")={count}'
    for target, places in outputs_by_target(predictor):
        outputs = [f"Network!B{start + place}" for place in places]
        if isinstance(target, Numeric):
            r = places[0] + 2
            amount = _Formula(f"{outputs[0]}*D{r}+C{r}")
            _put(sheet, r, [target.name, amount, target.mean, target.scale, *predictor.bands])
            lines = [(target.name, f"Decoding!B{r}")]
            if predictor.bands:
                cuts = f"Decoding!E{r}:{get_column_letter(4 + len(predictor.bands))}{r}"
                lines.append(("grade", f"1+SUMPRODUCT(--(Decoding!B{r}>={cuts}))"))
        else:
            first, last = places[0] + 2, places[-1] + 2
            logits = f"{outputs[0]}:B{start + places[-1]}"
            best = f"MATCH(MAX({logits}),{logits},0)"
            lines = [(target.name, f"INDEX(Decoding!A{first}:A{last},{best})")]
            for k, value in enumerate(target.values):
                share = _Formula(f"C{first + k}/SUM(C{first}:C{last})")
                _put(sheet, first + k, [value, share, _Formula(f"EXP({outputs[k]}-MAX({logits}))")])
                lines.append((f"probability of {target.labels[k]}", f"Decoding!B{first + k}"))
        for place, (title, formula) in enumerate(lines):
            _put(form, row, [title, _Formula(f'IF({is_blank},"",{formula})')], 6)
            _style(form.cell(row, 7), _ANSWER)
            if place == 0:
                form.cell(row, 6).font = _BOLD
                form.cell(row, 7).font = _BOLD
            elif isinstance(target, Categorical):
                form.cell(row, 7).number_format = "0.0000"
            row += 1
