"""Reads a tool's arguments: their text, and the files and web addresses that they name, as any host may read them."""

import ipaddress
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote, urlsplit

from permission_system.policy import hosts, paths
from permission_system.policy.accesses import CHANGE, EITHER, FETCHED, GUESS, REMOVE, SHOW, Access, File, Name
from permission_system.policy.shell.state import CallSite
from permission_system.policy.verdict import Span, Unreadable
from permission_system.text import lazy_pattern

_PATH_MAX = 4096
_MOST_DECODINGS = 8
_LONGEST_KEY = 200
_FILE_ADDRESS = lazy_pattern(r"file:(?://[^/]*)?(/[^?#]*)", re.IGNORECASE)
_ROOTED = ("/", "./", "../", *(f"{spelling}/" for spelling in paths.HOME_SPELLINGS))
_PLAIN_PATH = lazy_pattern(r"[A-Za-z0-9_./-]+")  # every host reads it alike, unless it has `..`
_ONE_NAME = lazy_pattern(r"[^\s*?|<>:\\]+")
_ODD_SPACES = lazy_pattern("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_BEFORE_HOUR = lazy_pattern(r" (?=[AP]M\.)", re.IGNORECASE)  # in the name of a macOS screenshot
_HAS_LOOK_ALIKES = lazy_pattern(r"[^\0-\x7f]|'| [AP]M\.", re.IGNORECASE)
_WORDS = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+")
# The last word of a key that says what its value is.
_SAYS_PATH = lazy_pattern(
    r"(?:file)?paths?|file(?:name)?s?|dirs?|director(?:y|ies)|folders?|cwd"
    r"|sources?|src|destination|dest|dst|target|output|attachments?"
)
_SAYS_TEXT = lazy_pattern(r"query|q|search|terms?|keywords?|pattern|regexp?|text|message|content|body|title|prompt")
_COMMENT = r"(?s)/\*.*?(?:\*/|\Z)|--[^\n]*+"
_PATCH_HEADER = lazy_pattern(r"^[^\S\n]*+\*\*\* (Add File|Update File|Delete File|Move to):(.+)", re.MULTILINE)
_COUNTS_AS = {
    "Add File": ("write", CHANGE),
    "Update File": ("edit", CHANGE),
    "Delete File": ("edit", REMOVE),
    "Move to": ("write", CHANGE),
}


def is_text(value: Any) -> bool:
    """Whether it is a string or a list of them."""
    return isinstance(value, str) or (isinstance(value, list | tuple) and all(isinstance(each, str) for each in value))


def texts(input: Mapping[str, Any], key: str) -> list[str]:
    """The strings under a key, but for empty ones. Any other value makes the call unreadable."""
    value = input.get(key)
    if value is None:
        return []
    if isinstance(value, str):
        return [value] if value else []
    if not is_text(value):
        raise Unreadable(f"The '{key}' argument must be text")
    return [text for text in value if text]


def first_text(input: Mapping[str, Any], keys: Sequence[str]) -> str | None:
    for key in keys:
        if key in input and (found := texts(input, key)):
            return found[0]
    return None


def all_texts(input: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Every string at any depth, with the key that it stands under. The keys of an inner object count as strings."""
    pending: list[tuple[str, Any]] = [(str(key), value) for key, value in input.items()]
    seen = {id(input)}
    for key, value in pending:
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            pending += [(key, each) for each in value]
            if isinstance(value, Mapping):
                pending += [(str(inner), each) for inner, each in value.items()]


def readings_of(text: str) -> set[str]:
    """What an ask or deny pattern sees of a text argument: all of it, and each line or statement in it."""
    wholes = {text, re.sub(_COMMENT, " ", text)}
    parts = (part for whole in wholes for separator in (";", r"[;\r\n]") for part in re.split(separator, whole))
    return {text, *(" ".join(each.split()) for each in (*wholes, *parts))}


def as_json(value: Any) -> Any:
    """A copy of Python arguments as JSON data. Paths and bytes become text, so that the rules on files see them."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None or (kind is float and math.isfinite(value)):
        return value
    if kind is dict or isinstance(value, Mapping):
        return dict(zip(map(str, value), map(as_json, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return _other_as_json(value)


def same_json(one: Any, other: Any) -> bool:
    """Unlike `==`, this tells `1` from `true` and from `1.0`."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _other_as_json(value: Any) -> Any:
    from decimal import Decimal  # these two are slow to import, and `check` does without them

    from pydantic_core import to_jsonable_python

    match value:
        case set() | frozenset():  # in the same order in every process
            return sorted(map(as_json, value), key=repr)
        case os.PathLike():
            return as_json(os.fspath(value))
        case bytes():
            return value.decode(errors="backslashreplace")
        case Iterator():  # reading it would use it up
            return repr(value)
        case float() if not math.isfinite(value):  # no comparison with NaN is true, so it would slip under any limit
            return str(value)
        case Decimal() if value.is_finite() and Decimal(repr(float(value))) == value:
            return float(value)  # so that a condition can compare an amount
    return to_jsonable_python(value, fallback=repr, inf_nan_mode="strings", bytes_mode="base64")


def patched_files(patch: str, base: str, home: str, span: Span | None = None) -> Iterator[File]:
    """The files that an `apply_patch` patch touches."""
    for header, path in _PATCH_HEADER.findall(patch):
        surface, use = _COUNTS_AS[header]
        yield File(paths.expand_home(path.strip(), home), base, use, surface, span)


def named_files(
    input: Mapping[str, Any],
    use: int,
    surface: str | None,
    where: CallSite,
    *,
    keys: Sequence[str] = (),
    decodes: bool = False,
) -> Iterator[File]:
    """The files under the keys that hosts use for paths. The first is the path as it was written."""
    for key, value in input.items():
        # What another tool calls a path may be anything, such as a list of points.
        if (key in hosts.PATH_KEYS or key in keys) and (surface or is_text(value)):
            for written in texts(input, key):
                for path in _readings(written, where, decodes):
                    if "\0" in path:
                        raise Unreadable(f"The '{key}' argument holds a NUL character")
                    yield File(path, where.cwd, use, surface)


def possible_files(input: Mapping[str, Any], where: CallSite) -> list[File]:
    """For a tool that we do not know: also every string that names an existing file or is plainly a path."""
    files = list(named_files(input, EITHER, None, where))
    known = {file.path for file in files}
    for key, text in dict.fromkeys(all_texts(input)):
        if text and len(text) <= _PATH_MAX and "\0" not in text:
            for path in _readings(text, where, decodes=False):
                if path not in known and "\0" not in path and (use := _use_of(key, path, where.cwd)):
                    files.append(File(path, where.cwd, use))
    return files


def resource_files(uri: str, where: CallSite) -> list[File]:
    """The files that reading an MCP resource may show."""
    named: list[str] = []
    for each in dict.fromkeys((uri, uri.replace("\\", "/"))):  # Node takes a backslash for a slash
        try:
            address = urlsplit(each.strip())
        except ValueError:  # only its host can be at fault, and that does not say which file is meant
            address = urlsplit(re.sub("//[^/]*", "//", each.strip().translate(_DROPPED), count=1))
        if address.scheme == "file":
            named.append(unquote(address.path) or "/")
    possible = possible_files({"uri": uri}, where)
    files = [file._replace(use=SHOW | GUESS if file.use & GUESS else FETCHED) for file in possible]
    return list(dict.fromkeys([*named_files({"path": named}, FETCHED, None, where), *files]))


def decodings(path: str) -> list[str]:
    """The path, and what it becomes each time that it is percent-decoded. A host may do so more than once."""
    found = [path]
    while (decoded := unquote(found[-1])) != found[-1]:
        if len(found) > _MOST_DECODINGS:
            raise Unreadable(f"The path is percent-encoded more often than the limit of {_MOST_DECODINGS} times")
        found.append(decoded)
    return found


def paths_in_address(text: str) -> list[str]:
    """The path in a `file:` address, if it is one."""
    found = _FILE_ADDRESS.match(text)
    return [unquote(found[1]).partition("\0")[0]] if found else []


def _readings(path: str, where: CallSite, decodes: bool) -> list[str]:
    if _PLAIN_PATH.fullmatch(path) and ".." not in path:
        return [path]
    # Some hosts tidy a path before they open it.
    tidy = path.strip().strip("'\"").removeprefix("@")
    spellings = [path] if tidy == path else [path, tidy]
    if tidy[:5].lower() == "file:":
        spellings += [tidy.removeprefix("file://"), *paths_in_address(tidy)]
    if decodes:
        spellings += [path[1:].lstrip("/\\")] if path.startswith("@") else []
        spellings = [decoded for each in spellings for decoded in decodings(each)]
    found = [paths.expand_home(each, where.home) for each in spellings if each]
    for each in [each for each in found if ".." in each]:  # Node folds `..` before it follows links
        folded = paths.fold(each, where.cwd)
        if paths.resolve(folded, where.cwd) != paths.resolve(each, where.cwd):
            found.append(folded)
    found += [twin for each in found for twin in _look_alikes(each, where.cwd)]
    return list(dict.fromkeys(found))


def _look_alikes(path: str, cwd: str) -> list[str]:
    """Where a path names nothing, a host may open a file whose name has other spaces, accents or apostrophes."""
    if not _HAS_LOOK_ALIKES.search(path) or "\0" in path or paths.exists(paths.resolve(path, cwd)):
        return []
    twins = []
    for each in (path, _ODD_SPACES.sub(" ", path)):
        accents = (each, normalize("NFD", each))
        twins += [*accents, *(form.replace("'", "\u2019") for form in accents), _BEFORE_HOUR.sub("\u202f", each)]
    return [twin for twin in twins if paths.exists(paths.resolve(twin, cwd))]


def _use_of(key: str, path: str, cwd: str) -> int | None:
    """How an unknown tool may use a string as a path. None for prose and search terms."""
    says_path, says_text = _what_key_says(key[-_LONGEST_KEY:])
    is_rooted = path.startswith(_ROOTED)
    if not says_path and not path.strip("/."):
        return None  # punctuation
    real = paths.resolve(path, cwd)
    if paths.exists(real):
        is_a_word = not says_path and "/" not in path and paths.is_folder(real)
        return EITHER | GUESS if is_a_word else EITHER
    is_one_name = _ONE_NAME.fullmatch(path) is not None
    if is_rooted and "\n" not in path and (is_one_name or says_path or paths.is_folder(os.path.dirname(real))):
        # `/users/42` and `/help` start with no folder that is here.
        return EITHER if paths.is_folder("/" + real.split("/")[1]) and (is_one_name or says_path) else EITHER | GUESS
    looks_like_one = is_one_name and ("/" in path or path.startswith(".")) and not says_text
    return EITHER | GUESS if looks_like_one or (says_path and "://" not in path and "\n" not in path) else None


@lru_cache(256)
def _what_key_says(key: str) -> tuple[bool, bool]:
    """Whether its value is a path, and whether it is text."""
    word = "".join(_WORDS.findall(key)[-1:]).lower()
    return _SAYS_PATH.fullmatch(word) is not None, _SAYS_TEXT.fullmatch(word) is not None


# Web addresses


# Browsers and Node take a backslash for a slash. Python's clients and curl do not, and so may see another host.
_ADDRESS = r"([a-z][\w+.-]*+:(?!\d+(?:/|$)))?[/\\]*+(?:[^/{0}?#]*@)?(\[[^]]*]|[^/\\?#:]*)(:\d*)?(.*)"
_READINGS = [lazy_pattern(_ADDRESS.format(backslash), re.IGNORECASE | re.DOTALL) for backslash in (r"\\", "")]
_DROPPED = dict.fromkeys(map(ord, "\t\r\n"))
_PADDING = "".join(map(chr, range(33)))
_HOST = lazy_pattern(r"[\w.-]*")
_LONGEST_HOST = 1000


def fetches(address: str, where: CallSite) -> list[Access]:
    """A fetch is matched by its address and by `domain:HOST`. An ask or a deny matches any spelling of either."""
    tidy = address.strip(_PADDING).translate(_DROPPED)
    names: dict[str, Access] = {}
    for found in filter(None, (reading.fullmatch(tidy) for reading in _READINGS)):
        scheme, host, port, rest = found.groups("")
        host = unquote(host).lower().rstrip(".")
        same = _same_hosts(host)
        whole = [f"{scheme}//{each}{end}{unquote(rest) or '/'}" for each in same for end in {port, ""}]
        others = (*(f"domain:{each}" for each in same), *whole)
        names[host] = Name("web_fetch", f"domain:{host}", (address,), others)
    local = [File(path, where.cwd, FETCHED) for path in paths_in_address(tidy)]
    return [*names.values(), *local]


def _same_hosts(host: str) -> set[str]:
    """The host as a resolver gets it: without look-alike letters, in Punycode, or as a usual IP address."""
    import socket  # slow to import, and few calls fetch

    plain = normalize("NFKC", host[:_LONGEST_HOST]).replace("\N{IDEOGRAPHIC FULL STOP}", ".")
    same = {host, *(name.rstrip(".") for name in [plain, *_HOST.findall(plain)[:1]])}
    with suppress(UnicodeError):
        encoded = plain.encode("idna").rstrip(b".")
        same |= {encoded.decode(), encoded.decode("idna")}
    with suppress(OSError, ValueError):
        same.add(socket.inet_ntoa(socket.inet_aton(plain)))
    with suppress(ValueError):
        number = ipaddress.IPv6Address(plain.strip("[]"))
        same.add(str(number.ipv4_mapped or f"[{number}]"))
    return same
