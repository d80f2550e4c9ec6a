"""The textbook picture of a dense network: neurons, and a line for each weight."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .dense_layers import Layer, reuse_weights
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
from .example import Example
from .numbers import fresh_gradients
from .step_text import number

_BIAS, _GAP = "bias", "gap"  # what a column holds besides the numbers of its neurons
_MOST_NEURONS = 12  # in a hidden layer; labelled layers may have twice as many
_MOST_WRITTEN = 7  # lines into a neuron, or neurons in a layer, whose weights are written out
_ROW, _COLUMN, _RADIUS = 32, 170, 11  # in points
_WORKED_RADIUS, _LINE = 33, 17  # of a neuron that holds numbers; the height of a weight's label
_BACKING = {"shape": "box", "style": "filled", "color": WHITE, "margin": "0.05,0"}
_BACKING |= {"width": "0", "height": "0"}


class NetworkPicture:
    """With an example, it is a worked step: each neuron shows its numbers."""

    def __init__(
        self,
        layers: list[Layer],
        inputs: Sequence[object] | None,
        outputs: Sequence[object] | None,
        example: Example | None,
    ) -> None:
        self.layers, self._example = layers, example
        self._sizes = [len(layers[0].weight), *(layer.weight.shape[1] for layer in layers)]
        last = len(layers)
        self._names = {
            0: _names(inputs, self._sizes[0], "input"),
            last: _names(outputs, self._sizes[-1], "output"),
        }
        labelled = {0: inputs is not None, last: outputs is not None}
        self._columns = [
            _rows(size, _MOST_NEURONS * (2 if labelled.get(i) else 1))
            for i, size in enumerate(self._sizes)
        ]
        for column, layer in zip(self._columns, layers, strict=False):
            if layer.bias is not None:
                column.append(_BIAS)
        self._numbers = [] if example is None else _worked(layers, example)

        tallest = max(map(len, self._columns))
        self._writes_weights = example is not None and tallest <= _MOST_WRITTEN
        self._radius = _RADIUS if example is None else _WORKED_RADIUS
        self._row = _ROW + 2 * (self._radius - _RADIUS)
        # Steep lines are hard to follow.
        self._spacing = max(_COLUMN + 2 * (self._radius - _RADIUS), tallest * self._row * 0.35)
        if self._writes_weights:
            self._row = max(self._row, _LINE * (tallest + 1))
            self._spacing = max(self._spacing, (self._radius + 32) * (tallest + 1))
        self._top = (tallest - 1) * self._row / 2

    def diagram(self) -> Diagram:
        diagram = Diagram.blank(
            layout="neato", inputscale="72", splines="line", outputorder="edgesfirst"
        )
        diagram.node_attr.update(shape="plain")
        diagram.edge_attr.update(dir="none")
        for column in range(len(self._columns)):
            self._add_neurons(diagram, column)
        values = np.concatenate([np.ravel(a) for a in _arrays(self.layers)])
        largest = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0
        for column in range(len(self.layers)):
            self._add_weights(diagram, column, largest)
        lines = [_key(largest, broken=not np.isfinite(values).all()), *self._notes()]
        middle = len(self.layers) * self._spacing / 2
        _place(diagram, "key", middle, -self._top - self._radius - 25 - 10 * len(lines), *lines)
        return diagram

    def _position(self, column: int, neuron: int | str) -> np.ndarray:
        rows = self._columns[column]
        y = ((len(rows) - 1) / 2 - rows.index(neuron)) * self._row
        return np.array([column * self._spacing, y])

    def _add_neurons(self, diagram: Diagram, i: int) -> None:
        title = _title(i, self._sizes, self.layers)
        _place(diagram, f"title{i}", i * self._spacing, self._top + self._radius + 33, *title)
        shown = [neuron for neuron in self._columns[i] if isinstance(neuron, int)]
        names = {j: self._name(i, j) for j in shown if i in self._names}
        width = width_of(label(*itertools.chain(*names.values()))) if names else 0
        for neuron in self._columns[i]:
            x, y = self._position(i, neuron)
            name = f"n{i}_{neuron}"
            if neuron == _GAP:
                for dot in range(3):  # drawn, since few fonts have a vertical ellipsis
                    _place(diagram, f"{name}{dot}", x, y + 7 - 7 * dot, shape="point", width=".035")
            elif isinstance(neuron, str):
                attributes = _neuron("square", 0.8 * _RADIUS, WHITE)
                _place(diagram, name, x, y, text("1", 11, GREY), **attributes)
            else:
                attributes = _neuron("circle", self._radius, "#dfe5ec" if names else WHITE)
                lines = self._numbers_in(i, neuron)
                _place(diagram, name, x, y, *lines, **attributes, **{"class": f"column{i}"})
                if names:
                    side = "left" if i else "right"
                    rows = (cell(line, width=width, align=side) for line in names[neuron])
                    x += (width / 2 + self._radius + 6) * (1 if i else -1)
                    _place(diagram, f"name{i}_{neuron}", x, y, table(*rows))

    def _add_weights(self, diagram: Diagram, i: int, largest: float) -> None:
        layer = self.layers[i]
        starts = [neuron for neuron in self._columns[i] if neuron != _GAP]
        ends = [neuron for neuron in self._columns[i + 1] if isinstance(neuron, int)]
        for start, end in itertools.product(starts, ends):
            row: Any = layer.bias if isinstance(start, str) else layer.weight[start]
            attributes = _line(float(row[end]) / largest) | {"class": f"weight to-column{i + 1}"}
            diagram.edge(f"n{i}_{start}", f"n{i + 1}_{end}", **attributes)
            if self._writes_weights:
                # This far along their lines, the labels of a layer are evenly spaced.
                near, far = self._position(i + 1, end), self._position(i, start)
                x, y = near + (far - near) / (max(map(len, self._columns)) + 1)
                words = text(number(row[end], 3), 10)
                _place(diagram, f"w{i}_{start}_{end}", x, y, words, **_BACKING)

    def _numbers_in(self, column: int, neuron: int) -> list[str]:
        numbers = self._numbers[column] if self._numbers else {}
        colours = {"z": GREY, "a": INK, "δ": VERMILION}
        lines = []
        for symbol, array in numbers.items():
            digits = 4 if abs(array[neuron]) >= 1e-3 else 2
            lines.append(text(f"{symbol} {number(array[neuron], digits)}", 10, colours[symbol]))
        return lines

    def _name(self, column: int, neuron: int) -> list[str]:
        lines = [text(self._names[column][neuron], 13)]
        target = None if self._example is None else self._example.target
        if column and target is not None and target.size == self._sizes[-1]:
            lines.append(text(f"target {number(target.numpy().flat[neuron])}", 10, GREY))
        elif column and target is not None and target.tolist() == [neuron]:
            lines.append(text("target", 10, GREY))
        return lines

    def _notes(self) -> list[str]:
        if self._example is None:
            return []
        notes = ["z is the weighted sum, and a the activation."]
        if self._example.loss is not None:
            notes[0] = f"Loss L = {number(self._example.loss.item())}. {notes[0]} δ = ∂L/∂z."
            notes.append("A weight's gradient is a at its left end × δ at its right end.")
            if reuse_weights(self.layers, self._example.loss):
                notes.append("A weight that is used more than once gets the sum over its uses.")
        return [text(note, 11) for note in notes]


def _worked(layers: list[Layer], example: Example) -> list[dict[str, np.ndarray]]:
    """The numbers of each column, by their symbols."""
    gradients = {} if example.loss is None else fresh_gradients([example.loss])
    activations = [*(layer.inputs for layer in layers), example.outputs[0].numpy().ravel()]
    columns = [{"a": activations[0]}]
    for layer, a in zip(layers, activations[1:], strict=True):
        z = layer.inputs @ layer.weight + (0 if layer.bias is None else layer.bias)
        delta = {"δ": gradients[layer.product].ravel()} if layer.product in gradients else {}
        columns.append({"z": z, "a": a, **delta})
    return columns


def _place(diagram: Diagram, name: str, x: float, y: float, *lines: str, **attributes: str) -> None:
    markup = f"<{table(*map(cell, lines), padding=0)}>" if lines else ""
    diagram.node(name, markup, pos=f"{x:g},{y:g}!", **attributes)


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


def _rows(size: int, most: int) -> list[int | str]:
    """The neurons to show, with a gap where some are left out."""
    if size <= most:
        return list(range(size))
    each_end = (most - 1) // 2
    return [*range(each_end), _GAP, *range(size - each_end, size)]


def _title(column: int, sizes: list[int], layers: list[Layer]) -> list[str]:
    if column == 0:
        title, steps = "Input", layers[0].first
    else:
        hidden = f"Hidden {column}" if len(layers) > 2 else "Hidden"
        title = "Output" if column == len(layers) else hidden
        steps = layers[column - 1].then or ["linear"]
    done = ", ".join(steps)
    facts = [f"{sizes[column]:,}", done if len(done) <= 24 else f"{len(steps)} ops"]
    return [text(title, 13, bold=True), text(" · ".join(filter(None, facts)), 11, GREY)]


def _neuron(shape: str, radius: float, fill: str) -> dict[str, str]:
    attributes = {"shape": shape, "fixedsize": "shape", "width": f"{2 * radius / 72:.3f}"}
    return {**attributes, "style": "filled", "color": INK, "fillcolor": fill}


def _line(share: float) -> dict[str, str]:
    """How to draw a weight, given as a share of the largest."""
    if not np.isfinite(share):
        return {"color": INK, "style": "dashed"}
    colour, opacity = _colour_and_opacity(share)
    width = 0.4 + 2.5 * abs(share)
    return {"color": f"{colour}{round(255 * opacity):02x}", "penwidth": f"{width:.2f}"}


def _colour_and_opacity(share: float) -> tuple[str, float]:
    """A colour and an opacity, which rises fast because a trained layer has few large weights."""
    opacity = 0.15 + 0.8 * abs(share) ** 0.6
    if share == 0:
        return GREY, opacity
    return (BLUE if share > 0 else VERMILION), opacity


def _key(largest: float, broken: bool) -> str:
    swatches = [
        cell(bgcolor=mix(WHITE, *_colour_and_opacity(step / 5)), width=14) for step in range(-5, 6)
    ]
    low = cell(text(f"weight  −{largest:.3g} ", 10, GREY))
    high = cell(text(f" +{largest:.3g}", 10, GREY))
    note = cell(text("    dashed: not finite", 10, GREY)) if broken else ""
    return table(low + "".join(swatches) + high + note, padding=0)
