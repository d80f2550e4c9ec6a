"""Time each engine in a process of its own, in turns, and print the ratios as Markdown tables."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np

from .worker import seconds
from .workloads import OTHERS, WORKLOADS, Workload

ALL = WORKLOADS | OTHERS
PEERS = ["jax", "torch", "numpy", "autograd", "sklearn"]
# These would slow some BLAS builds, keep an engine from using every core, or slow our import.
_UNSET = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"}
_UNSET |= {"PYTHONDONTWRITEBYTECODE"}
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _UNSET}
_TURN_SECONDS = 1.0
_REST_SECONDS = 0.15  # for the last engine's threads to stop spinning


def _start(*args: str, folder: Path | None = None) -> "subprocess.Popen[str]":
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, *args], stdin=pipe, stdout=pipe, text=True, env=_ENVIRONMENT, cwd=folder
    )


def _worker(engine: str, *args: str) -> "subprocess.Popen[str]":
    """An engine that is no peer's name is the folder of another checkout of this project."""
    if engine in ("ours", *PEERS):
        return _start("-m", f"{__package__}.worker", engine, *args)
    return _start("-m", f"{__package__}.worker", "ours", *args, folder=Path(engine))


def _finish(process: "subprocess.Popen[str]") -> str:
    output = process.communicate()[0]
    if process.returncode:
        raise click.ClickException(f"{process.args!r} failed; are the bench extras installed?")
    return output


