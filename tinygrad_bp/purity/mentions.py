"""The names in a piece of code, which bound what it can read and write."""

import dis
import functools
import itertools
import re
import sys
from types import CodeType
from typing import NamedTuple

from ..core.trees import leaves

# Code that uses one of these may reach an attribute that it never names.
_REFLECTION = {"vars", "__dict__", "dir", "attrgetter", "methodcaller", "__getattribute__"}
_REFLECTION |= {"__reduce_ex__", "__getstate__", "__setattr__"}
_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
# What follows one of those where the name is spelled out, as in getattr(self.config, "scale", 1).
_SPELLED_OUT = re.compile(r"LOAD_\w+ (LOAD_ATTR )*LOAD_CONST (LOAD_\w+ )?(PRE)?CALL ")
_FORMAT_FIELD = re.compile(r"\{\w*\.([\w.]+)")


class Mentions(NamedTuple):
    attributes: dict[str, int]  # each with a line that uses it, and best one that sets it
    called: set[str]  # those of them that are only ever called, and so are no data
    words: set[str]  # in its strings
    variables: dict[str, int]  # likewise, those of the closure
    globals: dict[str, int]
    stored: set[str]
    imports: set[str]
    reflects: bool
    comparisons: set[str]  # such as == and `is`, with something other than a literal


@functools.lru_cache(4096)
def mentions_of(code: CodeType) -> Mentions:
    attributes: dict[str, int] = {}
    read: dict[str, int] = {}
    words: dict[str, int] = {}
    variables: dict[str, int] = {}
    global_names: dict[str, int] = {}
    stored, imports, reflects = set(), set(), False
    instructions = list(dis.get_instructions(code))
    for i, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        if operation == "LOAD_CONST":
            for text in _strings(name):
                words.update(dict.fromkeys(filter(str.isidentifier, text.split(".")), line))
                for field in _FORMAT_FIELD.findall(text):
                    read.update(dict.fromkeys(field.split("."), line))
            continue
        reflects = reflects or operation == "MATCH_CLASS"
        if operation == "IMPORT_NAME":
            imports.add(name)
            continue
        if operation.endswith(("_GLOBAL", "_NAME")):
            lines = global_names
        elif operation.endswith("_DEREF"):
            lines = variables
        elif instruction.opcode in dis.hasname:
            lines = attributes
            if not _is_method_call(instruction):
                read.setdefault(name, line)
        else:
            continue
        lines.setdefault(name, line)
        if operation.startswith("STORE"):
            lines[name] = line
            stored.add(name)
        if name in _BY_NAME:
            following = "".join(f"{later.opname} " for later in instructions[i + 1 : i + 10])
            reflects = reflects or not _SPELLED_OUT.match(following)
        reflects = reflects or name in _REFLECTION
    if not _BY_NAME.isdisjoint(global_names):
        read |= words
    called = attributes.keys() - read.keys()
    return Mentions(
        attributes=read | attributes,
        called=called,
        words=set(words),
        variables=variables,
        globals=global_names,
        stored=stored,
        imports=imports,
        reflects=reflects,
        comparisons=_comparisons(instructions),
    )


def _comparisons(instructions: list[dis.Instruction]) -> set[str]:
    return {
        "is" if test.opname == "IS_OP" else test.argval
        for operand, test in itertools.pairwise(instructions)
        if test.opname in ("IS_OP", "COMPARE_OP")
        and operand.opname not in ("LOAD_CONST", "LOAD_SMALL_INT")
    }


def _is_method_call(instruction: dis.Instruction) -> bool:
    if sys.version_info < (3, 12):
        return instruction.opname == "LOAD_METHOD"
    return instruction.opname == "LOAD_ATTR" and bool((instruction.arg or 0) & 1)


def _strings(constant: object) -> list[str]:
    items = leaves(tuple(constant) if isinstance(constant, frozenset) else constant)
    return [item for item in items if isinstance(item, str)]
