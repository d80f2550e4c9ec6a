"""Evaluating many rows in batches, so that it gives what evaluating them at once would."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from ..core import Tensor
from ..core.tensor import wrap
from ..core.trees import leaves, rebuild
from ..nn.declarations import Totals
from .evaluation import Evaluation
from .reach import reach_of
from .rows import Batch, Rows

# How a score on all the rows follows from batches: from the totals that the function declares, as
# the mean or the sum of its values, or from one call on the outputs of them all.
Method = Literal["totals", "mean", "sum", "outputs"]
_MIN_SAMPLE_ROWS = 12


class BatchedEvaluation:
    def __init__(self, evaluation: Evaluation, size: int, run: Callable[..., Any]) -> None:
        self._evaluation, self._size, self._run = evaluation, size, run
        self._methods: list[Method] = []
        self._score_batch = self._scores  # one object, which compiled code goes by

    def choose_methods(self, sets: Sequence[Rows], has_drawn: Callable[[], bool]) -> bool:
        """Try each method on a sample, beside all of it at once. Say if each score has one."""
        functions = [self._evaluation.loss, *self._evaluation.metrics.values()]
        errors: list[dict[Method, float]] = [dict.fromkeys(_methods_for(f), 0.0) for f in functions]
        tolerance = 1e-9
        for rows in sets:
            count = min(rows.count, max(self._size, _MIN_SAMPLE_ROWS))
            try:
                sample = Rows(rows.take(np.linspace(0, rows.count - 1, count).astype(int)))
                expected = self._evaluation.at_once(sample)
                # Two unequal batches, on which the methods differ.
                batches = np.split(np.arange(count), [max(1, count // 3)])
                parts = [sample.take(batch) for batch in batches if batch.size]
                found = self._combined(parts, sample.mean_weight, self._scores, True)
            except Exception:  # it may need all the rows, or else will raise again
                return False
            if any(tensor.dtype == np.float32 for tensor in [*expected, *leaves(sample.source)]):
                tolerance = 1e-5
            for right, values, worst in zip(expected, found, errors, strict=True):
                for method in worst:
                    worst[method] = max(worst[method], _error(values.get(method), right.item()))
        for worst in errors:
            # Random draws fall on other rows in batches, so then the nearest must do.
            limit = max(tolerance, min(*worst.values(), 1e9)) if has_drawn() else tolerance
            right_methods = [method for method, error in worst.items() if error <= limit]
            if not right_methods:
                return False
            self._methods.append(right_methods[0])
        return True

    def __call__(self, rows: Rows) -> list[Tensor]:
        def compiled(*args: Any) -> Any:
            return self._run(self._score_batch, *args)

        starts = range(0, rows.count, self._size)
        batches = (rows.take(slice(start, start + self._size)) for start in starts)
        found = self._combined(batches, rows.mean_weight, compiled, "outputs" in self._methods)
        pairs = zip(found, self._methods, strict=True)
        return [Tensor(values.get(method, values["mean"])) for values, method in pairs]

    def _scores(self, batch: Batch, mean_weight: float, keeps_output: bool) -> tuple:
        output = self._evaluation.model(batch.x)
        scores = self._evaluation.scores(output, batch, mean_weight)
        values = [score.value for score in scores]
        return values, [score.totals() for score in scores], output if keeps_output else None

    def _combined(
        self, batches: Iterable[Batch], mean_weight: float, score: Callable, keeps_outputs: bool
    ) -> list[dict[Method, float]]:
        """Each function's score on all the batches, by each method that is open to it."""
        sums: Any = 0.0
        row_sums: Any = 0.0
        totals: list[Totals | None] = []
        count, kept = 0, []
        for batch in batches:
            rows = len(leaves(batch)[0])
            scores, batch_totals, output = score(batch, mean_weight, keeps_outputs)
            values = np.array([value.item() for value in scores], float)
            sums = sums + values
            row_sums = row_sums + rows * values
            count += rows
            totals = list(map(_added, totals, batch_totals)) if totals else batch_totals
            keeps_outputs = keeps_outputs and all(_has_rows(x, rows) for x in leaves(output))
            if keeps_outputs:
                kept.append((output, batch._replace(x=())))
        found: list[dict[Method, float]] = [
            {"sum": total, "mean": weighted / count}
            for total, weighted in zip(sums, row_sums, strict=True)
        ]
        for by_method, total in zip(found, totals, strict=True):
            if total is not None:
                by_method["totals"] = np.asarray(total.score()).item()
        if keeps_outputs:
            output, batch = rebuild(kept[0], map(_joined, zip(*map(leaves, kept), strict=True)))
            self._add_scores_of_outputs(found, output, batch, mean_weight)
        return found

    def _add_scores_of_outputs(
        self, found: list[dict[Method, float]], output: Any, batch: Batch, mean_weight: float
    ) -> None:
        def score(number: int) -> float:
            return self._evaluation.score(number, output, batch, mean_weight).value.item()

        for number, by_method in enumerate(found):
            if not self._methods:
                # In a trial, it may fail on what the model has kept from the last batch.
                with contextlib.suppress(Exception):
                    by_method["outputs"] = score(number)
            elif self._methods[number] == "outputs":
                by_method["outputs"] = score(number)


def _methods_for(function: Callable[..., Any]) -> tuple[Method, ...]:
    """In the order of trust. One that reads the model may read what it keeps from a batch."""
    if any(module.parameters() for module in reach_of(function).outermost):
        return "totals", "mean", "sum", "outputs"
    return "totals", "outputs", "mean", "sum"


def _error(found: float | None, right: float) -> float:
    if found is None:
        return np.inf
    if found == right or (np.isnan(found) and np.isnan(right)):
        return 0.0
    return np.nan_to_num(abs(found - right) / max(abs(found), abs(right)), nan=np.inf)


def _added(first: Totals | None, second: Totals | None) -> Totals | None:
    if first is None or second is None:
        return None
    pairs = zip(first, second, strict=True)
    return Totals(*(None if a is None else np.asarray(a, float) + np.asarray(b) for a, b in pairs))


def _has_rows(output: Any, count: int) -> bool:
    return isinstance(output, Tensor) and output.shape[:1] == (count,)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return wrap(np.concatenate([part.value for part in parts]))
