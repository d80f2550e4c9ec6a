"""The same networks in plain NumPy, with backprop by hand: exactly, and as published.

A network is a dict of W1, W2 and W3. Each `*_step` makes one update in place.
"""

import numpy as np

Net = dict[str, np.ndarray]
Layers = tuple[np.ndarray, np.ndarray, np.ndarray]


def sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def softmax(z: np.ndarray) -> np.ndarray:
    odds = np.exp(z - z.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def forward(net: Net, x: np.ndarray, one_hot: bool = False) -> Layers:
    """H1, H2 and P. `one_hot` selects the grade network's output and loss, here and below."""
    h1 = sigmoid(x @ net["W1"])
    h2 = sigmoid(h1 @ net["W2"])
    return h1, h2, (softmax if one_hot else sigmoid)(h2 @ net["W3"])


def loss(net: Net, x: np.ndarray, y: np.ndarray, one_hot: bool = False) -> np.floating:
    p = forward(net, x, one_hot)[-1]
    return -np.mean(y * np.log(p)) if one_hot else np.sum((p - y) ** 2) / 2


def deltas(net: Net, layers: Layers, y: np.ndarray, one_hot: bool = False) -> Layers:
    """The exact d1, d2 and d3: the gradients of the loss at each pre-activation."""
    h1, h2, p = layers
    d3 = (p - y) / y.size if one_hot else (p - y) * p * (1 - p)
    d2 = d3 @ net["W3"].T * h2 * (1 - h2)
    d1 = d2 @ net["W2"].T * h1 * (1 - h1)
    return d1, d2, d3


def gradients(net: Net, x: np.ndarray, y: np.ndarray, one_hot: bool = False) -> Net:
    h1, h2, _ = layers = forward(net, x, one_hot)
    d1, d2, d3 = deltas(net, layers, y, one_hot)
    return {"W1": x.T @ d1, "W2": h1.T @ d2, "W3": h2.T @ d3}


def exact_step(net: Net, x: np.ndarray, y: np.ndarray, lr: float, one_hot: bool = False) -> None:
    for name, gradient in gradients(net, x, y, one_hot).items():
        net[name] -= lr * gradient


def published_score_step(net: Net, x: np.ndarray, y: np.ndarray, lr: float) -> None:
    """The rule published for the score and XOR networks."""
    h1, h2, p = layers = forward(net, x)
    d1, d2, _ = deltas(net, layers, y)
    net["W1"] -= lr * x.T @ d1
    net["W2"] -= lr * h1.T @ d2
    net["W3"] -= lr * h2.T @ (p - y)  # the fault: this should be d3, which has the slope


def published_iris_step(
    net: Net, x: np.ndarray, y: np.ndarray, lr: float, sum_restored: bool = False
) -> None:
    """The rule published for the iris network, with or without its first fault."""
    h1, h2, p = forward(net, x)
    error = p - y
    for name, below, above in [("W3", h2, p), ("W2", h1, h2), ("W1", x, h1)]:
        delta = error * above * (1 - above)
        net[name] -= lr * below.T @ delta  # the second fault: the next line needs the old matrix
        terms = delta[:, None, :] * net[name]
        # The first fault: a total that starts at zero is multiplied by each term.
        error = terms.sum(axis=2) if sum_restored else terms.prod(axis=2, initial=0)
