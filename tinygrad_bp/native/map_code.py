"""The code of a fused chain of elementwise ops."""

import functools

from ..core import primitives as ops
from .arena_header import set_status
from .cursor import Cursor, outermost_first
from .kernels import Map
from .layout import vector_width
from .llvm_ir import BYTE, INDEX, Index, Value
from .op_code import BRANCHING_FORMS, FORMS, LONG_FORMS

# Vectors to work on at once. The processor cannot see past one long form to the next.
_IN_FLIGHT = 4


def emit_map(start: Cursor, work: Map, lanes: int) -> None:
    spec, axis = start.spec, start.spec.axis
    length = start.length(axis)
    width = vector_width(length, lanes)
    inputs = range(len(work.results), len(spec.dtypes))
    scalars = {i: start.load(i, None, width) for i in inputs if not any(spec.strides[i])}

    def one_vector(row: Cursor, i: Index) -> None:
        here = row.moved(axis, i, width)
        values = [scalars[k] if k in scalars else here.load(k, axis, width) for k in inputs]
        for op, operands, params in work.instructions:
            args, options = [values[k] for k in operands], dict(params)
            if op is ops.check_index:
                real = here.code.lanes_below(length - i * width, width)
                values.append(checked(here, args[0], options["low"], options["high"], real))
            else:
                values.append(FORMS[op](*args, **options))
        for output, result in enumerate(work.results):
            here.store(output, values[result], width)

    def one_tile(corner: Cursor, rows: int, first: Index, count: int) -> None:
        corner.code.interleave(
            functools.partial(one_vector, corner.moved(row_axis, row), first + i)
            for row in range(rows)
            for i in range(count)
        )

    def one_strip(strip: Cursor, rows: int) -> None:
        whole, rest = divmod(vectors, in_flight)
        strip.code.repeat(whole, lambda i: one_tile(strip, rows, i * in_flight, in_flight))
        one_tile(strip, rows, whole * in_flight, rest)

    used = {instruction.op for instruction in work.instructions}
    branches = used & {ops.check_index, *BRANCHING_FORMS}
    in_flight = _IN_FLIGHT if used & LONG_FORMS.keys() and not branches else 1
    vectors, outer = -(-length // width), outermost_first(spec, [axis])
    row_axis = outer.pop() if outer else None
    start.each(outer, lambda at: at.tiles(row_axis, max(1, in_flight // vectors), one_strip))


def checked(here: Cursor, index: Value, low: int, high: int, real: Value | None = None) -> Value:
    """The index, made safe to use. One that is out of range marks the arena's status."""
    wide = index.astype(INDEX)
    bad = (wide < (0 if index.dtype.kind == "u" else low)) | (wide >= high)
    with here.code.when((bad if real is None else bad & real).any().name):
        set_status(here.code, here.code.constant(1, BYTE))
    return bad.select(0, index)
