"""Watching a running program's loops, and settling its outcome from those that train.

Each outcome so far goes to a file, where the parent finds it even if the program hangs.
"""

import builtins
import contextlib
import dataclasses
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..auditing.audit import undisturbed
from ..auditing.data_sets import trains_a_data_set
from ..auditing.patching import patched
from ..auditing.subject import Values
from .instrument import Instrumenter
from .loss_search import Judged, fault_at_another_iteration, judge, up_to_first_update
from .outcome import THE_REST, Outcome, Request, outcome_of
from .recorder import Recorder
from .side_effects import LASTING_EVENTS, without_side_effects
from .source import Location
from .training_loop import (
    Replay,
    Snapshot,
    TrainingLoop,
    cost,
    training_loop,
    variables_in,
)
from .unapplied_updates import unapplied_updates

ITERATIONS = 4  # of a loop, that are watched
MOST_SKIPS = 2000  # of a loop's iterations, on the way to its last one
VISITS = 3  # to a loop, in case it trains only at some
MOST_MODELS = 12  # that one loop trains, and that are judged
CHEAP_ITERATION = 10_000  # numbers computed; beyond that, only two iterations of a loop are judged
GRACE = 1.0  # seconds of CPU for which a loop that could not be judged may run on


class Passed(NamedTuple):
    loop: int
    weights: Values  # as it left them
    is_cheap: bool


class Visit:
    """One run of a loop, which asks it at each iteration whether to go on."""

    def __init__(self, watcher: "Watcher", index: int, body: Any, is_watched: bool) -> None:
        self.watcher, self.index, self.body = watcher, index, body
        self.loop = watcher.program.loops[index]
        self.replays: list[Replay] = []
        self.passes_seen = 0  # when its latest iteration began
        self.is_cut = False
        self.pending: tuple[TrainingLoop, Judged] | None = None  # right so far
        self.skips = 0  # the iterations skipped since it passed, on the way to its last
        if is_watched:
            self.variables = variables_in(self.loop, body, watcher.program.names)
            self.earlier_updates = watcher.recorder.updates.copy()
            watcher.running.append(self)

    def __enter__(self) -> "Visit":
        self.watcher.active.append(self)
        return self

    def __exit__(self, error: type | None, *_: Any) -> None:
        self.watcher.active.remove(self)
        if error is None and self in self.watcher.running:
            self._watch(is_last=True)
        if self in self.watcher.running:
            self.watcher.running.remove(self)
        if self.pending:
            with contextlib.suppress(Exception):
                # With its iterations skipped, the loop has left its own variable at the last item.
                self.watcher.confirm(*self.pending, [self._replay(), *self.replays])

    def ends(self) -> bool:
        """A loop that has passed is cut short, and so is one that only repeats it."""
        if self.watcher.is_replaying:
            return False
        if self.pending:
            self.skips += 1
            return self.skips > MOST_SKIPS
        self.passes_seen = len(self.watcher.passed)
        self.watcher.check_deadline()
        if self in self.watcher.running:
            self._watch(is_last=len(self.replays) == ITERATIONS)
        return self.is_cut

    def _replay(self) -> Replay:
        snapshot = Snapshot(self.variables)
        return Replay(self.watcher.recorder, self.body, self.variables, snapshot, len(self.replays))

    def _watch(self, is_last: bool) -> None:
        try:
            if is_last:
                self.watcher.running.remove(self)
                last = Snapshot(self.variables)
                self.pending = self.watcher.consider(self, last)
                self.skips = 1 if self.pending else 0
            else:
                self.replays.append(self._replay())
                if len(self.replays) == 1:
                    self.watcher.cut_repeats(self.index, self.replays[0].snapshot)
        except Exception as error:  # it must not reach the program, as if it were its own
            self.watcher.running = [visit for visit in self.watcher.running if visit is not self]
            words = f"The loop at {self.loop.location} could not be replayed: {error!r:.300}"
            self.watcher.give_up_on(self.loop.location, words)


