"""The names in a piece of code, which bound what it can read and write."""

import dis
import functools
import re
from types import CodeType
from typing import NamedTuple

from ..core.trees import leaves

# Code that uses one of these may reach an attribute that it never names.
_REFLECTION = {"vars", "__dict__", "dir", "attrgetter", "methodcaller", "__getattribute__"}
_REFLECTION |= {"__reduce_ex__", "__getstate__", "__setattr__"}
_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
# What follows one of those where the name is spelled out, as in getattr(self.config, "scale", 1).
_SPELLED_OUT = re.compile(r"LOAD_\w+ (LOAD_ATTR )*LOAD_CONST (LOAD_\w+ )?(PRE)?CALL ")


class Mentions(NamedTuple):
    attributes: dict[str, int]  # each with a line that uses it, and best one that sets it
    variables: dict[str, int]  # likewise, those of the closure
    globals: dict[str, int]
    stored: set[str]
    imports: set[str]
    reflects: bool


@functools.lru_cache(4096)
def mentions_of(code: CodeType) -> Mentions:
    attributes: dict[str, int] = {}
    variables: dict[str, int] = {}
    global_names: dict[str, int] = {}
    stored, imports, reflects = set(), set(), False
    instructions = list(dis.get_instructions(code))
    for i, instruction in enumerate(instructions):
        operation, name = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        if operation == "LOAD_CONST":  # text may be given to getattr
            for word in _identifiers(name):
                attributes.setdefault(word, line)
            continue
        if operation == "IMPORT_NAME":
            imports.add(name)
            continue
        if operation.endswith(("_GLOBAL", "_NAME")):
            lines = global_names
        elif operation.endswith("_DEREF"):
            lines = variables
        elif instruction.opcode in dis.hasname:
            lines = attributes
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
    return Mentions(attributes, variables, global_names, stored, imports, reflects)


def _identifiers(constant: object) -> list[str]:
    texts = leaves(tuple(constant) if isinstance(constant, frozenset) else constant)
    words = [word for text in texts if isinstance(text, str) for word in text.split(".")]
    return [word for word in words if word.isidentifier()]