def _ask(process: "subprocess.Popen[str]", epochs: int | None) -> float:
    assert process.stdin and process.stdout
    if epochs is not None:
        print(epochs, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def agreeing(name: str, mode: str, peers: Sequence[str]) -> list[str]:
    """The engines that can run a workload. Raise if any learns other weights."""
    results = {e: json.loads(_finish(_worker(e, mode, name, "check"))) for e in ["ours", *peers]}
    results = {engine: result for engine, result in results.items() if result is not None}
    start = np.concatenate([weight.ravel() for weight in ALL[name].weights()])
    moved = np.linalg.norm(results["ours"] - start)
    for engine, weights in results.items():
        error = np.linalg.norm(np.subtract(weights, results["ours"])) / moved
        if not error < (1e-9 if ALL[name].dtype == "float64" else 1e-2):
            raise click.ClickException(f"on {name}, {engine}'s weights differ by {error:.1e}")
    return list(results)


class Race:
    """Engines taking turns at one workload."""

    def __init__(self, name: str, mode: str, peers: Sequence[str], rounds: int) -> None:
        self.setup: dict[str, float] = {}  # the seconds that only a first run takes
        self.steps: dict[str, list[float]] = {}  # µs for each step, in each round
        self.megabytes: dict[str, float] = {}
        with ExitStack() as stack:
            entrants = {}
            for engine in agreeing(name, mode, peers):
                process = stack.enter_context(_worker(engine, mode, name, "time"))
                self.setup[engine] = _ask(process, None)
                entrants[engine] = process, self._epochs_for_a_turn(process)
            for _ in range(rounds):
                for engine, (process, epochs) in entrants.items():
                    time.sleep(_REST_SECONDS)
                    step = _ask(process, epochs) / epochs / ALL[name].steps
                    self.steps.setdefault(engine, []).append(1e6 * step)
            self.megabytes = {
                e: json.loads(_finish(process)) for e, (process, _) in entrants.items()
            }

    @staticmethod
    def _epochs_for_a_turn(process: "subprocess.Popen[str]") -> int:
        epochs, taken = 1, _ask(process, 1)
        while taken < _TURN_SECONDS / 2:
            epochs = max(2 * epochs, int(epochs * min(100, _TURN_SECONDS / taken)))
            _ask(process, epochs)  # JAX compiles again for each number of epochs
            taken = _ask(process, epochs)
        return epochs

    def median(self, engine: str) -> float:
        return statistics.median(self.steps[engine])

    def against(self, peer: str) -> str:
        return _ratio(self.steps[peer], self.steps["ours"]) if peer in self.steps else ""

    def roughly(self, peer: str) -> str:
        return f"{self.median(peer) / self.median('ours'):.1f}" if peer in self.steps else ""


def _ratio(theirs: Sequence[float], ours: Sequence[float]) -> str:
    ratios = np.divide(theirs, ours)
    return f"{np.median(ratios):.2f} ({ratios.min():.1f}–{ratios.max():.1f})"


def _row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def _header(title: str, *cells: str) -> None:
    click.echo(f"\n{title}\n")
    _row(*cells)
    _row(*["---"] * len(cells))


def _share_of_peak(work: Workload, microseconds: float) -> str:
    """The step's matrix products against what NumPy's BLAS does on large ones, on all cores."""
    if work.loss == "pinn" or work.time_steps:
        return ""
    peak = float(_finish(_start("-m", f"{__package__}.matmul_rate", work.dtype)))
    products = np.multiply(work.sizes[:-1], work.sizes[1:])
    operations = 2 * work.batch * (3 * products.sum() - products[0])
    return f"{operations / microseconds / 1e3 / peak:.0%} of {peak:.0f}"


def whole_runs(names: Sequence[str], peers: Sequence[str], rounds: int) -> None:
    others = [peer for peer in peers if peer != "jax"]
    _header(
        "`fit`: our time for a step, and how many times as long each peer takes.",
        *("Workload", "Ours, µs", "JAX, µs", "JAX", "Target", *others),
        *("Compile, s: ours, JAX", "Peak MB: ours, PyTorch", "Share of BLAS's GFLOP/s"),
    )
    for name in names:
        race, work = Race(name, "fit", ["jax", *others], rounds), ALL[name]
        _row(
            *(name, f"{race.median('ours'):.3g}", f"{race.median('jax'):.4g}", race.against("jax")),
            *(work.target or "", *(race.roughly(peer) for peer in others)),
            ", ".join(f"{race.setup[engine]:.2f}" for engine in ("ours", "jax")),
            ", ".join(f"{race.megabytes[e]:.0f}" for e in ("ours", "torch") if e in race.megabytes),
            _share_of_peak(work, race.median("ours")),
        )


def against_one(names: Sequence[str], mode: str, peer: str, rounds: int) -> None:
    _header(f"One step, under {mode}.", "Workload", "Ours, µs", f"{peer}, µs", "Ratio")
    for name in names:
        race = Race(name, mode, [peer], rounds)
        _row(name, f"{race.median('ours'):.4g}", f"{race.median(peer):.4g}", race.against(peer))


def processes(rounds: int) -> None:
    _header("Whole processes.", "Process", "Ours, s", "Other, s", "Other / ours")
    worker = ["-m", f"{__package__}.worker"]
    contests = {
        "score for 10,000 epochs, beside JAX": [
            [*worker, e, "fit", "score", "10000"] for e in ("ours", "jax")
        ],
        "import, beside NumPy": [["-c", f"import {name}"] for name in ("tinygrad_bp", "numpy")],
    }
    for label, commands in contests.items():
        turns = [
            [seconds(lambda c: _finish(_start(*c)), c) for c in commands] for _ in range(3 * rounds)
        ]
        ours, theirs = zip(*turns, strict=True)
        _row(label, f"{np.median(ours):.3f}", f"{np.median(theirs):.3f}", _ratio(theirs, ours))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(ALL)))
@click.option("--only", type=click.Choice(["fit", "eager", "jit", "process"]), help="One table.")
@click.option("--peer", "peers", multiple=True, type=click.Choice(PEERS), default=PEERS)
@click.option("--rounds", default=5)
@click.option("--beside", type=click.Path(exists=True, resolve_path=True), help="Another checkout.")
def main(
    names: Sequence[str], only: str | None, peers: Sequence[str], rounds: int, beside: str | None
) -> None:
    """Time the named workloads, or all of them, beside the peers or another checkout."""
    if only in (None, "fit") and beside:
        against_one(names or list(ALL), "fit", beside, rounds)
    elif only in (None, "fit"):
        whole_runs(names or list(ALL), peers, rounds)
    if only in (None, "eager"):
        against_one(
            names or ["score", "iris", "tabular", "wide"], "eager", beside or "torch", rounds
        )
    if only in (None, "jit"):
        against_one(names or ["score", "iris", "tabular", "digits"], "jit", beside or "jax", rounds)
    if only in (None, "process") and not beside:
        processes(rounds)


main()
