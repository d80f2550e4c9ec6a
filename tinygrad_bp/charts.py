"""Charts of training and of its results, as matplotlib Figures, as files, and as SVG for a page."""

import functools
import io
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator

from .files import replacing, suffix_of
from .fonts import fonts_for

_BLUE, _ORANGE = "#0072b2", "#d55e00"  # apart for colour-blind readers too
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a column's name is a dollar
    "svg.fonttype": "none",  # the browser draws the text, in whatever script
    "svg.hashsalt": "tinygrad_bp",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "date.converter": "concise",
}
_MOST_POINTS = 1500
_LARGEST = 1e100  # the margin of a longer axis may overflow


class Chart(Figure):
    """A Figure that Jupyter shows although pyplot knows nothing of it."""

    def _repr_svg_(self) -> str:
        return svg(self)


def _chart(draw: Callable[..., None]) -> Callable[..., Figure]:
    """Turn a function that draws on axes into one that returns a new Figure."""

    @functools.wraps(draw)
    def chart(*args: Any, **options: Any) -> Figure:
        with matplotlib.rc_context(_STYLE):
            figure = Chart(figsize=(4.8, 3.2))
            draw(figure.subplots(), *args, **options)
        return figure

    return chart


def svg(figure: Figure) -> str:
    """A chart as an <svg> element."""
    text = io.StringIO()
    no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
    _render(figure, text, format="svg", metadata=no_metadata)
    return "<svg" + text.getvalue().partition("<svg")[2]


