"""What one turn of one loop would not show: other rows, other models, and updates never made."""

import json

import pytest

from tests.program_audit.test_programs import audit_text
from tinygrad_bp.program_audit.source import Source

pytestmark = pytest.mark.usefixtures("forked")

STEP = """
        def gradients(A, B, x, y, slope=lambda h: 1 - h * h):
            h = np.tanh(x @ A)
            e = h @ B - y
            loss = np.sum(e**2)
            return x.T @ (e @ B.T * slope(h)), h.T @ e
"""
BASELINE = """
        line = np.zeros((3, 2))
        for turn in range(10**9):
            line -= lr * rows.T @ (rows @ line - goals)
"""
NETWORK = """
        for turn in range(10**9):
            dA, dB = gradients(A, B, rows, goals)
            A, B = A - lr * dA, B - lr * dB
"""
# A program, a part of it, and the mistake that takes the place of that part.
PROGRAMS = {
    "a baseline first": (BASELINE + NETWORK, "rows, goals)", "rows, goals, np.cos)"),
    "a baseline last": (NETWORK + BASELINE, "lr * dA, B - lr * dB", "lr * dA**3, B - lr * dB**3"),
    "one loop for two models": (
        """
        def train(A, B, slope):
            for epoch in range(10**9):
                for i in range(0, 8, 4):
                    dA, dB = gradients(A, B, rows[i : i + 4], goals[i : i + 4], slope)
                    A, B = A - lr * dA, B - lr * dB
        for slope in (lambda h: 1 - h * h, lambda h: (1 - h) * (1 + h)):
            train(A, B, slope)
        """,
        "(1 + h)",
        "h",
    ),
    "a short last batch": (
        """
        rows, goals = np.random.randn(26, 3), np.random.randn(26, 2)
        for i in range(0, 26, 4):
            x = rows[i : i + 4]
            dA, dB = gradients(A, B, x, goals[i : i + 4])
            A, B = A - lr * dA / len(x), B - lr * dB / len(x)
        """,
        "dA / len(x)",
        "dA / 4",
    ),
    "a first row that hides an input": (
        """
        for x in np.array([[[0.0, 1, 1]], [[1, 0, 1]], [[0, 0, 1]]]):
            dA, dB = gradients(A, B, x, goals[:1])
            A[0:] -= lr * dA[0:]
            B -= lr * dB
        """,
        "[0:]",
        "[1:]",
    ),
    "an update every third row": (
        """
        for epoch in range(100):
            sum_A, sum_B = np.zeros((3, 4)), np.zeros((4, 2))
            for i in range(6):
                dA, dB = gradients(A, B, rows[i : i + 1], goals[i : i + 1])
                sum_A += dA
                sum_B += dB
                if i % 3 == 2:
                    A, B = A - lr * sum_A, B - lr * sum_B
                    sum_A, sum_B = np.zeros((3, 4)), np.zeros((4, 2))
        """,
        "sum_A += dA",
        "sum_A = dA",
    ),
    "an update that is not stored": (
        """
        weights = [A, B]
        for turn in range(50):
            for w, g in zip(weights, gradients(*weights, rows, goals)):
                w -= lr * g
        """,
        "w -= lr * g",
        "w = w - lr * g",
    ),
    "a test set that only some turns score": (
        """
        def forward(x, y):
            h = np.tanh(x @ A)
            e = h @ B - y
            return h, e
        for turn in range(50):
            h, e = forward(rows[:6], goals[:6])
            A, B = A - lr * rows[:6].T @ (e @ B.T * (1 - h * h)), B - lr * h.T @ e
            if turn == 49:
                print(forward(rows[6:], goals[6:]))
        """,
        "1 - h * h",
        "1 - h",
    ),
    **{
        f"an error taken before the activation, under {loss}": (
            f"""
        y = (goals > 0) * 1.0
        for turn in range(50):
            z = rows @ A @ B
            p = 1 / (1 + np.exp(-z))
            loss, e = np.mean({loss}), {error}
            A, B = A - lr * rows.T @ e @ B.T, B - lr * (rows @ A).T @ e
        """,
            f", {error}",
            ", z - y",
        )
        for loss, error in [
            ("(p - y) ** 2", "(p - y) * p * (1 - p)"),
            ("-y * np.log(p) - (1 - y) * np.log(1 - p)", "p - y"),
        ]
    },
    "a column less a row": (
        """
        w, y = np.random.randn(3, 1), goals[:, :1]
        for turn in range(50):
            loss = np.mean(((rows @ w).ravel() - y.ravel()) ** 2)
            w -= lr * rows.T @ (rows @ w - y).mean(1, keepdims=True)
        """,
        "goals[:, :1]",
        "goals[:, 0]",
    ),
    "momentum under the weights' names, in a loop over them": (
        """
        P, v = {"W1": A, "W2": B}, {"W1": 0 * A, "W2": 0 * B}
        for turn in range(50):
            G = dict(zip(P, gradients(P["W1"], P["W2"], rows, goals)))
            for k in P:
                old = v[k]
                v[k] = 0.9 * v[k] - lr * G[k]
                P[k] = P[k] - 0.9 * old + 1.9 * v[k]
        """,
        "0.9 * old + 1.9",
        "1.9 * old + 0.9",
    ),
    "momentum that starts as a plain 0": (
        """
        w, v = np.ones((3, 2)), 0
        for turn in range(50):
            v = 0.9 * v + rows.T @ (rows @ w - goals)
            w -= lr * v
        """,
        "0.9 * v",
        "-0.9 * v",
    ),
    "a gradient that is made at the first turn": (
        """
        w, grads = np.ones((3, 2)), {}
        for turn in range(50):
            grads["w"] = 0 + rows.T @ (rows @ w - goals)
            w -= lr * grads["w"]
        """,
        "= 0 +",
        "= grads.get('w', 0) +",
    ),
    "a bias of whole numbers": (
        """
        b = np.array([2, -3, 1, 4])
        for turn in range(50):
            e = (rows @ A + b) @ B - goals
            A, B, b = A - lr * rows.T @ e @ B.T, B - lr * (rows @ A + b).T @ e, b - lr * B @ sum(e)
        """,
        "b - lr * B @ sum(e)",
        "b",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_right_program_passes_and_its_mistake_is_a_fault(name, tmp_path):
    text, part, mistake = PROGRAMS[name]
    text = STEP + text if "gradients(" in text else text
    right = audit_text(tmp_path, text)
    assert right.status == "right", right.message
    wrong = audit_text(tmp_path, text.replace(part, mistake))
    assert wrong.status == "fault", wrong.message


def test_a_stale_gradient_does_not_pass_for_a_forward_pass_that_comes_last(tmp_path):
    text = """
        w, v = np.ones((3, 2)), np.zeros((3, 2))
        for turn in range(50):
            g = rows.T @ (rows @ w - goals)
            w -= lr * v
            v = 0.9 * v + g
    """
    assert audit_text(tmp_path, text).status != "right"


def test_weights_may_stay_frozen_once_they_are_trained(tmp_path):
    text = """
        image = np.ones((1, 3))
        for turn in range(100):
            h = np.tanh(image @ A)
            loss = np.sum((h @ B - goals[0]) ** 2)
            image -= lr * ((h @ B - goals[0]) @ B.T * (1 - h * h)) @ A.T
    """
    assert audit_text(tmp_path, STEP + NETWORK + text).status == "right"


def test_a_loop_that_only_scores_is_not_accused(tmp_path):
    text = """
        weights = A @ B
        for x, y in zip(rows, goals):
            print(np.sum((x @ weights - y) ** 2))
    """
    assert audit_text(tmp_path, text).status == "no training loop"


def test_half_trained_weights_replace_no_file(tmp_path):
    (tmp_path / "saved.npy").write_text("trained")
    text = """
        import os
        np.save("saved.npy", A)
        os.remove("saved.npy")
    """
    assert audit_text(tmp_path, STEP + NETWORK + text).status == "right"
    assert (tmp_path / "saved.npy").read_text() == "trained"


def test_a_notebook_loses_its_commands_and_nothing_else(tmp_path):
    cell = {"cell_type": "code", "source": "%%time\nfiles = !ls\nrest = (7\n  % 4)\n%who"}
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": [cell]}))
    assert Source(tmp_path / "a.ipynb").text == "\npass\nrest = (7\n  % 4)\npass"


def test_a_rate_is_found_where_each_mention_moves_a_part_of_one_weight(tmp_path):
    text = """
        w = np.ones(4)
        for x, y in zip(rows, goals[:, 0]):
            e = x @ w[:3] + w[3] - y
            w[:3] -= 0.03 * e * x
            w[3] -= 0.03 * e
    """
    outcome = audit_text(tmp_path, text)
    assert (outcome.status, outcome.rate) == ("right", "0.03")


def test_a_program_may_leave_once_it_has_converged(tmp_path):
    text = """
        w = np.full(3, 5.0)
        while True:
            w -= lr * rows.T @ (rows @ w - goals[:, 0])
            if np.abs(w).max() < 2:
                raise SystemExit
    """
    assert audit_text(tmp_path, text).status == "right"
