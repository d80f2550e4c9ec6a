"""Why a run did not learn. A run that shows no symptom costs no call of the model."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from ..core import Tensor, enable_grad, no_grad
from ..core.tensor import gradients
from ..core.trees import leaves, tree_map
from .rows import Batch
from .trainer import Trainer

_MOST_ROWS, _MOST_BATCHES = 1024, 64


class TrainingWarning(UserWarning):
    """The loss stayed flat or rose, or a layer got no gradient."""


def diagnose(
    trainer: Trainer,
    losses: Sequence[float],
    start: Mapping[Tensor, np.ndarray],
    batch_size: int | None,
) -> list[str]:
    """Sentences on what went wrong, given each epoch's loss and the parameters' first values."""
    if not losses:
        return []
    before = {p: v for p, v in start.items() if p.requires_grad}
    trend = _trend(np.array(losses))
    if all(np.array_equal(p.value, value) for p, value in before.items()):
        trend = "flat"
        if getattr(trainer.optimizer, "lr", None) == 0:
            return ["the loss cannot fall, because the learning rate is 0"]
    stalled = len(losses) >= 10 and abs(losses[-1] - losses[-2]) <= 1e-9 * abs(losses[-1])
    if not (trend or stalled or any(_only_decayed(p.value, v) for p, v in before.items())):
        return []
    # A model that cannot be run this way has still been trained, which matters more.
    with contextlib.suppress(Exception), trainer.dry_run():
        return _Examination(trainer, before, batch_size).findings(trend, losses)
    return []


def _trend(losses: np.ndarray) -> str | None:
    span = max(1, len(losses) // 10)
    first, head, tail = losses[0], losses[:span].mean(), losses[-span:]
    steadily = np.mean(np.diff(losses, prepend=-np.inf) > 0) > 0.9
    if len(losses) >= 5 and tail.min() - first > (0.01 if steadily else 0.2) * abs(first):
        return "rising"
    fell = max(first, head) - tail.mean() > 1e-3 * abs(first)
    return "flat" if len(losses) >= 10 and not fell else None


def _only_decayed(now: np.ndarray, before: np.ndarray) -> bool:
    """Unchanged, or shrunk as a whole, as weight decay does to a weight with no gradient."""
    now, before = now.ravel()[:_MOST_ROWS], before.ravel()[:_MOST_ROWS]  # a sample will do
    if now.size < 2 or not (length := before @ before):
        return np.array_equal(now, before)
    shrunk = before * np.sqrt(now @ now / length)
    return bool((abs(now - shrunk) <= 1e-5 * abs(shrunk)).all())  # np.allclose is slow


class _Examination:
    """The trained model, run eagerly on a sample of batches of the size that it trained on."""

    def __init__(
        self, trainer: Trainer, before: dict[Tensor, np.ndarray], size: int | None
    ) -> None:
        self.trainer, self.before = trainer, before
        count = trainer.training.count
        if size is None or size >= count:
            self.batches = [trainer.training.source]
        else:
            batches = max(1, min(min(count, _MOST_ROWS) // size, _MOST_BATCHES))
            rows = np.random.default_rng(0).choice(count, batches * size, replace=False)
            self.batches = list(map(trainer.training.take, rows.reshape(-1, size)))
        self.loss = self._loss({})
        self.gradients: dict[Tensor, np.ndarray] = {}
        for batch in self.batches:
            with enable_grad():
                found = gradients(self._batch_loss(batch), None, False)
            for p in before:
                if p.node in found:
                    self.gradients[p] = self.gradients.get(p, 0) + found[p.node].value

    def findings(self, trend: str | None, losses: Sequence[float]) -> list[str]:
        cut_off = [
            p for p, v in self.before.items() if p not in self.gradients and np.all(p.value == v)
        ]
        found = []
        if cut_off:
            found.append(
                f"no gradient reaches {self._names(cut_off)}: the loss does not use it, or a "
                "detach(), .data, no_grad or rounding cuts it off"
            )
        skill = self._skill()
        if skill > 0.9:  # converged, and then a flat curve or a small rise is no fault
            return found
        dead = [p for p, g in self.gradients.items() if not g.any()]
        if any(p.size > 1 for p in dead) and (skill < 0.2 or len(dead) < len(self.gradients)):
            found.append(
                f"no gradient reaches {self._names(dead)}: it is zero on every row. Look for dead "
                "ReLUs, saturated units, or weights that all start at 0"
            )
        change = f"from {losses[0]:.4g} to {losses[-1]:.4g}"
        if trend == "rising":
            found.append(
                f"the loss rose, {change}. The learning rate is probably too high; try a tenth of "
                "it, and scale the inputs"
            )
        elif trend == "flat" and len(losses) >= 10:
            cause = "see the missing gradient" if found else self._why_flat(skill)
            if cause:
                found.append(f"the loss stayed flat, {change}; {cause}")
        return found

    def _why_flat(self, skill: float) -> str | None:
        """None if nothing nearby is much better, for then the model has simply converged."""
        size = _norm([p.value for p in self.before]) or 1.0
        moved = _norm([p.value - value for p, value in self.before.items()]) / size
        gradient_norm = _norm(list(self.gradients.values())) or 1.0
        better = self.loss - 0.05 * abs(self.loss)
        rates = size * 3.0 ** -np.arange(7) / gradient_norm
        downhill = any(
            self._loss({p: p.value - rate * g for p, g in self.gradients.items()}) < better
            for rate in rates
        )
        saturated = gradient_norm * size < 0.01 * abs(self.loss)
        if saturated and self._loss({p: p.value / 100 for p in self.before}) < better:
            return (
                "the gradient all but vanishes, as it does when units are saturated. Scale the "
                "inputs, or start from smaller weights"
            )
        if downhill and moved < 0.01:
            return "the weights hardly moved, though it could fall. Raise the learning rate"
        if downhill and moved > 0.1 and skill < 0.2:
            return "the weights jump about without settling. Lower the learning rate"
        return None

    def _skill(self) -> float:
        """How much of the loss on mismatched targets the model avoids: 0 for none, 1 for all."""
        if abs(self.loss) < 1e-10 or not self.trainer.training.source.y:
            return float(abs(self.loss) < 1e-6)
        rows, rng, mixed = self.trainer.training, np.random.default_rng(1), []
        with no_grad():
            for batch in self.batches:
                others = rows.take(rng.integers(rows.count, size=len(leaves(batch)[0])))
                mixed.append(self._batch_loss(batch._replace(y=others.y)))
        chance = np.mean([loss.item() for loss in mixed])
        return float((chance - self.loss) / abs(chance))

    def _batch_loss(self, batch: Batch) -> Tensor:
        separate = tree_map(Tensor.detach, batch)  # the model may update it in place
        return self.trainer.batch_step.batch_loss(separate)

    def _loss(self, values: dict[Tensor, np.ndarray]) -> float:
        kept = {p: p.value for p in values}
        try:
            for p, value in values.items():
                p.value = np.asarray(value, p.dtype)
            with no_grad():
                return float(np.mean([self._batch_loss(b).item() for b in self.batches]))
        finally:
            for p, value in kept.items():
                p.value = value

    def _names(self, parameters: list[Tensor]) -> str:
        modules = self.trainer.reach.outermost
        named = modules[0].named_parameters() if len(modules) == 1 else []
        known: dict[Tensor, str] = {p: name for name, p in named}
        numbers = {p: i for i, p in enumerate(self.trainer.optimizer.params)}
        return ", ".join(known.get(p) or p.name or f"parameter {numbers[p]}" for p in parameters)


def _norm(arrays: Sequence[np.ndarray]) -> float:
    return float(np.linalg.norm([np.linalg.norm(array) for array in arrays]))
