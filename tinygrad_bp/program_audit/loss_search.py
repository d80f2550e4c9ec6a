"""Finding the loss to judge a training loop by: its own, the user's, or one of the usual ones."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..auditing import naming
from ..auditing.audit import examine, explanatory_power
from ..auditing.discovery import NoWeights, find_weights
from ..auditing.report import AuditReport
from ..auditing.subject import same
from .recorder import Record, Recorder
from .training_loop import Rate, Replay, TrainingLoop, cost
from .usual_losses import (
    absolute_error,
    binary_cross_entropy,
    cross_entropy,
    of_difference,
    output_and_target,
    squared_error,
    total,
)

MOST_OF_A_KIND = 4
MOST_ROWS_TO_AN_UPDATE = 4096
Term = Callable[..., Any]


class Loss(NamedTuple):
    """The sum of a term over every value that passes some sites."""

    words: str
    terms: dict[int, Term]
    is_computed: bool
    is_certain: bool  # whether it is surely meant as the loss


class Judged(NamedTuple):
    loss: Loss
    report: AuditReport

    @property
    def is_explained(self) -> bool:
        """Whether the loss accounts for some weight's update, as no stray number would."""
        return any(explanatory_power(self.report))


def _evaluate(
    recorder: Recorder, body: Any, terms: dict, counts: dict | None, reports: bool
) -> Any:
    return _sum_over(recorder.record(body, terms, counts, reports), terms)


def _sum_over(record: Record, terms: dict[int, Term]) -> Any:
    first, *rest = (term(value) for site, term in terms.items() for value in record[site])
    return sum(rest, first)


def judge(loop: TrainingLoop, kinds: set[str], stated: bool) -> Judged | None:
    """The loss that best accounts for the update, and the audit against it.

    `kinds` names the usual losses that the program computes, in the loop or not.
    """
    judged = _Search(loop, kinds).judge(stated)
    is_doubtful = loop.rate != Rate() and not any(map(naming.says_rate, loop.rate.slots))
    if (judged and judged.is_explained) or not is_doubtful:
        return judged
    # A factor in the forward pass can stop the weights too.
    rate, loop.rate = loop.rate, Rate()
    again = _Search(loop, kinds).judge(stated)
    if judged is None or (again and again.is_explained):
        return again
    loop.rate = rate
    return judged


def fault_at_another_iteration(
    loop: TrainingLoop, passed: Judged, replays: list[Replay]
) -> Judged | None:
    """A row of zeros and ones can hide a mistake, and so can a batch of the full size."""
    tried: list[np.ndarray] = []
    for replay in [loop.replay, *replays]:
        with contextlib.suppress(Exception):  # not every iteration makes an update
            search = _Search(loop.at_iteration(replay), set(), tried)
            if not search.is_new(passed.loss) or replay is loop.replay:
                continue
            usual, record = loop.with_reports | loop.full_record, search.records[False][0]
            if any(len(record.get(site, ())) > len(usual[site]) for site in passed.loss.terms):
                continue  # this iteration also scores other rows
            report = search.audit(passed.loss)
            # This iteration may leave out a weight that the other one trains.
            resting = [n for n in passed.report.verdicts if report.verdicts.get(n) == "zero"]
            if any(report.verdicts[n] != "unused" and n not in resting for n in report.faults):
                report.remarks.append(
                    "This shows at some iterations of the loop, and not at others."
                )
                return Judged(passed.loss, report)
    return None


def up_to_first_update(loop: TrainingLoop, judged: Judged) -> Judged:
    """A step with several updates shows its gradient. Cut after the first, it shows its order."""
    report, recorder = judged.report, loop.replay.recorder
    if report.ok or report.faults or report.unexplained:
        return judged

    def updates_all(site: int, count: int) -> bool:
        recorder.most_items = {site: count}
        after = loop.subject.outcome({})
        return not any(same(after[name], loop.subject.own[name]) for name in report.verdicts)

    for site, values in loop.full_record.items():
        if recorder.sites[site].kind != "items" or len(values) > 1:
            continue
        with contextlib.suppress(Exception):  # the code may count on a loop's whole length
            counts = range(MOST_ROWS_TO_AN_UPDATE)
            count = bisect.bisect_left(counts, True, key=functools.partial(updates_all, site))
            recorder.most_items = {site: count}
            cut = _Search(loop, set()).audit(judged.loss) if count else report
            is_clear = set(cut.verdicts.values()) <= {"ok", "update-order"}
            if is_clear and cut.verdicts.keys() == report.verdicts.keys():
                judged = Judged(judged.loss, cut)
                break
    recorder.most_items = {}
    return judged


