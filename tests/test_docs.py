"""Every example in the manual runs and prints what is shown, and every link leads somewhere.

A text block right after a Python block is its output, and so are the lines under a `$` command.
There `...` stands for any text, and runs of white space count as one.
"""

import linecache
import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest
from click.testing import CliRunner

from tinygrad_bp.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
COMMAND = re.compile(r"^\$ tinygrad-bp (.*)\n((?:(?!\$ ).*\n)*)", re.M)


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def matches(printed, shown):
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*".join(parts), " ".join(printed.split())) is not None


def test_other_output_is_noticed():
    assert matches("loss  0.25\nepoch 3\n", "loss 0.2...\nepoch 3")
    assert not matches("loss 0.35\nepoch 3", "loss 0.2...\nepoch 3")
    assert not matches("loss 0.25\nepoch 3", "loss 0.25")


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    for folder in "data", "models":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    for language, text, shown in blocks(page):
        if language == "python":
            (script := tmp_path / "example.py").write_text(text, "utf-8")
            linecache.checkcache(script.name)
            exec(compile(text, script.name, "exec"), vars(module))
            printed = capsys.readouterr().out
            assert not shown or matches(printed, shown), printed
            continue
        for line, shown in COMMAND.findall(text.replace("\\\n", "")):
            result = CliRunner().invoke(main, shlex.split(line, comments=True))
            code = int(line.partition("# exits with ")[2] or 0)
            assert result.exit_code == code, f"{line}\n{result.output}"
            assert not shown or matches(result.output, shown), result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
