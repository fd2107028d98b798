"""Which changes to files can be undone, and which files nobody would miss."""

import re

from permission_system.policy import paths, repository

_TEMPORARY = re.compile(r"(?:/private)?/(?:tmp|var/folders/[^/]+/[^/]+/T)/.")
_NESTED_WORKTREE = re.compile(r"/\.claude/worktrees/[^/]+(?=/)")
_RUNS_LATER = re.compile(
    r"""/(?:
        \.(?:git|husky|githooks|circleci|buildkite|vscode|idea|zed|devcontainer|claude|codex|gemini|cursor|opencode|mvn
            |agents|cargo|yarn|ssh|config|permission-system)
      | \.(?:github|gitea|forgejo)/(?:workflows|actions) | node_modules/\.bin | [.\w-]*env[\w.-]*/bin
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
BUILD_OUTPUT = re.compile(
    r"""build|_build|dist|out|target|obj|coverage|htmlcov|node_modules|__pycache__|\.?venv|\.?te?mp|cmake-build-[\w-]+
    | \.(?:build|cache|coverage|eggs|tox|nox|next|nuxt|turbo|svelte-kit|gradle|hypothesis|nyc_output|DS_Store)
    | \.\w+[_-]cache | .*\.(?:egg-info|py[co]|o|class|tmp|tsbuildinfo)""",
    re.VERBOSE,
)


def is_editable(path: str, project: str, home: str) -> bool:
    """Whether writing to a real path is an `edit`: in the project or a temporary folder, and nothing runs it later."""
    if not paths.is_within(path, project):
        return _is_scratch(path, project, home)
    below = paths.caseless(path[len(project) :])
    if project == home and below.startswith("/."):
        return False
    return not _RUNS_LATER.search(_NESTED_WORKTREE.sub("", below, count=1))


def is_disposable(path: str, project: str, home: str) -> bool:
    """Whether a real path is scratch, or build output of which git tracks nothing."""
    if not paths.is_within(path, project):
        return _is_scratch(path, project, home)
    if not any(map(BUILD_OUTPUT.fullmatch, path[len(project) :].split("/"))):
        return False
    return not (paths.exists(path) and any(paths.is_within(file, path) for file in repository.tracked_files(project)))


def _is_scratch(path: str, project: str, home: str) -> bool:
    """A project or a home folder may itself lie in a temporary folder."""
    holds_work = paths.is_within(project, path) or paths.is_within(home, path) or paths.is_within(path, home)
    return _TEMPORARY.match(path) is not None and not holds_work
