"""Imports point one way, and importing the package is light."""

import ast
import importlib.util
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import tinygrad_bp

PACKAGE = Path(tinygrad_bp.__file__).parent
# A part may import from itself and from the rows above it.
ROWS = ["files", "fonts", "charts"]
ROWS += ["core", "functions", "purity", "graph", "transforms", "native", "staging"]
ROWS += ["random", "nn", "optim", "training", "check", "derivation", "auditing", "viz"]
ROWS += ["program_audit", "tables", "estimators", "cli"]
TABLE_ROWS = ["text", "read", "prepare", "forecast", "select", "model", "report", "export"]
TABLE_ROWS += ["search"]
# Each folder whose parts are in layers, with its rows.
LAYERED = {"tinygrad_bp": ROWS, "tinygrad_bp.tables": TABLE_ROWS}


def imported_parts(path, folder):
    """The parts of a folder, given by its dotted name, that a file imports from."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            assert name.partition(".")[0] not in ("models", "scripts", "tests"), path
            if name.startswith(f"{folder}."):
                yield name.removeprefix(f"{folder}.").partition(".")[0]
            assert name != "tinygrad_bp", path  # which would reach every part


@pytest.mark.parametrize(
    ("folder", "part"), [(folder, part) for folder, rows in LAYERED.items() for part in rows]
)
def test_imports_point_up(folder, part):
    root, rows = PACKAGE.parent / folder.replace(".", "/"), LAYERED[folder]
    allowed = {*rows[: rows.index(part) + 1], "__version__"}
    for path in [*root.glob(f"{part}.py"), *root.glob(f"{part}/**/*.py")]:
        assert set(imported_parts(path, folder)) <= allowed, path


@pytest.mark.parametrize("folder", LAYERED)
def test_every_part_has_a_row(folder):
    root = PACKAGE.parent / folder.replace(".", "/")
    parts = {path.relative_to(root).parts[0].removesuffix(".py") for path in root.rglob("*.py")}
    assert parts - {"__init__"} <= set(LAYERED[folder])


def test_import_loads_no_other_package_than_numpy():
    code = """
import sys, numpy
before = set(sys.modules)
import tinygrad_bp
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True)
    assert set(loaded.split()) <= {"numpy", "tinygrad_bp"}


def test_no_two_files_share_a_name():
    # Those of cli/ are named after their commands.
    paths = [path for path in PACKAGE.rglob("[!_]*.py") if path.parent.name != "cli"]
    assert [name for name, count in Counter(p.name for p in paths).items() if count > 1] == []


def test_the_core_knows_of_no_compiler():
    text = " ".join(path.read_text("utf-8") for path in PACKAGE.glob("core/*.py"))
    assert re.findall(r"(?i)\b(?:compil|tracer|native code)\w*", text) == []
