"""Whether a value is a secret, from its name (a variable's, a key's, an option's or a header's) and its looks."""

import re
from enum import IntEnum
from functools import cache, lru_cache

from permission_system.text import lazy_pattern


class Secrecy(IntEnum):
    """How surely a name says that its value is a secret."""

    NONE = 0
    POSSIBLE = 1  # `key`: only if the value looks generated
    LIKELY = 2  # `TOKEN_GITHUB`: unless the value is plain words
    CERTAIN = 3  # `DB_PASSWORD`


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """A verbose pattern. Most processes never meet a secret, so these are compiled when first needed."""
    return re.compile(pattern, re.VERBOSE | re.DOTALL)


_WORD = lazy_pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_NAME = 120

# These say "secret" even at the end of a longer word, as in PGPASSWORD.
_SECRET_WORD = lazy_pattern(
    r"""(?:pass(?:words?|wd|phrase|code)|secrets?|token|credentials?|authorization|cookies?|mnemonic|seedphrase
      |(?:api|access|account|app|auth|license|master|priv|private|secret|signing)keys?
      |(?:admin|bind|db|key|root|ssh|store|user|smtp|mysql|pg)(?:pass|pwd?)|(?:require|master)(?:pass|auth))$""",
    re.VERBOSE,
)
# These have other meanings too, so they count for less when they stand alone.
_AMBIGUOUS_WORDS = word_set(
    "key pass pwd pw auth bearer pat psk creds jwt otp totp salt pepper pin sig signature sas sessionid"
)
_WEAK_WORDS = word_set("bearer salt pepper pin sig signature sas otp")  # never more than possible, except in capitals
_SECRET_KINDS_OF_KEY = word_set(
    """access account admin aes api app application auth client consumer crypto decryption deploy encrypt encryption
    hmac jwt licence license master preshared priv private secret server service session shared signing ssh storage
    subscription webhook write"""
)
# Before the secret word, these make it something else: `max_token`, `primary_key`, `first_pass`.
_OTHER_MEANINGS = {
    "key": word_set(
        """cache composite dedup dict foreign group hash hot i idempotency index lookup map meta natural object
        parameter partition primary pub public publishable range redis registry routing row s shortcut sort translation
        unique"""
    ),
    "token": word_set(
        "bos cancel cancellation cls continuation end eos mask next pad page pagination per sep start stop sync unk"
    ),
    "pass": word_set("by compiler fail fastcgi first grpc last multi must one proxy render second single to two uwsgi"),
    "pwd": word_set("old"),
}
_NOT_A_VALUE_FIRST = word_set(
    "allow ask disable enable has hide is max min needs no num require requires show skip use with without"
)
# After the secret word, these name something about the secret: `TOKEN_FILE`, `password_length`.
_ABOUT_A_SECRET = word_set(
    """age alg algorithm arn at attempts auth authentication backend bits budget cache changed class cmd column command
    cost count days dir directory domain enabled encoding endpoint env error expiration expire expires expiry field
    fields file filename files fingerprint format helper hint host httponly id ids idx index input interval issuer
    jar kind label len length less lifetime limit list location manager max message method min minutes mode name names
    namespace offset param parser path paths pattern placeholder policy port prefix prompt provider re ref regex region
    required rotation rounds samesite scheme scope scopes seconds secure size sock socket source status stdin storage
    store strategy strength suffix time timeout title ttl type types uri url usage user username validator validators
    var version"""
)
_VARIANTS = word_set(
    "b base data dev hex json live local new old plain prod production raw staging str string test value"
)

HINTS = word_set(
    """pass secret token credential creds auth cookie mnemonic key pw _pat -pat psk jwt otp salt pepper _pin sig
    sessionid bearer phrase _sas sonar."""
)
"""In lower case. A name that says "secret" holds one of these."""

