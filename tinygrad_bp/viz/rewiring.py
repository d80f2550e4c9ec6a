"""Putting one step in place of several, which is how every picture is made smaller."""

from dataclasses import replace

from .outline import Step


def substitute(steps: list[Step], merged: list[Step]) -> list[Step]:
    """A copy of the graph, with each merged step in place of its parts."""
    replacement = {part: whole for whole in merged for part in whole.parts}
    used = {source for step in steps for source in step.carried}
    used.update(source for step in steps if step not in replacement for source in step.sources)
    for whole in merged:
        inside = set(whole.parts)
        whole.sources = [s for part in whole.parts for s in part.sources if s not in inside]
        whole.carried = [source for part in whole.parts for source in part.carried]
        used.update(whole.sources)
    for whole in merged:
        outputs = [node for part in whole.parts if part in used for node in part.results]
        whole.results = outputs or whole.parts[-1].results
    return rewired(steps, replacement, merged)


def rewired(steps: list[Step], replacement: dict[Step, Step], merged: list[Step]) -> list[Step]:
    """A copy of the graph in which each step that has a replacement gives way to it."""
    copies = {step: replace(step) for step in steps if step not in replacement}
    moved = replacement | copies
    for step in [*copies.values(), *merged]:
        # Arrows that have come together become one, but `x * x` keeps its two.
        origins: dict[Step, Step] = {}
        kept = [s for s in step.sources if origins.setdefault(moved[s], s) is s]
        step.sources = [moved[source] for source in kept]
        step.carried = list(dict.fromkeys(moved[source] for source in step.carried))
    for whole in merged:
        if whole.parts:
            whole.sources = list(dict.fromkeys(whole.sources))
    # Each stands where its last part stood, which is after its sources once the leaves lead.
    order = list(dict.fromkeys(moved[step] for step in reversed(steps)))[::-1]
    return sorted(order, key=lambda step: not (step.parts or [step])[-1].is_leaf)
