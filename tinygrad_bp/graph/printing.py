"""A graph as the text of a NumPy module."""

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core import Op
from ..core import primitives as ops
from ..core.trees import children, leaves
from .blocks import loop, loop_parts, when
from .var import Var, assigned, needed, stop_gradient

MOST_ELEMENTS = 10_000  # of a constant that is written out

# How tightly each kind of expression binds.
TEST, EITHER, BOTH, SUM, PRODUCT, SIGN, POWER, ATOM = range(8)

_OPERATORS = {
    **{ops.add: ("+", SUM), ops.subtract: ("-", SUM), ops.power: ("**", POWER)},
    **{ops.multiply: ("*", PRODUCT), ops.divide: ("/", PRODUCT), ops.matmul: ("@", PRODUCT)},
    **{ops.less: ("<", TEST), ops.less_equal: ("<=", TEST), ops.equal: ("==", TEST)},
    **{ops.greater: (">", TEST), ops.greater_equal: (">=", TEST), ops.not_equal: ("!=", TEST)},
    **{ops.bitwise_and: ("&", BOTH), ops.bitwise_or: ("|", EITHER)},
}
_PREFIXES = {ops.negative: "-", ops.invert: "~"}


def as_numpy_code(name: str, arguments: Any, results: Any) -> str:
    """One function, after its constants. What cannot be written out is listed in a comment."""
    return _Printer().module(name, arguments, results)


def as_keyword_function(
    name: str, inputs: Mapping[str, Var], steps: Sequence[Var], results: Any
) -> str:
    """A function that takes its inputs by name, with a line for each step and the rest nested."""
    return _Printer(steps).keyword_module(name, inputs, results)


def template_of(var: Var) -> str | None:
    """The code of the call that makes a value, with fields for its arguments."""
    source = None if var.op is None else var.op.source
    return source(*var.args, **var.params) if callable(source) else source


def is_plain_numpy(var: Var) -> bool:
    """Whether a value's code runs with NumPy alone."""
    if (template := template_of(var)) is not None:
        return "__import__" not in template
    return var.op is None or _numpy_name(var.op) is not None


def _numpy_name(op: Op) -> str | None:
    """What NumPy calls the op's function, if it is NumPy's."""
    name = getattr(op.forward, "__name__", "")
    for prefix, module in ("np", np), ("np.linalg", np.linalg):
        if getattr(module, name, None) is op.forward:
            return f"{prefix}.{name}"
    return None


