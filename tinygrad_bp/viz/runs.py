"""Finding the repeats that Python's own loops leave: runs of equal steps or blocks."""

import itertools
from collections import Counter
from collections.abc import Container, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ..core import Shape
from ..core.tape import Node
from .outline import Step, shared
from .turns import Turns, are_fed_alike, form_of, position_of, work_of

Users = dict[Step, list[Step]]

_FEWEST_TURNS = 3
_FEWEST_ABREAST = 5  # that do not feed each other, so that query, key and value keep their names
_LONGEST_BODY = 200
_MOST_TRIES = 4  # of different bodies on one stretch of steps


def runs(ops: list[Step], users: Users, apart: Container[Node]) -> Iterator[Turns]:
    """Repeats that do not overlap, the longest first."""
    tries, is_taken = np.zeros(len(ops), int), np.zeros(len(ops), bool)
    for start, end, period in sorted(_periodic(ops), key=lambda run: run[0] - run[1]):
        if is_taken[start:end].all() or tries[start:end].min() >= _MOST_TRIES:
            continue
        tries[start:end] += 1
        start += _phase(ops[start:end], period)
        firsts = range(start, end - period + 1, period)
        turns = [ops[first : first + period] for first in firsts]
        is_free = [not is_taken[first : first + period].any() for first in firsts]
        i = 0
        while i < len(turns):
            free = itertools.takewhile(is_free.__getitem__, range(i, len(turns)))
            count = _equal_turns(map(turns.__getitem__, free), apart)
            found = [dict(enumerate(turn)) for turn in turns[i : i + count]]
            if count and _are_used_alike(turns[i : i + count], users) and are_fed_alike(found):
                first = firsts[i]
                opening = _opening(ops[max(first - period, 0) : first], turns[i], turns[i + 1])
                if opening and not is_taken[first - len(opening) : first].any():
                    found, first = [opening, *found], first - len(opening)
                is_taken[first : firsts[i] + count * period] = True
                yield found
            i += count or 1


def _are_used_alike(turns: list[list[Step]], users: Users) -> bool:
    """Or else one box could not tell its users which turn is meant, as in Runge-Kutta's stages."""
    inside = set(itertools.chain(*turns))
    exits = [
        [{form_of(user) for user in users.get(step, ()) if user not in inside} for step in turn]
        for turn in turns[:-1]
    ]
    return all(each == exits[0] for each in exits)


def _opening(before: list[Step], first: list[Step], second: list[Step]) -> dict[int, Step]:
    """A turn before the first whole one, in which work on the starting state went unrecorded."""
    idle = set(first)
    for step in second:
        if all(source in idle or source.kind == "input" for source in step.sources):
            idle.add(step)
    places = [place for place, step in enumerate(second) if step not in idle]
    if not 0 < len(places) < len(first) or len(places) > len(before):
        return {}
    opening = dict(zip(places, before[-len(places) :], strict=True))
    later = {step: first[place] for place, step in opening.items()}
    next_of = later | dict(zip(first, second, strict=True))

    def moves_on(step: Step, among: Container[Step], after: Container[Step]) -> bool:
        moved = [(position, next_of.get(s, s)) for position, s in _wires(step, among)]
        return moved == _wires(next_of[step], after)

    def computed_outside(step: Step) -> int:
        return sum(not source.is_leaf and source not in next_of for source in step.sources)

    def is_alike(step: Step, twin: Step) -> bool:
        is_same_op = form_of(step) == form_of(twin) and Counter(work_of(step)) <= Counter(
            work_of(twin)
        )
        return is_same_op and computed_outside(step) == computed_outside(twin)

    matched = set(later.values())
    is_wired = all(moves_on(step, later, matched) for step in [*later, *first])
    return opening if is_wired and all(map(is_alike, later, later.values())) else {}


def _wires(step: Step, among: Container[Step]) -> list[tuple[int | None, Step]]:
    """Its weights and its sources among some steps, each with its position."""
    sources = (s for s in step.sources if s in among or s.kind == "parameter")
    return [(position_of(source, step), source) for source in sources]


