"""Hides secrets in text that leaves the person's own dialog: events, logs and history.

Every repetition is bounded or possessive, so the time is linear in the text.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from permission_system.events.secret_names import Secrecy, secrecy

MASK = "***"

# A name that says "secret". `max_tokens`, `author` and `sort --key` do not.
_NAME = r"""(?i:
    (?:secrets?|token|pass(?:word|wd|phrase)|credentials?|authorization|cookie|apikey|accesskey|privatekey|secretkey)
  | (?<=[a-z0-9][_-])(?:key|pass|pwd|auth|pat) | (?<=[?&])(?:key|sig|signature) | (?<![a-z])(?-i:KEY|PASS|AUTH)
  )(?![a-z])(?![\w-]{0,24}?(?i:file|path|dir|stdin)\b)[\w-]{0,40}+"""

# One shell word or quoted string. A variable or substitution is no secret, and hiding one would hide a command.
_VALUE = r"""(?!["']?(?:\$[({]|`|\$[A-Z_]++(?![a-z0-9])))
    (?:\\"[^"\\]*+\\" | (?:"(?:[^"\\]|\\.)*+" | '[^']*+' | (?:[^\s"'\\;&|<>()`]|\\[^"'\n])++)
       (?:"[^"\s]*+" | '[^'\s]*+' | (?<=["'])[^\s"'\\;&|<>()`,}\]]++)*+ | ["'][^\n]++)"""

# In each shape the secret is the one capturing group. A shape is tried only where one of its hints occurs.
_SHAPES = {
    "private key-": r"-----BEGIN[ A-Z]{0,30}PRIVATE\ KEY[ A-Z]{0,6}-----((?:[^-]|-(?!----))++)",
    "authorization|cookie|key:|token:": r"""(?i:authorization|cookie|x-[a-z-]{0,30}(?:key|token)|private-token|api-key):
        [ ]{0,3}+(?i:(?:bearer|basic|token|digest)[ ]++)?+(?!\$)([^"'\n`\\]++)""",
    "bearer ": r"(?i:bearer)[ ]{1,3}([\w.~+/=-]{8,}+)",
    "://": r"://[^\s/:@'\"]{0,128}+:(?!\$)([^\s/'\"]{1,256})@",
    "hooks.|webhooks/": r"(?:hooks\.slack\.com/\w++|/api/webhooks)/([\w/-]++)",
    "secret|token|pass|credential|auth|cookie|key|pwd|[_-]pat|[?&]sig": rf"""
        {_NAME}(?:\\?["']\]?)?(?:[ ]{{0,3}}+:?=(?!=)[ ]{{0,3}}+ | :[ ]{{1,3}}+ | :(?=\\?["']))
        (?!(?i:bearer|basic|token|digest)[ ])({_VALUE})""",
    "secret|token|password|passphrase|key": rf"""
        (?<![\w-])(?:--[\w-]{{0,30}}?(?:secret|token|password|passphrase|api-?key|access-key)|aws_secret_access_key)
        [ ]++(?!-)({_VALUE})""",
    " -u| --user": rf"[ ](?:-u[ ]*+|--user[ =])[\"']?[\w.@-]{{0,128}}+:(?!\d++\b|//)({_VALUE})",
    "mysql|mariadb": rf"\b(?:mysql|mariadb)[\w-]{{0,10}}+[ ][^\n;|&]{{0,200}}?(?<=[ ])-p({_VALUE})",
    "sshpass|login ": rf"\b(?:sshpass|login)[ ][^\n;|&]{{0,200}}?(?<=[ ])-p[ ]*+({_VALUE})",
    "sk-|k_live|k_test|gh._|github_pat|glpat|xox|akia|asia|aiza|npm_|pypi-|hf_|eyj|ya29|:aa": r"""(?<![\w-])(
        sk-[\w-]{16,}+ | [sr]k_(?:live|test)_\w{10,}+ | gh[pousr]_\w{20,}+ | github_pat_\w{20,}+ | glpat-[\w-]{16,}+
      | xox[a-z]-[\w-]{10,}+ | A[KS]IA[A-Z0-9]{16}\b | AIza[\w-]{30,}+ | (?:npm|hf)_[A-Za-z0-9]{30,}+
      | pypi-[\w-]{40,}+ | ya29\.[\w-]{20,}+ | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+ | (?:bot)?\d{8,12}:AA[\w-]{30,}+)""",
}

_ANY_HINT = re.compile("|".join(_SHAPES))


def is_secret_name(name: str) -> bool:
    """Whether a variable's name says that it holds a secret: `STRIPE_SECRET_KEY` does, `SSH_AUTH_SOCK` does not."""
    return secrecy(name) >= Secrecy.LIKELY


def may_hold_secret(json_text: str) -> bool:
    """False for most JSON, and only where `mask_json` would change nothing."""
    return _ANY_HINT.search(json_text.lower()) is not None


def mask(text: str) -> str:
    lowered = text.lower()
    if not _ANY_HINT.search(lowered):
        return text
    for hint, shape in _SHAPES.items():
        if re.search(hint, lowered):
            text = _compiled(shape).sub(_hide, text)
    return text


def mask_json(value: Any, *, longest: int | None = None) -> Any:
    """Mask all text in JSON-like data, and whatever stands under a secret's name. Texts are cut at `longest`."""
    if isinstance(value, str):
        return mask(value if longest is None or len(value) <= longest else f"{value[:longest]}…")
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, dict | Mapping):
        masked = {}
        for key, item in value.items():
            shown, names_secret = _read_name(str(key))
            hidden = names_secret and not isinstance(item, bool | None)
            masked[shown] = MASK if hidden else mask_json(item, longest=longest)
        return masked
    if isinstance(value, list | tuple):
        return [
            MASK if _is_secret_option(before) else mask_json(item, longest=longest)
            for before, item in zip((None, *value), value, strict=False)
        ]
    return mask_json(str(value), longest=longest)


@lru_cache(256)
def _read_name(name: str) -> tuple[str, bool]:
    """A key as it may be shown, and whether its value is a secret. The same few keys come in every call."""
    return mask(name), bool(_ANY_HINT.search(name.lower()) and _compiled(_NAME + "$").search(name))


def _is_secret_option(word: Any) -> bool:
    return isinstance(word, str) and word.startswith("--") and _read_name(word)[1]


def _hide(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start(1)] + MASK + match.string[match.end(1) : match.end()]


@cache
def _compiled(shape: str) -> re.Pattern[str]:
    return re.compile(shape, re.VERBOSE | re.DOTALL)
