"""Diagram: DOT text that renders itself in this process, and the labels that go into it."""

import functools
import html
import math
import os
import re
import sys
from pathlib import Path
from typing import Any

import graphviz
import pygraphviz

from ..files import replacing, suffix_of

SUFFIXES = (".svg", ".png", ".pdf", ".dot")

# Okabe and Ito's colours, which stay distinct under each common kind of colour blindness.
BLUE, VERMILION, GREEN = "#0072b2", "#d55e00", "#009e73"
INK, GREY, WHITE = "#1f2328", "#59636e", "#ffffff"

# These three have the same widths, so an SVG keeps its layout on another machine.
_FONTS = "Helvetica,Arial,Liberation Sans,sans-serif"
_LONGEST_TEXT = 80
# What XML or UTF-8 cannot hold, and the other control characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


class Diagram(graphviz.Digraph):
    """A Digraph whose `write`, `pipe`, `render` and Jupyter display need no `dot` program."""

    @classmethod
    def blank(cls, **attributes: str) -> "Diagram":
        font = {"fontname": _FONTS, "fontcolor": INK, "fontsize": "12"}
        return cls(
            graph_attr={**font, "pad": "0.15", "margin": "0", **attributes},
            node_attr=font,
            edge_attr=font,
        )

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save as SVG, PNG, PDF or DOT, as the suffix says."""
        suffix = suffix_of(path, SUFFIXES)
        with replacing(path) as scratch:
            scratch.write_bytes(self.source.encode() if suffix == ".dot" else self.pipe(suffix[1:]))

    def inline_svg(self) -> str:
        """An <svg> element to put in an HTML page."""
        svg = self.pipe("svg", encoding="utf-8")
        return svg[svg.index("<svg") :]

    def pipe(self, format: str | None = None, *, encoding: str | None = None, **_: Any) -> Any:
        format = format or self.format
        if f".{format}" not in SUFFIXES:
            raise ValueError(f"a diagram renders as svg, png, pdf or dot, not {format!r}")
        _load_fonts()
        if format in ("png", "pdf"):
            from ..fonts import fonts_for  # which loads matplotlib

            fonts_for(self.source)
        graph = pygraphviz.AGraph(string=self.source)
        if format == "png":  # sharp enough to print, and at most 6,000 pixels a side
            for key, default in (("dpi", "200"), ("size", "30")):
                graph.graph_attr[key] = self.graph_attr.get(key, default)
        data = graph.draw(format=format, prog="dot")
        return data if encoding is None else data.decode(encoding)

    def _render(
        self, engine: str, format: str, source: str, outfile: Path | None = None, **_: Any
    ) -> str:
        """Where `Digraph.render` would start the `dot` program."""
        path = os.fspath(outfile or f"{source}.{format}")
        self.write(path)
        return path


@functools.cache
def _load_fonts() -> None:
    """Let the bundled fontconfig read its settings unheard: it warns of each newer element."""
    if sys.__stderr__ is None:
        return
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            pygraphviz.AGraph(string="graph { a }").draw(format="svg", prog="dot")
        finally:
            os.dup2(stderr.fileno(), 2)


def text(words: object, size: float = 12, colour: str = INK, bold: bool = False) -> str:
    """Markup that shows `words` as they are. All text enters a diagram through here."""
    words = _UNPRINTABLE.sub(" ", str(words))
    if len(words) > _LONGEST_TEXT:
        words = words[: _LONGEST_TEXT - 1] + "…"
    # Graphviz expands \N and its kin even in markup, and refuses an empty element.
    markup = html.escape(words).replace("\\", "\\\\") or " "
    markup = f"<b>{markup}</b>" if bold else markup
    return f'<font point-size="{size}" color="{colour}">{markup}</font>'


def cell(markup: str = "", **attributes: object) -> str:
    settings = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<td{settings}>{markup}</td>"


def table(*rows: str, padding: int = 1) -> str:
    """Markup for rows of cells."""
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="{padding}">{body}</table>'


def label(*lines: str) -> str:
    """A Graphviz label: lines of markup, centred one above another."""
    return f"<{table(*map(cell, lines))}>"


def width_of(label: str) -> int:
    """How many points wide Graphviz will make a label."""
    ruler = Diagram.blank()
    ruler.node("ruler", label, shape="plain")
    laid_out = pygraphviz.AGraph(string=ruler.pipe("dot", encoding="utf-8"))
    return math.ceil(float(laid_out.get_node("ruler").attr["width"]) * 72)


def mix(start: str, end: str, share: float) -> str:
    """The colour that lies `share` of the way from one colour to another."""
    pairs = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex()
