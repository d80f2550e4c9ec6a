"""Synthetic programs in the styles that students write, each with mistakes that can be planted.

A mistake is one edit of the text. With it go the first fault, its verdict and words of its reason.
"""

import json
from typing import NamedTuple


class Planted(NamedTuple):
    old: str
    new: str
    weight: str
    verdict: str
    words: str = ""


class Style(NamedTuple):
    text: str
    weights: str
    mistakes: dict[str, Planted]
    suffix: str = ".py"

    def write(self, folder, mistake=None):
        text = self.text
        if mistake:
            old, new, *_ = self.mistakes[mistake]
            assert text.count(old) == 1
            text = text.replace(old, new)
        if "# main.py" in text:
            module, text = text.split("# main.py")
            (folder / "layers.py").write_text(module)
        path = folder / f"main{self.suffix}"
        path.write_text(notebook(text.split("# cell\n")) if self.suffix == ".ipynb" else text)
        return path


def notebook(cells):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"nbformat": 4, "cells": [{"cell_type": "markdown", "source": "#"}, *code]})


def no_slope(old, new, weight, words="lacks the slope"):
    return Planted(old, new, weight, "missing-derivative", words)


def frozen(old, weight, new="pass"):
    return Planted(old, new, weight, "zero", "never changes")


STYLES = {}

STYLES["bare loop with no rate"] = Style(
    """
import numpy as np
seen = np.random.rand(5, 3)
hoped = np.random.rand(5, 1)
lower, upper, lift = np.random.randn(3, 4), np.random.randn(4, 1), np.zeros(4)
for n in range(10**6):
    mid = 1 / (1 + np.exp(-(seen.dot(lower) + lift)))
    top = 1 / (1 + np.exp(-mid.dot(upper)))
    miss = hoped - top
    if n % 1000 == 0:
        print("Error: " + str(np.mean(np.abs(miss))))
    d2 = miss * top * (1 - top)
    d1 = d2.dot(upper.T) * mid * (1 - mid)
    upper += mid.T.dot(d2)
    lower += seen.T.dot(d1)
    lift += d1.sum(0)
""",
    "lower upper lift",
    {
        "slope": no_slope(" * mid * (1 - mid)", "", "lower"),
        "frozen bias": frozen("lift += d1.sum(0)", "lift"),
        "frozen first layer": frozen("lower += seen.T.dot(d1)", "lower"),
        "unused bias": Planted(" + lift)", ")", "lift", "unused"),
        "order": Planted("dot(upper.T)", "dot((upper + mid.T.dot(d2)).T)", "lower", "update-order"),
    },
)

STYLES["dicts passed between functions"] = Style(
    """
import numpy as np
def forward(X, p):
    A1 = np.tanh(np.dot(p["W1"], X) + p["b1"])
    return A1, 1 / (1 + np.exp(-(np.dot(p["W2"], A1) + p["b2"])))
def compute_cost(A2, Y):
    logs = np.multiply(np.log(A2), Y) + np.multiply(np.log(1 - A2), 1 - Y)
    return float(np.squeeze(-np.sum(logs) / Y.shape[1]))
def backward(p, A1, A2, X, Y):
    dZ2 = (A2 - Y) / X.shape[1]
    dZ1 = np.dot(p["W2"].T, dZ2) * (1 - np.power(A1, 2))
    return {"W1": dZ1 @ X.T, "b1": dZ1.sum(1, keepdims=True),
            "W2": dZ2 @ A1.T, "b2": dZ2.sum(1, keepdims=True)}
def model(X, Y, learning_rate=1.2):
    p = {"W1": np.random.randn(4, 2) * 0.01, "b1": np.zeros((4, 1)),
         "W2": np.random.randn(1, 4) * 0.01, "b2": np.zeros((1, 1))}
    for i in range(10000):
        A1, A2 = forward(X, p)
        cost = compute_cost(A2, Y)
        grads = backward(p, A1, A2, X, Y)
        p = {key: p[key] - learning_rate * grads[key] for key in p}
X = np.random.randn(2, 30)
model(X, (X[:1] * X[1:] > 0) * 1)
""",
    "p['W1'] p['b1'] p['W2'] p['b2']",
    {
        "slope of another": Planted(
            "(1 - np.power(A1, 2))", "A1 * (1 - A1)", "p['W1']", "wrong", "another activation"
        ),
        "mean for sum": Planted("dZ1.sum(1", "dZ1.mean(1", "p['b1']", "scale"),
        "no sum": Planted("dZ1.sum(1, keepdims=True)", "dZ1", "p['b1']", "wrong", "has shape"),
        "other loss": Planted(
            "(A2 - Y) /", "(A2 - Y) * A2 * (1 - A2) /", "p['W2']", "wrong", "of squared error"
        ),
    },
)

