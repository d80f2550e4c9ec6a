"""A run as one HTML page that needs no network and runs no script."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from ... import charts, nn
from ...viz.draw import draw
from ..model import scoring
from ..model.run import Run
from ..prepare.encoding import Categorical
from ..select.ensemble import Ensemble
from ..text import printable

_MOST_CLASSES, _MOST_BARS, _MOST_WEIGHTS = 30, 25, 20_000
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


def report_html(run: Run, command: str | None = None) -> str:
    title = f"{', '.join(run.data.targets)}: {run.data.task} from {run.data.source}"
    sections: dict[str, Iterable[str]] = {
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
        "Held-out rows": _outcomes(run),
        "Input importance": _importance(run),
        "Network": _network(run),
        "Weights": _weights(run),
        "To repeat this run": [_tag("pre", command)] if command else [],
    }
    page = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", title),
        f"<style>{_STYLE}</style>",
        _tag("h1", title),
    ]
    for heading, parts in sections.items():
        if body := list(parts):
            page += [_tag("h2", heading), *body]
    return "\n".join([*page, "</html>\n"])


def _tag(name: str, text: str) -> str:
    """An element that holds text. All of a user's words pass through here or through a chart."""
    return f"<{name}>{escape(printable(text))}</{name}>"


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [
        "<tr>" + "".join(_tag("td" if index else "th", cell) for cell in row) + "</tr>"
        for index, row in enumerate(rows)
    ]
    return '<div class="table"><table>' + "\n".join(lines) + "</table></div>"


def _figure(caption: str, chart: Figure) -> str:
    return f"<figure>{_tag('figcaption', caption)}{charts.svg(chart)}</figure>"


def _training(run: Run) -> Iterator[str]:
    history = run.trained.history
    yield _tag("p", f"Back end: {history.backend}. The held-out rows played no part here.")
    series = {"loss": (history.loss, history.validation_loss)}
    for name, values in history.metrics.items():
        series[name] = values, history.validation_metrics.get(name, [])
    for name, (training, validation) in series.items():
        if len(training):
            lines = {"training": training, "validation": validation}
            yield _figure(name.capitalize(), charts.curves(lines, name))


def _outcomes(run: Run) -> Iterator[str]:
    yield from map(_table, run.class_tables())
    for outcome in run.outcomes:
        name = outcome.actual.name
        if run.data.task == "regression":
            actual, predicted = outcome.actual.to_numpy(), outcome.predicted.to_numpy()
            chart = charts.predicted_against_actual(actual, predicted)
            yield _figure(f"{name}: predicted against actual", chart)
            yield _figure(f"{name}: residuals", charts.residuals(actual, predicted))
            continue
        labels, *codes = outcome.class_codes()
        sizes = np.bincount(codes[0], minlength=len(labels))
        shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES])
        chart = charts.confusion(confusion_matrix(*codes, labels=shown), [labels[k] for k in shown])
        part = f" of the {_MOST_CLASSES} largest classes" if len(labels) > _MOST_CLASSES else ""
        yield _figure(f"{name}: confusion matrix{part}", chart)


def _importance(run: Run) -> Iterator[str]:
    rows, which = (run.data.frame, "training") if run.test is None else (run.test, "held-out")
    falls = scoring.importance(run.predictor, rows, run.seed).head(_MOST_BARS)
    if falls.empty:
        yield _tag("p", f"It takes two held-out rows, and {scoring.MAX_RANKED} inputs at most.")
        return
    name = "accuracy" if run.data.task == "classification" else "R²"
    chart = charts.bars(list(falls.index), list(falls), f"fall in {name}")
    yield _figure(f"How far the {which} {name} falls when one column is shuffled", chart)


def _network(run: Run) -> Iterator[str]:
    network, inputs = run.predictor.network, run.predictor.input_labels
    if isinstance(network, Ensemble):
        which = f"Member 1 of {len(network.members)}" if network.members[1:] else "The network"
        yield _tag("p", f"{which}, on the inputs as they are encoded for it.")
        network = network.members[0]
        inputs = [str(k + 1) for k in range(network.sizes[0])]
    try:
        picture = draw(network, inputs=inputs, outputs=run.predictor.output_labels)
        yield f"<figure>{picture.inline_svg()}</figure>"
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
    if isinstance(predictor.network, Ensemble):
        yield _tag("p", "To see every member's weights, export the model to a .md file.")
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
