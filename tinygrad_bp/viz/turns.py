"""What makes the turns of a repeat alike, and finding those of a scan."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator

from ..core.modes import Scope
from ..core.tape import Node
from .outline import Step, is_repeat

# Each turn's steps, by their places in the body. A scan's first and last turns may lack some,
# since the tape has only what leads from a weight to the result.
Turns = list[dict[int, Step]]


def form_of(step: Step) -> tuple:
    """What is the same for a step in every turn, even the first."""
    frames = tuple(call.owner if is_repeat(call) else type(call.owner) for call in step.within)
    return step.kind, step.op or step.title, step.results[-1].shape, frames


def work_of(step: Step) -> list[tuple]:
    """Its primitives, with settings such as an axis."""
    return [(node.op, _settings(node) if node.params else "") for node in step.primitives()]


def _settings(node: Node) -> str:
    """A slice's key is left out, since it may move from turn to turn."""
    values = (value for name, value in node.params.items() if name != "key")
    return repr([value for value in values if isinstance(value, int | str | tuple)])


def position_of(source: Step, step: Step) -> int | None:
    """Among a primitive's arguments. A function's may shift, as its first turn gets no state."""
    positions = (i for i, operand in enumerate(step.operands) if operand is source.results[-1])
    return next(positions, None) if step.op else None


def fullest_of(turns: Turns) -> dict[int, Step]:
    """The turn that is drawn for all."""
    return max(reversed(turns), key=len)


def are_fed_alike(turns: Turns) -> bool:
    """Whether all that comes from outside is either shared by the turns, or one turn's own."""
    inside = {step for turn in turns for step in turn.values()}
    takers: dict[Step, list[tuple[int, int]]] = defaultdict(list)  # the turn and place of each
    for i, turn in enumerate(turns):
        for place, step in turn.items():
            for source in set(step.sources) - inside:
                takers[source].append((i, place))
    later_turns = Counter(place for turn in turns[1:] for place in turn)
    for uses in takers.values():
        if len({i for i, _ in uses}) > 1:
            later_uses = Counter(place for i, place in uses if i > 0)
            if any(count < later_turns[place] for place, count in later_uses.items()):
                return False
    return True


def scans(ops: list[Step]) -> Iterator[Turns]:
    """The outermost scans whose turns all take the same path."""
    scans: dict[int, dict[Scope, list[Step]]] = {}
    for step in ops:
        for turn in step.turns[:1]:
            scans.setdefault(id(turn.owner), {}).setdefault(turn, []).append(step)
    for scan in scans.values():
        forms = [tuple(map(form_of, steps)) for steps in scan.values()]
        body = max(forms, key=len)
        places = {form: _places(form, body) for form in set(forms)}
        if len(forms) > 1 and all(len(places[form]) == len(form) for form in places):
            pairs = zip(forms, scan.values(), strict=True)
            turns = [dict(zip(places[form], steps, strict=True)) for form, steps in pairs]
            fullest = _insides(fullest_of(turns))
            if all(_insides(turn) <= fullest for turn in turns) and are_fed_alike(turns):
                yield turns


def _insides(turn: dict[int, Step]) -> set[tuple]:
    """What each step of a turn does, and which of its arguments come from that same turn."""
    places = {step: place for place, step in turn.items()}
    facts: set[tuple] = set()
    for step, place in places.items():
        facts.update(("does", place, work) for work in work_of(step))
        for source in filter(places.__contains__, step.sources):
            facts.add(("takes", place, position_of(source, step), places[source]))
    return facts


def _places(forms: tuple, body: tuple) -> list[int]:
    blocks = difflib.SequenceMatcher(None, forms, body, autojunk=False).get_matching_blocks()
    return [block.b + i for block in blocks for i in range(block.size)]
