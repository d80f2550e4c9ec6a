"""The code round the kernels: one step's calls in order, and the loop over steps and batches."""

from collections.abc import Sequence
from typing import NamedTuple

from .calls import Call, Spec
from .ir import BYTE, INDEX, Function, Module, Value
from .machine import Target
from .maps import emit_map
from .moves import emit_copy, emit_indexed
from .nest import Cursor
from .reductions import emit_reduction

_EMITTERS = {
    "map": emit_map,
    "sum": emit_reduction,
    "max": emit_reduction,
    "copy": emit_copy,
    "gather": emit_indexed,
    "scatter": emit_indexed,
}


class Ports(NamedTuple):
    """Where a stage's rows go in and its line of the log comes out, as offsets and byte counts."""

    rows: int
    batch: list[tuple[int, int]]  # for each data array: the batch's offset, and one row's bytes
    report: tuple[int, int]


def emit_steps(
    module: Module, stages: Sequence[Sequence[Call]], lanes: int, target: Target
) -> None:
    """Define `step0(arena)` and so on. Each returns 0, unless an index was bad."""
    names: dict[Spec, str] = {}
    for number, calls in enumerate(stages):
        code = Function(module, f"i64 @step{number}(ptr %arena) noinline")
        for spec, offsets in calls:
            if spec not in names:
                names[spec] = f"{spec.kind}{len(names)}"
                _emit_kernel(module, names[spec], spec, lanes, target)
            pointers = [f"ptr {code.offset('%arena', offset)}" for offset in (0, *offsets)]
            code.do(f"call void @{names[spec]}({', '.join(pointers)})")
        code.do(f"ret {code.load('%arena', BYTE).astype(INDEX)}")


def _emit_kernel(module: Module, name: str, spec: Spec, lanes: int, target: Target) -> None:
    operands = [f"%operand{i}" for i in range(len(spec.dtypes))]
    parameters = ", ".join(f"ptr {pointer}" for pointer in ["%arena", *operands])
    code = Function(module, f"internal void @{name}({parameters})")
    start = Cursor(code, spec, "%arena", tuple((pointer, 0) for pointer in operands))
    _EMITTERS[spec.kind](start, lanes, target)
    code.do("ret void")


def emit_plan(module: Module, stages: Sequence[Ports], line_bytes: int) -> None:
    """Define `run(arena, plan, count, rows, data, log)`, which returns how many steps it ran."""
    code = Function(
        module, "i64 @run(ptr %arena, ptr %plan, i64 %count, ptr %rows, ptr %data, ptr %log)"
    )
    module.declare("void", "llvm.memcpy.p0.p0.i64", ["ptr", "ptr", "i64", "i1"])

    def copy(target: str, source: str, size: int) -> None:
        code.do(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 0)")

    def fetch(stage: Ports, i: int | Value) -> None:
        row = code.load(code.offset("%next_rows", i * 8), INDEX)
        for k, (offset, size) in enumerate(stage.batch):
            array = code.emit(f"load ptr, ptr {code.offset('%data', 8 * k)}")
            copy(code.offset("%arena", offset + i * size), code.offset(array, row * size), size)

    numbers, step = range(len(stages)), Value(code, "%step", INDEX, 1)
    code.do("br label %top")
    code.begin("top")
    code.do("%step = phi i64 [0, %entry], [%done, %check]")
    code.do("%next_rows = phi ptr [%rows, %entry], [%later_rows, %check]")
    line = code.offset("%log", step * line_bytes)
    cases = " ".join(f"i64 {number}, label %stage{number}" for number in numbers)
    code.do(f"switch {code.load(code.offset('%plan', step * 8), INDEX)}, label %stage0 [{cases}]")
    exits = []
    for number, stage in enumerate(stages):
        code.begin(f"stage{number}")
        code.repeat(stage.rows, lambda i, stage=stage: fetch(stage, i))
        code.do(f"call i64 @step{number}(ptr %arena)")
        copy(line, code.offset("%arena", stage.report[0]), stage.report[1])
        exits.append(f"[{code.offset('%next_rows', 8 * stage.rows)}, %{code.block}]")
        code.do("br label %check")
    code.begin("check")
    code.do(f"%later_rows = phi ptr {', '.join(exits)}")
    code.do("%done = add i64 %step, 1")
    more = Value(code, "%done", INDEX, 1) < Value(code, "%count", INDEX, 1)
    go_on = more & (code.load(line, INDEX) != 0) & (code.load("%arena", BYTE) == 0)
    code.do(f"br {go_on}, label %top, label %end")
    code.begin("end")
    code.do("ret i64 %done")
