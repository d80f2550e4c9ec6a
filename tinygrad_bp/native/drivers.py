"""The code round the kernels: one step's calls in order, and the loop over steps."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from .allocator import Call, Spec
from .arena_header import status
from .block_code import emit_block
from .callback import emit_forward
from .cursor import Address, Cursor
from .kernels import Begin, Boundary, Copy, End, Fetch, Forward, If, IndexedCopy, Map, Reduce
from .llvm_ir import BOOL, INDEX, Function, Module, Value
from .machine import Target
from .map_code import emit_map
from .matrix_code import emit_matrix_op, workspace_size
from .move_code import emit_copy, emit_fetch, emit_indexed
from .reduction_code import emit_reduction
from .thread_pool import counted_run, emit_phase

_MOST_CALLS = 100  # in one function, since LLVM's time grows faster than a function's length
_TINY = 128  # elements


class Span(NamedTuple):
    """A stretch of the arena, in bytes."""

    offset: int
    size: int


class FeedOffsets(NamedTuple):
    """Where a step takes its row numbers from, and where it leaves its report."""

    rows: Span
    goes_on: int
    measurements: Span


class _Phase(NamedTuple):
    tasks: list[list[Call]]  # that the cores run side by side


class _Block(NamedTuple):
    work: Begin
    offset: int
    body: "list[_Statement]"


_Statement = Call | _Phase | _Block


def _nested(streams: Sequence[Sequence[Call]]) -> list[_Statement]:
    """The first core runs the loops and branches, and shares out the phases within them."""
    open_bodies: list[list[_Statement]] = [[]]
    boundaries = (call for call in streams[0] if isinstance(call.spec.work, Boundary))
    for own, *others in zip(*map(_between_boundaries, streams), strict=True):
        open_bodies[-1] += [_Phase([own, *others])] if any(others) else own
        match next(boundaries, None):
            case Call(Spec(work), offsets) if isinstance(work, Begin):
                block = _Block(work, offsets[0], [])
                open_bodies[-1].append(block)
                open_bodies.append(block.body)
            case Call(Spec(End())):
                open_bodies.pop()
    return open_bodies[0]


def _between_boundaries(calls: Sequence[Call]) -> list[list[Call]]:
    stretches: list[list[Call]] = [[]]
    for call in calls:
        if isinstance(call.spec.work, Boundary):
            stretches.append([])
        else:
            stretches[-1].append(call)
    return stretches


def _is_tiny(call: _Statement) -> bool:
    if not isinstance(call, Call):
        return False
    work, shape, *_ = call.spec
    return math.prod(shape[work.picked if isinstance(work, IndexedCopy) else 0 :]) <= _TINY


def _emit_kernel(start: Cursor, lanes: int, target: Target) -> None:
    match start.spec.work:
        case Map() as work:
            emit_map(start, work, lanes)
        case Reduce() as work:
            emit_reduction(start, work, lanes, target.registers)
        case Copy():
            emit_copy(start, lanes)
        case IndexedCopy() as work:
            emit_indexed(start, work, lanes)
        case Fetch() as work:
            emit_fetch(start, work)
        case Forward() as work if workspace_size(work.var):
            emit_matrix_op(start, work, target.vector_bytes)
        case Forward() as work:
            emit_forward(start, work)


def emit_steps(
    module: Module, steps: Sequence[list[list[Call]]], lanes: int, target: Target, repeats: bool
) -> None:
    """Define `step0(arena)` and so on. One that fails sets the arena's status byte."""
    kernels: dict[Spec, str] = {}

    def kernel(spec: Spec) -> str:
        if spec not in kernels:
            name = f"{type(spec.work).__name__}{len(kernels)}"
            kernels[spec] = name
            operands = [f"%operand{i}" for i in range(len(spec.dtypes))]
            parameters = ", ".join(f"ptr {pointer}" for pointer in ["%arena", *operands])
            code = Function(module, f"internal void @{name}({parameters})")
            start = Cursor(code, spec, tuple(Address(pointer, 0) for pointer in operands))
            _emit_kernel(start, lanes, target)
            code.do("ret void")
        return kernels[spec]

    def call_each(code: Function, calls: Sequence[_Statement], repeats: bool = False) -> None:
        if len(calls) > _MOST_CALLS:
            for first in range(0, len(calls), _MOST_CALLS):
                code.do(f"call void @{part(calls[first : first + _MOST_CALLS])}(ptr %arena)")
            return
        # Tiny kernels mostly wait for each other's stores. Inlined, they pass values in registers.
        inlines = repeats and all(map(_is_tiny, calls))
        code.is_optimised |= inlines
        for call in calls:
            match call:
                case _Block(work, offset, body):
                    is_loop = not isinstance(work, If)
                    emit_body = functools.partial(call_each, code, body, repeats or is_loop)
                    emit_block(code, work, offset, emit_body)
                case _Phase(tasks):
                    emit_phase(code, list(map(part, tasks)), target)
                case Call(spec, offsets):
                    pointers = [f"ptr {code.offset('%arena', offset)}" for offset in (0, *offsets)]
                    attribute = " alwaysinline" if inlines else ""
                    code.do(f"call void @{kernel(spec)}({', '.join(pointers)}){attribute}")

    def part(calls: Sequence[_Statement]) -> str:
        name = f"part{len(module.functions)}"
        code = Function(module, f"internal void @{name}(ptr %arena)")
        call_each(code, calls)
        code.do("ret void")
        return name

    for number, streams in enumerate(steps):
        code = Function(module, f"internal void @step{number}(ptr %arena)")
        call_each(code, _nested(streams), repeats)
        code.do("ret void")


