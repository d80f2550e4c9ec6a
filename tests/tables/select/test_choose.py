"""The automatic choice of a network, on synthetic tables."""

import numpy as np
import pandas as pd
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.tables.select import choose, contest
from tinygrad_bp.tables.select.candidates import Candidate
from tinygrad_bp.tables.select.choose import train_network
from tinygrad_bp.tables.select.contest import simplest
from tinygrad_bp.tables.select.ensemble import Ensemble, outputs_of
from tinygrad_bp.tables.select.folds import NEVER, make_folds
from tinygrad_bp.tables.select.problem import Problem
from tinygrad_bp.tables.select.settings import TRAINERS, Recipe
from tinygrad_bp.training.metrics import accuracy

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 200, 4))
LABELS = (X[:, :2] > 0).astype(int)


def curve(x):
    return np.sin(2 * x[:, :1]) + x[:, 1:2] * x[:, 2:3] / 2


def error(trained, truth):
    return ((outputs_of(trained.model, NEW) - truth) ** 2).mean()


def held_out_score(frame, rows):
    """The first score of the default model, trained on so many rows and tested on the others."""
    result = tb.train_table(frame[:rows], test=frame[rows:]).results["test"]
    return [next(iter(scores.values())) for scores in (result.network, result.baseline)]


def test_the_choice_follows_the_data_and_the_seed_but_not_the_order_of_columns():
    order = [2, 0, 3, 1]
    curved, again = (train_network(x, curve(X), [], Recipe()) for x in (X, X[:, order]))
    assert error(curved, curve(NEW)) < 0.1 * curve(NEW).var()
    assert "200 validation rows" in curved.description
    assert again.description == curved.description
    expected = outputs_of(curved.model, NEW)
    np.testing.assert_allclose(outputs_of(again.model, NEW[:, order]), expected, atol=1e-9)


def test_a_noisy_line_gets_a_linear_model():
    noise = np.random.default_rng(1).normal(size=(len(X), 1))
    trained = train_network(X, X[:, :1] + noise, [], Recipe())
    assert trained.model.sizes == [4, 1] and error(trained, NEW[:, :1]) < 0.1


def test_iris_gets_one_small_network():
    trained = tb.train_table("data/iris.csv").trained
    assert type(trained.model) is nn.MLP and sum(trained.model.sizes[1:-1]) <= 16


def test_thresholds_get_an_ensemble_on_bins_whose_text_agrees_with_its_curve():
    def steps(x):
        return np.sign(np.sin(3 * x[:, :1])) * 0.7 + (x[:, 1:2] > 0.5)

    trained = train_network(X, steps(X), [], Recipe())
    model, history = trained.model, trained.history
    assert isinstance(model, Ensemble) and model.reads[0] == "binned"
    assert error(trained, steps(NEW)) < 0.3 * steps(NEW).var()
    assert trained.description.startswith(f"Ensemble of {len(model.members)} networks")
    assert history.best_epoch == np.argmin(history.validation_loss)
    assert f"lowest at epoch {history.best_epoch + 1} " in trained.description


def test_classes_that_follow_the_ratios_of_skewed_inputs():
    logs = np.random.default_rng(2).normal(2, 3, size=(900, 4))
    frame = pd.DataFrame(np.exp(logs).round(3), columns=list("abcd"))
    kinds = 2 * (logs[:, 0] > logs[:, 1]) + (logs[:, 2] > logs[:, 3])
    ours, linear = held_out_score(frame.assign(fault=np.array(list("wxyz"))[kinds]), 320)
    assert ours > 0.94 and linear < 0.8


@pytest.mark.parametrize("row", [0, -1], ids=["in training", "held out"])
def test_one_huge_input_spoils_nothing(row):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.uniform(0, 3, (200, 2)), columns=["a", "b"])
    frame["views"] = rng.lognormal(3, 1.4, 200)
    frame.iloc[row, 2] = 5e6
    frame["y"] = frame["a"] * frame["b"] + rng.normal(0, 0.2, 200)
    assert held_out_score(frame, 160)[0] > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_sixteen_noisy_rows_of_a_line_get_a_linear_model(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.random((316, 2)), columns=["a", "b"])
    frame["y"] = 3 * frame["a"] + rng.normal(0, 0.3, 316)
    run = tb.train_table(frame[:16], test=frame[16:])
    assert run.predictor.network.sizes == [2, 1]
    assert run.results["test"].network["r2"] > 0.8


