import os

import pytest


@pytest.fixture(autouse=True)
def cached_bytecode(monkeypatch, tmp_path_factory):
    """Where bytecode is turned off, each audit's process would compile the package anew."""
    if os.environ.get("PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
