"""Every supported call against NumPy, finite differences, a loop and its compiled form."""

import ast
import contextlib
import itertools
import operator
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import tinygrad_bp as tb
from tests.closeness import assert_allclose
from tests.functions.calls import CALLS, COMPOSED, TRACEABLE, Call, names
from tinygrad_bp.core.dispatch import NUMPY
from tinygrad_bp.core.trees import leaves

SUPPORTED = NUMPY.keys() - {operator.getitem, operator.setitem}
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, 3, 1000, 1e30, 1e-30, np.inf, -np.inf, np.nan]


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, phases=[Phase.generate])


def sample(strategy, count):
    """Drawn once and shared, since drawing takes longer than most of the checks."""
    found = []

    @seeded(count)
    @given(strategy)
    def collect(example):
        found.append(example)

    collect()
    return found


SHAPES = sample(names(max_side=5), 10)
EMPTY = sample(names(min_side=0, max_side=2), 8)
SMALL = sample(names().filter(lambda drawn: 3 < drawn["x"].size + drawn["m"].size <= 16), 3)
LARGEST = max(SHAPES, key=lambda drawn: min(drawn[name].size for name in "xmavw"))


def assert_same(found, expected, tolerance):
    for pair in zip(leaves(found), leaves(expected), strict=True):
        assert_allclose(*map(np.asarray, pair), tolerance, tolerance)


def assert_as_numpy(call, arrays, tolerance=1e-12):
    try:
        expected = call(*arrays)
    except ZeroDivisionError:  # np.average reads its weights to refuse them; we give NaN
        return
    except (ValueError, IndexError):
        with pytest.raises((ValueError, IndexError)):
            call(*map(tb.Tensor, arrays))
    else:
        assert_same(call(*map(tb.Tensor, arrays)), expected, tolerance)


def mixed(call):
    """A scalar function that depends unevenly on all of a call's results."""

    def function(*arrays):
        results = [np.ravel(y) for y in leaves(call(*arrays)) if isinstance(y, tb.Tensor)]
        return sum(np.sum(y * np.cos(np.arange(y.size))) for y in results)

    return function


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", CALLS)
def test_values_and_dtypes_are_numpys(expression):
    for drawn in SHAPES:
        call = Call(expression, drawn)
        for dtype, tolerance in [(np.float64, 1e-12), (np.float32, 1e-4), (np.int64, 1e-12)]:
            assert_as_numpy(call, [x.astype(dtype) for x in call.arrays.values()], tolerance)


def numpy_has_empty_matrix_norms():
    try:
        return np.linalg.norm(np.empty((0, 0)), 1) == 0
    except ValueError:
        return False


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", [call for call in CALLS if "np.take(" not in call])
def test_empty_arrays(expression):
    if re.search(r"norm\(m, (1|2|np.inf),", expression) and not numpy_has_empty_matrix_norms():
        pytest.skip("this NumPy raises where later ones, and we, give 0")
    for drawn in EMPTY:
        call = Call(expression, drawn)
        assert_as_numpy(call, call.arrays.values())


# In NumPy's sums of products, what 0 * inf gives depends on the route that it takes.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "expression", [c for c in COMPOSED if not re.search("dot|inner|einsum", c)]
)
def test_zeros_ties_infinities_and_nan(expression):
    rng = np.random.default_rng(0)
    for drawn in SHAPES:
        call = Call(expression, drawn)
        assert_as_numpy(
            call, [np.array(rng.choice(SPECIAL, x.shape)) for x in call.arrays.values()]
        )


def separate_calls(expression):
    """Checked together, all of them would run again for each element of each one's result."""
    tree = ast.parse(expression, mode="eval").body
    return map(ast.unparse, tree.elts if isinstance(tree, ast.Tuple) else [tree])