def emit_call(module: Module) -> None:
    """Define `run(arena)`, which runs the one step, and returns 0 unless that fails."""
    code = Function(module, "i64 @run(ptr %arena)")
    with counted_run(code):
        code.do("call void @step0(ptr %arena)")
    code.do(f"ret {status(code).astype(INDEX)}")


def emit_plan(module: Module, steps: Sequence[FeedOffsets]) -> None:
    """Define `run(arena, plan, count, rows, log)`, which returns how many steps it ran."""
    code = Function(module, "i64 @run(ptr %arena, ptr %plan, i64 %count, ptr %rows, ptr %log)")
    with counted_run(code):
        done = _emit_loop_over_plan(code, steps)
    code.do(f"ret {done}")


def _emit_loop_over_plan(code: Function, steps: Sequence[FeedOffsets]) -> Value:
    step, done, count = (Value(code, name, INDEX, 1) for name in ("%step", "%done", "%count"))
    code.do("br label %top")
    code.begin("top")
    code.do("%step = phi i64 [0, %entry], [%done, %check]")
    code.do("%next_rows = phi ptr [%rows, %entry], [%later_rows, %check]")
    log_row = code.offset("%log", step * max(feed.measurements.size for feed in steps))
    cases = " ".join(f"i64 {number}, label %stage{number}" for number in range(len(steps)))
    code.do(f"switch {code.load(code.offset('%plan', step * 8), INDEX)}, label %stage0 [{cases}]")
    later_rows, answers = [], []
    for number, (rows, goes_on, measurements) in enumerate(steps):
        code.begin(f"stage{number}")
        code.copy(code.offset("%arena", rows.offset), "%next_rows", rows.size)
        code.do(f"call void @step{number}(ptr %arena)")
        code.copy(log_row, code.offset("%arena", measurements.offset), measurements.size)
        answer = code.load(code.offset("%arena", goes_on), BOOL)
        later_rows.append(f"[{code.offset('%next_rows', rows.size)}, %{code.block}]")
        answers.append(f"[{answer.name}, %{code.block}]")
        code.do("br label %check")
    code.begin("check")
    code.do(f"%later_rows = phi ptr {', '.join(later_rows)}")
    answer = code.value(f"phi i1 {', '.join(answers)}", BOOL)
    code.do("%done = add i64 %step, 1")
    is_sound = status(code) == 0
    code.do(f"br {(done < count) & answer & is_sound}, label %top, label %end")
    code.begin("end")
    return done
