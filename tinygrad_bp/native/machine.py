"""The processor to compile for, and LLVM, which does the compiling."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from .ir import Module
from .schedule import NoNativeForm

_LLVM_LOCK = threading.RLock()  # its global context is not safe to share


class Target(NamedTuple):
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    cores: int


@functools.cache
def _llvm() -> Any:
    try:
        from llvmlite import binding
    except ImportError as error:
        raise NoNativeForm("llvmlite is not installed") from error
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def host() -> Target:
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some systems
        features = ""
    has = features.split(",")
    vector_bytes = 64 if "+avx512f" in has else 32 if "+avx" in has else 16
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    registers = 32 if vector_bytes == 64 or is_arm else 16
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Target(llvm.get_host_cpu_name(), features, vector_bytes, registers, cores or 1)


class MachineCode:
    """A compiled module. Its functions are valid for as long as this object lives."""

    def __init__(self, module: Module, target: Target) -> None:
        llvm = _llvm()
        with _LLVM_LOCK:
            machine = llvm.Target.from_default_triple().create_target_machine(
                cpu=target.cpu, features=target.features, opt=1, jit=True
            )
            parsed = llvm.parse_assembly(str(module))
            parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
            # The IR is already as we want it, so it goes straight to the code generator.
            self._engine = llvm.create_mcjit_compiler(parsed, machine)
            for name in module.declarations:
                # MCJIT would let a missing symbol through, and crash at the call.
                if not name.startswith("llvm.") and not llvm.address_of_symbol(name):
                    raise NoNativeForm(f"this system's C library has no {name}")
            self._engine.finalize_object()

    def function(self, name: str, arguments: int) -> Callable[..., int]:
        """A function of addresses and integers, which runs without the GIL."""
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * arguments)
        with _LLVM_LOCK:
            return signature(self._engine.get_function_address(name))
