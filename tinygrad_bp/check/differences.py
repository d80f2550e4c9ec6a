"""Finite differences that know how far they can be trusted."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Slope(NamedTuple):
    value: float
    rounding: float  # how much of the value may be rounding error
    error: float  # that, and an estimate of what curvature adds
    jump: float  # the slope on the right less the slope on the left; 0 where f is smooth

    @property
    def is_kink(self) -> bool:
        return abs(self.jump) > max(self.error, 1e-4 * abs(self.value))

    @property
    def doubt(self) -> float:
        """All by which the value may be off."""
        return self.error + abs(self.jump)

    def is_sure_of(self, gap: float) -> bool:
        """Whether a gap from this slope is far more than a better step could close."""
        return gap > 10 * self.doubt


@np.errstate(all="ignore")
def measure(change: Callable[[float], Any], step: float, noise: float) -> Slope:
    """The slope at 0 of `change(t)`, which is f(x + t) - f(x) and may be off by `noise`."""
    left, near_left, near_right, right = (change(step * t) for t in (-1, -0.5, 0.5, 1))
    wide, narrow = (right - left) / (2 * step), (near_right - near_left) / step
    rounding = 3 * noise / step
    # Halving the step quarters the error of a central difference, and halves the gap between the
    # one-sided ones. What remains of that gap at step 0 is a kink.
    return Slope(
        value=float(narrow + (narrow - wide) / 3),
        rounding=rounding,
        error=float(abs(narrow - wide) + rounding),
        jump=float((4 * (near_right + near_left) - (right + left)) / step),
    )


def measure_carefully(change: Callable[[float], Any], at: float, noise: float) -> Slope:
    """Try steps of every size, for a point near a kink, a pole or the edge of the domain."""
    sizes = {max(abs(at), 1.0), abs(at) or 1.0}
    steps = sorted(size * 8.0**-power for size in sizes for power in range(1, 14))
    slopes = [measure(change, step, noise) for step in steps]
    # A step that spans whole periods of a wave looks precise, so a clear shorter one overrules it.
    clear = [slope.value for slope in slopes if slope.doubt < 1e-3 * abs(slope.value)]
    slopes = [s for s in slopes if not clear or abs(s.value - clear[0]) < abs(clear[0]) / 2]
    return min(slopes, key=lambda slope: np.nan_to_num(slope.doubt, nan=np.inf))
