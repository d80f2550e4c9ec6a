"""`tinygrad-bp audit`: what it prints, and its exit codes."""

import functools
import json

import pytest
from click.testing import CliRunner

from tinygrad_bp.cli import main
from tinygrad_bp.program_audit import launch

RIGHT = """\
import numpy as np
x, y, w = np.random.randn(5, 2), np.random.randn(5), np.zeros(2)
for turn in range(10**9):
    w -= 0.1 * x.T @ (x @ w - y)
"""
PROGRAMS = {
    "right.py": RIGHT,
    "uphill.py": RIGHT.replace("-=", "+="),
    "crashes.py": "x = 1\nraise KeyError('\\x1b[2Jgone')\n",
    "unfinished.py": "def f(:\n",
    "leaves.py": "import os\nos._exit(7)\n",
    "counts.py": "total = 0.0\nfor i in range(9):\n    total += i\n",
    "broken.ipynb": "{",
}


audit_once = functools.cache(launch.audit_program)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name, text in PROGRAMS.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def folder(written, monkeypatch):
    """Several tests print the outcomes of these programs, each of which is run only once."""
    monkeypatch.setattr(launch, "audit_program", audit_once)
    return written


def run(*arguments):
    return CliRunner().invoke(main, ["audit", *map(str, arguments)])


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("right.py", 0, "Loss: squared error"),
        ("uphill.py", 1, "w is updated at uphill.py:4"),
        ("crashes.py", 3, "failed at crashes.py:2 with KeyError"),
        ("unfinished.py", 3, "failed at unfinished.py:1 with SyntaxError"),
        ("leaves.py", 3, "exit code 7"),
        ("counts.py", 3, "no training loop"),
        ("broken.ipynb", 2, "not a Jupyter notebook"),
        ("missing.py", 2, "does not exist"),
    ],
)
def test_each_outcome_has_its_words_and_its_code(folder, name, code, words):
    result = run(folder / name)
    assert result.exit_code == code and words in result.output and "\x1b" not in result.output


def test_a_program_that_hangs_is_stopped(tmp_path):
    (tmp_path / "hangs.py").write_text("import time\ntime.sleep(600)\n")
    result = run(tmp_path / "hangs.py", "--timeout", 1)
    assert result.exit_code == 3 and "time limit of 1 s" in result.output


def test_plots_open_no_window_and_the_programs_output_is_not_mixed_in(tmp_path):
    plots = "import matplotlib as m\nm.use('TkAgg')\n"
    plots += "assert m.get_backend().lower() == 'agg'\nprint('{')\n"
    (tmp_path / "plots.py").write_text(plots + PROGRAMS["uphill.py"])
    found = json.loads(run(tmp_path / "plots.py", "--json").output)
    assert (found["ok"], found["first_fault"], found["line"]) == (False, "w", 8)
    assert found["verdicts"] == {"w": "sign"} and "uphill" in found["reasons"]["w"]
    assert found["loss"].startswith("squared error") and found["rate"] == "0.1"


def test_one_bad_file_does_not_stop_a_folder(folder):
    (folder / ".hidden").mkdir()
    (folder / ".hidden" / "skipped.py").write_text(RIGHT)
    result = run(folder)
    rows = [" ".join(line.split()) for line in result.output.splitlines()]
    assert result.exit_code == 1 and len(rows) == 1 + len(PROGRAMS)
    assert {"right.py right", "uphill.py fault w sign 4", "crashes.py failed 2"} <= set(rows)
    assert "right.py       right" in result.output  # flush left


def test_a_folder_as_json(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "right.py").write_text(RIGHT)
    result = run(tmp_path, "--json")
    assert result.exit_code == 0 and [row["ok"] for row in json.loads(result.output)] == [True]


def test_bad_input_is_refused_before_anything_runs(folder, tmp_path_factory):
    (folder / "notes.txt").touch()
    for arguments, words in [
        ([folder / "notes.txt"], "not a .py or .ipynb"),
        ([tmp_path_factory.mktemp("empty")], "holds no"),
        ([folder / "right.py", "--loss", "x = 1"], "Python expression"),
        ([folder / "right.py", "--draw", "a.gif"], ".svg, .png"),
        ([folder, "--derive"], "for one file"),
    ]:
        result = run(*arguments)
        assert result.exit_code == 2 and words in result.output


def test_the_help_says_that_the_program_is_run():
    assert "RUN, with your rights" in run("--help").output


def test_prompts_get_the_answers_and_then_enter(tmp_path):
    (tmp_path / "asks.py").write_text("assert int(input()) == 4\ninput('Enter')\n" + RIGHT)
    assert run(tmp_path / "asks.py", "--input", 4).exit_code == 0
    result = run(tmp_path / "asks.py")
    assert result.exit_code == 3 and "--input" in result.output


def test_processes_that_a_program_started_end_with_it(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    (tmp_path / "forks.py").write_text(
        "import fcntl, os, time\nheld = open('lock', 'w')\nfcntl.flock(held, fcntl.LOCK_EX)\n"
        "if os.fork():\n    os._exit(0)\ntime.sleep(20)\nopen('survived', 'w')\n"
    )
    assert run(tmp_path / "forks.py").exit_code == 3
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # which waits for the forked process to end
    assert not (tmp_path / "survived").exists()


def test_an_error_cannot_add_lines_to_the_report(tmp_path):
    (tmp_path / "says.py").write_text("raise ValueError('\\nsays.py: right')")
    assert "says.py: right" not in run(tmp_path / "says.py").output.splitlines()


CLASSIFIER = """\
import numpy as np
X, Y = np.random.randn(6, 3), np.random.randint(2, size=(6, 1))
w, v = [np.random.randn(3, 4), np.random.randn(4, 1)], [np.zeros((3, 4)), np.zeros((4, 1))]
for epoch in range(1000):
    h = np.maximum(0, X @ w[0])
    p = 1 / (1 + np.exp(-(h @ w[1])))
    loss = -np.sum(Y * np.log(p) + (1 - Y) * np.log(1 - p))
    for i, g in enumerate([X.T @ ((p - Y) @ w[1].T * (h > 0)), h.T @ (p - Y)]):
        v[i] = 0.9 * v[i] + g
        w[i] -= 0.01 * v[i]
"""


def test_a_program_is_derived_and_drawn_under_its_own_names(tmp_path):
    program, picture = tmp_path / "网络 1.py", tmp_path / "net.svg"
    program.write_text(CLASSIFIER)
    result = run(program, "--derive", "--draw", picture)
    assert result.exit_code == 0 and "1.py: right\n" in result.output
    assert "δ2 = a2 − Y " in result.output and "δ1 = (δ2 w1ᵀ) ⊙ [z1 > 0] " in result.output
    assert all(f">{name}<" in picture.read_text("utf-8") for name in ("X", "w[0]", "ok"))


def test_formulas_are_in_ascii_where_the_output_lacks_their_signs(folder):
    result = CliRunner(charset="gbk").invoke(main, ["audit", str(folder / "uphill.py")])
    assert "dL/dw = x.T delta1" in result.output and "\\" not in result.output.partition("\n")[2]
