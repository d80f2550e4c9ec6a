"""Make the diagrams in docs/images: `python -m scripts.figures [FOLDER]`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import tinygrad_bp as tb
from models import bp_networks, hand_derived
from tinygrad_bp import nn, optim
from tinygrad_bp.viz.diagram import Diagram

ROOT = Path(__file__).parents[1]


def diagrams() -> dict[str, Diagram]:
    table = pd.read_csv(ROOT / "data" / "iris.csv")
    codes, species = pd.factorize(table.pop("species"))
    rows = ((table - table.mean()) / table.std()).to_numpy()
    x, labels = tb.Tensor(rows, name="x"), tb.Tensor(codes, name="labels")

    model = nn.MLP([4, 10, 6, 3], "tanh", seed=0)
    optimizer = optim.AdamW(model.parameters(), lr=0.02, weight_decay=0.1)
    tb.fit(model, rows, codes, loss=nn.cross_entropy, optimizer=optimizer, epochs=100)

    deep = nn.MLP([4, 8, 8, 8, 8, 3], "sigmoid", seed=0)
    dying = nn.MLP([4, 8, 8, 8, 3], "relu", seed=0)
    dying[2].bias.assign(-10.0)

    inputs, targets = bp_networks.with_ones(rows), np.eye(3)[codes]
    report = tb.audit(
        bp_networks.IrisNetwork().state_dict(),
        loss=lambda net: hand_derived.loss(net, inputs, targets),
        step=lambda net, lr: hand_derived.published_iris_step(net, inputs, targets, lr),
    )
    return {
        "network": tb.draw(model, inputs=table.columns, outputs=species),
        "neuron": one_neuron(),
        "graph": tb.draw(nn.cross_entropy(model(x), labels)),
        "vanishing": tb.draw(nn.cross_entropy(deep(x), labels), backward=True, depth=1),
        "dead": tb.draw(nn.cross_entropy(dying(x), labels), backward=True, depth=1),
        "audit": tb.draw(report),
    }


def one_neuron() -> Diagram:
    x, y = tb.Tensor([1.0, 2.0], name="x"), tb.Tensor(1.0, name="y")
    w = tb.Tensor([0.5, -1.0], requires_grad=True, name="w")
    b = tb.Tensor(0.3, requires_grad=True, name="b")
    p = (w @ x + b).sigmoid()
    loss = (p - y) ** 2
    p.name, loss.name = "p", "loss"
    return tb.draw(loss, backward=True)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, diagram in diagrams().items():
        diagram.write(folder / f"{name}.svg")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs" / "images")
