"""The files that a tool's arguments name, in every way that a host may read them."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from permission_system.policy import hosts, paths, searches
from permission_system.policy.accesses import EITHER, GUESS, File, Search
from permission_system.policy.arguments import all_texts, is_text, texts
from permission_system.policy.shell.state import CallSite
from permission_system.policy.verdict import Unreadable

_PATH_MAX = 4096
_MOST_DECODINGS = 8
_FILE_ADDRESS = re.compile(r"file:(?://[^/]*)?(/[^?#]*)", re.IGNORECASE)
_ROOTED = ("/", "./", "../", *(f"{spelling}/" for spelling in paths.HOME_SPELLINGS))
_ONE_NAME = re.compile(r"[^\s*?|<>:\\]+")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
# The last word of a key that says what its value is.
_SAYS_PATH = re.compile(
    r"(?:file)?paths?|file(?:name)?s?|dirs?|director(?:y|ies)|folders?|cwd"
    r"|sources?|src|destination|dest|dst|target|output|attachments?"
)
_SAYS_TEXT = re.compile(r"query|q|search|terms?|keywords?|pattern|regexp?|text|message|content|body|title|prompt")


def named(
    input: Mapping[str, Any], use: int, surface: str | None, where: CallSite, *, decodes: bool = False
) -> Iterator[File]:
    """The files under the keys that hosts use for paths. The first is the path as it was written."""
    for key, value in input.items():
        # What another tool calls a path may be anything, such as a list of points.
        if key in hosts.PATH_KEYS and (surface or is_text(value)):
            for written in texts(input, key):
                for path in _readings(written, where, decodes):
                    if "\0" in path:
                        raise Unreadable(f"The '{key}' argument holds a NUL character")
                    yield File(path, where.cwd, use, surface)


def anywhere(input: Mapping[str, Any], where: CallSite) -> list[File]:
    """For a tool that we do not know: also every string that names an existing file or is plainly a path."""
    files = list(named(input, EITHER, None, where))
    known = {file.path for file in files}
    for key, text in dict.fromkeys(all_texts(input)):
        if text and len(text) <= _PATH_MAX and "\0" not in text:
            for path in _readings(text, where, decodes=False):
                if path not in known and "\0" not in path and (use := _use_of(key, path, where.cwd)):
                    files.append(File(path, where.cwd, use))
    return files


def decodings(path: str) -> list[str]:
    """The path, and what it becomes each time that it is percent-decoded. Gemini CLI does so more than once."""
    found = [path]
    while (decoded := unquote(found[-1])) != found[-1]:
        if len(found) > _MOST_DECODINGS:
            raise Unreadable(f"The path is percent-encoded more often than the limit of {_MOST_DECODINGS} times")
        found.append(decoded)
    return found


def of_file_address(text: str) -> list[str]:
    """The path in a `file:` address, if it is one."""
    found = _FILE_ADDRESS.match(text)
    return [unquote(found[1]).partition("\0")[0]] if found else []


def namesakes(file: File, where: CallSite) -> list[File]:
    """Where a relative path names no file, Gemini CLI's `replace` edits one in a subfolder that ends like it."""
    if file.path.startswith("/") or paths.exists(paths.resolve(file.path, file.base)):
        return []
    name = os.path.basename(file.path)
    try:
        reached = list(searches.reached(Search(where.cwd), [paths.caseless(name)], where.project)) if name else []
    except searches.TooManyFiles:
        raise Unreadable("No such file is here, and there are too many to look through. Give its whole path") from None
    return [file._replace(path=each) for each in reached if each.endswith(file.path) and each.endswith(f"/{name}")]


def _readings(path: str, where: CallSite, decodes: bool) -> list[str]:
    # Some hosts tidy a path before they open it.
    tidy = path.strip().strip("'\"").removeprefix("@")
    spellings = [path] if tidy == path else [path, tidy]
    if tidy[:5].lower() == "file:":
        spellings += [tidy.removeprefix("file://"), *of_file_address(tidy)]
    if decodes:
        spellings += [path[1:].lstrip("/\\")] if path.startswith("@") else []
        spellings = [decoded for each in spellings for decoded in decodings(each)]
    found = [paths.expand_home(each, where.home) for each in spellings if each]
    for each in [each for each in found if ".." in each]:  # Node folds `..` before it follows links
        folded = paths.fold(each, where.cwd)
        if paths.resolve(folded, where.cwd) != paths.resolve(each, where.cwd):
            found.append(folded)
    return list(dict.fromkeys(found))


def _use_of(key: str, path: str, cwd: str) -> int | None:
    """How an unknown tool may use a string as a path. None for prose and search terms."""
    word = "".join(_WORDS.findall(key)[-1:]).lower()
    says_path, is_rooted = _SAYS_PATH.fullmatch(word) is not None, path.startswith(_ROOTED)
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
    looks_like_one = is_one_name and ("/" in path or path.startswith(".")) and not _SAYS_TEXT.fullmatch(word)
    return EITHER | GUESS if looks_like_one or (says_path and "://" not in path and "\n" not in path) else None
