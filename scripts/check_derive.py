"""Compare the modules that tb.derive writes with backward, on inputs that they have not seen.

    python -m scripts.check_derive --count 1000

The modules run in another process, which cannot import this package.
"""

import itertools
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import click
import numpy as np

import tinygrad_bp as tb
from tinygrad_bp.core import primitives as ops

from .fuzz.programs import Program

TOLERANCE = 1e-10
Arrays = dict[str, np.ndarray]

_RUNNER = """
import pickle, sys, warnings
sys.modules["tinygrad_bp"] = sys.modules["scipy"] = None  # which makes importing them an error
warnings.simplefilter("ignore", RuntimeWarning)
results = []
for source, inputs in pickle.load(sys.stdin.buffer):
    try:
        exec(source, scope := {})
        results.append(scope["gradients"](**inputs))
    except Exception as error:
        results.append(repr(error))
pickle.dump(results, sys.stdout.buffer)
"""


class Trial(NamedTuple):
    """A module, fresh inputs for it, and what backward gives for those."""

    title: str
    source: str
    inputs: Arrays
    loss: np.ndarray
    gradients: Arrays
    unnamed: set[str]  # the inputs that the module asks for, besides the leaves


def trial(title: str, loss_of: Callable[[], tb.Tensor], leaves: dict, fresh: Arrays) -> Trial:
    """`loss_of` computes from the leaves, which are given their fresh values after `derive`."""
    derivation = tb.derive(loss_of())
    for name, value in fresh.items():
        leaves[name].assign(value)
        leaves[name].grad = None
    inputs = {name: leaf.numpy() for name, leaf in leaves.items() if name in derivation.shapes}
    loss = loss_of()
    if unnamed := derivation.shapes.keys() - inputs.keys():
        known = tb.derive(loss).values
        inputs |= {name: known[name] for name in unnamed & known.keys()}
    loss.backward()
    found = {name: leaf.grad.numpy() for name, leaf in leaves.items() if leaf.grad is not None}
    return Trial(title, derivation.source, inputs, loss.numpy(), found, unnamed)


def errors(trials: Iterable[Trial]) -> dict[str, float | str]:
    """Each module's largest error as a share of the largest value, or else what it raised."""
    trials = list(trials)
    jobs = pickle.dumps([(each.source, each.inputs) for each in trials])
    output = subprocess.check_output([sys.executable, "-I", "-c", _RUNNER], input=jobs)
    return {
        each.title: result if isinstance(result, str) else _error(each, *result)
        for each, result in zip(trials, pickle.loads(output), strict=True)
    }


def _error(expected: Trial, loss: np.ndarray, gradients: Arrays) -> float | str:
    worst = 0.0
    pairs = [(loss, expected.loss)]
    pairs += [(gradients.get(name), value) for name, value in expected.gradients.items()]  # type: ignore[misc]
    for actual, wanted in pairs:
        if actual is None or np.shape(actual) != wanted.shape:
            return f"shape {np.shape(actual)} in place of {wanted.shape}"
        # Where backward gives NaN for 0 * inf, a formula in which the two cancel gives a number.
        known = np.isfinite(wanted)
        gap = np.nan_to_num(np.abs(np.asarray(actual)[known] - wanted[known]), nan=np.inf)
        worst = max(worst, gap.max(initial=0) / np.abs(wanted[known]).max(initial=1))
    return worst


def random_loss(seed: int, dtype: Any = np.float64) -> tuple[Callable, dict, Arrays] | None:
    """A random program's loss, its leaves and fresh values. None if it is not of this dtype."""
    program, rng = Program(seed), np.random.default_rng([seed, 3])
    floats = [item for item in program.items if item.value.dtype.kind == "f"]
    # A random draw is an input of the module, and so would not follow the fresh inputs.
    draws = any(item.op is ops.threefry for item in program.calls)
    if draws or min(item.value.dtype for item in floats) != dtype:
        return None
    leaves = {
        f"x{i}": tb.Tensor(x.value, x.value.dtype.kind == "f" and (i == 0 or rng.random() < 0.7))
        for i, x in enumerate(program.inputs)
    }
    for name, leaf in leaves.items():
        leaf.name = name
    outputs = [item for item in program.outputs if item.value.dtype.kind == "f"]
    weights = [
        tb.Tensor(rng.integers(1, 4, y.value.shape), dtype=y.value.dtype, name=f"w{i}")
        for i, y in enumerate(outputs)
    ]
    inputs = list(leaves.values())
    values: dict = {}  # which live on, in case the module asks for one

    def loss_of() -> Any:
        values.update(program.run(inputs))
        return sum(np.sum(values[id(y)] * w) for y, w in zip(outputs, weights, strict=True))

    # Whole numbers meet at kinks and ties, and others do not.
    noise = rng.choice([0, 0.5])
    fresh = {}
    for name, x in zip(leaves, program.inputs, strict=True):
        value = rng.permutation(x.value.ravel()).reshape(x.value.shape)
        is_float = value.dtype.kind == "f"
        fresh[name] = value + rng.uniform(-noise, noise, value.shape) if is_float else value
    leaves |= {str(w.name): w for w in weights}
    return (loss_of, leaves, fresh) if getattr(loss_of(), "requires_grad", False) else None


def random_trials(first: int, dtype: Any = np.float64) -> Iterator[Trial]:
    for seed in itertools.count(first):
        with np.errstate(all="ignore"):
            case = random_loss(seed, dtype)
            made = case and trial(f"seed {seed}", *case)
        if made:
            yield made


@click.command()
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", default=1000, help="How many programs to check.")
def main(first: int, count: int) -> None:
    trials = list(itertools.islice(random_trials(first), count))
    found = errors(trials)
    failed = {title: e for title, e in found.items() if isinstance(e, str) or e > TOLERANCE}
    for title, error in failed.items():
        click.echo(f"{title}: {error}")
    largest = max((e for e in found.values() if not isinstance(e, str)), default=0)
    click.echo(f"{count} programs, {len(failed)} failed; the largest error is {largest:.1e}")
    asking = sum(bool(each.unnamed) for each in trials)
    click.echo(f"{asking} asked for a value that was computed off the tape")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
