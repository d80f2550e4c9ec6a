"""Recurrent layers, which run a cell's step along a whole sequence with `scan`."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Shape, Tensor, as_constant, as_tensor
from ..transforms import scan
from .dense import linear, uniform_parameter
from .module import require_positive
from .randomness import Dropout, Seed, generator_for
from .recurrent_cells import NONLINEARITIES, checked_nonlinearity, gru_step, lstm_step, state_pair
from .sequences import SequenceLayer

State = tuple[Tensor, ...]  # the hidden state, and then an LSTM's cell
_MANY_ROWS = 8  # with which one step's product runs at full speed
_SMALL_WEIGHT = 1 << 15  # elements, which stay in the cache from step to step


class _Weights(NamedTuple):
    """Those of one layer in one direction, under PyTorch's names and in its order."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None


def _suffix(layer: int, reverse: bool) -> str:
    return f"_l{layer}_reverse" if reverse else f"_l{layer}"


class _Recurrent(SequenceLayer):
    """A stack of layers, each of which reads the sequence in one direction or in both."""

    _gates: int
    proj_size = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool | None = None,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        require_positive(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        if dropout is True:  # a flag, such as bidirectional, in the wrong position
            raise TypeError("dropout is a probability, not True; pass the flags by name")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        rng = generator_for(seed)
        for layer in range(num_layers):
            for name, shape in self._weight_shapes(layer):
                setattr(self, name, uniform_parameter(shape, hidden_size, rng, dtype))
        self.dropout = Dropout(dropout, seed=rng) if dropout else None
        if dropout and num_layers == 1:
            message = "dropout acts between recurrent layers, so it does nothing with num_layers=1"
            warnings.warn(message, stacklevel=2)

    def forward(self, x: Array, hx: Any = None) -> tuple[Tensor, Any]:
        output, (hidden,) = self._run(as_tensor(x), [hx])
        return output, hidden

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        raise NotImplementedError

    def _directions(self) -> list[bool]:
        return [False, True] if self.bidirectional else [False]

    def _output_size(self) -> int:
        return self.proj_size or self.hidden_size

    def _weight_shapes(self, layer: int) -> list[tuple[str, Shape]]:
        rows, outputs = self._gates * self.hidden_size, self._output_size()
        inputs = outputs * len(self._directions()) if layer else self.input_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, outputs)}
        if self.bias:
            shapes["bias_ih"] = shapes["bias_hh"] = (rows,)
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        return [
            (name + _suffix(layer, reverse), shape)
            for reverse in self._directions()
            for name, shape in shapes.items()
        ]

    def _weights(self, layer: int, reverse: bool) -> _Weights:
        suffix = _suffix(layer, reverse)
        found: list = [getattr(self, name + suffix, None) for name in _Weights._fields]
        return _Weights(*found)

    def _run(self, x: Tensor, given: Sequence[Array | None]) -> tuple[Tensor, State]:
        """The last layer's output at every step, and each layer's final states."""
        self._check_input(x)
        is_swapped = self._length_axis(x) == 1
        x = x.swapaxes(0, 1) if is_swapped else x
        starts = self._initial_states(x, given)
        ends: list[State] = []
        for layer in range(self.num_layers):
            if layer and self.dropout is not None:
                x = self.dropout(x)
            outputs = []
            for reverse in self._directions():
                start = tuple(part[len(ends)] for part in starts)
                end, output = self._run_direction(x, start, self._weights(layer, reverse), reverse)
                ends.append(end)
                outputs.append(output)
            x = as_tensor(np.concatenate(outputs, axis=-1)) if self.bidirectional else outputs[0]
        final = tuple(as_tensor(np.stack(parts)) for parts in zip(*ends, strict=True))
        return x.swapaxes(0, 1) if is_swapped else x, final

    def _run_direction(
        self, x: Tensor, start: State, weights: _Weights, reverse: bool
    ) -> tuple[State, Tensor]:
        def project(inputs: Tensor) -> Tensor:
            return linear(inputs, weights.weight_ih, weights.bias_ih)

        def step(state: State, inputs: Tensor) -> tuple[State, Tensor]:
            from_input = project(inputs) if projects_each_step else inputs
            from_hidden = linear(state[0], weights.weight_hh, weights.bias_hh)
            hidden, *rest = self._step(from_input, from_hidden, state)
            if weights.weight_hr is not None:
                hidden = linear(hidden, weights.weight_hr)
            return (hidden, *rest), hidden

        # One product can project all the steps. With few inputs, storing its result costs more.
        is_small = x.shape[-1] <= self.hidden_size and weights.weight_ih.size <= _SMALL_WEIGHT
        projects_each_step = is_small and x.ndim == 3 and x.shape[1] >= _MANY_ROWS
        dtype = np.promote_types(x.dtype, weights.weight_ih.dtype)
        start = tuple(part.astype(dtype) for part in start)  # scan keeps the dtype
        return scan(step, start, x if projects_each_step else project(x), reverse=reverse)

    def _check_input(self, x: Tensor) -> None:
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"this {type(self).__name__} takes ({self._leading_axes()}, {self.input_size}) or "
                f"(length, {self.input_size}), not {x.shape}"
            )
        self._check_length(x, "step")

    def _initial_states(self, x: Tensor, given: Sequence[Array | None]) -> list[Tensor]:
        """Each part of the first state, with a row for each layer and direction."""
        runs = self.num_layers * len(self._directions())
        sizes = {"hidden": self._output_size(), "cell": self.hidden_size}
        starts = []
        for (name, size), part in zip(sizes.items(), given, strict=False):
            shape = (runs, *x.shape[1:-1], size)
            start = as_constant(np.zeros, shape, x.dtype) if part is None else as_tensor(part)
            if start.shape != shape:
                raise ValueError(
                    f"this {type(self).__name__}'s {name} state must have shape {shape}, not "
                    f"{start.shape}. Its first axis is layers * directions, even with batch_first."
                )
            starts.append(start)
        return starts


class RNN(_Recurrent):
    """An Elman network. It takes and gives what a GRU does."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool | None = None,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        self.nonlinearity = checked_nonlinearity(nonlinearity)
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, seed=seed, dtype=dtype)

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        return (NONLINEARITIES[self.nonlinearity](from_input + from_hidden),)


class GRU(_Recurrent):
    """Give (output, hidden) for (length, rows, input_size) and an optional first hidden state.

    The output is (length, rows, directions * hidden_size), and a hidden state is
    (num_layers * directions, rows, hidden_size). For one sequence, leave out the rows.
    """

    _gates = 3

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        return (gru_step(from_input, from_hidden, state[0]),)


class LSTM(_Recurrent):
    """As a GRU, but the state is a pair: (hidden, cell).

    With `proj_size`, a matrix shrinks each hidden state, and so the output, to that size.
    """

    _gates = 4

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool | None = None,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        seed: Seed = None,
        dtype: Any = np.float64,
    ) -> None:
        if proj_size and not 0 < proj_size < hidden_size:
            raise ValueError(
                f"proj_size must lie from 0 to below hidden_size={hidden_size}, not at {proj_size}"
            )
        self.proj_size = proj_size
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, seed=seed, dtype=dtype)

    def forward(self, x: Array, hx: tuple[Array, Array] | None = None) -> tuple[Tensor, State]:
        return self._run(as_tensor(x), state_pair(hx))

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        return lstm_step(from_input, from_hidden, state[1])
