import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import tinygrad_bp as tb
from tinygrad_bp.tables.model import scoring
from tinygrad_bp.tables.prepare import splits
from tinygrad_bp.tables.prepare.dataset import prepare
from tinygrad_bp.tables.read.table import load_table

QUICK = {"hidden": (8,), "activation": "tanh", "trainer": "adam", "epochs": 150, "lr": 0.02}


def synthetic(rows=200):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.uniform(-2, 2, rows), "noise": rng.normal(size=rows)})
    frame["site"] = rng.choice(["north", "south"], rows)
    frame["y"] = 500 + 100 * frame["x"] ** 2 + 50 * (frame["site"] == "north")
    return frame


@pytest.fixture(scope="module")
def run():
    return tb.train_table(synthetic(), bands=[600, 700], cv=2, **QUICK)


def test_the_network_beats_the_baseline_on_a_curve(run):
    assert list(run.results) == ["test", "cv", "train"]
    for result in run.results.values():
        assert result.network["r2"] > 0.9 > 0.3 > result.baseline["r2"]


def test_scores_and_scaling_keep_to_their_own_rows(run):
    frame = synthetic().set_axis(range(1, 201))
    test, train = frame.loc[run.test.index], frame.drop(run.test.index)
    assert (len(train), len(test)) == (160, 40)
    assert run.predictor.inputs[0].mean == pytest.approx(train["x"].mean())
    answers = run.predictor.predict(test)
    scores = run.results["test"]
    assert scores.network["r2"] == pytest.approx(r2_score(test["y"], answers["prediction"]))
    assert list(answers["grade"]) == list(np.digitize(answers["prediction"], [600, 700]) + 1)
    same = answers["grade"] == np.digitize(test["y"], [600, 700]) + 1
    assert scores.network["band_accuracy"] == same.mean()

    x = frame[["x", "noise"]] / train[["x", "noise"]].std(ddof=0)
    x = x.join(pd.get_dummies(frame["site"]))
    linear = Ridge().fit(x.loc[train.index], train["y"]).score(x.loc[test.index], test["y"])
    assert scores.baseline["r2"] == pytest.approx(linear)


def test_importance_ranks_the_causes_first(run):
    falls = scoring.importance(run.predictor, run.test, seed=0)
    assert list(falls.index) == ["x", "site", "noise"]


def test_predict_matches_names_and_flags_rows(run):
    rows = {"SITE ": ["North", "east", "south", "south"], "noise": 0, "X": [1, 1, 9, None]}
    answers = run.predictor.predict(pd.DataFrame(rows, index=list("pqrs")))
    assert answers["prediction"]["p"] == pytest.approx(650, abs=25)
    assert list(answers["warning"]) == [
        "",
        "site: unseen category",
        "x: outside the training range",
        "x: missing",
    ]
    with pytest.raises(ValueError, match="no column 'noise', 'site', which the model needs"):
        run.predictor.predict({"x": [1]})


def test_a_seed_fixes_the_result():
    first, again, other = (tb.train_table(synthetic(), seed=s, **QUICK) for s in (3, 3, 4))
    assert first.summary() == again.summary() != other.summary()


def test_several_numeric_targets():
    frame = synthetic().assign(z=lambda frame: np.sin(frame["x"]) / 1000)
    run = tb.train_table(frame, ["y", "z"], **QUICK)
    assert min(result.network["r2"] for result in run.by_target.values()) > 0.9
    assert list(run.predictor.predict(frame)) == ["prediction_y", "prediction_z", "warning"]


def test_several_class_targets_answer_in_their_own_labels():
    frame = synthetic().assign(side=lambda f: np.where(f["x"] > 0, 7, -1))
    frame["y"] = np.where(frame["noise"] > 0, "high", "low")
    answers = tb.train_table(frame, ["y", "side"], **QUICK).predictor.predict(frame)
    assert (answers["prediction_side"] == frame["side"]).mean() > 0.9
    assert (answers["prediction_y"] == frame["y"]).mean() > 0.9
    assert np.allclose(answers["probability_y_high"] + answers["probability_y_low"], 1)


def test_a_time_series_is_also_scored_on_its_last_rows():
    walks = np.random.default_rng(2).normal(size=(200, 4)).cumsum(axis=0)
    results = tb.train_table(walks, **QUICK).results
    assert results["last_rows"].network["r2"] < 0 < 0.5 < results["test"].network["r2"]


def test_sorting_by_class_is_no_time_series():
    assert not splits.has_near_copies(prepare(load_table("data/iris.csv")))


def test_a_split_in_order_keeps_the_final_row():
    train, test = splits.last_rows(prepare(load_table(synthetic(88))), 0.25)
    assert (list(train), list(test)) == (list(range(66)), list(range(66, 88)))


def test_a_class_that_training_never_met_counts_as_wrong():
    frame = synthetic().assign(y=lambda frame: np.where(frame["x"] > 0, "up", "down"))
    test = pd.DataFrame({"y": ["UP", "flat", ""], "x": 1.5, "noise": 0, "site": "north"})
    run = tb.train_table(frame, test=test, **QUICK)
    assert run.results["test"].network["accuracy"] == 0.5
    assert [row[0] for row in run.class_tables()[0]] == ["y", "down", "up", "flat"]


def test_columns_with_no_header_are_matched_by_place(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2))
    predictor = tb.train_table(np.c_[x @ [1, -1], x], "1", **QUICK).predictor
    assert predictor.predict(x).equals(predictor.predict(np.c_[np.zeros(60), x]))
    with pytest.raises(ValueError, match="no header and 1 filled column"):
        predictor.predict(x[:, :1])
    (tmp_path / "t.csv").write_text("0.5,,0.25")  # the target and one input, not two inputs
    with pytest.raises(ValueError, match="no header and 2 filled columns"):
        predictor.predict(tmp_path / "t.csv")


def test_no_split_parts_a_row_from_its_copies():
    data = prepare(load_table(pd.concat([synthetic(50)] * 3)))
    assert any("100 repeated rows" in note for note in data.notes)
    single = [splits.holdout(data, 0.2, 0), splits.last_rows(data, 0.2)]
    for train, test in single + splits.folds(data, 5, 0):
        assert (len(train), len(test)) == (120, 30)
        assert not set(train % 50) & set(test % 50)


def test_rows_that_are_equal_by_chance_are_separate_cases():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (500, 4)), columns=list("abcy"))
    assert list(prepare(load_table(frame)).groups) == list(range(500))


def test_a_test_table_that_overlaps_is_pointed_out():
    run = tb.train_table(synthetic()[:150], test=synthetic()[140:], **QUICK)
    assert any(note.startswith("10 of the 60 test rows equal") for note in run.notes)
