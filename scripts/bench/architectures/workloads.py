"""Each workload's sizes and synthetic data. All take SGD steps on one batch, with no biases."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator


@dataclass(frozen=True, kw_only=True)
class Workload(ABC):
    dtype: str = "float32"
    lr: float = 0.01
    target: float  # how many times faster than the faster peer a step should be

    @abstractmethod
    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        """The model's input, which is an array or a tuple of them, and its target."""

    def batch(self, convert: Callable[[np.ndarray], Any]) -> tuple[Any, Any]:
        def converted(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(map(converted, part))
            return convert(part.astype(self.dtype) if part.dtype.kind == "f" else part)

        return converted(self.draw(np.random.default_rng(1)))


@dataclass(frozen=True)
class Convolutional(Workload):
    rows: int
    side: int
    channels: tuple[int, ...]  # the image's, and then each convolution's
    pooled: tuple[bool, ...]  # whether 2 by 2 pooling follows each convolution
    kernel: int
    padding: int
    dense: tuple[int, ...]

    @property
    def stages(self) -> list[tuple[int, int, bool]]:
        return list(zip(self.channels[:-1], self.channels[1:], self.pooled, strict=True))

    @property
    def last_side(self) -> int:
        side = self.side
        for is_pooled in self.pooled:
            side += 2 * self.padding - self.kernel + 1
            side //= 2 if is_pooled else 1
        return side

    @property
    def head_sizes(self) -> tuple[int, ...]:
        return (self.channels[-1] * self.last_side**2, *self.dense)

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        images = rng.normal(size=(self.rows, self.channels[0], self.side, self.side))
        return images, rng.integers(self.dense[-1], size=self.rows)


@dataclass(frozen=True)
class Gpt(Workload):
    """Learned positions, and blocks that normalise first and use GELU in its tanh form."""

    rows: int
    length: int
    words: int
    blocks: int
    width: int
    heads: int
    hidden: int

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        text = rng.integers(self.words, size=(self.rows, self.length + 1))
        return text[:, :-1].copy(), text[:, 1:].copy()


@dataclass(frozen=True)
class Lstm(Workload):
    """A number is read at every step, or else the gradient would fade into slow subnormals."""

    rows: int
    length: int
    inputs: int
    units: int

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        series = rng.normal(size=(self.rows, self.length, self.inputs))
        return series, np.tanh(series[..., :1].cumsum(1))


@dataclass(frozen=True)
class Field(Workload):
    """A network from points in space to one number."""

    rows: int
    sizes: tuple[int, ...]

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        points = rng.uniform(-1, 1, (self.rows, self.sizes[0]))
        return points, np.sin(np.pi * points.sum(1, keepdims=True))


class Siren(Field):
    """The network's activation is sin."""


class Poisson(Field):
    """The Laplacian of a tanh network is fitted to the target."""


@dataclass(frozen=True)
class Graph(Workload):
    """Each hidden layer gives a node the mean of its neighbours' products, and then ReLU."""

    nodes: int
    neighbours: int
    sizes: tuple[int, ...]

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        features = rng.normal(size=(self.nodes, self.sizes[0]))
        neighbours = rng.integers(self.nodes, size=(self.nodes, self.neighbours))
        return (features, neighbours), rng.integers(self.sizes[-1], size=self.nodes)


@dataclass(frozen=True)
class Factors(Workload):
    pairs: int
    users: int
    items: int
    width: int

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        users = rng.integers(self.users, size=self.pairs)
        items = rng.integers(self.items, size=self.pairs)
        return (users, items), rng.normal(size=self.pairs)


@dataclass(frozen=True)
class Ensemble(Workload):
    members: int
    rows: int
    sizes: tuple[int, ...]

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        x = rng.normal(size=(self.rows, self.sizes[0]))
        return x, np.tanh(x[:, : self.sizes[-1]])

    @staticmethod
    def loss(outputs: Any, y: Any) -> Any:
        return ((outputs - y) ** 2).mean()


@dataclass(frozen=True)
class Ode(Workload):
    """Lotka and Volterra's prey and predators. The batch is one row: a start and its path."""

    steps: int
    step_size: float

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        return np.array([[3.0, 1.0]]), rng.normal(2, 0.1, (1, self.steps, 2))

    def advance(self, state: Any, growth: Any, coupling: Any, flip: Callable) -> Any:
        """One step of the classical Runge-Kutta method, in any engine."""

        def slope(state: Any) -> Any:
            return state * (growth + coupling * flip(state, (0,)))

        k1 = slope(state)
        k2 = slope(state + self.step_size / 2 * k1)
        k3 = slope(state + self.step_size / 2 * k2)
        k4 = slope(state + self.step_size * k3)
        return state + self.step_size / 6 * (k1 + 2 * (k2 + k3) + k4)


@dataclass(frozen=True)
class GaussianProcess(Workload):
    """The three weights are the logarithms of the kernel's height, sharpness and noise."""

    points: int

    def draw(self, rng: Generator) -> tuple[Any, np.ndarray]:
        x = rng.uniform(-3, 3, self.points)
        return x, np.sin(x) + rng.normal(0, 0.3, self.points)

    @staticmethod
    def covariance(engine: Any, logarithms: Any, x: Any, identity: Any) -> Any:
        height, sharpness, noise = engine.exp(logarithms)
        return height * engine.exp(-sharpness * (x[:, None] - x) ** 2) + noise * identity

    @staticmethod
    def loss(engine: Any, covariance: Any, y: Any) -> Any:
        misfit = y @ engine.linalg.solve(covariance, y)
        return (misfit + engine.linalg.slogdet(covariance)[1]) / (2 * len(y))


WORKLOADS: dict[str, Workload] = {
    "lenet": Convolutional(
        rows=64,
        side=28,
        channels=(1, 6, 16),
        pooled=(True, True),
        kernel=5,
        padding=0,
        dense=(120, 84, 10),
        target=4,
    ),
    "vgg": Convolutional(
        rows=32,
        side=24,
        channels=(3, 16, 32, 32),
        pooled=(False, True, True),
        kernel=3,
        padding=1,
        dense=(10,),
        target=2,
    ),
    "gpt": Gpt(rows=16, length=48, words=65, blocks=2, width=64, heads=4, hidden=256, target=4),
    "lstm": Lstm(rows=32, length=200, inputs=6, units=48, target=3),
    "siren": Siren(rows=1024, sizes=(2, 64, 64, 64, 1), target=3),
    "poisson": Poisson(rows=1000, sizes=(2, 32, 32, 32, 1), target=4),
    "graph": Graph(nodes=2000, neighbours=5, sizes=(48, 32, 32, 7), lr=0.1, target=4),
    "factors": Factors(pairs=256, users=6000, items=4000, width=32, target=3),
    "ensemble": Ensemble(members=64, rows=16, sizes=(8, 10, 6, 1), lr=0.1, target=8),
    "ode": Ode(steps=500, step_size=0.02, dtype="float64", lr=1e-4, target=8),
    "process": GaussianProcess(points=40, dtype="float64", target=2),
}
# Other shapes, to check that the speed is general. Each has the target of the one that it is like.
WORKLOADS |= {
    "conv-deep": Convolutional(
        rows=20,
        side=32,
        channels=(3, 24, 24, 48, 48),
        pooled=(False, True, True, True),
        kernel=3,
        padding=1,
        dense=(50, 10),
        target=2,
    ),
    "conv-large": Convolutional(
        rows=6,
        side=60,
        channels=(3, 20, 40),
        pooled=(True, True),
        kernel=5,
        padding=2,
        dense=(5,),
        target=2,
    ),
    "conv-small": Convolutional(
        rows=100,
        side=14,
        channels=(1, 8, 12),
        pooled=(True, True),
        kernel=3,
        padding=0,
        dense=(32, 10),
        target=4,
    ),
    "conv-narrow": Convolutional(
        rows=40,
        side=20,
        channels=(3, 10, 20),
        pooled=(True, True),
        kernel=3,
        padding=1,
        dense=(10,),
        target=2,
    ),
    "conv-broad": Convolutional(
        rows=16,
        side=16,
        channels=(8, 40, 64),
        pooled=(False, True),
        kernel=3,
        padding=1,
        dense=(10,),
        target=2,
    ),
    "lstm-long": Lstm(rows=12, length=500, inputs=3, units=20, target=3),
    "lstm-wide": Lstm(rows=50, length=40, inputs=30, units=100, target=3),
    "lstm-many": Lstm(rows=72, length=30, inputs=9, units=70, target=3),
    "lstm-inputs": Lstm(rows=24, length=80, inputs=70, units=32, target=3),
    "gpt-long": Gpt(
        rows=4, length=120, words=100, blocks=2, width=48, heads=2, hidden=96, target=4
    ),
    "gpt-wide": Gpt(
        rows=10, length=30, words=200, blocks=1, width=120, heads=6, hidden=360, target=4
    ),
    "gpt-deep": Gpt(
        rows=36, length=20, words=27, blocks=4, width=32, heads=4, hidden=128, target=4
    ),
}
