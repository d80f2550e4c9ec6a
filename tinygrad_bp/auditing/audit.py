"""audit: find the mistake in backprop that somebody wrote by hand, without changing their code."""

import contextlib
import functools
import inspect
import io
import random
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..core import enable_grad
from .data_sets import trains_a_data_set, unnamed_data_sets
from .discovery import find_weights
from .patching import patched
from .probe import run_probes
from .report import AuditReport, Finding, cannot_tell
from .slots import is_vector
from .subject import NO_RATE, Subject
from .variables import variables_of
from .verdicts import Judge

_NEVER_CHANGES = Finding("zero", "It never changes, although the loss depends on it.")
_NEVER_USED = Finding(
    "unused", "It is updated, but the loss does not depend on it: the forward pass leaves it out."
)
_WEIGHT_OR_DATA = cannot_tell(
    "The loss depends on it, and it never changes. That is right for data or a setting, and a "
    "fault for a weight. The audit cannot tell which it is."
)
_DELAYED = cannot_tell("It reaches the loss only through values that an earlier step left behind.")


def audit(
    net: Any,
    loss: Callable[[Any], Any],
    step: Callable[[Any, float], Any] | None = None,
    *,
    gradients: Callable[[Any], Any] | None = None,
    weights: Iterable[Any] | None = None,
) -> AuditReport:
    """Compare hand-written backprop with the true gradient, and say what is wrong with it.

        print(tb.audit(net, loss=lambda n: n.loss(x, y), step=lambda n, lr: n.train(x, y, lr)))

    `net` is any object, container or array, a module or `globals()`, and is left as it was.
    `step` makes one update in place. Or pass `gradients`, which returns them in any container.
    `weights` lists the weights, by name or as arrays, if the audit should not find them itself.
    """
    if (step is None) == (gradients is None):
        raise TypeError("audit needs either step=(net, lr) or gradients=(net), and not both")
    _require_call("loss", loss, "net")
    _require_call("step", step, "net", "lr")
    _require_call("gradients", gradients, "net")
    code: list[Any] = [loss, step, gradients]
    if isinstance(net, np.ndarray | float) or is_vector(net):
        net, code = {"weights": net}, [f and functools.partial(_on_weights, f) for f in code]
    variables = variables_of(net, loss)
    is_program = bool(variables and not variables.mirror)
    if variables and is_program:
        net = variables.read()
    loss, step, gradients = code
    subject_of = functools.partial(
        Subject, loss=loss, step=step, gradients=gradients, variables=variables
    )
    with undisturbed():
        subject = subject_of(net, shares_data=is_program)
        if step and trains_a_data_set(subject, subject.floats):
            subject = subject_of(net)
        find_weights(subject, weights)
        if step:
            subject = _with_all_state(subject, subject_of, listed=weights is not None)
        report = examine(subject)
        # Running the loss first refreshes cached activations, but it also advances any state
        # that the forward pass keeps. The user is owed the better of the two readings.
        if _running_loss_first_matters(subject):
            subject.runs_loss_first = False
            report = max(examine(subject), report, key=explanatory_power)
    if subject.unsure:
        report.remarks.append("List the weights in weights= to settle what is one.")
    return report


def _on_weights(function: Callable[..., Any], net: dict, *args: Any) -> Any:
    return function(net["weights"], *args)


def _with_all_state(subject: Subject, subject_of: Callable[..., Subject], listed: bool) -> Subject:
    """The network after one step, if that is when its optimiser makes its state."""
    with contextlib.suppress(Exception):
        stepped = subject.stepped(subject.build({}), NO_RATE)
        later = subject_of(stepped, shares_data=subject.layout.shares_data)
        if any(
            n not in subject.own or v.shape != subject.own[n].shape for n, v in later.own.items()
        ):
            find_weights(later, subject.updated + subject.unchanged if listed else None)
            if len(later.optimiser_state) > len(subject.optimiser_state):
                return later
    return subject


def _running_loss_first_matters(subject: Subject) -> bool:
    point = {name: subject.draw(name) for name in subject.updated}
    try:
        runs_loss_first = subject.outcome(point)
        subject.runs_loss_first = False
        bare = subject.outcome(point)
        return not all(np.array_equal(runs_loss_first[name], bare[name]) for name in point)
    except Exception:  # a step that needs the cache fails without it
        return False
    finally:
        subject.runs_loss_first = True


