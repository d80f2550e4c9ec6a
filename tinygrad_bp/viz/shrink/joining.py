"""Joining several steps into one box that shows their formula."""

from collections import ChainMap, Counter, defaultdict
from dataclasses import replace

from ...core.tape import Node
from ..step_graph import Step, rewired, substitute
from ..step_text import Term, Terms, formula, symbols_for, terms_for

_LONGEST_CHAIN, _LONGEST_TREE = 28, 60  # characters


def join_chains(steps: list[Step]) -> list[Step]:
    """Each run of one-argument steps as a formula in z, such as a sigmoid that was written out."""
    chain = [s for s in steps if s.kind == "op" and len(s.sources) == 1 and not s.parts]
    chain = [step for step in chain if not step.carried]
    terms: Terms = defaultdict(lambda: Term("z"))
    groups = _groups(steps, chain, terms, _LONGEST_CHAIN)
    joined = [_joined(parts, terms) for parts in groups if len(parts) > 1]
    return substitute(steps, joined)


def join_trees(steps: list[Step]) -> list[Step]:
    """As many steps as a line holds, such as `tanh(x @ U + h @ W + b)`."""
    steps = rewired(steps, {}, [])  # copies, which can be given names
    ops = [step for step in steps if step.kind == "op" and not step.hidden_iterations]
    terms = terms_for(symbols_for(steps))
    groups = _groups(steps, ops, terms, _LONGEST_TREE)
    groups = [g for g in groups if len(_formula(g, terms).text) <= _LONGEST_TREE]
    step_of = {node: s for s in steps for iteration in s.originals for node in iteration.results}
    inner = {part for parts in groups for part in parts[:-1]}
    operands = (x for parts in groups for part in parts for x in part.operands)
    symbols = symbols_for(steps, {step_of[x] for x in operands if isinstance(x, Node)} - inner)
    for step, symbol in symbols.items():
        step.name = symbol
    terms = terms_for(symbols)
    return substitute(steps, [_joined(parts, terms) for parts in groups])


def _groups(
    steps: list[Step], joinable: list[Step], terms: Terms, longest: int
) -> list[list[Step]]:
    """A step joins its user if it has no other, no name, and the same frame."""
    uses = Counter(source for step in steps for source in (*step.sources, *step.carried))
    groups: dict[Step, list[Step]] = {}  # by the last step of each
    for step in joinable:
        parts = [step]
        for source in step.sources:
            is_private = uses[source] == 1 and source.within == step.within and not source.name
            if source in groups and is_private and len(source.results) == 1:
                longer = [*groups[source], *parts]
                if len(_formula(longer, terms).text) <= longest:
                    parts = longer
                    del groups[source]
        groups[step] = parts
    return list(groups.values())


def _formula(parts: list[Step], terms: Terms) -> Term:
    known = ChainMap({}, terms)
    for part in parts:
        term = known[part.results[0]] = formula(part, known)
    return term


def _joined(parts: list[Step], terms: Terms) -> Step:
    return replace(parts[-1], title=_formula(parts, terms).text, parts=tuple(parts), op=None)
