"""One offline page on which a reader steps through the forward and backward passes.

The page lays nothing out. It holds a finished picture, a view, for each choice of open Modules.
"""

import bisect
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

import numpy as np

from ..core.modes import Scope
from ..core.tape import Node
from ..files import replacing
from .graph_picture import GraphPicture
from .network_picture import NetworkPicture
from .numbers import own_gradients
from .outline import Step, number, scopes_of
from .scene import Scene
from .step_text import Term, call, formula, passed_back, symbols_for, terms_for

Opened = frozenset[Scope]
Line = tuple[str, str]  # a formula, and its numbers

_MOST_VIEWS = 64
_MOST_STEPS = 100_000  # in all the views together, before they are rolled up
_LONGEST = 120  # characters of a formula
_MOST_LINES = 12  # of one kind, about one step


def write_page(
    path: str | os.PathLike[str], scene: Scene, network: NetworkPicture | None, note: str
) -> None:
    pictures, start = _pictures(scene)
    numbers = {opened: i for i, opened in enumerate(pictures)}
    teller = _Teller(scene)
    views = [
        {
            "moments": teller.moments(picture),  # first, since it gives the boxes their symbols
            "svg": picture.diagram(scene.options.direction).inline_svg(),
            "links": {
                name: numbers[target]
                for name, targets in _clicks(picture, opened)
                if (target := next(filter(numbers.__contains__, targets), None)) is not None
            },
        }
        for opened, picture in pictures.items()
    ]
    story: dict[str, Any] = {"views": views, "start": numbers[start]}
    if network is not None:
        # Each step lights the column of neurons that it helps to compute.
        times = [layer.product.time for layer in network.layers]
        moments = [
            moment | {"box": f"column{bisect.bisect(times, teller.times[moment['time']])}"}
            for moment in teller.moments(pictures[start])
        ]
        story["neurons"] = len(views)
        views.append({"moments": moments, "svg": network.diagram().inline_svg(), "links": {}})
    story["note"] = " ".join(filter(None, [note, teller.note()]))
    template = resources.files(__package__).joinpath("walkthrough.html").read_text("utf-8")
    # With no `<` in it, nothing can end the script early.
    page = template.replace("STORY", json.dumps(story).replace("<", "\\u003c"))
    with replacing(path) as scratch:
        scratch.write_text(page, "utf-8")


