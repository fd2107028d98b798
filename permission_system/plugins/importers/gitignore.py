"""Claude Code's path patterns, which follow gitignore, as ours. There `*` stops at a slash, and here it does not."""

import itertools
import math
import re
from typing import NamedTuple

_PIECE = re.compile(r"(?<![^/])(?:\*\*/)+|\*+|\\.|\[\^?]?[^]/]*]|\{[^{}/]*,[^{}/]*}|.", re.DOTALL)
_MOST_FORMS = 32


class Roots(NamedTuple):
    """The folders that patterns start from, each as the start of one of our patterns."""

    settings: str = "."  # for a pattern with one leading slash
    working: str = "."


class Allowed(NamedTuple):
    patterns: list[str]
    exceptions: list[str]  # what the patterns match only because a `*` crosses a slash


def at_least(specifier: str, roots: Roots) -> list[str]:
    """Patterns for an ask or a deny: they match every path that the specifier does."""
    start, body = _split(specifier.strip(), roots)
    body = re.sub(r"/+", "/", body)
    if re.fullmatch(r"[^/]+/\*\*", body) and not specifier.startswith(("/", "~/")):
        body = f"**/{body}"  # Claude Code objects to such a folder at any depth
    choices = [_readings(piece) for piece in _PIECE.findall(body.rstrip("/"))]
    if math.prod(map(len, choices)) > _MOST_FORMS:
        choices = [each if len(each) == 1 else ["*"] for each in choices]
    # `name/*` covers a file or a folder of that name.
    return [f"{start}/{form}" if form.endswith("*") or not form else f"{start}/{form}/*" for form in _forms(choices)]


def at_most(specifier: str, roots: Roots) -> Allowed | None:
    """Patterns for an allow: they match no path that the specifier does not. None if there are no such patterns."""
    start, body = _split(specifier, roots)
    # `folder/` and `folder/*` cover what is in the folder, but no file of its name.
    stem, contents = re.subn(r"(?<=/)\*?$|(?<=\*/)\*\*$", "", body, count=1)
    pieces = _PIECE.findall(stem)
    is_odd = specifier != specifier.strip() or specifier.startswith("#") or {".", ".."} & set(body.split("/"))
    if is_odd or not body or "**/**/" in body or body.count("**/") > 4 or any(map(_has_no_equal, pieces)):
        return None
    choices = [*map(_readings, pieces), *[["?*"]] * contents]
    # A `*` may as well cross folders at the end of a pattern, and just after `**/`.
    stars = [at for at, each in enumerate(choices[:-1]) if each == ["*"] and choices[at - 1] != ["", "*/"]]
    exceptions = [form for at in stars for form in _forms([*choices[:at], ["*/*"], *choices[at + 1 :]])]
    below = "/*" if re.fullmatch(r"\.?[^*.]+", body.rpartition("/")[2]) else ""  # it may well name a folder
    return Allowed(
        [f"{start}/{form}{below}" for form in _forms(choices)],
        [f"{start}/{form}{below}" for form in exceptions],
    )


def _split(specifier: str, roots: Roots) -> tuple[str, str]:
    """The folder that a pattern starts from, and the rest. A bare name is found at any depth."""
    for prefix, start in (("//", ""), ("~/", "~"), ("/", roots.settings)):
        if specifier.startswith(prefix):
            return start, specifier.removeprefix(prefix) or "**"
    body = specifier.removeprefix("./")
    return roots.working, body if "/" in body.rstrip("/") else f"**/{body}"


def _readings(piece: str) -> list[str]:
    """What may stand for one piece of a pattern. People also write brackets and braces that they mean otherwise."""
    if piece.endswith("**/"):
        return ["", "*/"]
    if piece[0] == "*":
        return ["*"]
    if len(piece) == 1:
        return [piece]
    if piece[0] == "\\":
        return [piece[1].replace("*", "?")]
    return ["?", piece] if piece[0] == "[" else [piece, *piece[1:-1].split(",")]


def _has_no_equal(piece: str) -> bool:
    return piece in ("?", "[", "\\", "\\*", "\\?") or (len(piece) > 1 and piece[0] in "[{")


def _forms(choices: list[list[str]]) -> list[str]:
    # Before a `*`, which crosses folders anyway, `**/` adds nothing.
    kept = [each for each, after in itertools.pairwise([*choices, []]) if not (each == ["", "*/"] and after == ["*"])]
    return list(dict.fromkeys(re.sub(r"\*+", "*", "".join(each)) for each in itertools.product(*kept)))
