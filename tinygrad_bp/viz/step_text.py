"""What a step computes and what it passes back, as text.

No derivative is written here. The step is run again with its own gradient rules, under an evaluator
that notes each op.
"""

import itertools
import math
import re
from collections import ChainMap, Counter
from collections.abc import Container, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Op, Tensor
from ..core import primitives as ops
from ..core.bundles import Compound, pick
from ..core.evaluator import EVALUATOR, Evaluator
from ..core.modes import GRAD, setting
from ..core.tape import Node, backpropagate
from ..core.tensor import lift, wrap
from ..graph.printing import key_text
from .outline import Outline, Step, is_repeat, number

# How tightly each form binds.
_TEST, _SUM, _MATRIX, PRODUCT, _POWER, _ATOM = range(6)
# The symbol and its binding, then the loosest binding that needs no brackets on its left and right.
_INFIX: dict[Op | None, tuple[str, int, int, int]] = {
    ops.add: ("+", _SUM, _SUM, _SUM),
    ops.subtract: ("−", _SUM, _SUM, _MATRIX),
    ops.matmul: ("@", _MATRIX, _POWER, _POWER),
    ops.multiply: ("×", PRODUCT, PRODUCT, PRODUCT),
    ops.divide: ("/", PRODUCT, PRODUCT, _POWER),
    ops.power: ("**", _POWER, _ATOM, _ATOM),
    ops.less: ("<", _TEST, _SUM, _SUM),
    ops.greater: (">", _TEST, _SUM, _SUM),
    ops.equal: ("==", _TEST, _SUM, _SUM),
}
_LETTERS = {"input": "x", "parameter": "w"}
_LONGEST = 200  # characters, so that a formula cannot double with each op
_MOST_LAGS = 3  # a step that takes more turns, as a stack of them does, takes the box as a whole
_MOST_NODES = 64  # in a step that is run again


class Term(NamedTuple):
    text: str
    binding: int = _ATOM
    is_spread: bool = False  # its array has been broadcast, which its text does not say

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Share(NamedTuple):
    """What a step passes back to one of its arguments."""

    node: Node
    term: Term
    value: np.ndarray


Terms = MutableMapping[Node, Term]


def symbols_for(steps: Sequence[Step], wanted: Container[Step] | None = None) -> dict[Step, str]:
    """The user's name for each step, or else, if one is wanted, a letter. No two are the same."""
    carried = {source for step in steps for source in step.carried}
    bearers: dict[str, list[Step]] = {}
    letters: dict[Step, str] = {}
    for step in steps:
        if step.name:
            bearers.setdefault(step.name, []).append(step)
        elif wanted is None or step in wanted:
            letters[step] = "h" if step in carried else _LETTERS.get(step.kind, "v")
    symbols = {
        step: name if len(namesakes) == 1 else f"{name}#{i}"
        for name, namesakes in bearers.items()
        for i, step in enumerate(namesakes, 1)
    }
    supplies = {}
    for letter, count in Counter(letters.values()).items():
        numbered = map(f"{letter}{{}}".format, itertools.count(1))
        supply = itertools.chain([letter] if count == 1 else [], numbered)
        supplies[letter] = (symbol for symbol in supply if symbol not in bearers)
    return symbols | {step: next(supplies[letter]) for step, letter in letters.items()}


def quoted(name: str) -> str:
    """A name that a formula could take for something else, such as `a + b`, `1` or `g`."""
    is_word = re.fullmatch(r"[\w.,…#']+", name) and re.search(r"[^\d.,#]", name)
    return name if is_word and name not in ("g", "const") else f"“{name}”"


def terms_for(symbols: Mapping[Step, str]) -> Terms:
    """A term for each node that the steps give, and for each leaf that they hide."""
    terms: dict[Node, Term] = {}
    for step, symbol in symbols.items():
        term = Term(quoted(symbol))
        for part in step.parts:  # of a fold, any turn's result may be used outside
            terms |= {node: term for turn in part.originals for node in turn.results}
        for part in step.insides():
            if part.is_leaf:
                terms[part.results[0]] = Term(quoted(part.name or part.title))
        for turn in step.originals:
            for i, node in enumerate(turn.results):
                own = quoted(str(node.name)) if node.name else f"{term.text}[{i}]"
                terms[node] = term if len(turn.results) == 1 else Term(own)
    return terms


