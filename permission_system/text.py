"""Keeps other people's text from acting on a terminal or disguising itself."""

# Printable by Unicode's classes, yet drawn as nothing: fillers, the grapheme joiner and the blank braille cell.
_BLANK = frozenset("\u034f\u115f\u1160\u2800\u3164\uffa0")


def visible(text: str) -> str:
    """Spell out control, bidirectional and invisible characters. Newlines and tabs stay."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(char if _shows(char) else char.encode("unicode_escape").decode() for char in text)


def one_line(text: str) -> str:
    """Like `visible`, for places where a newline could pass for the next row or label."""
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def _shows(char: str) -> bool:
    return char in "\n\t" or (char.isprintable() and char not in _BLANK)