def _pictures(scene: Scene) -> tuple[dict[Opened, GraphPicture], Opened]:
    """The views, and the one to start from. Past the limit, opening a Module closes the others."""
    steps = scene.outline.steps
    depths = {call: depth for step in steps for depth, call in enumerate(step.within)}
    depth = scene.options.depth
    if depth is None:  # a lone model in one box would say nothing
        depth = int(Counter(depths.values())[0] == 1)
    start = frozenset(call for call, at in depths.items() if at < depth)
    most = max(min(_MOST_VIEWS, _MOST_STEPS // len(steps)), 3)
    pictures: dict[Opened, GraphPicture] = {}
    needed, nice = [frozenset(), frozenset(depths), start], []
    while (needed or nice) and len(pictures) < most:
        opened = (needed or nice).pop(0)
        if opened not in pictures:
            pictures[opened] = scene.view(lambda call, at, opened=opened: call in opened)  # type: ignore[misc]
            for _, (exact, alone) in _clicks(pictures[opened], opened):
                needed.append(alone)
                nice.append(exact)
    return pictures, start


def _clicks(picture: GraphPicture, opened: Opened) -> Iterator[tuple[str, tuple[Opened, Opened]]]:
    """For each Module, the view that a click asks for, and one with no other Module open."""
    for step, name in picture.ids.items():
        if step.call is not None:
            paths = [(*original.within, original.call) for original in step.originals]
            alone = frozenset(call for path in paths for call in path if call)
            yield name, (opened | alone, alone)
    for name, paths in picture.frames.items():
        closed = {path[-1] for path in paths}
        rest = frozenset(call for call in opened if closed.isdisjoint(scopes_of(call)))
        yield name, (rest, frozenset(call for path in paths for call in path[:-1]))


class _Teller:
    """It words each step of a view."""

    def __init__(self, scene: Scene) -> None:
        self._outline, self._roots = scene.outline, scene.roots
        self._gradients = own_gradients(scene.results)
        self._is_traced = not scene.results
        steps = scene.outline.steps
        self._uses = Counter(x for step in steps for x in step.operands if isinstance(x, Node))
        self.times = sorted(node.time for step in steps for node in step.results)

    def note(self) -> str:
        if self._is_traced:
            return "A traced graph has no numbers. Draw a Tensor to see its backward pass."
        if not self._gradients and any(root.requires_grad for root in self._roots):
            return "backward() has freed this large graph. Draw it first to see its backward pass."
        is_loss = [root.shape for root in self._roots] == [()]
        return "" if is_loss else "L is the sum of the result's numbers."

    def moments(self, picture: GraphPicture) -> list[dict]:
        picture.symbols = symbols_for(picture.steps)
        terms = terms_for(picture.symbols)
        forward, backward = [], []
        for step in picture.steps:
            if step.sources:
                time = bisect.bisect_left(self.times, step.results[-1].time)
                turns = f"The last of {len(step.copies):,} turns." if step.copies else ""
                moment = {"box": picture.ids[step], "time": time, "turns": turns}
                there, back = self._lines(step, terms)
                forward.append(moment | {"pass": "Forward", "lines": there})
                backward += [moment | {"pass": "Backward", "lines": back}] if back else []
        return forward + backward[::-1]

    def _lines(self, step: Step, terms: Mapping[Node, Term]) -> tuple[list[Line], list[Line]]:
        def term_of(node: Node) -> Term:
            return terms.get(node, Term("const"))

        def slope(node: Node) -> str:
            return f"∂L/∂{term_of(node).text}"

        parts = [part for part in step.insides() if not part.is_leaf]
        inside = {node for part in parts for node in part.nodes}
        operands = (x for part in parts for x in part.operands if isinstance(x, Node))
        given = list(dict.fromkeys(node for node in operands if node not in inside))[:_MOST_LINES]
        results = step.results[:_MOST_LINES]
        first, name = results[0], ", ".join(term_of(node).text for node in results)
        worked = None
        if first in self._gradients:
            worked = passed_back(self._outline, step, terms, self._gradients[first], slope(first))

        if not step.parts:
            right = formula(step, term_of)
        elif worked and len(worked[0].text) <= _LONGEST:
            right = worked[0]
        else:
            right = call(step.title or "…", list(map(term_of, given)))
        there = [(f"{name} = {right.text}", "\n".join(map(self._numbers, results)))]
        there += [(term_of(node).text, self._numbers(node)) for node in given]

        back = []
        for node, term, value in worked[1] if worked else ():
            is_short = len(term.text) <= _LONGEST
            rule = term.text if is_short else f"{slope(first)} · ∂{name}/∂{term_of(node).text}"
            sign = "+=" if self._uses[node] > 1 else "="
            back.append((f"{slope(node)} {sign} {rule}", _written(value)))
        # Without the step's own shares, these are totals over every use.
        totals = [*([] if worked else given), *results]
        back += [(slope(n), _written(self._gradients[n])) for n in totals if n in self._gradients]
        return there, back

    def _numbers(self, node: Node) -> str:
        value = self._outline.value(node)
        return f"shape {node.shape}" if value is None else _written(value)


def _written(array: np.ndarray) -> str:
    numbers = np.array2string(
        array,
        max_line_width=200,
        threshold=40,
        edgeitems=3 if array.ndim <= 2 else 1,
        formatter={"float_kind": lambda x: f"{number(x):>9}"},
    )
    return f"shape {array.shape}\n{numbers}" if array.ndim else number(array)
