"""What a training run measured."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class History:
    """Each list has one number for each epoch that ran."""

    backend: str  # "native", "numpy" or "eager"
    loss: list[float] = field(default_factory=list)  # the mean of the epoch's batches' losses
    validation_loss: list[float] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    validation_metrics: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int | None = None  # with `patience`, the index of the epoch whose weights were kept
    diagnoses: list[str] = field(default_factory=list)  # why the run learned nothing, if so
    diverged: bool = False  # and was undone, which `fit` raises and `fit_many` only notes

    def _series(self) -> dict[str, dict[str, list[float]]]:
        """The loss and each metric, in training and in validation."""
        found = {"loss": {"training": self.loss, "validation": self.validation_loss}}
        for name in self.metrics | self.validation_metrics:
            found["loss (metric)" if name == "loss" else name] = {
                "training": self.metrics.get(name, []),
                "validation": self.validation_metrics.get(name, []),
            }
        return found

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Chart the loss and each metric by epoch, and save that as SVG, PNG or PDF if asked.

        The best epoch is marked: `best_epoch`, or else that of the lowest validation loss, or of
        the lowest loss if there is no validation.
        """
        from .. import charts  # which loads matplotlib

        if not self.loss:
            raise ValueError("there is nothing to plot: no epoch has run")
        best, watched = self.best_epoch, self.validation_loss or self.loss
        if best is None and np.isfinite(watched).any():
            best = int(np.nanargmin(watched))
        figure = charts.progress(self._series(), best)
        if path is not None:
            charts.write(figure, path)
        return figure

    def __repr__(self) -> str:
        last = f", last loss {self.loss[-1]:.4g}" if self.loss else ""
        return f"History({len(self.loss)} epochs on the {self.backend} backend{last})"