def _require_call(name: str, function: Callable[..., Any] | None, *arguments: str) -> None:
    if function is None:
        return
    listed = ", ".join(arguments)
    try:
        with contextlib.suppress(ValueError):  # some built-ins have no signature
            inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError as error:
        raise TypeError(
            f"audit calls {name}({listed}) on copies of the network, but yours does not take "
            f"that: {error}. Write {name}=lambda {listed}: ..."
        ) from None


def examine(subject: Subject) -> AuditReport:
    """Judge a subject whose weights have been found."""
    report = _report(subject)
    if not (report.unexplained and subject.updated):
        return report
    # A clip of the finished gradient shows in its numbers, but one of each delta does not.
    with _without_clips() as calls, contextlib.suppress(Exception):
        subject.outcome({})
        if calls and explanatory_power(unclipped := _report(subject)) > explanatory_power(report):
            unclipped.remarks.append("The step clips, so it was read with np.clip turned off.")
            return unclipped
    return report


@contextlib.contextmanager
def _without_clips() -> Iterator[list]:
    """In this thread, let np.clip change nothing. The list gets an item for each call."""
    calls: list = []
    clip, thread = np.clip, threading.get_ident()

    def unbounded(array: Any, *args: Any, **options: Any) -> Any:
        if threading.get_ident() != thread:
            return clip(array, *args, **options)
        calls.append(None)
        out = options.get("out", args[2] if len(args) > 2 else None)
        return clip(array, -np.inf, np.inf, **{} if out is None else {"out": out})

    with patched(np, clip=unbounded):
        yield calls


def _report(subject: Subject) -> AuditReport:
    probes = [] if subject.obstacle else run_probes(subject)
    judge = Judge(subject, probes)
    findings = judge.findings() | dict.fromkeys(subject.unchanged, _NEVER_CHANGES)
    findings |= dict.fromkeys(subject.unused, _NEVER_USED)
    findings |= dict.fromkeys(subject.delayed, _DELAYED)
    findings |= dict.fromkeys(subject.unsure, _WEIGHT_OR_DATA)
    if subject.obstacle:
        findings = dict.fromkeys(findings, cannot_tell(subject.obstacle))
    order = judge.backward_order(findings)
    is_exact = bool(probes) and all(probe.exact for probe in probes)
    tape = probes[0].readable_tape() if is_exact else None
    remarks = judge.remarks + list(_remarks_on(subject))
    if probes and not is_exact:
        remarks.append(
            "The loss cannot carry Tensors, so the true gradients come from finite differences."
        )
    report = AuditReport(
        verdicts={name: findings[name].verdict for name in order},
        reasons={name: findings[name].reason for name in order},
        remarks=remarks,
        method="autograd" if tape else "finite differences",
        loss=tape.loss if tape else None,
        weights=tape.tensors if tape else {},
        unexplained=[name for name in order if not findings[name].is_named],
        descends=judge.descends,
        unchecked=unnamed_data_sets(subject),
    )
    report.numbers.update({name: judge.numbers(name) for name in report.faults})
    return report


def _remarks_on(subject: Subject) -> Iterator[str]:
    if not subject.follows_rate:
        yield "The step has no learning rate to vary, so it was read as it is."
    if subject.optimiser_state:
        yield (
            "The step has momentum or an adaptive rate. Its gradient was read with the optimiser's "
            "state reset, and its formula was compared with the usual ones."
        )
    if subject.step and not subject.updated:
        yield "No weight changed at all. The step must update its argument in place."
    if subject.data:
        yield f"Taken as data, state or settings: {', '.join(subject.data)}."


def explanatory_power(report: AuditReport) -> tuple[bool, int, int]:
    """How well a report accounts for the code, to choose between readings of it."""
    verdicts = report.verdicts
    named = [n for n in verdicts if verdicts[n] not in ("zero", "unused")]
    return report.ok, list(verdicts.values()).count("ok"), len(set(named) - set(report.unexplained))


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """The user's code runs hundreds of times: mute it, and restore the random state after it."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            enable_grad(),
        ):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
