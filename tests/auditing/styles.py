"""One network in several coding styles, each with a mistake that can be planted at any layer.

Every style returns the arguments of `audit`, and the names of each layer's matrix and bias.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Plan:
    sizes: tuple = (3, 4, 4, 2)
    hidden: str = "sigmoid"
    output: str = "sigmoid"  # with squared error, as is "linear"; "softmax" has cross-entropy
    rows: int = 4
    bug: str | None = None
    at: int = 1  # the layer, from 0
    factor: float = 1.0  # on every gradient
    input_scale: float = 1.0
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.x = self.input_scale * rng.normal(size=(self.rows, self.sizes[0]))
        self.y = np.eye(self.sizes[-1])[rng.integers(0, self.sizes[-1], self.rows)]
        self.w = [rng.normal(size=shape) for shape in itertools.pairwise(self.sizes)]
        self.b = [np.zeros(size) for size in self.sizes[1:]]
        self.layers = range(len(self.w))
        self.kinds = [self.hidden] * (len(self.w) - 1) + [self.output]

    def has(self, bug, layer):
        return self.bug == bug and self.at == layer

    def slope(self, layer, z, a):
        kind = self.kinds[layer]
        if self.has("missing-derivative", layer) or kind in ("linear", "softmax"):
            return 1.0
        if self.has("slope of z", layer):
            a = z
        if self.has("slope of a", layer):
            a = activate(kind, a)
        return {"sigmoid": a * (1 - a), "tanh": 1 - a * a, "relu": 1.0 * (z > 0)}[kind]

    def spoil(self, layer, gradient):
        if self.has("transposed", layer):
            return self.factor * gradient.T
        if self.has("one element", layer):
            gradient = np.where(np.arange(gradient.size).reshape(gradient.shape) == 1, 0, gradient)
        factors = {"zero": 0, "sign": -1, "scale": 3} if layer == self.at else {}
        return self.factor * factors.get(self.bug, 1) * gradient

    def loss(self, p):
        if self.output == "softmax":
            return -np.sum(self.y * np.log(p + 1e-9))
        return np.sum((p - self.y) ** 2) / 2

    def update(self, ws, bs, zs, activations, lr):
        """Backprop on arrays, in place."""
        error = activations[-1] - self.y
        for i in reversed(self.layers):
            delta = error * self.slope(i, zs[i], activations[i + 1])
            error = delta @ (ws[i] if self.has("no transpose", i) else ws[i].T)
            ws[i] -= lr * self.spoil(i, activations[i].T @ delta)
            bs[i] -= lr * self.factor * delta.sum(1 if self.has("bias axis", i) else 0)
            if self.has("update-order", i):
                error = delta @ ws[i].T


def activate(kind, z):
    if kind == "softmax":
        odds = np.exp(z - np.max(z, axis=1, keepdims=True))
        return odds / np.sum(odds, axis=1, keepdims=True)
    if kind == "sigmoid":
        return 1 / (1 + np.exp(-z))
    return np.tanh(z) if kind == "tanh" else np.maximum(0, z) if kind == "relu" else z


def dict_of_arrays(plan, product=np.matmul, finish=lambda loss: loss):
    names = [(f"W{i + 1}", f"b{i + 1}") for i in plan.layers]
    net = {}
    for (w, b), i in zip(names, plan.layers, strict=True):
        net[w], net[b] = plan.w[i], plan.b[i]

    def forward(net):
        zs, activations = [], [plan.x * 1]
        for (w, b), kind in zip(names, plan.kinds, strict=True):
            zs.append(product(activations[-1], net[w]) + net[b])
            activations.append(activate(kind, zs[-1]))
        return zs, activations

    def step(net, lr):
        plan.update([net[w] for w, _ in names], [net[b] for _, b in names], *forward(net), lr)

    return net, lambda net: finish(plan.loss(forward(net)[1][-1])), step, names


def dot_method(plan):
    return dict_of_arrays(plan, product=lambda a, w: a.dot(w))


def float_loss(plan):
    return dict_of_arrays(plan, finish=lambda loss: float(loss))


class Dense:
    """Keeps its weight as (outputs, inputs), and caches what backward needs."""

    def __init__(self, w, b, kind):
        self.b, self.w, self.kind = b, w.T.copy(), kind

    def __call__(self, x):
        self.x = x
        self.z = np.dot(x, self.w.T) + self.b
        self.a = activate(self.kind, self.z)
        return self.a


def layer_objects(plan):
    class Net:
        def __init__(self):
            self.layers = list(map(Dense, plan.w, plan.b, plan.kinds))
            self.losses, self.rate = [0.5, 0.4], 0.1

        def loss(self):
            x = plan.x
            for layer in self.layers:
                x = layer(x)
            return plan.loss(x)

        def backward(self, lr):  # relies on an earlier forward pass
            ws, bs, zs = zip(*[(d.w.T, d.b, d.z) for d in self.layers], strict=True)
            plan.update(list(ws), list(bs), zs, [plan.x] + [d.a for d in self.layers], lr)

    names = [(f"layers[{i}].w", f"layers[{i}].b") for i in plan.layers]
    return Net(), Net.loss, Net.backward, names


def listed_names(plan):
    return [(f"weights[{i}]", f"biases[{i}]") for i in plan.layers]


def buffers(plan):
    class Net:
        def __init__(self):
            self.weights, self.biases = plan.w, plan.b
            self.z = [np.empty((plan.rows, size)) * 0 for size in plan.sizes[1:]]
            self.a = [np.zeros((plan.rows, size)) for size in plan.sizes]

        def loss(self):
            self.a[0][:] = plan.x
            for i in plan.layers:
                np.dot(self.a[i], self.weights[i], out=self.z[i])
                self.z[i] += self.biases[i]
                self.a[i + 1][:] = activate(plan.kinds[i], self.z[i])
            return plan.loss(self.a[-1])

        def step(self, lr):
            self.loss()
            plan.update(self.weights, self.biases, self.z, self.a, lr)

    return Net(), Net.loss, Net.step, listed_names(plan)


def activate_list(kind, zs):
    if kind == "softmax":
        odds = [math.exp(z - max(zs)) for z in zs]
        return [odd / sum(odds) for odd in odds]
    if kind == "sigmoid":
        return [1.0 / (1.0 + math.exp(-z)) for z in zs]
    if kind == "tanh":
        return [math.tanh(z) for z in zs]
    return [z if kind == "linear" or z > 0 else 0.0 for z in zs]


def python_lists(plan):
    net = {"weights": [w.tolist() for w in plan.w], "biases": [[0] * len(b) for b in plan.b]}

    def forward(net, row):
        zs, activations = [], [row]
        for w, b, kind in zip(net["weights"], net["biases"], plan.kinds, strict=True):
            sums = list(b)
            for i, j in itertools.product(range(len(w)), range(len(b))):
                sums[j] += activations[-1][i] * w[i][j]
            zs.append(sums)
            activations.append(activate_list(kind, sums))
        return zs, activations

    def loss(net):
        total = 0.0
        for row, target in zip(plan.x.tolist(), plan.y.tolist(), strict=True):
            for p, y in zip(forward(net, row)[1][-1], target, strict=True):
                total += -y * math.log(p) if plan.output == "softmax" else 0.5 * (p - y) ** 2
        return total

    def step(net, lr):
        runs = zip(*[forward(net, row) for row in plan.x.tolist()], strict=True)
        zs, activations = ([np.array(a) for a in zip(*run, strict=True)] for run in runs)
        ws, bs = ([np.array(a, float) for a in net[key]] for key in ("weights", "biases"))
        plan.update(ws, bs, zs, activations, lr)
        net["weights"], net["biases"] = [w.tolist() for w in ws], [b.tolist() for b in bs]

    return net, loss, step, listed_names(plan)


STYLES = [dict_of_arrays, dot_method, float_loss, layer_objects, buffers, python_lists]
