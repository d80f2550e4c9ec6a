"""Writing LLVM IR as text, with Python's operators for arithmetic and Python calls for loops."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, zip_longest
from typing import Any

import numpy as np

BOOL, BYTE, INDEX = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64)
_MOST_UNROLLED = 4

# Each operator's instruction for floats, signed integers, unsigned integers and bools.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add", "or"),
    "-": ("fsub", "sub", "sub", "xor"),
    "*": ("fmul", "mul", "mul", "and"),
    "/": ("fdiv", "sdiv", "udiv", None),
    "&": (None, "and", "and", "and"),
    "|": (None, "or", "or", "or"),
    "^": (None, "xor", "xor", "xor"),
    "<<": (None, "shl", "shl", None),
    ">>": (None, "ashr", "lshr", None),
    "==": ("fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne", "icmp ne"),
    "<": ("fcmp olt", "icmp slt", "icmp ult", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge", "icmp uge"),
}


def type_name(dtype: np.dtype, width: int = 1) -> str:
    scalar = {"f": "float", "d": "double", "?": "i1"}.get(dtype.char) or f"i{8 * dtype.itemsize}"
    return scalar if width == 1 else f"<{width} x {scalar}>"


def _operator(symbol: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        x, y = (self.like(other), self) if reflected else (self, self.like(other))
        instruction = _INSTRUCTIONS[symbol]["fiub".index(self.dtype.kind)]
        dtype = BOOL if "cmp" in str(instruction) else self.dtype
        return self.code.value(f"{instruction} {x}, {y.name}", dtype, self.width)

    return apply


class Value:
    """A vector in a register, or a scalar if its width is 1. It prints as a typed operand."""

    __slots__ = ("code", "dtype", "name", "width")

    def __init__(self, code: "Function", name: str, dtype: np.dtype, width: int) -> None:
        self.code, self.name, self.dtype, self.width = code, name, dtype, width

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, number: Any) -> "Value":
        if isinstance(number, Value):
            return number
        return self.code.constant(number, self.dtype, self.width)

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("+", "-", "*", "/"))
    __radd__, __rsub__, __rmul__ = (_operator(symbol, True) for symbol in "+-*")
    __and__, __or__, __xor__ = map(_operator, "&|^")
    __lshift__, __rshift__ = map(_operator, ("<<", ">>"))
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(  # type: ignore[assignment]
        _operator, ("==", "!=", "<", "<=", ">", ">=")
    )

    def __neg__(self) -> "Value":
        return self._new(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ (True if self.dtype == BOOL else -1)

    def _new(self, text: str) -> "Value":
        return self.code.value(text, self.dtype, self.width)

    def select(self, yes: Any, no: Any) -> "Value":
        model = yes if isinstance(yes, Value) else no
        return model._new(f"select {self}, {model.like(yes)}, {model.like(no)}")

    def intrinsic(self, name: str, *others: Any) -> "Value":
        """Call one of LLVM's float functions, on this and further arguments of its type."""
        lanes = f"v{self.width}" if self.width > 1 else ""
        return self.call(f"llvm.{name}.{lanes}f{8 * self.dtype.itemsize}", *others)

    def call(self, function: str, *others: Any) -> "Value":
        args = [self, *map(self.like, others)]
        self.code.module.declare(self.type, function, [self.type] * len(args))
        return self._new(f"call {self.type} @{function}({', '.join(map(str, args))})")

    def fma(self, factor: Any, addend: Any) -> "Value":
        if self.dtype.kind != "f":
            return self * factor + addend
        return self.intrinsic("fmuladd", factor, addend)

    def convert(self, instruction: str, dtype: np.dtype) -> "Value":
        target = type_name(dtype, self.width)
        return self.code.value(f"{instruction} {self} to {target}", dtype, self.width)

    def astype(self, dtype: Any) -> "Value":
        dtype, source = np.dtype(dtype), self.dtype
        sign = "s" if source.kind == "i" else "u"
        if type_name(dtype) == type_name(source):
            return Value(self.code, self.name, dtype, self.width)
        if dtype == BOOL:
            return self != 0
        if source.kind == "f" == dtype.kind:
            return self.convert("fpext" if dtype.itemsize == 8 else "fptrunc", dtype)
        if dtype.kind == "f":
            return self.convert(f"{sign}itofp", dtype)
        if source.kind == "f":
            # NaN and overflow give poison, which freeze turns into some number, as in NumPy.
            whole = self.convert("fptoui" if dtype == np.uint64 else "fptosi", INDEX)
            return whole._new(f"freeze {whole}").astype(dtype)
        if source != BOOL and dtype.itemsize < source.itemsize:
            return self.convert("trunc", dtype)
        return self.convert("sext" if sign == "s" else "zext", dtype)

    def lane(self, index: int) -> "Value":
        if self.width == 1:
            return self
        return self.code.value(f"extractelement {self}, i32 {index}", self.dtype, 1)

    def shuffle(self, lanes: Sequence[int], second: "Value | None" = None) -> "Value":
        """Pick lanes from this vector followed by a second one."""
        if len(lanes) == 1 and second is None:
            return self.lane(lanes[0])
        if self.width == 1:
            return pack([self] if second is None else [self, second], 2).shuffle(lanes)
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        other = self if second is None else second
        return self.code.value(f"shufflevector {self}, {other}, {mask}", self.dtype, len(lanes))

    def splat(self, width: int) -> "Value":
        return self if self.width == width else self.shuffle([0] * width)

    def any(self) -> "Value":
        if self.width == 1:
            return self
        bits = self.code.emit(f"bitcast {self} to i{self.width}")
        return self.code.value(f"icmp ne i{self.width} {bits}, 0", BOOL, 1)