# A switch, a reference to a secret that is kept elsewhere, a gap for the reader to fill, or a path.
_PLACEHOLDER = lazy_pattern(
    r"""(?i:(?:bearer|basic|token)\ )?(?:
      (?i:true|false|yes|no|on|off|none|null|nil|undefined|required|optional|include|omit|same-origin|inherit) | [01]
    | [\W_]{0,3} | [*.…\0]++ | \$[A-Z_][A-Z0-9_]*+ | \$\d | \$env:\w++ | \$(?P<variable>[a-z]\w*+) | \$\([^()]*+\)
    | %\w++% | %(?:\(\w++\))?s | [$\#]?\{[A-Za-z_][\w.]*+(?:\[[^]]*+]|\(\))?(?::?-|:?\?[^}]*+)?} | \$?\{\{[^{}]*+}}
    | <%[^>]*+> | <[A-Za-z_\ -]++>
    | (?:~|\.\.?|\$HOME|\$PWD|/(?:tmp|home|Users|etc|run))/[\w./-]*+ | (?:/[a-z0-9_.-]++){2,}+/?
    | [\w./-]{1,200}\.(?:json|pem|key|txt|ya?ml|env|p12|crt|py))""",
    re.VERBOSE,
)
_PLAIN_WORDS = lazy_pattern(
    r"(?:(?:[A-Z]?[a-z]{2,20}+|[A-Z]{2,20}(?![a-z]))|OAuth|T$|[\W_]++(?:[a-zA-Z](?![a-zA-Z]))?)*+"
)
_NUMBERED_WORDS = lazy_pattern(r"(?:(?:[a-z]{0,20}+|[A-Z]{1,20}+|(?:[A-Z][a-z]{2,20}+)++)\d{0,8}+(?:[\W_]++|$))*+")


def is_secret(name: str, value: str) -> bool:
    """Whether this literal value is a secret, given the name that it stands under."""
    match secrecy(name):
        case Secrecy.CERTAIN:
            return not is_placeholder(value)
        case Secrecy.LIKELY:
            return looks_random(value)
        case Secrecy.POSSIBLE:
            return looks_generated(value)
    return False


def is_placeholder(value: str) -> bool:
    found = _PLACEHOLDER.fullmatch(value)
    return bool(found and (not found["variable"] or secrecy(found["variable"])))


def looks_random(value: str) -> bool:
    """Unlike words, a number or a path: `hunter2` does."""
    if len(value) < 6 or " " in value or not any(map(str.isalpha, value)):
        return False
    return not _PLAIN_WORDS.fullmatch(value) and not is_placeholder(value)


def looks_generated(value: str) -> bool:
    """Unlike anything that a person would name a thing: `hunter2` and `report-2024-v2` do not."""
    return len(value) >= 10 and looks_random(value) and not _NUMBERED_WORDS.fullmatch(value)


def secrecy(name: str) -> Secrecy:
    """How surely a value under this name is a secret."""
    return _secrecy(name[-_LONGEST_NAME:])


@lru_cache(1024)
def _secrecy(name: str) -> Secrecy:
    words = [word.lower() for word in _WORD.findall(name)]
    while len(words) > 1 and words[-1] in _VARIANTS:
        words.pop()
    if not words or name == "PWD" or (len(words) > 1 and words[0] in _NOT_A_VALUE_FIRST):
        return Secrecy.NONE
    if words[-2:] in (["seed", "phrase"], ["recovery", "phrase"]) or name.endswith("sonar.login"):
        return Secrecy.CERTAIN
    pairs = list(zip(["", *words], words, strict=False))
    if last := _secrecy_of_word(*pairs[-1], name.isupper()):
        return last
    if words[-1] in _ABOUT_A_SECRET:
        return Secrecy.NONE
    certain = any(_secrecy_of_word(before, word, False) is Secrecy.CERTAIN for before, word in pairs[:-1])
    return Secrecy.LIKELY if certain else Secrecy.NONE


def _secrecy_of_word(before: str, word: str, in_capitals: bool) -> Secrecy:
    if before in _OTHER_MEANINGS.get(word, ()):
        return Secrecy.NONE
    if _SECRET_WORD.search(word) or (word in ("key", "keys") and before in _SECRET_KINDS_OF_KEY):
        return Secrecy.CERTAIN
    if word not in _AMBIGUOUS_WORDS:
        return Secrecy.NONE
    if in_capitals or word in ("pass", "pwd", "pw", "psk"):
        return Secrecy.CERTAIN
    return Secrecy.LIKELY if (before or word not in ("key", "auth")) and word not in _WEAK_WORDS else Secrecy.POSSIBLE
