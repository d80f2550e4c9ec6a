"""A run as one HTML page that needs no network and runs no script."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from ... import charts, nn
from ...viz.draw import draw
from ..forecast.trend import Detrended
from ..model import scoring
from ..model.run import Run
from ..prepare.encoding import Categorical
from ..select.ensemble import Ensemble
from ..text import as_text, printable

REPORT, HELD_OUT, FIGURES = "report.html", "held-out.csv", "report-figures"  # in a run's folder
_MOST_CLASSES, _MOST_BARS, _MOST_WEIGHTS, _MOST_ROWS, _MOST_SAMPLES = 30, 25, 20_000, 200, 300
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; }
h2 { font-size: 1.2rem; margin-top: 2rem; border-bottom: 1px solid #d8dee6; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #e8ecf1; }
th:first-child, td:first-child { text-align: left; }
figure { display: inline-block; vertical-align: top; margin: .5rem 1.5rem .5rem 0;
         max-width: 100%; }
figcaption { font-weight: 600; }
svg { max-width: 100%; height: auto; overflow: visible; }
pre { background: #f3f5f8; padding: .8rem; white-space: pre-wrap; }
summary { cursor: pointer; }
"""


class Figure(NamedTuple):
    name: str  # of its own file
    caption: str
    svg: str


Parts = Iterator[str | Figure]


def report(run: Run, commands: Mapping[str, str]) -> tuple[str, list[Figure]]:
    """The page, and the figures that are in it. `commands` repeat the run, by shell."""
    task = "forecast" if run.predictor.lags else run.data.task
    title = f"{', '.join(run.data.targets)}: {task} from {run.data.source}"
    sections: dict[str, Iterable[str | Figure]] = {
        "Scores": [
            _table(run.score_table()),
            _tag(
                "p",
                "But for the training line, each score comes from rows that its model was not "
                "trained on. The linear baseline is ridge or logistic regression on the same rows "
                "and inputs.",
            ),
        ],
        "What was read and decided": ["<ul>", *(_tag("li", note) for note in run.notes), "</ul>"],
        "Training": _training(run),
        "Held-out rows": [*_outcomes(run), *_predictions(run)],
        "Input importance": _importance(run),
        "Network": _network(run),
        "Weights": _weights(run),
        "To repeat this run": [
            _tag("p", f"In {shell}:") + _tag("pre", line) for shell, line in commands.items()
        ],
    }
    page: list[str | Figure] = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", title),
        f"<style>{_STYLE}</style>",
        _tag("h1", title),
    ]
    for heading, parts in sections.items():
        if body := list(parts):
            page += [_tag("h2", heading), *body]
    html = (part if isinstance(part, str) else _figure(part) for part in page)
    return "\n".join([*html, "</html>\n"]), [part for part in page if isinstance(part, Figure)]


def _tag(name: str, text: str) -> str:
    """An element that holds text. All of a user's words pass through here or through a chart."""
    return f"<{name}>{escape(printable(text))}</{name}>"


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [
        "<tr>" + "".join(_tag("td" if index else "th", cell) for cell in row) + "</tr>"
        for index, row in enumerate(rows)
    ]
    return '<div class="table"><table>' + "\n".join(lines) + "</table></div>"


def _figure(figure: Figure) -> str:
    return f"<figure>{_tag('figcaption', figure.caption)}{figure.svg}</figure>"


def _training(run: Run) -> Parts:
    history = run.trained.history
    yield _tag("p", f"Back end: {history.backend}. The held-out rows played no part here.")
    if history.best_epoch is None:
        yield _tag("p", f"The weights are those of the last epoch, {len(history.loss):,}.")
    else:
        yield _tag(
            "p",
            f"Validation loss was lowest at epoch {history.best_epoch + 1:,}. The loss curves are "
            "means over folds of the training rows, for the first kind of network named above.",
        )
    series = {"loss": (history.loss, history.validation_loss)}
    for name, values in history.metrics.items():
        series[name] = values, history.validation_metrics.get(name, [])
    for name, (training, validation) in series.items():
        if len(training):
            lines = {"training": training, "validation": validation}
            chart = charts.curves(lines, name, history.best_epoch if name == "loss" else None)
            yield Figure(name.replace(" ", "-"), name.capitalize(), charts.svg(chart))


def _outcomes(run: Run) -> Parts:
    yield from map(_table, run.class_tables())
    for number, outcome in enumerate(run.outcomes, 1):
        name, suffix = outcome.actual.name, f"-{number}" if len(run.outcomes) > 1 else ""
        yield _by_sample(run, outcome, f"by-sample{suffix}")
        if run.data.task == "regression":
            actual, predicted = outcome.actual.to_numpy(), outcome.predicted.to_numpy()
            svg = charts.svg(charts.predicted_against_actual(actual, predicted))
            yield Figure(f"against-actual{suffix}", f"{name}: predicted against actual", svg)
            svg = charts.svg(charts.residuals(actual, predicted))
            yield Figure(f"residuals{suffix}", f"{name}: residuals", svg)
            continue
        labels, *codes = outcome.class_codes()
        sizes = np.bincount(codes[0], minlength=len(labels))
        shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES])
        chart = charts.confusion(confusion_matrix(*codes, labels=shown), [labels[k] for k in shown])
        part = f" of the {_MOST_CLASSES} largest classes" if len(labels) > _MOST_CLASSES else ""
        yield Figure(f"confusion{suffix}", f"{name}: confusion matrix{part}", charts.svg(chart))


