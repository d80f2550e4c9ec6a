"""`derive`: the backprop of a loss, written out."""

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..core import Shape, Tensor
from ..core.evaluator import EVALUATOR
from ..core.tape import ancestors
from ..graph.printing import as_keyword_function, is_plain_numpy, literal
from ..graph.var import Var, needed
from ..nn import Module
from ..nn.tape_names import TapeNames
from .equation_list import Equations
from .forward_pass import ForwardPass
from .leaf_names import name_leaves
from .notation import Notation
from .symbols import Symbol, for_stdout, upright

_MOST_STEPS = 30_000
_MOST_TYPESET = 300  # lines, beyond which a notebook shows the text, so as not to stall
_WIDEST_COLUMN = 56  # characters, after which a line's note no longer lines up


def derive(loss: Tensor, *, model: Module | None = None) -> "Derivation":
    """Write out the forward pass, each delta and each gradient of a loss.

        d = tb.derive(loss)
        print(d), d.latex, d.source

    Values have the names that `tb.draw` gives them. `model` names parameters that were used
    outside a call to it. docs/derive.md describes the notation and the generated module.
    """
    if not isinstance(loss, Tensor):
        raise TypeError(f"derive takes a loss, which is a Tensor, not a {type(loss).__name__}")
    if not isinstance(model, Module | None):
        raise TypeError(f"model must be a Module, not a {type(model).__name__}")
    if loss.size != 1:
        raise ValueError(f"derive needs one number, not shape {loss.shape}; sum the Tensor")
    if not loss.requires_grad:
        raise ValueError(
            "derive needs a loss that depends on a Tensor with requires_grad=True, computed "
            "outside no_grad"
        )
    if not EVALUATOR.get().has_arrays:
        raise RuntimeError("derive cannot run within tb.jit, tb.vmap or tb.trace; call it outside")
    nodes = ancestors(loss.node)
    if len(nodes) > _MOST_STEPS:
        raise ValueError(
            f"this loss took {len(nodes):,} steps, and derive writes out at most {_MOST_STEPS:,}; "
            "use a shorter sequence or fewer layers"
        )
    return Derivation(ForwardPass(nodes, TapeNames(nodes, model).of))


class Line(NamedTuple):
    """One equation."""

    text: str
    latex: str
    shape: Shape


