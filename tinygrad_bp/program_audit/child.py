"""The process in which a program runs, until its training loops have been judged."""

import builtins
import contextlib
import importlib.machinery
import json
import os
import random
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from ..auditing.stand_ins import NoOp
from .instrument import HOOK
from .outcome import Outcome, Request
from .source import Source
from .watcher import ITERATIONS, Watcher


class Child:
    def __init__(self, path: Path, results: Path, request: Request) -> None:
        self.path, self.watcher = path, Watcher(results, request)
        self.sources: dict[str, Source] = {}

    def run(self) -> NoReturn:
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = str(self.path)
        self._prepare(main)
        try:
            self.execute(self.path, main)
        except SystemExit as error:
            if error.code:
                self.watcher.finish(self._failure(error))
        except BaseException as error:
            self.watcher.finish(self._failure(error))
        self.watcher.is_whole = True
        words = f"It ran to its end, and no loop trained within its first {ITERATIONS} iterations."
        self.watcher.finish(self.watcher.idle_fault() or Outcome("no training loop", words))

    def _prepare(self, main: ModuleType) -> None:
        os.chdir(self.path.parent)
        sys.dont_write_bytecode = True  # into the program's folder
        sys.argv = [self.path.name]
        sys.path.insert(0, str(self.path.parent))
        sys.meta_path.insert(0, _Neighbours(self))  # type: ignore[arg-type]
        np.random.seed(0)
        random.seed(0)
        if self.path.suffix.lower() == ".ipynb":
            vars(builtins).update(display=NoOp(), get_ipython=NoOp())

    def execute(self, path: Path, module: ModuleType) -> None:
        source = self.sources[str(path)] = Source(path)
        if "matplotlib" in source.text:
            with contextlib.suppress(ImportError):  # or `use("TkAgg")` would bring windows back
                vars(importlib.import_module("matplotlib"))["use"] = NoOp()
        vars(module)[HOOK] = self.watcher.recorder
        if self.watcher.request.loss:
            vars(module).setdefault("np", np)
        exec(self.watcher.program.compile(source), vars(module))

    def _failure(self, error: BaseException) -> Outcome:
        places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        what = " ".join("".join(traceback.format_exception_only(error)).split())
        if isinstance(error, SyntaxError):
            places.append((str(error.filename), error.lineno))
            what = f"{type(error).__name__}: {error.msg}"
        found = [
            self.sources[file].locate(line or 1) for file, line in places if file in self.sources
        ]
        if not found:
            return Outcome("bad input", f"It cannot be read: {error}")
        words = f"It failed at {found[-1]} with {what[:500]}"
        with contextlib.suppress(OSError):
            if os.lseek(0, 0, os.SEEK_CUR):
                words += "\n\nIt asked for input. Give each answer with --input."
        return Outcome("failed", words).at(found[-1])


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
    file, results, request = sys.argv[1:]
    Child(Path(file), Path(results), Request(*json.loads(request))).run()
