"""A network as a list of formulas, read from its trace, so that a custom `forward` exports too."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from ...core import Tensor, TraceError, no_grad
from ...core import primitives as ops
from ...graph.graph import Var, evaluate
from ...staging.trace import record
from ..model.predictor import Predictor
from .formulas import SPELLINGS, Call, Dense, Reduce, Step, Term

_DEEPEST = 8  # calls within calls, before a formula gets a step of its own

_COMPOSED: dict[str, Callable[..., Call]] = {
    "select": lambda test, x, y: Call("where", test, x, y),
    "keep": lambda test, x: Call("where", test, x, 0.0),
    "invert": lambda test: Call("subtract", 1.0, test),
    "bitwise_and": lambda a, b: Call("minimum", a, b),
    "bitwise_or": lambda a, b: Call("maximum", a, b),
    "expm1": lambda x: Call("subtract", Call("exp", x), 1.0),
    "log1p": lambda x: Call("log", Call("add", 1.0, x)),
    "cos": lambda x: Call("sin", Call("add", x, np.pi / 2)),
}


def network_steps(predictor: Predictor) -> list[Step]:
    """The steps from an encoded row, which is the first, to the network's outputs, the last."""
    network, inputs = predictor.network, len(predictor.input_labels)
    # A number of rows that no layer shares, so that their axis is known by its length.
    taken = {inputs, *(length for p in network.parameters() for length in p.shape)}
    x = Tensor(np.zeros((next(n for n in itertools.count(1009) if n not in taken), inputs)))
    try:
        with no_grad():
            (recording,), _ = record([lambda: network(x)], network, keep_effects=False)
    except TraceError as error:
        raise ValueError(
            f"this network cannot be exported, as it cannot be traced: {error}"
        ) from None
    graph = recording.graph
    if list(graph.writes) != [recording.result]:
        _refuse("changes its own state as it predicts")
    output = graph.writes[recording.result]
    reader = _Reader(Counter(arg for var in graph.nodes for arg in var.args), *x.shape)
    for holder, var in graph.reads.items():
        if holder is x:
            reader.terms[var] = reader.steps[0]
        else:
            reader.constants[var] = holder.value
    for var in graph.nodes:
        reader.read(var)
    last = reader.step(output)
    return reader.steps[: reader.steps.index(last) + 1]


def _refuse(reason: str) -> NoReturn:
    raise ValueError(
        f"this network cannot be exported, as it {reason}. An export holds dense layers, the usual "
        "activations, normalisation and skip connections"
    )


