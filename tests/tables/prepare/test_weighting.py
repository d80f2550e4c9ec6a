"""Indicator weights against published examples, and against their definitions."""

import numpy as np
import pandas as pd
import pytest

import tinygrad_bp as tb
from scripts import make_scores

# From Xu 2004, and from Zavadskas and Podvezko 2016, both as quoted in pyrepo-mcda's tests.
XU = [(30, 30, 38, 29), (19, 54, 86, 29), (19, 15, 85, 28.9), (68, 70, 60, 29)]
OFFICES = [(3, 100, 10, 7), (2.5, 80, 8, 5), (1.8, 50, 20, 11), (2.2, 70, 12, 9)]


@pytest.mark.parametrize(
    ("matrix", "options", "weights"),
    [
        (XU, {"method": "entropy", "raw": True}, [0.4630, 0.3992, 0.1378, 0.0000]),
        (OFFICES, {"method": "entropy", "raw": True}, [0.1146, 0.1981, 0.4185, 0.2689]),
        (OFFICES, {"method": "deviation", "cost": [0, 2]}, [0.2510, 0.2471, 0.2445, 0.2574]),
        (OFFICES, {"cost": [0, 2]}, [0.2514, 0.2528, 0.2314, 0.2645]),
    ],
)
def test_the_worked_examples(matrix, options, weights):
    assert tb.composite_scores(matrix, **options).weights.round(4).tolist() == weights


def test_scores_and_grades():
    result = tb.composite_scores(OFFICES, cost=[0, 2])
    assert result.scores.round(4).tolist() == [0.5337, 0.4877, 0.5159, 0.5993]
    assert result.grades.tolist() == [3, 3, 3, 3]


def test_the_definitions_with_ties_and_a_constant_column():
    x = np.column_stack([np.random.default_rng(0).integers(0, 5, (30, 3)), np.full(30, 7)])
    result = tb.composite_scores(x, method="product")
    r = result.normalised[:, :3]
    p = r / r.sum(0)
    entropy = 1 + (p * np.log(p + (p == 0))).sum(0) / np.log(30)
    deviation = abs(r[:, None] - r).sum((0, 1))
    for found, sizes in zip(
        (result.entropy, result.deviation, result.weights),
        (entropy, deviation, entropy * deviation),
        strict=True,
    ):
        np.testing.assert_allclose(found, [*sizes / sizes.sum(), 0], atol=1e-14)


def test_a_score_on_a_cut_gets_the_grade_above():
    x = np.repeat(np.arange(11)[:, None] * 0.1 + 1, 3, axis=1)
    assert tb.composite_scores(x).grades.tolist() == [1, 1, 2, 2, 3, 3, 4, 5, 5, 5, 5]


@pytest.mark.parametrize(
    ("matrix", "options", "words"),
    [
        ([[1, 2]], {}, "two rows"),
        ([[1, 2], [1, 2]], {}, "constant"),
        ([[1, 2], [np.nan, 3]], {}, "row 1, column 0"),
        (XU, {"cost": [4]}, "from 0 to 3"),
        (XU, {"cost": [True, False, False, False]}, "from 0 to 3"),
        (XU, {"cost": [0], "raw": True}, "raw"),
        (XU, {"method": "best"}, "method"),
    ],
)
def test_bad_input_is_named(matrix, options, words):
    with pytest.raises(ValueError, match=words):
        tb.composite_scores(matrix, **options)


def test_the_score_sheet_is_what_its_script_makes_and_has_every_grade():
    sheet = pd.read_excel(make_scores.PATH, engine="openpyxl")
    pd.testing.assert_frame_equal(sheet, make_scores.score_sheet())
    assert set(sheet["评级分"]) == {1, 2, 3, 4, 5}