def _by_sample(run: Run, outcome: scoring.Outcome, file: str) -> Figure:
    both = pd.DataFrame({"actual": outcome.actual, "predicted": outcome.predicted})
    both = (both if run.predictor.lags else both.sort_index()).tail(_MOST_SAMPLES)
    places = pd.Series(range(1, len(outcome.actual) + 1), name="sample").tail(len(both))
    if run.dates is not None:
        places = run.dates[both.index]
    chart = charts.by_sample(places.to_numpy(), *both.to_numpy().T, str(places.name))
    part = f", the last {len(both)}" if len(both) < len(outcome.actual) else ""
    return Figure(file, f"{outcome.actual.name}: by sample{part}", charts.svg(chart))


def _predictions(run: Run) -> Parts:
    def shown(cell: Any) -> str:
        return as_text(float(f"{cell:.7g}") if isinstance(cell, float) else cell)

    table = run.held_out()
    rows = [list(map(shown, row)) for row in table.head(_MOST_ROWS).itertuples(index=False)]
    part = f"the first {len(rows)} of " if len(rows) < len(table) else ""
    title = f"Predictions for {part}{len(table):,} rows, from {HELD_OUT}"
    yield _folded(title, _table([list(table), *rows]))


def _importance(run: Run) -> Parts:
    rows, which = (run.data.frame, "training") if run.test is None else (run.test, "held-out")
    falls = scoring.importance(run.predictor, rows, run.seed).head(_MOST_BARS)
    if falls.empty:
        yield _tag("p", f"It takes two held-out rows, and {scoring.MAX_RANKED} inputs at most.")
        return
    name = "accuracy" if run.data.task == "classification" else "R²"
    chart = charts.bars(list(falls.index), list(falls), f"fall in {name}")
    caption = f"How far the {which} {name} falls when one column is shuffled"
    yield Figure("importance", caption, charts.svg(chart))


def _network(run: Run) -> Parts:
    network, inputs = run.trained.model, run.predictor.input_labels
    if isinstance(run.predictor.network, Detrended):
        yield _tag("p", "It reads and gives each column that has a trend as a change from lag 1.")
    if isinstance(network, Ensemble):
        which = f"Member 1 of {len(network.members)}" if network.members[1:] else "The network"
        yield _tag("p", f"{which}, on the inputs as they are encoded for it.")
        network = network.members[0]
        inputs = [str(k + 1) for k in range(network.sizes[0])]
    try:
        picture = draw(network, inputs=inputs, outputs=run.predictor.output_labels)
        yield Figure("network", "", picture.inline_svg())
    except ValueError as error:  # no reason to lose a trained network
        yield _tag("p", f"This network cannot be drawn: {error}")


def _weights(run: Run) -> Iterator[str]:
    predictor = run.predictor
    yield _tag("p", "The network takes each number as (value − mean) / scale.")
    scaling = [
        [column.name, *(f"{value:.6g}" for value in (column.mean, column.scale))]
        for column in [*predictor.inputs, *predictor.targets]
        if not isinstance(column, Categorical)
    ]
    if scaling:
        yield _folded("Scaling", _table([["column", "mean", "scale"], *scaling]))
    if isinstance(predictor.network, Ensemble | Detrended):
        yield _tag("p", "To see all the weights, export the model to a .md file.")
        return
    state, room = predictor.network.state_dict(), _MOST_WEIGHTS
    dense = isinstance(predictor.network, nn.MLP)
    last_layer = len(predictor.network.modules()) - 2  # an MLP is one of its own modules
    for index, (name, array) in enumerate(state.items()):
        title = f"{name}, of shape {array.shape}"
        if array.size > room:
            yield _tag("p", f"{title}, is too large to show here. It is in the saved model.")
            continue
        room -= array.size
        matrix = array.reshape(len(array) if array.ndim else 1, -1)
        down, across = ([str(k + 1) for k in range(size)] for size in matrix.shape)
        if dense and index == 0:
            across = predictor.input_labels
        if dense and name.startswith(f"{last_layer}."):
            down = predictor.output_labels
        rows = [[unit, *(f"{w:.5g}" for w in row)] for unit, row in zip(down, matrix, strict=True)]
        yield _folded(title, _table([["", *across], *rows]))


def _folded(title: str, html: str) -> str:
    return f"<details>{_tag('summary', title)}{html}</details>"
