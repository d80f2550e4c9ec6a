"""Evaluates a derivation's plain text as a reader of docs/derive.md would."""

import ast
import re

import numpy as np
from scipy import special

from tests.op_cases import slid

TOKEN = re.compile(r"\s*(\d+\.?\d*(?:e[-+]\d+)?|∞|(?:(?![ᵀ⁰¹²³⁴⁵⁶⁷⁸⁹])(?:∂L/∂)?[\w.])+|\S)")
RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
TESTS = {"<": np.less, "≤": np.less_equal, "=": np.equal, "≠": np.not_equal}
TESTS |= {">": np.greater, "≥": np.greater_equal}


def placed(into, part, *indices):
    into = np.array(into, float)
    into[indices[0] if isinstance(indices[0], tuple) else whole(indices)] = part
    return into


def scatter_add(parts, *rest):
    np.add.at(total := np.zeros(rest[-1]), whole(rest[:-1]), parts)
    return total


def whole(indices):
    return tuple(np.asarray(index, int) for index in indices)


FUNCTIONS = {
    "σ": special.expit,
    "Σ": np.sum,
    "√": np.sqrt,
    "relu": lambda x: np.maximum(x, 0),
    "softplus": lambda x: np.logaddexp(0, x),
    "softmax": lambda x, axis=-1: special.softmax(x, axis),
    "max": lambda x, *y, **options: np.maximum(x, *y) if y else np.max(x, **options),
    "min": np.minimum,
    "broadcast": np.broadcast_to,
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "place": lambda part, key, shape: placed(np.zeros(shape), part, key),
    "replace": placed,
    "scatter_add": scatter_add,
    "correlate": slid,
    "spread": lambda *args, **options: slid(*args, **options, spreads=True),
    "logsumexp": special.logsumexp,
    "ndtr": special.ndtr,
    **dict.fromkeys(["int64", "int32", "int16"], np.trunc),
}


class Reader:
    def __init__(self, text, values, shape):
        self.text, self.values, self.shape, self.at = text, values, shape, 0

    def peek(self):
        found = TOKEN.match(self.text, self.at)
        return found[1] if found else ""

    def take(self, *wanted):
        token = self.peek()
        if wanted and token not in wanted:
            return None
        self.at = TOKEN.match(self.text, self.at).end()
        return token

    def literal(self, pattern):
        if found := re.compile(rf"\s*({pattern})").match(self.text, self.at):
            self.at = found.end()
        return found and found[1]

    def key(self):
        text = self.literal(r"\[(?:None|[-\d:, ()])*\]")
        return text and (*np.index_exp[eval(f"np.s_{text}")], ...)

    def either(self):
        value = self.sum()
        while self.take("∨"):
            value = np.maximum(value, self.sum())
        return value

    def sum(self):
        value = -self.product() if self.take("−") else self.product()
        while sign := self.take("+", "−"):
            value = value + self.product() if sign == "+" else value - self.product()
        return value

    def product(self):
        value = self.side_by_side()
        while sign := self.take("⊙", "·", "/"):
            value = value / self.side_by_side() if sign == "/" else value * self.side_by_side()
        return value

    def side_by_side(self):
        value, _ = self.power()
        while re.match(r" (?:[\w(\[√∞]|\|\S)", self.text[self.at :]):
            other, is_turned = self.power()
            if not (np.ndim(value) and np.ndim(other)):
                value = value * other
            elif is_turned and value.ndim == other.ndim == 1:
                value = np.outer(value, other)
            else:
                value = value @ other
        return value

    def power(self):
        value, is_turned = self.atom(), False
        while (mark := self.text[self.at : self.at + 1]) and mark in f"ᵀ^[{RAISED}":
            if mark == "[":
                value = value[self.key() or whole(self.arguments("[", "]")[0])]
            elif mark in RAISED:
                value = value ** int(
                    "".join(str(RAISED.index(c)) for c in self.literal(f"[{RAISED}]+"))
                )
            elif self.take() == "^":
                value = value ** self.atom()
            else:
                value, is_turned = value.mT if value.ndim > 1 else value, True
        return value, is_turned

    def arguments(self, opening="(", closing=")"):
        assert self.take(opening)
        args, options = [], {}
        while not self.take(closing):
            if self.take("keepdims"):
                options["keepdims"] = True
            elif option := self.literal("(?:axis|size|stride|dilation)="):
                options[option[:-1]] = ast.literal_eval(self.literal(r"\d+|\([\d, ]*\)"))
            elif shape := self.literal(r"\((?:\d+,[\d, ]*)?\)"):
                args.append(ast.literal_eval(shape))
            else:
                args.append(self.key() or self.either())
            self.take(",")
        return args, options

    def atom(self):
        token = self.take()
        if token in ("(", "|"):
            value = self.either()
            assert self.take(")" if token == "(" else "|")
            return value if token == "(" else abs(value)
        if token == "[":
            value = TESTS[(left := self.sum(), self.take())[1]](left, self.sum())
            assert self.take("]")
            return value * np.float64(1)
        if token[0].isdigit() or token in ("∞", "nan"):
            return np.float64(token.replace("∞", "inf"))
        if self.text[self.at : self.at + 1] != "(":
            return self.values[token]
        args, options = self.arguments()
        if token == "onehot":
            axis = options.get("axis", -1)
            return np.moveaxis(np.eye(self.shape[axis])[whole(args)], -1, axis)
        if token.startswith(("bitwise", "invert", "right")):
            args = whole(args)
        function = FUNCTIONS.get(token) or getattr(np, token, None) or getattr(np.linalg, token)
        return np.asarray(function(*args, **options), float)


def evaluated(derivation, inputs, nudges=None):
    """The value of each line, by what is on its left. Each must have the shape that is noted.

    `nudges` are added to some lines, by their names.
    """
    values = {name: np.asarray(value, float) for name, value in inputs.items()}
    for name, code in re.findall(r"(?m)^  (c\d+) .*?  (np\..*)", str(derivation)):
        values[name] = np.asarray(eval(code), float)
    for line in derivation.lines:
        name, _, text = line.text.partition(" = ")
        reader = Reader(text, values, line.shape)
        assert name not in values, line.text
        values[name] = np.asarray(reader.either() + (nudges or {}).get(name, 0))
        assert not reader.peek() and values[name].shape == line.shape, line.text
    return values
