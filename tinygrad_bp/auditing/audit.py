"""audit: find the mistake in backprop that somebody wrote by hand, without changing their code."""

import contextlib
import inspect
import io
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..core import enable_grad
from .probe import run_probes
from .report import AuditReport
from .subject import Subject
from .verdicts import Finding, Judge

_NEVER_CHANGES = Finding(
    "zero",
    "It never changes, although the loss depends on it. Its gradient is zero or is never applied: "
    "look for a missing update, or for a sum that starts at 0 and is multiplied.",
)
_STORED_DATA = "Stored data never changes either. To leave it out, list the weights in weights=."
_DIFFERENCES = "The loss cannot carry Tensors, so the true gradients come from finite differences."


def audit(
    net: Any,
    loss: Callable[[Any], Any],
    step: Callable[[Any, float], Any] | None = None,
    *,
    gradients: Callable[[Any], Mapping[str, Any]] | None = None,
    weights: Iterable[Any] | None = None,
) -> AuditReport:
    """Compare hand-written backprop with the true gradient, and say what is wrong with it.

        print(tb.audit(net, loss=lambda n: n.loss(x, y), step=lambda n, lr: n.train(x, y, lr)))

    `net` is any object or dict, and is never changed. `step` makes one plain gradient-descent
    update in place. For any other optimiser pass `gradients`, which returns them by weight name.
    `weights` lists the weights, by name or as arrays, if the audit should not find them itself.
    """
    if (step is None) == (gradients is None):
        raise TypeError("audit needs either step=(net, lr) or gradients=(net), and not both")
    _require_call("loss", loss, "net")
    _require_call("step", step, "net", "lr")
    _require_call("gradients", gradients, "net")
    with _undisturbed():
        subject = Subject(net, loss, step, gradients)
        subject.find_weights(weights)
        report = _report(subject, weights is None)
        # Running the loss first refreshes cached activations, but it also advances any state
        # that the forward pass keeps. The user is owed the better of the two readings.
        if report.faults and subject.priming_matters():
            subject.primed = False
            report = max(report, _report(subject, weights is None), key=_count_ok)
    return report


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


def _report(subject: Subject, found_weights: bool) -> AuditReport:
    repeatable = subject.repeatable
    probes = run_probes(subject) if repeatable else []
    judge = Judge(subject, probes)
    findings = judge.findings() | dict.fromkeys(subject.unchanged, _NEVER_CHANGES)
    if not repeatable:
        words = "The loss gives a new value on each call. Fix its seed, or turn dropout off."
        findings = dict.fromkeys(findings, Finding("inconclusive", words))
    order = judge.backward_order(findings)

    exact = probes[0].exact if probes and all(probe.exact for probe in probes) else None
    remarks = list(judge.remarks)
    if probes and not exact:
        remarks.append(_DIFFERENCES)
    if subject.unchanged and found_weights and repeatable:
        remarks.append(_STORED_DATA)
    if subject.constants:
        remarks.append(
            f"Not judged, as lone numbers that never change: {', '.join(subject.constants)}. The "
            "loss depends on them, so any that is a weight lacks its update."
        )
    if subject.step and not subject.updated:
        remarks.append("No weight changed at all. The step must update its argument in place.")
    return AuditReport(
        verdicts={name: findings[name].verdict for name in order},
        reasons={name: findings[name].reason for name in order},
        remarks=remarks,
        method="autograd" if exact else "finite differences",
        loss=exact.loss if exact else None,
    )


def _count_ok(report: AuditReport) -> int:
    return list(report.verdicts.values()).count("ok")


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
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
