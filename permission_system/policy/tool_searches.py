"""The files that the hosts' search tools reach without naming them."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from permission_system.policy import hosts, paths
from permission_system.policy.accesses import Access, File, Search
from permission_system.policy.arguments import texts
from permission_system.policy.searches import ripgrep_search, searched_files
from permission_system.policy.shell.braces import expand_braces
from permission_system.policy.shell.state import CallSite
from permission_system.policy.verdict import Unreadable

_NAMES_ONLY = ("files_with_matches", "count")
_ONE_GLOB = re.compile(r"(?:\{[^\s{}]*\}|[^\s,])+")  # Claude Code's end at a space, or at a comma outside braces
_FIXED_START = re.compile(r"[^*?[(\\]*")
_BEYOND_FNMATCH = re.compile(r"^:|[(\\]|\[[\^\[]")  # git's pathspec magic, extended globs, escapes and classes
_VERSION_CONTROL = frozenset({".git", ".hg", ".svn"})


def accesses_of(
    tool: str, surface: str, input: Mapping[str, Any], named: Sequence[File], where: CallSite
) -> Iterator[Access]:
    """The globs as names of files, and the folders that are searched. `named` holds the call's paths."""
    globs = [paths.expand_home(glob, where.home) for key in hosts.GLOB_KEYS[surface] for glob in texts(input, key)]
    if any("\0" in glob for glob in globs):
        raise Unreadable("A glob holds a NUL character")
    if tool == "Grep":
        globs = [each for glob in globs for each in _ONE_GLOB.findall(glob)]
    roots = list(dict.fromkeys(paths.resolve(file.path, where.cwd) for file in named)) or [where.cwd]
    for root in roots:
        for glob in globs:
            yield from searched_files(glob, root, tool=surface)
        if surface == "grep" and os.path.isdir(root) and _shows_lines(tool, input):
            yield from _greps(tool, input, globs, root, where)
    if tool.lower() == "read_many_files":
        for glob in [*globs, *(file.path for file in named)]:
            yield from (_read_many(each, input, where) for each in expand_braces(glob.replace("\\", "/")))


def _shows_lines(tool: str, input: Mapping[str, Any]) -> bool:
    """Claude Code's `Grep` lists names unless told otherwise. Others that are called `grep` always show lines."""
    if tool.lower() == "grep_files" or (tool.lower() == "grep_search" and input.get("names_only") is True):
        return False
    return (input.get("output_mode") or ("files_with_matches" if tool == "Grep" else "content")) not in _NAMES_ONLY


def _greps(tool: str, input: Mapping[str, Any], globs: list[str], root: str, where: CallSite) -> Iterator[Search]:
    if tool == "Grep":
        search = ripgrep_search(root, root, globs, texts(input, "type"), hidden=True, advice="'!{}' to glob")
        yield _without(_VERSION_CONTROL, search)
    elif tool.lower() == "grep":  # ripgrep, run in either folder
        yield from (ripgrep_search(root, base, globs, hidden=True, advice="") for base in {root, where.cwd})
    elif "output_mode" in input:  # LangChain's, which opens every file when ripgrep is missing or slow
        yield _either_way(globs, root, where)._replace(links="files")
    else:
        yield from _gemini_greps(input, globs, root, where)


def _gemini_greps(input: Mapping[str, Any], globs: list[str], root: str, where: CallSite) -> Iterator[Search]:
    """It runs ripgrep if it finds one, else `git grep --untracked`, else `grep -r`. No glob beats an ignore rule."""
    search = _either_way(globs, root, where)
    is_an_option = any(pattern.startswith("--no-") for pattern in texts(input, "pattern"))  # to git
    if is_an_option or not _only_git_ignores(root):
        yield _without(_VERSION_CONTROL | {"node_modules"}, search)
    else:
        yield _without(_VERSION_CONTROL, search._replace(skips="ignored"))
        yield search._replace(skips="untracked")
    if input.get("no_ignore"):
        yield ripgrep_search(root, where.cwd, globs, ignores=False, advice=search.advice)


def _either_way(globs: list[str], root: str, where: CallSite) -> Search:
    """Every file that the globs take, be they read by ripgrep, by git, or against the name alone."""
    ripgrep = ripgrep_search(root, where.cwd, globs)
    patterns = [each for glob in globs for each in expand_braces(glob)]

    def keeps(below: str, is_folder: bool) -> bool | None:
        if is_folder or ripgrep.keeps(below, False) is not False:
            return None
        name, folders = os.path.basename(below), (each.removeprefix("./").rstrip("/") for each in patterns)
        taken = any(_may_match(below, each) or _may_match(name, each) for each in patterns)
        return None if taken or any(each in ("", ".") or paths.is_within(below, each) for each in folders) else False

    return Search(root, keeps, advice="an include pattern that skips '{}'")


def _read_many(glob: str, input: Mapping[str, Any], where: CallSite) -> Search:
    """Gemini CLI's `read_many_files` matches hidden files and any letter case, and then applies ignore rules."""
    start = _FIXED_START.findall(glob)[0]
    folder = start if start == glob and os.path.isdir(paths.resolve(glob, where.cwd)) else os.path.dirname(start)
    rest = glob[len(folder) :].lstrip("/") or "**"
    pattern = paths.caseless(rest.replace("**/", "*"))
    excluded = [each[3:] for each in texts(input, "exclude") if each.startswith("**/") and "/" not in each[3:]]
    options = input.get("file_filtering_options")
    ignores = not (isinstance(options, Mapping) and options.get("respect_git_ignore") is False)
    root = paths.resolve(folder, where.cwd)

    def keeps(below: str, is_folder: bool) -> bool | None:
        name = os.path.basename(below)
        return None if is_folder or (_may_match(paths.caseless(below), pattern) and name not in excluded) else False

    return Search(
        root,
        keeps,
        skips="ignored" if ignores and _only_git_ignores(root) else "nothing",
        links="all" if "/" in rest.replace("**/", "") else "files",
        depth=10_000 if "**" in rest else rest.count("/") + 1,
        advice="'**/{}' to exclude",
    )


def _only_git_ignores(root: str) -> bool:
    """Whether it is in a repository without ripgrep's own ignore files, which Gemini CLI does not always heed."""
    project = paths.find_project(root)
    others = (f"{folder}/{name}" for folder in (project, root) for name in (".ignore", ".rgignore"))
    return paths.exists(f"{project}/.git") and not any(map(paths.exists, others))


def _may_match(path: str, pattern: str) -> bool:
    return _BEYOND_FNMATCH.search(pattern) is not None or fnmatchcase(path, pattern.removeprefix("./"))


def _without(folders: frozenset[str], search: Search) -> Search:
    def keeps(below: str, is_folder: bool) -> bool | None:
        return False if is_folder and os.path.basename(below) in folders else search.keeps(below, is_folder)

    return search._replace(keeps=keeps)
