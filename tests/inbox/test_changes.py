"""The diffs in a prompt, and the file that is read for them."""

import os
import random

import pytest

from permission_system import Answer
from permission_system.inbox.changes import FileBefore, changes_of
from support.gating import gate, policy

RULES = {"*": "ask", "read": {"*": "ask", "*/private/*": "ask", "*.env": "deny"}}


def applied(before, change):
    lines, done, at = before.splitlines(keepends=True), [], 0
    for hunk in change.hunks:
        old = [line[1:] for line in hunk.lines if line[0] != "+"]
        done += lines[at : hunk.old_start - 1]
        at = hunk.old_start - 1 + len(old)
        assert (lines[hunk.old_start - 1 : at], len(done) + 1) == (old, hunk.new_start)
        done += [line[1:] for line in hunk.lines if line[0] != "-"]
    return "".join(done + lines[at:])


def test_hunks_turn_the_old_text_into_the_new():
    chance = random.Random(3)
    for _ in range(150):
        kinds = chance.choice([2, 20, 5000])
        old = [f"{chance.randrange(kinds)}\n" for _ in range(chance.choice([0, 5, 300]))]
        new = list(old)
        for _ in range(chance.randrange(8)):
            at, source = chance.randint(0, len(new)), chance.randint(0, len(old))
            new[at : at + chance.randrange(4)] = [*old[source : source + chance.randrange(9)], "new\n"]
        before, after = "".join(old), "".join(new) + chance.choice(["", "end"])
        (change,) = changes_of({"content": after}, FileBefore(before))
        assert applied(before, change) == after


@pytest.mark.parametrize("line", ["line {}", "the same"])
def test_a_large_edit_shows_only_its_changes(line):
    old = [line.format(n) for n in range(20_000)]
    new = ["changed" if n % 1000 == 7 else text for n, text in enumerate(old)]
    (change,) = changes_of({"old_string": "\n".join(old), "new_string": "\n".join(new)})
    assert (change.added, change.removed) == (20, 20)


def shown(folder, tool, input, *, by_child=False):
    """The changes of the open prompt, and the settled prompt as JSON."""
    seen = []

    def ui(prompt):
        seen.append(prompt.record)
        return Answer.deny()

    with gate(ui, policy(RULES), cwd=folder) as (session, _):
        (session.child("scout") if by_child else session).authorize(tool, input)
        return seen[0].question.changes, session.system.inbox.get(seen[0].ref).model_dump_json()


@pytest.mark.parametrize("by_child", [False, True])
def test_what_a_write_removes_is_shown_and_then_erased(tmp_path, by_child):
    (tmp_path / "a.txt").write_text("precious\n")
    (change,), settled = shown(tmp_path, "write", {"path": "a.txt", "content": "new\n"}, by_child=by_child)
    assert change.hunks[0].lines == ("-precious\n", "+new\n")
    assert "precious" not in settled


def test_an_edit_is_numbered_as_in_its_file(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"line {n}.\n" for n in range(1, 100)))
    edits = [{"oldText": "line 50.", "newText": "fifty\udc80"}, {"oldText": "absent", "newText": "x"}]
    changes, settled = shown(tmp_path, "edit", {"path": "a.txt", "edits": edits})
    assert [(each.in_file, each.hunks[0].old_start) for each in changes] == [(True, 47), (False, 1)]
    assert "line 49" not in settled


def test_a_file_that_is_kept_from_being_read_or_too_large_is_not_shown(tmp_path):
    (tmp_path / "private").mkdir()
    for name in ("private/a.txt", "private/b.txt", "keys.env"):
        (tmp_path / name).write_text("precious\n")
    (tmp_path / "link.txt").symlink_to("private/a.txt")
    os.link(tmp_path / "private/b.txt", tmp_path / "twin.txt")
    (tmp_path / "large.txt").write_text("precious\n" * 100_000)
    for name, why in [
        ("private/a.txt", "the policy keeps it"),
        ("link.txt", "the policy keeps it"),
        ("keys.env", "the policy keeps it"),
        ("twin.txt", "another name"),
        ("large.txt", "larger than 256 kB"),
    ]:
        (change,), _ = shown(tmp_path, "write", {"path": name, "content": "new\n"})
        assert change.hunks == ()
        assert why in change.note


@pytest.mark.parametrize("file", [None, FileBefore("a\r\nb\r\n")])
@pytest.mark.parametrize(("new", "is_shown"), [("a\r\nc\r\n", False), ("a\r\nb\n", True)])
def test_a_carriage_return_is_shown_only_where_line_endings_differ(file, new, is_shown):
    (change,) = changes_of({"old_string": "a\r\nb\r\n", "new_string": new}, file)
    assert ("\r" in "".join(change.hunks[0].lines)) is is_shown
