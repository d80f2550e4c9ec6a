"""Compiling random programs for other systems, to see which symbols their code needs there.

LLVM calls routines of its own choosing, such as a stack probe, and a symbol that the system lacks
is a crash. `python -m scripts.fuzz.platforms` lists them.
"""

from collections.abc import Iterable
from typing import Any
from unittest import mock

import click
import lief
import numpy as np
from llvmlite import binding

import tinygrad_bp as tb
from tinygrad_bp.native import executable, machine, runtime
from tinygrad_bp.native.llvm_ir import Module
from tinygrad_bp.native.machine import Target

from .compare import check
from .rig import always_shared

_WINDOWS = "x86_64-pc-windows-msvc-elf"  # llvmlite's JIT makes ELF there too
PLATFORMS = {
    "Windows x64": Target(_WINDOWS, "haswell", "+sse2,+avx", 2),
    "Windows x64 with no AVX": Target(_WINDOWS, "x86-64", "+sse2", 2),
    "Apple silicon": Target("arm64-apple-macosx12.0.0", "apple-m1", "", 2),
    "Linux aarch64": Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 2),
}

_MATH = "sin cos tan sinh cosh asin acos atan asinh acosh atanh pow fmod floor rint"
_ISO_C = {"memcpy", "memset", *(name + size for name in _MATH.split() for size in ("", "f"))}


def exported(target: Target) -> set[str]:
    """What every Python process has loaded there."""
    return _ISO_C | {"__chkstk"} if "windows" in target.triple else _ISO_C


def undefined_symbols(module: Module, target: Target) -> set[str]:
    parsed, target_machine = machine.prepared(binding, module, target)
    binary: Any = lief.parse(list(target_machine.emit_object(parsed)))
    if isinstance(binary, lief.ELF.Binary):
        return {str(symbol.name) for symbol in binary.symbols if symbol.name and not symbol.shndx}
    undefined = lief.MachO.Symbol.TYPE.UNDEFINED
    return {symbol.name.removeprefix("_") for symbol in binary.symbols if symbol.type == undefined}


def _run_what_is_rare() -> None:
    """Every call of the C library in both dtypes, calls back to Python, and the loop of `fit`."""

    def rare(x: Any) -> list:
        waves = [np.sin(x) + np.cos(x), np.tan(x), np.sinh(x), np.cosh(x)]
        inverses = [f(x) for f in (np.arcsin, np.arccos, np.arctan)]
        inverses += [f(x) for f in (np.arcsinh, np.arccosh, np.arctanh)]
        matrices = [np.linalg.inv(x), np.linalg.det(x), np.linalg.eigvalsh(x)]
        halved = tb.while_loop(lambda y: y.sum() > 1, lambda y: y / 2, x)
        return [*waves, *inverses, *matrices, halved, x**x, x % 0.3, x // 0.3, np.floor(x)]

    for dtype in np.float64, np.float32, np.float64:  # a first call imports, and so is eager
        x = np.random.default_rng(0).random((20, 20), dtype)
        with np.errstate(all="ignore"):
            tb.jit(rare, backend="native")(x)
    model, rows = tb.nn.MLP([500, 40, 1], "tanh", seed=0), np.ones((600, 500))
    options: dict[str, Any] = {"epochs": 2, "batch_size": 256, "backend": "native"}
    optimizer = tb.optim.Adam(model.parameters())
    tb.fit(model, rows, rows[:, :1], loss=tb.nn.mse_loss, optimizer=optimizer, **options)


def routines_of(seeds: Iterable[int]) -> list[tuple]:
    """All that the fuzzer compiles for these seeds, and what it seldom draws."""
    found, build = [], runtime.Program.__init__

    def note_and_build(program: Any, routines: Any, *args: Any) -> None:
        found.append(tuple(routines))
        build(program, routines, *args)

    with mock.patch.object(runtime.Program, "__init__", note_and_build):
        _run_what_is_rare()
        for seed in seeds:
            check(seed)
    return found


def symbols_needed(programs: Iterable[tuple], target: Target) -> set[str]:
    needed: set[str] = set()

    def cross_compile(module: Module, target: Target, names: list[str]) -> Any:
        needed.update(undefined_symbols(module, target))
        return mock.Mock()

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    with mock.patch.object(machine, "MachineCode", cross_compile), always_shared():
        for routines in programs:
            executable.Executable(routines, target)
    return needed


@click.command()
@click.option("--count", default=300, help="How many of the fuzzer's seeds to compile.")
def main(count: int) -> None:
    programs, is_sound = routines_of(range(count)), True
    for name, target in PLATFORMS.items():
        needed = symbols_needed(programs, target)
        click.echo(f"{name}: {len(programs)} programs need {' '.join(sorted(needed))}")
        if missing := needed - exported(target):
            click.echo(f"  of which the system lacks {' '.join(sorted(missing))}")
            is_sound = False
    raise SystemExit(not is_sound)


if __name__ == "__main__":
    main()
