"""Subjects, dates and splits, on synthetic tables."""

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
        (REPEATED, "cement", WHO**2 + 100),
        (FREE * 0.03 + WHO[:, None], "age", WHO + 5),
    ],
)
def test_a_category_a_year_and_an_amount_stay_inputs(frame, name, column):
    data = prepared(frame, name, column)
    assert name in data.features and len(set(data.groups)) == 180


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
