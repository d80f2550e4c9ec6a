"""Subjects, dates and splits, on synthetic tables."""

import re

import numpy as np
import pandas as pd
import pytest

from tinygrad_bp.tables.model.plan import plan_run
from tinygrad_bp.tables.prepare import splits
from tinygrad_bp.tables.prepare.dataset import prepare
from tinygrad_bp.tables.read.table import load_table

RNG = np.random.default_rng(0)
WHO = RNG.permutation(np.repeat(np.arange(30), 6))
FREE = pd.DataFrame(RNG.normal(size=(180, 4)), columns=list("abcy"))
REPEATED = FREE * 0.03 + RNG.normal(size=(30, 4))[WHO]


def prepared(frame, name, column, **options):
    return prepare(load_table(frame.assign(**{name: column})), "y", **options)


@pytest.mark.parametrize(
    ("frame", "name", "column"),
    [
        (FREE, "Subject", WHO + 1),
        (FREE, "patient_id", WHO * 37),
        (FREE, "患者编号", [f"P{k}" for k in WHO]),
        (REPEATED, "unit", WHO + 101),
        (FREE, "ID_paciente", WHO),
        (REPEATED, "cow", RNG.choice(90_000, 30, replace=False)[WHO]),
        (REPEATED.assign(a=FREE["a"], b=REPEATED["b"] + 0.3 * FREE["b"]), "Tier", WHO),
        (REPEATED, "tree", [f"oak {k}" for k in WHO]),
    ],
)
def test_no_split_parts_a_subject(frame, name, column):
    data = prepared(frame, name, column)
    assert data.features == ["a", "b", "c"]
    for train, test in (
        splits.holdout(data, 0.2, 0),
        splits.last_rows(data, 0.2),
        *splits.folds(data, 5, 0),
    ):
        assert len(test) == 36 and not set(WHO[train]) & set(WHO[test])


@pytest.mark.parametrize(
    ("frame", "name", "column"),
    [
        (FREE, "town", [f"town {k}" for k in WHO]),
        (FREE, "subject", np.array(["maths", "art", "law", "music", "physics", "latin"])[WHO % 6]),
        (FREE, "patients", WHO),
        (REPEATED, "year", WHO + 1990),
        (REPEATED, "month", [f"month {k}" for k in WHO]),
        (REPEATED.assign(y=REPEATED["y"] + WHO / 5), "cement", WHO**2 + 100),
        (FREE * 0.03 + WHO[:, None], "age", WHO + 5),
    ],
)
def test_a_category_a_year_and_an_amount_stay_inputs(frame, name, column):
    data = prepared(frame, name, column)
    assert name in data.features and len(set(data.groups)) == 180


def test_a_column_that_fixes_only_the_target_stays_and_the_option_is_named():
    data = prepared(FREE.assign(y=REPEATED["y"]), "town", [f"town {k}" for k in WHO])
    assert "town" in data.features
    assert any("same 'town'" in note and "--group" in note for note in data.notes)


def test_alike_rows_count_for_more_than_the_name_of_an_id():
    frame = REPEATED.assign(product_id=np.arange(180) % 25)
    assert "Left out (subjects): 'Tier'." in prepared(frame, "Tier", WHO).notes


def test_the_order_of_the_columns_does_not_choose_the_subjects():
    frame = REPEATED.assign(u=WHO, v=WHO * 7 % 30)
    one, other = (prepare(load_table(f), "y") for f in (frame, frame.iloc[:, ::-1]))
    assert set(one.features) == set(other.features) and len(one.features) == 4


def test_rows_with_the_same_measurements_are_one_case():
    frame = FREE.iloc[WHO].assign(y=FREE["y"].to_numpy())
    assert len(set(prepare(load_table(frame)).groups)) == 30


def test_the_option_overrides_what_is_recognised():
    assert len(set(prepared(FREE, "site", WHO % 4, group="Site").groups)) == 4
    data = prepared(FREE, "subject", WHO, group="none")
    assert "subject" in data.features and len(set(data.groups)) == 180
    assert len(set(prepared(FREE, "subject", WHO, ignore="subject").groups)) == 30


def test_a_copy_joins_two_subjects_and_a_row_with_none_stands_alone():
    frame = FREE.copy()
    frame.iloc[[6, 7, 8]] = frame.iloc[[0, 1, 2]].to_numpy()
    subjects = np.append(np.arange(178) // 6, [np.nan, np.nan])
    groups = prepared(frame, "subject", subjects).groups
    assert len(set(groups[:12])) == 1 and len(set(groups)) == 31


DAYS = pd.date_range("2020-01-01", periods=180)


@pytest.mark.parametrize("order", [np.arange(180), np.arange(180)[::-1], RNG.permutation(180)])
@pytest.mark.parametrize("dates", [DAYS.strftime("%d/%m/%Y"), DAYS.strftime("%Y%m%d").astype(int)])
def test_in_order_holds_out_the_latest_dates(dates, order):
    frame = FREE.assign(date=dates, subject=WHO).iloc[order]
    assert set(plan_run(frame, "y", in_order=True).test["y"]) == set(FREE["y"][144:])


def test_years_that_fall_are_newest_first():
    plan = plan_run(FREE.assign(year=2020 - np.arange(180)), "y", in_order=True)
    assert list(plan.test.index) == list(range(1, 37))


MONTHS = pd.period_range("2005-01", periods=180, freq="M")
SPELLINGS = "%Y%m|%Y年%m月份|%m/%Y|%b-%y|%Y %b|%YM%m|%Y년 %m월|%d%b%Y|%Y. %m. %d.|%Y%m%d%H"
SPELLINGS += "|%Y%m%d_%H%M%S|%Y年%m月%d日 %H时%M分|%Y-%m-%d %H.%M.%S"


def spelled(pattern):
    # Piece by piece, as strftime on Windows takes only the locale's characters.
    return [re.sub("%.", lambda code, m=m: m.strftime(code[0]), pattern) for m in MONTHS]


@pytest.mark.parametrize(
    "dates",
    [
        *map(spelled, SPELLINGS.split("|")),
        pd.period_range("1970Q1", periods=180, freq="Q").strftime("Q%q %Y"),
    ],
    ids=lambda dates: ascii(dates[0]),
)
def test_dates_in_other_spellings_order_shuffled_rows(dates):
    data = prepared(FREE.iloc[WHO.argsort()], "when", np.array(dates)[WHO.argsort()])
    assert data.features == ["a", "b", "c"]
    assert list(data.frame["y"].iloc[data.time_order()]) == list(FREE["y"])


@pytest.mark.parametrize("dates", [spelled("%Y, Monat %m"), spelled("%Y.%m"), spelled("01/%m/%Y")])
def test_the_years_in_any_spelling_show_that_the_newest_is_first(dates):
    assert list(prepared(FREE, "when", dates[::-1]).time_order()) == list(range(180))[::-1]


def test_a_column_named_year_orders_a_panel():
    plan = plan_run(FREE.assign(Year=2000 + np.arange(180) % 10), "y", in_order=True)
    assert set(plan.test["Year"]) == {2008, 2009}
