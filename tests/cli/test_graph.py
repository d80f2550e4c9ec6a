from pathlib import Path

import pytest
from click.testing import CliRunner

from tinygrad_bp.cli import main
from tinygrad_bp.staging import loop

ROOT = Path(__file__).parents[2]
RESIDUAL = ROOT / "models" / "residual_mlp.py"


def invoke(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def trained(folder, *options):
    table = ROOT / "data" / "iris.csv"
    briefly = "--trainer", "adam", "--epochs", 1, "--lr", 0.01, "--weight-decay", 0
    with pytest.MonkeyPatch.context() as patch:  # compiling would take longer than the epoch
        patch.setattr(loop, "native_program", lambda *_: None)
        result = invoke("train", table, "--out", folder, *briefly, *options)
    assert result.exit_code == 0, result.output
    return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("run"), "--hidden", 4, "--activation", "tanh")


def test_a_saved_model_is_drawn_with_its_columns_and_classes(saved, tmp_path):
    assert invoke("graph", saved, "--out", tmp_path / "a.svg").exit_code == 0
    svg = (tmp_path / "a.svg").read_text("utf-8")
    assert all(words in svg for words in ("petal width", "virginica", "4 · tanh"))
    assert invoke("graph", saved / "model.safetensors").stdout == svg
    assert ">0.weight<" in invoke("graph", saved, "--depth", 2).stdout


def test_it_writes_a_page(saved, tmp_path):
    for source, words in (saved, "virginica"), (RESIDUAL, "Block"):
        assert invoke("graph", source, "--out", tmp_path / "page.html").exit_code == 0
        page = (tmp_path / "page.html").read_text("utf-8")
        assert page.startswith("<!doctype html>") and words in page and "Backward" in page


def test_a_model_file_is_built_and_drawn():
    result = invoke("graph", RESIDUAL, "--inputs", 7, "--outputs", 2, "--depth", 1)
    assert "(1, 7)" in result.stdout and "(1, 2)" in result.stdout
    assert result.stdout.count(">Block<") == 2 and "untrained" in result.stderr


def test_a_saved_custom_model_needs_its_file(tmp_path):
    trained(tmp_path, "--model", RESIDUAL)
    assert "--model" in invoke("graph", tmp_path).stderr
    assert ">layernorm<" in invoke("graph", tmp_path, "--model", RESIDUAL).stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["{saved}", "--out", "a.gif"], ".svg, .png"),
        (["{saved}", "--out", "missing/a.svg"], "cannot write"),
        (["{saved}", "--inputs", "3"], "for a Python file"),
        (["nothing.safetensors"], "no saved model"),
        (["nothing.py"], "no model file"),
    ],
)
def test_bad_input_gets_one_message(saved, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    result = invoke("graph", *(word.format(saved=saved) for word in words))
    assert result.exit_code == 2 and message in result.stderr
    assert len(result.stderr.splitlines()) == 1 and not list(tmp_path.iterdir())
