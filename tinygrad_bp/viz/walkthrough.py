"""One offline page on which a reader steps through the forward and backward passes.

The page lays nothing out. It holds a finished picture, a view, for each choice of open Modules.
"""

import bisect
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from importlib import resources

from ..core.modes import Scope, scopes_of
from ..files import replacing
from .diagram import Diagram
from .graph_picture import GraphPicture
from .graph_views import GraphViews
from .narration import Moment, Narrator
from .network_picture import NetworkPicture

Opened = frozenset[Scope]

_MOST_VIEWS = 64
_MOST_SPARE_VIEWS = 32  # up to which there are views for Modules that are open side by side
_MOST_STEPS = 100_000  # in all the views together, before they are rolled up


def write_page(
    path: str | os.PathLike[str], views: GraphViews, network: NetworkPicture | None, note: str
) -> None:
    pictures, start = _pictures(views)
    numbers = {opened: i for i, opened in enumerate(pictures)}
    narrator = Narrator(views)
    moments = {opened: narrator.moments(picture) for opened, picture in pictures.items()}
    texts: dict[str, int] = {}  # views share most of their numbers
    began = min(step.results[0].time for step in views.tape.steps)

    def view(diagram: Diagram, moments: list[Moment], links: dict[str, int]) -> dict:
        told = [
            moment._asdict()
            | {"start": moment.start - began, "end": moment.end - began}
            | {"lines": [[texts.setdefault(t, len(texts)) for t in line] for line in moment.lines]}
            for moment in moments
        ]
        svg = re.sub(' font-family="[^"]*"|<!--.*?-->', "", diagram.inline_svg())
        return {"svg": svg, "moments": told, "links": links}

    entries = []
    for opened, picture in pictures.items():
        links = {}
        for name, choices in _clicks(picture, opened):
            if targets := [numbers[choice] for choice in choices if choice in numbers]:
                links[name] = targets[0]
        diagram = picture.diagram(views.options.direction or "right")
        entries.append(view(diagram, moments[opened], links))
    if network is not None:
        # Each step lights the column of neurons that it helps to compute.
        times = [layer.product.time for layer in network.layers]
        lit = [m._replace(box=f"column{bisect.bisect(times, m.end)}") for m in moments[start]]
        entries.append(view(network.diagram(), lit, {}))
    story = {
        "views": entries,
        "texts": list(texts),
        "start": numbers[start],
        "neurons": None if network is None else len(pictures),
        "note": f"{note} {narrator.note()}",
    }
    template = resources.files(__package__).joinpath("walkthrough.html").read_text("utf-8")
    # With no `<` in it, nothing can end the script early.
    page = template.replace("STORY", json.dumps(story).replace("<", "\\u003c"))
    with replacing(path) as scratch:
        scratch.write_text(page, "utf-8")


def _pictures(views: GraphViews) -> tuple[dict[Opened, GraphPicture], Opened]:
    """The views, and the one to start from. Past the limit, opening a Module closes the others."""
    steps = views.tape.steps
    depths = {call: depth for step in steps for depth, call in enumerate(step.within)}
    depth = views.options.depth
    if depth is None:  # a lone model in one box would say nothing
        depth = int(Counter(depths.values())[0] == 1)
    start = frozenset(call for call, at in depths.items() if at < depth)
    # The page's buttons rely on the order of the first two.
    firsts = dict.fromkeys([frozenset(), frozenset(depths), start])
    pictures = {opened: views.with_open(opened) for opened in firsts}
    needed: list[Opened] = []
    spare: list[Opened] = []

    def offer_clicks(opened: Opened) -> None:
        for _, (exact, alone) in _clicks(pictures[opened], opened):
            needed.append(alone)
            spare.append(exact)

    for opened in start, *firsts:
        offer_clicks(opened)
    most = min(_MOST_VIEWS, _MOST_STEPS // len(steps))
    while (needed or (spare and len(pictures) < _MOST_SPARE_VIEWS)) and len(pictures) < most:
        opened = (needed or spare).pop(0)
        if opened not in pictures:
            pictures[opened] = views.with_open(opened)
            offer_clicks(opened)
    return pictures, start


def _clicks(picture: GraphPicture, opened: Opened) -> Iterator[tuple[str, tuple[Opened, Opened]]]:
    """For each Module, the view that a click asks for, and one with no other Module open."""
    for step, name in picture.ids.items():
        if step.call is not None:
            alone = frozenset(
                c for iteration in step.originals for c in (*iteration.within, iteration.call) if c
            )
            yield name, (opened | alone, alone)
    for frame, paths in picture.paths.items():
        closed = {path[-1] for path in paths}
        rest = frozenset(call for call in opened if closed.isdisjoint(scopes_of(call)))
        alone = frozenset(call for path in paths for call in path[:-1])
        yield picture.frame_ids[frame], (rest, alone)
