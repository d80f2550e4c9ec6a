"""The reproduction script, with its epochs cut short."""

import numpy as np

from models import bp_networks, hand_derived
from scripts import reproduce


def test_it_reports_every_experiment(tmp_path, monkeypatch, capsys):
    for network in bp_networks.SigmoidNetwork.__subclasses__():
        monkeypatch.setattr(network, "settings", network.settings._replace(epochs=3))
    monkeypatch.setattr(reproduce, "SEEDS", 2)
    reproduce.main(["--out", str(tmp_path)])
    printed = capsys.readouterr().out
    for words in ("missing-derivative", "zero", "update-order", "one-hot", "f1-score", "rising"):
        assert words in printed
    assert "iris, published rule: W3" in (tmp_path / "weights.txt").read_text()
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_freezing_two_layers_is_the_published_iris_rule():
    rng, model = np.random.default_rng(0), bp_networks.IrisNetwork()
    model.settings = model.settings._replace(epochs=4)
    rows, net = reproduce.Rows(rng.random((6, 5)), rng.random((6, 3))), model.state_dict()
    for row in [*range(6)] * 4:
        hand_derived.published_iris_step(net, rows.x[[row]], rows.y[[row]], model.settings.lr)
    model.W1.requires_grad = model.W2.requires_grad = False
    reproduce.train(model, rows)
    for name, weight in model.state_dict().items():
        np.testing.assert_allclose(weight, net[name], rtol=0, atol=1e-12)
