"""onnxruntime gives what `predict` gives."""

import json

import numpy as np
import pytest

from tests.tables.export.cases import CASES, ROWS, assert_same, case, days
from tinygrad_bp.tables.export import export_predictor

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")


def run(path, rows):
    """The outputs by name, with the inputs laid out as the file's own metadata says."""
    session = onnxruntime.InferenceSession(path)
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    rows = rows.assign(**{name: days(rows[name]) for name in facts["dates"]})
    feeds = {
        "numbers": rows[facts["numbers"]].to_numpy(float),
        "text": rows[facts["text"]].fillna("").to_numpy(object),
    }
    outputs = session.run(None, {given.name: feeds[given.name] for given in session.get_inputs()})
    return dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))


@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_reproduces_predict(name, tmp_path):
    predictor, path = case(name), tmp_path / "model.onnx"
    export_predictor(predictor, path)
    for rows in (ROWS, ROWS[:1]):
        expected, outputs = predictor.predict(rows), run(path, rows)
        assert_same(outputs.pop("warning"), expected.pop("warning") != "")
        columns = [column for out in outputs.values() for column in out.reshape(len(rows), -1).T]
        for column, (_, wanted) in zip(columns, expected.items(), strict=True):
            is_blank = np.array([value in ("", -(2**63)) for value in column.tolist()])
            assert_same(np.where(is_blank, None, column), wanted)


def test_outputs_are_named_as_in_predict_and_take_any_number_of_rows(tmp_path):
    export_predictor(case("two classes"), path := tmp_path / "model.onnx")
    for count in (0, 5000):
        outputs = run(path, ROWS.iloc[np.arange(count) % len(ROWS)])
        assert {name: out.shape for name, out in outputs.items()} == {
            "prediction_stars": (count,),
            "probabilities_stars": (count, 3),
            "prediction_=species": (count,),
            "probabilities_=species": (count, 3),
            "warning": (count,),
        }
