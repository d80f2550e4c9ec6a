"""Small losses as users write them, on synthetic data. Each takes its leaves from a Leaves."""

import numpy as np
from scipy import special

import tinygrad_bp as tb
from tinygrad_bp import nn


class Leaves(dict):
    """Named Tensors that are made when they are first asked for."""

    def __init__(self):
        self.rng, self.draws = np.random.default_rng(0), {}

    def _get(self, name, draw, requires_grad=False):
        if name not in self:
            self[name], self.draws[name] = tb.Tensor(draw(), requires_grad, name=name), draw
        return self[name]

    def weight(self, name, *shape):
        return self._get(name, lambda: self.rng.normal(size=shape), True)

    def data(self, name, *shape):
        return self._get(name, lambda: self.rng.random(shape))

    def labels(self, classes, *shape, name="labels"):
        return self._get(name, lambda: self.rng.integers(classes, size=shape))

    def one_hot(self, rows, classes):
        return self._get("y", lambda: np.eye(classes)[self.rng.integers(classes, size=rows)])

    def dense(self, x, number, width):
        weight = self.weight(f"W{number}", x.shape[-1], width)
        return x @ weight + self.weight(f"b{number}", width)

    def fresh(self):
        return {name: draw() for name, draw in self.draws.items()}


def mlp(activation, loss):
    return lambda v: loss(v, v.dense(activation(v.dense(v.data("x", 6, 5), 1, 4)), 2, 3))


