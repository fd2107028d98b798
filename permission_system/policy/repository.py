"""What is known of a project's files: its worktrees, what git tracks, and which changes to them can be undone."""

import os
import re
from functools import lru_cache

from permission_system.policy import paths
from permission_system.text import lazy_pattern

_TEMPORARY = lazy_pattern(r"(?:/private)?/(?:tmp|var/folders/[^/]+/[^/]+/T)/.")
_NESTED_WORKTREE = lazy_pattern(r"/\.claude/worktrees/[^/]+(?=/)")
_RUNS_LATER = lazy_pattern(
    r"""/(?:
        \.(?:git|husky|githooks|circleci|buildkite|vscode|idea|zed|devcontainer|claude|codex|gemini|cursor|opencode|mvn
            |agents|pi|copilot|cargo|yarn|ssh|config|permission-system)
      | \.(?:github|gitea|forgejo)/(?:workflows|actions|agents) | node_modules/\.bin | [.\w-]*env[\w.-]*/bin
    )(?:/|$)
    | /(?:
        \.(?:github|gitea|forgejo|mcp\.json|envrc|gitconfig|gitmodules|npmrc|yarnrc(?:\.yml)?|pnpmfile\.cjs|ripgreprc
            |(?:gitlab-ci|travis|drone|woodpecker|pre-commit-config)\.ya?ml|profile|bash(?:rc|_\w+)
            |z(?:shrc|shenv|profile|login|logout))
      | \.?(?:lefthook[\w-]*\.ya?ml|mise[\w.]*\.toml) | (?:azure|bitbucket)-pipelines\.ya?ml | jenkinsfile
      | (?:site|user)customize\.py | site-packages/[^/]*\.pth
    )$""",
    re.VERBOSE,
)
BUILD_OUTPUT = lazy_pattern(
    r"""build|_build|dist|out|target|obj|coverage|htmlcov|node_modules|__pycache__|\.?venv|\.?te?mp|cmake-build-[\w-]+
    | \.(?:build|cache|coverage|eggs|tox|nox|next|nuxt|turbo|svelte-kit|gradle|hypothesis|nyc_output|DS_Store)
    | \.\w+[_-]cache | .*\.(?:egg-info|py[co]|o|class|tmp|tsbuildinfo)""",
    re.VERBOSE,
)


def main_checkout(project: str) -> str:
    """The checkout that a linked worktree belongs to, which names the project in grants; otherwise `project` itself."""
    common = _common_folder(project)
    return project if common is None else common.removesuffix("/.git")


def checkouts(project: str) -> list[str]:
    """The project's main checkout, then each of its linked worktrees."""
    common = _common_folder(project)
    if common is None:
        return [project]
    records = f"{common}/worktrees"
    names = os.listdir(records) if os.path.isdir(records) else []
    linked = (os.path.dirname(_pointer(f"{records}/{name}/gitdir") or "") for name in names)
    return [common.removesuffix("/.git"), *(each for each in linked if each and _common_folder(each) == common)]


def is_own_repository(folder: str, project: str) -> bool:
    """Whether git, run in the folder, takes its settings from the project's repository and no other."""
    while not paths.exists(f"{folder}/.git"):
        if paths.exists(f"{folder}/HEAD"):  # git may take it for a bare repository
            return folder == f"{project}/.git"
        if folder == "/":
            return True
        folder = folder.rpartition("/")[0] or "/"
    if paths.is_within(project, folder) or folder in checkouts(project):
        return True
    submodule = _pointer(f"{folder}/.git")
    return submodule is not None and paths.is_within(submodule, f"{main_checkout(project)}/.git")


def tracked_files(project: str) -> frozenset[str]:
    """Their absolute paths. None are tracked if git cannot tell."""
    marker = f"{project}/.git"
    try:
        index = os.stat(f"{marker if paths.is_folder(marker) else _pointer(marker) or marker}/index")
    except OSError:
        return frozenset()
    return _listed_by_git(project, (index.st_mtime_ns, index.st_size, index.st_ino))


def is_editable(path: str, project: str, home: str) -> bool:
    """Whether writing to a real path is an `edit`: in the project or a temporary folder, and nothing runs it later."""
    if not paths.is_within(path, project):
        return _is_scratch(path, project, home)
    below = paths.caseless(path[len(project) :])
    if project == home and below.startswith("/."):
        return False
    return not _RUNS_LATER.search(_NESTED_WORKTREE.sub("", below, count=1) if "/.claude/" in below else below)


def is_disposable(path: str, project: str, home: str) -> bool:
    """Whether a real path is scratch, or build output of which git tracks nothing."""
    if not paths.is_within(path, project):
        return _is_scratch(path, project, home)
    if not any(map(BUILD_OUTPUT.fullmatch, path[len(project) :].split("/"))):
        return False
    return not (paths.exists(path) and any(paths.is_within(file, path) for file in tracked_files(project)))


def _is_scratch(path: str, project: str, home: str) -> bool:
    """A project or a home folder may itself lie in a temporary folder."""
    holds_work = paths.is_within(project, path) or paths.is_within(home, path) or paths.is_within(path, home)
    return _TEMPORARY.match(path) is not None and not holds_work


@lru_cache(8)
def _listed_by_git(project: str, _stamp: object) -> frozenset[str]:
    import subprocess

    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
    environment = {"PATH": os.pathsep.join([*os.get_exec_path(), "/usr/local/bin", "/opt/homebrew/bin"])}
    try:
        listed = subprocess.run(command, cwd=project, env=environment, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return frozenset()
    return frozenset(f"{project}/{name}" for name in os.fsdecode(listed).split("\0")[:-1])


def _common_folder(checkout: str) -> str | None:
    """The repository that all worktrees share. A `.git` file counts only if the repository points back at it."""
    marker = f"{checkout}/.git"
    if paths.is_folder(marker):
        return marker
    record = _pointer(marker)
    if record is None or _pointer(f"{record}/gitdir") != marker:
        return None
    common, _, _ = record.rpartition("/worktrees/")
    return common or None


def _pointer(file: str) -> str | None:
    """The real path that one of git's one-line files names."""
    try:
        with open(file, "rb") as opened:
            target = os.fsdecode(opened.readline(4096)).removeprefix("gitdir:").strip()
        return os.path.realpath(os.path.join(os.path.dirname(file), target))
    except (OSError, ValueError):
        return None
