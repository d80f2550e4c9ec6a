"""From measurements to verdicts. A mistake is named only if it reproduces the user's numbers."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from .mistakes import Mistake, gradient_mistakes, order_mistakes
from .probe import POINTS, Probe, Reading
from .subject import Subject

# Loose enough for an epsilon inside a logarithm, which backprop by hand rightly ignores.
TOLERANCE = 1e-4
_USE_GRADIENTS = "For anything but plain gradient descent, pass gradients= in place of step=."


class Pair(NamedTuple):
    got: Reading  # from the user's code
    expected: Reading


class Finding(NamedTuple):
    verdict: str
    reason: str = ""


class _Suspects(NamedTuple):
    """The mistakes to try, by the learning rates at which they show."""

    at_any_rate: list[Mistake]
    at_a_large_rate: list[Mistake]


def _misfit(pair: Pair, factor: float) -> float:
    """The gap as a multiple of what is allowed."""
    got, expected = pair
    allowed = TOLERANCE * norm(got.value) + got.noise + abs(factor) * expected.noise
    gap = norm(got.value - factor * expected.value)
    return float(np.nan_to_num(gap / allowed, nan=np.inf)) if gap else 0.0


def _fits(pairs: Sequence[Pair], factor: float) -> bool:
    return all(_misfit(pair, factor) <= 1 for pair in pairs)


def _ratio(pairs: Sequence[Pair]) -> float:
    """The factor from expected to got, at the point that measures it best."""

    def clarity(pair: Pair) -> float:
        return min(float(norm(side.value) / (side.noise + 1e-300)) for side in pair)

    got, expected = max(pairs, key=clarity)
    return float(got.value @ expected.value / (expected.value @ expected.value))


def _parallel(pairs: Sequence[Pair]) -> bool:
    return bool(pairs) and _fits(pairs, _ratio(pairs))


class Judge:
    def __init__(self, subject: Subject, probes: list[Probe]) -> None:
        self.subject, self.probes = subject, probes
        self.remarks: list[str] = []
        self.telling = {name: [p for p in probes if p.tells(name)] for name in subject.updated}
        self.pairs = {
            name: [Pair(probe.claimed[name], probe.true[name]) for probe in telling]
            for name, telling in self.telling.items()
        }

    def findings(self) -> dict[str, Finding]:
        if obstacle := self._obstacle():
            return dict.fromkeys(self.pairs, Finding("inconclusive", obstacle))
        findings = {name: self._judge(name) for name in self.pairs}
        if self.factor != 1:
            self.remarks.append(
                f"The gradients that are ok are all {self.factor:.4g} times the true ones. That is "
                "a convention (a sum or a mean, with or without 1/2), and only rescales the rate."
            )
        if self._remembers():
            self.remarks.append(
                "A second step differs from a first one at the same weights. Unless that is "
                "momentum or dropout, check that the gradients are cleared between steps."
            )
        return findings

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
            names.sort(key=lambda n: (-tape.distance_from_input(n), not tape.multiplies(n)))
        return names

    @functools.cached_property
    def factor(self) -> float:
        """The convention: 1 if any gradient is exact, or else the factor that most share."""
        seen = {name: pairs for name, pairs in self.pairs.items() if len(pairs) > 1}
        seen = {name: pairs for name, pairs in seen.items() if not self._misshapen(name)}
        if any(_fits(pairs, 1) for pairs in seen.values()):
            return 1.0
        order = self.backward_order(dict.fromkeys(seen, Finding("ok")))
        ratios = [_ratio(seen[name]) for name in order]
        support = {r: sum(_fits(pairs, r) for pairs in seen.values()) for r in ratios if r > 0}
        supported = [ratio for ratio, count in support.items() if count > 0]
        return max(supported, key=lambda ratio: support[ratio], default=1.0)

    def _obstacle(self) -> str | None:
        """Why the step cannot be read as plain gradient descent, if it cannot."""
        if not self.probes:
            return "The loss is not finite at any point that was tried."
        if self.subject.step is None or any(map(self._misshapen, self.pairs)):
            return None
        point = self.probes[0].point
        after = self.subject.outcome(point, 1e-30)
        if any(norm(after[name] - value) > 1e-6 * norm(value) for name, value in point.items()):
            return (
                "The step ignores its rate, or has momentum or decay. If the network keeps its own "
                f"rate, set that to lr in the step. {_USE_GRADIENTS}"
            )
        if any(map(_parallel, self.pairs.values())):
            return None
        sizes = np.abs([g for p in self.probes for full in p.full.values() for g in full.flat])
        sizes = sizes[sizes > 0]
        # Most elements move within 1% of the median distance.
        if len(sizes) and np.mean(np.abs(sizes / np.median(sizes) - 1) < 0.01) > 0.6:
            return f"The step moves all weights equally far, as Adam does. {_USE_GRADIENTS}"
        return None

    def _remembers(self) -> bool:
        """Whether an earlier step, too small to move anything, changes the next."""
        probe = self.probes[0]
        if self.subject.step is None or probe.misshapen:
            return False
        again = self.subject.outcome(probe.point, 1e-30, probe.rate)
        return any(norm(again[n] - after) > 1e-6 * norm(after) for n, after in probe.after.items())

    def _misshapen(self, name: str) -> tuple | None:
        return next((p.misshapen[name] for p in self.probes if name in p.misshapen), None)

    def _judge(self, name: str) -> Finding:
        pairs, shape = self.pairs[name], self.subject.own[name].shape
        if (found := self._misshapen(name)) is not None:
            cause = "a bias summed over the wrong axis, or not at all"
            cause = "a transposed gradient" if found == shape[::-1] else cause
            return Finding("wrong", f"It has shape {shape}, but gets {found}. Look for {cause}.")
        if len(pairs) < 2:
            return Finding("inconclusive", "Its gradient is too near zero to measure.")
        if not all(np.isfinite(got.value).all() for got, _ in pairs):
            return Finding("wrong", "Its gradient is NaN or infinite. Look for a division by 0.")
        if _fits(pairs, self.factor):
            return self._judge_order(name)
        ratio = _ratio(pairs)
        if all(norm(got.value) <= got.noise for got, _ in pairs):
            return Finding("zero", "Its gradient is zero, although the loss depends on it.")
        if _fits(pairs, ratio) and ratio < 0:
            words = (
                "Its gradient has the wrong sign, so the step goes uphill. Subtract a gradient "
                "made from output - target, or add one made from target - output."
            )
            return Finding("sign", words + self._also(-ratio))
        if _fits(pairs, ratio):
            return Finding(
                "scale",
                f"Its gradient points the right way, but is {ratio / self.factor:.4g} times the "
                "size that it should be beside the others. Look for a stray factor, such as a "
                "mean in one place and a sum in another.",
            )
        return self._explain(name) or self._unexplained(name)

    def _also(self, ratio: float) -> str:
        ratio /= self.factor
        if ratio < 0:
            return " Its sign is wrong as well."
        # Unless some weight is right, there is no convention for this one to differ from.
        compared = any(pairs and _fits(pairs, self.factor) for pairs in self.pairs.values())
        if compared and abs(ratio - 1) > 1e-3:
            return f" It is also scaled by {ratio:.4g}."
        return ""

    @functools.cached_property
    def _mistakes(self) -> _Suspects:
        tape = next(filter(None, (probe.tape for probe in self.probes[:POINTS])), None)
        if tape is None:
            return _Suspects([], [])
        return _Suspects(list(gradient_mistakes(tape)), list(order_mistakes(tape, self.pairs)))

    def _explain(self, name: str) -> Finding | None:
        readings = {probe: probe.claimed[name] for probe in self.telling[name]}
        for mistake in self._mistakes.at_any_rate:
            if ratio := self._reproduces(mistake, name, readings):
                return Finding(mistake.verdict, mistake.words + self._also(ratio))
        return None

    def _reproduces(self, mistake: Mistake, name: str, readings: Mapping[Probe, Reading]) -> float:
        """The factor by which the mistake gives the user's numbers at every point, or else 0."""
        pairs: list[Pair] = []
        for probe, got in readings.items():
            if probe.tape is None:
                continue
            try:
                expected = probe.along(name, mistake.gradient(probe, name))
            except (LookupError, ValueError):  # it does not fit this weight's shape
                return 0
            pairs.append(Pair(got, Reading(expected)))
            if not _parallel(pairs):
                return 0
        return _ratio(pairs) if len(pairs) >= min(len(readings), 2) else 0

    def _judge_order(self, name: str) -> Finding:
        drifts = {probe: probe.drift[name] for probe in self.probes if name in probe.drift}
        if not drifts:
            return Finding("ok")
        for mistake in self._mistakes.at_a_large_rate:
            if abs(self._reproduces(mistake, name, drifts) / self.factor - 1) < 0.01:
                return Finding(mistake.verdict, mistake.words)
        return Finding(
            "inconclusive",
            "Its update is right at a small learning rate but not at a large one. If the step "
            "updates after each row, give the loss and the step a single row. If it clips, pass "
            "gradients=. Otherwise, check that no weight is used after its update.",
        )

    def _unexplained(self, name: str) -> Finding:
        pairs, factor = self.pairs[name], self.factor
        if not any(expected.value.any() for _, expected in pairs):
            return Finding("inconclusive", "The loss changes in jumps. Is it rounded, or a count?")
        misfits = sorted(_misfit(pair, factor) for pair in pairs)
        if misfits[-1] < 10 or (len(pairs) > 2 and misfits[-2] <= 1):
            return Finding(
                "inconclusive",
                "Its gradient is very nearly right, or right at all points but one. A clip, a "
                "kink or an epsilon in the loss can do that.",
            )
        decay = self._decay(name)
        if decay > 0 and self.subject.step:
            return Finding("inconclusive", f"The step adds weight decay. {_USE_GRADIENTS}")
        if decay:
            sides = ("gradient", "loss") if decay > 0 else ("loss", "gradient")
            words = "The {} has a penalty on this weight's size that the {} lacks.".format(*sides)
            return Finding("wrong", words)
        error = np.median(
            [norm(g.value - factor * e.value) / norm(factor * e.value) for g, e in pairs]
        )
        return Finding(
            "wrong",
            f"Its gradient is off by about {error:.1%}, in a way that matches no single "
            f"known mistake. {self._hint(name)}",
        )

    def _hint(self, name: str) -> str:
        moves = np.any([probe.full[name] for probe in self.probes], axis=0)
        if not moves.all():
            index = np.argwhere(~moves)[0].tolist()
            return f"Its element {index} never changes, so check the bounds of the update first."
        if moves.size > 1 and all(_parallel([pair]) for pair in self.pairs[name]):
            return (
                "It lies along the true one, but the factor between them varies. Check the output "
                "delta, and that the loss is the one that you derived it from, not its root or log."
            )
        if not any(map(_parallel, self.pairs.values())):
            return (
                "No weight is right, so check that `loss` is the loss that the output delta was "
                "derived from, on the same rows, and that outputs and targets have one shape."
            )
        return "Check the delta of its layer, and the input that it multiplies."

    def _decay(self, name: str) -> float:
        """The multiple of the weight itself that the user's gradient adds, if that explains it."""
        pairs, telling = self.pairs[name], self.telling[name]
        sizes = [probe.along(name, probe.point[name]) for probe in telling]
        terms = np.stack([np.concatenate([e.value for _, e in pairs]), np.concatenate(sizes)], 1)
        factor, decay = np.linalg.lstsq(terms, np.concatenate([g.value for g, _ in pairs]))[0]
        rest = [
            Pair(Reading(g.value - decay * w, g.noise), e)
            for (g, e), w in zip(pairs, sizes, strict=True)
        ]
        return decay if factor > 0 and _fits(rest, factor) else 0
