"""Finding what repeats: the turns of a scan, and runs of equal steps or blocks."""

import difflib
import itertools
from collections import Counter
from collections.abc import Container, Hashable, Iterator

import numpy as np

from ..core.modes import Scope
from ..core.tape import Node
from .outline import Step, is_repeat, shared

# Each turn's steps, by their places in the body. A scan's first and last turns may lack some,
# since the tape has only what leads from a weight to the result.
Turns = list[dict[int, Step]]
Users = dict[Step, list[Step]]

_FEWEST_TURNS = 3
_FEWEST_ABREAST = 5  # that do not feed each other, so that query, key and value keep their names
_LONGEST_BODY = 200
_MOST_TRIES = 4  # of different bodies on one stretch of steps


def _form(step: Step) -> tuple:
    """What is the same for a step in every turn, even the first."""
    frames = tuple(call.owner if is_repeat(call) else type(call.owner) for call in step.within)
    return step.kind, step.op or step.title, step.results[-1].shape, frames


def scans(ops: list[Step]) -> Iterator[Turns]:
    """The outermost scans whose turns all take the same path."""
    scans: dict[int, dict[Scope, list[Step]]] = {}
    for step in ops:
        for turn in step.turns[:1]:
            scans.setdefault(id(turn.owner), {}).setdefault(turn, []).append(step)
    for scan in scans.values():
        forms = [tuple(map(_form, steps)) for steps in scan.values()]
        body = max(forms, key=len)
        places = {form: _places(form, body) for form in set(forms)}
        if len(forms) > 1 and all(len(places[form]) == len(form) for form in places):
            pairs = zip(forms, scan.values(), strict=True)
            turns = [dict(zip(places[form], steps, strict=True)) for form, steps in pairs]
            wires = _inner_wires(max(reversed(turns), key=len))
            if all(_inner_wires(turn) <= wires for turn in turns):
                yield turns


def _inner_wires(turn: dict[int, Step]) -> set[tuple[int, int]]:
    places = {step: place for place, step in turn.items()}
    return {(places[s], places[step]) for step in places for s in step.sources if s in places}


def _places(forms: tuple, body: tuple) -> list[int]:
    blocks = difflib.SequenceMatcher(None, forms, body, autojunk=False).get_matching_blocks()
    return [block.b + i for block in blocks for i in range(block.size)]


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
            if count and _are_used_alike(turns[i : i + count], users):
                found = [dict(enumerate(turn)) for turn in turns[i : i + count]]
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
        [{_form(user) for user in users.get(step, ()) if user not in inside} for step in turn]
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

    def inputs(step: Step, among: Container[Step]) -> list[Step]:
        return [source for source in step.sources if source in among or source.kind == "parameter"]

    def moves_on(step: Step, among: Container[Step], after: Container[Step]) -> bool:
        return [next_of.get(s, s) for s in inputs(step, among)] == inputs(next_of[step], after)

    matched = set(later.values())
    is_alike = all(_form(step) == _form(twin) for step, twin in later.items())
    is_wired = all(moves_on(step, later, matched) for step in [*later, *first])
    return opening if is_alike and is_wired else {}


def _periodic(ops: list[Step]) -> Iterator[tuple[int, int, int]]:
    """The start, end and period of each stretch whose forms recur."""
    codes: dict[Hashable, int] = {}
    forms = np.array([codes.setdefault(_form(step), len(codes)) for step in ops])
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


def _equal_turns(turns: Iterator[list[Step]], apart: Container[Node]) -> int:
    """How many turns from the first on are wired alike, or 0 if they are too few to roll up."""
    # A wire says where an argument is from: an op so many turns back, one source for all turns,
    # or a source of the turn's own. A closed Module also has one for each of its parts.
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

    def wiring(turn: int, steps: list[Step]) -> list[list[tuple]]:
        seen.update((step, (turn, place)) for place, step in enumerate(steps))
        wires = [[wire(turn, i, s) for s in step.sources] for i, step in enumerate(steps)]
        for place, step in enumerate(steps):
            taken.update((place, source) for source in step.sources)
            wires[place] += [("part", p.op or p.title) for p in step.parts if not p.is_leaf]
            weights = (part for part in step.parts if part.kind == "parameter")
            wires[place] += [("weight", part.results[0].shape) for part in weights]
        return wires

    wirings = itertools.starmap(wiring, enumerate(itertools.chain(firsts, turns)))
    opening, usual = next(wirings), next(wirings)
    if not all(map(_opens, opening, usual)):
        return 0
    count = 2 + sum(1 for _ in itertools.takewhile(usual.__eq__, wirings))
    carries = any(wire[:2] == ("op", 1) for wires in usual for wire in wires)
    return count if count >= (_FEWEST_TURNS if carries else _FEWEST_ABREAST) else 0


def _opens(first: list[tuple], usual: list[tuple]) -> bool:
    """The first turn gets from outside what the others carry. Work on that may go unrecorded."""
    missing, extra = Counter(usual) - Counter(first), Counter(first) - Counter(usual)
    may_lack = all(wire[:2] == ("op", 1) or wire[0] == "part" for wire in missing)
    carries = any(wire[:2] == ("op", 1) for wire in missing)
    may_have = all(
        wire[:2] == ("own", "input") or (carries and wire[0] in ("own", "shared")) for wire in extra
    )
    return may_lack and may_have