STYLES["layers in a module of their own"] = Style(
    """
import numpy as np
class Dense:
    def __init__(self, n, m):
        self.weights, self.bias = np.random.randn(m, n), np.random.randn(m, 1)
    def forward(self, x):
        self.x = x
        return self.weights @ x + self.bias
    def backward(self, g, rate):
        back = self.weights.T @ g
        self.weights -= rate * g @ self.x.T
        self.bias -= rate * g
        return back
class Tanh:
    def forward(self, x):
        self.x = x
        return np.tanh(x)
    def backward(self, g, rate):
        return g * (1 - np.tanh(self.x) ** 2)
# main.py
import numpy as np
from layers import Dense, Tanh
X = np.reshape([[0, 0], [0, 1], [1, 0], [1, 1]], (4, 2, 1))
Y = np.reshape([0, 1, 1, 0], (4, 1, 1))
net = [Dense(2, 3), Tanh(), Dense(3, 1), Tanh()]
def mse(y, out):
    return np.mean(np.power(y - out, 2))
for epoch in range(10000):
    error = 0
    for x, y in zip(X, Y):
        out = x
        for layer in net:
            out = layer.forward(out)
        error += mse(y, out)
        g = 2 * (out - y)
        for layer in reversed(net):
            g = layer.backward(g, 0.001)
""",
    "net[0].weights net[0].bias net[2].weights net[2].bias",
    {
        "order": Planted(
            "return back", "return self.weights.T @ g", "net[0].weights", "update-order"
        ),
        "sign": Planted("(out - y)", "(y - out)", "net[2].weights", "sign"),
        "frozen biases": frozen("self.bias -= rate * g", "net[2].bias"),
    },
)

STYLES["neurons as dicts"] = Style(
    """
from math import exp
from random import random
def fire(net, row):
    for layer in net:
        for n in layer:
            z = n["w"][-1] + sum(w * v for w, v in zip(n["w"][:-1], row))
            n["out"] = 1.0 / (1.0 + exp(-z))
        row = [n["out"] for n in layer]
    return row
def learn(net, row, wanted, pace):
    for j, n in enumerate(net[1]):
        n["delta"] = (wanted[j] - n["out"]) * n["out"] * (1 - n["out"])
    for j, n in enumerate(net[0]):
        blame = 0.0
        for above in net[1]:
            blame += above["w"][j] * above["delta"]
        n["delta"] = blame * n["out"] * (1 - n["out"])
    for layer, given in zip(net, [row[:-1], [n["out"] for n in net[0]]]):
        for n in layer:
            for j, v in enumerate([*given, 1]):
                n["w"][j] += pace * n["delta"] * v
table = [[random(), random(), i % 2] for i in range(10)]
net = [[{"w": [random() for _ in range(3)]} for _ in range(2)] for _ in range(2)]
for epoch in range(500):
    sum_error = 0
    for row in table:
        outs = fire(net, row)
        wanted = [0, 0]
        wanted[row[-1]] = 1
        sum_error += sum([(wanted[i] - outs[i]) ** 2 for i in range(2)])
        learn(net, row, wanted, 0.5)
""",
    "net[0][0]['w'] net[0][1]['w'] net[1][0]['w'] net[1][1]['w']",
    {
        "slope": no_slope('blame * n["out"] * (1 - n["out"])', "blame", "net[0][1]['w']"),
        "= for += over units": Planted(
            "blame +=", "blame =", "net[0][1]['w']", "wrong", "last unit"
        ),
    },
)

