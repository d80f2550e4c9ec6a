"""Watching a running program's loops, and settling its outcome from those that train.

Each outcome so far goes to a file, where the parent finds it even if the program hangs.
"""

import builtins
import contextlib
import dataclasses
import io
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import numpy as np

from ..auditing.audit import undisturbed
from ..auditing.stand_ins import Inert
from ..auditing.subject import Values
from .instrument import Instrumenter
from .loss_search import Judged, fault_at_another_turn, judge, up_to_first_update
from .outcome import Outcome, outcome_of
from .recorder import Recorder
from .standstill import standstill
from .training_loop import Replay, Snapshot, TrainingLoop, cost, training_loop, variables_in

TURNS = 4  # of a loop, that are watched
MOST_SKIPS = 2000  # of a loop's turns, on the way to its last one
VISITS = 3  # to a loop, in case it trains only at some
CHEAP_TURN = 10_000  # numbers computed; beyond that, only two turns of a loop are judged
GRACE = 1.0  # seconds of CPU for which another training loop is awaited


class Passed(NamedTuple):
    loop: int
    weights: Values  # as it left them
    is_cheap: bool


class Visit:
    """Instrumented code asks it at each turn whether to go on."""

    def __init__(self, watcher: "Watcher", index: int, body: Any, is_watched: bool) -> None:
        self.watcher, self.index, self.body = watcher, index, body
        self.loop = watcher.program.loops[index]
        self.replays: list[Replay] = []
        self.passes_seen = 0  # when its latest turn began
        self.is_cut = False
        self.pending: tuple[TrainingLoop, Judged] | None = None  # right, at the turn judged so far
        self.skips = 0
        if is_watched:
            self.variables = variables_in(self.loop, body, watcher.program.names)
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
                # With its turns skipped, the loop has left its own variable at the last item.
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
            self._watch(is_last=len(self.replays) == TURNS)
        return self.is_cut

    def _replay(self) -> Replay:
        snapshot = Snapshot(self.variables)
        return Replay(self.watcher.recorder, self.body, self.variables, snapshot, len(self.replays))

    def _watch(self, is_last: bool) -> None:
        try:
            if is_last:
                self.watcher.running.remove(self)
                self.pending = self.watcher.consider(
                    self.index, self.replays, self._replay().snapshot
                )
                self.skips = int(bool(self.pending))
            else:
                self.replays.append(self._replay())
                if len(self.replays) == 1:
                    self.watcher.cut_repeats(self.index, self.replays[0].snapshot)
        except Exception as error:  # it must not reach the program, as if it were its own
            self.watcher.running = [visit for visit in self.watcher.running if visit is not self]
            words = f"The loop at {self.loop.location} could not be replayed: {error!r:.300}"
            self.watcher.doubt(Outcome("inconclusive", words).at(self.loop.location))


