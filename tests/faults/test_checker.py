"""The checker accepts a sound record, and notices each way of spoiling it."""

import pytest

from faults.checker import violations

ALLOW, DENY = {"action": "allow", "scope": "project"}, {"action": "deny", "reason": "no"}
ACCEPTED = {"disposition": "steering", "created": 1}
SOUND = {
    "asked": {"time": 0, "call": "c", "by_rule": False, "timeout": 8},
    "answer tried": {"time": 1, "call": "c", "answer": ALLOW},
    "answer acknowledged": {"call": "c", "answer": ALLOW, "reply": {"state": "answered"}},
    "decided": {
        "call": "c",
        "request": "r",
        "allowed": True,
        "resolution": "user_approved_for_project",
        "reason": None,
    },
    "prompt": {"call": "c", "session": "s", "created": 0, "expires": 8, "closed": 2, "answer": ALLOW},
    "grant": {"call": "c"},
    "audited": {"request": "r", "allowed": True},
    "revoked": {"kind": "token", "id": "t", "accepted_after": False},
    "tool ran": {"call": "c"},
    "announced": {"ref": "p"},
    "journalled": {"id": "p"},
    "steer acknowledged": {"message": "m", "reply": ACCEPTED},
    "stored": {"message": "m", "turn": "A"},
    "ticket": {"message": "m", "state": "admitted", "turn": "A", "why": None},
}
APPROVED = SOUND["decided"]["resolution"]
NO_LOG = {"allowed": False, "resolution": "gate_error", "reason": "It could not be written to the audit log"}
TIMED_OUT = {"allowed": False, "resolution": "timed_out", "time": 8.5}


def note(what, **changes):
    return {"what": what, "who": "owner", "time": 3, **SOUND.get(what, {}), **changes}


def changed(*notes):
    return [*(note(what) for what in SOUND if what not in [each["what"] for each in notes]), *notes]


def keyed(*resolutions):
    """The same call with a key, which gave these results."""
    results = [SOUND["decided"] | {"resolution": each, "allowed": each == APPROVED} for each in resolutions]
    presented = note("key presented", call="c", by_rule=False, session="s")
    others = [each for each in changed() if each["what"] not in ("asked", "decided")]
    return [*others, *[presented] * len(results), *(note("key decided", **each) for each in results)]


def without(what):
    return [each for each in changed() if each["what"] != what]


@pytest.mark.parametrize(
    "notes",
    [
        changed(),
        keyed("pending", APPROVED, "already_used"),
        [*keyed("already_used"), note("key presented", call="c")],
        [*without("decided"), note("killed", victim="owner")],
        [*without("decided"), note("interrupted", call="c")],
        changed(note("decided", **NO_LOG), note("outage", name="full_disk", began=1)),
        changed(note("decided", **TIMED_OUT), note("outage", name="silence", began=2, time=9)),
        changed(note("ticket", state="abandoned", why="owner_gone")),
    ],
)
def test_sound_record_passes(notes):
    assert violations(notes) == []


@pytest.mark.parametrize(
    ("broken", "notes"),
    [
        ("answer lost", without("prompt")),
        ("answer lost", without("grant")),
        ("answer lost", changed(note("answer acknowledged", answer=DENY))),
        ("answer lost", changed(note("answer acknowledged", answer=DENY, reply={"state": "resolving"}))),
        ("answer lost", changed(note("decided", **TIMED_OUT))),
        ("answer lost", changed(note("decided", **NO_LOG))),
        ("answer lost", changed(note("decided", allowed=False, resolution="cancelled", reason="stopped"))),
        *(
            ("applied twice", [*changed(), note(what)])
            for what in ("decided", "grant", "audited", "announced", "journalled", "tool ran")
        ),
        ("wrongly allowed", without("answer tried")),
        ("wrongly allowed", without("audited")),
        ("wrongly allowed", changed(note("tool ran", call="other"))),
        ("wrongly allowed", changed(note("answer tried", time=4))),
        ("wrongly allowed", changed(note("prompt", answer=None))),
        ("wrongly allowed", changed(note("grant", call="other"))),
        ("wrongly allowed", changed(note("revoked", accepted_after=True))),
        ("left waiting", without("decided")),
        ("left waiting", changed(note("decided", time=14))),
        ("left waiting", [*without("decided"), note("killed", victim="owner", time=14)]),
        ("left waiting", changed(note("prompt", closed=None))),
        ("ticket lost", without("ticket")),
        ("ticket lost", changed(note("ticket", state="queued"))),
        ("admitted twice", [*changed(), note("stored", turn="B")]),
        ("two fates", without("stored")),
        ("two fates", changed(note("stored", turn="B"))),
        ("two fates", changed(note("ticket", state="retracted"))),
        ("two fates", changed(note("steer refused", message="m", code="guard_conflict"))),
        ("two fates", changed(note("stop acknowledged", reply={"outcome": "retracted", "messageId": "m"}))),
        ("two fates", [*changed(), note("steer acknowledged", reply=ACCEPTED | {"created": 2})]),
        ("applied twice", keyed(APPROVED, APPROVED)),
        ("answer lost", keyed("already_used")),
        ("answer lost", keyed("timed_out")),
        ("two fates", keyed(APPROVED, "timed_out")),
        ("wrongly allowed", [each for each in keyed(APPROVED) if each["what"] != "answer tried"]),
        ("wrongly allowed", [each for each in keyed(APPROVED) if each["what"] != "audited"]),
        ("crashed", changed(note("crashed", error="KeyError"))),
    ],
)
def test_spoiled_record_fails(broken, notes):
    assert broken in dict(violations(notes))
