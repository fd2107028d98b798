"""Judges a fault run from its notes alone. It uses none of the product's code.

The notes are those of the processes, of whoever caused the faults (`killed`, `outage`), and of a last reading of the
ledger and the audit log (`prompt`, `ticket`, `grant`, `journalled`, `audited`).
"""

from collections import Counter, defaultdict

# Seconds past a deadline. An overdue call may wait twice more for the database, 2 s each time, on a busy machine.
SLACK = 5.5
FATES = ("admitted", "retracted", "abandoned")


def violations(notes):
    """Each is a promise that was broken, and where."""
    run = _Run(notes)
    checks = (
        _no_answer_lost,
        _nothing_twice,
        _nothing_allowed_by_failure,
        _nobody_left_waiting,
        _one_fate,
        _revocations_hold,
        _keys_hold,
    )
    crashes = [("crashed", note["error"]) for note in run.all("crashed")]
    return crashes + [violation for check in checks for violation in check(run)]


class _Run:
    def __init__(self, notes):
        self._notes = defaultdict(list)
        for note in notes:
            self._notes[note["what"]].append(note)
        self.asked, self.decided, self.prompts = (self.one(what, "call") for what in ("asked", "decided", "prompt"))
        self.tickets, self.killed = self.one("ticket", "message"), self.one("killed", "victim")
        self.interrupted = self.one("interrupted", "call")
        self.stops = self.by("stop tried", "session")

    def all(self, what):
        return self._notes[what]

    def one(self, what, key):
        return {note[key]: note for note in self.all(what)}

    def by(self, what, key):
        groups = defaultdict(list)
        for note in self.all(what):
            groups[note[key]].append(note)
        return groups

    def outage_at(self, start, end, name=None):
        return any(o["began"] <= end and start <= o["time"] and name in (None, o["name"]) for o in self.all("outage"))

    def starved(self, who, start, end):
        """How long the machine kept a process from running."""
        return sum(
            note["seconds"] for note in self.all("starved") if note["who"] == who and start <= note["time"] <= end + 1
        )


def _meaning(answer):
    return answer and (answer["action"], answer.get("scope", "once"), answer.get("reason"))


def _carried_out(decision):
    return {
        "user_approved": ("allow", "once", None),
        "user_approved_for_project": ("allow", "project", None),
        "user_denied": ("deny", "once", decision["reason"]),
    }.get(decision["resolution"])


def _no_answer_lost(run):
    grants = run.by("grant", "call")
    for note in run.all("answer acknowledged"):
        call, answer = note["call"], _meaning(note["answer"])
        recorded = _meaning(run.prompts.get(call, {}).get("answer"))
        if note["reply"]["state"] == "resolving":  # no promise yet, except that no other answer takes its place
            if recorded not in (answer, None):
                yield "answer lost", f"{call}: {answer} was replaced by {recorded}"
        elif recorded != answer:
            yield "answer lost", f"{call}: {answer} was acknowledged, but the ledger has {recorded}"
        elif answer[1] == "project" and not grants[call]:
            yield "answer lost", f"{call}: its grant is missing"
        elif call in run.decided and _carried_out(run.decided[call]) != answer and not _had_to_deny(run, call):
            yield "answer lost", f"{call}: {answer} was acknowledged, but the agent got {run.decided[call]}"


def _had_to_deny(run, call):
    """The three things that outrank an answer which the ledger holds."""
    asked, decided, prompt = run.asked[call], run.decided[call], run.prompts[call]
    match decided["resolution"]:
        case "gate_error":  # nothing is allowed that cannot be logged
            return "audit log" in decided["reason"] and run.outage_at(asked["time"], decided["time"], "full_disk")
        case "cancelled":
            stops = run.stops[prompt["session"]]
            return "stopped" in decided["reason"] and any(stop["time"] < decided["time"] for stop in stops)
        case "timed_out":  # the deadline came before the owner could learn that its commit had gone through
            at_the_last_moment = prompt["expires"] - prompt["closed"] < 1 + run.starved(
                asked["who"], asked["time"], decided["time"]
            )
            return at_the_last_moment or run.outage_at(prompt["closed"], prompt["expires"])
    return False


def _nothing_twice(run):
    once = {
        "decided": "call",
        "prompt": "call",
        "grant": "call",
        "audited": "request",
        "announced": "ref",
        "journalled": "id",
        "tool ran": "call",
    }
    # A keyed call is logged before the commit that settles it, and so again if that commit fails.
    unkeyed = {decision["request"] for decision in run.decided.values()}
    for what, key in once.items():
        for name, count in Counter(note[key] for note in run.all(what)).items():
            if count > 1 and (what != "audited" or name in unkeyed):
                yield "applied twice", f"{name}: {what} {count} times"


