"""Start each engine in a process of its own, compare their weights, and time them in turns."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import click
import numpy as np

Process: TypeAlias = "subprocess.Popen[str]"

# These would slow some BLAS builds, keep an engine from using every core, or slow our import.
_UNSET = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"}
_UNSET |= {"PYTHONDONTWRITEBYTECODE"}
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _UNSET}
_REST_SECONDS = 0.15  # for the last engine's threads to stop spinning


def start(*args: str, folder: Path | None = None) -> Process:
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, *args], stdin=pipe, stdout=pipe, text=True, env=_ENVIRONMENT, cwd=folder
    )


def finish(process: Process) -> str:
    output = process.communicate()[0]
    if process.returncode:
        raise click.ClickException(f"{process.args!r} failed; are the bench extras installed?")
    return output


def ask(process: Process, epochs: int | None = None) -> Any:
    """The process's next answer, which is the seconds that it took if it is given epochs to run."""
    assert process.stdin and process.stdout
    if epochs is not None:
        print(epochs, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or finish(process))


def require_agreement(
    name: str, initial: np.ndarray, reached: Mapping[str, list[float]], tolerance: float
) -> float:
    """The largest gap from our weights, as a share of how far ours moved. Raise if too large."""
    moved = np.linalg.norm(reached["ours"] - initial)
    gaps = []
    for engine, weights in reached.items():
        gap = float(np.linalg.norm(np.subtract(weights, reached["ours"])) / moved)
        if not gap < tolerance:
            raise click.ClickException(f"on {name}, {engine}'s weights differ by {gap:.1e}")
        gaps.append(gap)
    return max(gaps)


def take_turns(
    processes: Mapping[str, Process], rounds: int, turn_seconds: float
) -> dict[str, np.ndarray]:
    """The microseconds that an epoch takes each engine, in each round."""
    epochs = {engine: _epochs_for_a_turn(p, turn_seconds) for engine, p in processes.items()}
    times = {engine: np.zeros(rounds) for engine in processes}
    for i in range(rounds):
        for engine, process in processes.items():
            time.sleep(_REST_SECONDS)
            times[engine][i] = 1e6 * ask(process, epochs[engine]) / epochs[engine]
    return times


def share_of_peak(operations: float, microseconds: float, dtype: str) -> str:
    """A step's matrix products against what NumPy's BLAS does on large ones, on all cores."""
    peak = float(finish(start("-m", f"{__package__}.matmul_rate", dtype)))
    return f"{operations / microseconds / 1e3 / peak:.0%} of {peak:.0f}"


def _epochs_for_a_turn(process: Process, turn_seconds: float) -> int:
    epochs = 1
    while True:
        # JAX compiles again for each number of epochs. And one stall would leave a turn so short
        # that it timed a call's fixed costs.
        taken = min(ask(process, epochs) for _ in range(3))
        if taken >= turn_seconds / 2:
            return epochs
        epochs = max(2 * epochs, int(epochs * min(100, turn_seconds / taken)))