class _Search:
    """Tries losses on one loop. A difference is a site with the side, 0 or 1, of its output."""

    def __init__(self, loop: TrainingLoop, kinds: set[str], tried: list | None = None) -> None:
        self.loop, self.kinds = loop, kinds
        self.sites = loop.replay.recorder.sites
        # At several sets of weights, without the program's reports and with them.
        self.records = {False: self._sample(False)}
        has_reports = loop.with_reports.keys() != loop.full_record.keys()
        self.records[True] = self._sample(True) if has_reports else self.records[False]
        self._tried: list[np.ndarray] = [] if tried is None else tried

    def _sample(self, reports: bool) -> list[Record]:
        loop = self.loop
        records: list[Record] = []
        kinds = ("loss", "difference", "stated")
        wanted = {index for index, site in enumerate(self.sites) if site.kind in kinds}
        rng_state = loop.subject.rng.bit_generator.state
        for attempt in range(8):
            # Only values that are positive will do for some, such as Adam's sums of squares.
            point = {name: loop.subject.draw(name, 0.5, attempt > 3) for name in loop.kept}
            with contextlib.suppress(Exception):
                if len(records) < 4:
                    records.append(loop.replay.record(loop.rate, point, wanted, reports))
        loop.subject.rng.bit_generator.state = rng_state  # both kinds are to be comparable
        return records

    def judge(self, stated: bool) -> Judged | None:
        if stated:
            return self._best(self._stated())
        own = list(self._own())
        # A report that costs far more than the step is on other rows, such as a test set.
        is_cheap = cost(self.loop.with_reports) <= 5 * cost(self.loop.full_record)
        best = self._best(loss for loss in own if is_cheap or not self._needs_reports(loss.terms))
        # A loss that the code computes stands, unless it is only a score such as the mean error.
        if best and _is_settled(best, needs_ok=False):
            return best
        self._tried.clear()  # as a usual loss, one that follows the update may yet get a tape
        usual = self._best(self._usual(best.loss if best and best.loss.is_certain else None))
        if best and usual and usual.report.ok and best.loss.is_certain:
            usual.report.remarks.append(f"The code also computes {best.loss.words}.")
        options = [judged for judged in (best, usual) if judged]
        options.sort(key=lambda judged: not (judged.loss.is_certain or judged is usual))
        return max(options, key=lambda judged: explanatory_power(judged.report), default=None)

    def _needs_reports(self, terms: dict[int, Term]) -> bool:
        return not terms.keys() <= self.loop.full_record.keys()

    def _best(self, losses: Iterator[Loss]) -> Judged | None:
        found = []
        for loss in itertools.islice(filter(self.is_new, losses), 2 * MOST_OF_A_KIND):
            with contextlib.suppress(NoWeights):
                found.append(Judged(loss, self.audit(loss)))
                if _is_settled(found[-1], needs_ok=True):
                    return found[-1]
        return max(found, key=lambda judged: explanatory_power(judged.report), default=None)

    def audit(self, loss: Loss) -> AuditReport:
        replay, reports = self.loop.replay, self._needs_reports(loss.terms)
        counts = [{site: len(run[site]) for site in loss.terms} for run in self.records[reports]]
        can_stop = all(count == counts[0] for count in counts) and not replay.looks_ahead
        details = loss.terms, counts[0] if can_stop else None, reports
        function = functools.partial(_evaluate, replay.recorder, replay.body, *details)
        subject = replay.subject(self.loop.rate, function)
        subject.accepts_decay = True
        find_weights(subject, data=self.loop.data)
        if not subject.updated:
            raise NoWeights
        if not subject.follows_rate and self.loop.rate != Rate():  # it is the rate of only some
            self.loop.rate = Rate()
            return self.audit(loss)
        return examine(subject)

    def _values(self, terms: dict[int, Term]) -> np.ndarray | None:
        """A loss at each set of weights, if it is a number that depends on them."""
        with contextlib.suppress(Exception):
            records = self.records[self._needs_reports(terms)]
            values = np.array([float(_sum_over(record, terms)) for record in records])
            if np.isfinite(values).all() and np.ptp(values) > 1e-12 * np.abs(values).max():
                return values
        return None

    def is_new(self, loss: Loss) -> bool:
        """Whether it is a loss at all, and not a multiple of one that has been tried."""
        values = self._values(loss.terms)
        if values is None:
            return False
        shape = (values - values[0]) / np.ptp(values)
        is_new = not any(
            t.shape == shape.shape and np.allclose(shape, t, atol=1e-9) for t in self._tried
        )
        self._tried.append(shape)
        return is_new

    def _around_the_update(self, kind: str) -> tuple[list[int], list[int]]:
        """The sites of a kind before the first update and after it, the latest first."""
        order = list(self.loop.with_reports)
        updates = [site for name, site in self.loop.updates.items() if name in self.loop.weights]
        first = min(map(order.index, updates), default=len(order))
        before, after = (
            [site for site in reversed(part) if self.sites[site].kind == kind]
            for part in (order[:first], order[first:])
        )
        return before, after

    def _stated(self) -> Iterator[Loss]:
        before, after = self._around_the_update("stated")
        for site in before + after:
            yield Loss(self.sites[site].text, {site: total}, is_computed=True, is_certain=True)

    def _own(self) -> Iterator[Loss]:
        """A total comes after its parts, and so is tried before them."""
        before, after = self._around_the_update("loss")
        for index in sorted(before + after, key=lambda site: not self.sites[site].is_named):
            site, values = self.sites[index], self._values({index: total})
            is_number = getattr(self.loop.with_reports[index][0], "size", 1) == 1
            if values is None or not (is_number or site.is_named):
                continue
            if values.min() < 0 < values.max():  # no loss changes its sign
                continue
            # A log-likelihood is climbed.
            term = total if values.max() > 0 else lambda value: -total(value)
            # One that follows the update may well be on other rows.
            is_certain = site.is_named and index in before
            yield Loss(str(site), {index: term}, is_computed=True, is_certain=is_certain)

    def _usual(self, own: Loss | None) -> Iterator[Loss]:
        """The usual losses, of each difference between an output and a constant target."""
        outputs: dict[tuple, tuple[int, int]] = {}
        for site in self.loop.full_record:
            if self.sites[site].kind == "difference" and (side := self._output(site)) is not None:
                size = self._values({site: functools.partial(of_difference, squared_error, side)})
                if size is not None:
                    outputs.setdefault(_proportions(size), (site, side))
        # If the code's own loss squares one of them, another on the same rows is a slip.
        values = self._values(own.terms) if own else None
        if values is not None and (meant := outputs.get(_proportions(values))):
            outputs = {
                k: o for k, o in outputs.items() if o == meant or not self._overlap(o, meant)
            }
        groups = [{site: side} for site, side in outputs.values()][:MOST_OF_A_KIND]
        if len(outputs) > 1:  # outputs may be written out one by one
            groups.insert(0, dict(outputs.values()))
        for group in groups:
            for name, formula in self._formulas(group):
                terms = {
                    s: functools.partial(of_difference, formula, side) for s, side in group.items()
                }
                words = f"{name}, taken from {' and '.join(str(self.sites[s]) for s in group)}"
                yield Loss(words, dict(terms), is_computed=False, is_certain=self.kinds == {name})

    def _overlap(self, *differences: tuple[int, int]) -> bool:
        """Whether two differences have their output or their target in common."""
        one, other = (
            output_and_target(self.loop.full_record[site][0], side) for site, side in differences
        )
        return any(map(np.array_equal, one, other))

    def _formulas(self, group: dict[int, int]) -> list[tuple[str, Term]]:
        formulas: list[tuple[str, Term]] = [("squared error", squared_error)]
        record = self.records[False][0]
        outputs = np.hstack([_side_values(record[site], side) for site, side in group.items()])
        if 0 < outputs.min() <= outputs.max() < 1:
            if abs(outputs.sum() - round(outputs.sum())) < 1e-6:  # each row adds up to 1
                formulas.insert(0, ("cross-entropy", cross_entropy))
            else:
                formulas.append(("cross-entropy", binary_cross_entropy))
        if self.kinds in ({"squared error"}, {"cross-entropy"}):
            return [formula for formula in formulas if formula[0] in self.kinds]
        return [*formulas, ("absolute error", absolute_error)]

    def _output(self, site: int) -> int | None:
        """The side of a difference that depends on the weights, if the other does not."""
        with contextlib.suppress(Exception):
            own, (left, right) = self.loop.subject.own, self.loop.full_record[site][0]
            updated = (own[name] for name in self.loop.updates if own[name].shape)
            if any(np.array_equal(weight, left) for weight in updated):
                return None  # it is an update
            if np.broadcast(left, right).size > max(np.size(left), np.size(right)):
                return None  # a column less a row sets every output against every target
            varies = [self._varies(site, side) for side in (0, 1)]
            if varies.count(True) == 1:
                return varies.index(True)
        return None

    def _varies(self, site: int, side: int) -> bool:
        """Whether one side of a difference changes with the weights."""
        runs = [_side_values(record[site], side) for record in self.records[False]]
        return bool(np.ptp(np.array(runs, float), axis=0).any())


def _side_values(differences: list[tuple], side: int) -> np.ndarray:
    return np.hstack([np.ravel(sides[side]) for sides in differences])


def _proportions(values: np.ndarray) -> tuple:
    """What all multiples of a loss have in common."""
    return tuple(np.round(values / values[0], 9))


def _is_settled(judged: Judged, needs_ok: bool) -> bool:
    """Whether no other loss could account better for the update."""
    report = judged.report
    if report.unexplained or "unused" in report.verdicts.values():
        return False
    if "ok" in report.verdicts.values():
        return True
    if not judged.loss.is_computed:
        return False
    return report.descends is None or not needs_ok
