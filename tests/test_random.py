"""tb.random: its distributions, and one stream of numbers however the code is run."""

import math

import numpy as np
import pytest

import tinygrad_bp as tb
from tests.transforms.helpers import assert_same
from tinygrad_bp import nn, optim

COUNT = 50_000
normal_cdf = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
DRAWS = {
    "random": lambda rng: rng.random((2, 3)),
    "float32": lambda rng: rng.random(5, np.float32),
    "uniform": lambda rng: rng.uniform(-1, [2, 3]),
    "normal": lambda rng: rng.normal(1, 2, 7),
    "standard_normal": lambda rng: rng.standard_normal(),
    "integers": lambda rng: rng.integers(-5, 10**9, 4),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda rng: rng.random(COUNT), lambda x: x),
        (lambda rng: rng.random(COUNT, np.float32), lambda x: x),
        (lambda rng: rng.uniform(-1, 3, COUNT), lambda x: (x + 1) / 4),
        (lambda rng: rng.standard_normal(COUNT, np.float32), normal_cdf),
        (lambda rng: rng.normal(2, 3, COUNT), lambda x: normal_cdf((x - 2) / 3)),
    ],
)
def test_distribution_and_independence(draw, cdf):
    ranks = cdf(draw(tb.random.default_rng(0)).numpy())
    distance = abs(np.sort(ranks) - np.arange(COUNT) / COUNT).max()
    assert distance < 1.95 / math.sqrt(COUNT)  # Kolmogorov and Smirnov's test, at 0.1%
    other_seed = cdf(draw(tb.random.default_rng(1)).numpy())
    for other in np.roll(ranks, 1), np.roll(ranks, COUNT // 2), other_seed:
        assert abs(np.corrcoef(ranks, other)[0, 1]) < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize("endpoint", [False, True])
def test_integers_cover_their_range_evenly(endpoint):
    draws = tb.random.default_rng(0).integers(-2, 3, COUNT, endpoint=endpoint).numpy()
    values, counts = np.unique(draws, return_counts=True)
    assert values.tolist() == list(range(-2, 3 + endpoint))
    assert abs(counts - counts.mean()).max() < 4 * math.sqrt(counts.mean())


@each_draw
def test_shapes_and_dtypes_are_numpys(draw):
    ours, numpys = draw(tb.random.default_rng(0)), np.asarray(draw(np.random.default_rng(0)))
    assert (ours.shape, ours.dtype) == (numpys.shape, numpys.dtype)


@each_draw
def test_compiled_draws_are_fresh_and_equal_eager_ones(draw):
    eager, rng = tb.random.default_rng(3), tb.random.default_rng(3)
    compiled = tb.jit(lambda: draw(rng), backend="native")
    found = [compiled() for _ in range(4)] + [draw(rng), compiled()]
    assert_same(found, [draw(eager) for _ in found])
    assert len({x.numpy().tobytes() for x in found}) == len(found)


def noise(seed):
    rng, dropout = tb.random.default_rng(seed), nn.Dropout(0.5, seed=seed)
    return lambda x: dropout(x) + rng.normal(x, 0.1)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    "over_rows",
    [
        lambda f, x: tb.vmap(f)(x),
        lambda f, x: tb.scan(lambda _, row: (None, f(row)), None, x)[1],
        lambda f, x: tb.vmap(lambda row: tb.cond(row[0] > 0, f, f, row))(x),
    ],
    ids=["vmap", "scan", "cond in vmap"],
)
def test_bodies_draw_as_a_loop_would(over_rows, is_compiled):
    x, ours, theirs = np.linspace(-1, 1, 24).reshape(4, 6), noise(0), noise(0)

    def with_gradient(apply):
        def total(x):
            y = apply(x)
            return (y**2).sum(), y

        return tb.grad(total, has_aux=True)

    found = with_gradient(lambda x: over_rows(ours, x))
    found = tb.jit(found, backend="native") if is_compiled else found
    expected = with_gradient(lambda x: np.stack([theirs(row) for row in x]))
    for _ in range(3):
        assert_same(found(x), expected(x))


@pytest.mark.filterwarnings("ignore:the loss rose")
def test_fit_draws_afresh_at_each_step():
    rng, twin, weight = tb.random.default_rng(0), tb.random.default_rng(0), nn.Parameter(0.0)
    history = tb.fit(
        lambda x: x * weight * rng.normal(),
        np.ones((1, 1)),
        None,
        loss=lambda y: y.sum(),
        optimizer=optim.SGD([weight], lr=1.0),
        epochs=20,
        backend="native",
    )
    assert history.backend == "native"
    assert_same(weight, -sum(twin.normal() for _ in range(20)))


def test_gradients_in_the_parameters():
    def gradients(method):
        return tb.grad(lambda a, b: method(tb.random.default_rng(0), a, b, 5).sum(), (0, 1))

    z = tb.random.default_rng(0).standard_normal(5).sum()
    assert_same(gradients(tb.random.Generator.normal)(1.0, 2.0), (5.0, z))
    u = tb.random.default_rng(0).random(5).sum()
    assert_same(gradients(tb.random.Generator.uniform)(1.0, 2.0), (5 - u, u))


def test_float32_parameters_give_float32():
    assert tb.random.default_rng(0).normal(np.zeros(2, np.float32), 2.0).dtype == np.float32


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda rng: rng.normal(0, -1), ValueError, "negative"),
        (lambda rng: rng.uniform([0, 2], 1), ValueError, "negative"),
        (lambda rng: rng.normal(np.zeros((2, 3)), 1, 3), ValueError, "cannot draw size"),
        (lambda rng: rng.random(-1), ValueError, "cannot draw size"),
        (lambda rng: rng.random(2, int), TypeError, "float32 or float64"),
        (lambda rng: rng.integers(0.5, 3), TypeError, "whole numbers"),
        (lambda rng: rng.integers(3, 3), ValueError, "high"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(tb.random.default_rng(0))
