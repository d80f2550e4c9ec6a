"""Finding the layers in code that works on one number at a time."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ...core import primitives as ops
from ..step_graph import Step, rewired, substitute
from .joining import join_chains

_MOST_AS_THEY_ARE = 24  # ops


class Stage(NamedTuple):
    layer: int
    is_after: bool  # the layer's sums


def as_layers(steps: list[Step]) -> list[Step] | None:
    """Two steps for each layer, its sums and what follows them. Other code gets None."""
    work = [step for step in steps if not step.is_leaf]
    single = sum(step.results[0].shape == () for step in work)
    # Each weight, and each piece that has been cut from one.
    weights = {step: step for step in steps if step.kind == "parameter"}
    for step in work:
        if _only_moves(step) and len(step.sources) == 1 and step.sources[0] in weights:
            weights[step] = weights[step.sources[0]]
    uses = Counter(weights[step] for step in work if step in weights)
    if single <= _MOST_AS_THEY_ARE or max(uses.values(), default=0) < 2:
        return None

    whole = {weight: replace(weight) for weight in weights.values()}
    steps = rewired(steps, {piece: whole[weight] for piece, weight in weights.items()}, [])
    # A ReLU that is written as a branch cuts some paths short, so a weight's longest one decides.
    floors: dict[Step, int] = {}
    for step, (layer, _) in _stages(steps, {}).items():
        if len(used := _weights_of(step)) == 1:
            floors[used[0]] = max(floors.get(used[0], 0), layer)
    stages = _stages(steps, floors)
    groups: dict[Stage, list[Step]] = {}
    for step, stage in stages.items():
        groups.setdefault(stage, []).append(step)
    numbers = sorted({layer for layer, _ in groups})
    layers = [
        _layer(groups[stage], numbers.index(stage.layer) + 1, stage.is_after)
        for stage in sorted(groups)
    ]
    layers[-1].name = "loss"
    data = [step for step in steps if step.kind == "input"]
    users = {source: stages[step] for step in stages for source in step.sources}
    inputs = [
        Step("input", "input", [], [], parts=parts)
        for stage in groups
        if (parts := tuple(step for step in data if users[step] == stage))
    ]
    in_order = [step for step in steps if step.is_leaf] + sorted(stages, key=stages.__getitem__)
    return substitute(in_order, inputs + layers)


def _only_moves(step: Step) -> bool:
    return all(node.op is not None and node.op.kind == "structural" for node in step.nodes)


def _weights_of(step: Step) -> list[Step]:
    return [source for source in step.sources if source.kind == "parameter"]


def _stages(steps: list[Step], floors: dict[Step, int]) -> dict[Step, Stage]:
    """A step's layer is the most products with a weight that lie on any path to it."""
    stages: dict[Step, Stage] = {}
    for step in filter(lambda step: step.sources, steps):
        layer, is_after = max(stages.get(source, Stage(0, False)) for source in step.sources)
        weights = _weights_of(step)
        if weights and any(node.op in (ops.multiply, ops.matmul) for node in step.nodes):
            layer, is_after = layer + 1, False
        elif not (step.op in (ops.add, ops.subtract) or _only_moves(step)):
            is_after = True
        floor = max((floors.get(weight, 1) for weight in weights), default=1)
        stages[step] = max(Stage(layer, is_after), Stage(floor, False))
    return stages


def _layer(parts: list[Step], layer: int, is_after: bool) -> Step:
    name, title = (f"a{layer}", _activation(parts)) if is_after else (f"z{layer}", "weighted sums")
    return Step("op", title, [], [], name=name, module_name=f"layer {layer}:", parts=tuple(parts))


def _activation(parts: list[Step]) -> str:
    """Its formula, if that is the same for every number, or else its ops."""
    inside = set(parts)
    given = {source for part in parts for source in part.sources} - inside
    leaves = {source: Step("input", "", source.results, []) for source in given}
    joined = join_chains(rewired([*leaves, *parts], leaves, []))
    titles = dict.fromkeys(step.title for step in joined if not step.is_leaf)
    if len(titles) > 1:
        titles = dict.fromkeys(part.title.partition("(")[0] for part in parts)
    return ", ".join(titles)
