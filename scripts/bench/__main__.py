"""Time each engine in a process of its own, in turns, and print the ratios as Markdown tables."""

import json
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np

from .contest import Process, ask, finish, require_agreement, start, take_turns
from .markdown import header, ratio, row
from .worker import seconds
from .workloads import OTHERS, WORKLOADS, Workload

ALL = WORKLOADS | OTHERS
PEERS = ["jax", "torch", "numpy", "autograd", "sklearn"]
_TURN_SECONDS = 1.0


def _worker(engine: str, *args: str) -> Process:
    """An engine that is no peer's name is the folder of another checkout of this project."""
    if engine in ("ours", *PEERS):
        return start("-m", f"{__package__}.worker", engine, *args)
    return start("-m", f"{__package__}.worker", "ours", *args, folder=Path(engine))


def agreeing(name: str, mode: str, peers: Sequence[str]) -> list[str]:
    """The engines that can run a workload. Raise if any learns other weights."""
    results = {e: json.loads(finish(_worker(e, mode, name, "check"))) for e in ["ours", *peers]}
    results = {engine: result for engine, result in results.items() if result is not None}
    initial = np.concatenate([weight.ravel() for weight in ALL[name].weights()])
    require_agreement(name, initial, results, 1e-9 if ALL[name].dtype == "float64" else 1e-2)
    return list(results)


class Race:
    """Engines taking turns at one workload."""

    def __init__(self, name: str, mode: str, peers: Sequence[str], rounds: int) -> None:
        self.setup: dict[str, float] = {}  # the seconds that only a first run takes
        with ExitStack() as stack:
            entrants = {}
            for engine in agreeing(name, mode, peers):
                entrants[engine] = stack.enter_context(_worker(engine, mode, name, "time"))
                self.setup[engine] = ask(entrants[engine])
            epochs = take_turns(entrants, rounds, _TURN_SECONDS)
            self.megabytes = {e: json.loads(finish(process)) for e, process in entrants.items()}
        # µs for each step, in each round
        self.steps = {engine: times / ALL[name].steps for engine, times in epochs.items()}

    def median(self, engine: str) -> float:
        return statistics.median(self.steps[engine])

    def against(self, peer: str) -> str:
        return ratio(self.steps[peer], self.steps["ours"]) if peer in self.steps else ""

    def roughly(self, peer: str) -> str:
        return f"{self.median(peer) / self.median('ours'):.1f}" if peer in self.steps else ""


def _share_of_peak(work: Workload, microseconds: float) -> str:
    """The step's matrix products against what NumPy's BLAS does on large ones, on all cores."""
    if work.loss == "pinn" or work.time_steps:
        return ""
    peak = float(finish(start("-m", f"{__package__}.matmul_rate", work.dtype)))
    products = np.multiply(work.sizes[:-1], work.sizes[1:])
    operations = 2 * work.batch * (3 * products.sum() - products[0])
    return f"{operations / microseconds / 1e3 / peak:.0%} of {peak:.0f}"


def whole_runs(names: Sequence[str], peers: Sequence[str], rounds: int) -> None:
    others = [peer for peer in peers if peer != "jax"]
    header(
        *("Workload", "Ours, µs", "JAX, µs", "JAX", "Target", *others),
        *("Compile, s: ours, JAX", "Peak MB: ours, PyTorch", "Share of BLAS's GFLOP/s"),
        title="`fit`: our time for a step, and how many times as long each peer takes.",
    )
    for name in names:
        race, work = Race(name, "fit", ["jax", *others], rounds), ALL[name]
        row(
            *(name, f"{race.median('ours'):.3g}", f"{race.median('jax'):.4g}", race.against("jax")),
            *(work.target or "", *(race.roughly(peer) for peer in others)),
            ", ".join(f"{race.setup[engine]:.2f}" for engine in ("ours", "jax")),
            ", ".join(f"{race.megabytes[e]:.0f}" for e in ("ours", "torch") if e in race.megabytes),
            _share_of_peak(work, race.median("ours")),
        )


def against_one(names: Sequence[str], mode: str, peer: str, rounds: int) -> None:
    header("Workload", "Ours, µs", f"{peer}, µs", "Ratio", title=f"One step, under {mode}.")
    for name in names:
        race = Race(name, mode, [peer], rounds)
        row(name, f"{race.median('ours'):.4g}", f"{race.median(peer):.4g}", race.against(peer))


def processes(rounds: int) -> None:
    header("Process", "Ours, s", "Other, s", "Other / ours", title="Whole processes.")
    worker = ["-m", f"{__package__}.worker"]
    contests = {
        "score for 10,000 epochs, beside JAX": [
            [*worker, e, "fit", "score", "10000"] for e in ("ours", "jax")
        ],
        "import, beside NumPy": [["-c", f"import {name}"] for name in ("tinygrad_bp", "numpy")],
    }
    for label, commands in contests.items():
        turns = [
            [seconds(lambda c: finish(start(*c)), c) for c in commands] for _ in range(3 * rounds)
        ]
        ours, theirs = zip(*turns, strict=True)
        row(label, f"{np.median(ours):.3f}", f"{np.median(theirs):.3f}", ratio(theirs, ours))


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
