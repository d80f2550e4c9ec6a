"""A network as a list of formulas, read from its trace, so that a custom `forward` exports too."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from ...core import Op, Tensor, no_grad
from ...core import primitives as ops
from ...core.bundles import Compound
from ...core.custom import CustomOp
from ...graph import Graph, Var, trace
from ...graph.graph import computed
from ...graph.simplify import simplified
from ...purity import TraceError
from ...transforms import vmap
from ..model.predictor import Predictor
from .formulas import SPELLINGS, Call, Dense, Pick, Reduce, Step, Term

_DEEPEST = 8  # calls within calls, before a formula gets a step of its own

_SAMPLE_ROWS = 23

_SPELLED = {op: op.name for op in ops.PRIMITIVES if op.name in SPELLINGS}
_COMPOSED: dict[Op, Callable[..., Call]] = {
    ops.select: lambda test, x, y: Call("where", test, x, y),
    ops.keep: lambda test, x: Call("where", test, x, 0.0),
    ops.invert: lambda test: Call("subtract", 1.0, test),
    ops.bitwise_and: lambda a, b: Call("minimum", a, b),
    ops.bitwise_or: lambda a, b: Call("maximum", a, b),
    ops.expm1: lambda x: Call("subtract", Call("exp", x), 1.0),
    ops.log1p: lambda x: Call("log", Call("add", 1.0, x)),
    ops.cos: lambda x: Call("sin", Call("add", x, np.pi / 2)),
}


def network_steps(predictor: Predictor) -> list[Step]:
    """The steps from an encoded row, which is the first, to the network's outputs, the last."""
    network = predictor.network
    rows = np.random.default_rng(0).normal(size=(_SAMPLE_ROWS, len(predictor.input_labels)))

    def predict(x: Tensor) -> Tensor:
        with no_grad():
            return network(x)

    try:
        traced = trace(predict, rows[:1])
    except TraceError as error:
        raise ValueError(
            f"this network cannot be exported, as it cannot be traced: {error}"
        ) from None
    _require_independent_rows(traced, rows, predict(Tensor(rows)).numpy())
    graph = Graph(traced.inputs, simplified(traced))
    reader = _Reader(graph)
    for var in graph.nodes:
        reader.read(var)
    last = reader.step(graph.outputs[0])
    return reader.steps[: reader.steps.index(last) + 1]


def _require_independent_rows(graph: Graph, rows: np.ndarray, together: np.ndarray) -> None:
    """The graph is of one row, and must give for each what the network gives for all at once."""
    alone = vmap(graph)(rows[:, None]).numpy()
    rounding = max(
        np.finfo(var.dtype).eps for var in graph.nodes + graph.inputs if var.dtype.kind == "f"
    )
    slack = rounding**0.5 * np.abs(alone[np.isfinite(alone)]).max(initial=0)
    if alone.size != together.size or not np.allclose(
        alone.ravel(), together.ravel(), rtol=0, atol=slack, equal_nan=True
    ):
        _refuse("mixes rows, or treats each row differently")


def _refuse(reason: str) -> NoReturn:
    raise ValueError(
        f"this network cannot be exported, as it {reason}. An export holds dense layers, the usual "
        "activations, normalisation and skip connections"
    )


