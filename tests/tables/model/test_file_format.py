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

# Never regenerate these files: they stand for the models that users have saved.
FIXTURE = Path(__file__).parents[1] / "format-1.safetensors"
ENSEMBLE = FIXTURE.with_stem("format-2")
ROWS = pd.DataFrame({"温度": [20, 35, None, -1], "site": ["north", "SOUTH", "east", "north"]})
CUSTOM = """
from tinygrad_bp import nn
def build(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 5), nn.Tanh(), nn.Dropout(0.1), nn.Linear(5, outputs))
"""


def test_format_1_means_what_the_docs_say():
    about, weights = read_metadata(FIXTURE), safetensors.numpy.load_file(FIXTURE)
    (heat, _), (target,) = about["inputs"], about["targets"]
    scaled = (np.array([20, 35, heat["fill"], heat["fill"]]) - heat["mean"]) / heat["scale"]
    x = np.c_[scaled, [1, 0, 0, 1], [0, 1, 0, 0]]
    hidden = np.tanh(x @ weights["0.weight"].T + weights["0.bias"])
    expected = (hidden @ weights["2.weight"][0] + weights["2.bias"]) * target["scale"]
    answers = tb.load_predictor(FIXTURE).predict(ROWS)
    np.testing.assert_allclose(answers["prediction"], expected + target["mean"], rtol=1e-12)
    assert list(answers["grade"][:2]) == [2, 3]


def test_format_1_is_migrated_and_saved_again_as_format_2(tmp_path):
    old = tb.load_predictor(FIXTURE)
    assert (old.inputs[0].decimal, old.inputs[0].day_first) == ("", None)
    tb.save_predictor(old, tmp_path / "m")
    with safetensors.safe_open(tmp_path / "m", "np") as file:
        assert json.loads(file.metadata()["tinygrad_bp"])["format"] == 2
    assert tb.load_predictor(tmp_path / "m").predict(ROWS).equals(old.predict(ROWS))
    (tmp_path / "m").write_bytes(edited(FIXTURE, format=1, remark="format 1 let any key be"))
    assert tb.load_predictor(tmp_path / "m").predict(ROWS).equals(old.predict(ROWS))


def test_format_2_means_what_the_docs_say():
    about, tensors = read_metadata(ENSEMBLE), safetensors.numpy.load_file(ENSEMBLE)
    # The training table had decimal commas and the day first, and -1 marked a gap.
    rows = {"剂量": ["1,250", "-1"], "day": ["02/03/2024", "01/09/2024"], "site": ["south", "east"]}
    dose, day, _ = about["inputs"]
    doses = (np.array([1.25, dose["fill"]]) - dose["mean"]) / dose["scale"]
    days = np.array(["2024-03-02", "2024-09-01"], "datetime64[D]").astype(float)
    x = np.c_[doses, (days - day["mean"]) / day["scale"], [0, 0], [1, 0]]
    functions = {"linear": lambda z: z, "asinh": np.arcsinh, "ramp": lambda z: np.clip(z, 0, 1)}
    functions |= {"relu": lambda z: np.maximum(z, 0), "tanh": np.tanh}

    def features(prefix, curve):
        source, origin, width = (tensors[prefix + key] for key in ("source", "origin", "width"))
        return functions[curve]((x[:, source] - origin) / width)

    def layer(prefix, h):
        return h @ tensors[prefix + "weight"].T + tensors[prefix + "bias"]

    expected = 0
    for k, member in enumerate(about["architecture"]["members"]):
        name = member["encoder"]
        curves = enumerate(about["architecture"]["encoders"][name])
        h = np.hstack([features(f"encoders.{name}.{i}.", curve) for i, curve in curves])
        h = functions[member["activation"]](layer(f"members.{k}.0.", h))
        odds = np.exp(layer(f"members.{k}.2.", h))
        expected += member["share"] * odds / odds.sum(axis=1, keepdims=True)
    answers = tb.load_predictor(ENSEMBLE).predict(pd.DataFrame(rows))
    np.testing.assert_allclose(answers.filter(like="probability"), expected, rtol=1e-12)


def test_an_ensemble_is_written_as_its_sample_was(tmp_path):
    tb.save_predictor(tb.load_predictor(ENSEMBLE), tmp_path / "m")
    files = [tmp_path / "m", ENSEMBLE]
    np.testing.assert_equal(*map(safetensors.numpy.load_file, files))
    new, old = (read_metadata(file) | {"probe": "rounded by the CPU"} for file in files)
    for column in old["inputs"][:2]:
        column["unit"] = ""  # a key that came after the sample
    assert new == old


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


def edited(file=FIXTURE, tensors=None, **changes):
    metadata = {"tinygrad_bp": json.dumps(read_metadata(file) | changes)}
    return safetensors.numpy.save(safetensors.numpy.load_file(file) | (tensors or {}), metadata)


def with_first_member(**changes):
    architecture = read_metadata(ENSEMBLE)["architecture"]
    architecture["members"][0] |= changes
    return edited(ENSEMBLE, architecture=architecture)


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
        (lambda: edited(format=3), "format '3'.*newer release"),
        (lambda: edited(ENSEMBLE, later=1), "has 'later'.*newer release"),
        (lambda: with_first_member(share=0.9), "damaged.*shares"),
        (lambda: with_first_member(encoder="unskewed"), "damaged.*sizes"),
        (lambda: with_first_member(encoder="other"), "damaged"),
        (lambda: edited(ENSEMBLE, {"encoders.binned.0.source": np.array([4])}), "impossible"),
        (lambda: edited(ENSEMBLE, {"encoders.binned.0.width": np.zeros(1)}), "impossible"),
        (lambda: edited(ENSEMBLE, {"encoders.binned.0.width": np.ones(1)}), "not those"),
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