def by_hand_softmax(z):
    odds = np.exp(z - z.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def by_hand_bce(v, z):
    p, y = 1 / (1 + np.exp(-z)), v.data("y", 6, 3)
    return -(y * np.log(p) + (1 - y) * np.log(1 - p)).mean()


def by_hand_huber(v, z):
    error = z - v.data("y", 6, 3)
    return np.where(abs(error) < 1, error**2 / 2, abs(error) - 0.5).sum()


def against_y(loss, **options):
    return lambda v, z: loss(z, v.data("y", 6, 3), **options)


def against_labels(loss, **options):
    return lambda v, z: loss(z, v.labels(3, 6), **options)


ACTIVATIONS = {
    **{f.__name__: f for f in (nn.sigmoid, nn.tanh, nn.relu, nn.leaky_relu, nn.elu, nn.silu)},
    **{f.__name__: f for f in (nn.gelu, nn.softplus, nn.softmax, np.sin)},
    "maximum": lambda z: np.maximum(z, 0),
    "where": lambda z: np.where(z > 0, z, 0.1 * z),
    "mask": lambda z: z * (z > 0),
    "clip": lambda z: np.clip(z, -1, 1),
    "logaddexp": lambda z: np.logaddexp(0, z),
    "straight_through": lambda z: z + (np.sign(z) - z).detach(),
    "layer_norm": nn.LayerNorm(4, elementwise_affine=False),
    "unit_length": lambda z: z / np.linalg.norm(z, axis=1, keepdims=True),
}
LOSSES = {
    "mse": against_y(nn.mse_loss),
    "l1": against_y(nn.l1_loss),
    "huber": against_y(nn.huber_loss),
    "narrow_huber": against_y(nn.huber_loss, delta=0.3),
    "by_hand_huber": by_hand_huber,
    "bce_with_logits": against_y(nn.binary_cross_entropy_with_logits),
    "bce": lambda v, z: nn.binary_cross_entropy(z.sigmoid(), v.data("y", 6, 3)),
    "by_hand_bce": by_hand_bce,
    "cross_entropy": against_labels(nn.cross_entropy),
    "smoothed": against_labels(nn.cross_entropy, label_smoothing=0.1),
    "ignoring": against_labels(nn.cross_entropy, ignore_index=1),
    "nll": lambda v, z: nn.nll_loss(nn.log_softmax(z), v.labels(3, 6)),
    "one_hot": lambda v, z: nn.cross_entropy(z, v.one_hot(6, 3)),
    "any_targets": lambda v, z: -(v.data("y", 6, 3) * nn.softmax(z).log()).sum(),
    "by_hand": lambda v, z: -np.log(by_hand_softmax(z)[np.arange(6), v.labels(3, 6)]).mean(),
    "logsumexp": lambda v, z: (nn.logsumexp(z, 1) - (z * v.one_hot(6, 3)).sum(1)).mean(),
    "hinge": lambda v, z: (1 - z * v.data("y", 6, 3)).relu().mean(),
    "largest": lambda v, z: z.max(1).sum() + z[np.arange(6), z.argmin(1)].sum(),
}


def decay(v):
    return NETWORKS["tanh"](v) + 0.01 * (v["W1"] ** 2).sum()


def columns(v):
    a1 = np.tanh(v.weight("W1", 4, 5) @ v.data("x", 5) + v.weight("b1", 4))
    return ((v.weight("W2", 3, 4) @ a1 - v.data("y", 3)) ** 2).sum() / 2


def neuron(v):
    return ((v.weight("w") * v.data("x") + v.weight("b")).sigmoid() - v.data("y")) ** 2 / 2


def tied(v):
    x, w = v.data("x", 6, 5), v.weight("W", 5, 3)
    return ((np.tanh(x @ w) @ w.T - x) ** 2).sum() / 2


def residual(v):
    h = np.tanh(v.dense(v.data("x", 6, 5), 1, 4))
    for number in 2, 3:
        h = h + v.dense(h, number, 4).relu()
    return nn.mse_loss(v.dense(h, 4, 1), v.data("y", 6, 1))


def rnn(v):
    h = v.data("h0", 6, 4)
    for x in v.data("x", 3, 6, 5):
        h = np.tanh(x @ v.weight("U", 5, 4) + h @ v.weight("W", 4, 4))
    return nn.mse_loss(h, v.data("y", 6, 4))


def lstm(v):
    gates = v.dense(v.data("x", 6, 5), 1, 8)
    admit, forget, new, emit = np.split(gates, 4, axis=1)
    cell = forget.sigmoid() * v.data("c", 6, 2) + admit.sigmoid() * new.tanh()
    return nn.mse_loss(emit.sigmoid() * cell.tanh(), v.data("y", 6, 2))


def attention(v, *batch):
    q, k, value = (v.data("x", *batch, 6, 5) @ v.weight(f"W{part}", 5, 4) for part in "qkv")
    return nn.mse_loss(nn.scaled_dot_product_attention(q, k, value), v.data("y", *batch, 6, 4))


def embedding(v):
    rows = v.weight("E", 7, 4)[v.labels(7, 6, 2, name="words")].mean(1)
    return nn.cross_entropy(rows @ v["E"].T, v.labels(7, 6))


def convolution(v):
    layers = nn.Sequential(nn.Conv2d(1, 3, 2, bias=False, seed=0), nn.ReLU(), nn.MaxPool2d(2))
    maps = nn.functional_call(
        layers, {"0.weight": v.weight("K", 3, 1, 2, 2)}, v.data("x", 2, 1, 5, 5)
    )
    return (maps**2).sum()


def gaussian(v):
    root, y = v.weight("A", 3, 3), v.data("y", 3)
    covariance = root @ root.T + v.data("R", 3, 3) / 10
    return y @ np.linalg.solve(covariance, y) + np.log(np.linalg.inv(covariance) ** 2).sum()


NETWORKS = {name: mlp(f, LOSSES["mse"]) for name, f in ACTIVATIONS.items()}
NETWORKS |= {name: mlp(np.tanh, loss) for name, loss in LOSSES.items()}
NETWORKS |= {f.__name__: f for f in (decay, columns, neuron, tied, residual, rnn, lstm)}
NETWORKS |= {f.__name__: f for f in (attention, embedding, convolution, gaussian)}
NETWORKS["batched_attention"] = lambda v: attention(v, 2)
# NumPy has no erf, so this one has formulas but no code.
EXACT_GELU = mlp(lambda z: z * special.ndtr(z), LOSSES["mse"])
