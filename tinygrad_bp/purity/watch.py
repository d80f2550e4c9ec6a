"""Running a function under a profiling hook, which shows each call that it makes."""

import sys
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any

from ..core import Tensor
from ..core.callers import module_of
from .mentions import mentions_of
from .places import ABSENT, Label, Place
from .profiling import THREAD, Hook, Profiling, unwatched
from .refusal import Line, Refusal, callers_line, draw_from
from .snapshot import MOST_OBJECTS, Snapshot
from .trust import PLUMBING, Origin, is_pure, name_of, origin_of

_TENSOR_GLOBALS = vars(sys.modules[Tensor.__module__])
# All that Python code can learn of a Tensor without reading its value goes through these.
_GETTERS = {"shape", "dtype", "name", "requires_grad"}
_PASS_IT = "Do that outside, and pass what it gives as an argument."


class Watch:
    """One call. `refuse` is told at once of anything that only Python could do again."""

    def __init__(self, refuse: Callable[[Refusal], None]) -> None:
        self.snapshot = Snapshot(self._on_unwatchable)
        self.inspected: set[int] = set()  # the ids of Tensors whose shape and so on were asked for
        self.has_imported = False  # and so met a module that the snapshot lacks
        self._refuse = refuse
        self._profiling: Profiling | None = None
        self._is_stopped = self._saw_calls = False
        self._import: FrameType | None = None
        self._frame: FrameType | None = None
        self._started: set[tuple[int, int]] = set()
        self._nested: set[int] = set()  # the ids of code that is defined within code that ran
        self._code: list[CodeType] = []  # the user's and their libraries', in the order it ran
        self._method_calls: dict[int, Line] = {}  # by the id of the object

    def run(self, function: Callable[[], Any], roots: Mapping[str, Any]) -> Any:
        with unwatched():  # by an enclosing watch
            for name, root in roots.items():
                self._guarded(self.snapshot.add, root, name)
        self._profiling = Profiling(self._hook)
        result = self._profiling.run(function)
        is_whole = self._profiling.was_whole and self._saw_calls
        self.snapshot.close()
        if (generator := self.snapshot.drawn_from()) is not None:
            self._refuse(draw_from(generator.path, self._line_naming(generator.name)))
        if not is_whole and not self._is_stopped:
            self._refuse(Refusal("ran where it could not be watched, as in a debugger", "", None))
        return result

    def stop(self) -> None:
        """There is no more to learn."""
        self._is_stopped = True
        if self._profiling is not None:
            self._profiling.stop()

    def line_changing(self, place: Place) -> Line | None:
        container = getattr(place, "container", None)
        return self._method_calls.get(id(container)) or self._line_naming(place.label.name)

    def first_line(self) -> Line | None:
        return self._line_naming("")

    def _line_naming(self, name: str) -> Line | None:
        """Where the user's code sets a name, or else uses it, or else begins."""
        candidates = []
        for code in self._code:
            mentions = mentions_of(code)
            lines = mentions.attributes | mentions.globals | mentions.variables
            line = Line(code.co_filename, lines.get(name, code.co_firstlineno))
            rank = line.is_installed, name not in mentions.stored, name not in lines
            candidates.append((rank, line))
        return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

    def _hook(self, previous: Hook | None) -> Hook:
        engine: dict[int, dict] = {}  # the globals of the engine's modules, by id

        def hook(frame: FrameType, event: str, arg: Any) -> None:
            if previous is not None and not THREAD.is_paused:  # a profiler, or an enclosing watch
                previous(frame, event, arg)
            scope = frame.f_globals
            if id(scope) in engine:  # nearly all events end here
                if scope is _TENSOR_GLOBALS and event == "call":
                    self._note_getter(frame)
                return
            self._saw_calls = True
            if origin_of(scope.get("__name__")) is Origin.ENGINE:
                engine[id(scope)] = scope
                if scope is _TENSOR_GLOBALS and event == "call":
                    self._note_getter(frame)
            elif not (self._is_stopped or THREAD.is_paused or THREAD.is_collecting):
                self._on_event(frame, event, arg)

        return hook

    def _note_getter(self, frame: FrameType) -> None:
        if frame.f_code.co_name in _GETTERS:
            self.inspected.add(id(frame.f_locals["self"]))

    def _on_event(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._import is not None:  # that happens once, whoever runs the function
            if event == "return" and frame is self._import:
                self._import = None
        elif event == "c_call":
            self._on_c_call(frame, arg)
        elif event == "call" and (id(frame.f_code), id(frame.f_globals)) not in self._started:
            if frame.f_code.co_name == "_find_and_load" and "importlib" in module_of(frame):
                self._import, self.has_imported = frame, True
            else:
                self._on_first_call(frame)

    def _on_c_call(self, frame: FrameType, function: Any) -> None:
        origin = _responsible(frame)
        compiles_pattern = origin is Origin.ARRAYS and module_of(frame).startswith("re.")
        if origin is Origin.ENGINE or compiles_pattern:
            return
        if is_pure(function, origin):
            if origin is Origin.FOREIGN and self.snapshot.has(function.__self__):
                here = Line(frame.f_code.co_filename, frame.f_lineno)
                self._method_calls[id(function.__self__)] = here
            return
        name, line = name_of(function), callers_line(frame)
        if "random" in name.lower():
            self._refuse(draw_from(name, line))
        elif function is print:
            self._refuse(Refusal("prints", "Return the values, and print them outside.", line))
        else:
            self._refuse(Refusal(f"calls {name}, which is not known to be pure", _PASS_IT, line))

    def _on_first_call(self, frame: FrameType) -> None:
        code, origin = frame.f_code, _responsible(frame)
        if origin in (Origin.ENGINE, Origin.ARRAYS):
            return
        self._started.add((id(code), id(frame.f_globals)))
        self._nested.update(id(inner) for inner in code.co_consts if isinstance(inner, CodeType))
        if origin is Origin.FOREIGN:
            self._code.append(code)
        self._frame = frame
        self._guarded(self.snapshot.start, code, frame.f_globals, origin)
        if code.co_name == "<module>" and frame.f_locals is not frame.f_globals:  # under eval
            self._guarded(self.snapshot.add, dict(frame.f_locals))
        self._frame = None
        if origin is not Origin.FOREIGN:
            return
        is_known = id(code) in self._nested or self.snapshot.has_function_of(code)
        if set(code.co_freevars) - {"__class__"} and not is_known:
            action = f"calls {code.co_qualname}, whose closure cannot be watched"
            self._refuse(Refusal(action, _PASS_IT, callers_line(frame.f_back)))
        mentions = mentions_of(code)
        names = mentions.attributes.keys() | mentions.globals.keys()
        if "raise" in mentions.words and (setters := names & {"errstate", "seterr"}):
            advice = "Test the result with np.isfinite instead."
            self._refuse(
                Refusal("has NumPy raise its errors", advice, self._line_naming(min(setters)))
            )
        if "datetime64" in names and mentions.words & {"now", "today"}:
            self._refuse(Refusal("reads the clock", _PASS_IT, self._line_naming("datetime64")))

    def _guarded(self, walk: Callable[..., None], *args: Any) -> None:
        """A proxy, or a container that another thread is changing, may fail in any way."""
        try:
            walk(*args)
        except Exception as error:
            action = f"uses an object that cannot be watched ({error!r})"
            self._refuse(Refusal(action, _PASS_IT, callers_line(self._frame)))

    def _on_unwatchable(self, value: Any, label: Label) -> None:
        line = self._line_naming(label.name)
        if value is ABSENT:
            action = f"reaches over {MOST_OBJECTS:,} objects through {label.path}"
            advice = "That is too many to watch, so pass what it needs as an argument."
        elif hasattr(value, "__next__"):
            action = f"takes items from the iterator {label.path}"
            advice = "Take them outside, and pass each as an argument."
        else:
            action = f"uses {label.path}, a {type(value).__name__} that cannot be watched"
            advice = _PASS_IT
        self._refuse(Refusal(action, advice, line))


def _responsible(frame: FrameType) -> Origin:
    """Whose code this is. The standard library's counts as NumPy's while it works for NumPy."""
    caller: FrameType | None = frame
    is_plumbing = True
    while caller is not None and _is_standard(caller):
        is_plumbing = is_plumbing and module_of(caller) in PLUMBING
        caller = caller.f_back
    if caller is frame or caller is None:
        return origin_of(module_of(frame))
    origin = origin_of(module_of(caller))
    works_for_it = origin is Origin.ARRAYS or (origin is Origin.ENGINE and is_plumbing)
    return origin if works_for_it else Origin.FOREIGN


def _is_standard(frame: FrameType) -> bool:
    package = module_of(frame).partition(".")[0]
    return package in sys.stdlib_module_names and Line(frame.f_code.co_filename, 0).is_installed
