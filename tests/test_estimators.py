"""The estimators, as scikit-learn's users meet them."""

import os
import pickle

import numpy as np
import pytest
import sklearn
from sklearn.datasets import load_iris
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from tinygrad_bp.estimators import BPClassifier, BPRegressor

IRIS = load_iris(as_frame=True)
SPECIES = IRIS.target_names[IRIS.target]
rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = X @ rng.normal(size=(3, 2)) + rng.normal(size=(60, 2)) / 10
# One network and no search, to keep the tests quick.
QUICK = {"hidden_layer_sizes": (8,), "max_iter": 40, "random_state": 0}


CHECKED = [BPClassifier(**QUICK, solver="lbfgs"), BPRegressor(**QUICK, solver="lm")]
CHECKED += [BPClassifier(**QUICK, solver="adam"), BPRegressor(**QUICK, solver="adam")]
# The default solver, with validation, so that candidates compete.
CHECKED += [kind(**QUICK, early_stopping=True) for kind in (BPClassifier, BPRegressor)]
# The whole choice for each check takes minutes: CONFORMANCE=all pytest tests/test_estimators.py
if os.environ.get("CONFORMANCE") == "all":
    CHECKED += [kind(solver=s) for kind in (BPClassifier, BPRegressor) for s in ("auto", "adam")]


@parametrize_with_checks(CHECKED)
def test_conformance(estimator, check):
    check(estimator)


def test_the_defaults_take_a_data_frame_and_pickle():
    with sklearn.config_context(transform_output="pandas"):
        model = BPClassifier(random_state=0).fit(IRIS.data[::2], SPECIES[::2])
        assert model.score(IRIS.data[1::2], SPECIES[1::2]) > 0.9
    copy = pickle.loads(pickle.dumps(model))
    assert np.array_equal(copy.predict_proba(IRIS.data), model.predict_proba(IRIS.data))
    with pytest.raises(ValueError, match="feature names"):
        copy.predict(IRIS.data.iloc[:, ::-1])


@pytest.mark.filterwarnings("ignore:the loss stayed flat")
def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), BPClassifier(**QUICK))
    grid = {"bpclassifier__learning_rate_init": [1e-7, 0.02]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(IRIS.data, SPECIES)
    assert search.best_index_ == 1 and search.best_score_ > 0.9


def test_given_settings_are_followed_and_the_seed_decides():
    settings = {"batch_size": 20, "max_iter": 7}
    first, again, other = (
        BPRegressor((5, 4), "logistic", random_state=seed, **settings).fit(X, Y)
        for seed in (1, 1, 2)
    )
    assert first.model_.sizes == [3, 5, 4, 2] and first.model_.activation == "sigmoid"
    assert first.n_iter_ == len(first.loss_curve_) == 7
    assert np.array_equal(first.predict(X), again.predict(X))
    assert not np.allclose(first.predict(X), other.predict(X))


@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_a_single_row_is_fitted(solver):
    assert BPRegressor(solver=solver).fit(X[:1], [5.0]).predict(X[:1]) == pytest.approx(5, abs=0.01)


def test_copies_and_groups_stay_in_one_validation_fold():
    x, y = np.tile(X, (3, 1)), np.tile(np.random.default_rng(1).normal(size=len(X)), 3)
    near = x + np.random.default_rng(2).normal(0, 1e-3, x.shape)
    model = BPRegressor(random_state=0)
    # The targets are noise, which only a network that validation let memorise can fit.
    assert model.fit(x, y).score(x, y) < 0.3
    assert model.fit(near, y, groups=[f"s{k % len(X)}" for k in range(len(x))]).score(x, y) < 0.3
    assert model.fit(near, y).score(x, y) > 0.7


def test_alpha_is_that_of_scikit_learn():
    x, y = scale(X), scale(Y[:, 0])
    model = BPRegressor((), solver="lm", alpha=30, max_iter=50, random_state=0).fit(x, y)
    np.testing.assert_allclose(model.predict(x), Ridge(alpha=30).fit(x, y).predict(x), atol=1e-3)


def test_units_do_not_matter():
    plain = BPRegressor(**QUICK).fit(X, Y).predict(X)
    odd = BPRegressor(**QUICK).fit(1e6 * X + 5e6, 1e-4 * Y + 1).predict(1e6 * X + 5e6)
    np.testing.assert_allclose((odd - 1) * 1e4, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "newton"}, "use auto, adam"),
        ({"hidden_layer_sizes": (4, 0)}, "positive whole"),
        ({"hidden_layer_sizes": 2.5}, "positive whole"),
        ({"alpha": -1}, "at least 0"),
        ({"solver": "lm", "learning_rate_init": 0.1}, "no learning rate"),
        ({"early_stopping": "yes"}, "early_stopping"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        BPRegressor(**settings).fit(X, Y)
