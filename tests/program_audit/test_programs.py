"""Whole programs, unedited: none that is right is accused, and each planted mistake is named."""

import textwrap

import pytest

from tests.program_audit.programs import STYLES
from tinygrad_bp.program_audit.launch import audit_program
from tinygrad_bp.program_audit.outcome import Request

pytestmark = pytest.mark.usefixtures("forked")

PLANTED = [(name, mistake) for name, style in STYLES.items() for mistake in style.mistakes]
START = """\
import numpy as np
rows, goals = np.random.randn(8, 3), np.random.randn(8, 2)
A, B, lr = np.random.randn(3, 4), np.random.randn(4, 2), 0.01
"""


def audit(path, loss=None):
    return audit_program(path, Request(loss), 120)


def audit_text(folder, text, loss=None):
    (folder / "main.py").write_text(START + textwrap.dedent(text))
    return audit(folder / "main.py", loss)


@pytest.mark.parametrize("name", STYLES)
def test_a_correct_program_passes(name, tmp_path):
    outcome = audit(STYLES[name].write(tmp_path))
    assert outcome.verdicts == dict.fromkeys(STYLES[name].weights.split(), "ok"), outcome.message
    assert outcome.status == "right"


@pytest.mark.parametrize(("name", "mistake"), PLANTED)
def test_a_planted_mistake_is_named(name, mistake, tmp_path):
    *_, weight, verdict, words = STYLES[name].mistakes[mistake]
    outcome = audit(STYLES[name].write(tmp_path, mistake))
    assert outcome.status == "fault" and outcome.verdicts[weight] == verdict, outcome.message
    assert words in outcome.reasons[weight] and "no single known" not in outcome.message


def test_the_line_is_in_the_module_or_the_cell_that_has_the_update(tmp_path):
    outcome = audit(STYLES["layers in a module of their own"].write(tmp_path, "order"))
    lines = (tmp_path / "layers.py").read_text().splitlines()
    assert outcome.file.endswith("layers.py") and "self.weights -=" in lines[outcome.line - 1]
    assert not (tmp_path / "__pycache__").exists()
    outcome = audit(STYLES["a notebook with a penalty"].write(tmp_path, "no penalty"))
    assert (outcome.cell, outcome.line) == (3, 15)


def test_replays_write_no_files_and_draw_the_same_batch(tmp_path):
    text = """
        def batches():
            while True:
                yield np.random.choice(8, 4)
        supply, log = batches(), open("log.txt", "w")
        for turn in range(1000):
            chosen = next(supply)
            error = rows[chosen] @ A - 2 * rows[chosen] @ np.ones((3, 4))
            A -= lr * rows[chosen].T @ error
            print(turn, file=log, flush=True)
            with open("more.txt", "a") as more:
                print(turn, file=more)
    """
    assert audit_text(tmp_path, text).verdicts == {"A": "ok"}
    for name in ("log.txt", "more.txt"):
        assert (tmp_path / name).read_text().split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    "text",
    [
        """
        h = np.tanh(rows @ A)
        for turn in range(1000):  # the forward pass comes last
            e = h @ B - goals
            A, B = A - lr * rows.T @ (e @ B.T * (1 - h * h)), B - lr * h.T @ e
            h = np.tanh(rows @ A)
            loss = np.sum((h @ B - goals) ** 2)
        """,
        """
        u, v = 0 * A, 0 * B
        for turn in range(1000):  # Nesterov's momentum
            h = np.tanh(rows @ (A + 0.9 * u))
            e = h @ (B + 0.9 * v) - goals
            u = 0.9 * u - lr * rows.T @ (e @ (B + 0.9 * v).T * (1 - h * h))
            v = 0.9 * v - lr * h.T @ e
            A, B = A + u, B + v
        """,
        """
        place = np.array([1.0, 0.0])
        for turn in range(20):  # a loop that only looks like training
            place = place + 0.1 * np.array([place[1], -place[0] - 0.1 * place[1]])
        for turn in range(1000):  # weight decay
            h = np.tanh(rows @ A)
            e = h @ B - goals
            A, B = A - lr * (rows.T @ (e @ B.T * (1 - h * h)) + 0.1 * A), B - lr * h.T @ e
        """,
        """
        for turn in range(1, 1000):  # a loss that the first turns do not compute
            h = np.tanh(rows @ A)
            e = np.tanh(h @ B - goals)
            if turn % 100 == 0:
                print("loss", np.sum(np.log(np.cosh(h @ B - goals))))
            A, B = A - lr * rows.T @ (e @ B.T * (1 - h * h)), B - lr * h.T @ e
        """,
    ],
)
def test_odder_loops_pass(text, tmp_path):
    outcome = audit_text(tmp_path, text)
    assert outcome.verdicts == {"A": "ok", "B": "ok"} and outcome.rate == "lr", outcome.message


def test_a_loop_over_layers_is_not_taken_for_the_training_loop(tmp_path):
    text = """
        class Layer:
            def __init__(self, matrix):
                self.K, self.shift = matrix, 0
        class Base:
            def step(self, layers):
                seen = [rows]
                for layer in layers:
                    seen.append(seen[-1] @ layer.K + layer.shift)
                g = seen.pop() - goals
                for layer in reversed(layers):
                    g, layer.K = g @ layer.K.T, layer.K - lr * seen.pop().T @ g
        class Net(Base):
            def fit(self, layers, unused=lambda z: z):
                for turn in range(1000):
                    super().step(layers)
        Net().fit([Layer(A), Layer(B)])
    """
    found = audit_text(tmp_path, text).verdicts
    assert [found[f"layers[{i}].{name}"] for name in ("K", "shift") for i in (0, 1)] == [
        *["ok"] * 2,
        *["zero"] * 2,
    ]


@pytest.mark.parametrize(
    ("loss", "status"),
    [
        (None, "inconclusive"),
        ("np.log(np.cosh(miss))", "right"),
        ("np.log(np.cosh(rows @ A @ B - goals)).mean()", "right"),
        ("miss**2", "fault"),
        ("unknown", "bad input"),
    ],
)
def test_a_stated_loss_settles_a_doubt(loss, status, tmp_path):
    text = """
        for turn in range(1000):
            miss = rows @ A @ B - goals
            A, B = A - lr * rows.T @ np.tanh(miss) @ B.T, B - lr * (rows @ A).T @ np.tanh(miss)
    """
    assert audit_text(tmp_path, text, loss).status == status
