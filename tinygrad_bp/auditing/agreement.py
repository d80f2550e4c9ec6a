"""Whether two readings of a gradient agree, up to a factor, weight decay or a clip."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from .probe import Probe, Reading

# Loose enough for an epsilon inside a logarithm, which backprop by hand rightly ignores.
TOLERANCE = 1e-4


class Pair(NamedTuple):
    got: Reading  # from the user's code
    expected: Reading


def relative_gap(pair: Pair, factor: float) -> float:
    """The gap as a multiple of what is allowed."""
    got, expected = pair
    if got.is_rescaled and expected.value.any():
        factor = float(np.sign(factor) * norm(got.value) / norm(expected.value))
    allowed = TOLERANCE * norm(got.value) + got.noise + abs(factor) * expected.noise
    gap = norm(got.value - factor * expected.value)
    return float(np.nan_to_num(gap / allowed, nan=np.inf)) if gap else 0.0


def fits(pairs: Sequence[Pair], factor: float) -> bool:
    return all(relative_gap(pair, factor) <= 1 for pair in pairs)


def best_ratio(pairs: Sequence[Pair]) -> float:
    """The factor from expected to got, at the point that measures it best."""

    def clarity(pair: Pair) -> float:
        return min(float(norm(side.value) / (side.noise + 1e-300)) for side in pair)

    got, expected = max(pairs, key=lambda pair: (not pair.got.is_rescaled, clarity(pair)))
    return float(got.value @ expected.value / (expected.value @ expected.value))


def are_parallel(pairs: Sequence[Pair]) -> bool:
    return bool(pairs) and fits(pairs, best_ratio(pairs))


def without_decay(name: str, probes: list[Probe], pairs: list[Pair]) -> tuple[float, list[Pair]]:
    """The multiple of the weight that best closes the gaps, and the pairs with it taken away."""
    sizes = [probe.along(name, probe.point[name]) for probe in probes]
    terms = np.stack([np.concatenate([e.value for _, e in pairs]), np.concatenate(sizes)], 1)
    claimed = np.concatenate([got.value for got, _ in pairs])
    decay = float(np.linalg.lstsq(np.nan_to_num(terms), claimed)[0][1])
    rest = zip(pairs, sizes, strict=True)
    return decay, [Pair(Reading(got.value - decay * w, got.noise), e) for (got, e), w in rest]


def fits_some_clip(name: str, readings: Mapping[Probe, Reading], at_delta: bool) -> bool:
    """Whether there is a limit at which that clip gives the user's numbers."""
    from scipy.optimize import minimize_scalar  # slow to load, and seldom needed

    clipped = {p: p.tape.by_clip_limit(name, at_delta) for p in readings if p.tape}

    def pairs_at(exponent: float) -> list[Pair]:
        return [
            Pair(readings[probe], Reading(probe.along(name, gradient(10.0**exponent))))
            for probe, gradient in clipped.items()
        ]

    def misfit(exponent: float) -> float:
        pairs = pairs_at(exponent)
        ratio = best_ratio(pairs)
        return sum(relative_gap(pair, ratio) ** 2 for pair in pairs)

    # The misfit is flat where all the errors are clipped, or none, so a scan comes first.
    nearest = min(np.arange(-5, 2.5, 0.5), key=misfit)
    best = minimize_scalar(misfit, bounds=(nearest - 0.5, nearest + 0.5), method="bounded")
    pairs = pairs_at(best.x)
    return are_parallel(pairs) and best_ratio(pairs) > 0
