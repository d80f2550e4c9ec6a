"""The code of a fused chain of elementwise ops."""

from ..core import primitives as ops
from .cursor import Cursor, outermost_first
from .kernels import Map
from .layout import vector_width
from .llvm_ir import BYTE, INDEX, Index, Value
from .op_code import FORMS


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

    def one_row(row: Cursor) -> None:
        row.code.repeat(-(-length // width), lambda i: one_vector(row, i))

    start.each(outermost_first(spec, [axis]), one_row)


def checked(here: Cursor, index: Value, low: int, high: int, real: Value | None = None) -> Value:
    """The index, made safe to use. One that is out of range marks the arena's status."""
    wide = index.astype(INDEX)
    bad = (wide < (0 if index.dtype.kind == "u" else low)) | (wide >= high)
    with here.code.when((bad if real is None else bad & real).any().name):
        here.code.store(here.arena, here.code.constant(1, BYTE))
    return bad.select(0, index)
