"""Time each engine in a process of its own, in turns, and print the ratios as Markdown tables."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np

from . import with_ours
from .architectures.table import architectures
from .architectures.workloads import WORKLOADS as ARCHITECTURES
from .contest import Process, ask, finish, require_agreement, share_of_peak, start, take_turns
from .markdown import header, ratio, row
from .worker import seconds
from .workloads import OTHERS, WORKLOADS, Workload

ALL = WORKLOADS | OTHERS
PEERS = ["jax", "torch", "numpy", "autograd", "sklearn"]
TABLES = ["fit", "eager", "jit", "architectures", "fixed", "process"]
_COMMON = ["score", "iris", "tabular", "digits", "wide"]
_TURN_SECONDS = 0.5


def _worker(engine: str, *args: str) -> Process:
    """An engine that is no peer's name is the folder of another checkout of this project."""
    if engine in ("ours", "pytensor", *PEERS):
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
    if work.loss == "pinn" or work.time_steps:
        return ""
    products = np.multiply(work.sizes[:-1], work.sizes[1:])
    operations = 2 * work.batch * (3 * products.sum() - products[0])
    return share_of_peak(operations, microseconds, work.dtype)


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


def against(names: Sequence[str], mode: str, peers: Sequence[str], rounds: int) -> None:
    title = f"One step, under {mode}: our time, and how many times as long each peer takes."
    header("Workload", "Ours, µs", *peers, title=title)
    for name in names:
        race = Race(name, mode, peers, rounds)
        row(name, f"{race.median('ours'):.4g}", *map(race.against, peers))


def repeated_fits(names: Sequence[str], rounds: int) -> None:
    title = "A `fit` of one step, once its code is compiled."
    header("Workload", "Again, ms", "Of a new model, ms", title=title)
    for name in names:
        work = dataclasses.replace(ALL[name], rows=ALL[name].batch)
        runs = [with_ours.prepare(work, "fit")[0] for _ in range(10 * rounds)]
        new, again = ([seconds(run, 1) for run in runs] for _ in range(2))
        row(name, f"{1e3 * np.median(again):.1f}", f"{1e3 * np.median(new):.1f}")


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
@click.argument("names", nargs=-1, type=click.Choice([*ALL, *ARCHITECTURES]))
@click.option("--only", multiple=True, type=click.Choice(TABLES), default=TABLES, help="A table.")
@click.option("--peer", "peers", multiple=True, type=click.Choice(PEERS), default=PEERS)
@click.option("--rounds", default=5, type=click.IntRange(min=1))
@click.option("--beside", type=click.Path(exists=True, resolve_path=True), help="Another checkout.")
def main(
    names: Sequence[str], only: Sequence[str], peers: Sequence[str], rounds: int, beside: str | None
) -> None:
    """Time the named workloads, or all of them, beside the peers or another checkout."""
    dense = [name for name in names or ALL if name in ALL]
    common = dense if names else _COMMON
    others = [name for name in names or ARCHITECTURES if name in ARCHITECTURES]
    if beside:
        for mode, chosen in ("fit", dense), ("eager", common), ("jit", common):
            if mode in only:
                against(chosen, mode, [beside], rounds)
        return
    if "fit" in only and dense:
        whole_runs(dense, peers, rounds)
    if "eager" in only and common:
        against(common, "eager", ["torch"], rounds)
    if "jit" in only and common:
        against(common, "jit", ["jax", "pytensor"], rounds)
    if "architectures" in only and others:
        architectures(others, rounds)
    if "fixed" in only and common:
        repeated_fits(common, rounds)
    if "process" in only and not names:
        processes(rounds)


if __name__ == "__main__":
    main()
