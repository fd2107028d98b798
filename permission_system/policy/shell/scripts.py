"""The small languages inside arguments: sed, awk, jq and yq.

A reader yields what a script does, as a role of the catalogue with its text. `unknown` is the role of whatever it does
not understand in full.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

Actions = Iterator[tuple[str, str]]

_SED_ROLES = {"e": "program", "w": "output", "W": "output", "r": "read", "R": "read"}
_BRACKETS = r"\[\^?+]?+(?:\[:\w*+:]|\[\..\.]|\[=.=]|[^]\n])*+]"


@cache
def _sed_command(*, knows_brackets: bool) -> re.Pattern[str]:
    """Whether a delimiter inside `[...]` ends a regular expression differs between versions of sed."""

    def through(delimiter: str, brackets: bool = knows_brackets) -> str:
        one = rf"{_BRACKETS}|[^\\\n[]" if brackets else r"[^\\\n]"
        return rf"(?:(?!{delimiter})(?:\\.|{one}))*+{delimiter}"

    return re.compile(
        rf"""[;{{}}\s]*+(?:[\d$,~+!\ \t]|/{through("/")}[IM]*+|\\(?P<mark>[^\\\n]){through("(?P=mark)")}[IM]*+)*+(?:
            s(?P<slash>[^\\\n]){through("(?P=slash)")}{through("(?P=slash)", False)}
            (?P<flags>[\dgpiImMe\ \t]*+)(?:w(?P<saved>[^\n]*+))?
          | y(?P<bar>[^\\\n]){through("(?P=bar)", False)}{through("(?P=bar)", False)}
          | (?P<letter>[ewWrR])(?P<argument>[^\n]*+)
          | [aic](?:\\.|[^\\\n])*+\\?
          | [:btT][ \t]*+[^;\s]*+
          | \#[^\n]*+
          | [{{}}=dDFgGhHlnNpPqQxz] | \Z
          | (?P<rest>.++)
        )""",
        re.VERBOSE | re.DOTALL,
    )


def sed_actions(script: str) -> Actions:
    for knows_brackets in (True, False) if "[" in script else (False,):
        commands = list(_sed_command(knows_brackets=knows_brackets).finditer(script))
        if any(found["rest"] for found in commands):
            if not knows_brackets and "[" in script:  # a sed that reads it this way refuses it
                return
            yield "unknown", script
        for found in commands:
            if found["letter"]:
                yield _SED_ROLES[found["letter"]], found["argument"].strip()
            if found["saved"]:
                yield "output", found["saved"].strip()
            if "e" in (found["flags"] or ""):
                yield "program", ""


_AWK_TOKEN = re.compile(
    r'[ \t]++|\\\n|\#[^\n]*+|("(?:\\.|[^\\"\n])*+"|[A-Za-z_]\w*+|[\d.]++|\|\||&&|>>|\+\+|--|.)', re.DOTALL
)
_AWK_REGEX = re.compile(r"(?:\\.|\[\^?+]?+(?:\[:\w*+:]|[^]/\\\n]|\\[^]/\n])*+]|[^\\/\n[])*+/")
_AWK_UNSEEN = frozenset(
    ["system", "getline", "extension", "ENVIRON", "ARGV", "ARGC", "PROCINFO", "SYMTAB", "FUNCTAB", "|", "@", "\\", '"']
)
_AWK_BEFORE_A_REGEX = frozenset(
    [*"\n{}(,;~!=<>?:+-*/%^[", "||", "&&", "print", "printf", "return", "case", "else", "do"]
)
_AWK_CONTINUES = frozenset([",", "||", "&&", "?", ":"])
_AWK_STREAMS = ('"/dev/stderr"', '"/dev/stdout"')
_HIDES_CODE = re.compile(r'[^\n/"#]*+["#][^\n]*/')


def awk_actions(script: str) -> Actions:
    tokens = ["\n", *_awk_tokens(script), "\n", "\n"]
    depth, printing_at = 0, None
    for before, token, after, last in zip(tokens, tokens[1:], tokens[2:], [*tokens[3:], ""], strict=False):
        depth += (token == "(") - (token == ")")
        if token in ("print", "printf"):
            printing_at = depth
        elif token in (";", "}") or (token == "\n" and before not in _AWK_CONTINUES and before != "\n"):
            printing_at = None if printing_at is None or depth <= printing_at else printing_at
        elif token in (">", ">>") and depth == printing_at and not (after in _AWK_STREAMS and last in "\n;}"):
            yield "unknown", token
            yield from [("output", after[1:-1])] if after.startswith('"') else ()
        elif token in _AWK_UNSEEN:
            yield "unknown", token
            texts = {"system": [last], "|": [before if after == "getline" else after]}.get(token, [])
            yield from (("runs", text[1:-1].replace('\\"', '"')) for text in texts if text.startswith('"'))


def _awk_tokens(script: str) -> Iterator[str]:
    """A regular expression becomes one token. Where a `/` can be read in two ways, it is a token of no known use."""
    at, previous = 0, "\n"
    while found := _AWK_TOKEN.match(script, at):
        at, token = found.end(), found[1]
        if token == "/" and previous in _AWK_BEFORE_A_REGEX:
            regex = _AWK_REGEX.match(script, at)
            at, token = (regex.end(), "regex") if regex else (len(script), "@")
        elif token == "/" and previous in (")", "++", "--", "length") and _HIDES_CODE.match(script, at):
            token = "@"
        if token:
            previous = token
            yield token


def _unless(unseen: str) -> Callable[[str], Actions]:
    """A reader for a language that reaches beyond its input only through these words."""
    return lambda script: iter([("unknown", script)] if re.search(rf'(?<![.\w"])(?:{unseen})\b', script) else [])


READERS: dict[str, Callable[[str], Actions]] = {
    "sed": sed_actions,
    "awk": awk_actions,
    "jq": _unless("env|ENV|import|include|modulemeta"),
    "yq": _unless(r"env|ENV|strenv|envsubst|load\w*|eval|system|import|include"),
}
