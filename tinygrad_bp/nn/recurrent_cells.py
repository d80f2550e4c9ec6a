"""One step of a recurrent network: as a function of its two linear maps, and as a layer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, Tensor, as_constant, as_tensor
from .activations import relu, tanh
from .dense import linear, uniform_parameter
from .module import Module, require_positive
from .randomness import Seed, generator_for

NONLINEARITIES: dict[str, Callable[[Array], Tensor]] = {"tanh": tanh, "relu": relu}


def checked_nonlinearity(name: str) -> str:
    if name not in NONLINEARITIES:
        raise ValueError(f"nonlinearity is 'tanh' or 'relu', not {name!r}")
    return name


def gru_step(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> Tensor:
    x_reset, x_update, x_new = _split(from_input, 3)
    h_reset, h_update, h_new = _split(from_hidden, 3)
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return new + (x_update + h_update).sigmoid() * (hidden - new)


def lstm_step(from_input: Tensor, from_hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, candidate, output_gate = _split(from_input + from_hidden, 4)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def _split(gates: Tensor, count: int) -> list[Tensor]:
    size = gates.shape[-1] // count
    return [gates[..., i * size : (i + 1) * size] for i in range(count)]


def state_pair(hx: tuple[Array, Array] | None) -> tuple[Array | None, Array | None]:
    if hx is None:
        return None, None
    if not isinstance(hx, tuple | list) or len(hx) != 2:
        raise TypeError("an LSTM's state is a pair: (hidden, cell)")
    return hx


class _Cell(Module):
    """The weights of a cell's gates lie one above the other."""

    _gates: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size
        rng, rows = generator_for(seed), self._gates * hidden_size
        self.weight_ih = uniform_parameter((rows, input_size), hidden_size, rng, dtype)
        self.weight_hh = uniform_parameter((rows, hidden_size), hidden_size, rng, dtype)
        self.bias_ih = uniform_parameter((rows,), hidden_size, rng, dtype) if bias else None
        self.bias_hh = uniform_parameter((rows,), hidden_size, rng, dtype) if bias else None

    def _state(self, x: Tensor, given: Array | None) -> Tensor:
        shape = (*x.shape[:-1], self.hidden_size)
        dtype = self.weight_hh.dtype
        state = as_constant(np.zeros, shape, dtype) if given is None else as_tensor(given)
        if x.ndim not in (1, 2) or x.shape[-1] != self.input_size or state.shape != shape:
            raise ValueError(
                f"this {type(self).__name__} takes one step of shape (rows, {self.input_size}) "
                f"and a state of (rows, {self.hidden_size}), not {x.shape} and {state.shape}"
            )
        return state

    def _linear_maps(self, x: Array, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return linear(x, self.weight_ih, self.bias_ih), linear(hidden, self.weight_hh, self.bias_hh)


class RNNCell(_Cell):
    """Give the next hidden state of an Elman network. The last one defaults to zeros."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, seed=seed, dtype=dtype)
        self.nonlinearity = checked_nonlinearity(nonlinearity)

    def forward(self, x: Array, hx: Array | None = None) -> Tensor:
        from_input, from_hidden = self._linear_maps(x, self._state(as_tensor(x), hx))
        return NONLINEARITIES[self.nonlinearity](from_input + from_hidden)


class GRUCell(_Cell):
    """Give the next hidden state from an input and the last one, which defaults to zeros."""

    _gates = 3

    def forward(self, x: Array, hx: Array | None = None) -> Tensor:
        hidden = self._state(as_tensor(x), hx)
        return gru_step(*self._linear_maps(x, hidden), hidden)


class LSTMCell(_Cell):
    """Give the next (hidden, cell) from an input and the last pair, which defaults to zeros."""

    _gates = 4

    def forward(self, x: Array, hx: tuple[Array, Array] | None = None) -> tuple[Tensor, Tensor]:
        hidden, cell = (self._state(as_tensor(x), part) for part in state_pair(hx))
        return lstm_step(*self._linear_maps(x, hidden), cell)
