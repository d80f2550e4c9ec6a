"""Make the pictures in docs/images: `python -m scripts.figures [FOLDER]`."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import tinygrad_bp as tb
from models import attention, bp_networks, hand_derived
from tinygrad_bp import nn, optim
from tinygrad_bp.training.history import History
from tinygrad_bp.viz.diagram import Diagram

ROOT = Path(__file__).parents[1]


def iris() -> tuple[np.ndarray, np.ndarray, pd.Index, pd.Index]:
    """The scaled rows, their classes, and the names of the columns and of the classes."""
    table = pd.read_csv(ROOT / "data" / "iris.csv")
    codes, species = pd.factorize(table.pop("species"))
    return ((table - table.mean()) / table.std()).to_numpy(), codes, table.columns, species


def diagrams() -> dict[str, Diagram]:
    rows, codes, columns, species = iris()
    x, labels = tb.Tensor(rows, name="x"), tb.Tensor(codes, name="labels")

    model = nn.MLP([4, 10, 6, 3], "tanh", seed=0)
    optimizer = optim.AdamW(model.parameters(), lr=0.02, weight_decay=0.1)
    tb.fit(model, rows, codes, loss=nn.cross_entropy, optimizer=optimizer, epochs=100)

    deep, dying = layers(nn.Sigmoid), layers(nn.ReLU)
    dying[1][0].bias.assign(-10.0)

    inputs, targets = bp_networks.with_ones(rows), np.eye(3)[codes]
    report = tb.audit(
        bp_networks.IrisNetwork().state_dict(),
        loss=lambda net: hand_derived.loss(net, inputs, targets),
        step=lambda net, lr: hand_derived.published_iris_step(net, inputs, targets, lr),
    )
    return {
        "network": tb.draw(model, inputs=columns, outputs=species),
        "gated": gated_network(),
        "neuron": one_neuron(),
        "graph": tb.draw(nn.cross_entropy(model(x), labels)),
        "vanishing": gradient_sizes(nn.cross_entropy(deep(x), labels)),
        "dead": gradient_sizes(nn.cross_entropy(dying(x), labels)),
        "audit": tb.draw(report),
        "worked": tb.draw(nn.MLP([2, 3, 2], seed=0), row=[0.5, -1.0], target=[1.0, 0.0]),
        "rnn": recurrent_network(),
        "blocks": transformer(),
    }


class Layer(nn.Sequential):
    """A Linear with its activation, which a picture can then show as one box."""


def layers(activation: type[nn.Module]) -> nn.Sequential:
    sizes, rng = itertools.pairwise([4, 8, 8, 8]), np.random.default_rng(0)
    hidden = (Layer(nn.Linear(*pair, seed=rng), activation()) for pair in sizes)
    return nn.Sequential(*hidden, nn.Linear(8, 3, seed=rng))


def gradient_sizes(loss: tb.Tensor) -> Diagram:
    return tb.draw(loss, backward=True, depth=1, values=False)


def one_neuron() -> Diagram:
    x, y = tb.Tensor([1.0, 2.0], name="x"), tb.Tensor(1.0, name="y")
    w = tb.Tensor([0.5, -1.0], requires_grad=True, name="w")
    b = tb.Tensor(0.3, requires_grad=True, name="b")
    p = (w @ x + b).sigmoid()
    loss = (p - y) ** 2
    p.name, loss.name = "p", "loss"
    return tb.draw(loss, backward=True)


class Gated(nn.Module):
    """The README's example."""

    def __init__(self) -> None:
        self.value, self.gate = nn.Linear(8, 4), nn.Linear(8, 4)

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        return self.value(x) * self.gate(x).sigmoid()


def gated_network() -> Diagram:
    return tb.draw(Gated()(tb.Tensor(np.ones((200, 8)), name="x")), depth=1)


def recurrent_network() -> Diagram:
    rng = np.random.default_rng(0)
    shapes = {"U": (3, 16), "W": (16, 16), "b": (16,), "V": (16, 2)}
    u, w, b, v = (
        tb.Tensor(rng.normal(0, 0.2, shape), requires_grad=True, name=name)
        for name, shape in shapes.items()
    )
    h = np.zeros((8, 16))
    for x in rng.normal(size=(40, 8, 3)):
        h = np.tanh(x @ u + h @ w + b)
    return tb.draw(nn.mse_loss(h @ v, tb.Tensor(np.ones((8, 2)), name="y")))


def transformer() -> Diagram:
    blocks = [attention.Block(16, 2) for _ in range(6)]
    model = nn.Sequential(nn.Embedding(10, 16), *blocks, nn.Linear(16, 10))
    return tb.draw(model, input_shape=(1, 8))


def history() -> History:
    rows, codes, _, _ = iris()
    model = nn.MLP([4, 16, 3], "tanh", seed=0)
    return tb.fit(
        model,
        rows,
        codes,
        loss=nn.cross_entropy,
        optimizer=optim.Adam(model.parameters(), lr=0.03),
        epochs=300,
        validation=0.3,
        metrics=["accuracy"],
        patience=30,
    )


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, diagram in diagrams().items():
        diagram.write(folder / f"{name}.svg")
    history().plot(folder / "history.svg")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs" / "images")
