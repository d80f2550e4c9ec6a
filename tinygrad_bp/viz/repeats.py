"""Rolling up: the turns of a repeat become one, in a frame with their count."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import replace

from ..core.modes import Scope
from ..core.tape import Node
from .outline import Step, number, shared, title_of
from .rewiring import rewired
from .turns import Turns, Users, runs, scans


def roll_up(steps: list[Step], apart: Container[Node] = ()) -> list[Step]:
    """Leaves that are `apart` are never stacked with those of other turns."""
    while True:
        ops = [step for step in steps if not step.is_leaf]
        users: Users = {}
        for step in ops:
            for source in step.sources:
                users.setdefault(source, []).append(step)
        repeats = list(scans(ops)) or list(runs(ops, users, apart))
        if not repeats:
            return steps
        steps = _rolled(steps, repeats, users, apart)


def span(names: Iterable[str | None]) -> str:
    """One name for many, such as `blocks.0…5.weight`."""
    distinct = list(dict.fromkeys(filter(None, names)))
    if len(distinct) < 2:
        return "".join(distinct)
    first, last = (re.split(r"(\d+)", name) for name in (distinct[0], distinct[-1]))
    if first[::2] != last[::2]:
        return f"{distinct[0]} … {distinct[-1]}"
    return "".join(a if a == b else f"{a}…{b}" for a, b in zip(first, last, strict=True))


def _rolled(
    steps: list[Step], repeats: list[Turns], users: Users, apart: Container[Node]
) -> list[Step]:
    home: dict[Step, Step] = {}
    spare: set[Step] = set()  # a turn that lacks some steps would put the others out of order
    for turns in repeats:
        turn_of = {step: i for i, turn in enumerate(turns) for step in turn.values()}
        body = max(reversed(turns), key=len)
        spare |= turn_of.keys() - body.values()
        outer = shared(step.within for step in turn_of)
        frame = (*outer, Scope(range(len(turns)), None, []))
        for place, model in body.items():
            column = [turn[place] for turn in turns if place in turn]
            whole = _as_one(column, model, (*frame, *model.within[len(outer) :]))
            whole.sources = [s for s in model.sources if turn_of.get(s) == turn_of[model]]
            whole.carried = [
                source
                for step in column
                for source in (*step.carried, *step.sources)
                if source in step.carried or turn_of.get(source, len(turns)) < turn_of[step]
            ]
            for row, is_own in _outside_sources(column, turn_of):
                whole.sources += [s for s in row if is_own or s not in whole.sources]
                own = [s for s in row if s.is_leaf and s not in home and s.results[0] not in apart]
                if is_own and len(own) > 1:
                    within = (*frame, *own[-1].within[len(outer) :])
                    home.update(dict.fromkeys(own, _as_one(own, own[-1], within)))
            home.update(dict.fromkeys(column, whole))
        # What only the repeat uses goes into its frame, unless it only starts it off.
        for leaf in dict.fromkeys(s for step in turn_of for s in step.sources if s.is_leaf):
            used_in = {turn_of.get(user) for user in users[leaf]}
            if leaf in home or None in used_in:
                continue
            if len(used_in) > 1:
                home[leaf] = replace(leaf, within=shared(home[u].within for u in users[leaf]))
            elif used_in == {0} and leaf.kind == "input":
                home[leaf] = replace(leaf, title="start")
    in_order = [step for step in steps if step not in spare]
    return rewired(in_order, home, list(dict.fromkeys(home.values())))


def _outside_sources(column: list[Step], inside: Container[Step]) -> list[tuple[list[Step], bool]]:
    """For each argument, what the turns get from outside, and whether each gets its own."""
    uses = Counter(source for step in column for source in set(step.sources))
    rows: dict[tuple, dict[Step, None]] = {}
    for step in column:
        for position, source in enumerate(step.sources):
            if source not in inside:
                key = uses[source] < len(column), position, source.kind, source.results[0].shape
                rows.setdefault(key, {})[source] = None
    return [(list(row), key[0]) for key, row in rows.items()]


def _as_one(column: list[Step], model: Step, within: tuple[Scope, ...]) -> Step:
    whole = replace(model, within=within, turns=shared(step.turns for step in column))
    whole.copies = [original for step in column for original in step.originals]
    whole.name = span(step.name for step in whole.copies) or None
    whole.module_name = span(step.module_name for step in whole.copies)
    if model.op is not None and len({step.title for step in column}) > 1:
        operands = list(model.operands)
        for i in range(len(operands)):
            given = (step.operands[i] for step in column)
            if len({number(x) for x in given if not isinstance(x, Node)}) > 1:
                operands[i] = None  # a constant that changes from turn to turn
        whole.operands, whole.title = operands, title_of(model.op, operands)
    return whole
