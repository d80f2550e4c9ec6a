"""What a step passes back, as a formula and as numbers.

No derivative is written here. The step is run again with its own gradient rules, under an evaluator
that notes each op.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Op, Shape, Tensor
from ..core import primitives as ops
from ..core.backward import backpropagate
from ..core.bundles import Compound, pick
from ..core.evaluator import EVALUATOR, Evaluator
from ..core.modes import GRAD, setting
from ..core.tape import Node
from ..core.tensor import lift, wrap
from ..derivation.rearranging import reduced_shape
from .from_tape import TapeSteps
from .step_graph import Step
from .step_text import ATOM, POWER, REDUCTIONS, Term, Terms, call, constant, seen_by, written

_LONGEST = 200  # characters, so that a formula cannot double with each op
_MOST_NODES = 64  # in a step that is run again


class Contribution(NamedTuple):
    """What a step passes back to one of its arguments."""

    node: Node
    term: Term
    value: np.ndarray


class Rerun(NamedTuple):
    forward: Term  # the step's formula, in primitives
    contributions: list[Contribution]


class _Writer(Evaluator):
    """It computes as usual, and keeps a term for each array."""

    def __init__(self) -> None:
        self._terms: dict[int, tuple[Array, Term]] = {}  # the array keeps its id from being reused

    def named(self, value: Array, term: Term) -> np.ndarray:
        array = np.asarray(value).view()  # an object of its own, as np.True_ is not
        self._terms[id(array)] = array, term._replace(text=term.text[:_LONGEST])
        return array

    def term(self, value: Array) -> Term:
        return self._terms[id(value)][1] if id(value) in self._terms else constant(value)

    def apply(self, op: Op, arrays: list, params: dict) -> Array:
        out = op.forward(*arrays, **params)
        return self.named(out, self._tidy(op, np.asarray(out), arrays, params))

    def _tidy(self, op: Op, out: np.ndarray, arrays: list, params: dict) -> Term:
        """As one would write it by hand: with no ones, copies, or axes of length 1."""
        args = list(map(self.term, arrays))
        is_same = np.squeeze(arrays[0]).shape == out.squeeze().shape
        if op is ops.astype or (op is ops.divide and args[1].text == "1"):
            return args[0]
        if is_same and op in (ops.reshape, ops.broadcast_to, ops.reduce_sum):
            return args[0]._replace(new_axes=_new_axes(np.shape(arrays[0]), out.shape))
        if op is ops.keep:
            op, args, arrays = ops.multiply, args[::-1], arrays[::-1]
        if op is ops.broadcast_to:
            return _lined_up(args[0])._replace(is_broadcast=True)
        if op.kind == "elementwise":
            return _elementwise(op, args, params, [np.shape(a) == out.shape for a in arrays])
        args = [call("broadcast", [arg]) if arg.is_broadcast else arg for arg in args]
        if op in REDUCTIONS:
            without_axes = reduced_shape(np.shape(arrays[0]), params["axis"])
            term = written(op, args, {"axis": params["axis"]} if out.size > 1 else {})
            return term._replace(new_axes=_new_axes(without_axes, out.shape))
        is_outer = op is ops.matmul and np.shape(arrays[0])[-1] == 1
        return _without_ones(op, args, params, is_outer)


def _elementwise(op: Op, args: list[Term], params: dict, is_whole: list[bool]) -> Term:
    """The result inherits what its text does not say from the arguments of its own shape."""
    args = [arg if whole else _lined_up(arg) for arg, whole in zip(args, is_whole, strict=True)]
    wholes = list(itertools.compress(args, is_whole))
    return _without_ones(op, args, params, op is ops.multiply)._replace(
        is_broadcast=all(arg.is_broadcast for arg in wholes),
        new_axes=max((arg.new_axes for arg in wholes), default=""),
    )


def _without_ones(op: Op, args: list[Term], params: dict, is_product: bool) -> Term:
    others = [arg for arg in args if arg.text != "1"]
    return (others or args)[0] if is_product and len(others) < 2 else written(op, args, params)


def _new_axes(old: Shape, new: Shape) -> str:
    """The key that gives an array its new axes of length 1, unless broadcasting would do that."""
    if math.prod(old) == 1 or new[len(new) - len(old) :] == old:
        return ""
    rest, key = list(old), []
    for length in new:
        if rest and rest[0] == length:
            key.append(":")
            rest.pop(0)
        else:
            key.append("None")
    return "" if rest else ", ".join(key)


def _lined_up(term: Term) -> Term:
    """A value that is about to be broadcast has to say along which axes."""
    return Term(f"{term.at_least(ATOM)}[{term.new_axes}]") if term.new_axes else term


def rerun(tape: TapeSteps, step: Step, terms: Terms, gradient: Array, name: str) -> Rerun | None:
    """Pass back a gradient of this name, unless the step cannot be run or has several results."""
    nodes = step.primitives()
    is_bundled = any(isinstance(node.op, Compound) or node.op is pick for node in nodes)
    has_values = all(node.arrays is not None and node.has_values for node in nodes)
    if not 0 < len(nodes) <= _MOST_NODES or len(step.results) > 1 or is_bundled or not has_values:
        return None
    # A user's rule shows its formula only if it is given Tensors, but need not work on them.
    for opens_rules in True, False:
        writer = _Writer()
        try:
            with setting(EVALUATOR, writer), np.errstate(all="ignore"):
                forward, result, given = _run_forward(tape, step, seen_by(step, terms), writer)
                # So that ∂L/∂y is transposed in brackets.
                seed = wrap(writer.named(gradient, Term(name, POWER if "/" in name else ATOM)))
                with setting(GRAD, opens_rules):
                    found = backpropagate(result.node, seed, lift=lift)
        except Exception:
            continue
        arrays = [(node, found[leaf].value) for leaf, node in given.items() if leaf in found]
        shares = [Contribution(node, writer.term(a), np.asarray(a)) for node, a in arrays]
        return Rerun(forward, shares)
    return None


def _run_forward(
    tape: TapeSteps, step: Step, terms: Terms, writer: _Writer
) -> tuple[Term, Tensor, dict[Node, Node]]:
    """The formula, the result, and the argument that each new leaf stands for."""
    made: dict[Node, Tensor] = {}
    given: dict[Node, Node] = {}
    for node in step.primitives():
        assert node.op is not None and node.arrays is not None
        args: list[Any] = []
        for i, array in enumerate(node.arrays[1:]):
            parent = step.operands[i] if step.op else tape.original(node.parents[i])
            if not isinstance(parent, Node):
                args.append(array)
            elif parent in made:
                args.append(made[parent])
            else:
                term = terms.get(parent) or _untracked(array, tape, step, terms)
                leaf = wrap(writer.named(array, term))
                args.append(leaf.requires_grad_(parent.requires_grad))
                given[leaf.node] = parent
                if step.op is None:  # but each arrow of `x * x` has its own share
                    made[parent] = leaf
        with setting(GRAD, True):
            made[node] = Tensor.record(node.op, tuple(args), node.params)
    result = made[step.results[0]]
    forward = writer.term(result.value)
    assert result.node.arrays is not None
    # Rules that use the result then call it by its name.
    result.node.arrays[0] = writer.named(result.value, terms[step.results[0]])
    return forward, result, given


def _untracked(array: Array, tape: TapeSteps, step: Step, terms: Terms) -> Term:
    """A function may copy an argument with no gradient, as a loss does its target, off the tape."""
    for operand in step.operands:
        if isinstance(operand, Node) and not operand.requires_grad:
            value = tape.value(operand)
            if value is not None and np.array_equal(value, array):
                return terms[operand]
    return constant(array)