class Derivation:
    """`str()` gives the formulas as text, `latex` as LaTeX, and `source` as a NumPy module."""

    def __init__(self, forward: ForwardPass) -> None:
        self._forward, self._names = forward, name_leaves(forward)
        self._equations = equations = Equations(forward, self._names, is_exact=False)
        notation = Notation(equations.symbols)
        self._lines: dict[Var, Line] = {}
        for var in [*equations.forward, *equations.backward]:
            left, right = equations.symbols[var], notation.written_out(var)
            text, latex = f"{left.text} = {right.text}", f"{left.latex} = {right.latex}"
            self._lines[var] = Line(text, latex, var.shape)

    @property
    def lines(self) -> list[Line]:
        """Every equation in turn."""
        return list(self._lines.values())

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each argument of the generated function, by its name."""
        return {self._names.keys[var]: var.shape for var in self._forward.leaves}

    @property
    def values(self) -> dict[str, np.ndarray]:
        """The array that each argument had, unless that has been freed, as by `backward()`."""
        leaves = self._forward.leaves
        known = (var for var in leaves if leaves[var].value is not None)
        return {self._names.keys[var]: np.array(leaves[var].value) for var in known}

    def explain(self, name: str, whole: bool = False) -> list[str]:
        """The lines that give one leaf's gradient: its deltas first, and the gradient last.

        With `whole`, all that those lines rest on comes before them, the forward pass included.
        """
        equations, keys = self._equations, self._names.keys
        gradients = {keys[weight]: line for weight, line in equations.gradients.items()}
        if name not in gradients:
            raise KeyError(f"{name!r} has no gradient here; these do: {[*gradients]}")
        if whole:
            wanted = set(needed([gradients[name]]))
            return [line.text for var, line in self._lines.items() if var in wanted]
        forward = set(equations.forward)
        own = needed([gradients[name]], forward | equations.deltas.keys())
        deltas = {arg for var in own for arg in var.args if arg in equations.deltas}
        wanted = set(needed([gradients[name]], forward | (equations.deltas.keys() - deltas)))
        return [self._lines[var].text for var in equations.backward if var in wanted]

    # The module

    @functools.cached_property
    def source(self) -> str:
        """A module that imports only NumPy: gradients(**leaves) -> (loss, {name: gradient})."""
        equations = Equations(self._forward, self._names, is_exact=True)
        steps = [*equations.forward, *equations.backward]
        for var in needed(steps):
            if var.op is not None and not is_plain_numpy(var):
                raise NotImplementedError(
                    f"derive cannot write the op {var.op.name!r} as code, since NumPy has no such "
                    "function; str() and .latex still give the formulas"
                )
        for var, name in equations.symbols.items():
            var.name = name.code
        inputs = {self._names.keys[leaf]: var for leaf, var in equations.inputs.items()}
        results = {self._names.keys[weight]: line for weight, line in equations.gradients.items()}
        return as_keyword_function("gradients", inputs, steps, (equations.loss, results))

    # The formulas

    def _sections(self) -> dict[str, list[tuple[Line, list[Symbol]]]]:
        """Each line with its notes."""
        equations = self._equations
        remarks: dict[Var, list[str]] = defaultdict(list)
        for leaf, var in equations.inputs.items():
            if self._names.shown[leaf] != self._names.keys[leaf]:
                for line in var, equations.gradients.get(leaf, leaf):
                    remarks[line].append(self._names.keys[leaf])
            if remark := self._forward.leaves[leaf].remark:
                remarks[var].append(remark)
        for var, axes in equations.assumed.items():
            remarks[var].append(f"sums to 1 along axis {axes[0]}")
        constants = [var for var in equations.symbols if var.value is not None]
        for var in constants:
            code = literal(var.value)
            remarks[var].append(code if len(code) <= _WIDEST_COLUMN else "constant")

        def row(var: Var) -> tuple[Line, list[Symbol]]:
            name = equations.symbols[var]
            notes = [equations.deltas[var]] if var in equations.deltas else []
            notes += [Symbol(text, upright(text), "") for text in remarks[var]]
            return self._lines.get(var) or Line(name.text, name.latex, var.shape), notes

        inputs = [*equations.inputs.values(), *constants]
        parts = {"Inputs": inputs, "Forward": equations.forward, "Backward": equations.backward}
        return {title: list(map(row, part)) for title, part in parts.items()}

    def __str__(self) -> str:
        parts = []
        for title, rows in self._sections().items():
            texts = [for_stdout(line.text) for line, _ in rows]
            width = max((len(text) for text in texts if len(text) <= _WIDEST_COLUMN), default=0)
            lines = [title]
            for text, (line, notes) in zip(texts, rows, strict=True):
                remarks = "  ".join([_size(line.shape, "×"), *(note.text for note in notes)])
                lines.append(f"  {text:{width}}    {for_stdout(remarks)}")
            parts.append("\n".join(lines))
        return "\n\n".join(parts)

    __repr__ = __str__

    @property
    def latex(self) -> str:
        """An `aligned` environment, for use in display math."""
        rows = []
        for title, section in self._sections().items():
            rows.append(rf"& \textbf{{{title}}}")
            for line, notes in section:
                size = _size(line.shape, r" \times ")
                size = f"({size})" if line.shape else upright(size)
                cells = r" \quad ".join([size, *(note.latex for note in notes)])
                left, sign, right = line.latex.partition("= ")
                rows.append(f"{left}&{sign}{right} && {cells}")
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _repr_latex_(self) -> str | None:
        return f"$$\n{self.latex}\n$$" if len(self._lines) <= _MOST_TYPESET else None


def _size(shape: Shape, times: str) -> str:
    return times.join(map(str, shape)) or "scalar"
