"""The process in which a program runs, until its training loop has been judged.

It writes each outcome so far to a file, where the parent finds it even if the program hangs.
"""

import builtins
import contextlib
import dataclasses
import importlib.machinery
import io
import json
import os
import random
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn
from unittest import mock

import numpy as np

from ..audit import undisturbed
from ..stand_ins import Inert
from .instrument import HOOK, Instrumenter
from .loss_search import judge
from .outcome import Outcome, outcome_of
from .recorder import Recorder
from .source import Source
from .training_loop import Replay, Snapshot, training_loop, variables_in

TURNS = 4  # of a loop, that are watched
VISITS = 3  # to a loop, in case it trains only at some
GRACE = 1.0  # seconds of CPU for which a better loop is awaited, after a doubtful one


def _no_turn() -> None:
    pass


class Child:
    def __init__(self, path: Path, results: Path, stated: str | None) -> None:
        self.path, self.results, self.stated = path, results, stated
        self.recorder = Recorder(self.watch)
        self.program = Instrumenter(self.recorder, stated)
        self.sources: dict[str, Source] = {}
        self.visits: Counter[int] = Counter()
        self.running: list[int] = []  # the loops being watched, from the outermost
        self.is_replaying = False
        self.doubtful: Outcome | None = None
        self.deadline = np.inf

    def run(self) -> NoReturn:
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = str(self.path)
        self._prepare(main)
        try:
            self.execute(self.path, main)
        except SystemExit as error:
            if error.code:
                self.finish(self._failure(error))
        except BaseException as error:
            self.finish(self._failure(error))
        words = "It ran to its end, and no loop in it updated weights from their own outputs."
        self.finish(Outcome("no training loop", words))

    def _prepare(self, main: ModuleType) -> None:
        os.chdir(self.path.parent)
        sys.argv = [self.path.name]
        sys.path.insert(0, str(self.path.parent))
        sys.meta_path.insert(0, _Neighbours(self))  # type: ignore[arg-type]
        time.sleep = lambda seconds, sleep=time.sleep: None if self.is_replaying else sleep(seconds)  # type: ignore[misc]
        np.random.seed(0)
        random.seed(0)
        if self.path.suffix.lower() == ".ipynb":
            vars(builtins).update(display=Inert(), get_ipython=Inert())

    def execute(self, path: Path, module: ModuleType) -> None:
        source = self.sources[str(path)] = Source(path)
        vars(module)[HOOK] = self.recorder
        if self.stated:
            vars(module).setdefault("np", np)
        exec(self.program.compile(source), vars(module))

    def _failure(self, error: BaseException) -> Outcome:
        places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        what = "".join(traceback.format_exception_only(error)).strip()
        if isinstance(error, SyntaxError):
            places.append((str(error.filename), error.lineno))
            what = f"{type(error).__name__}: {error.msg}"
        found = [
            self.sources[file].locate(line or 1) for file, line in places if file in self.sources
        ]
        if not found:
            return Outcome("bad input", f"It cannot be read: {error}")
        return Outcome("failed", f"It failed at {found[-1]} with {what[:500]}").at(found[-1])

    def tell(self, outcome: Outcome) -> None:
        with self.results.open("a", encoding="utf-8") as file:
            file.write(json.dumps(dataclasses.asdict(outcome)) + "\n")

    def finish(self, outcome: Outcome) -> NoReturn:
        """End at once, so that no `except` or `finally` of the program's goes on training."""
        # A program that fails before any weight is judged is best described by its failure.
        is_failure = outcome.status == "failed" and not (self.doubtful and self.doubtful.verdicts)
        self.tell(outcome if is_failure else self.doubtful or outcome)
        os._exit(0)

    @contextlib.contextmanager
    def _watching(self, index: int, body: Any) -> Iterator[Callable[[], None]]:
        loop = self.program.loops[index]
        variables = variables_in(loop, body, self.program.names)
        replays: list[Replay] = []

        def turn(is_last: bool = False) -> None:
            self._check_deadline()
            if index not in self.running:
                return
            try:
                snapshot = Snapshot(variables)
                if is_last or len(replays) == TURNS:
                    self._stop_watching(index)
                    self._consider(index, replays, snapshot)
                else:
                    replays.append(Replay(self.recorder, body, variables, snapshot, len(replays)))
            except Exception as error:  # it must not reach the program, as if it were its own
                self._stop_watching(index)
                words = f"The loop at {loop.location} could not be replayed: {error!r:.300}"
                self._doubt(Outcome("inconclusive", words).at(loop.location))

        self.running.append(index)
        try:
            yield turn
            turn(is_last=True)
        finally:
            self._stop_watching(index)

    def _stop_watching(self, index: int) -> None:
        self.running = [other for other in self.running if other != index]

    def watch(self, index: int, body: Any) -> Any:
        if self.is_replaying:
            return contextlib.nullcontext(_no_turn)
        self.visits[index] += 1
        if self.visits[index] > VISITS or index in self.running:
            return contextlib.nullcontext(self._check_deadline)
        return self._watching(index, body)

    def _check_deadline(self) -> None:
        if self.doubtful and not self.running and time.process_time() > self.deadline:
            self.finish(self.doubtful)

    def _consider(self, index: int, replays: list[Replay], last: Snapshot) -> None:
        with self._replaying():
            loop = training_loop(self.program.loops[index], replays, last) if replays else None
            if loop is None:
                return
            words = f"The audit of the loop at {loop.location} did not end. Try it on fewer rows."
            self.tell(Outcome("timed out", words).at(loop.location))
            judged = judge(loop, self.program.loss_kinds, bool(self.stated))
            outcome = outcome_of(loop, judged, bool(self.stated))
        if judged and judged.is_explained:
            self.doubtful = None
            self.finish(outcome)
        self.visits[index] = VISITS
        if not loop.surely_trains:
            self.tell(self.doubtful or Outcome("timed out", ""))
            return
        if judged:
            self.running.clear()  # the loops round it only repeat it
        self._doubt(outcome)

    def _doubt(self, outcome: Outcome) -> None:
        """Keep an outcome that a later loop may better, unless the one kept says more."""
        if self.doubtful is None or (outcome.verdicts and not self.doubtful.verdicts):
            self.doubtful = outcome
        self.deadline = time.process_time() + GRACE
        self.tell(self.doubtful)

    @contextlib.contextmanager
    def _replaying(self) -> Iterator[None]:
        """The body runs hundreds of times at random weights, which it must not save or plot."""
        real_open = io.open

        def open_unless_writing(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
            if set(mode) & set("wax+") and file != self.results:
                file, mode = os.devnull, mode.replace("x", "w")
            return real_open(file, mode, *args, **options)

        self.is_replaying = True
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "is_replaying", False)
            stack.enter_context(undisturbed())
            for module in (builtins, io):
                stack.enter_context(mock.patch.object(module, "open", open_unless_writing))
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                functions = [name for name, value in vars(pyplot).items() if callable(value)]
                stack.enter_context(
                    mock.patch.dict(vars(pyplot), dict.fromkeys(functions, Inert()))
                )
            yield


class _Neighbours:
    """Instruments the modules that the program imports from its own folder."""

    def __init__(self, child: Child) -> None:
        self.child = child

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not str(spec.origin).endswith(".py") or name in sys.builtin_module_names:
            return None
        origin = Path(str(spec.origin)).resolve()
        if "site-packages" in origin.parts or not origin.is_relative_to(self.child.path.parent):
            return None
        spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self.child.execute(Path(str(module.__file__)), module)


def main() -> None:
    file, results, *stated = sys.argv[1:]
    Child(Path(file), Path(results), next(iter(stated), None)).run()
