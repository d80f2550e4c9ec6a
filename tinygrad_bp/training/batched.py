"""Evaluating many rows in batches, so that it gives what evaluating them at once would."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from ..core import Tensor
from ..core.tensor import wrap
from ..core.trees import leaves, rebuild
from ..nn.declarations import Tally
from .evaluation import Evaluation
from .reach import reach_of
from .rows import Batch, Rows

# How a score on all the rows follows from batches: from the totals that the function declares, as
# the mean or the sum of its values, or from one call on the outputs of them all.
Way = Literal["tally", "mean", "sum", "outputs"]
_FEWEST_TRIED = 12  # rows


class InBatches:
    def __init__(self, evaluation: Evaluation, size: int, run: Callable[..., Any]) -> None:
        self._evaluation, self._size, self._run = evaluation, size, run
        self._ways: list[Way] = []
        self._score_batch = self._scores  # one object, which compiled code goes by

    def find_ways(self, sets: Sequence[Rows], has_drawn: Callable[[], bool]) -> bool:
        """Try each way on a sample, beside all of it at once. Say if each score has one."""
        functions = [self._evaluation.loss, *self._evaluation.metrics.values()]
        errors: list[dict[Way, float]] = [dict.fromkeys(_ways_for(f), 0.0) for f in functions]
        tolerance = 1e-9
        for rows in sets:
            count = min(rows.count, max(self._size, _FEWEST_TRIED))
            try:
                sample = Rows(rows.take(np.linspace(0, rows.count - 1, count).astype(int)))
                expected = self._evaluation.at_once(sample)
                parts = map(sample.take, np.split(np.arange(count), [max(1, count // 3)])[:count])
                found = self._combined(parts, sample.mean_weight, self._scores, True)
            except Exception:  # it may need all the rows, or else will raise again
                return False
            if any(tensor.dtype == np.float32 for tensor in [*expected, *leaves(sample.source)]):
                tolerance = 1e-5
            for right, values, worst in zip(expected, found, errors, strict=True):
                for way in worst:
                    worst[way] = max(worst[way], _error(values.get(way), right.item()))
        for worst in errors:
            # Random draws fall on other rows in batches, so then the nearest must do.
            limit = max(tolerance, min(*worst.values(), 1e9)) if has_drawn() else tolerance
            self._ways += [way for way, error in worst.items() if error <= limit][:1]
        return len(self._ways) == len(functions)

    def __call__(self, rows: Rows) -> list[Tensor]:
        def compiled(*args: Any) -> Any:
            return self._run(self._score_batch, *args)

        starts = range(0, rows.count, self._size)
        batches = (rows.take(slice(start, start + self._size)) for start in starts)
        found = self._combined(batches, rows.mean_weight, compiled, "outputs" in self._ways)
        pairs = zip(found, self._ways, strict=True)
        return [Tensor(values.get(way, values["mean"])) for values, way in pairs]

    def _scores(self, batch: Batch, mean_weight: float, keeps_output: bool) -> tuple:
        output = self._evaluation.model(batch.x)
        scores = self._evaluation.scores(output, batch, mean_weight)
        values = [score.value for score in scores]
        return values, [score.tally() for score in scores], output if keeps_output else None

    def _combined(
        self, batches: Iterable[Batch], mean_weight: float, score: Callable, keeps_outputs: bool
    ) -> list[dict[Way, float]]:
        """Each function's score on all the batches, in each way that is open to it."""
        sums: Any = 0.0
        row_sums: Any = 0.0
        totals, count, kept = None, 0, []
        for batch in batches:
            rows = len(leaves(batch)[0])
            scores, tallies, output = score(batch, mean_weight, keeps_outputs)
            values = np.array([value.item() for value in scores], float)
            sums, row_sums, count = sums + values, row_sums + rows * values, count + rows
            totals = tallies if totals is None else list(map(_added, totals, tallies))
            keeps_outputs = keeps_outputs and all(_has_rows(x, rows) for x in leaves(output))
            kept += [(output, batch._replace(x=()))] if keeps_outputs else []
        found: list[dict[Way, float]] = [
            {"sum": total, "mean": weighted / count}
            for total, weighted in zip(sums, row_sums, strict=True)
        ]
        for ways, tally in zip(found, totals or (), strict=True):
            if tally is not None:
                ways["tally"] = np.asarray(tally.score()).item()
        if keeps_outputs:
            output, batch = rebuild(kept[0], map(_joined, zip(*map(leaves, kept), strict=True)))
            for i, ways in enumerate(found):
                is_due = bool(self._ways) and self._ways[i] == "outputs"
                # In a trial, it may fail on what the model has kept from the last batch.
                with contextlib.suppress(*[] if is_due else [Exception]):
                    if is_due or not self._ways:
                        whole = self._evaluation.score(i, output, batch, mean_weight)
                        ways["outputs"] = whole.value.item()
        return found


def _ways_for(function: Callable[..., Any]) -> tuple[Way, ...]:
    """In the order of trust. One that reads the model may read what it keeps from a batch."""
    if any(module.parameters() for module in reach_of(function).outermost):
        return "tally", "mean", "sum", "outputs"
    return "tally", "outputs", "mean", "sum"


def _error(found: float | None, right: float) -> float:
    if found is None:
        return np.inf
    if found == right or (np.isnan(found) and np.isnan(right)):
        return 0.0
    return np.nan_to_num(abs(found - right) / max(abs(found), abs(right)), nan=np.inf)


def _added(first: Tally | None, second: Tally | None) -> Tally | None:
    if first is None or second is None:
        return None
    pairs = zip(first, second, strict=True)
    return Tally(*(None if a is None else np.asarray(a, float) + np.asarray(b) for a, b in pairs))


def _has_rows(output: Any, count: int) -> bool:
    return isinstance(output, Tensor) and output.shape[:1] == (count,)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return wrap(np.concatenate([part.value for part in parts]))
