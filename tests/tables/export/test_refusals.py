"""What a format cannot express is refused by name, and nothing is written."""

import numpy as np
import pytest

from tests.tables.export.cases import PRICE, mlp, predictor_of
from tinygrad_bp import nn
from tinygrad_bp.tables.export import export_predictor
from tinygrad_bp.tables.export.translation import network_steps
from tinygrad_bp.tables.prepare.encoding import Categorical

BEYOND = {
    "mixes rows, in its sum": lambda z: z - z.mean(0),
    "mixes rows, in its slice": lambda z: z[::-1],
    "mixes rows, in its matmul": lambda z: z @ z.T @ z,
    "uses reshape": lambda z: z.reshape(4, -1).T,
    "treats each row differently": lambda z: z * np.arange(len(z))[:, None],
    "turns a row into a matrix": lambda z: z.reshape(-1, 2, 2).max(2),
    "uses arctan": np.arctan,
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


def test_a_layer_may_be_as_wide_as_the_trace_is_long():
    steps = network_steps(predictor_of(mlp(1009, 1010)))
    assert [step.width for step in steps] == [14, 1009, 1009, 1010, 1010, 1]
