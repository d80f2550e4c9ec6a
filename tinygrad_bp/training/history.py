"""What a training run measured."""

from dataclasses import dataclass, field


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

    def __repr__(self) -> str:
        last = f", last loss {self.loss[-1]:.4g}" if self.loss else ""
        return f"History({len(self.loss)} epochs on the {self.backend} backend{last})"
