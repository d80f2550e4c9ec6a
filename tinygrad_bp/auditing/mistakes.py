"""The mistakes that the audit knows. Each can be applied to the true backward pass."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.primitives import sigmoid
from .mistake_tape import MistakeTape, SlopeRule
from .subject import Values


class Mistake(NamedTuple):
    verdict: str
    words: str
    gradient: Callable[[Any, str], np.ndarray]  # what a weight would get, at a Probe with a tape


def _logistic_slope(a: Any) -> Any:
    return a * (1 - a)


_NO_SLOPE: dict[str, SlopeRule] = dict.fromkeys(
    ["sigmoid", "tanh", "softmax", "other"], lambda z, a: 1.0
)
_WRONG_SLOPES: dict[str, dict[str, SlopeRule]] = {
    "is taken of the wrong value: of the output a, by a function that expects the input z, so the "
    "activation is applied twice. Pass it z": {
        "sigmoid": lambda z, a: _logistic_slope(sigmoid(a)),
        "tanh": lambda z, a: 1 - np.tanh(a) ** 2,
    },
    "is taken of the wrong value: of the input z, by a formula that expects the output a. Pass it "
    "the activated value": {
        "sigmoid": lambda z, a: _logistic_slope(z),
        "tanh": lambda z, a: 1 - z**2,
    },
    "belongs to another activation. It is a * (1 - a) for a sigmoid, 1 - a**2 for tanh, and z > 0 "
    "for ReLU": {
        "sigmoid": lambda z, a: 1 - a**2,
        "tanh": lambda z, a: _logistic_slope(a),
        "other": lambda z, a: _logistic_slope(a),
    },
    "is replaced by the activation's own value. Multiply by its derivative": dict.fromkeys(
        ["sigmoid", "tanh", "other"], lambda z, a: a
    ),
    "is applied twice. With cross-entropy, output - target already includes it": {
        "sigmoid": lambda z, a: _logistic_slope(a) ** 2,
        "tanh": lambda z, a: (1 - a**2) ** 2,
    },
    "is taken as a * (1 - a), but each output of a softmax depends on every input. Use "
    "a * (g - sum(g * a))": {"softmax": lambda z, a: _logistic_slope(a)},
}
_BIAS_SUMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "is summed over the wrong axis: over the units, not the rows": lambda d: d.sum(0),
    "is summed over the wrong axis: over both the rows and the units": (
        lambda d: np.full(len(d), d.sum())
    ),
    "comes from the first row alone": lambda d: d[:, 0],
    "comes from the last row alone": lambda d: d[:, -1],
}


def gradient_mistakes(tape: MistakeTape) -> Iterator[Mistake]:
    """Ways in which a gradient may be wrong at any rate, the simplest first."""
    words = "Its gradient is transposed. Swap the two factors of the product that gives it."
    yield Mistake("wrong", words, lambda probe, name: probe.tape.true[name].T)

    depths = sorted({tape.depths[node] for node in tape.activations})
    for layers in _subsets(depths):
        words = (
            f"Its gradient lacks the slope of the activation in {_listed(layers)}. Multiply the "
            "error there by the activation's derivative, and use that delta both for the layer's "
            "own update and for passing the error back."
        )
        yield Mistake("missing-derivative", words, _shared(_other_slope, layers, _NO_SLOPE))
    for (fault, rules), layers in itertools.product(_WRONG_SLOPES.items(), _subsets(depths)):
        kinds = {a.kind for node, a in tape.activations.items() if tape.depths[node] in layers}
        if kinds <= rules.keys():
            words = f"The slope of the activation in {_listed(layers)} {fault}."
            yield Mistake("wrong", words, _shared(_other_slope, layers, rules))

    squares = [name for name, weight in tape.point.items() if _is_square_matrix(weight)]
    for names in _subsets(squares):
        words = f"The error goes back through {', '.join(names)} without the transpose. Add it."
        yield Mistake("wrong", words, _shared(_untransposed, names))

    for fault, total in _BIAS_SUMS.items():
        words = f"This bias's gradient {fault}. Add up each unit's delta over the rows."
        yield Mistake("wrong", words, functools.partial(_bias_sum, total))


def order_mistakes(tape: MistakeTape, updated: Iterable[str]) -> Iterator[Mistake]:
    """Ways to use a weight after its update. Each gives what that adds to the true gradient."""
    layers = defaultdict(list)
    for name in filter(tape.multiplies, updated):
        layers[tape.distance_from_input(name)].append(name)
    for groups in _subsets([tuple(layers[d]) for d in sorted(layers, reverse=True)]):
        early = list(itertools.chain(*groups))
        words = (
            f"The error is passed back through {', '.join(early)} after the update, so it meets "
            "the new values. A small learning rate hides this. Compute every delta first, and "
            "update the weights afterwards."
        )
        yield Mistake("update-order", words, _shared(_updated_early, early))


def _is_square_matrix(weight: np.ndarray) -> bool:
    return weight.ndim == 2 and weight.shape[0] == weight.shape[1] and weight.size > 1


def _shared(backward: Callable[..., Values], *details: Any) -> Callable[[Any, str], np.ndarray]:
    """One faulty backward pass serves every weight."""
    cached = functools.cache(lambda probe: backward(probe, *details))
    return lambda probe, name: cached(probe)[name]


def _other_slope(probe: Any, layers: tuple, rules: dict[str, SlopeRule]) -> Values:
    return probe.tape.with_slope(layers, rules)


def _untransposed(probe: Any, names: tuple) -> Values:
    return probe.tape.with_weights({name: probe.tape.point[name].T for name in names})


def _updated_early(probe: Any, names: list[str]) -> Values:
    found = probe.tape.with_weights({name: probe.after[name] for name in names})
    return {name: found[name] - true for name, true in probe.tape.true.items()}


def _bias_sum(total: Callable[..., np.ndarray], probe: Any, name: str) -> np.ndarray:
    if probe.point[name].squeeze().ndim != 1:
        raise ValueError(f"{name} is not a bias")
    return total(probe.tape.deltas(name))


def _subsets(items: Sequence) -> Iterator[tuple]:
    """Smallest first. Of many items: each alone, and the runs that reach either end."""
    count = len(items)
    for size in range(1, count + 1):
        if count <= 4 or (size == 1 and count <= 16):
            yield from itertools.combinations(items, size)
        elif count <= 16 or size >= count - 1:
            yield from dict.fromkeys([tuple(items[:size]), tuple(items[-size:])])


def _listed(layers: tuple) -> str:
    noun = "layers" if len(layers) > 1 else "layer"
    return f"{noun} {', '.join(map(str, layers))} (counted from the input)"
