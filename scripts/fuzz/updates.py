"""Random NumPy programs that update arrays and their views in place, as Tensors must too."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

import tinygrad_bp as tb

from .rig import targets, watched

_SLICES = [
    "{x}[{basic}]",
    "np.flip({x})",
    "np.array_split({x}, 2)[0]",
]
_SLICES += ["{x}[-(x.sum() > 0.5).sum()]"]  # by a computed index
_RESHAPES = ["{x}.T", "{x}.reshape(-1)", "{x}.ravel()", "np.squeeze({x})", "np.diagonal({x})"]
_COPIES = ["{x}.copy()", "{x} * 1", "{x}.flatten()", "{x}[{key}]", "{x}.sum()", "np.tile({x}, 1)"]
_UPDATES = [
    *["{x}[{key}] = {value}", "{x}[{key}] = {x}[{key}] * {value}", "{x}[{key}] += {value}"],
    *["{x} += {value}", "{x} -= {value}", "{x} *= {value}", "{x}[{basic}][{basic}] = {value}"],
    *["{x}[{x} > 0.5] = np.sum({value})", "{x}[1:] = {x}[:-1]"],
    *["{x}[..., [0, -1]] = {value}", "{x}[:, [0, -1]] = {x}[:, [-1, 0]]"],
    # NumPy's own crashes on some other keys.
    "np.add.at({x}, [0, -1, 0], {x}[[-1, 0, 0]] * {value})",
]


class Updates:
    """`run(x)` gives some of the program's variables."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.start = rng.integers(-3, 4, rng.integers(2, 6, rng.integers(2, 4))).astype(float)
        self.has_reshapes = bool(rng.random() < 0.4)
        self.lines = ["v0 = x * 1"]
        self._names = ["v0"]
        self._space = self._replayed()
        definitions = [*_SLICES * 2, *_COPIES, *_RESHAPES * self.has_reshapes, "{x}"]
        length = rng.integers(4, 14)
        while len(self.lines) < length:
            if rng.random() < 0.5:
                self._try(self._pick(_UPDATES))
            elif self._try(f"v{len(self._names)} = {self._pick(definitions)}"):
                self._names.append(f"v{len(self._names)}")
        results = [name for name in self._names if rng.random() < 0.6 or name == self._names[-1]]
        self.text = "\n    ".join(["def run(x):", *self.lines, f"return [{', '.join(results)}]"])
        space = {"np": np}
        exec(self.text, space)
        self.run: Any = space["run"]

    def _pick(self, options: list) -> Any:
        return options[self._rng.integers(len(options))]

    def _replayed(self, sign: int = 1) -> dict:
        space = {"np": np, "x": sign * self.start}
        exec("\n".join(self.lines), space)
        return space

    def _try(self, template: str) -> bool:
        """Add a line, unless NumPy refuses it or its numbers grow too large to be exact."""
        x, other = self._pick(self._names), self._pick(self._names)
        shape = np.shape(self._space[x])
        part = f"{other}[{self._key(np.shape(self._space[other]), False)}]"
        value = self._pick(["2", "-1.0", other, other, part, part, f"{other}.sum()"])
        keys = {"basic": self._key(shape, False), "key": self._key(shape, True)}
        self.lines.append(template.format(x=x, value=value, **keys))
        with contextlib.suppress(IndexError, TypeError, ValueError):
            self._replayed(-1)  # which is the first call's argument
            space = self._replayed()
            if all(np.abs(space[name]).max(initial=0) < 1e4 for name in self._names):
                self._space = space
                return True
        self.lines.pop()
        return False

    def _key(self, shape: tuple, has_arrays: bool) -> str:
        def entry(n: int) -> str:
            i, j, k = self._rng.integers(-n, max(n, 1), 3).tolist()
            arrays = [f"[{i}, {j}, {i}]", f"np.array([[{j}], [{k}]])", f"np.arange({n}) % 2 == 0"]
            basic = [":", f"{i}", f"{i}:", f"{i}:{j}", "::-1", "::2"]
            return self._pick(basic + arrays * has_arrays)

        entries = [entry(n) for n in shape[: self._rng.integers(1, 4)]]
        if not entries or self._rng.random() < 0.2:
            entries.insert(self._rng.integers(len(entries) + 1), self._pick(["None", "..."]))
        return ", ".join(entries)


def check_updates(rng: np.random.Generator) -> bool:
    """Raise unless each back end gives NumPy's values and slope. False means a refusal."""
    program = Updates(rng)
    start, line = program.start, rng.normal(size=program.start.shape)
    expected = program.run(start)
    weights = [rng.normal(size=np.shape(y)) for y in expected]

    def total(x: Any) -> tuple:
        results = program.run(x)
        return sum(np.sum(y * w) for y, w in zip(results, weights, strict=True)), results

    def later_call(backend: str) -> Callable[[], Any]:
        compiled = tb.jit(tb.grad(total, has_aux=True), backend=backend)
        return lambda: (compiled(-start), compiled(start))[1]

    ahead, behind = (total(start + h * line)[0] for h in (1e-6, -1e-6))
    slope = (ahead - behind) / 2e-6
    try:
        forward = tb.jvp(lambda x: total(x)[0], (start,), (line,))[1].item()
    except RuntimeError as error:
        if program.has_reshapes and "updated in place" in str(error):
            return False
        raise
    with watched(targets()["host"], int(rng.integers(1, 3)), bool(rng.integers(2))):
        native = later_call("native")()
    for gradient, results in later_call("eager")(), later_call("numpy")(), native:
        for found, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(found.numpy(), wanted, program.text, strict=True)
        np.testing.assert_allclose(np.sum(gradient.numpy() * line), forward, 1e-9, 1e-9)
    np.testing.assert_allclose(forward, slope, 1e-5, 1e-4, err_msg=program.text)
    return True
