"""The four rates of a predator and its prey, fitted through an ODE solver to synthetic counts.

prey' = prey (a - b predators) and predators' = predators (c prey - d), after Lotka and Volterra.
"""

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn, optim

RATES, START = np.array([1.1, 0.6, 0.4, 0.9]), np.array([3.0, 1.0])
STEPS, STEP_SIZE = 200, 0.04


class Populations(nn.Module):
    def __init__(self, rates: np.ndarray) -> None:
        self.log_rates = nn.Parameter(np.log(rates))

    def forward(self, start: tb.Tensor | np.ndarray) -> tb.Tensor:
        """Both populations after each step of the classical Runge-Kutta method."""
        a, b, c, d = self.log_rates.exp()

        def slope(state: tb.Tensor) -> tb.Tensor:
            prey, predators = state
            return state * np.stack([a - b * predators, c * prey - d])

        def advance(state: tb.Tensor, _: None) -> tuple[tb.Tensor, tb.Tensor]:
            k1 = slope(state)
            k2 = slope(state + STEP_SIZE / 2 * k1)
            k3 = slope(state + STEP_SIZE / 2 * k2)
            k4 = slope(state + STEP_SIZE * k3)
            state = state + STEP_SIZE / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return state, state

        return tb.scan(advance, start, length=STEPS)[1]


def train(seed: int = 0) -> dict:
    noise = np.random.default_rng(seed).normal(0, 0.05, (STEPS, 2))
    log_counts = np.log(Populations(RATES)(START).numpy()) + noise
    model = Populations(np.full(4, 0.7))
    optimizer = optim.Adam(model.parameters(), lr=0.03, betas=(0.9, 0.99))

    @tb.jit
    def step() -> None:
        optimizer.zero_grad()
        nn.mse_loss(model(START).log(), log_counts).backward()
        optimizer.step()

    for _ in range(600):
        step()
    errors = abs(model.log_rates.exp() / RATES - 1)
    return {"backend": step.backend, "largest relative error": errors.max().item()}


if __name__ == "__main__":
    print(train())
