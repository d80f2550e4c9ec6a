"""What values are called, in text, in LaTeX and in code. A user's name may hold anything."""

import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_GREEK = "alpha beta gamma delta epsilon eta theta lambda mu rho sigma tau phi psi omega"
_LETTERS = dict(zip("αβγδεηθλμρστφψω", _GREEK.split(), strict=True))
_ESCAPES = {
    **{character: f"\\{character}" for character in "_$%{} "},
    **{"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "#": r"\sharp "},
    **{"&": r"\text{\&}", "'": "{'}", "`": "{'}", '"': "{''}"},
    **{character: f"{{{character}}}" for character in "<>-+=*:,;"},
    **{letter: f"\\{name} " for letter, name in _LETTERS.items()},
}
_IN_ASCII = {
    **_LETTERS,
    **{"∂": "d", "σ": "sigmoid", "Σ": "sum", "√": "sqrt", "∞": "inf", "ᵀ": ".T", "×": "x"},
    **{"⊙": "*", "·": "*", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "∨": "or"},
}
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"


def for_stdout(text: str) -> str:
    """Formulas in ASCII if stdout lacks our signs, as a pipe or a file does on Windows."""
    if "ᵀ".encode(getattr(sys.stdout, "encoding", None) or "utf-8", "ignore"):
        return text
    digits = str.maketrans(SUPERSCRIPTS, "0123456789")
    text = re.sub(f"[{SUPERSCRIPTS}]+", lambda power: "^" + power[0].translate(digits), text)
    return text.translate(str.maketrans(_IN_ASCII))


class Symbol(NamedTuple):
    text: str
    latex: str
    code: str  # which the printer makes an identifier


def symbol(name: str) -> Symbol:
    code = "".join(_LETTERS.get(character, character) for character in name)
    if not re.fullmatch(r"[^\W\d][\w.]*", name):
        # In quotes, it cannot be taken for a formula or act on a terminal.
        return Symbol(repr(name), upright(repr(name)), code)
    # A stem with a subscript, as in z1, w_in and Wq.
    parts = re.fullmatch(r"([WUV](?=[a-z]{1,2}$)|[^\W\d_]+)_?([^\W_]+)?", name)
    if parts is None or name.endswith("_"):
        return Symbol(name, upright(name), code)
    stem, index = parts.groups()
    latex = f"\\{stem}" if stem in _GREEK.split() else _letter(stem)
    return Symbol(name, latex if index is None else f"{latex}_{{{_letter(index)}}}", code)


def upright(text: str) -> str:
    return rf"\mathrm{{{''.join(_ESCAPES.get(character, character) for character in text)}}}"


def _letter(text: str) -> str:
    if text in _LETTERS:
        return f"\\{_LETTERS[text]}"
    return text if text.isascii() and (len(text) == 1 or text.isdigit()) else upright(text)


def partial(loss: Symbol, value: Symbol) -> Symbol:
    latex = rf"\frac{{\partial {loss.latex}}}{{\partial {value.latex}}}"
    return Symbol(f"∂{loss.text}/∂{value.text}", latex, f"d{value.code}")


class Names:
    """Gives out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._numbers: dict[str, Iterator[int]] = {}

    def unique(self, wanted: str) -> str:
        """The name itself, or else with _2, _3 and so on after it."""
        return self._first_free(wanted, f"{wanted}_", 2)

    def next(self, stem: str, is_alone: bool = False) -> str:
        """The stem with the next number that is free, or bare if there is only one such value."""
        return self._first_free(stem if is_alone else f"{stem}1", stem, 1)

    def _first_free(self, name: str, stem: str, start: int) -> str:
        numbers = self._numbers.setdefault(stem, itertools.count(start))
        while name in self.taken:
            name = f"{stem}{next(numbers)}"
        self.taken.add(name)
        return name