def _nothing_allowed_by_failure(run):
    attempts, audited = run.by("answer tried", "call"), run.one("audited", "request")
    for call, decision in run.decided.items():
        if not decision["allowed"]:
            continue
        if not audited.get(decision["request"], {}).get("allowed"):
            yield "wrongly allowed", f"{call} is not in the audit log"
        given = {_meaning(note["answer"]) for note in attempts[call] if note["time"] < decision["time"]}
        recorded = _meaning(run.prompts.get(call, {}).get("answer"))
        if not (run.asked[call]["by_rule"] or (recorded in given and recorded == _carried_out(decision))):
            yield "wrongly allowed", f"{call}: it was given {given}, and the ledger has {recorded}"
    for call in run.by("tool ran", "call"):
        if (run.prompts.get(call, {}).get("answer") or {}).get("action") != "allow":
            yield "wrongly allowed", f"{call} ran without an approval"
    for call in run.by("grant", "call"):
        if _meaning(run.prompts.get(call, {}).get("answer")) != ("allow", "project", None):
            yield "wrongly allowed", f"{call} has a grant that no answer gave"


def _nobody_left_waiting(run):
    for call, asked in run.asked.items():
        ending = run.decided.get(call) or run.interrupted.get(call) or run.killed.get(asked["who"])
        prompt = run.prompts.get(call)
        if ending is None:
            yield "left waiting", f"{call} was never decided"
            continue
        listed = prompt["created"] if prompt else asked["time"]
        late = max(listed - asked["time"], ending["time"] - listed) - asked["timeout"]
        if late > SLACK and late > SLACK + run.starved(asked["who"], asked["time"], ending["time"]):
            yield "left waiting", f"{call}: {late:.1f} s past its deadline"
    for call, prompt in run.prompts.items():
        if not (prompt["closed"] or prompt["session"].startswith("paused/")):  # those may wait for a week
            yield "left waiting", f"{call} is still in the inbox"


def _revocations_hold(run):
    for note in run.all("revoked"):
        if note["accepted_after"]:
            yield "wrongly allowed", f"the {note['kind']} {note['id']} was accepted after it was revoked"


def _keys_hold(run):
    presented, audited, given = (
        run.by("key presented", "call"),
        run.one("audited", "request"),
        run.by("answer tried", "call"),
    )
    for call, results in run.by("key decided", "call").items():
        allowed = [each for each in results if each["allowed"]]
        recorded = _meaning(run.prompts.get(call, {}).get("answer"))
        is_approved = recorded in {_meaning(note["answer"]) for note in given[call]} and recorded[0] == "allow"
        endings = {each["resolution"] for each in results} - {"pending", "gate_error", "cancelled"}
        if len(allowed) > 1:
            yield "applied twice", f"{call} was allowed {len(allowed)} times"
        if "key_conflict" in endings or (len(endings) > 1 and endings & {"user_denied", "timed_out"}):
            yield "two fates", f"{call} ended as {endings}"
        if allowed and not (audited.get(allowed[0]["request"], {}).get("allowed")):
            yield "wrongly allowed", f"{call} is not in the audit log"
        if (allowed or "already_used" in endings) and not (presented[call][0]["by_rule"] or is_approved):
            yield "wrongly allowed", f"{call}: the ledger has {recorded}"
        carried_out = any(_carried_out(each) == recorded for each in results)
        if recorded and not carried_out and not _could_not_be_told(run, presented[call], results):
            yield "answer lost", f"{call}: the ledger has {recorded}, but the agents got {results}"


def _could_not_be_told(run, presented, results):
    """A key is used before its agent hears so: a kill, or an outage at that moment, loses the call. So does a Stop."""
    if len(results) < len(presented):
        return True
    in_outage = run.outage_at(presented[0]["time"], max(each["time"] for each in results))
    excuses = {"gate_error": in_outage, "cancelled": run.stops[presented[0]["session"]]}
    return any(excuses.get(each["resolution"]) for each in results)


def _one_fate(run):
    stored, accepted = run.by("stored", "message"), run.by("steer acknowledged", "message")
    for message, replies in accepted.items():
        if message not in run.tickets:
            yield "ticket lost", f"{message} was accepted, but the ledger does not have it"
        if len({(note["reply"]["disposition"], note["reply"]["created"]) for note in replies}) > 1:
            yield "two fates", f"{message}: a retry got another ticket"
    for note in run.all("steer refused"):
        if note["message"] in run.tickets:
            yield "two fates", f"{note['message']} was refused ({note['code']}), but recorded"
    for note in run.all("stop acknowledged"):
        message = note["reply"]["messageId"]
        if note["reply"]["outcome"] == "retracted" and run.tickets.get(message, {}).get("state") != "retracted":
            yield "two fates", f"{message} was retracted, but the ledger has {run.tickets.get(message)}"
    for message in {*stored, *run.tickets}:
        yield from _fate(message, run.tickets.get(message), stored[message])


def _fate(message, ticket, stored):
    turns = [note["turn"] for note in stored]
    if len(turns) > 1:
        yield "admitted twice", f"{message}: by {turns}"
    elif ticket is None or ticket["state"] not in FATES:
        yield "ticket lost", f"{message} has no fate: {ticket}"
    elif ticket["why"] in ("owner_gone", "replaced"):
        return  # an owner can die between storing a message and saying so
    elif turns != ([ticket["turn"]] if ticket["state"] == "admitted" else []):
        yield "two fates", f"{message} was stored by {turns}, but the ledger has {ticket}"
