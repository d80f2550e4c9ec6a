"""The automatic choice of a network, on synthetic tables."""

import numpy as np
import pytest

from tinygrad_bp import nn
from tinygrad_bp.tables.select import choose
from tinygrad_bp.tables.select.choose import train_network
from tinygrad_bp.tables.select.folds import make_folds, merged, race
from tinygrad_bp.tables.select.problem import outputs_of
from tinygrad_bp.tables.select.settings import TRAINERS, Recipe
from tinygrad_bp.training.metrics import accuracy

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 200, 4))
LABELS = (X[:, :2] > 0).astype(int)


def curve(x):
    return np.sin(2 * x[:, :1]) + x[:, 1:2] * x[:, 2:3] / 2


def error(trained, truth):
    return ((outputs_of(trained.model, NEW) - truth) ** 2).mean()


def test_the_choice_follows_the_data_and_the_seed():
    curved, again = (train_network(X, curve(X), [], Recipe()) for _ in range(2))
    assert error(curved, curve(NEW)) < 0.1 * curve(NEW).var()
    assert error(curved, 0) == error(again, 0)
    assert "mean of 5" in curved.description and "200 validation rows" in curved.description

    noise = np.random.default_rng(1).normal(size=(len(X), 1))
    assert error(train_network(X, X[:, :1] + noise, [], Recipe()), NEW[:, :1]) < 0.1


@pytest.mark.parametrize("trainer", TRAINERS)
def test_each_trainer_fits_several_class_targets_at_the_size_given(trainer):
    settings = Recipe(hidden=(6,), activation="tanh", trainer=trainer, weight_decay=1e-3, epochs=40)
    metrics = {"first": lambda output, y: accuracy(output[:, :2], y[:, 0])}
    trained = train_network(X, LABELS, [2, 2], settings, metrics)
    assert trained.model.sizes == [4, 6, 4] and TRAINERS[trainer] in trained.description
    answers = outputs_of(trained.model, NEW).reshape(-1, 2, 2).argmax(2)
    assert (answers == (NEW[:, :2] > 0)).mean() > 0.93
    assert trained.history.metrics["first"][-1] > 0.93


def test_a_table_too_small_to_validate_is_fitted_whole():
    x, y = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), np.array([[0], [1], [1], [0]])
    trained = train_network(x, y, [2], Recipe())
    assert outputs_of(trained.model, x).argmax(1).tolist() == [0, 1, 1, 0]


def test_a_large_table_gets_one_fold_and_two_candidates(monkeypatch):
    monkeypatch.setattr(choose, "_SMALL", 0)
    monkeypatch.setattr(choose, "_MEDIUM", 0)
    trained = train_network(X, curve(X), [], Recipe(epochs=60))
    assert trained.model.sizes == [4, 64, 64, 1] and "2 on 40 validation" in trained.description
    assert trained.description.startswith("Network 4-64-64-1 (relu), trained by Adam")


def test_batch_normalisation_never_gets_a_single_row():
    def build(inputs, outputs, seed):
        return nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, outputs, seed=seed))

    trained = train_network(X[:65], X[:65, :1], [], Recipe(build=build, validate=False))
    assert error(trained, NEW[:, :1]) < 0.05


def test_folds_are_equal_disjoint_and_stratified():
    y = np.repeat([0, 1, 2], [71, 10, 1])[:, None]
    folds = np.array(make_folds(y, True, seed=3))
    assert folds.shape == (5, 16) and len(np.unique(folds)) == 80 and 81 not in folds
    assert set((y[folds] == 1).sum(axis=(1, 2))) <= {1, 2}


def test_a_race_drops_only_those_that_clearly_trail():
    tried, noise = [], np.random.default_rng(0).normal(size=60)

    def attempt(level, fold):
        tried.append(level)
        # The eventual winner starts a little behind.
        return fold, level + (noise - noise.mean() + 0.1 * (fold == 0)) * (level == 1)

    assert race([1.05, 2, 1], 3, attempt) == (1, [0, 1, 2])
    assert tried.count(2) == 1


@pytest.mark.parametrize("hidden", [[], [3], [5, 2, 3]])
def test_a_merged_network_gives_the_mean(hidden):
    networks = [nn.MLP([4, *hidden, 2], "sigmoid", seed) for seed in range(3)]
    mean = np.mean([outputs_of(network, X) for network in networks], axis=0)
    np.testing.assert_allclose(outputs_of(merged(networks), X), mean, atol=1e-14)


def test_a_trainer_of_none_is_refused_before_training():
    with pytest.raises(ValueError, match="unknown trainer None; use auto, adam"):
        Recipe(trainer=None)