class _Reader:
    """Turns each value that depends on the rows into a term for one row."""

    def __init__(self, uses: Counter[Var], rows: int, inputs: int) -> None:
        self.uses, self.rows = uses, rows
        self.steps = [Step("x", inputs)]
        self.terms: dict[Var, Term] = {}
        self.constants: dict[Var, np.ndarray] = {}

    def read(self, var: Var) -> None:
        if not any(arg in self.terms for arg in var.args):
            evaluate([var], self.constants)
            return
        if var.shape.count(self.rows) != 1:
            _refuse(f"mixes rows, in its {var.op}")
        if len(_long_axes(var)) > 2:
            _refuse("turns a row into a matrix, as convolution and attention do")
        if var.dtype.kind not in "fb":
            _refuse(f"computes with integers, in its {var.op}")
        self.terms[var] = term = self._term(var)
        if _depth(term) > (1 if self.uses[var] > 1 else _DEEPEST):
            self.step(var)

    def step(self, var: Var) -> Step:
        """The value under a name, at its full width."""
        term = self.terms.get(var)
        if not (isinstance(term, Step) and term.width == self._width(var)):
            formula = term if isinstance(term, Call) else Call("add", self._operand(var), 0.0)
            self.terms[var] = term = self._add(formula, self._width(var))
        return term

    def _width(self, var: Var) -> int:
        return var.size // self.rows

    def _add(self, formula: Dense | Reduce | Call, width: int) -> Step:
        letter = "z" if isinstance(formula, Dense) else "h"
        count = sum(step.name[0] == letter for step in self.steps)
        self.steps.append(Step(f"{letter}{count + 1}", width, formula))
        return self.steps[-1]

    def _term(self, var: Var) -> Term:
        op, name, first = var.op, str(var.op), var.args[0]
        if op is ops.add and (biased := self._with_bias(*var.args)):
            return biased
        if name in SPELLINGS:
            return Call(name, *map(self._operand, var.args))
        if name in _COMPOSED:
            return _COMPOSED[name](*map(self._operand, var.args))
        if op is ops.matmul:
            return self._product(*var.args)
        if op is ops.reduce_sum or op is ops.reduce_max:
            return self._add(Reduce(name, self.step(first)), 1)
        if op is ops.slice_ or op is ops.concatenate:
            return self._moved(var)
        same_order = op is ops.reshape and _long_axes(var) == _long_axes(first)
        to_float = op is ops.astype and var.dtype.kind == "f"
        if same_order or to_float or op is ops.transpose or op is ops.broadcast_to:
            self.uses[var] += self.uses[first] - 1  # it is the same term under another name
            return self.terms[first]
        _refuse(f"uses {name}")

    def _operand(self, var: Var) -> Term:
        return self.terms[var] if var in self.terms else self._constant(var)

    def _constant(self, var: Var) -> np.ndarray:
        value = _finite(self.constants[var])
        if self.rows in var.shape:
            row = value.take([0], var.shape.index(self.rows))
            value = row if (value == row).all() else _refuse("treats each row differently")
        return value.ravel()

    def _dense(self, source: Var, weight: np.ndarray) -> Step:
        dense = Dense(self.step(source), _finite(weight), np.zeros(len(weight)))
        return self._add(dense, len(weight))

    def _product(self, left: Var, right: Var) -> Step:
        if right in self.constants and left.shape[-1] == self._width(left):
            return self._dense(left, self.constants[right].reshape(right.shape[-2:]).T)
        if left in self.constants and right.shape[-2] == self._width(right):
            return self._dense(right, self.constants[left].reshape(left.shape[-2:]))
        _refuse("multiplies matrices of which neither is a weight")

    def _with_bias(self, *args: Var) -> Step | None:
        """A product that nothing else uses, with the constant that is added to it as its bias."""
        for product, bias in (args, args[::-1]):
            step = self.terms.get(product)
            if isinstance(step, Step) and isinstance(step.formula, Dense):
                alone = self.uses[product] == 1 and bias not in self.terms
                if alone and len(value := self._constant(bias)) <= step.width:
                    step.formula.bias = step.formula.bias + value
                    return step
        return None

    def _moved(self, var: Var) -> Term:
        """A slice or a concatenation, as products with matrices of zeros and ones."""
        # Running the op on each element's number shows where it goes, and that rows stay put.
        places, start = {}, 0
        for arg in dict.fromkeys(var.args):
            if self.rows not in arg.shape:
                _refuse(f"mixes rows, in its {var.op}")
            numbers = start + np.arange(self._width(arg)) + 1j * np.arange(self.rows)[:, None]
            rows_first = _long_axes(arg)[0] == self.rows
            places[arg] = (numbers if rows_first else numbers.T).reshape(arg.shape)
            start += self._width(arg)
        evaluate([var], places)
        moved = np.moveaxis(places.pop(var), var.shape.index(self.rows), 0).reshape(self.rows, -1)
        if (moved.imag != np.arange(self.rows)[:, None]).any():
            _refuse(f"mixes rows, in its {var.op}")
        total: Term | None = None
        for arg, numbers in places.items():
            choice = moved[0].real[:, None] == np.unique(numbers.real)
            part = self._dense(arg, choice) if arg in self.terms else choice @ self._constant(arg)
            total = part if total is None else Call("add", total, part)
        return 0.0 if total is None else total


def _long_axes(var: Var) -> list[int]:
    return [length for length in var.shape if length != 1]


def _depth(term: Term) -> int:
    return 1 + max(map(_depth, term.args)) if isinstance(term, Call) else 0


def _finite(value: np.ndarray) -> np.ndarray:
    value = np.asarray(value, float)
    return value if np.isfinite(value).all() else _refuse("holds a number that is not finite")
