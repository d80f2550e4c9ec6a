import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import tinygrad_bp as tb
from tinygrad_bp.tables.model.file_format import read_metadata

# Never regenerate this file: it stands for the models that users have saved.
FIXTURE = Path(__file__).parents[1] / "format-1.safetensors"
ROWS = pd.DataFrame({"温度": [20, 35, None, -1], "site": ["north", "SOUTH", "east", None]})
CUSTOM = """
from tinygrad_bp import nn
def build(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 5), nn.Tanh(), nn.Dropout(0.1), nn.Linear(5, outputs))
"""


def test_format_1_means_what_the_docs_say():
    about, weights = read_metadata(FIXTURE), safetensors.numpy.load_file(FIXTURE)
    (heat, _), (target,) = about["inputs"], about["targets"]
    scaled = (np.array([20, 35, heat["fill"], heat["fill"]]) - heat["mean"]) / heat["scale"]
    x = np.c_[scaled, [1, 0, 0, 0], [0, 1, 0, 0]]
    hidden = np.tanh(x @ weights["0.weight"].T + weights["0.bias"])
    expected = (hidden @ weights["2.weight"][0] + weights["2.bias"]) * target["scale"]
    answers = tb.load_predictor(FIXTURE).predict(ROWS)
    np.testing.assert_allclose(answers["prediction"], expected + target["mean"], rtol=1e-12)
    assert list(answers["grade"][:2]) == [2, 3]


def test_a_new_process_predicts_exactly_the_same(tmp_path):
    predictor = tb.train_table("data/iris.csv", hidden=(7, 5), trainer="adam", epochs=5).predictor
    before = predictor.predict("data/iris.csv").to_csv(lineterminator="\n")
    tb.save_predictor(predictor, tmp_path / "m")
    code = (
        "import sys, tinygrad_bp as tb; answers = tb.load_predictor(sys.argv[1])"
        ".predict('data/iris.csv'); print(answers.to_csv(lineterminator='\\n'), end='')"
    )
    after = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m"], text=True)
    assert after == before


def edited(**changes):
    metadata = {"tinygrad_bp": json.dumps(read_metadata(FIXTURE) | changes)}
    return safetensors.numpy.save(safetensors.numpy.load_file(FIXTURE), metadata)


def mlp(sizes, activation="tanh"):
    return {"kind": "mlp", "sizes": sizes, "activation": activation, "dtype": "float64"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "cut short"),
        (lambda: FIXTURE.read_bytes()[:100], "cut short"),
        (lambda: FIXTURE.read_bytes()[:-1], "cut short"),
        (lambda: FIXTURE.read_bytes()[:-40] + bytes(40), "damaged"),
        (lambda: pickle.dumps({"weights": [1]}), "not a saved model"),
        (lambda: safetensors.numpy.save({"w": np.ones(2)}), "not a tinygrad-bp model"),
        (lambda: edited(format=2), "format '2'.*upgrade"),
        (lambda: edited(inputs=[{"kind": "code"}]), "damaged"),
        (lambda: edited(targets=None), "damaged"),
        (lambda: edited(architecture=mlp([3, 10**12, 1])), "damaged"),
        (lambda: edited(architecture=mlp([3, 4, 1], "relu")), "damaged"),
    ],
)
def test_a_truncated_or_foreign_file_is_refused(tmp_path, make, message):
    (tmp_path / "m").write_bytes(make())
    with pytest.raises(ValueError, match=message):
        tb.load_predictor(tmp_path / "m")


def test_a_custom_network_needs_its_own_file_again(tmp_path):
    source, saved = tmp_path / "net.py", tmp_path / "m"
    source.write_text(CUSTOM)
    predictor, twin = (tb.train_table("data/iris.csv", model=source, epochs=3) for _ in "12")
    before = predictor.predictor.predict("data/iris.csv")
    assert twin.predictor.predict("data/iris.csv").equals(before)
    tb.save_predictor(predictor.predictor, saved)
    assert tb.load_predictor(saved, source).predict("data/iris.csv").equals(before)
    with pytest.raises(ValueError, match="--model"):
        tb.load_predictor(saved)
    for old, new in [("Tanh", "ReLU"), ("5", "6")]:
        source.write_text(CUSTOM.replace(old, new))
        with pytest.raises(ValueError, match="does not build the network"):
            tb.load_predictor(saved, source)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "defines no function build"),
        ("def build(", "SyntaxError"),
        ("def build(i, o):\n    return missing", "line 2: NameError"),
        ("def build(i, o):\n    return 1", "not an nn.Module"),
        (CUSTOM.replace("5, outputs", "5, 9"), r"into \(3, 9\), but this table needs \(3, 3\)"),
    ],
)
def test_a_faulty_model_file_is_named(tmp_path, code, message):
    (tmp_path / "net.py").write_text(code)
    with pytest.raises((ValueError, TypeError), match=message):
        tb.train_table("data/iris.csv", model=tmp_path / "net.py")


def test_a_model_file_imports_the_files_beside_it(tmp_path):
    (tmp_path / "my_blocks.py").write_text(CUSTOM)
    (tmp_path / "net.py").write_text("from my_blocks import build")
    search_path = list(sys.path)
    run = tb.train_table("data/iris.csv", model=tmp_path / "net.py", epochs=1)
    assert run.predictor.network[0].weight.shape == (5, 4) and sys.path == search_path