def _periodic(ops: list[Step]) -> Iterator[tuple[int, int, int]]:
    """The start, end and period of each stretch whose forms recur."""
    codes: dict[Hashable, int] = {}
    forms = np.array([codes.setdefault(form_of(step), len(codes)) for step in ops])
    for period in range(1, min(len(ops) // _FEWEST_TURNS, _LONGEST_BODY) + 1):
        recurs = np.concatenate([[False], forms[period:] == forms[:-period], [False]])
        edges = np.flatnonzero(recurs[1:] != recurs[:-1]).reshape(-1, 2)
        is_long = edges[:, 1] - edges[:, 0] >= (_FEWEST_TURNS - 1) * period
        for start, end in edges[is_long].tolist():
            yield start, end + period, period


def _phase(ops: list[Step], period: int) -> int:
    """Where a turn begins: between Modules, where least is carried, and after an activation."""

    def cost(start: int) -> tuple:
        earlier, turn = ops[start : start + period], ops[start + period : start + 2 * period]
        carried = set(earlier).intersection(source for step in turn for source in step.sources)
        depth = len(shared([earlier[-1].within, turn[0].within]))
        turns, left_over = divmod(len(ops) - start, period)
        is_ragged = start > 0 and left_over > 0
        return depth, len(carried), -turns, is_ragged, len(turn[-1].sources), left_over

    return min(range(period), key=cost)


class _Wiring(NamedTuple):
    """What must be the same for a step in every turn but the first."""

    # Where each source is from: ("op", turns back, place), ("shared", source) or ("own", ...).
    wires: list[tuple]
    constants: list[int]  # their positions among a primitive's arguments
    weights: list[Shape]  # inside a closed Module
    work: list[tuple]


def _equal_turns(turns: Iterator[list[Step]], apart: Container[Node]) -> int:
    """How many turns from the first on are wired alike, or 0 if they are too few to roll up."""
    firsts = list(itertools.islice(turns, _FEWEST_TURNS))
    if len(firsts) < _FEWEST_TURNS:
        return 0
    common = [set(a.sources) & set(b.sources) for a, b in zip(firsts[1], firsts[2], strict=True)]
    seen: dict[Step, tuple[int, int]] = {}  # the turn and the place of each step so far
    taken: set[tuple[int, Step]] = set()

    def wire(turn: int, place: int, source: Step) -> tuple:
        if source in seen:
            return "op", turn - seen[source][0], seen[source][1]
        if source in common[place] or source.results[0] in apart or (place, source) in taken:
            return "shared", source
        return "own", source.kind, source.results[-1].shape

    def wiring(turn: int, place: int, step: Step) -> _Wiring:
        wires = [wire(turn, place, source) for source in step.sources]
        constants = [i for i, operand in enumerate(step.operands) if not isinstance(operand, Node)]
        weights = [part.results[0].shape for part in step.parts if part.kind == "parameter"]
        seen[step] = turn, place
        taken.update((place, source) for source in step.sources)
        return _Wiring(wires, constants, weights, work_of(step))

    wirings = (
        [wiring(turn, place, step) for place, step in enumerate(steps)]
        for turn, steps in enumerate(itertools.chain(firsts, turns))
    )
    opening, usual = next(wirings), next(wirings)
    if not all(map(_opens, firsts[0], opening, usual)):
        return 0
    count = 2 + sum(1 for _ in itertools.takewhile(usual.__eq__, wirings))
    carries = any(_is_carried(wire) for step in usual for wire in step.wires)
    return count if count >= (_FEWEST_TURNS if carries else _FEWEST_ABREAST) else 0


def _is_carried(wire: tuple) -> bool:
    return wire[:2] == ("op", 1)


def _opens(step: Step, first: _Wiring, usual: _Wiring) -> bool:
    """The first turn gets from outside what the others carry. Work on that may go unrecorded."""
    if first.weights != usual.weights or Counter(first.work) - Counter(usual.work):
        return False
    if step.kind == "op" and len(first.wires) == len(usual.wires):
        pairs = zip(first.wires, usual.wires, strict=True)
        is_in_order = all(a == b or (_is_carried(b) and a[0] != "op") for a, b in pairs)
        return is_in_order and first.constants == usual.constants
    missing = Counter(usual.wires) - Counter(first.wires)
    extra = Counter(first.wires) - Counter(usual.wires)
    are_starts = (wire[:2] == ("own", "input") or (missing and wire[0] != "op") for wire in extra)
    return all(map(_is_carried, missing)) and all(are_starts)
