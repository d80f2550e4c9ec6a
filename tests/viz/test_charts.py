import warnings

import numpy as np
import pytest
from matplotlib import font_manager

import tinygrad_bp as tb
from tinygrad_bp import nn, optim
from tinygrad_bp.training.history import History

STARTS = {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF"}


def curves(axes):
    return {line.get_label(): list(line.get_ydata()) for line in axes.lines}


@pytest.fixture
def only_dejavu(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [font_manager.findfont("serif")])


def test_it_draws_the_loss_and_each_metric_and_marks_the_kept_epoch():
    x, y = np.random.default_rng(0).normal(size=(2, 20, 1))
    model = nn.MLP([1, 8, 1], seed=0)
    history = tb.fit(
        model,
        x,
        y,
        loss=nn.mse_loss,
        optimizer=optim.Adam(model.parameters(), 0.1),
        validation=0.3,
        metrics={"_cost in $ per $": nn.l1_loss},
        patience=3,
        backend="eager",
    )
    loss, metric = history.plot().axes
    assert (loss.get_ylabel(), metric.get_ylabel()) == ("loss", "_cost in $ per $")
    assert curves(loss)["training"] == history.loss
    assert curves(loss)["validation"] == history.validation_loss
    assert curves(metric)["validation"] == history.validation_metrics["_cost in $ per $"]
    for axes in loss, metric:
        assert axes.lines[-1].get_xdata()[0] == history.best_epoch + 1 < len(history.loss)
    assert "_cost in $ per $" in history.plot()._repr_svg_()  # what Jupyter calls


@pytest.mark.parametrize(
    ("loss", "validation", "marks"),
    [
        ([3, 1, 2], [], ["best epoch: 2"]),
        ([3, 1, 2], [np.nan, 5, 4], ["best epoch: 3"]),
        ([1], [], ["best epoch: 1"]),
        ([np.nan], [np.inf], []),
    ],
)
def test_without_patience_the_best_epoch_has_the_lowest_loss(loss, validation, marks):
    (axes,) = History("eager", loss, validation).plot().axes
    assert [label for label in curves(axes) if label.startswith("best")] == marks


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", STARTS)
def test_it_saves_by_suffix(suffix, tmp_path):
    History("eager", [100, 1, 0.01]).plot(tmp_path / f"a.{suffix}")
    assert (tmp_path / f"a.{suffix}").read_bytes().startswith(STARTS[suffix])


def test_what_cannot_be_plotted_is_named(tmp_path):
    with pytest.raises(ValueError, match="no epoch has run"):
        History("eager").plot()
    with pytest.raises(ValueError, match=r"\.svg, \.png, \.pdf"):
        History("eager", [1]).plot(tmp_path / "a.gif")


def chart(name, path):
    History("eager", [2, 1], metrics={name: [1, 2]}).plot(path)


def diagram(name, path):
    tb.draw(tb.Tensor(1.0, name=name), path)


@pytest.mark.parametrize("write", [chart, diagram])
@pytest.mark.parametrize(
    ("name", "suffix", "font"),
    [
        ("得分", "png", "Noto Sans CJK"),
        ("점수、", "pdf", "Noto Sans CJK"),
        ("अंक", "png", "Noto Sans Devanagari"),
        ("🧪", "pdf", "Noto Emoji"),
        ("得分", "svg", None),
        ("δ café", "png", None),
    ],
)
def test_missing_glyphs_name_a_font_to_install(write, name, suffix, font, only_dejavu, tmp_path):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)  # an older matplotlib's, of pyparsing
        write(name, tmp_path / f"a.{suffix}")
    assert [f"Install {font}," in str(w.message) for w in heard] == ([True] if font else [])
    assert (tmp_path / f"a.{suffix}").stat().st_size


def test_a_chart_falls_back_on_an_installed_font(monkeypatch, tmp_path):
    stix = font_manager.findfont("STIXGeneral")  # which comes with matplotlib
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [stix])
    chart("ⓐ", tmp_path / "a.pdf")
    assert b"STIXGeneral" in (tmp_path / "a.pdf").read_bytes()


@pytest.mark.parametrize("last", [np.nan, np.inf, 1.7e308])
def test_epochs_that_cannot_be_drawn_are_marked(last, tmp_path):
    history = History("eager", loss=[1.0, 1e90, last, last])
    (axes,) = history.plot(tmp_path / "history.png").axes
    marks = axes.get_lines()[1]
    assert "NaN or off the scale" in marks.get_label() and list(marks.get_xdata()) == [3, 4]
    assert axes.get_xlim()[1] >= 4 and axes.get_ylim()[1] >= 1e90