STYLES["plain floats"] = Style(
    """
import math
u, v, p, q = 0.3, -0.2, 0.5, 0.1
speed, turns = 0.2, 0
points = [(0.5, 0.2), (-1.0, 0.7), (0.8, 0.4)]
while turns < 10**6:
    given, goal = points[turns % 3]
    h = math.tanh(u * given + v)
    o = p * h + q
    gap = o - goal
    back = gap * p * (1 - h * h)
    p = p - speed * gap * h
    q = q - speed * gap
    u = u - speed * back * given
    v = v - speed * back
    turns += 1
""",
    "u v p q",
    {
        "slope": no_slope(" * (1 - h * h)", "", "u"),
        "frozen bias": frozen("q = q - speed * gap", "q"),
        "sign": Planted("v = v - speed", "v = v + speed", "v", "sign"),
    },
)

STYLES["mini-batches summed row by row"] = Style(
    """
import random
import numpy as np
def sigmoid(z):
    return 1.0 / (1.0 + np.exp(-z))
def sigmoid_prime(z):
    return sigmoid(z) * (1 - sigmoid(z))
class Network:
    def __init__(self, sizes):
        self.biases = [np.random.randn(n, 1) for n in sizes[1:]]
        self.weights = [np.random.randn(n, m) for m, n in zip(sizes, sizes[1:])]
    def fit(self, rows, eta):
        for epoch in range(30):
            random.shuffle(rows)
            for batch in [rows[k : k + 5] for k in range(0, len(rows), 5)]:
                self.update(batch, eta)
    def update(self, batch, eta):
        gw = [np.zeros(w.shape) for w in self.weights]
        gb = [np.zeros(b.shape) for b in self.biases]
        for x, y in batch:
            acts, zs = [x], []
            for w, b in zip(self.weights, self.biases):
                zs.append(np.dot(w, acts[-1]) + b)
                acts.append(sigmoid(zs[-1]))
            delta = acts[-1] - y
            for i in (1, 0):
                delta = delta * sigmoid_prime(zs[i])
                gw[i] += np.dot(delta, acts[i].T)
                gb[i] += delta
                delta = np.dot(self.weights[i].T, delta)
        self.weights = [w - eta / len(batch) * g for w, g in zip(self.weights, gw)]
        self.biases = [b - eta / len(batch) * g for b, g in zip(self.biases, gb)]
Network([4, 3, 2]).fit([(np.random.rand(4, 1), np.random.rand(2, 1)) for _ in range(300)], 3.0)
""",
    "self.weights[0] self.weights[1] self.biases[0] self.biases[1]",
    {
        "= for +=": Planted("gw[i] +=", "gw[i] =", "self.weights[1]", "wrong", "last row alone"),
        "slope of a": Planted(
            "prime(zs[i])", "prime(acts[i + 1])", "self.weights[1]", "wrong", "wrong value"
        ),
    },
)

