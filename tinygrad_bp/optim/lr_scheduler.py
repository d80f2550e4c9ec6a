"""Learning-rate schedules, by PyTorch's formulas.

Counts are Tensors and choices are `select`s, so a scheduler's step can be compiled. Most schedules
scale the current rate, so they combine with each other and with a rate that is set by hand.

A rate here is one number, or a vector of them if the optimiser has several parameter groups.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..core import Array, Tensor, as_tensor
from ..core.primitives import select
from .optimizer import Optimizer
from .scheduler import Scheduler

Factor = Callable[[Tensor], Array]


class LRScheduler(Scheduler):
    """The count of steps. A subclass supplies `next_lr`, and `first_lr` if it has one."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", group["lr"])
        self.last_epoch = Tensor(0)
        self._set_rate(self.first_lr(self._gathered("lr")))

    @property
    def base_lr(self) -> Array:
        """The rate from before any scheduler changed it."""
        return self._gathered("initial_lr")

    def first_lr(self, lr: Array) -> Array:
        """The rate before any step, given the optimiser's."""
        return lr

    def next_lr(self, epoch: Tensor, lr: Array) -> Array:
        """The rate after step number `epoch`, which counts from 1, given the rate before it."""
        raise NotImplementedError

    def step(self) -> None:
        epoch = self.last_epoch + 1
        self._set_rate(self.next_lr(epoch, self._gathered("lr")))
        self.last_epoch.assign(epoch)


class ExponentialLR(LRScheduler):
    """Multiply the rate by gamma at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        self.gamma = _within("gamma", gamma, 0)
        super().__init__(optimizer)

    def next_lr(self, epoch: Tensor, lr: Array) -> Array:
        return lr * self.gamma


class StepLR(LRScheduler):
    """Multiply the rate by gamma after every step_size steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _within("step_size", step_size, 1), _within("gamma", gamma, 0)
        super().__init__(optimizer)

    def next_lr(self, epoch: Tensor, lr: Array) -> Array:
        return select(epoch % self.step_size == 0, lr * self.gamma, lr)


class MultiStepLR(LRScheduler):
    """Multiply the rate by gamma at each milestone."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = tuple(milestones), _within("gamma", gamma, 0)
        super().__init__(optimizer)

    def first_lr(self, lr: Array) -> Array:
        return self.next_lr(Tensor(0), lr)

    def next_lr(self, epoch: Tensor, lr: Array) -> Array:
        for milestone in self.milestones:
            lr = select(epoch == milestone, lr * self.gamma, lr)
        return lr


class LinearLR(LRScheduler):
    """Scale the rate by a factor that goes in a straight line from start_factor to end_factor."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        if not 0 < start_factor <= 1:
            raise ValueError(f"start_factor must be above 0 and at most 1, not {start_factor}")
        self.start_factor, self.end_factor = start_factor, _within("end_factor", end_factor, 0, 1)
        self.total_iters = _within("total_iters", total_iters, 0)
        super().__init__(optimizer)

    def first_lr(self, lr: Array) -> Array:
        return lr * self.start_factor

    def next_lr(self, epoch: Tensor, lr: Array) -> Array:
        rise = self.end_factor - self.start_factor
        before = self.total_iters * self.start_factor + (epoch - 1) * rise
        return lr * (1 + rise / select(epoch <= self.total_iters, before, np.inf))


class CosineAnnealingLR(LRScheduler):
    """Follow half a cosine wave down to eta_min in T_max steps, and the wave on from there."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _within("T_max", T_max, 1), _within("eta_min", eta_min, 0)
        super().__init__(optimizer)

    def next_lr(self, epoch: Tensor, lr: Array) -> Array:
        now, before = (1 + np.cos(math.pi * n / self.T_max) for n in (epoch, epoch - 1))
        # No factor leads up from the bottom of the wave.
        at_bottom = (epoch - 1 - self.T_max) % (2 * self.T_max) == 0
        scaled = self.eta_min + (lr - self.eta_min) * now / select(at_bottom, 1.0, before)
        return select(at_bottom, lr + (self.base_lr - self.eta_min) * now / 2, scaled)


class LambdaLR(LRScheduler):
    """The first rate times lr_lambda(epoch), where epoch is an integer Tensor."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def first_lr(self, lr: Array) -> Array:
        return self.next_lr(Tensor(0), lr)

    def next_lr(self, epoch: Tensor, lr: Array) -> Array:
        if callable(self.lr_lambda):
            return self.base_lr * self.lr_lambda(epoch)
        factors = [function(epoch) for function in self.lr_lambda]
        return self.base_lr * self._per_group("lr_lambda", factors)


class SequentialLR(LRScheduler):
    """Schedulers in turn. At each milestone the next one begins, from the first rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(
                f"{len(schedulers)} schedulers need one milestone fewer, in order, not {milestones}"
            )
        if not all(isinstance(s, LRScheduler) and s.optimizer is optimizer for s in schedulers):
            raise ValueError("SequentialLR takes schedulers of its own optimiser, and no plateaus")
        self.stages = list(zip([0, *milestones], schedulers, strict=True))
        super().__init__(optimizer)

    def first_lr(self, lr: Array) -> Array:
        return self.next_lr(Tensor(0), lr)

    def next_lr(self, epoch: Tensor, lr: Array) -> Array:
        chosen = lr
        for start, scheduler in self.stages:
            later = scheduler.next_lr(np.maximum(epoch - start, 1), lr)
            rate = select(epoch == start, scheduler.first_lr(self.base_lr), later)
            chosen = select(epoch >= start, rate, chosen)
        return chosen


class ReduceLROnPlateau(Scheduler):
    """Multiply the rate by `factor` when the metric has not improved for over `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                "mode is 'min' or 'max', and threshold_mode 'rel' or 'abs', "
                f"not {mode!r} and {threshold_mode!r}"
            )
        super().__init__(optimizer)
        self.factor = _within("factor", factor, 0, 1)
        self.patience, self.cooldown, self.min_lr, self.eps = patience, cooldown, min_lr, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.mode = mode
        self.best = Tensor(np.inf if mode == "min" else -np.inf)
        self.num_bad_epochs, self.cooldown_counter = Tensor(0), Tensor(0)
        self._lowest_rate()  # to refuse a list of the wrong length at once

    def _lowest_rate(self) -> Array:
        if isinstance(self.min_lr, Sequence):
            return self._per_group("min_lr", self.min_lr)
        return self.min_lr

    def step(self, metrics: Array) -> None:
        metric = as_tensor(metrics).detach().astype(float)
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        improved = metric < goal if self.mode == "min" else metric > goal
        cooling = self.cooldown_counter > 0
        bad_epochs = select(improved | cooling, 0, self.num_bad_epochs + 1)
        stuck, lr = bad_epochs > self.patience, as_tensor(self._gathered("lr"))
        lower = np.maximum(lr * self.factor, self._lowest_rate())
        self.best.assign(select(improved, metric, self.best))
        self.num_bad_epochs.assign(select(stuck, 0, bad_epochs))
        self.cooldown_counter.assign(select(stuck, self.cooldown, self.cooldown_counter - cooling))
        self._set_rate(select(stuck & (lr - lower > self.eps), lower, lr))


def _within(name: str, value: float, low: float, high: float = math.inf) -> float:
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")
    return value
