"""The start of every arena, through which machine code, its helper threads and Python talk."""

from .llvm_ir import BYTE, Function, Value

MOST_CORES = 4

# Where each field lies, in bytes.
STATUS = 0  # a byte, which is 0 unless a step has failed
CALLBACK = 8  # the address of the way back into Python
UNPOLLED_WORK = 16  # what `while` loops have done since Python last could take a signal
RUN_COUNT = 64  # of the starts and ends of runs, in a cache line of its own
MAILBOX_BYTES = 128  # two cache lines, and helper i has its own at i times this
HEADER_BYTES = MAILBOX_BYTES * MOST_CORES


def status(code: Function) -> Value:
    return code.load(code.offset("%arena", STATUS), BYTE)


def set_status(code: Function, value: Value) -> None:
    code.store(code.offset("%arena", STATUS), value)