STYLES["a notebook with a penalty"] = Style(
    """%matplotlib inline
!echo this must not run
import numpy as np
# cell
X, y = np.random.randn(30, 2), np.arange(30) % 3
W, b = 0.01 * np.random.randn(2, 6), np.zeros((1, 6))
W2, b2 = 0.01 * np.random.randn(6, 3), np.zeros((1, 3))
step_size, reg = 1e-0, 1e-2
# cell
%%time
for i in range(10000):
    hidden = np.maximum(0, np.dot(X, W) + b)
    odds = np.exp(np.dot(hidden, W2) + b2)
    probs = odds / np.sum(odds, axis=1, keepdims=True)
    data_loss = np.sum(-np.log(probs[range(30), y])) / 30
    loss = data_loss + 0.5 * reg * (np.sum(W * W) + np.sum(W2 * W2))
    dscores = probs
    dscores[range(30), y] -= 1
    dscores /= 30
    dhidden = np.dot(dscores, W2.T)
    dhidden[hidden <= 0] = 0
    W += -step_size * (np.dot(X.T, dhidden) + reg * W)
    b += -step_size * np.sum(dhidden, axis=0, keepdims=True)
    W2 += -step_size * (np.dot(hidden.T, dscores) + reg * W2)
    b2 += -step_size * np.sum(dscores, axis=0, keepdims=True)
""",
    "W b W2 b2",
    {
        "no ReLU mask": no_slope("dhidden[hidden <= 0] = 0", "", "W"),
        "no penalty": Planted(" + reg * W2)", ")", "W2", "wrong", "penalty"),
    },
    ".ipynb",
)

STYLES["an RNN with clipping and Adagrad"] = Style(
    """
import numpy as np
text = [0, 1, 2, 3, 1, 0, 2, 2, 3] * 20
U, W, V = (np.random.randn(*shape) * 0.1 for shape in [(5, 4), (5, 5), (4, 5)])
def run(inputs, targets, carried):
    xs, hs, ps, loss = {}, {-1: np.copy(carried)}, {}, 0
    for t in range(len(inputs)):
        xs[t] = np.zeros((4, 1))
        xs[t][inputs[t]] = 1
        hs[t] = np.tanh(np.dot(U, xs[t]) + np.dot(W, hs[t - 1]))
        ps[t] = np.exp(np.dot(V, hs[t])) / np.sum(np.exp(np.dot(V, hs[t])))
        loss += -np.log(ps[t][targets[t], 0])
    dU, dW, dV, later = np.zeros_like(U), np.zeros_like(W), np.zeros_like(V), 0
    for t in reversed(range(len(inputs))):
        dy = np.copy(ps[t])
        dy[targets[t]] -= 1
        dV += np.dot(dy, hs[t].T)
        raw = (1 - hs[t] * hs[t]) * (np.dot(V.T, dy) + later)
        dU += np.dot(raw, xs[t].T)
        dW += np.dot(raw, hs[t - 1].T)
        later = np.dot(W.T, raw)
    for d in dU, dW, dV:
        np.clip(d, -0.5, 0.5, out=d)
    return loss, [dU, dW, dV], hs[len(inputs) - 1]
sums = [np.zeros_like(U), np.zeros_like(W), np.zeros_like(V)]
p, smooth, carried, learning_rate = 0, 8.0, np.zeros((5, 1)), 0.1
while True:
    loss, grads, carried = run(text[p : p + 6], text[p + 1 : p + 7], carried)
    smooth = smooth * 0.999 + loss * 0.001
    for param, d, memory in zip([U, W, V], grads, sums):
        memory += d * d
        param += -learning_rate * d / np.sqrt(memory + 1e-8)
    p = (p + 6) % 150
""",
    "U W V",
    {
        "no BPTT": Planted(" + later)", ")", "W", "wrong", "through time is missing"),
        "slope": no_slope("(1 - hs[t] * hs[t]) * ", "", "W", "the tanh after U and W"),
        "= for +=": Planted("dV +=", "dV =", "V", "wrong", "first time step alone"),
    },
)

