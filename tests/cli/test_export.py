"""`tinygrad-bp export`, from a trained model to its files."""

import io
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

from tests.tables.export.cases import assert_same
from tinygrad_bp.cli import main

IRIS = "data/iris.csv"


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("iris")
    options = "--hidden", 4, "--activation", "tanh", "--trainer", "adam", "--epochs", 20
    assert run("train", IRIS, *options, "--out", folder).exit_code == 0
    return folder


def test_a_trained_model_runs_in_onnxruntime(saved, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    path = tmp_path / "iris.onnx"
    assert run("export", saved, "--out", path).exit_code == 0
    expected = pd.read_csv(io.StringIO(run("predict", saved, IRIS).stdout))
    feeds = {"numbers": expected.iloc[:, :4].to_numpy()}
    labels, shares, _ = onnxruntime.InferenceSession(path).run(None, feeds)
    assert_same(labels, expected["prediction"])
    assert_same(shares, expected.filter(like="probability"))


@pytest.mark.parametrize(("name", "again"), [("iris.onnx", 0), ("iris.XLSX", 2), ("iris.md", 2)])
def test_only_an_earlier_onnx_export_is_overwritten(saved, name, again, tmp_path):
    path = tmp_path / name
    assert [run("export", saved, "--out", path).exit_code for _ in range(2)] == [0, again]
    path.write_bytes(mine := b"My notes\n")
    refused = run("export", saved, "--out", path)
    assert (refused.exit_code, path.read_bytes()) == (2, mine)
    assert "--force" in refused.stderr
    assert run("export", saved, "--out", path, "--force").exit_code == 0
    assert path.read_bytes() != mine


def test_bad_requests_get_one_message(saved, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "tinygrad_bp.tables.export.onnx_file", raising=False)
    for model, name, message in [
        (saved, "iris.pdf", "end it in .onnx, .xlsx, .md"),
        (saved, "iris.onnx", "pip install onnx"),
        (saved, "nowhere/iris.md", "cannot write"),
        (IRIS, "iris.md", "not a saved model"),
    ]:
        result = run("export", model, "--out", tmp_path / name)
        assert result.exit_code == 2
        assert message in result.stderr
    assert not list(tmp_path.iterdir())
