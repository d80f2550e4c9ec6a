"""A `right` covers the whole program, or else says what it leaves out."""

import textwrap

import numpy as np
import pytest

from tests.program_audit.test_programs import audit_text
from tests.program_audit.test_whole_runs import BASELINE, NETWORK, STEP
from tinygrad_bp.auditing.stand_ins import MOST_NUMBERS, stand_in
from tinygrad_bp.program_audit import watcher

pytestmark = pytest.mark.usefixtures("forked")


def test_a_model_that_follows_a_long_pause_is_judged(tmp_path):
    pause = f"""
        import time
        time.process_time = lambda now=time.process_time: now() + {100 * watcher.GRACE}
        for turn in range(9):
            pass
    """
    wrong = NETWORK.replace("rows, goals)", "rows, goals, np.cos)")
    assert audit_text(tmp_path, STEP + BASELINE + pause + wrong).status == "fault"


def test_a_second_large_model_is_judged(tmp_path):
    text = """
        rows, goals = np.random.randn(3000, 3), np.random.randn(3000, 2)
        def train(w, sign):
            for turn in range(1000):
                w -= sign * 1e-4 * rows.T @ (rows @ w - goals)
        train(np.ones((3, 2)), 1)
        train(np.ones((3, 2)), -1)
    """
    assert audit_text(tmp_path, text).verdicts == {"w": "sign"}


def test_a_failure_after_training_is_told(tmp_path):
    outcome = audit_text(tmp_path, BASELINE + "        open('missing.csv')")
    assert (outcome.status, outcome.unchecked) == ("right", ["the rest of the program"])
    assert "FileNotFoundError" in outcome.message


def test_a_large_array_is_data_unless_it_has_a_weights_name():
    large = np.zeros(MOST_NUMBERS + 1)
    assert stand_in(large, "net.W1") is None and not stand_in(large, "images").flags.writeable


LARGE = f"""
        big = np.ones(({MOST_NUMBERS // 4 + 1}, 4))
        units = [(np.random.randn(3), 0.0) for _ in range(40)]
        history = [0.5] * 1001
        for turn in range(100):
            h = rows @ big[:3] + units[0][0][0]
            B = B - lr * h.T @ (h @ B - goals)
"""


@pytest.mark.parametrize(
    "line", ["big = big + 1e-9", "units = [(w + 1, b) for w, b in units]", "units[0][0][0] += 1"]
)
def test_a_weight_that_passes_for_data_is_not_vouched_for(line, tmp_path):
    outcome = audit_text(tmp_path, f"{LARGE}            {line}")
    assert outcome.status == "inconclusive" and "taken as data for its size" in outcome.message


def test_a_long_history_is_no_weight_and_a_large_array_with_no_name_is_told(tmp_path):
    outcome = audit_text(tmp_path, LARGE + "            history.append(B.sum())")
    assert (outcome.status, outcome.unchecked) == ("right", ["big"])


@pytest.mark.parametrize(
    "training",
    [
        "[step() for turn in range(9)]",
        "def steps():\n    while True: yield step()\nlist(zip(range(9), steps()))",
        "for turn in range(48):\n    if turn % 8 == 7: step()",
        "open('missing.csv')\nfor turn in range(9): step()",
    ],
)
def test_a_baseline_does_not_stand_for_an_update_that_was_not_judged(training, tmp_path):
    step = "def step():\n    global A\n    A += lr * rows.T @ rows @ A\n"
    outcome = audit_text(tmp_path, textwrap.dedent(BASELINE) + step + training)
    assert outcome.status == "inconclusive" and "main.py:10 was not judged" in outcome.message


def test_updates_that_are_no_training_leave_it_right(tmp_path):
    text = """
        def unused(w, g):
            w -= lr * g
        weights = line - 1
        weights -= lr * rows.T @ (rows @ weights - goals)
        for place in np.ndindex(3, 2):
            weights[place] += 1e-5
    """
    assert audit_text(tmp_path, BASELINE + text).status == "right"


def test_the_fifth_model_of_a_loop_is_judged(tmp_path):
    text = """
        for sign in (1, 1, 1, 1, -1):
            w = np.ones((3, 2))
            for turn in range(1000):
                w -= sign * lr * rows.T @ (rows @ w - goals)
    """
    assert audit_text(tmp_path, text).verdicts == {"w": "sign"}


def test_a_later_loop_that_has_no_whole_step_is_told(tmp_path):
    text = """
        w, total = np.ones((3, 2)), np.zeros((3, 2))
        for turn in range(100):
            total += rows.T @ (rows @ w - goals)
            if turn % 2:
                w, total = w + lr * total, np.zeros((3, 2))
    """
    outcome = audit_text(tmp_path, BASELINE + text)
    assert (outcome.status, outcome.unchecked) == ("inconclusive", ["the loop at main.py:10"])
