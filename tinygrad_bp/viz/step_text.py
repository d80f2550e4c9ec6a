"""What a step computes, as a formula in the symbols of the boxes that feed it."""

import itertools
import math
import re
from collections import ChainMap, Counter
from collections.abc import Container, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Op
from ..core import primitives as ops
from ..core.tape import Node
from ..derivation.notation import TITLES, option_texts
from ..derivation.symbols import Names
from ..graph.printing import key_text
from .step_graph import Operand, Step, is_repeat

# How tightly each form binds.
_TEST, _SUM, _MATRIX, PRODUCT, POWER, ATOM = range(6)
# The symbol and its binding, then the loosest binding that needs no brackets on its left and right.
_INFIX: dict[Op | None, tuple[str, int, int, int]] = {
    ops.add: ("+", _SUM, _SUM, _SUM),
    ops.subtract: ("−", _SUM, _SUM, _MATRIX),
    ops.matmul: ("@", _MATRIX, POWER, POWER),
    ops.multiply: ("×", PRODUCT, PRODUCT, PRODUCT),
    ops.divide: ("/", PRODUCT, PRODUCT, POWER),
    ops.power: ("**", POWER, ATOM, ATOM),
    ops.less: ("<", _TEST, _SUM, _SUM),
    ops.greater: (">", _TEST, _SUM, _SUM),
    ops.equal: ("==", _TEST, _SUM, _SUM),
}
REDUCTIONS = (ops.reduce_sum, ops.reduce_max)
_LETTERS = {"input": "x", "parameter": "w"}
# A step that takes more iterations, as a stack of them does, takes the box as a whole.
_MOST_LAGS = 3


class Term(NamedTuple):
    text: str
    binding: int = ATOM
    # What has been done to its array that its text does not say
    is_broadcast: bool = False
    new_axes: str = ""  # as a key, such as `:, None`

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


Terms = MutableMapping[Node, Term]


def symbols_for(steps: Sequence[Step], wanted: Container[Step] | None = None) -> dict[Step, str]:
    """The user's name for each step, or else, if one is wanted, a letter. No two are the same."""
    carried = {source for step in steps for source in step.carried}
    by_name: dict[str, list[Step]] = {}
    letters: dict[Step, str] = {}
    for step in steps:
        if step.name:
            by_name.setdefault(step.name, []).append(step)
        elif wanted is None or step in wanted:
            letters[step] = "h" if step in carried else _LETTERS.get(step.kind, "v")
    symbols = {
        step: name if len(namesakes) == 1 else f"{name}#{i}"
        for name, namesakes in by_name.items()
        for i, step in enumerate(namesakes, 1)
    }
    names, counts = Names(by_name), Counter(letters.values())
    return symbols | {s: names.next(letter, counts[letter] == 1) for s, letter in letters.items()}


def quoted(name: str) -> str:
    """A name that a formula could take for something else, such as `a + b`, `1` or `g`."""
    is_word = re.fullmatch(r"[\w.,…#']+", name) and re.search(r"[^\d.,#]", name)
    return name if is_word and name not in ("g", "const") else f"“{name}”"


def terms_for(symbols: Mapping[Step, str]) -> Terms:
    """A term for each node that the steps give, and for each leaf that they hide."""
    terms: dict[Node, Term] = {}
    for step, symbol in symbols.items():
        term = Term(quoted(symbol))
        for part in step.parts:  # of a fold, any iteration's result may be used outside
            terms |= {node: term for iteration in part.originals for node in iteration.results}
        for part in step.insides():
            if part.is_leaf:
                terms[part.results[0]] = Term(quoted(part.name or part.title))
        for iteration in step.originals:
            for i, node in enumerate(iteration.results):
                own = quoted(str(node.name)) if node.name else f"{term.text}[{i}]"
                terms[node] = term if len(iteration.results) == 1 else Term(own)
    return terms


def seen_by(step: Step, terms: Terms) -> Terms:
    """With `h[t−1]` for what the step takes from an earlier iteration."""
    if len(set(step.lags.values())) > _MOST_LAGS:
        return terms
    lags = {node: lag for node, lag in step.lags.items() if node in terms}
    earlier = {node: Term(f"{terms[node].text}[t−{lag}]") for node, lag in lags.items()}
    return ChainMap(earlier, terms)


def formula(step: Step, terms: Terms) -> Term:
    """An op, applied to the terms of its arguments."""
    terms = seen_by(step, terms)
    args = [terms[x] if isinstance(x, Node) else constant(x) for x in step.operands]
    kinds = {node.op for node in step.nodes} - {ops.reshape}
    if kinds == {ops.slice_} and step.title in ("index", "slice") and len(step.nodes) == 1:
        return Term(f"{args[0].at_least(ATOM)}[{_moving_key(step)}]")
    if step.op is not None:
        return written(step.op, args, step.nodes[0].params)
    if step.title == "matmul" and kinds == {ops.matmul} and len(args) == 2:
        return written(ops.matmul, args, {})
    if step.title in ("T", "transpose") and kinds == {ops.transpose} and len(args) == 1:
        return written(ops.transpose, args, step.nodes[0].params)
    reductions = [n for n in step.nodes if n.op in REDUCTIONS and math.prod(n.shape) > 1]
    if step.title in ("sum", "mean", "max", "min") and reductions:
        return call(step.title, args, reductions[0].params)
    return call(step.title, args)


def _moving_key(step: Step) -> str:
    """A slice's key, in which `t` counts the iterations from 0."""
    keys = [iteration.nodes[0].params["key"] for iteration in step.originals]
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


def call(name: str, args: Sequence[Term], params: dict | None = None) -> Term:
    texts = [arg.text for arg in args]
    if len(texts) > 3 and len(set(texts)) < len(texts):  # such as a stack of every iteration
        texts = [*dict.fromkeys(texts), "…"]
    return Term(f"{name}({', '.join(texts + option_texts(params or {}))})")


def title_of(op: Op | None, operands: Sequence[Operand]) -> str:
    """Such as `power(·, 2)`, if the primitive takes constants."""
    words = ["·" if isinstance(operand, Node) else number(operand) for operand in operands]
    return str(op) if set(words) <= {"·"} else f"{op}({', '.join(words)})"


def number(value: Any, digits: int = 4) -> str:
    value = "const" if value is None else np.asarray(value).item()
    # Adding 0.0 turns -0.0 into 0.0.
    return f"{value + 0.0:.{digits}g}" if isinstance(value, float) else str(value)


def constant(value: Array) -> Term:
    text = number(None if np.ndim(value) else value)
    return Term(f"−{text[1:]}", PRODUCT) if text.startswith("-") else Term(text)


def written(op: Op, args: Sequence[Term], params: dict) -> Term:
    first = args[0]
    if op in _INFIX:
        symbol, binding, left, right = _INFIX[op]
        return Term(f"{first.at_least(left)} {symbol} {args[1].at_least(right)}", binding)
    if op is ops.negative:
        return Term(f"−{first.at_least(ATOM)}", PRODUCT)
    if op is ops.transpose and params["axes"] == (1, 0):
        is_back = first.binding == ATOM and first.text.endswith("ᵀ")
        return Term(first.text[:-1] if is_back else f"{first.at_least(ATOM)}ᵀ")
    if op is ops.slice_:
        return Term(f"{first.at_least(ATOM)}[{key_text(params['key'])}]")
    # The options of a user's op may be any objects.
    return call(TITLES.get(op, op.name), args, params if op in ops.PRIMITIVES else None)