def seen_by(step: Step, terms: Terms) -> Terms:
    """With `h[t−1]` for what the step takes from an earlier turn."""
    if len(set(step.lags.values())) > _MOST_LAGS:
        return terms
    lags = {node: lag for node, lag in step.lags.items() if node in terms}
    earlier = {node: Term(f"{terms[node].text}[t−{lag}]") for node, lag in lags.items()}
    return ChainMap(earlier, terms)


def formula(step: Step, terms: Terms) -> Term:
    """An op, applied to the terms of its arguments."""
    terms = seen_by(step, terms)
    args = [terms[x] if isinstance(x, Node) else _constant(x) for x in step.operands]
    kinds = {node.op for node in step.nodes} - {ops.reshape}
    if kinds == {ops.slice_} and step.title in ("index", "slice") and len(step.nodes) == 1:
        return Term(f"{args[0].at_least(_ATOM)}[{_moving_key(step)}]")
    if step.op is not None:
        return _written(step.op, args, step.nodes[0].params)
    if step.title == "matmul" and kinds == {ops.matmul} and len(args) == 2:
        return _written(ops.matmul, args, {})
    if step.title in ("T", "transpose") and kinds == {ops.transpose} and len(args) == 1:
        return _written(ops.transpose, args, step.nodes[0].params)
    return call(step.title, args)


def _moving_key(step: Step) -> str:
    """A slice's key, in which `t` counts the turns from 0."""
    keys = [turn.nodes[0].params["key"] for turn in step.originals]
    counts = [len(call.owner) for call in step.within if is_repeat(call)]
    entries = []
    for items in itertools.zip_longest(*keys):
        first = items[0]
        counts_up = type(first) is int and items == tuple(range(first, first + len(items)))
        if items.count(first) == len(items):
            entries.append(key_text((first,)))
        elif counts_up and counts == [len(items)]:
            entries.append(f"t{first:+}".removesuffix("+0").replace("-", "−"))
        else:
            entries.append("const")
    return ", ".join(entries) or "()"


def call(name: str, args: Sequence[Term]) -> Term:
    texts = [arg.text for arg in args]
    if len(texts) > 3 and len(set(texts)) < len(texts):  # such as a stack of every turn
        texts = [*dict.fromkeys(texts), "…"]
    return Term(f"{name}({', '.join(texts)})")


def _constant(value: Array) -> Term:
    text = number(None if np.ndim(value) else value)
    return Term(f"−{text[1:]}", PRODUCT) if text.startswith("-") else Term(text)


def _written(op: Op, args: Sequence[Term], params: dict) -> Term:
    first = args[0]
    if op in _INFIX:
        symbol, binding, left, right = _INFIX[op]
        return Term(f"{first.at_least(left)} {symbol} {args[1].at_least(right)}", binding)
    if op is ops.negative:
        return Term(f"−{first.at_least(_ATOM)}", PRODUCT)
    if op is ops.transpose and params["axes"] == (1, 0):
        is_back = first.binding == _ATOM and first.text.endswith("ᵀ")
        return Term(first.text[:-1] if is_back else f"{first.at_least(_ATOM)}ᵀ")
    if op is ops.slice_:
        return Term(f"{first.at_least(_ATOM)}[{key_text(params['key'])}]")
    return call(op.name, args)


