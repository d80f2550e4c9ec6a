"""Running the audit of a program in a process of its own, under a time limit."""

import ast
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from .outcome import THE_REST, Outcome, Request
from .source import SUFFIXES

# As a module of its own name, since the program is to be `__main__`.
_START = f"from {__package__}.child import main; main()"
_SETTINGS = {"MPLBACKEND": "Agg", "PYTHONHASHSEED": "0", "PYTHONIOENCODING": "utf-8"}
# On small products, BLAS's threads gain nothing, and on a busy machine they wait for each other.
_SETTINGS |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_NO_NEWS = "It hangs, or had not yet begun to train."
_ENTERS = 100  # empty lines that follow the answers, for prompts such as "press Enter"


def programs_in(folder: Path) -> list[Path]:
    """The scripts and notebooks at any depth, but for hidden ones and installed packages."""
    found = []
    for parent, folders, files in os.walk(folder):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [name for name in folders if not (is_environment or name.startswith("."))]
        paths = (Path(parent, name) for name in files if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    return sorted(found)


def require_expression(loss: str) -> None:
    try:
        ast.parse(loss.strip(), mode="eval")
    except SyntaxError as error:
        raise ValueError(f"--loss must be a Python expression: {error.msg}") from None


def audit_program(
    path: Path, request: Request, seconds: float, answers: Sequence[str] = ()
) -> Outcome:
    """Run a script or a notebook, with the caller's rights, and judge its training loop."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        results = Path(folder, "outcomes.jsonl")
        results.touch()
        typed = Path(folder, "input.txt")
        typed.write_text("\n".join(answers) + "\n" * _ENTERS, "utf-8")
        # With -P, no file in the current folder can pass for NumPy.
        command = [sys.executable, "-P", "-c", _START]
        command += [str(path.resolve()), str(results), json.dumps(request)]
        with typed.open() as stdin:
            code = _run(command, stdin, seconds)
        *lines, _unfinished = results.read_text("utf-8").split("\n")
    outcome = Outcome(**json.loads(lines[-1])) if lines else Outcome("timed out", "")
    stopped = f"It was stopped at the time limit of {seconds:g} s."
    died = f"Its process ended without warning, with exit code {code}."
    if outcome.status != "timed out":
        if code != 0:
            outcome.leave_unchecked(THE_REST, stopped if code is None else died)
    elif code is None:
        outcome.message = f"{stopped} {outcome.message or _NO_NEWS}"
    else:
        outcome = Outcome("failed", died)
    is_own = not outcome.file or Path(outcome.file) == path.resolve()
    outcome.file = str(path) if is_own else outcome.file
    return outcome


def _run(command: list[str], stdin: IO, seconds: float) -> int | None:
    """The exit code, or None at the time limit."""
    process = subprocess.Popen(
        command,
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | _SETTINGS,
        start_new_session=True,
    )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _kill_with_descendants(process)


def _kill_with_descendants(process: subprocess.Popen) -> None:
    with contextlib.suppress(OSError):  # they may have ended already
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:  # Windows finds them only through a living parent
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    process.kill()
    process.wait()
