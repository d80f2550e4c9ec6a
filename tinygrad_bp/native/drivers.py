"""The code round the kernels: one step's calls in order, and the loop over steps."""

from collections.abc import Sequence
from typing import NamedTuple

from .calls import Call, Spec
from .crew import emit_phase
from .ir import BYTE, INDEX, Function, Module, Value
from .machine import Target
from .maps import emit_map
from .moves import emit_copy, emit_fetch, emit_indexed
from .nest import Cursor
from .reductions import emit_reduction

_EMITTERS = {
    "map": emit_map,
    "sum": emit_reduction,
    "max": emit_reduction,
    "copy": emit_copy,
    "gather": emit_indexed,
    "scatter": emit_indexed,
    "fetch": emit_fetch,
}


_MOST_CALLS = 100  # in one function, since LLVM's time grows faster than a function's length


class Port(NamedTuple):
    """A stretch of the arena, in bytes."""

    offset: int
    size: int


def emit_steps(
    module: Module, steps: Sequence[list[list[list[Call]]]], lanes: int, target: Target
) -> None:
    """Define `step0(arena)` and so on. Each returns 0, unless an index was bad."""
    kernels: dict[Spec, str] = {}

    def kernel(spec: Spec) -> str:
        if spec not in kernels:
            kernels[spec] = name = f"{spec.kind}{len(kernels)}"
            operands = [f"%operand{i}" for i in range(len(spec.dtypes))]
            parameters = ", ".join(f"ptr {pointer}" for pointer in ["%arena", *operands])
            code = Function(module, f"internal void @{name}({parameters})")
            start = Cursor(code, spec, "%arena", tuple((pointer, 0) for pointer in operands))
            _EMITTERS[spec.kind](start, lanes, target)
            code.do("ret void")
        return kernels[spec]

    def call_each(code: Function, calls: Sequence[Call]) -> None:
        if len(calls) > _MOST_CALLS:
            for first in range(0, len(calls), _MOST_CALLS):
                code.do(f"call void @{part(calls[first : first + _MOST_CALLS])}(ptr %arena)")
            return
        for spec, offsets in calls:
            pointers = [f"ptr {code.offset('%arena', offset)}" for offset in (0, *offsets)]
            code.do(f"call void @{kernel(spec)}({', '.join(pointers)})")

    def part(calls: Sequence[Call]) -> str:
        name = f"part{len(module.functions)}"
        code = Function(module, f"internal void @{name}(ptr %arena)")
        call_each(code, calls)
        code.do("ret void")
        return name

    for number, phases in enumerate(steps):
        code = Function(module, f"i64 @step{number}(ptr %arena)")
        for parts in phases:
            if not any(parts[1:]):
                call_each(code, parts[0])
            else:
                emit_phase(code, list(map(part, parts)), target)
        code.do(f"ret {code.load('%arena', BYTE).astype(INDEX)}")


def emit_plan(module: Module, inlets: Sequence[Port], outlets: Sequence[Port]) -> None:
    """Define `run(arena, plan, count, rows, log)`, which returns how many steps it ran.

    Each step has an inlet for its row numbers, and an outlet for its line of the log.
    """
    code = Function(module, "i64 @run(ptr %arena, ptr %plan, i64 %count, ptr %rows, ptr %log)")
    step, done, count = (Value(code, name, INDEX, 1) for name in ("%step", "%done", "%count"))
    code.do("br label %top")
    code.begin("top")
    code.do("%step = phi i64 [0, %entry], [%done, %check]")
    code.do("%next_rows = phi ptr [%rows, %entry], [%later_rows, %check]")
    line = code.offset("%log", step * max(outlet.size for outlet in outlets))
    cases = " ".join(f"i64 {number}, label %stage{number}" for number in range(len(inlets)))
    code.do(f"switch {code.load(code.offset('%plan', step * 8), INDEX)}, label %stage0 [{cases}]")
    exits = []
    for number, (rows, report) in enumerate(zip(inlets, outlets, strict=True)):
        code.begin(f"stage{number}")
        code.copy(code.offset("%arena", rows.offset), "%next_rows", rows.size)
        code.do(f"call i64 @step{number}(ptr %arena)")
        code.copy(line, code.offset("%arena", report.offset), report.size)
        exits.append(f"[{code.offset('%next_rows', rows.size)}, %{code.block}]")
        code.do("br label %check")
    code.begin("check")
    code.do(f"%later_rows = phi ptr {', '.join(exits)}")
    code.do("%done = add i64 %step, 1")
    go_on = (done < count) & (code.load(line, INDEX) != 0) & (code.load("%arena", BYTE) == 0)
    code.do(f"br {go_on}, label %top, label %end")
    code.begin("end")
    code.do("ret i64 %done")
