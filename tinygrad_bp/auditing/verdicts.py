"""From measurements to verdicts. A mistake is named only if it reproduces the user's numbers."""

import contextlib
import functools
import itertools
import re
from collections.abc import Mapping

import numpy as np
from numpy.linalg import norm

from .agreement import (
    Pair,
    are_parallel,
    best_ratio,
    fits,
    fits_some_clip,
    relative_gap,
    without_decay,
)
from .mistake_tape import MistakeTape
from .mistakes import Mistake, gradient_mistakes, order_mistakes, other_losses
from .optimiser import Optimiser
from .probe import POINTS, Probe, Reading
from .report import OK, Comparison, Finding, cannot_tell
from .subject import USUAL_RATE, Subject


class Judge:
    def __init__(self, subject: Subject, probes: list[Probe]) -> None:
        self.subject, self.probes = subject, probes
        self.remarks: list[str] = []
        self.descends: str | None = None
        self.decaying: list[str] = []
        # Whether a step shows how large the user's gradient is, and not only its direction.
        self.shows_size = subject.follows_rate and not subject.optimiser_state
        self.informative = {
            name: [p for p in probes if p.is_informative(name)] for name in subject.updated
        }
        self.pairs = {
            name: [Pair(probe.claimed[name], probe.true[name]) for probe in informative]
            for name, informative in self.informative.items()
        }

    def findings(self) -> dict[str, Finding]:
        if obstacle := self._obstacle():
            return dict.fromkeys(self.pairs, cannot_tell(obstacle))
        findings = {name: self._judge(name) for name in self.pairs}
        if not any(map(are_parallel, self.pairs.values())):
            findings = self._with_other_loss(findings)
        is_any_ok = any(finding.verdict == "ok" for finding in findings.values())
        if is_any_ok and self.factor != 1 and self.shows_size:
            self.remarks.append(
                f"The gradients that are ok are all {self.factor:.4g} times the true ones. That is "
                "a convention (a sum or a mean, with or without 1/2), and only rescales the rate."
            )
        if self.decaying:
            self.remarks.append(f"The step adds weight decay to {', '.join(self.decaying)}.")
        if clipped := [name for name in findings if any(name in p.clipped for p in self.probes)]:
            self.remarks.append(
                f"The gradient of {', '.join(clipped)} is clipped, which the audit allows for."
            )
        return findings

    def _with_other_loss(self, findings: dict[str, Finding]) -> dict[str, Finding]:
        for loss in other_losses():
            if findings and all(self._reproduces(loss, n, self._claims(n)) > 0 for n in findings):
                self.descends = loss.words
                words = f"The update is the exact gradient of {loss.words}, and not of this loss."
                return {
                    name: found._replace(reason=f"{words} Unless that is meant: {found.reason}")
                    if found.is_named
                    else Finding("wrong", words, is_named=False)
                    for name, found in findings.items()
                }
        return findings

    def numbers(self, name: str) -> list[Comparison]:
        """A few elements of the user's gradient beside the true ones, where they differ most."""
        if not self.informative.get(name) or self._misshapen(name):
            return []
        probe = self.informative[name][0]
        if fits(self.pairs[name], self.factor) and name not in probe.drift:
            return []  # the fault lies in what is done with the gradient
        factor = 1 if self.shows_size else self.factor
        yours, tape = probe.full[name] / factor, probe.tape
        gaps = yours if tape is None else yours - self.factor / factor * tape.true[name]
        if name in probe.drift:
            yours = probe.implied(probe.rate)[name] / factor
        places = np.sort(np.argsort(-np.abs(gaps), axis=None)[:3])
        indices = [tuple(map(int, np.unravel_index(place, yours.shape))) for place in places]
        return [Comparison(i, float(yours[i]), probe.true_element(name, i)) for i in indices]

    def backward_order(self, findings: Mapping[str, Finding]) -> list[str]:
        """The last layer first, and in a layer the matrix before its bias."""
        names = [name for name in self.subject.own if name in findings][::-1]
        numbers = {name: [int(digits) for digits in re.findall(r"\d+", name)] for name in names}
        if all(numbers.values()):  # the best guess, where there is no tape
            names.sort(key=lambda n: (numbers[n], self.subject.own[n].squeeze().ndim), reverse=True)
        if not self.probes:
            return names
        faulty = any(finding.verdict != "ok" for finding in findings.values())
        tape = self.probes[0].tape if faulty else self.probes[0].exact
        if tape is not None:
            known = [name for name in names if name in tape.leaves]
            known.sort(key=lambda n: (-tape.distance_from_input(n), not tape.multiplies(n)))
            names = known + [name for name in names if name not in known]
        return names

    @functools.cached_property
    def factor(self) -> float:
        """The convention: 1 if any gradient is exact, or else the factor that most share."""
        seen = {
            name: pairs
            for name, pairs in self.pairs.items()
            if len(pairs) > 1 and not self._misshapen(name)
            if not all(pair.got.is_rescaled for pair in pairs)
        }
        if any(fits(pairs, 1) for pairs in seen.values()):
            return 1.0
        order = self.backward_order(dict.fromkeys(seen, OK))
        ratios = [best_ratio(seen[name]) for name in order]
        support = {r: sum(fits(pairs, r) for pairs in seen.values()) for r in ratios if r > 0}
        supported = [ratio for ratio, count in support.items() if count > 0]
        return max(supported, key=lambda ratio: support[ratio], default=1.0)

    def _obstacle(self) -> str | None:
        """Why the step cannot be read as gradient descent, if it cannot."""
        if not self.probes:
            return "The loss is not finite at any point that was tried."
        if self.subject.step is None or any(map(self._misshapen, self.pairs)):
            return None
        if any(map(are_parallel, self.pairs.values())):
            return None
        sizes = np.abs([g for p in self.probes for full in p.full.values() for g in full.flat])
        sizes = sizes[sizes > 0]
        # Most elements move within 1% of the median distance.
        if len(sizes) and np.mean(np.abs(sizes / np.median(sizes) - 1) < 0.01) > 0.6:
            return "The step moves all weights equally far, so it does not show their gradients."
        return None

    def _misshapen(self, name: str) -> tuple | None:
        return next((p.misshapen[name] for p in self.probes if name in p.misshapen), None)

    def _judge(self, name: str) -> Finding:
        pairs, shape = self.pairs[name], self.subject.own[name].shape
        if (found := self._misshapen(name)) is not None:
            cause = ", which is the shape of a transposed one" if found == shape[::-1] else ""
            words = f"It has shape {shape}, but its update has {found}{cause}."
            return Finding("wrong", words, is_named=False)
        if len(pairs) < 2:
            return cannot_tell("Its gradient is too near zero, or too often clipped, to measure.")
        if not all(np.isfinite(got.value).all() for got, _ in pairs):
            return Finding("wrong", "Its gradient is NaN or infinite.")
        if fits(pairs, self.factor):
            return self._judge_right_gradient(name)
        ratio = best_ratio(pairs)
        if all(norm(got.value) <= got.noise for got, _ in pairs):
            return Finding("zero", "Its gradient is zero, although the loss depends on it.")
        if fits(pairs, ratio) and ratio < 0:
            words = (
                "Its gradient has the wrong sign, so the step goes uphill. Subtract a gradient "
                "made from output - target, or add one made from target - output."
            )
            return Finding("sign", words + self._also(-ratio))
        if fits(pairs, ratio):
            return Finding(
                "scale",
                f"Its gradient points the right way, but is {ratio / self.factor:.4g} times the "
                "size that it should be beside the others.",
            )
        early = None if self.subject.follows_rate else self._early_update(name)
        return early or self._penalty(name) or self._explain(name) or self._unexplained(name)

    def _also(self, ratio: float) -> str:
        """A sentence on the sign or the scale, if that is wrong besides."""
        ratio /= self.factor
        if ratio < 0:
            return " Its sign is wrong as well."
        # Unless some weight is right, there is no convention for this one to differ from.
        compared = any(pairs and fits(pairs, self.factor) for pairs in self.pairs.values())
        if compared and abs(ratio - 1) > 1e-3:
            return f" It is also scaled by {ratio:.4g}."
        return ""

    @functools.cached_property
    def _tape(self) -> MistakeTape | None:
        return next(filter(None, (probe.tape for probe in self.probes[:POINTS])), None)

    @functools.cached_property
    def _gradient_mistakes(self) -> list[Mistake]:
        return list(gradient_mistakes(self._tape)) if self._tape else []

    @functools.cached_property
    def _order_mistakes(self) -> list[Mistake]:
        return list(order_mistakes(self._tape, self.pairs)) if self._tape else []

    def _claims(self, name: str) -> dict[Probe, Reading]:
        return {probe: probe.claimed[name] for probe in self.informative[name]}

    def _explain(self, name: str) -> Finding | None:
        readings = self._claims(name)
        for decays in (False, True) if self.subject.accepts_decay else (False,):
            for mistake in self._gradient_mistakes:
                if ratio := self._reproduces(mistake, name, readings, decays):
                    return Finding(mistake.verdict, mistake.words + self._also(ratio))
        return None

    def _reproduces(
        self, mistake: Mistake, name: str, readings: Mapping[Probe, Reading], decays: bool = False
    ) -> float:
        """The factor by which the mistake gives the user's numbers at every point, or else 0."""
        probes: list[Probe] = []
        pairs: list[Pair] = []
        for probe in filter(lambda probe: probe.tape, readings):
            try:
                expected = probe.along(name, mistake.gradient(probe, name))
            except (LookupError, ValueError):  # it does not fit this weight's shape
                return 0
            probes.append(probe)
            pairs.append(Pair(readings[probe], Reading(expected)))
            rest = without_decay(name, probes, pairs)[1] if decays else pairs
            if not are_parallel(rest):
                return 0
        points_needed = min(len(readings), 3 if decays else 2)  # one more than the unknowns
        return best_ratio(rest) if pairs and len(pairs) >= points_needed else 0

    def _early_update(self, name: str) -> Finding | None:
        if drifts := self._drifts(name):
            for mistake in self._order_mistakes:
                if abs(self._reproduces(mistake, name, drifts) / self.factor - 1) < 0.01:
                    return Finding(mistake.verdict, mistake.words)
        return None

    def _drifts(self, name: str) -> dict[Probe, Reading]:
        """What the rate adds to a gradient. If it is fixed, that is all that the true one lacks."""
        if self.subject.follows_rate:
            return {probe: probe.drift[name] for probe in self.probes if name in probe.drift}
        drifts = {}
        for probe, (got, true) in zip(self.informative[name], self.pairs[name], strict=True):
            noise = got.noise + self.factor * true.noise + 1e-7 * float(norm(got.value))
            drifts[probe] = Reading(got.value - self.factor * true.value, noise)
        return {probe: d for probe, d in drifts.items() if norm(d.value) > 10 * d.noise}

    def _judge_right_gradient(self, name: str) -> Finding:
        if early := self._early_update(name):
            return early
        if self.subject.follows_rate and self._drifts(name):
            return Finding(
                "inconclusive",
                "Its update is right at a small learning rate but not at a large one. A step that "
                "makes several updates does that, and so does one that uses a weight after its "
                "update. The audit needs a step with one update to tell which.",
            )
        return self._judge_optimiser(name)

    def _judge_optimiser(self, name: str) -> Finding:
        if not self.subject.optimiser_state:
            return OK
        for optimiser in self._optimisers:
            finding = optimiser.judge(name, decays=name in self.decaying)
            if finding.verdict != "inconclusive":
                break
        # The loss is the right one even if the optimiser is unknown, so no other need be tried.
        return finding._replace(is_named=True)

    @functools.cached_property
    def _optimisers(self) -> list[Optimiser]:
        """A large step moves the point at which Nesterov looks, and rounding hides a small one."""
        probe = self.probes[0]
        rates = [1e-5 * probe.rate, probe.rate] if self.subject.follows_rate else [USUAL_RATE]
        return [Optimiser(self.subject, probe.point, rate) for rate in rates]

    def _unexplained(self, name: str) -> Finding:
        pairs, factor = self.pairs[name], self.factor
        if not any(expected.value.any() for _, expected in pairs):
            return cannot_tell("The loss changes in jumps, so it has no gradient to compare with.")
        gaps = sorted(relative_gap(pair, factor) for pair in pairs)
        if gaps[-1] < 10 or (len(pairs) > 2 and gaps[-2] <= 1):
            return cannot_tell(
                "Its gradient is very nearly right, or right at all points but one. A clip, a "
                "kink or an epsilon in the loss can do that."
            )
        errors = [norm(g.value - factor * e.value) / norm(factor * e.value) for g, e in pairs]
        words = (
            f"Its gradient is off by about {np.median(errors):.1%}, in a way that matches no "
            "single known mistake."
        )
        if not self.subject.follows_rate and not any(map(are_parallel, self.pairs.values())):
            return cannot_tell(
                "Its update is not along the true gradient. But the step has no rate that could "
                "be made small, so several right updates in a row would look the same."
            )
        if self._fits_at_small_errors(name) or self._clips_output_error:
            return cannot_tell(
                "Its gradient is right only while the error that reaches it is small. "
                "A clip of each delta does that. Take the clip out, or write it as np.clip."
            )
        return Finding("wrong", words, is_named=False)

    def _fits_at_small_errors(self, name: str) -> bool:
        probes = [probe for probe in self._probes_at_small_errors if probe.is_informative(name)]
        pairs = [Pair(probe.claimed[name], probe.true[name]) for probe in probes]
        return len(pairs) > 1 and fits(pairs, self.factor)

    @functools.cached_property
    def _probes_at_small_errors(self) -> list[Probe]:
        """With the weights that are right made small, so that little error goes back through."""
        right = [name for name, pairs in self.pairs.items() if pairs and fits(pairs, self.factor)]
        points = (p.point | {n: np.asarray(1e-3 * p.point[n]) for n in right} for p in self.probes)
        with contextlib.suppress(Exception):  # a weight may have a domain
            return [Probe(self.subject, point) for point in itertools.islice(points, 2) if right]
        return []

    @functools.cached_property
    def _clips_output_error(self) -> bool:
        """Whether some limit on that error, before or after its slope, gives the last gradient."""
        last = self.backward_order(dict.fromkeys(self.pairs, OK))[0]
        readings = {probe: got for probe, got in self._claims(last).items() if probe.tape}
        if len(readings) < 3 or are_parallel(self.pairs[last]):
            return False
        return any(fits_some_clip(last, readings, at_delta) for at_delta in (False, True))

    def _penalty(self, name: str) -> Finding | None:
        """A multiple of the weight, which the gradient or the loss has and the other lacks."""
        decay, rest = without_decay(name, self.informative[name], self.pairs[name])
        is_tested = sum(got.value.size for got, _ in rest) > 3  # two unknowns fit any two numbers
        if not (is_tested and are_parallel(rest) and best_ratio(rest) > 0):
            return None
        if decay > 0 and self.subject.accepts_decay:
            self.decaying.append(name)
            if also := self._also(best_ratio(rest)):
                return Finding("scale", f"Its gradient points the right way.{also}")
            return self._judge_optimiser(name)
        if decay > 0 and self.subject.step:
            return cannot_tell("The step adds weight decay. Add that penalty to the loss.")
        sides = ("gradient", "loss") if decay > 0 else ("loss", "gradient")
        words = "The {} has a penalty on this weight's size that the {} lacks.".format(*sides)
        return Finding("wrong", words)
