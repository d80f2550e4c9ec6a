import os
import re
import subprocess
import sys

import graphviz
import pytest

import tinygrad_bp as tb
from scripts import figures
from tinygrad_bp import nn

STARTS = {"svg": b"<?xml", "png": b"\x89PNG", "pdf": b"%PDF", "dot": b"digraph"}
EVERY_KIND = """
import numpy as np, tinygrad_bp as tb
model = tb.nn.MLP([2, 3, 1], seed=0)
report = tb.audit(
    {"w": np.ones(3)}, loss=lambda net: net["w"] @ net["w"], gradients=lambda net: {"w": -net["w"]}
)
for name, subject in {"graph": model(np.ones((1, 2))), "network": model, "audit": report}.items():
    for suffix in ("svg", "png", "pdf", "dot"):
        tb.draw(subject, f"{name}.{suffix}")
"""


@pytest.fixture
def square():
    x = tb.Tensor(2.0, requires_grad=True, name="x")
    return x * x


def test_every_kind_renders_silently_with_no_programs_on_the_path(tmp_path, pytestconfig):
    env = os.environ | {"PATH": "", "PYTHONPATH": str(pytestconfig.rootpath)}
    command = [sys.executable, "-c", EVERY_KIND]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert len(list(tmp_path.iterdir())) == 12
    for path in tmp_path.iterdir():
        assert path.read_bytes().startswith(STARTS[path.suffix[1:]])


def test_digraphs_own_methods_need_no_program(square, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    diagram = tb.draw(square)
    assert isinstance(diagram, graphviz.Digraph)
    assert "multiply" in diagram._repr_mimebundle_()["image/svg+xml"]  # what Jupyter calls
    assert diagram.inline_svg().startswith("<svg")
    assert diagram.render(tmp_path / "a", format="png", cleanup=True) == str(tmp_path / "a.png")
    diagram.copy().render(outfile=tmp_path / "b.pdf", cleanup=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "b.pdf"]


def test_the_suffix_may_be_in_capitals_and_the_name_in_any_script(square, tmp_path):
    tb.draw(square, str(tmp_path / "图 1.PNG"))
    assert (tmp_path / "图 1.PNG").read_bytes().startswith(STARTS["png"])


@pytest.mark.parametrize("name", ["graph.jpg", "graph"])
def test_an_unknown_suffix_is_refused(square, tmp_path, name):
    with pytest.raises(ValueError, match=r"\.svg, \.png, \.pdf, \.dot"):
        tb.draw(square, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["missing/graph.svg", "folder.svg"])
def test_an_unwritable_path_is_named(square, tmp_path, name):
    (tmp_path / "folder.svg").mkdir()
    with pytest.raises(OSError, match=r"cannot write .*\.svg"):
        tb.draw(square, tmp_path / name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": -1}, "depth"),
        ({"depth": 1.5}, "integer"),
        ({"direction": "LR"}, "'right' or 'down'"),
        ({"max_nodes": 10**6}, "from 8 to 1000"),
        ({"inputs": ["a"]}, "for a Module"),
        ({"model": "net"}, "model must be a Module"),
    ],
)
def test_bad_options_are_named(square, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tb.draw(square, **options)


def test_what_cannot_be_drawn_is_named():
    with pytest.raises(TypeError, match="not a list"):
        tb.draw([1.0])
    with pytest.raises(TypeError, match="needs a loss"):
        tb.draw(nn.Linear(2, 2), backward=True)


def test_the_script_makes_every_picture_that_the_manual_shows(tmp_path, pytestconfig):
    figures.main(tmp_path)
    pages = (pytestconfig.rootpath / name for name in ("README.md", "docs/diagrams.md"))
    page = "".join(path.read_text("utf-8") for path in pages)
    assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r"images/(.+)\)", page))