class _Reader:
    """Turns each value that depends on the rows into a term for one row."""

    def __init__(self, graph: Graph) -> None:
        (row,) = graph.inputs
        self.uses = Counter(arg for var in graph.nodes for arg in var.args)
        self.steps = [Step("x", row.size)]
        self.terms: dict[Var, Term] = {row: self.steps[0]}
        self.constants = {var: var.value for var in graph.constants}

    def read(self, var: Var) -> None:
        if not any(arg in self.terms for arg in var.args):
            self.constants[var] = computed(var, [self.constants[arg] for arg in var.args])
            return
        if isinstance(var.op, Compound):
            _refuse("uses scan, cond or while_loop")
        if sum(length != 1 for length in var.shape) > 1:
            _refuse("turns a row into a matrix, as convolution and attention do")
        if var.dtype.kind not in "fb":
            _refuse(f"computes with integers, in its {var.op}")
        self.terms[var] = term = self._term(var)
        if _depth(term) > (1 if self.uses[var] > 1 else _DEEPEST):
            self.step(var)

    def step(self, var: Var) -> Step:
        """The value under a name, at its full width."""
        term = self.terms.get(var)
        if not (isinstance(term, Step) and term.width == var.size):
            formula = term if isinstance(term, Call) else Call("add", self._operand(var), 0.0)
            self.terms[var] = term = self._add(formula, var.size)
        return term

    def _add(self, formula: Dense | Pick | Reduce | Call, width: int) -> Step:
        letter = "z" if isinstance(formula, Dense) else "h"
        count = sum(step.name[0] == letter for step in self.steps)
        self.steps.append(Step(f"{letter}{count + 1}", width, formula))
        return self.steps[-1]

    def _term(self, var: Var) -> Term:
        op, first = var.op, var.args[0]
        assert op is not None
        if op is ops.add and (biased := self._with_bias(*var.args)):
            return biased
        if op in _SPELLED:
            return Call(_SPELLED[op], *map(self._operand, var.args))
        if op in _COMPOSED:
            return _COMPOSED[op](*map(self._operand, var.args))
        if op is ops.matmul:
            return self._product(*var.args)
        if op is ops.reduce_sum or op is ops.reduce_max:
            return self._add(Reduce(op.name, self.step(first)), 1)
        if op is ops.slice_ or op is ops.concatenate:
            return self._moved(var, var.args)
        if op is ops.gather and all(index in self.constants for index in var.args[1:]):
            return self._moved(var, [first])
        to_float = op is ops.astype and var.dtype.kind == "f"
        if to_float or op in (ops.reshape, ops.transpose, ops.broadcast_to):
            self.uses[var] += self.uses[first] - 1  # it is the same term under another name
            return self.terms[first]
        _refuse(f"uses the custom op {op}" if isinstance(op, CustomOp) else f"uses {op}")

    def _operand(self, var: Var) -> Term:
        return self.terms[var] if var in self.terms else self._constant(var)

    def _constant(self, var: Var) -> np.ndarray:
        return _finite(self.constants[var]).ravel()

    def _dense(self, source: Var, weight: np.ndarray) -> Step:
        dense = Dense(self.step(source), _finite(weight), np.zeros(len(weight)))
        return self._add(dense, len(weight))

    def _product(self, left: Var, right: Var) -> Step:
        if (
            right in self.constants
            and left.shape[-1] == left.size
            and right.size == math.prod(right.shape[-2:])
        ):
            return self._dense(left, self.constants[right].reshape(right.shape[-2:]).T)
        if (
            left in self.constants
            and right.shape[-2] == right.size
            and left.size == math.prod(left.shape[-2:])
        ):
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

    def _moved(self, var: Var, sources: Sequence[Var]) -> Step:
        """The result of an op that only moves the elements of these arguments."""
        elements: list[tuple[Step, int]] = []
        numbers = {}
        for source in dict.fromkeys(sources):
            numbers[source] = len(elements) + np.arange(source.size).reshape(source.shape)
            step = self.step(source) if source in self.terms else self._repeated(source)
            elements += [(step, place) for place in range(source.size)]
        # Running the op on each element's number shows where it goes.
        moved = computed(var, [numbers.get(arg, self.constants.get(arg)) for arg in var.args])
        return self._add(Pick([elements[number] for number in moved.ravel()]), var.size)

    def _repeated(self, constant: Var) -> Step:
        """A constant for each row, as a layer that has only a bias."""
        row = self.steps[0]
        layer = Dense(row, np.zeros((constant.size, row.width)), self._constant(constant))
        return self._add(layer, constant.size)


def _depth(term: Term) -> int:
    return 1 + max(map(_depth, term.args)) if isinstance(term, Call) else 0


def _finite(value: np.ndarray) -> np.ndarray:
    value = np.asarray(value, float)
    return value if np.isfinite(value).all() else _refuse("holds a number that is not finite")