class Watcher:
    def __init__(self, results: Path, request: Request) -> None:
        self.results, self.request = results, request
        self.recorder = Recorder(self.watch)
        self.program = Instrumenter(self.recorder, request.loss)
        self.visits: Counter[int] = Counter()
        self.running: list[Visit] = []  # those being watched, from the outermost
        self.active: list[Visit] = []  # watched or not
        self.passed: list[Passed] = []
        self.idle: dict[int, Replay] = {}  # the outermost loops that train nothing
        self.judged_updates: set[int] = set()  # the sites of those that a judged loop made
        self.is_whole = False  # whether the program has run to its end
        self.is_replaying = False
        self.best: Outcome | None = None  # so far
        self.deadline = np.inf
        self.silence = contextlib.ExitStack()  # never closed

    def publish(self, outcome: Outcome | None) -> None:
        outcome = self._with_unjudged_updates(outcome or Outcome("timed out", ""))
        with self.results.open("a", encoding="utf-8") as file:
            file.write(json.dumps(dataclasses.asdict(outcome)) + "\n")

    def _with_unjudged_updates(self, outcome: Outcome) -> Outcome:
        """A baseline that is right must not stand for a network that was never judged."""
        made = self.recorder.updates
        if outcome.status in ("right", "no training loop"):
            for index, site in enumerate(self.recorder.sites):
                # A few updates are no training, but a program that was stopped may have had more.
                may_train = made[index] > ITERATIONS or not (made[index] or self.is_whole)
                if site.kind == "update" and may_train and index not in self.judged_updates:
                    return outcome.doubted(f"The update at {site.location} was not judged.")
        return outcome

    def finish(self, outcome: Outcome | None = None) -> NoReturn:
        """End at once, so that no `except` or `finally` of the program's goes on training."""
        # A program that fails before any weight is judged is best described by its failure.
        if outcome and (not self.best or (outcome.status == "failed" and not self.best.verdicts)):
            self.best = outcome
        elif outcome and self.best and outcome.status == "failed":
            self.best.leave_unchecked(THE_REST, outcome.message)
        self.publish(self.best)
        os._exit(0)

    def stop(self, why: str) -> NoReturn:
        """End before the program does."""
        if self.best:
            self.best.leave_unchecked(THE_REST, why)
        self.finish()

    def watch(self, index: int, body: Any) -> Visit:
        if self.is_replaying:
            return Visit(self, index, body, is_watched=False)
        self.visits[index] += 1
        is_due = self.visits[index] <= VISITS or any(p.loop == index for p in self.passed)
        is_new = is_due and all(visit.index != index for visit in self.running)
        return Visit(self, index, body, is_watched=is_new)

    def cut_repeats(self, index: int, start: Snapshot) -> None:
        """A loop that has passed is judged again only for a new model, and for a few at most."""
        passes = [passed for passed in self.passed if passed.loop == index]
        is_same_model = any(start.has(passed.weights) for passed in passes)
        if not is_same_model and len(passes) < MOST_MODELS:
            return
        if self.best and not is_same_model:
            location = self.program.loops[index].location
            why = f"The loop at {location} was judged for its first {MOST_MODELS} models only."
            self.best.leave_unchecked("later models", why)
        self.running.clear()
        for visit in self.active:
            visit.is_cut |= visit.passes_seen == len(self.passed)

    def check_deadline(self) -> None:
        if self.best and not self.running and time.process_time() > self.deadline:
            self.stop("The program was stopped before its end.")

    def consider(self, visit: Visit, last: Snapshot) -> tuple[TrainingLoop, Judged] | None:
        """Judge a loop by its first iterations. It is returned if it passes."""
        index, replays = visit.index, visit.replays
        with self._replaying():
            loop = self._as_training_loop(index, replays, last)
            if loop is None:
                return None
            if not self.passed:
                words = f"The audit of the loop at {loop.location} did not end. Try fewer rows."
                self.publish(Outcome("timed out", words).at(loop.location))
            judged = judge(loop, self.program.loss_kinds, bool(self.request.loss))
            judged = judged and up_to_first_update(loop, judged)
            outcome = outcome_of(loop, judged, self.request)

        if judged and judged.is_explained:
            self.judged_updates.update(self.recorder.updates - visit.earlier_updates)
        if judged and outcome.status == "right":
            weights = {n: last.numbers[n] for n in outcome.verdicts if n in last.numbers}
            self._pass(outcome, Passed(index, weights, cost(loop.full_record) < CHEAP_ITERATION))
            return loop, judged
        if judged and self._is_frozen(judged, last):
            self.keep_for_now(outcome)
        elif judged and (judged.is_explained or (self.passed and outcome.outweighs(self.best))):
            self._conclude(outcome)
        else:
            self.visits[index] = VISITS
            self._leave_unjudged(loop, outcome, has_loss=judged is not None)
        return None

    def _as_training_loop(
        self, index: int, replays: list[Replay], last: Snapshot
    ) -> TrainingLoop | None:
        """The loop, if each of its iterations is a whole step of training."""
        if not replays:
            return None
        loop = training_loop(self.program.loops[index], replays, last)
        if loop is None or (self.passed and not loop.surely_trains):
            if not self.running:
                self.idle.setdefault(index, replays[0])
            return None
        if loop.accumulates_gradients([*(replay.snapshot for replay in replays), last]):
            words = f"The loop at {loop.location} updates only now and then, so it is no step."
        elif trains_a_data_set(loop.subject, loop.kept):
            words = (
                f"The loop at {loop.location} changes something that was taken as data for its "
                f"size: {' or '.join(loop.subject.layout.data_sets)}. If that holds weights, make "
                "it smaller, or keep them in an array with a name such as W1."
            )
        else:
            return loop
        self.give_up_on(loop.location, words)
        return None

    def _leave_unjudged(self, loop: TrainingLoop, outcome: Outcome, has_loss: bool) -> None:
        if not loop.surely_trains:
            self.publish(self.best)
            return
        if has_loss:
            self.running.clear()  # the loops round it only repeat it
        if self.passed and self.best:
            why = f"The loop at {loop.location} may train too, but could not be judged."
            self.best.leave_unchecked(f"the loop at {loop.location}", why)
        self.keep_for_now(outcome)

    def idle_fault(self) -> Outcome | None:
        """A loop that ran more than once is left out, since its caller may train, as SciPy does."""
        once = [] if self.best else [index for index in self.idle if self.visits[index] == 1]
        faults = (
            unapplied_updates(self.program.loops[index].location, self.idle[index])
            for index in once
        )
        with self._replaying():
            return next(filter(None, faults), None)

    def _is_frozen(self, judged: Judged, last: Snapshot) -> bool:
        """Whether its only fault is to leave alone weights that an earlier loop trained."""
        trained = {
            name
            for passed in self.passed
            for name, value in passed.weights.items()
            if last.has({name: value})
        }
        report = judged.report
        are_frozen = (report.verdicts[n] == "zero" and n in trained for n in report.faults)
        return bool(report.faults) and all(are_frozen)

    def _pass(self, outcome: Outcome, passed: Passed) -> None:
        """The program goes on, since a baseline may come before the network that matters."""
        location = self.program.loops[passed.loop].location
        if self.best and (self.passed or self.best.outweighs(outcome)):
            self.best.remark(f"A later model, trained at {location}, is right.")
            self.best.unchecked += [x for x in outcome.unchecked if x not in self.best.unchecked]
        else:
            self.best = outcome
        if not self.passed:  # from now on, its weights are half trained
            self.silence.enter_context(without_side_effects(self.results))
            sys.addaudithook(self._stop_before_harm)
        self.passed.append(passed)
        self.running.clear()
        self.deadline = np.inf
        self.publish(self.best)

    def confirm(self, loop: TrainingLoop, judged: Judged, replays: list[Replay]) -> None:
        """Judge the other iterations of a loop that has passed at one."""
        with self._replaying():
            others = replays if self.passed[-1].is_cheap else replays[:1]
            if fault := fault_at_another_iteration(loop, judged, others):
                self.passed.pop()
                self._conclude(outcome_of(loop, fault, self.request))

    def _conclude(self, outcome: Outcome) -> NoReturn:
        for passed in self.passed:
            location = self.program.loops[passed.loop].location
            outcome.remark(f"An earlier model, trained at {location}, is right.")
        self.best = outcome
        self.finish()

    def give_up_on(self, location: Location, why: str) -> None:
        if self.best and not self.running:  # or else a loop round it may yet be judged
            self.best.leave_unchecked(f"the loop at {location}", why)
        self.keep_for_now(Outcome("inconclusive", why).at(location))

    def keep_for_now(self, outcome: Outcome) -> None:
        """Keep an outcome that a later loop may better, unless the one kept says more."""
        if self.best is None or (outcome.verdicts and not self.best.verdicts):
            self.best = outcome
        self.deadline = time.process_time() + GRACE
        self.publish(self.best)

    @contextlib.contextmanager
    def _replaying(self) -> Iterator[None]:
        """The body runs hundreds of times at random weights, which it must not save or plot."""
        with (
            patched(self, is_replaying=True),
            patched(self.recorder, updates=Counter()),
            patched(builtins, input=lambda *_: ""),  # the answers are for the program's own run
            undisturbed(),
            without_side_effects(self.results),
        ):
            yield

    def _stop_before_harm(self, event: str, arguments: tuple) -> None:
        if event.startswith(LASTING_EVENTS) and not self.is_replaying:
            self.stop(f"The program was stopped before {event}, as its training was cut short.")
