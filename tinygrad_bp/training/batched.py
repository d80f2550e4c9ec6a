"""Evaluating many rows in batches, so that it gives what evaluating them at once would."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, get_args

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


class _Trial(NamedTuple):
    errors: dict[tuple[int, Method], float]  # relative, for each score's number and each method
    tolerance: float


class _Tally:
    """What some batches add up to, for each score."""

    def __init__(self, keeps_outputs: bool) -> None:
        self.keeps_outputs = keeps_outputs
        self.rows = 0
        self.sums: Any = 0.0
        self.sums_over_rows: Any = 0.0
        self.totals: list[Totals | None] = []
        self._kept: list[tuple[Any, Batch]] = []

    def add(self, batch: Batch, scores: list[Tensor], totals: list, output: Any) -> None:
        rows, values = len(leaves(batch)[0]), np.array([score.item() for score in scores], float)
        self.rows += rows
        self.sums += values
        self.sums_over_rows += rows * values
        self.totals = list(map(_added, self.totals, totals)) if self.totals else totals
        self.keeps_outputs = self.keeps_outputs and all(_has_rows(x, rows) for x in leaves(output))
        if self.keeps_outputs:
            self._kept.append((output, batch._replace(x=())))

    @functools.cached_property
    def joined(self) -> tuple[Any, Batch]:
        """The outputs of all the rows, and their targets and weights."""
        parts = zip(*map(leaves, self._kept), strict=True)
        return rebuild(self._kept[0], map(_joined, parts))


class BatchedEvaluation:
    def __init__(self, evaluation: Evaluation, size: int, run: Callable[..., Any]) -> None:
        self._evaluation, self._size, self._run = evaluation, size, run
        self._methods: list[Method] = []
        self._score_batch = self._scores  # one object, which compiled code goes by

    def choose_methods(self, sets: Sequence[Rows], has_drawn: Callable[[], bool]) -> bool:
        """Try each method on a sample, beside all of it at once. Say if each score has one."""
        try:
            trials = [self._trial(rows) for rows in sets]
        except Exception:  # it may need all the rows, or else will raise again
            return False
        tolerance = max(trial.tolerance for trial in trials)
        for number, function in enumerate(
            [self._evaluation.loss, *self._evaluation.metrics.values()]
        ):
            errors = {
                method: max(trial.errors[number, method] for trial in trials)
                for method in _methods_for(function)
            }
            # Random draws fall on other rows in batches, so then the nearest must do.
            limit = max(tolerance, min(*errors.values(), 1e9)) if has_drawn() else tolerance
            right_methods = [method for method, error in errors.items() if error <= limit]
            if not right_methods:
                return False
            self._methods.append(right_methods[0])
        return True

    def _trial(self, rows: Rows) -> _Trial:
        count = min(rows.count, max(self._size, _MIN_SAMPLE_ROWS))
        sample = Rows(rows.take(np.linspace(0, rows.count - 1, count).astype(int)))
        expected, tally = self._evaluation.at_once(sample), _Tally(keeps_outputs=True)
        # Two unequal batches, on which the methods differ.
        for chosen in filter(len, np.split(np.arange(count), [max(1, count // 3)])):
            batch = sample.take(chosen)
            tally.add(batch, *self._scores(batch, sample.mean_weight, True))
        errors = {}
        for (number, right), method in itertools.product(enumerate(expected), get_args(Method)):
            try:
                found = self._combined(tally, number, method)
            except Exception:  # it may fail on what the model has kept from the last batch
                found = None
            errors[number, method] = _error(found, right.item())
        is_single = any(x.dtype == np.float32 for x in [*expected, *leaves(sample.source)])
        return _Trial(errors, 1e-5 if is_single else 1e-9)

    def __call__(self, rows: Rows) -> list[Tensor]:
        keeps_outputs = "outputs" in self._methods
        tally = _Tally(keeps_outputs)
        for start in range(0, rows.count, self._size):
            batch = rows.take(slice(start, start + self._size))
            tally.add(batch, *self._run(self._score_batch, batch, rows.mean_weight, keeps_outputs))
        scores = []
        for number, method in enumerate(self._methods):
            score = self._combined(tally, number, method)
            scores.append(Tensor(self._combined(tally, number, "mean") if score is None else score))
        return scores

    def _scores(self, batch: Batch, mean_weight: float, keeps_output: bool) -> tuple:
        output = self._evaluation.model(batch.x)
        scores = [scorer(output, batch, mean_weight) for scorer in self._evaluation.scorers()]
        values = [score.value for score in scores]
        return values, [score.totals() for score in scores], output if keeps_output else None

    def _combined(self, tally: _Tally, number: int, method: Method) -> float | None:
        """One score on all the batches, or None if the method is not open to it."""
        if method == "sum":
            return tally.sums[number]
        if method == "mean":
            return tally.sums_over_rows[number] / tally.rows
        if method == "totals" and (totals := tally.totals[number]) is not None:
            return np.asarray(totals.score()).item()
        if method == "outputs" and tally.keeps_outputs:
            return self._evaluation.scorers()[number](*tally.joined, None).value.item()
        return None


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
