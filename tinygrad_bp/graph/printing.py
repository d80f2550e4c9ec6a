"""A graph as the text of a NumPy module."""

import keyword
import re
from typing import Any

import numpy as np

from ..core import Op
from ..core import primitives as ops
from ..core.trees import children, leaves
from .blocks import loop, loop_parts, when
from .var import Var, assigned, needed, stop_gradient

MOST_ELEMENTS = 10_000  # of a constant that is written out

_OPERATORS = {
    **{ops.add: "+", ops.subtract: "-", ops.multiply: "*", ops.divide: "/"},
    **{ops.less: "<", ops.less_equal: "<=", ops.greater: ">", ops.greater_equal: ">="},
    **{ops.equal: "==", ops.not_equal: "!=", ops.bitwise_and: "&", ops.bitwise_or: "|"},
}


def as_numpy_code(name: str, arguments: Any, results: Any) -> str:
    """One function, after its constants. What cannot be written out is listed in a comment."""
    return _Printer().module(name, arguments, results)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Any, str] = {}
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
        parts = [
            ["import numpy as np"],
            [f"# Define {missing} before calling this." for missing in self._missing],
            self._constants,
            ["", f"def {title}({', '.join(parameters)}):  # {forms}".removesuffix("  # ")],
        ]
        parts[-1] += [f"    {line}" for line in body]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _statements(self, inputs: list[Var], results: Any) -> list[str]:
        lines = []
        for var in needed([x for x in leaves(results) if isinstance(x, Var)], set(inputs)):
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
            zeros = ", ".join(f"np.zeros({y.shape}, {_literal(y.dtype)})" for y in body.outputs)
            return [
                *lines,
                f"{name} = {function}({', '.join(args[1:])}) if {args[0]} else [{zeros}]",
            ]
        carried, length = var.params["carried"], var.params["length"]
        fixed, carry, stacks = loop_parts(args, var.params["fixed"], carried)
        operands = ", ".join([*fixed, f"*{name}[:{carried}]", *(f"{x}[i]" for x in stacks)])
        ys = [
            f"np.empty({(length, *y.shape)}, {_literal(y.dtype)})" for y in body.outputs[carried:]
        ]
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
        name = re.sub(r"\W+", "_", str(wanted or ""), flags=re.ASCII).strip("_")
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
        branches = ((f"{path}[{_literal(key)}]", child) for key, child in children(tree))
        return [line for branch, child in branches for line in self._unpacked(child, branch)]

    def _constant(self, var: Var) -> list[str]:
        if var.is_number:
            self._names[var] = _literal(var.value)
            return []
        name = self._name(var, "c")
        if var.size > MOST_ELEMENTS:
            self._missing.append(f"the {var!r} array {name}")
            return []
        return [f"{name} = {_literal(var.value)}"]

    def _call(self, var: Var) -> list[str]:
        assert var.op is not None
        args = [self._names[arg] for arg in var.args]
        is_copy = var.op is ops.astype and var.dtype == var.args[0].dtype
        if is_copy or var.op is stop_gradient or var.op is assigned:
            self._names[var] = args[0]
            return []
        name = self._name(var, "v")
        params = {
            key: key_text(value) if key == "key" else _literal(value)
            for key, value in var.params.items()
        }
        if var.op in _OPERATORS:
            text = f" {_OPERATORS[var.op]} ".join(args)
        elif var.op.source is not None:
            lists = {"all": ", ".join(args), "rest": ", ".join(args[1:])}
            lists["indices"] = ", ".join(args[2:])
            text = var.op.source.format(*args, out=name, **lists, **params)
        else:
            options = [f"{key}={value}" for key, value in params.items()]
            text = f"{self._function(var.op)}({', '.join([*args, *options])})"
        first, *others = text.splitlines()
        return [f"{name} = {first}  # {var!r}", *others]

    def _function(self, op: Op) -> str:
        name = getattr(op.forward, "__name__", "")
        for prefix, module in ("np", np), ("np.linalg", np.linalg):
            if getattr(module, name, None) is op.forward:
                return f"{prefix}.{name}"
        if op not in self._names:
            self._names[op] = self._new_name(op.name, "op")
            self._missing.append(f"the function {self._names[op]}")
        return self._names[op]

    def _tree(self, tree: Any) -> str:
        if isinstance(tree, dict):
            entries = (f"{_literal(key)}: {self._tree(child)}" for key, child in tree.items())
            return f"{{{', '.join(entries)}}}"
        if isinstance(tree, list):
            return f"[{', '.join(map(self._tree, tree))}]"
        if isinstance(tree, tuple):
            items = ", ".join(map(self._tree, tree))
            return f"({items},)" if len(tree) == 1 else f"({items})"
        return self._names[tree] if isinstance(tree, Var) else _literal(tree)


def _literal(value: Any) -> str:
    if isinstance(value, np.dtype):
        return f"np.{value.name}"
    if isinstance(value, np.ndarray | np.generic):
        dtype = _literal(value.dtype)
        if not value.size:
            return f"np.zeros({value.shape}, {dtype})"
        numbers = re.sub("inf|nan", r"np.\g<0>", repr(value.tolist()))
        return f"np.array({numbers}, {dtype})" if value.ndim else f"{dtype}({numbers})"
    if isinstance(value, float):
        return re.sub("inf|nan", r"np.\g<0>", repr(value))
    return repr(value)


def key_text(key: tuple) -> str:
    def entry(item: Any) -> str:
        if not isinstance(item, slice):
            return repr(item)
        start, stop, step = (
            "" if end is None else end for end in (item.start, item.stop, item.step)
        )
        return f"{start}:{stop}" if item.step is None else f"{start}:{stop}:{step}"

    return ", ".join(map(entry, key)) or "()"
