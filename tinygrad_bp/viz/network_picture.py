"""The textbook picture of a dense network: neurons, and a line for each weight."""

import itertools
from collections.abc import Sequence

import numpy as np

from .diagram import (
    BLUE,
    GREY,
    INK,
    VERMILION,
    WHITE,
    Diagram,
    cell,
    label,
    mix,
    table,
    text,
    width_of,
)
from .layers import Layer

_MOST_NEURONS = 12  # in a hidden layer; labelled layers may have twice as many
_ROW, _COLUMN, _RADIUS = 32, 170, 11  # in points


def draw_network(
    layers: list[Layer], inputs: Sequence[object] | None, outputs: Sequence[object] | None
) -> Diagram:
    sizes = [len(layers[0].weight), *(layer.weight.shape[1] for layer in layers)]
    last = len(layers)
    names = {0: _names(inputs, sizes[0], "input"), last: _names(outputs, sizes[-1], "output")}
    labelled = {0: inputs is not None, last: outputs is not None}
    rows = [_rows(n, _MOST_NEURONS * (2 if labelled.get(i) else 1)) for i, n in enumerate(sizes)]
    has_bias = [layer.bias is not None for layer in layers] + [False]
    heights = [len(column) + int(bias) for column, bias in zip(rows, has_bias, strict=True)]
    top = (max(heights) - 1) * _ROW / 2
    spacing = max(_COLUMN, top * 0.75)  # steep lines are hard to follow

    diagram = Diagram.blank(
        layout="neato", inputscale="72", splines="line", outputorder="edgesfirst"
    )
    diagram.node_attr.update(shape="plain")
    diagram.edge_attr.update(dir="none")

    def place(name: str, x: float, y: float, **look: str) -> None:
        diagram.node(name, pos=f"{x:g},{y:g}!", **look)

    for i, column in enumerate(rows):
        x, y = i * spacing, (heights[i] - 1) * _ROW / 2
        place(f"title{i}", x, top + 44, label=_title(i, sizes, layers))
        if i in names:
            texts = {j: text(names[i][j], 13) for j in column if j is not None}
            width = width_of(label(*texts.values()))
        for neuron in column:
            if neuron is None:
                for dot in range(3):  # drawn, since few fonts have a vertical ellipsis
                    place(f"gap{i}_{dot}", x, y + 7 - 7 * dot, shape="point", width="0.035")
            else:
                place(f"n{i}_{neuron}", x, y, **_circle("#dfe5ec" if i in names else WHITE))
                if i in names:
                    name = table(cell(texts[neuron], width=width, align="left" if i else "right"))
                    offset = (width / 2 + _RADIUS + 6) * (1 if i else -1)
                    place(f"name{i}_{neuron}", x + offset, y, label=f"<{name}>")
            y -= _ROW
        if has_bias[i]:
            place(f"n{i}_bias", x, y, **_circle(WHITE, text("1", 11, GREY), shape="square"))

    values = np.concatenate([np.ravel(a) for a in _arrays(layers)])
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0
    for i, layer in enumerate(layers):
        starts = {str(j): layer.weight[j] for j in rows[i] if j is not None}
        if layer.bias is not None:
            starts["bias"] = layer.bias
        for start, end in itertools.product(starts, rows[i + 1]):
            if end is not None:
                line = _line(float(starts[start][end]) / largest)
                diagram.edge(f"n{i}_{start}", f"n{i + 1}_{end}", **line)
    key = _key(largest, broken=not np.isfinite(values).all())
    place("key", last * spacing / 2, -top - 46, label=key)
    return diagram


def _arrays(layers: list[Layer]) -> list[np.ndarray]:
    return [a for layer in layers for a in (layer.weight, layer.bias) if a is not None]


def _names(given: Sequence[object] | None, size: int, kind: str) -> list[object]:
    if given is None:
        letter = "x" if kind == "input" else "y"
        return [f"{letter}{i + 1}" for i in range(size)] if size > 1 else [letter]
    names: list[object] = [given] if isinstance(given, str) else list(given)
    if len(names) != size:
        raise ValueError(f"the network has {size} {kind}s, but got {len(names)} {kind} labels")
    return names


def _rows(size: int, most: int) -> list[int | None]:
    """The neurons to show, with None where some are left out."""
    if size <= most:
        return list(range(size))
    each_end = (most - 1) // 2
    return [*range(each_end), None, *range(size - each_end, size)]


def _title(column: int, sizes: list[int], layers: list[Layer]) -> str:
    if column == 0:
        return label(text("Input", 13, bold=True), text(f"{sizes[0]:,}", 11, GREY))
    title = "Output" if column == len(layers) else "Hidden"
    if title == "Hidden" and len(layers) > 2:
        title += f" {column}"
    then = ", ".join(layers[column - 1].then) or "linear"
    if len(then) > 24:
        then = f"{len(layers[column - 1].then)} ops"
    return label(text(title, 13, bold=True), text(f"{sizes[column]:,} · {then}", 11, GREY))


def _circle(fill: str, markup: str = "", shape: str = "circle") -> dict[str, str]:
    width = _RADIUS * (2 if shape == "circle" else 1.6) / 72
    look = {"shape": shape, "fixedsize": "shape", "width": f"{width:.3f}", "style": "filled"}
    return {**look, "label": f"<{markup}>" if markup else "", "color": INK, "fillcolor": fill}


def _line(share: float) -> dict[str, str]:
    """How to draw a weight, given as a share of the largest."""
    if not np.isfinite(share):
        return {"color": INK, "style": "dashed"}
    colour, opacity = _ink(share)
    width = 0.4 + 2.5 * abs(share)
    return {"color": f"{colour}{round(255 * opacity):02x}", "penwidth": f"{width:.2f}"}


def _ink(share: float) -> tuple[str, float]:
    """A colour and an opacity, which rises fast because a trained layer has few large weights."""
    opacity = 0.15 + 0.8 * abs(share) ** 0.6
    if share == 0:
        return GREY, opacity
    return (BLUE if share > 0 else VERMILION), opacity


def _key(largest: float, broken: bool) -> str:
    swatches = [cell(bgcolor=mix(WHITE, *_ink(step / 5)), width=14) for step in range(-5, 6)]
    low, high = (
        cell(text(words, 10, GREY)) for words in (f"weight  −{largest:.3g} ", f" +{largest:.3g}")
    )
    note = cell(text("    dashed: not finite", 10, GREY)) if broken else ""
    return f"<{table(low + ''.join(swatches) + high + note, padding=0)}>"
