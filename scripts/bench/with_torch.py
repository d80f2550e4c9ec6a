"""The workloads as a plain eager loop in PyTorch."""

import functools
from typing import Any

import torch

from .workloads import Runner, Workload, each_batch


def prepare(work: Workload, mode: str) -> Runner:
    weights = [torch.tensor(array, requires_grad=True) for array in work.weights()]
    makers: dict[str, Any] = {
        "sgd": torch.optim.SGD,
        "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
        "adam": torch.optim.Adam,
    }
    optimizer = makers[work.optimizer](weights, work.lr, fused=True)
    activate = getattr(torch, work.activation)

    def loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if work.loss == "pinn":
            x = x.detach().requires_grad_()
        output = work.unrolled(weights, x, activate)
        for _ in range(2 * (work.loss == "pinn")):
            (output,) = torch.autograd.grad(output.sum(), x, create_graph=True)
        if work.loss == "cross-entropy":
            return torch.nn.functional.cross_entropy(output, y)
        if work.loss == "half squares":
            return 0.5 * ((output - y) ** 2).sum()
        return torch.nn.functional.mse_loss(output, y)

    def step(x: torch.Tensor, y: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss(x, y).backward()
        optimizer.step()

    return each_batch(work.batches(torch.tensor), step), lambda: [
        w.detach().numpy() for w in weights
    ]
