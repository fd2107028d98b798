"""What git knows of a project: its worktrees, and the files that it tracks."""

import os
from functools import lru_cache

from permission_system.policy import paths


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
    try:
        index = os.stat(f"{_pointer(f'{project}/.git') or f'{project}/.git'}/index")
    except OSError:
        return frozenset()
    return _listed_by_git(project, (index.st_mtime_ns, index.st_size, index.st_ino))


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