class _Printer:
    def __init__(self, steps: Sequence[Var] | None = None) -> None:
        self._steps = None if steps is None else dict.fromkeys(steps)
        self._names: dict[Any, str] = {}  # for a nested value, its whole expression
        self._binding: dict[Var, int] = {}
        self._taken = {"np", "i", "range", "reversed"}
        self._missing: list[str] = []
        self._constants: list[str] = []

    def module(self, name: str, arguments: Any, results: Any) -> str:
        inputs = [leaf for leaf in leaves(arguments) if isinstance(leaf, Var)]
        title = self._new_name(name, "graph")
        parameters, body = [], []
        for argument in arguments:
            if isinstance(argument, Var):
                parameters.append(self._name(argument, "x"))
            else:
                parameters.append(self._new_name(None, "argument"))
                body += self._unpacked(argument, parameters[-1])
        body += self._statements(inputs, results)
        forms = ", ".join(f"{self._names[var]}: {var!r}" for var in inputs)
        header = f"def {title}({', '.join(parameters)}):  # {forms}".removesuffix("  # ")
        return self._text(header, body)

    def keyword_module(self, name: str, inputs: Mapping[str, Var], results: Any) -> str:
        self._taken = {"np", "leaves", "ValueError"}
        required, body = [], []
        # Those that are identifiers go first, so that no other takes their names.
        for key, var in sorted(inputs.items(), key=lambda item: _as_word(item[0]) != item[0]):
            local = self._names[var] = self._new_name(var.name, "x")
            if local == key:
                required.append(local)
            else:
                body.append(f"{local} = leaves.pop({key!a})")
        names = [self._names[var] for var in inputs.values()]
        shapes = [var.shape for var in inputs.values()]
        forms = ", ".join(f"{local} {shape}" for local, shape in zip(names, shapes, strict=True))
        body.append(f"if [np.shape(array) for array in [{', '.join(names)}]] != {shapes}:")
        body.append(f'    raise ValueError("the shapes must be {forms}")')
        body += self._statements(list(inputs.values()), results)
        return self._text(f"def {name}({', '.join([*required, '**leaves'])}):", body) + "\n"

    def _text(self, header: str, body: list[str]) -> str:
        parts = [
            ["import numpy as np"],
            [f"# Define {missing} before calling this." for missing in self._missing],
            self._constants,
            ["", header, *(f"    {line}" for line in body)],
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _statements(self, inputs: list[Var], results: Any) -> list[str]:
        lines = []
        outputs = [x for x in leaves(results) if isinstance(x, Var)]
        for var in needed([*(self._steps or ()), *outputs], set(inputs)):
            if var.op is loop or var.op is when:
                lines += self._block(var)
            elif var.op is not None:
                lines += self._call(var)
            elif var not in self._names:
                self._constants += self._constant(var)
        return [*lines, f"return {self._tree(results)}"]

    def _block(self, var: Var) -> list[str]:
        """A loop or a branch, with its body as an inner function."""
        body, args = var.params["body"], [self._names[arg] for arg in var.args]
        function, name = self._new_name(None, "body"), self._name(var, "v")
        parameters = ", ".join(self._name(x, "x") for x in body.inputs)
        lines = [f"def {function}({parameters}):"]
        lines += [f"    {line}" for line in self._statements(body.inputs, body.outputs)]
        if var.op is when:
            zeros = ", ".join(f"np.zeros({y.shape}, {literal(y.dtype)})" for y in body.outputs)
            return [
                *lines,
                f"{name} = {function}({', '.join(args[1:])}) if {args[0]} else [{zeros}]",
            ]
        carried, length = var.params["carried"], var.params["length"]
        fixed, carry, stacks = loop_parts(args, var.params["fixed"], carried)
        operands = ", ".join([*fixed, f"*{name}[:{carried}]", *(f"{x}[i]" for x in stacks)])
        ys = [f"np.empty({(length, *y.shape)}, {literal(y.dtype)})" for y in body.outputs[carried:]]
        targets = [f"{name}[{k}]" for k in range(carried)]
        targets += [f"{name}[{k}][i]" for k in range(carried, len(body.outputs))]
        if length is None:
            header = f"while {name}[0]:"
        else:
            steps = f"reversed(range({length}))" if var.params["reverse"] else f"range({length})"
            header = f"for i in {steps}:"
        start = f"{name} = [{', '.join(carry + ys)}]"
        return [*lines, start, header, f"    [{', '.join(targets)}] = {function}({operands})"]

    def _new_name(self, wanted: str | None, stem: str) -> str:
        """An identifier that is not in use. Users' names may hold anything."""
        name = _as_word(str(wanted or ""))
        if name.isidentifier() and not keyword.iskeyword(name):
            stem = f"{name}_"
        else:
            name = ""
        number = len(self._names) if stem == "v" else 0
        while not name or name in self._taken:
            name, number = f"{stem}{number}", number + 1
        self._taken.add(name)
        return name

    def _name(self, var: Var, stem: str) -> str:
        self._names[var] = self._new_name(var.name, stem)
        return self._names[var]

    def _unpacked(self, tree: Any, path: str) -> list[str]:
        if isinstance(tree, Var):
            return [f"{self._name(tree, 'x')} = {path}"]
        if not isinstance(tree, dict | list | tuple):
            return []
        branches = ((f"{path}[{literal(key)}]", child) for key, child in children(tree))
        return [line for branch, child in branches for line in self._unpacked(child, branch)]

    def _constant(self, var: Var) -> list[str]:
        if var.is_number or (self._steps is not None and not var.shape):
            self._names[var] = literal(var.value)
            self._binding[var] = SIGN if self._names[var].startswith("-") else ATOM
            return []
        name = self._name(var, "c")
        if var.size > MOST_ELEMENTS and not is_regular(var.value):
            self._missing.append(f"the {var!r} array {name}")
            return []
        return [f"{name} = {literal(var.value)}"]

    def _call(self, var: Var) -> list[str]:
        is_copy = var.op is ops.astype and var.dtype == var.args[0].dtype
        if is_copy or var.op is stop_gradient or var.op is assigned:
            self._names[var] = self._operand(var.args[0], ATOM)
            return []
        if self._steps is not None and var not in self._steps:
            self._names[var], self._binding[var] = self._expression(var)
            return []
        name = self._name(var, "v")
        first, *others = self._expression(var)[0].splitlines()
        return [f"{name} = {first}  # {var!r}", *others]

    def _expression(self, var: Var) -> tuple[str, int]:
        assert var.op is not None
        if var.op in _PREFIXES:
            return _PREFIXES[var.op] + self._operand(var.args[0], POWER), SIGN
        if var.op in _OPERATORS:
            symbol, binding = _OPERATORS[var.op]
            left = self._operand(var.args[0], binding + (binding in (TEST, POWER)))
            return f"{left} {symbol} {self._operand(var.args[1], binding + 1)}", binding
        args = [self._names[arg] for arg in var.args]
        template = template_of(var)
        if template == "{0}":
            return args[0], self._binding.get(var.args[0], ATOM)
        params = {
            key: key_text(value) if key == "key" else literal(value)
            for key, value in var.params.items()
        }
        if template is None:
            options = [f"{key}={value}" for key, value in params.items()]
            return f"{self._function(var.op)}({', '.join([*args, *options])})", ATOM
        lists = {"all": ", ".join(args), "rest": ", ".join(args[1:])}
        lists["indices"] = ", ".join(args[2:])
        # A field needs no brackets where it is a whole argument of a call.
        exposed = re.sub(r"(\(|, )\{\d\}(?=[,)])", "", template)
        for position in map(int, re.findall(r"\{(\d)\}", exposed)):
            args[position] = self._operand(var.args[position], ATOM)
        return template.format(*args, out=self._names.get(var), **lists, **params), ATOM

    def _operand(self, var: Var, binding: int) -> str:
        text = self._names[var]
        return text if self._binding.get(var, ATOM) >= binding else f"({text})"

    def _function(self, op: Op) -> str:
        if name := _numpy_name(op):
            return name
        if op not in self._names:
            self._names[op] = self._new_name(op.name, "op")
            self._missing.append(f"the function {self._names[op]}")
        return self._names[op]

    def _tree(self, tree: Any) -> str:
        if isinstance(tree, dict):
            entries = (f"{literal(key)}: {self._tree(child)}" for key, child in tree.items())
            return f"{{{', '.join(entries)}}}"
        if isinstance(tree, list):
            return f"[{', '.join(map(self._tree, tree))}]"
        if isinstance(tree, tuple):
            items = ", ".join(map(self._tree, tree))
            return f"({items},)" if len(tree) == 1 else f"({items})"
        return self._names[tree] if isinstance(tree, Var) else literal(tree)


def _as_word(text: str) -> str:
    return re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")


def is_range(array: np.ndarray) -> bool:
    return array.dtype == np.int64 and np.array_equal(array.ravel(), np.arange(array.size))


def is_regular(array: np.ndarray) -> bool:
    """Whether one call of NumPy's makes the array, whatever its size."""
    return _maker(array) is not None


def _maker(array: np.ndarray) -> str | None:
    shape, dtype = array.shape, literal(array.dtype)
    if array.tobytes() == bytes(array.nbytes):
        return f"np.zeros({shape}, {dtype})"
    if (array == 1).all():
        return f"np.ones({shape}, {dtype})"
    if is_range(array):
        return f"np.arange({array.size})" + (f".reshape({shape})" if array.ndim > 1 else "")
    for maker in (np.tri, np.eye) if array.ndim == 2 else ():
        if np.array_equal(array, maker(*shape, dtype=bool)):
            return f"np.{maker.__name__}({shape[0]}, {shape[1]}, dtype={dtype})"
    return None


def literal(value: Any) -> str:
    if isinstance(value, np.dtype):
        return f"np.{value.name}"
    if isinstance(value, np.ndarray | np.generic):
        dtype = literal(value.dtype)
        if value.ndim and (call := _maker(np.asarray(value))):
            return call
        numbers = re.sub("inf|nan", r"np.\g<0>", repr(value.tolist()))
        return f"np.array({numbers}, {dtype})" if value.ndim else f"{dtype}({numbers})"
    if isinstance(value, float):
        return re.sub("inf|nan", r"np.\g<0>", repr(value))
    return ascii(value)


def key_text(key: tuple) -> str:
    def entry(item: Any) -> str:
        if not isinstance(item, slice):
            return repr(item)
        start, stop, step = (
            "" if end is None else end for end in (item.start, item.stop, item.step)
        )
        return f"{start}:{stop}" if item.step is None else f"{start}:{stop}:{step}"

    return ", ".join(map(entry, key)) or "()"
