"""The code of kernels that only move elements: copies, transposes, gathers and scatters."""

from .cursor import Cursor, outermost_first
from .kernels import Fetch, IndexedCopy
from .layout import vector_width
from .llvm_ir import INDEX, Value
from .map_code import checked


def emit_copy(start: Cursor, lanes: int) -> None:
    spec, axis = start.spec, start.spec.axis
    if len(spec.dtypes) > 1 and start.moves(1, axis) and start.unit_axis(1) != axis:
        _transpose(start, lanes)
    else:
        _copy(start, outermost_first(spec, [axis]), lanes)


def emit_indexed(start: Cursor, work: IndexedCopy, lanes: int) -> None:
    spec, picked = start.spec, work.picked
    indexed = [a for a in range(len(spec.shape)) if any(s[a] for s in spec.strides[2:])]

    def one_row(here: Cursor) -> None:
        row = here
        for axis, n in enumerate(spec.shape[:picked]):
            index = checked(here, here.load(2 + axis), -n, n).astype(INDEX)
            row = row.moved(axis, (index < 0).select(index + n, index))
        _copy(row, outermost_first(spec, [*range(picked), *indexed, spec.axis]), lanes, work.adds)

    start.each(indexed, one_row)


def emit_fetch(start: Cursor, work: Fetch) -> None:
    code, row_bytes = start.code, work.row_bytes
    table, distance = code.emit(f"inttoptr {start.load(2)} to ptr"), start.load(3)

    def one_row(here: Cursor) -> None:
        code.copy(
            code.offset(*here.addresses[0]), code.offset(table, here.load(1) * distance), row_bytes
        )

    start.each(range(len(start.spec.shape)), one_row)


def _copy(start: Cursor, outer: list[int], lanes: int, adds: bool = False) -> None:
    spec, axis = start.spec, start.spec.axis
    width = vector_width(start.length(axis), lanes)

    def one_vector(here: Cursor, count: int) -> None:
        if len(spec.dtypes) == 1:
            value = here.code.constant(0, spec.dtypes[0], width)
        else:
            value = here.load(1, axis, width)
        here.store(0, here.load(0, axis, width) + value if adds else value, count)

    start.each(outer, lambda row: row.tiles(axis, width, one_vector))


def _transpose(start: Cursor, lanes: int) -> None:
    """Copy in square blocks, each transposed in registers."""
    spec, across, along = start.spec, start.spec.axis, start.unit_axis(1)
    padded_width = vector_width(start.length(across), lanes)
    side = max(padded_width, vector_width(start.length(along), lanes))

    def one_block(corner: Cursor, rows: int, columns: int) -> None:
        block = [corner.moved(across, i).load(1, along, side) for i in range(rows)]
        block += [Value(corner.code, "zeroinitializer", block[0].dtype, side)] * (side - rows)
        # Dealing the block's elements into two piles, log2(side) times over, transposes it.
        for _ in range(side.bit_length() - 1):
            pairs = list(zip(block[::2], block[1::2], strict=True))
            block = [a.shuffle(range(odd, 2 * side, 2), b) for odd in (0, 1) for a, b in pairs]
        for i, column in enumerate(block[:columns]):
            corner.moved(along, i).store(0, column.shuffle(range(padded_width)), rows)

    def one_strip(strip: Cursor, columns: int) -> None:
        strip.tiles(across, side, lambda corner, rows: one_block(corner, rows, columns))

    start.each(outermost_first(spec, [across, along]), lambda at: at.tiles(along, side, one_strip))
