"""The processor to compile for, and LLVM, which does the compiling."""

import _thread
import atexit
import ctypes
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .kernels import NoNativeForm
from .llvm_ir import Module

T = TypeVar("T")

_OLDEST_LLVM = 20
_LLVM_LOCK = threading.RLock()  # its global context is not safe to share
# The engine behind each MachineCode. Only `_with_llvm` may dispose of one.
_ENGINES: dict[weakref.ref, Any] = {}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    cores: int

    @property
    def vector_bytes(self) -> int:
        has = self.features.split(",")
        return 64 if "+avx512f" in has else 32 if "+avx" in has else 16

    @property
    def registers(self) -> int:
        is_arm = self.triple.startswith(("aarch64", "arm64"))
        return 32 if self.vector_bytes == 64 or is_arm else 16


def _with_llvm(work: Callable[[Any], T]) -> T:
    """Call work(llvmlite.binding) on a thread of its own, which signal handlers never interrupt.

    llvmlite would turn Ctrl-C into other errors, or free twice what it was handing over.
    """
    outcome: queue.SimpleQueue = queue.SimpleQueue()

    def run() -> None:
        try:
            with _LLVM_LOCK:
                result: Any = work(_llvm())
        except BaseException as error:
            result = error
        outcome.put(result)

    try:
        if threading.current_thread() is threading.main_thread():
            _thread.start_new_thread(run, ())
        else:
            run()
        result = outcome.get()
    except KeyboardInterrupt:
        _wait_for_llvm()
        raise
    if isinstance(result, BaseException):
        raise result
    return result


@atexit.register
def _wait_for_llvm() -> None:
    with _LLVM_LOCK:
        pass


if hasattr(os, "register_at_fork"):  # a child must not get LLVM in the middle of another's work
    os.register_at_fork(
        before=_LLVM_LOCK.acquire,
        after_in_parent=_LLVM_LOCK.release,
        after_in_child=_LLVM_LOCK.release,
    )


@functools.cache
def _llvm() -> Any:
    try:
        from llvmlite import binding
    except (ImportError, OSError) as error:
        raise NoNativeForm(f"llvmlite cannot be loaded ({error})") from error
    if binding.llvm_version_info[0] < _OLDEST_LLVM:
        raise NoNativeForm("llvmlite is older than 0.45")
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def host() -> Target:
    return _with_llvm(_describe_host)


def _describe_host(llvm: Any) -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some systems
        features = ""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, cores or 1)


def _optimise(llvm: Any, parsed: Any, machine: Any, names: list[str]) -> None:
    """Only the named functions. The rest are as we want them, and would only take time."""
    if not names:
        return
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    inliner = llvm.create_new_module_pass_manager()
    inliner.add_always_inliner_pass()
    inliner.add_global_dead_code_eliminate_pass()
    inliner.run(parsed, builder)
    for name in names:
        builder.getFunctionPassManager().run(parsed.get_function(name), builder)


def prepared(llvm: Any, module: Module, target: Target) -> tuple[Any, Any]:
    """LLVM's own form of a module, and the target machine that makes its code."""
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=1, jit=True
    )
    parsed = llvm.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    _optimise(llvm, parsed, machine, [f.name for f in module.functions if f.is_optimised])
    return parsed, machine


class MachineCode:
    """A compiled module, with the addresses of the named functions."""

    def __init__(self, module: Module, target: Target, names: list[str]) -> None:
        self._addresses = _with_llvm(lambda llvm: self._compile(llvm, module, target, names))

    def _compile(self, llvm: Any, module: Module, target: Target, names: list[str]) -> dict:
        for owner in [owner for owner in _ENGINES if owner() is None]:
            _ENGINES.pop(owner).close()
        engine = llvm.create_mcjit_compiler(*prepared(llvm, module, target))
        _ENGINES[weakref.ref(self)] = engine
        for name in module.declarations:
            # MCJIT would let a missing symbol through, and crash at the call.
            if not name.startswith("llvm.") and not llvm.address_of_symbol(name):
                raise NoNativeForm(f"this system's C library has no {name}")
        engine.finalize_object()
        return {name: engine.get_function_address(name) for name in names}

    def function(self, name: str, integers: int, *others: Any) -> Callable[..., int]:
        """A function of addresses and integers, which runs without the GIL."""
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * integers, *others)
        function: Any = signature(self._addresses[name])
        function.code = self  # which must live as long
        return function
