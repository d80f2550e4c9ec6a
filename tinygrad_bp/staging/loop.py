"""Running many steps in a row, each on its own rows of data, without returning to Python."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Tensor, TraceError, as_tensor
from ..core.modes import WATCHER
from ..core.tensor import wrap
from ..core.trees import leaves
from ..graph.graph import Graph
from ..native.executable import Feed
from .program import check_backend, compile_graphs
from .trace import GradSlot, Recording, record


@dataclass
class Stage:
    """One kind of step. `function` gets `rows` rows of each data array, or nothing if that is 0.

    It returns Tensors, whose elements make up the step's line in the log. The first says whether
    to go on.
    """

    function: Callable[..., Any]
    rows: int = 0

    def report(self, *batch: Tensor) -> Tensor:
        parts = [as_tensor(part).detach() for part in leaves(self.function(*batch))]
        return np.concatenate([part.astype(np.float64).ravel() for part in parts])  # type: ignore[return-value]


class Loop:
    """Stages that share their state. Native code has its own copy of that, until `sync`."""

    def __init__(
        self, stages: Sequence[Stage], data: Sequence[np.ndarray], backend: str, roots: Any = ()
    ) -> None:
        """Raise TraceError if a stage cannot be compiled, unless the backend is "eager"."""
        check_backend(backend)
        self._stages = stages
        self._data = [np.ascontiguousarray(array) for array in data]
        self._graphs: list[Graph] = []
        self._feeds: list[Feed] = []
        self._native = None
        self.backend = "eager"
        if backend == "eager" or WATCHER.get():
            return
        batches = [[wrap(a[: stage.rows]) for a in self._data if stage.rows] for stage in stages]
        reports = [functools.partial(s.report, *b) for s, b in zip(stages, batches, strict=True)]
        functions = tuple(stage.function for stage in stages)
        recordings, _ = record(reports, (functions, roots), keep_effects=False)
        self._graphs = _without_stray_gradients(recordings)
        self._feeds = [Feed(b, r.result) for b, r in zip(batches, recordings, strict=True)]
        self._native = compile_graphs(self._graphs, backend, self._feeds)
        self.backend = "numpy" if self._native is None else "native"

    def run(self, plan: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Run the stages numbered in `plan`, which use up `rows` in turn. Return a line for each.

        The log ends early with the first step that says to stop. Short lines are padded.
        """
        if self._native is None:
            return self._run_in_python(plan, rows)
        log, faultless = self._native.run_plan(plan, rows, self._data)
        if not faultless:  # it met a bad index, and the interpreter says which
            self._run_in_python(plan[: len(log)], rows)
        return log

    def sync(self) -> None:
        """Bring the Tensors that the stages update up to date."""
        if self._native is not None:
            self._native.store()

    def _run_in_python(self, plan: np.ndarray, rows: np.ndarray) -> np.ndarray:
        lines, used = [], 0
        for number in plan.tolist():
            stage = self._stages[number]
            batch = [array[rows[used : used + stage.rows]] for array in self._data if stage.rows]
            used += stage.rows
            if self.backend == "eager":
                lines.append(stage.report(*map(wrap, batch)).value)
            else:
                for tensor, array in zip(self._feeds[number].batch, batch, strict=True):
                    tensor.value = array
                self._graphs[number].interpret()
                lines.append(self._feeds[number].report.value)
            if not lines[-1][0]:
                break
        log = np.zeros((len(lines), max(map(len, lines))))
        for padded, line in zip(log, lines, strict=True):
            padded[: len(line)] = line
        return log


def _without_stray_gradients(recordings: Sequence[Recording]) -> list[Graph]:
    """Drop the gradients that no stage looks at, and refuse those that come and go."""
    inspected = {node for recording in recordings for node in recording.inspected}
    graphs = []
    for recording in recordings:
        writes = dict(recording.graph.writes)
        filled = [holder.node for holder in writes if isinstance(holder, GradSlot)]
        for node in filled + recording.cleared:
            if node not in inspected:
                writes.pop(GradSlot(node), None)
            elif (node.grad is None) == (node in filled):
                raise TraceError("a step reads a gradient that an earlier step has made or cleared")
        graphs.append(Graph(recording.graph.reads, writes))
    return graphs


class RowMap:
    """Calling this gives function(*one_row_batches) for every row, flattened, as (rows, k).

    It is traced once, and reads the current values of outside Tensors at each call.
    """

    def __init__(
        self, function: Callable[..., Any], *data: np.ndarray, backend: str = "auto"
    ) -> None:
        self._rows = np.arange(len(data[0]))
        self._loop = Loop([Stage(lambda *row: (True, function(*row)), 1)], data, backend, function)
        self.backend = self._loop.backend

    def __call__(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        chosen = self._rows[rows]
        log = self._loop.run(np.zeros_like(chosen), chosen)
        self._loop.sync()
        return log[:, 1:]