class Watcher:
    def __init__(self, results: Path, stated: str | None) -> None:
        self.results, self.stated = results, stated
        self.recorder = Recorder(self.watch)
        self.program = Instrumenter(self.recorder, stated)
        self.visits: Counter[int] = Counter()
        self.running: list[Visit] = []  # those being watched, from the outermost
        self.active: list[Visit] = []  # watched or not
        self.passed: list[Passed] = []
        self.idle: dict[int, Replay] = {}  # the outermost loops that train nothing
        self.is_replaying = False
        self.best: Outcome | None = None  # so far
        self.deadline = np.inf
        self.silence = contextlib.ExitStack()  # never closed

    def tell(self, outcome: Outcome | None) -> None:
        outcome = outcome or Outcome("timed out", "")
        with self.results.open("a", encoding="utf-8") as file:
            file.write(json.dumps(dataclasses.asdict(outcome)) + "\n")

    def finish(self, outcome: Outcome | None = None) -> NoReturn:
        """End at once, so that no `except` or `finally` of the program's goes on training."""
        # A program that fails before any weight is judged is best described by its failure.
        if outcome and (not self.best or (outcome.status == "failed" and not self.best.verdicts)):
            self.best = outcome
        self.tell(self.best)
        os._exit(0)

    def watch(self, index: int, body: Any) -> Visit:
        self.visits[index] += not self.is_replaying
        is_due = self.visits[index] <= VISITS or any(p.loop == index for p in self.passed)
        is_new = is_due and all(visit.index != index for visit in self.running)
        return Visit(self, index, body, is_watched=is_new and not self.is_replaying)

    def cut_repeats(self, index: int, start: Snapshot) -> None:
        """A loop that has passed is judged again only for a new model, and if that is quick."""
        passes = [passed for passed in self.passed if passed.loop == index]
        if len(passes) >= VISITS or any(start.has(p.weights) or not p.is_cheap for p in passes):
            self.running.clear()
            for visit in self.active:
                visit.is_cut |= visit.passes_seen == len(self.passed)

    def check_deadline(self) -> None:
        if self.best and not self.running and time.process_time() > self.deadline:
            self.finish()

    def consider(
        self, index: int, replays: list[Replay], last: Snapshot
    ) -> tuple[TrainingLoop, Judged] | None:
        """Judge a loop by its first turns. It is returned if it passes."""
        location = self.program.loops[index].location
        with self._replaying():
            loop = training_loop(self.program.loops[index], replays, last) if replays else None
            if loop is None or (self.passed and not loop.surely_trains):
                if replays and not self.running:
                    self.idle.setdefault(index, replays[0])
                return None
            if loop.gathers([*(replay.snapshot for replay in replays), last]):
                words = (
                    f"The loop at {location} updates only at some turns, so none is a whole step."
                )
                self.doubt(Outcome("inconclusive", words).at(location))  # a loop round it may do
                return None
            words = f"The audit of the loop at {location} did not end. Try it on fewer rows."
            self.tell(Outcome("timed out", words).at(location))
            judged = judge(loop, self.program.loss_kinds, bool(self.stated))
            judged = judged and up_to_first_update(loop, judged)
            outcome = outcome_of(loop, judged, bool(self.stated))
        if judged and outcome.status == "right":
            weights = {
                name: last.numbers[name] for name in outcome.verdicts if name in last.numbers
            }
            self._pass(outcome, Passed(index, weights, cost(loop.everything) < CHEAP_TURN))
            return loop, judged
        if judged and self._is_frozen(judged, last):
            self.doubt(outcome)
            return None
        if judged and (judged.is_explained or (self.passed and outcome.outweighs(self.best))):
            self._conclude(outcome)
        self.visits[index] = VISITS
        if not loop.surely_trains:
            self.tell(self.best)
            return None
        if judged:
            self.running.clear()  # the loops round it only repeat it
        if self.passed and self.best:
            self.best.remark(f"The loop at {location} may train too, but could not be judged.")
        self.doubt(outcome)
        return None

    def idle_fault(self) -> Outcome | None:
        """A loop that ran more than once is left out, since its caller may train, as SciPy does."""
        once = [] if self.best else [index for index in self.idle if self.visits[index] == 1]
        faults = (
            standstill(self.program.loops[index].location, self.idle[index]) for index in once
        )
        with self._replaying():
            return next(filter(None, faults), None)

    def _is_frozen(self, judged: Judged, last: Snapshot) -> bool:
        """Whether its only fault is to leave alone weights that an earlier loop trained."""
        trained = {
            n for passed in self.passed for n, v in passed.weights.items() if last.has({n: v})
        }
        faults = judged.report.faults
        return bool(faults) and all(
            judged.report.verdicts[n] == "zero" and n in trained for n in faults
        )

    def _pass(self, outcome: Outcome, passed: Passed) -> None:
        """The program goes on, since a baseline may come before the network that matters."""
        location = self.program.loops[passed.loop].location
        if self.best and (self.passed or self.best.outweighs(outcome)):
            self.best.remark(f"A later model, trained at {location}, is right.")
        else:
            self.best = outcome
        self.silence.enter_context(self._without_effects())  # its weights are half trained
        self.passed.append(passed)
        self.running.clear()
        self.doubt(outcome)

    def confirm(self, loop: TrainingLoop, judged: Judged, replays: list[Replay]) -> None:
        """Judge the other turns of a loop that has passed at one."""
        with self._replaying():
            others = replays if self.passed[-1].is_cheap else replays[:1]
            if fault := fault_at_another_turn(loop, judged, others):
                self.passed.pop()
                self._conclude(outcome_of(loop, fault, bool(self.stated)))
        self.deadline = time.process_time() + GRACE

    def _conclude(self, outcome: Outcome) -> NoReturn:
        for passed in self.passed:
            location = self.program.loops[passed.loop].location
            outcome.remark(f"An earlier model, trained at {location}, is right.")
        self.best = outcome
        self.finish()

    def doubt(self, outcome: Outcome) -> None:
        """Keep an outcome that a later loop may better, unless the one kept says more."""
        if self.best is None or (outcome.verdicts and not self.best.verdicts):
            self.best = outcome
        self.deadline = time.process_time() + GRACE
        self.tell(self.best)

    @contextlib.contextmanager
    def _replaying(self) -> Iterator[None]:
        """The body runs hundreds of times at random weights, which it must not save or plot."""
        with mock.patch.object(self, "is_replaying", True), undisturbed(), self._without_effects():
            yield

    @contextlib.contextmanager
    def _without_effects(self) -> Iterator[None]:
        real_open = io.open

        def open_unless_writing(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
            if set(mode) & set("wax+") and file != self.results:
                file, mode = os.devnull, mode.replace("x", "w")
            return real_open(file, mode, *args, **options)

        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(time, "sleep", Inert()))
            for module in (builtins, io):
                stack.enter_context(mock.patch.object(module, "open", open_unless_writing))
            if self.is_replaying:  # the answers are for the program's own run
                stack.enter_context(mock.patch.object(builtins, "input", lambda prompt="": ""))
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                functions = [name for name, value in vars(pyplot).items() if callable(value)]
                stack.enter_context(
                    mock.patch.dict(vars(pyplot), dict.fromkeys(functions, Inert()))
                )
            yield
