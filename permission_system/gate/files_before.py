"""Reads the file that a call would edit or write over, so that its prompt can show what would be lost."""

import os
import stat

from permission_system.gate.call import Call, PolicyChain
from permission_system.inbox.changes import FileBefore, FileChange, changes_of
from permission_system.policy.grants import EDITING, named_rule
from permission_system.policy.verdict import Finding

MOST_BYTES = 256 * 1024


def changes_in_file(call: Call, policies: PolicyChain | None) -> tuple[FileChange, ...]:
    """The call's diffs against its file, or none if it changes no file that exists.

    `policies` bind the agent that makes the call. They are None if that is in another process: its files may be on
    another machine, and its rules are not all known here.
    """
    verdict = call.first_verdict
    paths = {each.value for each in verdict.findings if each.surface in EDITING} if verdict else set()
    if not (policies and verdict and verdict.tool in EDITING and paths):
        return ()
    real = {os.path.realpath(os.path.join(call.cwd, path)) for path in paths}
    if len(real) > 1 or not os.path.isfile(path := real.pop()):
        return ()
    agents, names = {call.agent, *call.ancestors}, {path, verdict.value, *paths}
    reads = [policies.lookup("read", name, call.cwd, agent) for agent in agents for name in names]
    if any(_keeps_from_reading(finding) for read in reads for finding in (read.deciding, *read.findings)):
        return changes_of(call.input, FileBefore(None, "the policy keeps it from being read"))
    return changes_of(call.input, _read(path))


def _keeps_from_reading(finding: Finding) -> bool:
    """A catch-all that asks does not: the text goes only to the person who would be asked."""
    singles_it_out = finding.always or named_rule(finding.pattern) is not None
    return finding.action == "deny" or (finding.action == "ask" and singles_it_out)


def _read(path: str) -> FileBefore:
    """The path was resolved and judged, so a link or a pipe that has taken its place since is not read."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            opened = os.fstat(file.fileno())
            if not stat.S_ISREG(opened.st_mode) or os.path.realpath(path) != path:
                return FileBefore(None, "it is not a plain file")
            if opened.st_nlink > 1:
                return FileBefore(None, "it has another name too, which the policy may keep from being read")
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            return FileBefore(None, f"it is larger than {MOST_BYTES // 1024} kB")
        return FileBefore(None, "it is not text") if b"\0" in data else FileBefore(data.decode())
    except UnicodeDecodeError:
        return FileBefore(None, "it is not UTF-8 text")
    except OSError as error:
        return FileBefore(None, f"it cannot be read ({error.strerror})")