def write(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Save as SVG, PNG or PDF, as the suffix says."""
    suffix = suffix_of(path, (".svg", ".png", ".pdf"))
    with replacing(path) as scratch:
        if suffix == ".svg":
            scratch.write_text(svg(figure), "utf-8")
        else:
            _use_installed_fonts(figure)
            _render(figure, scratch, format=suffix[1:], dpi=200)


def _render(figure: Figure, file: Any, **options: Any) -> None:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # An SVG's viewer supplies the glyphs, and for other formats we have said what to install.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(file, bbox_inches="tight", **options)


def _use_installed_fonts(figure: Figure) -> None:
    """matplotlib falls back only on the fonts that it is told of."""
    texts = figure.findobj(Text)
    own = font_manager.findfont(font_manager.FontProperties())
    paths = fonts_for("".join(text.get_text() for text in texts), [own])
    for path in set(paths) - {own}:
        font_manager.fontManager.addfont(path)  # its cached list may be older than the font
    for text in texts:
        text.set_fontfamily([font_manager.get_font(path).family_name for path in [own, *paths]])


def _short(labels: Sequence[str]) -> list[str]:
    return [label if len(label) <= 28 else label[:27] + "…" for label in labels]


def progress(series: Mapping[str, Mapping[str, Sequence[float]]], best: int | None) -> Figure:
    """The curves of each quantity side by side, with a mark at the index of the best epoch."""
    columns = min(len(series), 3)
    rows = math.ceil(len(series) / columns)
    with matplotlib.rc_context(_STYLE):
        figure = Chart(figsize=(4.4 * columns, 3.2 * rows), layout="constrained")
        for place, (name, lines) in enumerate(series.items(), 1):
            _curves(figure.add_subplot(rows, columns, place), lines, name, best)
    return figure


def _curves(
    axes: Any, lines: Mapping[str, Sequence[float]], name: str, best: int | None = None
) -> None:
    """Up to two quantities by epoch, on a log scale if they span decades."""
    drawn = {label: np.array(values, float) for label, values in lines.items() if len(values)}
    for (label, values), colour in zip(drawn.items(), (_BLUE, _ORANGE), strict=False):
        epochs = np.arange(1, len(values) + 1)
        is_lost = ~(np.abs(values) <= _LARGEST)
        values[is_lost] = np.nan
        axes.plot(epochs, values, color=colour, label=label, marker="." if len(values) < 20 else "")
        if is_lost.any():  # a gap in the curve would be easy to miss
            top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            note = f"{label}: NaN or off the scale"
            axes.plot(epochs[is_lost], np.ones(is_lost.sum()), "x", color=colour, label=note, **top)
    if best is not None:
        axes.axvline(best + 1, color="grey", linestyle=":", label=f"best epoch: {best + 1}")
    every = np.concatenate(list(drawn.values()))
    every = every[~np.isnan(every)]
    if every.size and every.min() > 0 and every.max() > 30 * every.min():
        axes.set_yscale("log")
        if every.max() < 1000 * every.min():  # or a lone power of ten may be the only tick
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel=name)
    axes.legend(frameon=best is not None, edgecolor="none", framealpha=0.9)  # the mark is behind it


curves = _chart(_curves)


def _scatter(axes: Any, x: np.ndarray, y: np.ndarray) -> None:
    rows = np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS]
    axes.plot(x[rows], y[rows], "o", color=_BLUE, alpha=0.55, markersize=4, markeredgewidth=0)
    axes.locator_params(axis="x", nbins=6)


@_chart
def predicted_against_actual(axes: Any, actual: np.ndarray, predicted: np.ndarray) -> None:
    ends = [actual.min(), actual.max()]
    axes.plot(ends, ends, color="grey", linewidth=1)
    _scatter(axes, actual, predicted)
    axes.set(xlabel="actual", ylabel="predicted")


@_chart
def by_sample(
    axes: Any, places: np.ndarray, actual: np.ndarray, predicted: np.ndarray, name: str
) -> None:
    """Amounts as two lines, or labels as two kinds of mark."""
    axes.figure.set_size_inches(10.4, 3)
    solid, dashed = "-", "--"
    size = 4 if len(places) <= 100 else 2
    if actual.dtype == object:
        labels, codes = np.unique([actual, predicted], return_inverse=True)
        actual, predicted = codes.reshape(2, -1)
        solid, dashed, size = "", "", 2 * size
        step = 1 + len(labels) // 15
        axes.set_yticks(range(0, len(labels), step), _short(list(labels[::step])))
    style = {"markersize": size, "linewidth": 1, "markerfacecolor": "none"}
    axes.plot(places, actual, f"o{solid}", color=_BLUE, label="actual", **style)
    axes.plot(places, predicted, f"x{dashed}", color=_ORANGE, label="predicted", **style)
    if places.dtype.kind != "M" and not np.any(places % 1):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=name)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0)


@_chart
def residuals(axes: Any, actual: np.ndarray, predicted: np.ndarray) -> None:
    axes.axhline(0, color="grey", linewidth=1)
    _scatter(axes, predicted, actual - predicted)
    axes.set(xlabel="predicted", ylabel="actual − predicted")


@_chart
def confusion(axes: Any, counts: np.ndarray, labels: Sequence[str]) -> None:
    """Counts by actual class, down, and predicted class, across."""
    side = max(2.6, 0.36 * len(labels))
    axes.figure.set_size_inches(side, side)
    axes.pcolormesh(counts, cmap="Blues", vmin=0, edgecolors="white")
    for (row, column), count in np.ndenumerate(counts):
        if count:
            colour = "white" if count > counts.max() / 2 else "black"
            axes.text(column + 0.5, row + 0.5, count, ha="center", va="center", color=colour)
    middles = np.arange(len(labels)) + 0.5
    slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(middles, _short(labels), **(slant if max(map(len, labels)) > 2 else {}))
    axes.set_yticks(middles, _short(labels))
    axes.set(xlabel="predicted", ylabel="actual", ylim=(len(labels), 0))


@_chart
def bars(axes: Any, labels: Sequence[str], values: Sequence[float], name: str) -> None:
    axes.figure.set_size_inches(4.8, 0.6 + 0.26 * len(labels))
    axes.barh(range(len(labels)), values, color=_BLUE)
    axes.set_yticks(range(len(labels)), _short(labels))
    axes.xaxis.set_major_locator(MaxNLocator(nbins=6))
    axes.set(xlabel=name, ylim=(len(labels) - 0.5, -0.5))
