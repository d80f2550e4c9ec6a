"""A search ranks honestly, resumes, and gives one answer however it is run."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.tables.search.small import GRID, TRIALS, search, table
from tinygrad_bp.tables.search import Grid, trials
from tinygrad_bp.tables.search.ranking import Entry, rank, winner
from tinygrad_bp.tables.select.settings import Recipe


@pytest.fixture(scope="module")
def found():
    return search()


def test_the_rate_that_learns_wins_and_is_what_gets_trained(found):
    assert [entry.recipe.lr for entry in found.ranking] == [0.05, 3e-3, 1e-4]
    assert found.ranking[0].score > 0.9 > 0.5 > found.ranking[-1].score
    assert found.run.predictor.network.sizes == [3, 4, 1]
    assert found.run.seed == found.ranking[0].recipe.seed
    assert found.run.results["test"].network["r2"] > 0.9


@pytest.mark.parametrize("options", [{"seed": 1, "seeds": 4}, {"in_order": True}])
def test_the_held_out_rows_change_the_final_score_and_nothing_else(options):
    before, spoilt = search(**options), table()
    spoilt.loc[before.run.test.index - 1, "y"] *= -1
    after = search(spoilt, **options)
    assert after.ranking == before.ranking
    assert after.run.predictor.predict(spoilt).equals(before.run.predictor.predict(spoilt))
    assert after.run.results["test"].network["r2"] < 0


def test_the_winners_seed_does_not_choose_the_held_out_rows(found, monkeypatch):
    def last_seed_wins(recipes, seeds, folds, scores):
        return rank(recipes, seeds, folds, {trial: trial.recipe.seed for trial in scores})

    monkeypatch.setattr("tinygrad_bp.tables.search.grid_search.rank", last_seed_wins)
    other = search(seeds=3)
    assert other.run.seed == 2
    assert other.run.test.equals(found.run.test)


def test_two_processes_give_the_same_ranking(found):
    assert search(jobs=2).ranking == found.ranking


def test_an_interrupted_search_resumes(found, tmp_path):
    def interrupt(done, _total):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(journal=tmp_path, progress=interrupt)
    next(tmp_path.iterdir()).write_text('{"sco')
    counts = []
    resumed = search(journal=tmp_path, progress=lambda done, _total: counts.append(done))
    assert counts == list(range(6, TRIALS + 1))
    assert (resumed.reused, resumed.ranking) == (6, found.ranking)


def test_trials_are_reused_only_for_the_same_rows_options_and_code(found, tmp_path, monkeypatch):
    class Counted(Exception):
        pass

    def reused(frame=None, **options):
        def stop(done, _total):
            raise Counted(done)

        with pytest.raises(Counted) as stopped:
            search(frame, journal=tmp_path, progress=stop, **options)
        return stopped.value.args[0]

    search(journal=tmp_path)
    assert reused() == reused(seeds=3) == TRIALS
    assert reused(grid=replace(GRID, lr=[0.05, 0.1])) == 6
    seen = min(set(range(75)) - set(found.run.test.index - 1))
    for column, value in ("x", 0.123), ("y", 0.123), ("kind", "c"):
        edited = table()
        edited.loc[seen, column] = value
        assert reused(edited) == 0
    for options in [
        {"seed": 1},
        {"cv": 4},
        {"test_size": 0.3},
        {"in_order": True},
        {"ignore": ["kind"]},
        {"target": "x"},
        {"reading": {"missing": {"kind": "a"}}},
        {"grid": replace(GRID, epochs=31)},
        {"grid": replace(GRID, batch_size=8)},
        {"grid": replace(GRID, trainer=["sgd"])},
    ]:
        assert reused(**options) == 0, options
    monkeypatch.setattr(trials, "code_digest", lambda: "a later release")
    assert reused() == 0


def test_a_setting_that_diverges_comes_last_and_is_remembered(tmp_path):
    grid = replace(GRID, trainer=["sgd"], lr=[1e6, 0.05])
    search(grid=grid, seeds=1, journal=tmp_path)
    found = search(grid=grid, seeds=1, journal=tmp_path)
    assert found.reused == 6
    assert (found.table()[-1][-1], found.records()[-1]["r2"]) == ("diverged", None)
    with pytest.raises(ValueError, match="diverged with every setting"):
        search(grid=replace(grid, lr=[1e6]), seeds=1)


def test_rank_takes_the_mean_over_seeds_and_gives_ties_to_the_smaller_network():
    tables = {
        9: [[0.1, 0.2], [0.3, 0.8]],
        7: [[0.9, 0.9], [0.9, math.nan]],
        5: [[0.5, 0.5], [0.0, 0.0]],
        3: [[0.35, 0.35], [0.35, 0.35]],
    }
    scores = {
        trials.Trial(Recipe((size,), seed=seed), fold): score
        for size, table in tables.items()
        for (seed, fold), score in np.ndenumerate(table)
    }
    entries = rank([Recipe((size,)) for size in tables], [0, 1], 2, scores)
    assert [entry.recipe.hidden[0] for entry in entries] == [3, 9, 5, 7]
    assert entries[1].recipe.seed == 1
    assert (entries[1].score, entries[1].spread) == pytest.approx((0.35, 0.3 / math.sqrt(2)))


def test_the_smallest_network_that_the_folds_cannot_tell_from_the_best_wins():
    ranking = [
        Entry(Recipe(), (0.9, 0.7, 0.83)),
        Entry(Recipe((8,)), (0.8, 0.8, 0.8)),
        Entry(Recipe((8,), lr=0.1), (0.8, 0.8, 0.79)),
        Entry(Recipe((2,)), (0.85, 0.66, 0.79)),  # as close, but behind on every fold
        Entry(Recipe((1,)), (0.9, 0.9, math.nan)),
    ]
    assert winner(ranking) is ranking[1]


def test_a_score_is_that_of_a_network_which_never_saw_the_fold():
    noise = table().assign(y=np.random.default_rng(1).normal(size=75))
    noise = noise.assign(**{name: np.sin(noise["x"] * (9 + k)) for k, name in enumerate("abcd")})
    grid = replace(GRID, hidden=[(32,)], lr=[0.05], epochs=1000)
    found = search(pd.concat([noise] * 2), target="y", grid=grid, seeds=1)
    assert found.run.results["train"].network["r2"] > 0.9
    assert found.ranking[0].score < 0


def test_the_automatic_choice_competes_when_no_setting_is_given(monkeypatch):
    for name, values in {"_HIDDEN": [(1,)], "_ACTIVATIONS": ["tanh"], "_RATES": [1e-5]}.items():
        monkeypatch.setattr(f"tinygrad_bp.tables.search.grid.{name}", values)
    found = search(grid=Grid(), seeds=1)
    assert found.winner.recipe == Recipe() and found.winner.score > 0.9
    assert [record["saved"] for record in found.records()] == [True, False, False]


def test_the_grid_has_no_repeats_and_no_rate_for_second_order_trainers():
    grid = Grid([(4,), [4], 4], ["tanh"], ["adam", "lm"], [0.1, 0.2, 0.1], [0])
    methods = [(recipe.trainer, recipe.lr) for recipe in grid.recipes(100, 1)]
    assert methods == [("adam", 0.1), ("adam", 0.2), ("lm", None)]
    assert Recipe() in Grid().recipes(100, 1)
    assert Recipe() not in Grid(epochs=5).recipes(100, 1)


def test_a_worker_with_other_code_refuses():
    with pytest.raises(ValueError, match="another version"):
        trials.run_trials(trials.Study(None, "other"), [Recipe()])
