"""Imports point one way, and importing the package is light."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import tinygrad_bp

PACKAGE = Path(tinygrad_bp.__file__).parent
# A part may import from itself and from the rows above it.
ROWS = ["files", "core", "functions", "purity", "graph", "transforms", "native", "staging"]
ROWS += ["nn", "optim", "training", "check", "auditing", "viz", "tables", "estimators", "cli"]


def imported_parts(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, *rest in (name.split(".") for name in names):
            assert top not in ("models", "scripts", "tests"), path
            if top == "tinygrad_bp":
                yield rest[0]


@pytest.mark.parametrize("part", ROWS)
def test_imports_point_up(part):
    allowed = set(ROWS[: ROWS.index(part) + 1])
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        assert set(imported_parts(path)) <= allowed, path


def test_every_part_has_a_row():
    parts = {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    }
    assert parts - {"__init__"} <= set(ROWS)


def test_import_loads_no_other_package_than_numpy():
    code = """
import sys, numpy
before = set(sys.modules)
import tinygrad_bp
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True)
    assert set(loaded.split()) <= {"numpy", "tinygrad_bp"}
