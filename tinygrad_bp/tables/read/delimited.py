"""The rows of a text file."""

import csv
import re
from collections.abc import Iterator

import charset_normalizer
import clevercsv

from ..text import listed, printable, quoted
from .cells import Row, Rows

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
# With more candidates than these, half of the small GBK and cp1252 files are misread.
_UNICODE, _LEGACY = ["utf_8", "utf_16", "utf_16_le"], ["gb18030", "cp1252"]
_MOST_MESS = 3  # the default of 0.2 rejects short tables with symbols; this rejects binary files
_MARKUP = re.compile(r'(?i)\s*(?:<(?:\?xml|!doctype|html|head|meta|table)\b|\[?\s*\{\s*")')


def read_text(data: bytes, encoding: str | None, separator: str | None) -> Rows:
    encoding, is_in_doubt = _detect_encoding(data) if encoding is None else (encoding, False)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise ValueError(f"there is no encoding called {quoted(encoding)}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {encoding} text; give its --encoding") from None
    text = text.removeprefix("\ufeff").removesuffix("\x1a").replace("\0", " ")
    if _MARKUP.match(text):
        raise ValueError("it is HTML, XML or JSON; save the table as xlsx or CSV")
    if re.match("[^\n]*，", text) and not re.search("[,;|\t]", text):
        text = text.replace("，", ",")  # as typed with a Chinese keyboard
    lines = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    rows = split_lines(lines, separator, f"{encoding.lower().replace('_', '-')},")
    if is_in_doubt:
        sample = "\n".join([line for line in lines if not line.isascii()][:20])
        words = [word for word in re.split(r'[\s,;|"]', sample) if not word.isascii()]
        shown = listed(list(dict.fromkeys(words))[:4])
        rows.remark = f"It has words such as {shown}; if they are garbled, give its --encoding."
    return rows


def _detect_encoding(data: bytes) -> tuple[str, bool]:
    """The encoding, and whether it is in doubt, as it is when a legacy one ranks first."""
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_UNICODE + _LEGACY, threshold=_MOST_MESS
    )
    ranked = [match.encoding for match in matches]
    if not ranked:
        raise ValueError("it is neither text nor a workbook; if it is text, give --encoding")
    # The ranking is made for prose, and puts GBK above UTF-8 for short labels such as "да" or "✓".
    return "utf_8" if "utf_8" in ranked else ranked[0], ranked[0] in _LEGACY


def split_lines(lines: list[str], separator: str | None, form: str) -> Rows:
    if separator is not None and separator not in SEPARATORS:
        raise ValueError(f"the separator must be one of {listed(SEPARATORS)}")
    separator = separator or _sniff(lines)
    return Rows(_records(lines, SEPARATORS[separator]), f"{form} {separator}-separated", separator)


def _sniff(lines: list[str]) -> str:
    """The separator, from a sample without the marks that are plainly inside cells."""
    top = "\n".join(lines[:100])[:1_000_000]
    # What stands in quotes says nothing of the separator, and nor does padding.
    top = re.sub(r'(?<![^\s,;|])"(?:[^"]|"")*+"', "x", printable(top).replace("\u3000", " "))
    sample = []
    for line in filter(re.compile(r"\w").search, top.split("\n")):
        line = re.sub(" ?([,;|\t]) ?", r"\1", re.sub(" +", " ", line.strip(" ")))
        # Several cells like 1,5 between semicolons or spaces have decimal commas.
        pointed, count = re.subn(r"(?<![^\s;])(-?\d+),(\d+)(?![^\s;])", r"\1.\2", line)
        sample.append(pointed if count > 1 else line)
    text = "\n".join(line[:400] for line in sample)
    dialect = clevercsv.Detector().detect(text, delimiters=list(SEPARATORS.values()))
    if dialect is None and sample:
        raise ValueError("cannot tell what separates its columns; give the --separator")
    names = {mark: name for name, mark in SEPARATORS.items()}
    name = names.get(dialect.delimiter or ",", "comma") if dialect else "comma"
    return "space" if name == "tab" and _only_aligned(sample) else name


def _only_aligned(lines: list[str]) -> bool:
    """Whether tabs merely line columns up: their count varies, or spaces part numbers too."""
    ragged = len({line.count("\t") for line in lines}) > 1
    spaced = any(re.search(r"(?<!\S)-?\d+\.\d* -?[\d.]+(?!\S)", line) for line in lines)
    return (ragged or spaced) and len({len(line.split()) for line in lines}) == 1


def _records(lines: list[str], mark: str) -> Iterator[Row]:
    """The fields of each record, with the line on which it starts."""
    if mark == " ":
        # np.savetxt puts a # before the header.
        tidy = (" ".join(line.removeprefix("# ").split()) + "\n" for line in lines)
    else:
        padding = re.compile(f'(?<=[^"{mark}]") +(?=[{mark}]|$)')
        tidy = ((padding.sub("", line) if '" ' in line else line) + "\n" for line in lines)
    reader = csv.reader(tidy, delimiter=mark, skipinitialspace=True, strict=True)
    start = 1
    try:
        for fields in reader:
            yield start, fields if "".join(fields).strip() else []
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"row {start} has a stray or unclosed quote mark ({error})") from None
