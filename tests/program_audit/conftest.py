"""Most of a short audit's time goes to starting Python, so these tests start it seldom."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tinygrad_bp.program_audit import launch


@pytest.fixture(scope="session")
def fork_server():
    command = [sys.executable, "-P", str(Path(__file__).with_name("fork_server.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | launch._SETTINGS, **pipes) as server:
        yield server


@pytest.fixture
def forked(request, monkeypatch):
    """Each program still gets a process of its own. The command's tests start it as users do."""
    if sys.platform != "linux":  # Windows cannot fork, and on macOS that is not safe
        return
    server = request.getfixturevalue("fork_server")

    def run(command, stdin, seconds):
        arguments = command[command.index("-c") + 2 :]
        print(json.dumps([arguments, stdin.name, seconds]), file=server.stdin, flush=True)
        return int(server.stdout.readline())

    monkeypatch.setattr(launch, "_run", run)