def pack(scalars: Sequence[Value], width: int) -> Value:
    """A vector that starts with these scalars."""
    if width == 1:
        return scalars[0]
    vector = Value(scalars[0].code, "poison", scalars[0].dtype, width)
    for i, scalar in enumerate(scalars):
        vector = vector._new(f"insertelement {vector}, {scalar}, i32 {i}")
    return vector


Index = int | Value


class Module:
    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}
        self.requests: list[Any] = []  # that the code may make of Python, by their numbers

    def declare(self, result: str, name: str, parameters: Sequence[str]) -> None:
        self.declarations[name] = f"declare {result} @{name}({', '.join(parameters)})"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.functions), *self.declarations.values()])


class Function:
    """A function being written. `header` is all that comes between `define` and the brace."""

    def __init__(self, module: Module, header: str) -> None:
        self.module = module
        self.lines = [f"define {header} nounwind {{", "entry:"]
        self.block = "entry"
        self.name = header[header.index("@") + 1 : header.index("(")]
        self.is_optimised = False  # by LLVM, which most functions do not need
        module.functions.append(self)

    def __str__(self) -> str:
        return "\n".join([*self.lines, "}"])

    def do(self, text: str) -> None:
        self.lines.append(text)

    def emit(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def value(self, text: str, dtype: np.dtype, width: int = 1) -> Value:
        return Value(self, self.emit(text), dtype, width)

    def begin(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def constant(self, number: Any, dtype: np.dtype, width: int = 1) -> Value:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            text = str(int(number))
        name = text if width == 1 else f"splat ({type_name(dtype)} {text})"
        return Value(self, name, dtype, width)

    def lanes_below(self, limit: Index, width: int) -> Value:
        """A mask of the first `limit` lanes."""
        numbers = ", ".join(f"i64 {i}" for i in range(width))
        lanes = Value(self, f"<{numbers}>" if width > 1 else "0", INDEX, width)
        return lanes < (limit.splat(width) if isinstance(limit, Value) else limit)

    def offset(self, pointer: str, distance: Index) -> str:
        """A pointer that many bytes further on."""
        if isinstance(distance, Value):
            return self.emit(f"getelementptr i8, ptr {pointer}, {distance}")
        return (
            self.emit(f"getelementptr i8, ptr {pointer}, i64 {distance}") if distance else pointer
        )

    def load(self, pointer: str, dtype: np.dtype, width: int = 1) -> Value:
        if dtype == BOOL:
            return self.load(pointer, BYTE, width) != 0
        return self.value(f"load {type_name(dtype, width)}, ptr {pointer}, align 1", dtype, width)

    def store(self, pointer: str, value: Value) -> None:
        self.do(
            f"store {value.astype(BYTE) if value.dtype == BOOL else value}, ptr {pointer}, align 1"
        )

    def copy(self, target: str, source: str, size: int) -> None:
        self.module.declare("void", "llvm.memcpy.p0.p0.i64", ["ptr", "ptr", "i64", "i1"])
        self.do(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 0)")

    def interleave(self, bodies: Iterable[Callable[[], None]]) -> None:
        """Emit independent stretches of code, a line of each in turn. Two or more cannot branch."""
        stretches = []
        for body in list(bodies):
            start = len(self.lines)
            body()
            stretches.append(self.lines[start:])
        lines = [line for line in chain(*zip_longest(*stretches)) if line is not None]
        self.lines[len(self.lines) - len(lines) :] = lines

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """The code emitted in this block runs only if the condition holds."""
        branch = f"when{len(self.lines)}"
        self.do(f"br i1 {condition}, label %{branch}, label %{branch}.end")
        self.begin(branch)
        yield
        self.do(f"br label %{branch}.end")
        self.begin(f"{branch}.end")

    def replace_if(self, condition: Value, value: Value, compute: Callable[[], Value]) -> Value:
        """The value, or if a condition holds another, which is computed only then."""
        before = self.block
        with self.when(condition.name):
            other, last = compute(), self.block
        return value._new(f"phi {value.type} [{value.name}, %{before}], [{other.name}, %{last}]")

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """The code emitted in this block repeats. It gets a function that emits the way out."""
        top = f"top{len(self.lines)}"

        def leave_if(condition: Value) -> None:
            stay = f"stay{len(self.lines)}"
            self.do(f"br {condition}, label %{top}.end, label %{stay}")
            self.begin(stay)

        self.do(f"br label %{top}")
        self.begin(top)
        yield leave_if
        self.do(f"br label %{top}")
        self.begin(f"{top}.end")

    def count(
        self, start: Index, stop: Index, body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """`repeat`, over a range whose ends may be computed. A short, fixed one is written out."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= _MOST_UNROLLED:
            for i in range(start, stop):
                carried = body(i, *carried) or ()
            return carried
        first = self.constant(0, INDEX) + start
        before, runs = self.block, f"runs{len(self.lines)}"
        self.do(f"br {first < stop}, label %{runs}, label %{runs}.end")
        self.begin(runs)
        results, last = self._loop(first, stop, body, carried), self.block
        self.do(f"br label %{runs}.end")
        self.begin(f"{runs}.end")
        return [
            old._new(f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{last}]")
            for old, new in zip(carried, results, strict=True)
        ]

    def repeat(
        self, count: int, body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Emit `for i in range(count): carried = body(i, *carried)`, and return the last values."""
        if count <= 1:
            return (body(0, *carried) or ()) if count else carried
        return self._loop(self.constant(0, INDEX), count, body, carried)

    def _loop(
        self, index: Value, stop: Index, body: Callable[..., Any], carried: Sequence[Value]
    ) -> Sequence[Value]:
        """The body runs at least once."""
        before, loop = self.block, f"loop{len(self.lines)}"
        self.do(f"br label %{loop}")
        self.begin(loop)
        first = [index, *carried]
        start = len(self.lines)
        current = [self.value("", value.dtype, value.width) for value in first]
        results = body(*current) or ()
        following = [current[0] + 1, *results]
        for i, (now, initial, later) in enumerate(zip(current, first, following, strict=True)):
            sources = f"[{initial.name}, %{before}], [{later.name}, %{self.block}]"
            self.lines[start + i] += f"phi {now.type} {sources}"
        self.do(f"br {following[0] != stop}, label %{loop}, label %{loop}.end")
        self.begin(f"{loop}.end")
        return results