STYLES["an LSTM"] = Style(
    """
import numpy as np
rng = np.random.default_rng(0)
sig = lambda z: 1 / (1 + np.exp(-z))
P = {gate: rng.normal(size=(5, 3)) * 0.3 for gate in "fiog"}
head = rng.normal(size=(3, 1))
for it in range(10**5):
    seq = rng.normal(size=(5, 4, 2))
    h, c, tape = np.zeros((4, 3)), np.zeros((4, 3)), []
    for x in seq:
        z = np.hstack([h, x])
        f, i, o, g = sig(z @ P["f"]), sig(z @ P["i"]), sig(z @ P["o"]), np.tanh(z @ P["g"])
        old, c = c, f * c + i * g
        h = o * np.tanh(c)
        tape.append((z, f, i, o, g, old, np.tanh(c)))
    e = h @ head - seq.sum((0, 2))[:, None]
    loss = np.sum(e * e) / 2
    dh, dc, G = e @ head.T, 0, dict.fromkeys(P, 0)
    for z, f, i, o, g, old, tc in tape[::-1]:
        dc = dc + dh * o * (1 - tc**2)
        d = {"f": dc * old * f * (1 - f), "i": dc * g * i * (1 - i),
             "o": dh * tc * o * (1 - o), "g": dc * i * (1 - g**2)}
        G = {k: G[k] + z.T @ d[k] for k in P}
        dh, dc = sum(d[k] @ P[k].T for k in P)[:, :3], dc * f
    head -= 0.01 * h.T @ e
    for k in P:
        P[k] -= 0.01 * G[k]
""",
    "P['f'] P['i'] P['o'] P['g'] head",
    {
        "gate slope": no_slope(" * i * (1 - i)", "", "P['o']", "the sigmoid after P['i']"),
        "state slope": no_slope(" * (1 - tc**2)", "", "P['o']", "the tanh of the cell's state"),
        "cut short": Planted("tape[::-1]", "tape[:-4:-1]", "P['o']", "wrong", "only 3 steps"),
        "state not carried": Planted(", dc * f\n", ", 0\n", "P['o']", "wrong", "gated state"),
    },
)

STYLES["dropout and Adam"] = Style(
    """
import numpy as np
class Adam:
    def __init__(self):
        self.m, self.v, self.t, self.lr = {}, {}, 0, 0.001
    def update(self, params, grads):
        self.t += 1
        for k, g in grads.items():
            self.m[k] = 0.9 * self.m.get(k, 0) + 0.1 * g
            self.v[k] = 0.999 * self.v.get(k, 0) + 0.001 * g**2
            m, v = self.m[k] / (1 - 0.9**self.t), self.v[k] / (1 - 0.999**self.t)
            params[k] -= self.lr * m / (np.sqrt(v) + 1e-8)
def main():
    X, Y, keep = np.random.randn(200, 3), np.random.randn(200, 2), 0.8
    params, adam = {"W1": np.random.randn(3, 5), "W2": np.random.randn(5, 2)}, Adam()
    def gradients(x, y):
        a = np.tanh(x @ params["W1"])
        mask = np.random.rand(*a.shape) < keep
        h = a * mask / keep
        e = h @ params["W2"] - y
        back = e @ params["W2"].T * mask / keep * (1 - a**2)
        return (e**2).mean(), {"W1": x.T @ back, "W2": h.T @ e}
    for it in range(5000):
        rows = np.random.choice(200, 8)
        value, grads = gradients(X[rows], Y[rows])
        adam.update(params, grads)
main()
""",
    "params['W1'] params['W2']",
    {
        "no mask": Planted(".T * mask / keep", ".T", "params['W1']", "wrong", "mask"),
        "late slope": Planted("1 - a**2", "1 - h**2", "params['W1']", "wrong", "after dropout"),
    },
)

