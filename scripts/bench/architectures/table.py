"""Check that the engines learn the same weights, time them in turns, and print a Markdown table."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from ..contest import ask, require_agreement, share_of_peak, start, take_turns
from ..markdown import header, ratio, row
from .products import operations_in_a_step
from .with_ours import initial_weights
from .workloads import WORKLOADS

_ENTRANTS = {  # each one's engine and mode
    "ours": ("ours", "fit"),
    "JAX": ("jax", "fit"),
    "eager": ("ours", "eager"),
    "PyTorch": ("torch", "eager"),
}
_TURN_SECONDS = 0.3
# A few steps may move a weight by a thousandth of its size, which magnifies its rounding as much.
_TOLERANCES = {"float32": 1e-3, "float64": 1e-9}


def race(name: str, rounds: int) -> None:
    work = WORKLOADS[name]
    initial = np.concatenate(initial_weights(work), axis=None)
    processes, first_call, reached = {}, {}, {}
    with ExitStack() as stack:
        for entrant, (engine, mode) in _ENTRANTS.items():
            process = stack.enter_context(start("-m", f"{__package__}.worker", engine, mode, name))
            processes[entrant] = process
            first_call[entrant] = ask(process)
            reached[entrant] = ask(process)
        gap = require_agreement(name, initial, reached, _TOLERANCES[work.dtype])
        times = take_turns(processes, rounds, _TURN_SECONDS)
    medians = {entrant: np.median(times[entrant]) for entrant in times}
    peer = min("JAX", "PyTorch", key=medians.__getitem__)
    row(
        name,
        f"{medians['ours']:,.1f}",
        ratio(times[peer], times["ours"]),
        work.target,
        peer,
        f"{first_call['ours']:.2f}, {first_call['JAX']:.2f}",
        ratio(times["PyTorch"], times["eager"]),
        share_of_peak(operations_in_a_step(work), medians["ours"], work.dtype),
        f"{gap:.0e}",
    )


def architectures(names: Sequence[str], rounds: int) -> None:
    header(
        *("Workload", "Ours, µs", "Ratio", "Target", "Faster peer", "First call, s: ours, JAX"),
        *("Eager, to PyTorch", "Share of BLAS's GFLOP/s", "Gap in weights"),
        title="One SGD step. A ratio is the peer's time over ours.",
    )
    for name in names:
        race(name, rounds)
