"""What a format cannot express is refused by name, and nothing is written."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.tables.export.cases import PRICE, mlp, predictor_of
from tinygrad_bp import nn
from tinygrad_bp.tables.export import export_predictor
from tinygrad_bp.tables.prepare.encoding import Categorical

relu6 = tb.primitive(lambda x: np.clip(x, 0, 6), lambda g, out, x: g * (out == x), name="relu")
BEYOND = {
    "mixes rows( by a mean)?": lambda z: z - z.mean(0),
    "mixes rows( by a slice)?": lambda z: z[::-1],
    "mixes rows( by a product)?": lambda z: z @ z.T @ z,
    "mixes rows( by a reshape)?": lambda z: z.reshape(4, -1).T,
    "uses the custom op relu": relu6,
    "uses scan": lambda z: tb.scan(lambda h, _: (h.tanh(), None), z, length=2)[0],
    "treats each row differently": lambda z: z * np.arange(len(z))[:, None],
    "turns a row into a matrix": lambda z: z.reshape(-1, 2, 2).max(2),
    "uses arctan": np.arctan,
    "uses ndtr": nn.GELU("none"),
    "not finite": lambda z: np.minimum(z, np.inf),
    "cannot be traced": lambda z: z if z.sum() > 0 else -z,
}


@pytest.mark.parametrize("reason", BEYOND)
def test_a_network_beyond_the_formats(reason, tmp_path):
    def build(inputs, _outputs):
        return nn.Sequential(nn.Linear(inputs, 4), BEYOND[reason], lambda z: z[:, :1])

    with pytest.raises(ValueError, match=f"cannot be exported.*{reason}"):
        export_predictor(predictor_of(build), tmp_path / "model.md")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".xlsx", ".md"])
def test_too_many_weights_to_spell_out(suffix, tmp_path):
    with pytest.raises(ValueError, match=r"limit .* is 1,000,000; export to \.onnx"):
        export_predictor(predictor_of(mlp(1000, 1000)), tmp_path / f"model{suffix}")


def test_a_layer_wider_than_a_sheet(tmp_path):
    predictor = predictor_of(mlp(), [PRICE], [Categorical("code", list(map(str, range(17_000))))])
    with pytest.raises(ValueError, match="17,000 units"):
        export_predictor(predictor, tmp_path / "model.xlsx")
