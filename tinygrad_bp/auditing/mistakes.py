"""The mistakes that the audit knows. Each can be applied to the true backward pass."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.primitives import sigmoid
from ..core.tape import Node
from .mistake_tape import MOST_STEPS, MistakeTape, SlopeRule
from .subject import Values
from .tape_structure import Layer

Gradient = Callable[[Any, str], np.ndarray]  # what a weight would get, at a Probe with a tape


class Mistake(NamedTuple):
    verdict: str
    words: str
    gradient: Gradient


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
_TRUE_SLOPES: dict[str, SlopeRule] = {
    "sigmoid": lambda z, a: _logistic_slope(a),
    "tanh": lambda z, a: 1 - a**2,
}
_BIAS_SUMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "over the units, not the rows": lambda d: d.sum(0),
    "over both the rows and the units": lambda d: np.full(len(d), d.sum()),
}
_WAYS_IN_TIME = {
    ("hidden", "gated"): "",
    ("hidden",): " through the recurrent weights",
    ("gated",): " through the gated state",
}
_USUAL_LOSSES: dict[str, Callable[[MistakeTape], Values]] = {
    "cross-entropy": MistakeTape.of_cross_entropy,
    "squared error": lambda tape: (
        tape.of_residuals(np.positive) if tape.residuals else tape.of_squares_for_cross_entropy()
    ),
    "absolute error": lambda tape: tape.of_residuals(np.sign),
}


def gradient_mistakes(tape: MistakeTape) -> Iterator[Mistake]:
    """Ways in which a gradient may be wrong at any rate, the simplest first."""
    words = "Its gradient is transposed. Swap the two factors of the product that gives it."
    yield Mistake("wrong", words, lambda probe, name: probe.tape.true[name].T)
    yield from _slope_mistakes(tape)
    yield from _dropout_mistakes(tape)
    yield from _time_mistakes(tape)

    squares = [name for name, weight in tape.point.items() if _is_square_matrix(weight)]
    for names in _subsets(squares):
        words = f"The error goes back through {', '.join(names)} without the transpose. Add it."
        yield Mistake("wrong", words, _on_tape(MistakeTape.untransposed, names))

    for fault, total in _BIAS_SUMS.items():
        words = (
            f"This bias's gradient is summed over the wrong axis: {fault}. Add up each unit's "
            "delta over the rows."
        )
        yield Mistake("wrong", words, functools.partial(_bias_sum, total))

    numbers = [node for node in tape.activations if not node.shape]
    for layers in _subsets(_layers(tape, numbers)):
        words = (
            f"The error at {_listed(layers)} comes from the last unit above it alone, as when a "
            "loop has = in place of +=. Add up what all the units pass back."
        )
        yield Mistake("wrong", words, _on_tape(MistakeTape.from_last_units, layers))

    # A weight that recurs just once is more likely tied between two layers.
    term = {0: "row", 2: "use"}.get(tape.duration, "time step")
    for (end, which), axis in itertools.product([(-1, "last"), (0, "first")], [None, 0, -1]):
        words = (
            f"Its gradient comes from the {which} {term} alone, as when a loop has = in place of "
            f"+=. Add up the gradients of all the {term}s."
        )
        yield Mistake("wrong", words, functools.partial(_one_term, end, axis))


def _slope_mistakes(tape: MistakeTape) -> Iterator[Mistake]:
    choices = list(_subsets(_layers(tape, tape.activations)))
    for layers in choices:
        words = (
            f"Its gradient lacks the slope of {_listed(layers)}. Multiply the error there by the "
            "activation's derivative, and use that delta both for the layer's own update and for "
            "passing the error back."
        )
        gradient = _on_tape(MistakeTape.with_slopes, layers, _NO_SLOPE)
        yield Mistake("missing-derivative", words, gradient)
    for (fault, rules), layers in itertools.product(_WRONG_SLOPES.items(), choices):
        kinds = {a.kind for node, a in tape.activations.items() if tape.layers[node] in layers}
        if kinds <= rules.keys():
            words = f"The slope of {_listed(layers)} {fault}."
            yield Mistake("wrong", words, _on_tape(MistakeTape.with_slopes, layers, rules))


def _dropout_mistakes(tape: MistakeTape) -> Iterator[Mistake]:
    for layers in _subsets(_layers(tape, tape.dropouts)):
        unmasked = (
            f"The dropout mask on {_listed(layers)} is forgotten in the backward pass. Multiply "
            "the error by the same mask."
        )
        late = (
            f"The slope of {_listed(layers)} is taken after dropout has scaled it. Take it of the "
            "value before dropout."
        )
        both = f"{unmasked} {late}"
        planted = functools.partial(_on_tape, MistakeTape.with_dropout, layers)
        yield Mistake("wrong", unmasked, planted(unmasked=True, late_slopes={}))
        yield Mistake("wrong", late, planted(unmasked=False, late_slopes=_TRUE_SLOPES))
        yield Mistake("wrong", both, planted(unmasked=True, late_slopes=_TRUE_SLOPES))


def _time_mistakes(tape: MistakeTape) -> Iterator[Mistake]:
    for reach in range(1, min(tape.duration, MOST_STEPS) + 1):
        for ways, through in _WAYS_IN_TIME.items():
            if reach == 1:
                words = (
                    f"Backprop through time is missing{through}: no error goes back to an earlier "
                    "step. Add to each step's error what comes back from the next."
                )
            else:
                words = (
                    f"Backprop through time is cut short{through}: each error reaches only {reach} "
                    "steps, its own among them. The true gradient goes back to the first."
                )
            yield Mistake("wrong", words, _on_tape(MistakeTape.cut_in_time, ways, reach))


def other_losses() -> Iterator[Mistake]:
    """Usual losses that the user may have derived the update from. Their `words` name them."""
    for loss, backward in _USUAL_LOSSES.items():
        yield Mistake("wrong", loss, _on_tape(backward))


def order_mistakes(tape: MistakeTape, updated: Iterable[str]) -> Iterator[Mistake]:
    """Ways to use a weight after its update. Each gives what that adds to the true gradient."""
    layers = defaultdict(list)
    for name in filter(tape.multiplies, updated):
        layers[tape.distance_from_input(name)].append(name)
    parts = [tuple(layers[distance]) for distance in sorted(layers, reverse=True)]
    if sum(map(len, parts)) <= 4:  # few enough to try each by itself
        parts = [(name,) for name in itertools.chain(*parts)]
    for groups in _subsets(parts):
        early = list(itertools.chain(*groups))
        words = (
            f"The error is passed back through {', '.join(early)} after the update, so it meets "
            "the new values. A small learning rate hides this. Compute every delta first, and "
            "update the weights afterwards."
        )
        yield Mistake("update-order", words, _shared(functools.partial(_updated_early, early)))


def _is_square_matrix(weight: np.ndarray) -> bool:
    return weight.ndim == 2 and weight.shape[0] == weight.shape[1] and weight.size > 1


def _shared(backward: Callable[[Any], Values]) -> Gradient:
    """One faulty backward pass serves every weight."""
    cached = functools.cache(backward)
    return lambda probe, name: cached(probe)[name]


def _on_tape(backward: Callable[..., Values], *details: Any, **options: Any) -> Gradient:
    return _shared(lambda probe: backward(probe.tape, *details, **options))


def _one_term(end: int, axis: int | None, probe: Any, name: str) -> np.ndarray:
    return probe.tape.from_one_term(name, end, axis)


def _updated_early(names: list[str], probe: Any) -> Values:
    found = probe.tape.with_weights({name: probe.after[name] for name in names})
    return {name: found[name] - true for name, true in probe.tape.true.items()}


def _bias_sum(total: Callable[..., np.ndarray], probe: Any, name: str) -> np.ndarray:
    if probe.point[name].squeeze().ndim != 1:
        raise ValueError(f"{name} is not a bias")
    return total(probe.tape.deltas(name))


def _layers(tape: MistakeTape, activations: Iterable[Node]) -> list[Layer]:
    """From the input onwards."""
    nodes = sorted(activations, key=tape.depths.__getitem__)
    return list(dict.fromkeys(tape.layers[node] for node in nodes))


def _subsets(items: Sequence) -> Iterator[tuple]:
    """Smallest first. Of many items: each alone, and the runs that reach either end."""
    count = len(items)
    for size in range(1, count + 1):
        if count <= 4 or (size == 1 and count <= 16):
            yield from itertools.combinations(items, size)
        elif count <= 16 or size >= count - 1:
            yield from dict.fromkeys([tuple(items[:size]), tuple(items[-size:])])


def _listed(layers: tuple) -> str:
    if isinstance(layers[0], str):
        return ", and ".join(layers)
    noun = "layers" if len(layers) > 1 else "layer"
    return f"the activation in {noun} {', '.join(map(str, layers))} (counted from the input)"
