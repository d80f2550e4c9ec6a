"""A debugging mode that stops where a NaN or an infinity first appears."""

import inspect
import traceback
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from .backward import backpropagate
from .bundles import Bundle, Seeds
from .evaluator import EVALUATOR, Evaluator
from .modes import SCOPE, Scope, setting
from .op import Array, Op
from .tape import Node
from .tensor import Tensor

_PACKAGE = Path(__file__).parents[1]
_BACKWARD = inspect.unwrap(backpropagate).__code__
_EXPECTED: ContextVar[bool] = ContextVar("expected", default=False)


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """In this block, raise FloatingPointError at the first op that makes a NaN or an infinity.

    The message names the op and the line of your code, in the forward or the backward pass.
    `jit` and `fit` run eagerly meanwhile.
    """
    EVALUATOR.get().note_unrepeatable("enters detect_anomaly", "Enter it outside the function.")
    with setting(EVALUATOR, _Detector()), np.errstate(all="ignore"):
        yield


def expecting_anomalies() -> AbstractContextManager[None]:
    """A block whose NaNs and infinities are deliberate."""
    return setting(_EXPECTED, True)


class _Detector(Evaluator):
    def __init__(self) -> None:
        self.lines: weakref.WeakKeyDictionary[Node, str] = weakref.WeakKeyDictionary()

    def note_result(self, op: Op, result: Tensor, arrays: list) -> None:
        if _EXPECTED.get():
            return
        frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
        # A rule may pass through infinities that a mask clears, so only its result is judged.
        in_rule = any(frame.f_code is _BACKWARD for frame in frames)
        caller = next(f for f in frames if not _is_library(Path(f.f_code.co_filename)))
        entry = traceback.FrameSummary(caller.f_code.co_filename, caller.f_lineno, "")
        self.lines[result.node] = line = f"{entry.filename}, line {entry.lineno}: {entry.line}"
        fault = _fault(result.value)
        # An infinity that was passed in, as a mask or a bound, is no fault of this op.
        if fault and not in_rule and (fault == "NaN" or not any(map(_fault, arrays))):
            verb = "was given" if "NaN" in map(_fault, arrays) else "made"
            raise FloatingPointError(
                f"{_name(op, SCOPE.get())} {verb} {fault} in the forward pass, at {line}"
            )

    def note_gradient(self, node: Node, gradient: Array) -> None:
        if fault := _fault(getattr(gradient, "value", gradient)):
            line = self.lines.get(node, "a line that ran before detect_anomaly began")
            raise FloatingPointError(
                f"the gradient of {_name(node.op, node.scope)} made {fault} in the backward "
                f"pass. The op is from {line}"
            )


def _is_library(file: Path) -> bool:
    return file.is_relative_to(_PACKAGE) or file.is_relative_to(Path(np.__file__).parent)


def _fault(value: Array) -> str | None:
    if isinstance(value, Bundle | Seeds) or np.isfinite(value).all():  # those are judged by parts
        return None
    return "NaN" if np.isnan(value).any() else "an infinity"


def _name(op: Op | None, scope: Scope | None) -> str:
    """The op, and the function that the user called if that is something else."""
    called = None
    while scope is not None and isinstance(scope.owner, str):
        called, scope = scope.owner, scope.parent
    return f"{op}" if called in (None, f"{op}") else f"{op} (inside {called})"
