"""Formulas for one row of a table, and how each export spells them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MAX_WRITTEN = 1_000_000  # weights, in a format that spells each one out


class Spelling(NamedTuple):
    text: str
    sheet: str
    onnx: str


# By the primitives' names. A comparison gives 1 or 0. The text is also valid Python.
SPELLINGS = {
    "add": Spelling("{} + {}", "{}+{}", "Add"),
    "subtract": Spelling("{} - {}", "{}-{}", "Sub"),
    "multiply": Spelling("{} * {}", "{}*{}", "Mul"),
    "divide": Spelling("{} / {}", "{}/{}", "Div"),
    "power": Spelling("{} ** {}", "{}^{}", "Pow"),
    "negative": Spelling("-{}", "-{}", "Neg"),
    "less": Spelling("{} < {}", "1*({}<{})", "Less"),
    "less_equal": Spelling("{} <= {}", "1*({}<={})", "LessOrEqual"),
    "greater": Spelling("{} > {}", "1*({}>{})", "Greater"),
    "greater_equal": Spelling("{} >= {}", "1*({}>={})", "GreaterOrEqual"),
    "where": Spelling("{1} if {0} else {2}", "IF({},{},{})", "Where"),
    "absolute": Spelling("abs({})", "ABS({})", "Abs"),
    "maximum": Spelling("max({}, {})", "MAX({},{})", "Max"),
    "minimum": Spelling("min({}, {})", "MIN({},{})", "Min"),
    "relu": Spelling("max({}, 0)", "MAX({},0)", "Relu"),
    "sqrt": Spelling("sqrt({})", "SQRT({})", "Sqrt"),
    "exp": Spelling("exp({})", "EXP({})", "Exp"),
    "log": Spelling("log({})", "LN({})", "Log"),
    "sin": Spelling("sin({})", "SIN({})", "Sin"),
    "tanh": Spelling("tanh({})", "TANH({})", "Tanh"),
    "arcsinh": Spelling("asinh({})", "ASINH({})", "Asinh"),
    # A spreadsheet's EXP fails where NumPy's gives infinity.
    "sigmoid": Spelling("sigmoid({})", "1/(1+EXP(MIN(-({}),700)))", "Sigmoid"),
}


@dataclass(eq=False)
class Step:
    """A named vector. The first step of a network, x, has no formula: it is the encoded row."""

    name: str
    width: int
    formula: "Dense | Pick | Reduce | Call | None" = None


@dataclass
class Dense:
    source: Step
    weight: np.ndarray  # (outputs, inputs)
    bias: np.ndarray


@dataclass
class Pick:
    elements: list[tuple[Step, int]]  # each is a step, and a place in it


@dataclass
class Reduce:
    name: str  # "sum" or "max"
    source: Step


class Call:
    """One of SPELLINGS, element by element. An argument of width 1 serves every element."""

    def __init__(self, name: str, *args: "Term") -> None:
        self.name, self.args = name, args


Term = Step | Call | np.ndarray | float


def spell(term: Term, place: int, dialect: str, element: Callable[[Step, int], str]) -> str:
    """One element of a term as "text" or for a "sheet". `element` names a step's element."""
    if isinstance(term, Step):
        return element(term, place % term.width)
    if not isinstance(term, Call):
        return number(np.ravel(term)[place % np.size(term)])
    template = getattr(SPELLINGS[term.name], dialect)
    args = [spell(arg, place, dialect, element) for arg in term.args]
    if _is_operator(term, dialect):
        loose = [_is_operator(arg, dialect) for arg in term.args]
        args = [f"({a})" if wrap or a[0] == "-" else a for a, wrap in zip(args, loose, strict=True)]
    return template.format(*args)


def _is_operator(term: Term, dialect: str) -> bool:
    """Whether a term is spelled as anything but `name(arguments)`."""
    return isinstance(term, Call) and not re.match(r"\w+\(", getattr(SPELLINGS[term.name], dialect))


def number(value: float) -> str:
    """The shortest digits that give the same float back."""
    return repr(float(value)).removesuffix(".0")


def check_size(steps: Sequence[Step], form: str) -> None:
    weights = sum(step.formula.weight.size for step in steps if isinstance(step.formula, Dense))
    if weights > MAX_WRITTEN:
        raise ValueError(
            f"this network has {weights:,} weights, and the limit for {form} is {MAX_WRITTEN:,}; "
            "export to .onnx"
        )