@pytest.mark.parametrize("expression", CALLS)
def test_gradcheck_to_second_order(expression):
    for part, drawn in itertools.product(separate_calls(expression), SMALL):
        call = Call(part, drawn)
        if leaves(call(*call.arrays.values())):  # np.gradient along no axis gives nothing
            check = tb.gradcheck(call, *call.arrays.values(), order=2)
            assert check.ok, f"{call}: {check}"


def with_gradients(expression):
    """A function that gives a call's results and its gradients, and arrays to give it."""
    call = Call(expression, LARGEST)

    def step(*arrays):
        return call(*arrays), tb.grad(mixed(call), tuple(range(len(arrays))))(*arrays)

    return step, list(call.arrays.values())


@pytest.mark.parametrize("expression", TRACEABLE)
def test_compiled_values_and_gradients_are_eagers(expression):
    step, arrays = with_gradients(expression)
    compiled = tb.jit(step, backend="native")
    compiled(*arrays)
    others = [0.9 * x for x in arrays]  # so that no value can have been baked in
    assert_same(compiled(*others), step(*map(tb.Tensor, others)), 1e-11)
    assert compiled.backend == "native"


@pytest.mark.parametrize("expression", TRACEABLE)
def test_mapped_values_and_gradients_are_a_loops(expression):
    step, arrays = with_gradients(expression)
    positions = range(len(arrays))
    first = list(map(tb.Tensor, arrays))
    first_results = leaves(step(*first))
    for mapped in {tuple(positions), *((i,) for i in positions)}:
        second = [tb.Tensor(0.9 * x if i in mapped else x) for i, x in enumerate(arrays)]
        columns = zip(first, second, strict=True)
        stacks = [np.stack(xs) if i in mapped else xs[0] for i, xs in enumerate(columns)]
        found = tb.vmap(step, tuple(0 if i in mapped else None for i in positions))(*stacks)
        results = zip(first_results, leaves(step(*second)), strict=True)
        assert_same(found, [np.stack(ys) for ys in results], 1e-11)


def after_updates(call, arrays, updated):
    """The arguments and the results, once some of them have been updated in place."""
    results = [y for y in leaves(call(*arrays)) if hasattr(y, "dtype") and y.dtype.kind == "f"]
    for i in range(len(results if updated == "results" else arrays)):
        (results if updated == "results" else arrays)[i] += 1
    return [*arrays, *results]


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("updated", ["arguments", "results"])
@pytest.mark.parametrize("expression", [call for call in CALLS if "atleast" not in call])
def test_an_update_reaches_what_it_does_in_numpy_or_raises(expression, updated):
    for drawn in SHAPES[:5]:
        call = Call(expression, drawn)
        try:
            expected = after_updates(call, [x.copy() for x in call.arrays.values()], updated)
        except (ValueError, DeprecationWarning):  # NumPy's view is read-only
            continue
        may_share = re.search("reshape|ravel|diag", expression) or any(
            np.shares_memory(x, y) for x, y in itertools.combinations(expected, 2)
        )
        try:
            tensors = after_updates(call, list(map(tb.Tensor, call.arrays.values())), updated)
        except RuntimeError:
            assert may_share
            continue
        for found, wanted in zip(tensors, expected, strict=True):
            with contextlib.suppress(RuntimeError) if may_share else contextlib.nullcontext():
                assert_same(found, wanted, 1e-9)


def called(text):
    names = re.findall(r"np\.([\w.]+)\(", text) + re.findall(r"written\(np\.([\w.]+)", text)
    return {eval(f"np.{name}") for name in names}


def test_every_supported_call_has_an_expression():
    assert not SUPPORTED - called(" ".join(CALLS))


def test_the_manual_lists_exactly_the_supported_calls():
    page = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text(encoding="utf-8")
    table = page.split("## Supported calls")[1].split("\n## ")[0]
    rows = [line for line in table.splitlines() if line.startswith("|")]
    assert {eval(f"np.{name}") for name in re.findall(r"`(.+?)`", " ".join(rows))} == SUPPORTED
