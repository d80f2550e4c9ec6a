"""Finding installed fonts for the text of a PNG or PDF, or saying which to install."""

import contextlib
import unicodedata
import warnings
from collections.abc import Iterable

from matplotlib import font_manager, ft2font

# The first words of characters' names. Other scripts have a Noto font that is named after them.
_CJK = {"CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "HANGUL", "BOPOMOFO"}
_CJK |= {"IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH"}
_DEJAVU_ENDS = 0x530  # with Cyrillic


def fonts_for(text: str, first: Iterable[str] = ()) -> list[str]:
    """Font files that have the text's glyphs between them. It warns of any that none has."""
    missing = {c for c in text if c.isprintable() and not c.isspace()}
    found = []
    for path in [*first, *sorted(font_manager.findSystemFonts())]:
        with contextlib.suppress(OSError, RuntimeError):  # a file that FreeType cannot read
            font = ft2font.FT2Font(path)
            if glyphs := {c for c in missing if font.get_char_index(ord(c))}:
                found.append(path)
                missing -= glyphs
        if not missing:
            return found
    if missing:
        sample = "".join(sorted(missing)[:12])
        fonts = " and ".join(sorted(set(map(_font_for, missing))))
        warnings.warn(
            f"no installed font has {sample!r}, so the picture shows boxes there. Install {fonts}, "
            "or write an SVG, whose viewer supplies the glyphs.",
            stacklevel=2,
        )
    return found


def _font_for(character: str) -> str:
    script = unicodedata.name(character, "").partition(" ")[0]
    if script in _CJK:
        return "Noto Sans CJK"
    if ord(character) >= 0x1F300 and unicodedata.category(character) == "So":
        return "Noto Emoji"
    is_script = unicodedata.category(character) in ("Lo", "Mn", "Mc", "Nd")
    if is_script and ord(character) >= _DEJAVU_ENDS:
        return f"Noto Sans {script.title()}"
    return "DejaVu Sans"