def test_sixteen_rows_of_a_curve_get_a_network():
    x = np.linspace(-1.7, 1.7, 16)[:, None]
    model = train_network(x, np.sin(2 * x), [], Recipe()).model
    np.testing.assert_allclose(outputs_of(model, x[1:] - 0.1), np.sin(2 * x[1:] - 0.2), atol=0.1)


@pytest.mark.parametrize("belong", ["copies", "groups"])
def test_rows_that_belong_together_do_not_reward_memorising(belong):
    rng = np.random.default_rng(4)
    x, y = np.tile(X[:66], (3, 1)), np.tile(X[:66, :1] + rng.normal(size=(66, 1)), (3, 1))
    groups = None
    if belong == "groups":
        x, groups = x + rng.normal(0, 1e-3, x.shape), np.tile(np.arange(66), 3)
    together = train_network(x, y, [], Recipe(), groups=groups)
    parted = train_network(x, y, [], Recipe(), groups=np.arange(len(x)))
    assert error(together, NEW[:, :1]) < 0.2 < error(parted, NEW[:, :1])


def test_balance_finds_a_rare_class():
    y = (X[:, :1] + np.random.default_rng(5).normal(size=(200, 1)) > 2).astype(int)
    recalls = []
    for balance in False, True:
        model = train_network(X, y, [2], Recipe(hidden=(), balance=balance)).model
        recalls.append(outputs_of(model, X).argmax(axis=1)[y[:, 0] == 1].mean())
    assert recalls[0] < 0.4 and recalls[1] > 0.7


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_network_learns_nothing_from_the_fold_that_it_holds_out(trainer):
    folds, y = np.arange(200) % 2, curve(X)
    recipe = Recipe((4,), "tanh", trainer, epochs=5, validate=False)
    answers = []
    for targets in y, np.where(folds[:, None], y, -y):
        (tried,) = Problem(X, targets, [], folds).cross_validate([Candidate(recipe)])
        answers.append(tried.answers)
    np.testing.assert_allclose(answers[0][folds == 0], answers[1][folds == 0], atol=1e-9)
    assert not np.allclose(answers[0][folds == 1], answers[1][folds == 1], atol=0.01)


def test_divergence_is_an_error():
    for validate in True, False:
        with pytest.raises(FloatingPointError, match="Lower the learning rate"):
            train_network(X, curve(X), [], Recipe((4,), "relu", "sgd", 20, 1e6, validate=validate))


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
    monkeypatch.setattr(contest, "_MEDIUM", 0)
    trained = train_network(X, curve(X), [], Recipe(epochs=60))
    assert (
        trained.model.sizes == [4, 64, 64, 1]
        and "2 candidates on 40 validation" in trained.description
    )
    assert trained.description.startswith("Network 4-64-64-1 (relu), trained by Adam")


def test_batch_normalisation_never_gets_a_single_row():
    def build(inputs, outputs, seed):
        return nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, outputs, seed=seed))

    trained = train_network(X[:65], X[:65, :1], [], Recipe(build=build, validate=False))
    assert error(trained, NEW[:, :1]) < 0.05


def test_folds_are_even_and_stratified_and_spare_the_only_row_of_a_class():
    y = np.repeat([0, 1, 2], [70, 10, 1])[:, None]
    folds = make_folds(y, True, np.arange(81), seed=3)
    assert folds[80] == NEVER
    assert np.bincount(folds[:70]).tolist() == [14] * 5
    assert np.bincount(folds[70:80]).tolist() == [2] * 5


def test_three_groups_make_three_folds_and_one_makes_none():
    groups, y = np.repeat([7, 3, 9], 8), np.zeros((24, 1))
    folds = make_folds(y, False, groups, seed=0).reshape(3, 8)
    assert sorted(folds[:, 0]) == [0, 1, 2] and not np.ptp(folds, axis=1).any()
    assert (make_folds(y, False, 0 * groups, seed=0) == NEVER).all()


def test_the_simplest_is_taken_only_while_it_cannot_be_told_from_the_best():
    best, noise = np.ones(100), np.tile([-0.5, 0.5], 50)  # whose standard error is 0.05
    assert simplest([best, best + noise + 0.04, best + noise + 0.2], [9, 5, 1]) == 1
    assert simplest([best, best + noise + 0.06], [9, 5]) == 0
    assert simplest([best + noise + 0.04, best], [5, 5]) == 1


def test_a_trainer_of_none_is_refused_before_training():
    with pytest.raises(ValueError, match="unknown trainer None; use auto, adam"):
        Recipe(trainer=None)