STYLES["lists with momentum"] = Style(
    """
import math, random
def table(n, m, fill):
    return [[fill() for _ in range(m)] for _ in range(n)]
class Net:
    def __init__(self):
        self.ai, self.ah = [1.0] * 3, [1.0] * 2
        self.wi, self.wo = table(3, 2, random.random), [0.4, -0.6]
        self.ci = table(3, 2, float)
    def feed(self, given):
        self.ai[0], self.ai[1] = given
        for j in range(2):
            total = 0.0
            for i in range(3):
                total = total + self.ai[i] * self.wi[i][j]
            self.ah[j] = math.tanh(total)
        return self.ah[0] * self.wo[0] + self.ah[1] * self.wo[1]
    def teach(self, miss, N, M):
        for j in range(2):
            delta = (1 - self.ah[j] ** 2) * miss * self.wo[j]
            self.wo[j] = self.wo[j] + N * miss * self.ah[j]
            for i in range(3):
                self.ci[i][j] = N * delta * self.ai[i] + M * self.ci[i][j]
                self.wi[i][j] = self.wi[i][j] + self.ci[i][j]
    def train(self, patterns, N=0.5, M=0.1):
        for i in range(1000):
            error = 0.0
            for given, wanted in patterns:
                miss = wanted - self.feed(given)
                self.teach(miss, N, M)
                error = error + 0.5 * miss**2
Net().train([[[0, 0], 0], [[0, 1], 1], [[1, 0], 1], [[1, 1], 0]])
""",
    "self.wi self.wo",
    {
        "slope": no_slope("(1 - self.ah[j] ** 2) * ", "", "self.wi"),
        "never cleared": Planted("M * self.ci", "self.ci", "self.wi", "wrong", "never cleared"),
    },
)

STYLES["a loss that is computed once an epoch"] = Style(
    """
import numpy as np
import scipy.special
class Net:
    def __init__(self):
        self.hid, self.out = np.random.randn(4, 4), np.random.randn(2, 4)
        self.act, self.alpha = lambda z: scipy.special.expit(z), 0.3
    def query(self, x):
        h = self.act(np.dot(self.hid, x))
        return h, self.act(np.dot(self.out, h))
    def train(self, given, wanted):
        x, t = np.array(given, ndmin=2).T, np.array(wanted, ndmin=2).T
        h, o = self.query(x)
        top = (t - o) * o * (1.0 - o)
        below = np.dot(self.out.T, top) * h * (1.0 - h)
        self.out += self.alpha * np.dot(top, h.T)
        self.hid += self.alpha * np.dot(below, x.T)
n, A, B = Net(), np.random.rand(50, 4), np.random.rand(50, 2)
for epoch in range(100):
    for k in range(50):
        n.train(list(A[k]), list(B[k]))
    print("error", np.mean((n.query(A.T)[1] - B.T) ** 2))
""",
    "n.hid n.out",
    {
        "raw error passed back": no_slope(".T, top) * h", ".T, t - o) * h", "n.hid"),
        "other loss": no_slope(" * o * (1.0 - o)", "", "n.out", "of cross-entropy"),
        "transposed": Planted("(below, x.T)", "(x, below.T)", "n.hid", "wrong", "transposed"),
    },
)

STYLES["gradients kept in buffers, clipped by norm"] = Style(
    """
import numpy as np
rows, prices = np.random.randn(12, 3), 5 * np.random.randn(12, 1)
A, B = np.random.randn(3, 4), np.random.randn(4, 1)
gA, gB = np.zeros((3, 4)), np.zeros((4, 1))
def accumulate():
    global gA, gB
    z = rows @ A
    h = np.where(z > 0, z, 0.1 * z)
    e = h @ B - prices
    gB += h.T @ e
    gA += rows.T @ (e @ B.T * np.where(z > 0, 1, 0.1))
def descend(lr):
    global A, B
    shrink = min(1, 40 / np.sqrt(np.sum(gA**2) + np.sum(gB**2)))
    A, B = A - lr * shrink * gA, B - lr * shrink * gB
    gA[:] = gB[:] = 0
for epoch in range(1000):
    accumulate()
    descend(0.01)
""",
    "A B",
    {
        "slope": no_slope(" * np.where(z > 0, 1, 0.1)", "", "A"),
        "frozen last layer": frozen("B - lr * shrink * gB", "B", "B"),
    },
)