class _Writer(Evaluator):
    """It computes as usual, and keeps a term for each array."""

    def __init__(self) -> None:
        self._terms: dict[int, tuple[Array, Term]] = {}  # the array keeps its id from being reused

    def named(self, value: Array, term: Term) -> np.ndarray:
        array = np.asarray(value).view()  # an object of its own, as np.True_ is not
        self._terms[id(array)] = array, term._replace(text=term.text[:_LONGEST])
        return array

    def term(self, value: Array) -> Term:
        return self._terms[id(value)][1] if id(value) in self._terms else _constant(value)

    def apply(self, op: Op, arrays: list, params: dict) -> Array:
        out = op.forward(*arrays, **params)
        return self.named(out, self._tidy(op, np.asarray(out), arrays, params))

    def _tidy(self, op: Op, out: np.ndarray, arrays: list, params: dict) -> Term:
        """As one would write it by hand: with no ones, copies, or axes of length 1."""
        args = list(map(self.term, arrays))
        is_same = np.squeeze(arrays[0]).shape == out.squeeze().shape
        if op is ops.astype or (is_same and op in (ops.reshape, ops.broadcast_to, ops.reduce_sum)):
            return args[0]
        if op is ops.divide and args[1].text == "1":
            return args[0]
        if op is ops.broadcast_to:
            return args[0]._replace(is_spread=True)
        if op is ops.keep:
            op, args, arrays = ops.multiply, args[::-1], arrays[::-1]
        if op.kind != "elementwise":
            args = [call("broadcast", [arg]) if arg.is_spread else arg for arg in args]
        if op is ops.reduce_sum and out.size > 1:
            axes = params["axis"]
            args.append(Term(f"axis={axes if len(axes) > 1 else axes[0]}"))
        is_product = op is ops.multiply or (op is ops.matmul and np.shape(arrays[0])[-1] == 1)
        others = [arg for arg in args if arg.text != "1"]
        term = _written(ops.where if op is ops.select else op, args, params)
        if is_product and len(others) < 2:
            term = (others or args)[0]
        whole = (np.shape(a) == out.shape and not self.term(a).is_spread for a in arrays)
        return term._replace(is_spread=op.kind == "elementwise" and not any(whole))


def passed_back(
    outline: Outline, step: Step, terms: Terms, gradient: Array, name: str
) -> tuple[Term, list[Share]] | None:
    """The step's formula in primitives, and what each argument gets of a gradient of this name.

    None means that the step cannot be run again, or has several results.
    """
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
                forward, result, given = _replay(outline, step, seen_by(step, terms), writer)
                # So that ∂L/∂y is transposed in brackets.
                seed = wrap(writer.named(gradient, Term(name, _POWER if "/" in name else _ATOM)))
                with setting(GRAD, opens_rules):
                    found = backpropagate(result.node, seed, lift=lift)
        except Exception:
            continue
        arrays = [(node, found[leaf].value) for leaf, node in given.items() if leaf in found]
        return forward, [Share(node, writer.term(a), np.asarray(a)) for node, a in arrays]
    return None


def _replay(
    outline: Outline, step: Step, terms: Terms, writer: _Writer
) -> tuple[Term, Tensor, dict[Node, Node]]:
    """The formula, the result, and the argument that each new leaf stands for."""
    made: dict[Node, Tensor] = {}
    given: dict[Node, Node] = {}
    for node in step.primitives():
        assert node.op is not None and node.arrays is not None
        args: list[Any] = []
        for i, array in enumerate(node.arrays[1:]):
            parent = step.operands[i] if step.op else outline.original(node.parents[i])
            if not isinstance(parent, Node):
                args.append(array)
            elif parent in made:
                args.append(made[parent])
            else:
                term = terms.get(parent) or _untracked(array, outline, step, terms)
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


def _untracked(array: Array, outline: Outline, step: Step, terms: Terms) -> Term:
    """A function may copy an argument with no gradient, as a loss does its target, off the tape."""
    for operand in step.operands:
        if isinstance(operand, Node) and not operand.requires_grad:
            value = outline.value(operand)
            if value is not None and np.array_equal(value, array):
                return terms[operand]
    return _constant(array)


def is_elementwise(step: Step, source: Node) -> bool:
    """Whether the step just multiplies its gradient by a local derivative, for this source."""
    shape = step.results[0].shape
    kinds = {node.op.kind for node in step.primitives() if node.op}
    return math.prod(shape) == 1 or (kinds == {"elementwise"} and source.shape == shape)
